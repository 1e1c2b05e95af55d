//! The framing of COPY's binary format: a header, rows of counted fields, and a trailer.

use std::ops::Range;

use damson_types::{Error, Result};

use crate::bad_format;

/// The signature, no flags, and no extension.
pub const HEADER: &[u8; 19] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const SIGNATURE_BYTES: usize = 11;
pub const TRAILER: [u8; 2] = (-1i16).to_be_bytes();

/// `None` until all of the header has arrived.
pub fn header_length(data: &[u8], is_complete: bool) -> Result<Option<usize>> {
    if data.len() < HEADER.len() && !is_complete {
        return Ok(None);
    }
    if !data.starts_with(&HEADER[..SIGNATURE_BYTES]) {
        return Err(bad_format("COPY file signature not recognized"));
    }
    let invalid = || bad_format("invalid COPY file header");
    if integer(data, SIGNATURE_BYTES).ok_or_else(invalid)? >> 16 != 0 {
        return Err(bad_format("unrecognized critical flags in COPY file header"));
    }
    let extension = integer(data, SIGNATURE_BYTES + 4).and_then(|length| usize::try_from(length).ok());
    match HEADER.len() + extension.ok_or_else(invalid)? {
        length if length <= data.len() => Ok(Some(length)),
        _ if is_complete => Err(invalid()),
        _ => Ok(None),
    }
}

/// Gives `visit` each field of the first row, or `None` for NULL. Returns `None` if there is no whole row.
pub fn row_length(
    data: &[u8],
    width: usize,
    is_complete: bool,
    mut visit: impl FnMut(Option<Range<usize>>),
) -> Result<Option<usize>> {
    let cut_short = || if is_complete { Err(bad_format("unexpected EOF in COPY data")) } else { Ok(None) };
    match data.first_chunk() {
        None if data.is_empty() => return Ok(None),
        None => return cut_short(),
        Some(&TRAILER) if data.len() > TRAILER.len() => return Err(data_after_end()),
        Some(&TRAILER) => return Ok(None),
        Some(count) if usize::from(u16::from_be_bytes(*count)) == width => {}
        Some(count) => {
            return Err(bad_format(format!(
                "row field count is {}, expected {width}",
                i16::from_be_bytes(*count)
            )));
        }
    }
    let mut at = 2;
    for _ in 0..width {
        let Some(length) = integer(data, at) else { return cut_short() };
        at += 4;
        match usize::try_from(length) {
            Ok(length) if at + length > data.len() => return cut_short(),
            Ok(length) => {
                visit(Some(at..at + length));
                at += length;
            }
            Err(_) if length == -1 => visit(None),
            Err(_) => return Err(bad_format("invalid field size")),
        }
    }
    Ok(Some(at))
}

pub fn data_after_end() -> Error {
    bad_format("received copy data after EOF marker")
}

fn integer(data: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_be_bytes(*data.get(at..)?.first_chunk()?))
}
