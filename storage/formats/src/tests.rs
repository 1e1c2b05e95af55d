//! Streams go through the splitter and the parser together, cut at every size.

use damson_types::copy::{CopyDirection, CopyFormat, CopyOptions, OptionValue, RejectLimit};
use damson_types::text::Context;
use damson_types::{Batch, ColumnBuilder, ColumnFormatter, Result, Type};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Parser, Splitter, Writer};

type Rows = Vec<Vec<Option<String>>>;

fn names(width: usize) -> Vec<String> {
    ["a", "b", "c"][..width].iter().map(|name| name.to_string()).collect()
}

/// From words like `format=csv header force_null=b`.
fn options(words: &str) -> CopyOptions {
    let option = |word: &str| match word.split_once('=') {
        Some((name, column)) if name.starts_with("force") => {
            (name.to_owned(), OptionValue::Columns(vec![column.to_owned()]))
        }
        Some((name, value)) => (name.to_owned(), OptionValue::Text(value.to_owned())),
        None => (word.to_owned(), OptionValue::Absent),
    };
    CopyOptions::parse(
        &words.split_whitespace().map(option).collect::<Vec<_>>(),
        CopyDirection::From,
        &names(2),
    )
    .unwrap()
}

/// The rows that load, and how many were rejected.
fn read(options: &CopyOptions, types: &[Type], data: &[u8], piece: usize) -> Result<(Rows, u64)> {
    let (names, context) = (names(types.len()), Context::default());
    let mut splitter = Splitter::new(options, "t", &names)?.with_chunk_bytes(piece);
    let mut parser = Parser::new(options, "t", &names, types, &context);
    let mut rows = Vec::new();
    for bytes in data.chunks(piece).map(Some).chain([None]) {
        let Some(chunk) = (match bytes {
            Some(bytes) => splitter.push(bytes)?,
            None => splitter.finish()?,
        }) else {
            continue;
        };
        for batch in parser.parse(&chunk)? {
            let columns: Vec<_> = batch
                .columns
                .iter()
                .zip(types)
                .map(|(column, ty)| ColumnFormatter::new(column, ty, &context))
                .collect();
            rows.extend((0..batch.rows).map(|row| columns.iter().map(|column| value(column, row)).collect()));
        }
    }
    Ok((rows, parser.take_rejected().0))
}

fn value(column: &ColumnFormatter, row: usize) -> Option<String> {
    let mut out = Vec::new();
    (!column.is_null(row)).then(|| column.write_text(row, &mut out))?;
    Some(String::from_utf8(out).unwrap())
}

/// Rows like `1|x;2|NULL`, or the SQLSTATE and the context of the error. It must not depend on the cuts.
fn outcome(options: &CopyOptions, data: &[u8]) -> String {
    let outcome = |piece| match read(options, &[Type::Int4, Type::Text], data, piece) {
        Ok((rows, _)) => {
            let row = |row: &Vec<Option<String>>| {
                row.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
            };
            rows.iter().map(row).collect::<Vec<_>>().join(";")
        }
        Err(error) => format!("{:?} {}", error.state, error.context.as_deref().unwrap()),
    };
    let whole = outcome(1 << 20);
    (1..data.len()).for_each(|piece| assert_eq!(outcome(piece), whole, "in pieces of {piece}"));
    whole
}

