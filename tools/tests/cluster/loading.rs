//! `damson load` and `damson export`, on files as people and other programs save them.

use std::fs;
use std::io::Write;

use crate::harness::TestCluster;

const TABLE: &str =
    "CREATE TABLE t (id int, name text, unit_price numeric(10,2), sold date) DISTRIBUTED BY (id)";
const CLEAN: &str = "id,name,unit_price,sold\n1,Café,1234.50,2024-04-03\n2,\"a, b\",,2024-12-25\n";
const ROWS: &str = "1 Café 1234.50 2024-04-03\n2 a, b NULL 2024-12-25";

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut out = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    out.write_all(text.as_bytes()).unwrap();
    out.finish().unwrap()
}

/// Each file, with the options that it needs. Without them, the complaint must name the first.
fn saved_files() -> Vec<(Vec<u8>, &'static str)> {
    let with = |from: &str, to: &str| CLEAN.replace(from, to).into_bytes();
    let semicolons = "id;name;unit_price;sold\n1;Café;1.234,50;2024-04-03\n2;a, b;;2024-12-25\n";
    let (head, tail) = CLEAN.split_at(CLEAN.find("2,").unwrap());
    vec![
        (CLEAN.into(), ""),
        (format!("\u{feff}{}", CLEAN.trim_end()).into(), ""),
        (with("\n", "\r\n"), ""),
        (with("\n", "\r"), ""),
        (with("03\n", "03\r\n"), ""),
        (format!("\n{head}\n  \n{tail},,,\n\n").into(), ""),
        (with("\n", ",\n"), ""),
        (with("id,name,unit_price,sold", "ID, Name ,\"Unit Price\",SOLD"), ""),
        (with("id,name,unit_price,sold\n", ""), ""),
        (with(",,", ",\"\","), ""),
        (with("2024-04-03", "3 Apr 2024"), ""),
        (with("2024-04-03", "2024/04/03"), ""),
        ("sold\tname\tid\tunit_price\n2024-04-03\tCafé\t1\t1234.5\n2024-12-25\ta, b\t2\t\n".into(), ""),
        ("1|Café|1234.50|2024-04-03|\n2|a, b||2024-12-25|\n".into(), ""),
        ([gzip(head), gzip(tail)].concat(), ""),
        (zstd::encode_all(CLEAN.as_bytes(), 0).unwrap(), ""),
        (semicolons.into(), "--decimal-comma"),
        (format!("sep=;\n{semicolons}").into(), "--decimal-comma"),
        (with("1234.50", "\"1,234.50\""), "--thousands-commas"),
        (with("2024-04-03", "03/04/2024"), "--date-order dmy"),
        (with("2024-04-03", "4/3/24"), "--date-order mdy"),
        (format!("Sales, spring\n\n{CLEAN}").into(), "--skip 2"),
        (with("id,name,unit_price,sold", "Nr,Artikel,Preis,Datum"), "--no-header --skip 1"),
        (with(",,", ",NA,"), "--null NA"),
        (with(",,", ",\\N,"), "--null \\N"),
        (CLEAN.replace('\n', ",note\n").into(), "--ignore note"),
        (CLEAN.chars().map(|letter| letter as u8).collect(), "--encoding windows-1252"),
        (utf16(CLEAN), "--encoding utf-16"),
    ]
}

#[test]
fn a_saved_file_loads_like_a_clean_one_or_the_message_names_the_option() {
    let cluster = TestCluster::start("--segments 2");
    let session = cluster.connect();
    session.query(TABLE);
    for (bytes, options) in saved_files() {
        fs::write(cluster.path("file.csv"), &bytes).unwrap();
        let (file, options) = (bytes.escape_ascii(), options.split_whitespace().collect::<Vec<_>>());
        if let Some(option) = options.first() {
            let ran = cluster.run(&["load", "t", "file.csv"], b"");
            assert!(!ran.is_ok && ran.stderr.contains(option), "{file}: {ran:?}");
        }
        let ran = cluster.run(&[&["load", "t", "file.csv"], &options[..]].concat(), b"");
        assert!(ran.is_ok, "{file}: {ran:?}");
        assert_eq!(session.query("SELECT * FROM t ORDER BY id"), ROWS, "{file}");
        session.query("TRUNCATE t");
    }
}

