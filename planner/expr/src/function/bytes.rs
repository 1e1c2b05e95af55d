//! Functions of `bytea`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use damson_types::text::{self, bytes};
use damson_types::{Error, Result, SqlState};
use ring::digest;
use sha2::{Digest, Sha224};

use super::size::Growth;
use super::strings::{TO_THE_END, overlay_bounds, put, substring_bounds};
use super::{Function, Row, functions};
use crate::errors::{bad_argument, check_size, fail};
use crate::resolve;

/// PostgreSQL breaks base64 into lines of 76 characters.
const BASE64_LINE_BYTES: usize = 57;

pub const LIST: &[Function] = functions! {
    "||(bytea, bytea) bytea" [grows(Growth::Joins)] => Bytes(|r, out| give(&[r.bytes(0), r.bytes(1)], out)),
    "substr substring(bytea, int4) bytea; substr substring(bytea, int4, int4) bytea" => Bytes(|r, out| {
        let (skipped, taken) = substring_bounds(r.int(1), r.int_or(2, TO_THE_END))?;
        give(&[first(after(r.bytes(0), skipped), taken)], out)
    }),
    "overlay(bytea, bytea, int4) bytea; overlay(bytea, bytea, int4, int4) bytea" [grows(Growth::Overlays)] => Bytes(|r, out| {
        let (kept, resumed) = overlay_bounds(r, r.bytes(1).len())?;
        give(&[first(r.bytes(0), kept), r.bytes(1), after(r.bytes(0), resumed)], out)
    }),
    "position(bytea, bytea) int4" => Int(|r| Ok(memchr::memmem::find(r.bytes(0), r.bytes(1)).map_or(0, |start| start as i64 + 1))),
    "btrim(bytea, bytea) bytea" => Bytes(|r, out| give(&[trim_end(trim_start(r.bytes(0), r.bytes(1)), r.bytes(1))], out)),
    "ltrim(bytea, bytea) bytea" => Bytes(|r, out| give(&[trim_start(r.bytes(0), r.bytes(1))], out)),
    "rtrim(bytea, bytea) bytea" => Bytes(|r, out| give(&[trim_end(r.bytes(0), r.bytes(1))], out)),
    "get_byte(bytea, int4) int4" => Int(|r| Ok(r.bytes(0)[index(r, 1)?].into())),
    "get_bit(bytea, int8) int4" => Int(|r| index(r, 8).map(|bit| (r.bytes(0)[bit / 8] >> (bit % 8) & 1).into())),
    "set_byte(bytea, int4, int4) bytea" => Bytes(|r, out| {
        out.extend_from_slice(r.bytes(0));
        index(r, 1).map(|place| out[place] = r.int(2) as u8)
    }),
    "set_bit(bytea, int8, int4) bytea" => Bytes(|r, out| {
        let (bit, new @ (0 | 1)) = (index(r, 8)?, r.int(2)) else { return bad_argument("new bit must be 0 or 1") };
        out.extend_from_slice(r.bytes(0));
        out[bit / 8] = out[bit / 8] & !(1 << (bit % 8)) | (new as u8) << (bit % 8);
        Ok(())
    }),
    "bit_count(bytea) int8" => Int(|r| Ok(r.bytes(0).iter().map(|byte| i64::from(byte.count_ones())).sum())),
    "sha224(bytea) bytea" => Bytes(|r, out| give(&[&Sha224::digest(r.bytes(0))], out)),
    "sha256(bytea) bytea" => Bytes(|r, out| give(&[digest::digest(&digest::SHA256, r.bytes(0)).as_ref()], out)),
    "sha384(bytea) bytea" => Bytes(|r, out| give(&[digest::digest(&digest::SHA384, r.bytes(0)).as_ref()], out)),
    "sha512(bytea) bytea" => Bytes(|r, out| give(&[digest::digest(&digest::SHA512, r.bytes(0)).as_ref()], out)),
    "encode(bytea, text) text" => Text(encode),
    "decode(text, text) bytea" => Bytes(|r, out| decode(r).map(|decoded| *out = decoded)),
    "convert_from(bytea, name) text" => Text(|r, out| match Encoding::named(r.text(1))? {
        Encoding::Latin1 if !r.bytes(0).contains(&0) => put(&r.bytes(0).iter().map(|byte| char::from(*byte)).collect::<String>(), out),
        _ => put(text::utf8(r.bytes(0))?, out),
    }),
    "convert(bytea, name, name) bytea" => Rewrite(|mut args| {
        let target = args.split_off(2);
        resolve::function("convert_to", [vec![resolve::function("convert_from", args)?], target].concat())
    }),
    "convert_to(text, name) bytea" => Bytes(|r, out| match Encoding::named(r.text(1))? {
        Encoding::Utf8 => give(&[r.bytes(0)], out),
        Encoding::Latin1 => r.text(0).chars().try_for_each(|character| match u8::try_from(character) {
            Ok(byte) => give(&[&[byte]], out),
            Err(_) => fail(SqlState::UNTRANSLATABLE_CHARACTER, format!("character \"{character}\" has no equivalent in encoding \"LATIN1\"")),
        }),
    }),
};