#[test]
fn streams_read_as_in_postgresql() {
    let cases: &[(&str, &[u8], &str)] = &[
        ("", b"1\tx\n2\t\\N\n\\N\t\n", "1|x;2|NULL;NULL|"),
        ("", b"1\ta\\tb\\\\\\101\\x42\\q\\\nc", "1|a\tb\\ABq\nc"),
        ("", b"1\tx\r\n2\ty\r\n\\.\r\nignored", "1|x;2|y"),
        ("", b"1\tx\r2\ty\r", "1|x;2|y"),
        ("", b"1\tx\n2\ty\r\n", "22P04 COPY t, line 2: \"2\ty\r\""),
        ("", b"1\tx\nz\ty\n", "22P02 COPY t, line 2, column a: \"z\""),
        ("", b"1,x\n", "22P02 COPY t, line 1, column a: \"1,x\""),
        ("", b"1\n", "22P04 COPY t, line 1: \"1\""),
        ("", b"1\tx\ty\n", "22P04 COPY t, line 1: \"1\tx\ty\""),
        ("", b"1\tx\n2\t\xff\n", "22021 COPY t, line 2"),
        ("", b"1\t\\xff\n", "22021 COPY t, line 1: \"1\t\\xff\""),
        ("skip_blank_lines", b"\n1\tx\n\nz\ty\n", "22P02 COPY t, line 4, column a: \"z\""),
        ("decimal_separator=,", b"1.234\t1.234\n", "1234|1.234"),
        ("fill_missing_fields", b"1\n", "1|NULL"),
        ("escape=off delimiter=|", b"1|c:\\temp\\\n2|\\N\n", "1|c:\\temp\\;2|NULL"),
        ("encoding=latin1", b"1\tcaf\xe9\n", "1|caf\u{e9}"),
        ("encoding=sjis", b"1\t\x95\x5c\n", "1|\u{8868}"),
        ("format=csv", b"1,\n2,\"\"\n\"3\",\"a,\"\"b\"\"\"\n4,x\"y,\"z", "1|NULL;2|;3|a,\"b\";4|xy,z"),
        ("format=csv header", b"\"a\na\",b\n1,\"x\n\\.\ny\"\n\\.\n2,z\n", "1|x\n\\.\ny"),
        ("format=csv", b"1,x\n2,\"y\nz\"\n?,w\n", "22P02 COPY t, line 4, column a: \"?\""),
        ("format=csv", b"1,\"open", "22P04 COPY t, line 1: \"1,\"open\""),
        ("format=csv escape=\\", b"1,\"a\\\"\n\\\\\"\n2,\\\n", "1|a\"\n\\;2|\\"),
        ("format=csv", b"1,x\n\\.", "22P02 COPY t, line 2, column a: \"\\.\""),
        ("format=csv header", b"\xff\n1,x\n", "22021 COPY t, line 1"),
        ("format=csv force_not_null=b", b",\n", "NULL|"),
        ("format=csv force_null=b", b"1,\"\"\n", "1|NULL"),
        ("format=csv header=match", b"a,b\r\n1,x\r\n", "1|x"),
        ("format=csv header=match", b"b,a\n1,x\n", "22P04 COPY t, line 1"),
        ("format=binary", b"1\tx\n", "22P04 COPY t, line 1"),
    ];
    for (words, data, expected) in cases {
        assert_eq!(outcome(&options(words), data), *expected, "{words}: {}", data.escape_ascii());
    }
}

#[test]
fn bad_rows_are_set_aside_until_the_limit() {
    let limited = |count| CopyOptions {
        reject_limit: Some(RejectLimit::new(count, false, true).unwrap()),
        ..options("")
    };
    let data = b"1\ta\nx\tb\n3\n4\td\n5\te\tf\n";
    assert_eq!(outcome(&limited(4), data), "1|a;4|d");
    assert_eq!(read(&limited(4), &[Type::Int4, Type::Text], data, 7).unwrap().1, 3);
    assert_eq!(outcome(&limited(3), data), "40M00 COPY t, line 5: \"5\te\tf\"");
}

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn any_options() -> impl Strategy<Value = CopyOptions> {
    let words = [
        "",
        "delimiter=, header",
        "format=csv",
        "format=csv header escape=\\ null=N",
        "format=csv quote=' newline=crlf",
        "format=binary",
    ];
    prop::sample::select(words.to_vec()).prop_map(options)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn written_rows_read_back(
        options in any_options(),
        rows in prop::collection::vec(prop::collection::vec(prop::option::of("[a\u{e9}N.,'\"\\\\\t\r\n]{0,9}"), 2), 0..30),
        piece in 1..200usize,
    ) {
        let (types, context) = ([Type::Text, Type::Text], Context::default());
        let column = |at: usize| {
            let mut builder = ColumnBuilder::new(&Type::Text, &context, rows.len());
            rows.iter().for_each(|row| match &row[at] { Some(text) => builder.push_text(text).unwrap(), None => builder.push_null() });
            builder.finish()
        };
        let (writer, mut data) = (Writer::new(&options, &types, &context).unwrap(), Vec::new());
        writer.header(&names(2), &mut data).unwrap();
        writer.rows(&Batch::new(vec![column(0), column(1)], rows.len()), &mut data, &mut Vec::new()).unwrap();
        writer.trailer(&mut data);
        prop_assert_eq!(read(&options, &types, &data, piece).unwrap().0, rows);
    }

    #[test]
    fn any_bytes_read_the_same_however_they_are_cut(
        options in any_options(),
        bytes in prop::collection::vec(prop::sample::select(b"1x\xc3\xa9\0\0\x02.,'\"\\\t\r\n\n".to_vec()), 0..150),
        piece in 1..40usize,
    ) {
        let options = CopyOptions { reject_limit: Some(RejectLimit::new(999, false, false).unwrap()), ..options };
        let header: &[u8] = if options.format == CopyFormat::Binary { crate::binary::HEADER } else { b"" };
        let data = [header, &bytes].concat();
        let read = |piece| read(&options, &[Type::Text, Type::Text], &data, piece).ok();
        prop_assert_eq!(read(piece), read(1 << 20));
    }
}