#[test]
fn stray_quotes_and_end_markers_are_data() {
    let cluster = TestCluster::start("--segments 1");
    let ran = cluster.run(&["load", "parts", "--create"], b"name\n5\" disk\n\\.\n3\" disk\n");
    assert!(ran.is_ok, "{ran:?}");
    assert_eq!(cluster.connect().query("SELECT name FROM parts ORDER BY 1"), "3\" disk\n5\" disk\n\\.");
}

#[test]
fn a_bad_row_is_named_and_no_file_is_loaded_unless_rows_may_be_rejected() {
    let cluster = TestCluster::start("--hosts 2 --segments 3");
    let session = cluster.connect();
    session.query(TABLE);
    let good: String = (0..40_000).map(|id| format!("{id},\"two\r\nlines\",1,2024-01-01\r\n")).collect();
    fs::write(cluster.path("a.csv"), CLEAN).unwrap();
    fs::write(cluster.path("b.csv"), format!("\nid,name,unit_price,sold\n\n{good}7,x,cheap,2024-01-01\n"))
        .unwrap();
    for words in ["b.csv", "line 80004, column unit_price: \"cheap\"", "--reject-limit"] {
        cluster.refuses(&["load", "t", "*.csv"], words);
    }
    assert_eq!(session.query("SELECT count(*) FROM t"), "0");

    let ran = cluster.run(&["load", "t", "*.csv", "--reject-limit", "5"], b"");
    assert!(
        ran.stdout.contains("40,002 rows") && ran.stderr.contains("found 1 data formatting error"),
        "{ran:?}"
    );
    assert_eq!(session.query("SELECT count(*) FROM t WHERE name = E'two\\r\\nlines'"), "40000");
    assert_eq!(
        session.query("SELECT linenum, rawdata FROM gp_read_error_log('t')"),
        "80004 7,x,cheap,2024-01-01"
    );
}

#[test]
fn a_new_table_holds_every_value_unchanged() {
    let cluster = TestCluster::start("--segments 2");
    let plain = "1,12345,2,2024-01-01\n".repeat(50_000);
    let file = format!("Id,Zip Code,Amount,\"x\"\"); DROP\"\n{plain}2,01234,2.125,2024-01-01 10:30:00\n");
    let ran = cluster.run(&["load", "New", "--create", "--distributed-by", "Id"], file.as_bytes());
    assert!(ran.is_ok, "{ran:?}");
    let last = cluster.connect().query("SELECT zip_code, amount, x_drop FROM new WHERE id = 2");
    assert_eq!(last, "01234 2.125 2024-01-01 10:30:00");
}

const EVERY_TYPE: &str = r#"
    CREATE TABLE every (id int, b bool, s smallint, l bigint, r real, d float8, n numeric, m numeric(9,2),
        w numeric(30,5), t text, v varchar(5), c char(4), y bytea, dt date, tm time, ts timestamp, tz timestamptz,
        i interval, u uuid, j json, jb jsonb, a int[], ta text[]) DISTRIBUTED BY (id);
    INSERT INTO every VALUES
        (1, true, -32768, 9223372036854775807, 0.1, 1e-300, 1.50, -0.01, 1234567890123456789012345.12345,
         E'a,"b"\r\n\t\\N', '', 'x', '\x00ff', '0044-03-15 BC', '24:00', '9999-12-31 23:59:59.999999',
         '2024-06-01 12:00+02', '-1 month 2 days -0.000003 s', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a":  1}',
         '[1.0, null]', '{{1,2},{NULL,4}}', '{"a,b","",NULL}'),
        (2, false, 0, 0, 'NaN', '-Infinity', 'NaN', 0, 0, '\.', ' é ', '', '', 'infinity', '00:00', '-infinity',
         'infinity', '0', NULL, '""', '""', '{}', '{}');
    INSERT INTO every (id) VALUES (3)"#;

