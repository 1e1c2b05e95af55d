//! Functions of strings. As in PostgreSQL's C locale, only ASCII letters have a case.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, StringViewArray};
use damson_types::text::trim_padding;
use damson_types::view_builder::{INLINE_BYTES, ViewBuilder, inline_view, long_view};
use damson_types::views::Views;
use damson_types::{ArrayRef, Result, SqlState, Type, Value, column, list, simd};
use md5::{Digest, Md5};
use memchr::memmem::Finder;

use super::kernel::part_view;
use super::size::Growth;
use super::{Call, Function, Kernel, Row, functions};
use crate::errors::{bad_argument, check_size, fail};
use crate::eval::Operand;
use crate::needle::Needle;
use crate::{CastKind, Expr, resolve};

/// The top bit of each byte that a view can hold itself.
const INLINE_HIGH_BITS: u128 = 0x8080_8080_8080_8080_8080_8080 << 32;

pub const LIST: &[Function] = functions! {
    "length char_length character_length(text) int4" => Column(lengths),
    "length char_length character_length(bpchar) int4" => Rewrite(|args| on_text("length", args)),
    "octet_length(text) int4; length octet_length(bytea) int4" => Int(|r| Ok(r.bytes(0).len() as i64)),
    "octet_length(bpchar) int4" => Int(|r| Ok(r.bytes(0).len() as i64 + match r.ty(0) {
        Type::Char(Some(length)) => i64::from(*length) - characters(r.text(0)) as i64,
        _ => 0,
    })),
    "bit_length($) int4 for text bytea" => Int(|r| Ok(8 * r.bytes(0).len() as i64)),
    "lower(text) text" => Column(|call| change_case(call, <[u8]>::make_ascii_lowercase)),
    "upper(text) text" => Column(|call| change_case(call, <[u8]>::make_ascii_uppercase)),
    "initcap(text) text" => Text(|r, out| {
        let mut in_word = false;
        for character in r.text(0).chars() {
            out.push(if in_word { character.to_ascii_lowercase() } else { character.to_ascii_uppercase() });
            in_word = character.is_ascii_alphanumeric();
        }
        Ok(())
    }),

    "|| textcat(text, text) text" [grows(Growth::Joins)] => Column(join_two),
    "||(text, anynonarray) text; ||(anynonarray, text) text" => Rewrite(|args| on_text("||", args)),
    "concat(...any) text" [sees_nulls, prints, grows(Growth::Joins)] => Text(|r, out| {
        (0..r.count()).filter(|arg| !r.is_null(*arg)).for_each(|arg| r.write(arg, out));
        Ok(())
    }),
    "concat_ws(text, ...any) text" [sees_nulls, prints, grows(Growth::Separates)] => Text(|r, out| {
        for (number, arg) in (1..r.count()).filter(|arg| !r.is_null(*arg)).enumerate() {
            out.push_str(if number == 0 { "" } else { r.text(0) });
            r.write(arg, out);
        }
        if r.is_null(0) { r.null() } else { Ok(()) }
    }),

    "substr substring(text, int4) text; substr substring(text, int4, int4) text" => Column(substrings),
    "left(text, int4) text" => Part(|r| Ok(&r.text(0)[..match r.int(1) {
        count @ 0.. => from_start(r.text(0), count as usize),
        count => from_end(r.text(0), -count as usize),
    }])),
    "right(text, int4) text" => Part(|r| Ok(&r.text(0)[match r.int(1) {
        count @ 0.. => from_end(r.text(0), count as usize),
        count => from_start(r.text(0), -count as usize),
    }..])),
    "btrim(text) text" => Part(|r| Ok(trim_padding(r.text(0)).trim_start_matches(' '))),
    "ltrim(text) text" => Part(|r| Ok(r.text(0).trim_start_matches(' '))),
    "rtrim(text) text" => Part(|r| Ok(trim_padding(r.text(0)))),
    "btrim(text, text) text" => Part(|r| Ok(r.text(0).trim_matches(among(r.text(1))))),
    "ltrim(text, text) text" => Part(|r| Ok(r.text(0).trim_start_matches(among(r.text(1))))),
    "rtrim(text, text) text" => Part(|r| Ok(r.text(0).trim_end_matches(among(r.text(1))))),
    "split_part(text, text, int4) text" => Part(split_part),
    "strpos position(text, text) int4" => Column(positions),
    "starts_with ^@(text, text) bool" => Bool(|r| Ok(r.text(0).starts_with(r.text(1)))),

    "lpad(text, int4, text = ' ') text" [grows(Growth::Pads)] => Text(|r, out| pad(r, out).map(|kept| out.push_str(kept))),
    "rpad(text, int4, text = ' ') text" [grows(Growth::Pads)] => Text(|r, out| pad(r, out).map(|kept| out.insert_str(0, kept))),
    "repeat(text, int4) text" [grows(Growth::Repeats)] => Text(repeat),
    "reverse(text) text" => Text(|r, out| {
        out.extend(r.text(0).chars().rev());
        Ok(())
    }),
    "replace(text, text, text) text" [grows(Growth::Replaces)] => Text(replace),
    "translate(text, text, text) text" => Text(translate),
    "overlay(text, text, int4) text; overlay(text, text, int4, int4) text" [grows(Growth::Overlays)] => Text(|r, out| {
        let (text, (kept, resumed)) = (r.text(0), overlay_bounds(r, characters(r.text(1)))?);
        out.extend([&text[..from_start(text, kept)], r.text(1), &text[from_start(text, resumed)..]]);
        Ok(())
    }),
    "string_to_array(text, text) text[]; string_to_array(text, text, text) text[]" [sees_nulls] => Bytes(|r, out| {
        if r.is_null(0) {
            return r.null();
        }
        split(r, |part| match part {
            Some(part) => list::push_text(part, out),
            None => list::push(&Value::Null, out),
        });
        Ok(())
    }),

    "ascii(text) int4" => Int(|r| Ok(r.text(0).chars().next().map_or(0, |first| u32::from(first).into()))),
    "chr(int4) text" => Text(|r, out| match (r.int(0), char::from_u32(r.int(0) as u32)) {
        (..0, _) => bad_argument("character number must be positive"),
        (0, _) => fail(SqlState::PROGRAM_LIMIT_EXCEEDED, "null character not permitted"),
        (code, None) => fail(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("requested character not valid for encoding: {code}")),
        (_, Some(character)) => put(character.encode_utf8(&mut [0; 4]), out),
    }),
    "to_hex($) text for int4 int8" => Text(|r, out| {
        put(&format!("{:x}", if *r.ty(0) == Type::Int4 { r.int(0) & 0xffff_ffff } else { r.int(0) }), out)
    }),
    "md5($) text for text bytea" => Text(|r, out| super::bytes::put_hex(&Md5::digest(r.bytes(0)), out)),
};