enum Encoding {
    Utf8,
    Latin1,
}

impl Encoding {
    fn named(name: &str) -> Result<Encoding> {
        match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "utf8" | "unicode" | "sqlascii" => Ok(Encoding::Utf8),
            "latin1" | "iso88591" => Ok(Encoding::Latin1),
            _ => Err(Error::unsupported(format_args!("conversion with the encoding \"{name}\""))),
        }
    }
}

fn give(parts: &[&[u8]], out: &mut Vec<u8>) -> Result<()> {
    parts.iter().for_each(|part| out.extend_from_slice(part));
    Ok(())
}

fn first(bytes: &[u8], count: usize) -> &[u8] {
    bytes.get(..count).unwrap_or(bytes)
}

fn after(bytes: &[u8], count: usize) -> &[u8] {
    bytes.get(count..).unwrap_or_default()
}

fn trim_start<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    &bytes[bytes.iter().take_while(|byte| set.contains(byte)).count()..]
}

fn trim_end<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    &bytes[..bytes.iter().rposition(|byte| !set.contains(byte)).map_or(0, |last| last + 1)]
}

/// The second argument, as one of the `per_byte` places in each byte of the first.
fn index(r: &Row, per_byte: i64) -> Result<usize> {
    let (index, count) = (r.int(1), r.bytes(0).len() as i64 * per_byte);
    if (0..count).contains(&index) {
        return Ok(index as usize);
    }
    fail(SqlState::ARRAY_SUBSCRIPT_ERROR, format!("index {index} out of valid range, 0..{}", count - 1))
}

pub(super) fn put_hex(bytes: &[u8], out: &mut String) -> Result<()> {
    check_size(2 * bytes.len())?;
    let mut digits = [0; 64];
    for chunk in bytes.chunks(digits.len() / 2) {
        let digits = &mut digits[..2 * chunk.len()];
        hex::encode_to_slice(chunk, digits).expect("there is room for two digits a byte");
        out.push_str(std::str::from_utf8(digits).unwrap_or_default());
    }
    Ok(())
}

fn unknown_format<T>(r: &Row) -> Result<T> {
    bad_argument(format!("unrecognized encoding: \"{}\"", r.text(1)))
}

fn encode(r: &Row, out: &mut String) -> Result<()> {
    match r.text(1) {
        format if format.eq_ignore_ascii_case("hex") => put_hex(r.bytes(0), out)?,
        format if format.eq_ignore_ascii_case("base64") => {
            r.bytes(0).chunks(BASE64_LINE_BYTES).for_each(|line| {
                STANDARD.encode_string(line, out);
                out.extend((line.len() == BASE64_LINE_BYTES).then_some('\n'));
            })
        }
        format if format.eq_ignore_ascii_case("escape") => r.bytes(0).iter().for_each(|&byte| match byte {
            0 | 128.. => out.push_str(&format!("\\{byte:03o}")),
            b'\\' => out.push_str("\\\\"),
            _ => out.push(byte.into()),
        }),
        _ => return unknown_format(r),
    }
    Ok(())
}

fn decode(r: &Row) -> Result<Vec<u8>> {
    match r.text(1) {
        format if format.eq_ignore_ascii_case("hex") => bytes::parse_hex(r.text(0)),
        format if format.eq_ignore_ascii_case("escape") => bytes::parse_escaped(r.text(0)),
        format if format.eq_ignore_ascii_case("base64") => {
            let symbols: Vec<u8> = r.text(0).bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
            STANDARD
                .decode(symbols)
                .or_else(|cause| bad_argument(format!("invalid base64 sequence: {cause}")))
        }
        _ => unknown_format(r),
    }
}
