//! Chunks of 1,024 codes in the FastLanes layout (Afroozeh and Boncz, 2023), for column files and frames.

use fastlanes::BitPacking;

pub const CHUNK: usize = 1024;

/// The 32-bit words that a chunk takes at `bits` for each code.
pub const fn words(bits: usize) -> usize {
    CHUNK / 32 * bits
}

/// Appends the low `bits`, at most 32, of a whole chunk of codes.
pub fn pack(codes: &[u32], bits: usize, output: &mut Vec<u8>) {
    assert_eq!(codes.len(), CHUNK);
    let packed = &mut [0u32; CHUNK][..words(bits)];
    // SAFETY: there are 1,024 codes, and room for exactly `bits` of each, which the slicing holds to 32.
    unsafe { u32::unchecked_pack(bits, codes, packed) };
    output.extend_from_slice(bytemuck::cast_slice(packed));
}

/// The length of `packed` gives the bits for each code.
pub fn unpack(packed: &[u32], codes: &mut [u32; CHUNK]) {
    let bits = packed.len() / words(1);
    assert!(bits <= 32 && packed.len() == words(bits));
    // SAFETY: there are exactly `bits` for each of 1,024 codes.
    unsafe { u32::unchecked_unpack(bits, packed, codes) };
}