pub(super) fn put(text: &str, out: &mut String) -> Result<()> {
    out.push_str(text);
    Ok(())
}

pub(super) fn on_text(name: &str, args: Vec<Expr>) -> Result<Expr> {
    let args = args.into_iter().map(|arg| resolve::coerce(arg, &Type::Text, CastKind::Explicit));
    resolve::function(name, args.collect::<Result<Vec<_>>>()?)
}

#[inline]
pub(super) fn characters(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

/// The byte after the first `count` characters.
#[inline]
pub(super) fn from_start(text: &str, count: usize) -> usize {
    match text.as_bytes().get(..count) {
        None => text.len(),
        Some(start) if start.is_ascii() => count,
        Some(_) => text.char_indices().nth(count).map_or(text.len(), |(end, _)| end),
    }
}

/// The byte at which the last `count` characters start.
#[inline]
fn from_end(text: &str, count: usize) -> usize {
    match text.len().checked_sub(count) {
        None => 0,
        Some(start) if text.as_bytes()[start..].is_ascii() => start,
        Some(_) => text.char_indices().rev().nth(count - 1).map_or(0, |(start, _)| start),
    }
}

fn among(set: &str) -> impl Fn(char) -> bool {
    move |character| set.chars().any(|member| member == character)
}

/// Checking a buffer is cheaper than checking its strings, unless they span more than this many bytes a row.
const MAX_SPAN_PER_ROW: usize = 256;

/// Whether a column is sure to be all ASCII, judged from its views and from the span of one buffer.
fn is_ascii(strings: &StringViewArray) -> bool {
    if Views::of(strings).has_ascii_buffers() {
        let inline = |view: u128| if Views::is_inline(view) { view } else { 0 };
        return strings.views().iter().fold(0, |bits, &view| bits | inline(view)) & INLINE_HIGH_BITS == 0;
    }
    let (mut inline_bits, mut start, mut end) = (0, u64::MAX, 0);
    for &view in strings.views() {
        // With the buffer's number in the high half, strings in two buffers span more than any limit.
        let (long, place) = (!Views::is_inline(view), ((view >> 64) as u64).rotate_left(32));
        inline_bits |= if long { 0 } else { view };
        start = start.min(if long { place } else { u64::MAX });
        end = end.max(if long { place + Views::length(view) as u64 } else { 0 });
    }
    let span = end.saturating_sub(start) as usize;
    let bytes =
        || strings.data_buffers().get((start >> 32) as usize)?.get(start as u32 as usize..)?.get(..span);
    let high_bits = |bytes: &[u8]| {
        simd::run(
            #[inline(always)]
            || bytes.iter().fold(0, |bits, byte| bits | byte),
        )
    };
    inline_bits & INLINE_HIGH_BITS == 0
        && (span == 0
            || span <= MAX_SPAN_PER_ROW * strings.len()
                && bytes().is_some_and(|bytes| high_bits(bytes) < 0x80))
}

fn lengths(call: &Call) -> Result<ArrayRef> {
    let input = call.column(0);
    let lengths = match input.as_string_view() {
        strings if is_ascii(strings) => simd::map(strings.views(), |view| Views::length(view) as i32),
        strings => (0..call.rows).map(|row| characters(strings.value(row)) as i32).collect(),
    };
    Ok(column::primitive::<Int32Type>(lengths, call.nulls()))
}

fn positions(call: &Call) -> Result<ArrayRef> {
    let Some(Value::Text(sought)) = call.constant(1) else {
        return call.each_row(Kernel::Int(|r| {
            Ok(r.text(0).find(r.text(1)).map_or(0, |start| characters(&r.text(0)[..start]) as i64 + 1))
        }));
    };
    let (input, needle) = (call.column(0), Needle::new(sought.as_bytes(), false));
    let (strings, views) = (input.as_string_view(), Views::of(&input));
    let (ascii, mut positions) = (is_ascii(strings), vec![0; call.rows]);
    simd::run_on(
        #[inline(always)]
        |cpu| {
            for (row, position) in positions.iter_mut().enumerate() {
                views.prefetch(row + 32);
                if let Some(at) = needle.find(cpu, views.bytes(row)) {
                    *position = 1 + if ascii { at } else { characters(&strings.value(row)[..at]) } as i32;
                }
            }
        },
    );
    Ok(column::primitive::<Int32Type>(positions, call.nulls()))
}

#[inline(always)]
fn change_case(call: &Call, change: impl Fn(&mut [u8])) -> Result<ArrayRef> {
    let input = call.column(0);
    let (views, mut changed) = (Views::of(&input), ViewBuilder::with_capacity(call.rows));
    for (row, view) in views.views.iter().enumerate() {
        if Views::is_inline(*view) {
            // A length of at most 12 is not a letter, so the whole view can be changed.
            let mut bytes = view.to_le_bytes();
            change(&mut bytes);
            changed.push(&bytes[4..4 + Views::length(*view)]);
        } else {
            changed.write(|out| {
                let start = out.len();
                out.extend_from_slice(views.bytes(row));
                change(&mut out[start..]);
            });
        }
    }
    // SAFETY: changing the case of ASCII letters keeps UTF-8 valid.
    Ok(unsafe { changed.take_text(call.nulls()) })
}

fn join_two(call: &Call) -> Result<ArrayRef> {
    let [left, right] = [0, 1].map(|arg| Views::of(&call.args[arg].values));
    let (mut joined, nulls) = (ViewBuilder::with_capacity(call.rows), call.nulls());
    let parts = |row: usize| match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
        true => (&[][..], &[][..]),
        false => (left.bytes(call.args[0].position(row)), right.bytes(call.args[1].position(row))),
    };
    for (left, right) in (0..call.rows).map(parts) {
        joined.write(|out| {
            out.extend_from_slice(left);
            out.extend_from_slice(right);
        });
    }
    // SAFETY: each value is two strings joined.
    Ok(unsafe { joined.take_text(nulls) })
}

