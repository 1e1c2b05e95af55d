//! Integers in chunks of 1,024: each a frame of reference over its values or their deltas, bit-packed.

use damson_types::bit_packing::{self, CHUNK};
use damson_types::scan::MAX_GROUP_ROWS;
use damson_types::{Result, simd};

use crate::codec::{Input, Put, malformed};

/// A last chunk of fewer values takes less room as plain numbers than padded.
const LEAST_PACKED: usize = 256;
/// Set beside a chunk's width.
const DELTA: u8 = 0x80;

/// With no values, the least is above the greatest.
pub fn bounds(values: &[i64]) -> (i64, i64) {
    simd::bounds(values).unwrap_or((i64::MAX, i64::MIN))
}

pub fn encode(values: &[i64], output: &mut Vec<u8>) {
    let factor = common_factor(values);
    output.count(values.len());
    output.signed(factor);
    for chunk in values.chunks(CHUNK) {
        match factor {
            1 => encode_chunk(chunk, output),
            _ => encode_chunk(&simd::map(chunk, |value| value / factor), output),
        }
    }
}

/// Whole amounts in a decimal column, and whole seconds in a timestamp, have one.
fn common_factor(values: &[i64]) -> i64 {
    let mut factor = 0;
    for value in values {
        let mut other = value.unsigned_abs();
        while factor != 0 && other % factor != 0 {
            (factor, other) = (other % factor, factor);
        }
        match factor {
            0 => factor = other,
            1 => break,
            _ => {}
        }
    }
    i64::try_from(factor).unwrap_or(1).max(1)
}

fn width((low, high): (i64, i64)) -> u8 {
    (64 - high.wrapping_sub(low).leading_zeros()) as u8
}

fn encode_chunk(chunk: &[i64], output: &mut Vec<u8>) {
    if chunk.len() < LEAST_PACKED {
        return chunk.iter().for_each(|&value| output.signed(value));
    }
    let mut deltas = [0; CHUNK];
    for ((delta, value), previous) in deltas[1..].iter_mut().zip(&chunk[1..]).zip(chunk) {
        *delta = value.wrapping_sub(*previous);
    }
    deltas[0] = deltas[1];
    let deltas = &deltas[..chunk.len()];
    let (of_values, of_deltas) = (bounds(chunk), bounds(deltas));
    if width(of_deltas) < width(of_values) {
        output.push(DELTA | width(of_deltas));
        output.signed(chunk[0].wrapping_sub(deltas[0]));
        pack(deltas, of_deltas, output);
    } else {
        output.push(width(of_values));
        pack(chunk, of_values, output);
    }
}

/// The widths of the low and the high halves, which are packed apart, each with its shift.
fn halves(width: u8) -> impl Iterator<Item = (usize, u32)> {
    [(width.min(32).into(), 0), (width.saturating_sub(32).into(), 32)].into_iter().filter(|half| half.0 > 0)
}

fn pack(values: &[i64], bounds: (i64, i64), output: &mut Vec<u8>) {
    output.signed(bounds.0);
    for (width, shift) in halves(width(bounds)) {
        let mut codes = [0u32; CHUNK];
        for (code, value) in codes.iter_mut().zip(values) {
            *code = (value.wrapping_sub(bounds.0) as u64 >> shift) as u32;
        }
        bit_packing::pack(&codes, width, output);
    }
}

pub fn decode(input: &mut Input) -> Result<Vec<i64>> {
    let (count, factor) = (input.count(MAX_GROUP_ROWS)?, input.signed()?);
    let (mut values, mut scratch) = (Vec::with_capacity(count), None);
    for start in (0..count).step_by(CHUNK) {
        let length = CHUNK.min(count - start);
        if length < LEAST_PACKED {
            (0..length).try_for_each(|_| input.signed().map(|value| values.push(value)))?;
        } else {
            scratch.get_or_insert_with(Scratch::new).decode_chunk(input, length, &mut values)?;
        }
        if factor != 1 {
            simd::run(
                #[inline(always)]
                || values[start..].iter_mut().for_each(|value| *value = value.wrapping_mul(factor)),
            );
        }
    }
    Ok(values)
}

struct Scratch {
    /// The stored bytes, aligned.
    packed: [u32; CHUNK],
    codes: [u32; CHUNK],
}

impl Scratch {
    fn new() -> Scratch {
        Scratch { packed: [0; CHUNK], codes: [0; CHUNK] }
    }

    /// Appends `length` values.
    fn decode_chunk(&mut self, input: &mut Input, length: usize, values: &mut Vec<i64>) -> Result<()> {
        let (tag, first) = (input.byte()?, values.len());
        let start = if tag & DELTA != 0 { Some(input.signed()?) } else { None };
        let (width, base) = (usize::from(tag & !DELTA), input.signed()?);
        if width > 64 {
            return Err(malformed());
        }
        let low = &self.unpack(input, width.min(32))?[..length];
        simd::run(
            #[inline(always)]
            || simd::extend(values, low, move |code| base.wrapping_add(code.into())),
        );
        if width > 32 {
            for (value, &high) in values[first..].iter_mut().zip(self.unpack(input, width - 32)?) {
                *value = value.wrapping_add(i64::from(high) << 32);
            }
        }
        if let Some(mut sum) = start {
            for value in &mut values[first..] {
                sum = sum.wrapping_add(*value);
                *value = sum;
            }
        }
        Ok(())
    }

    fn unpack(&mut self, input: &mut Input, width: usize) -> Result<&[u32; CHUNK]> {
        let packed = &mut self.packed[..bit_packing::words(width)];
        bytemuck::cast_slice_mut(packed).copy_from_slice(input.take(128 * width)?);
        bit_packing::unpack(packed, &mut self.codes);
        Ok(&self.codes)
    }
}
