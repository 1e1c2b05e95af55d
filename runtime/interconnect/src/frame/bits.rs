//! Offsets of fewer than 32 bits, packed in chunks of 1,024.

use damson_types::simd;
use fastlanes::BitPacking;

use super::Integer;

const CHUNK_ROWS: usize = 1024;

pub const MAX_BITS: u8 = 31;

/// The 32-bit words that `rows` take.
pub fn words(rows: usize, bits: u8) -> usize {
    rows.div_ceil(CHUNK_ROWS) * CHUNK_ROWS / 32 * usize::from(bits)
}

/// How many of the first rows to pack, if the others take `bytes` each. A last chunk is padded only if that pays.
pub fn rows_to_pack(rows: usize, bits: u8, bytes: usize) -> usize {
    if !(1..=MAX_BITS).contains(&bits) || usize::from(bits) > 7 * bytes {
        return 0;
    }
    let rest = rows % CHUNK_ROWS;
    if 4 * words(rest, bits) < rest * bytes { rows } else { rows - rest }
}

pub fn pack<T: Integer>(values: &[T], base: i64, bits: u8, out: &mut Vec<u8>) {
    let (mut offsets, mut packed) = (Vec::with_capacity(CHUNK_ROWS), [0u32; CHUNK_ROWS]);
    let packed = &mut packed[..words(CHUNK_ROWS, bits)];
    for chunk in values.chunks(CHUNK_ROWS) {
        offsets.clear();
        simd::run(
            #[inline(always)]
            || simd::extend(&mut offsets, chunk, move |value| value.into().wrapping_sub(base) as u32),
        );
        offsets.resize(CHUNK_ROWS, 0);
        // SAFETY: there are 1,024 offsets, and room for exactly `bits` of each.
        unsafe { u32::unchecked_pack(bits.into(), &offsets, packed) };
        out.extend_from_slice(bytemuck::cast_slice(packed));
    }
}

/// Appends whole chunks. `bits` is from 1 to `MAX_BITS`.
pub fn unpack<T: Integer>(packed: &[u32], base: i64, bits: u8, out: &mut Vec<T>) {
    let mut offsets = [0u32; CHUNK_ROWS];
    for chunk in packed.chunks_exact(words(CHUNK_ROWS, bits)) {
        // SAFETY: the chunk has exactly `bits` for each of 1,024 offsets.
        unsafe { u32::unchecked_unpack(bits.into(), chunk, &mut offsets) };
        simd::run(
            #[inline(always)]
            || simd::extend(out, &offsets, move |offset| T::truncate(base.wrapping_add(offset.into()))),
        );
    }
}