/// How many characters to skip, and how many then to take.
#[inline]
pub(super) fn substring_bounds(start: i64, length: i64) -> Result<(usize, usize)> {
    if length < 0 {
        return fail(SqlState::SUBSTRING_ERROR, "negative substring length not allowed");
    }
    Ok(((start - 1).max(0) as usize, (length + (start - 1).min(0)).max(0) as usize))
}

/// More characters than any string has.
pub(super) const TO_THE_END: i64 = 1 << 40;

#[inline(always)]
fn substring(text: &str, (skipped, taken): (usize, usize)) -> &str {
    let rest = &text[from_start(text, skipped)..];
    &rest[..from_start(rest, taken)]
}

fn substrings(call: &Call) -> Result<ArrayRef> {
    let (input, nulls) = (call.column(0), call.nulls());
    let (source, bytes, mut views) =
        (input.as_string_view(), Views::of(&input), Vec::with_capacity(call.rows));
    let integers = |arg: &'_ Operand| {
        (
            column::integers(&arg.values).unwrap_or_default().into_owned(),
            if arg.constant { 0 } else { usize::MAX },
        )
    };
    let (starts, start_mask) = integers(&call.args[1]);
    let (lengths, length_mask) = call.args.get(2).map_or((vec![TO_THE_END], 0), integers);
    let ascii = is_ascii(source);
    for (row, &view) in bytes.views.iter().enumerate() {
        let skipped = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let (before, taken) =
            substring_bounds(starts[row & start_mask], if skipped { 0 } else { lengths[row & length_mask] })?;
        if !ascii {
            views.push(part_view(source, row, substring(source.value(row), (before, taken))));
            continue;
        }
        let start = before.min(Views::length(view));
        views.push(match &bytes.bytes(row)[start..(start + taken).min(Views::length(view))] {
            part if part.len() <= INLINE_BYTES => inline_view(part),
            part => long_view(part, Views::buffer(view) as u32, (Views::offset(view) + start) as u32),
        });
    }
    // SAFETY: each view is of whole characters of its row's string, within the source's buffers.
    Ok(Arc::new(unsafe {
        StringViewArray::new_unchecked(views.into(), source.data_buffers().clone(), nulls)
    }))
}

