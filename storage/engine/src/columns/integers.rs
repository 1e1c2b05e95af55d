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
    let mut values = vec![0; input.count(MAX_GROUP_ROWS)?];
    let factor = input.signed()?;
    for chunk in values.chunks_mut(CHUNK) {
        decode_chunk(input, chunk)?;
        if factor != 1 {
            chunk.iter_mut().for_each(|value| *value = value.wrapping_mul(factor));
        }
    }
    Ok(values)
}

fn decode_chunk(input: &mut Input, chunk: &mut [i64]) -> Result<()> {
    if chunk.len() < LEAST_PACKED {
        return chunk.iter_mut().try_for_each(|value| input.signed().map(|read| *value = read));
    }
    let tag = input.byte()?;
    let start = if tag & DELTA != 0 { Some(input.signed()?) } else { None };
    unpack(input, tag & !DELTA, chunk)?;
    if let Some(mut sum) = start {
        for value in chunk {
            sum = sum.wrapping_add(*value);
            *value = sum;
        }
    }
    Ok(())
}

fn unpack(input: &mut Input, width: u8, values: &mut [i64]) -> Result<()> {
    if width > 64 {
        return Err(malformed());
    }
    values.fill(input.signed()?);
    for (width, shift) in halves(width) {
        let (mut codes, mut packed) = ([0u32; CHUNK], [0u32; CHUNK]);
        let packed = &mut packed[..bit_packing::words(width)];
        bytemuck::cast_slice_mut(packed).copy_from_slice(input.take(128 * width)?);
        bit_packing::unpack(packed, &mut codes);
        simd::run(
            #[inline(always)]
            || {
                for (value, &code) in values.iter_mut().zip(&codes) {
                    *value = value.wrapping_add((u64::from(code) << shift) as i64);
                }
            },
        );
    }
    Ok(())
}
