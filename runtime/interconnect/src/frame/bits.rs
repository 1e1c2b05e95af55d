//! Offsets of fewer than 32 bits, packed in chunks of 1,024.

use damson_types::bit_packing::{self, CHUNK};
use damson_types::simd;

use super::Integer;

pub const MAX_BITS: u8 = 31;

/// The 32-bit words that `rows` take.
pub fn words(rows: usize, bits: u8) -> usize {
    rows.div_ceil(CHUNK) * bit_packing::words(bits.into())
}

/// How many of the first rows to pack, if the others take `bytes` each. A last chunk is padded only if that pays.
pub fn rows_to_pack(rows: usize, bits: u8, bytes: usize) -> usize {
    if !(1..=MAX_BITS).contains(&bits) || usize::from(bits) > 7 * bytes {
        return 0;
    }
    let rest = rows % CHUNK;
    if 4 * words(rest, bits) < rest * bytes { rows } else { rows - rest }
}

pub fn pack<T: Integer>(values: &[T], base: i64, bits: u8, out: &mut Vec<u8>) {
    let mut offsets = Vec::with_capacity(CHUNK);
    for chunk in values.chunks(CHUNK) {
        offsets.clear();
        simd::run(
            #[inline(always)]
            || simd::extend(&mut offsets, chunk, move |value| value.into().wrapping_sub(base) as u32),
        );
        offsets.resize(CHUNK, 0);
        bit_packing::pack(&offsets, bits.into(), out);
    }
}

/// Appends whole chunks. `bits` is from 1 to `MAX_BITS`.
pub fn unpack<T: Integer>(packed: &[u32], base: i64, bits: u8, out: &mut Vec<T>) {
    let mut offsets = [0u32; CHUNK];
    for chunk in packed.chunks_exact(words(CHUNK, bits)) {
        bit_packing::unpack(chunk, &mut offsets);
        simd::run(
            #[inline(always)]
            || simd::extend(out, &offsets, move |offset| T::truncate(base.wrapping_add(offset.into()))),
        );
    }
}