/// How many characters stay before the new ones, and how many are passed before the old ones resume.
pub(super) fn overlay_bounds(r: &Row, new_length: usize) -> Result<(usize, usize)> {
    let (start, length) = (r.int(2), r.int_or(3, new_length as i64));
    Ok((substring_bounds(1, start - 1)?.1, (start + length - 1).max(0) as usize))
}

fn finder(r: &Row, arg: usize) -> Result<std::rc::Rc<Finder<'static>>> {
    r.prepared([arg, arg], || Ok(Finder::new(r.bytes(arg)).into_owned()))
}

fn split_part<'a>(r: &Row<'a>) -> Result<&'a str> {
    let (text, delimiter) = (r.text(0), r.text(1));
    Ok(match (r.int(2), delimiter.as_bytes()) {
        (0, _) => return bad_argument("field position must not be zero"),
        (number, []) => (number.abs() == 1).then_some(text),
        (number @ 1.., [byte]) => {
            let mut ends = text
                .bytes()
                .enumerate()
                .filter(|(_, next)| next == byte)
                .map(|(end, _)| end)
                .chain([text.len()]);
            let start = if number == 1 { Some(0) } else { ends.nth(number as usize - 2).map(|end| end + 1) };
            start.zip(ends.next()).map(|(start, end)| &text[start..end])
        }
        (number @ 1.., _) => text.split(delimiter).nth(number as usize - 1),
        (number, _) => text
            .split(delimiter)
            .count()
            .checked_sub(-number as usize)
            .and_then(|place| text.split(delimiter).nth(place)),
    }
    .unwrap_or(""))
}