#[test]
fn every_type_survives_export_and_load() {
    let cluster = TestCluster::start("--segments 2");
    let session = cluster.connect();
    session.query(EVERY_TYPE);
    let rows = |table| session.query(&format!("SELECT * FROM {table} ORDER BY id"));
    for file in ["every.csv", "every.tsv.gz", "every.csv.zst", "every.parquet"] {
        session.query("CREATE TABLE back (LIKE every)");
        cluster.ok(&["export", "every", file]);
        cluster.ok(&["load", "back", file]);
        assert_eq!(rows("back"), rows("every"), "{file}");
        session.query("DROP TABLE back");
    }
    cluster.ok(&["load", "made", "every.parquet", "--create"]);
    assert_eq!(rows("made"), rows("every"));
    cluster.refuses(&["export", "every", "every.csv"], "--overwrite");
    std::os::unix::fs::symlink("every.csv", cluster.path("link.csv")).unwrap();
    cluster.ok(&["export", "SELECT 1 n", "link.csv", "--overwrite"]);
    assert_eq!(std::fs::read_to_string(cluster.path("every.csv")).unwrap(), "n\n1\n");
    drop(std::os::unix::net::UnixListener::bind(cluster.path("socket")).unwrap());
    cluster.refuses(&["export", "every", "socket", "--overwrite"], "not a regular file");
    assert_eq!(cluster.ok(&["export", "SELECT id FROM every ORDER BY 1"]), "id\n1\n2\n3\n");
}

#[test]
fn parquet_from_duckdb_and_pyarrow_loads_right() {
    let cluster = TestCluster::start("--segments 2");
    let duckdb = concat!(
        r#"1 -128 18446744073709551615 0.1 -12.5 12345678901234567890.12 é"\ \x00ff 0001-01-01 23:59:59.5 "#,
        "9999-12-31 23:59:59 2024-06-01 10:00:00+00 infinity -infinity 1 year 2 mons 3 days 00:00:01.5 ",
        r#"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11 {"a": 1} {"x,y",NULL} {"n": 1, "inner": [[1], []]} {"1": true} b"#,
    );
    let widest = "1".repeat(45);
    let pyarrow = format!(
        r#"1 red (empty) 2023-11-14 22:13:20.123457+00 01:02:03 00:01:30 {widest}.5 NULL {{1.5,NaN}} [{{"s": "00:00:01.5"}}]"#
    );
    for (name, first, second) in [
        ("duckdb", duckdb, format!("2{}", " NULL".repeat(20))),
        ("pyarrow", &pyarrow, format!("2{} {{}} NULL", " NULL".repeat(7))),
        ("int96", r#"1 9999-12-31 23:59:59 {"9999-12-31 23:59:59",NULL}"#, "2 NULL {}".to_owned()),
    ] {
        let file = format!("{}/tests/files/{name}.parquet", env!("CARGO_MANIFEST_DIR"));
        cluster.ok(&["load", name, &file, "--create"]);
        assert_eq!(
            cluster.connect().query(&format!("SELECT * FROM {name} ORDER BY id")),
            format!("{first}\n{second}")
        );
        let bytes = fs::read(file).unwrap();
        fs::write(cluster.path("cut.parquet"), &bytes[..bytes.len() - 20]).unwrap();
        cluster.refuses(&["load", name, "cut.parquet"], "Parquet");
    }
}

#[test]
fn parquet_pages_are_checked_and_unmarked_strings_are_text() {
    let cluster = TestCluster::start("--segments 1");
    let (session, file) =
        (cluster.connect(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/files/checked.parquet"));
    session.query(&format!(
        "CREATE TABLE t (unmarked text); CREATE EXTERNAL TABLE e (LIKE t) LOCATION ('file://{file}') FORMAT 'PARQUET'"
    ));
    cluster.ok(&["load", "t", file]);
    assert_eq!(
        session.query("SELECT * FROM t UNION ALL SELECT * FROM e WHERE unmarked > 'a'"),
        "é word\né word"
    );

    let mut bytes = fs::read(file).unwrap();
    let place = bytes.windows(4).position(|bytes| bytes == b"word").unwrap();
    bytes[place] = b'c';
    fs::write(cluster.path("damaged.parquet"), bytes).unwrap();
    cluster.refuses(&["load", "t", "damaged.parquet"], "CRC");
}