/// The parts for `string_to_array` and `string_to_table`.
#[inline(always)]
pub fn split(r: &Row, mut each: impl FnMut(Option<&str>)) {
    let (text, null) = (r.text(0), (r.count() > 2 && !r.is_null(2)).then(|| r.text(2)));
    let mut give = |part: &str| each(Some(part).filter(|part| Some(*part) != null));
    match r.text(1) {
        _ if text.is_empty() => {}
        _ if r.is_null(1) => text.split_inclusive(|_| true).for_each(give),
        "" => give(text),
        delimiter if let [byte] = delimiter.as_bytes() => {
            let ends = memchr::memchr_iter(*byte, text.as_bytes()).chain([text.len()]);
            let mut start = 0;
            for end in ends {
                give(&text[start..end]);
                start = end + 1;
            }
        }
        delimiter => text.split(delimiter).for_each(give),
    }
}

fn repeat(r: &Row, out: &mut String) -> Result<()> {
    let (text, length) = (r.text(0), Growth::Repeats.least_bytes(r));
    out.reserve(length);
    out.push_str(&text[..length.min(text.len())]);
    while out.len() < length {
        out.extend_from_within(..out.len().min(length - out.len()));
    }
    Ok(())
}

/// Writes the padding, and returns what is kept of the string.
fn pad<'a>(r: &Row<'a>, out: &mut String) -> Result<&'a str> {
    let (text, length) = (r.text(0), r.int(1).max(0) as usize);
    check_size(if r.text(2).is_empty() { 0 } else { 4 * length })?;
    out.extend(r.text(2).chars().cycle().take(length.saturating_sub(characters(text))));
    Ok(&text[..from_start(text, length)])
}

fn replace(r: &Row, out: &mut String) -> Result<()> {
    let (text, old, mut done) = (r.text(0), finder(r, 1)?, 0);
    while let Some(start) = old.find(&text.as_bytes()[done..]).filter(|_| !old.needle().is_empty()) {
        out.push_str(&text[done..done + start]);
        out.push_str(r.text(2));
        done += start + old.needle().len();
    }
    put(&text[done..], out)
}

fn translate(r: &Row, out: &mut String) -> Result<()> {
    let change = |character: char| match r.text(1).chars().position(|old| old == character) {
        Some(place) => r.text(2).chars().nth(place),
        None => Some(character),
    };
    let ascii = r.prepared([1, 2], || Ok((0..128u8).map(|byte| change(byte.into())).collect::<Vec<_>>()))?;
    out.extend(
        r.text(0).chars().filter_map(|character| {
            ascii.get(character as usize).copied().unwrap_or_else(|| change(character))
        }),
    );
    Ok(())
}
