//! Tests eight codes at a time against a bitmap. The compiler does not choose gather instructions by itself.

use damson_types::scan::Code;

/// For each whole 64 codes, a word that says whether bit `offset + code` is set. The sum wraps, and places
/// past the bitmap count as its last bit. `None` if this processor, or this offset, needs the plain loop.
#[cfg(target_arch = "x86_64")]
pub fn test_bits<C: Code>(codes: &[C], offset: u64, bitmap: &[u32]) -> Option<Vec<u64>> {
    let offset = i32::try_from(offset as i64).ok()?;
    let last_bit = i32::try_from((bitmap.len() * 32).checked_sub(1)?).ok()?;
    // SAFETY: the processor has AVX2.
    damson_types::simd::has_avx2().then(|| unsafe { with_avx2(codes, offset, bitmap, last_bit) })
}

#[cfg(not(target_arch = "x86_64"))]
pub fn test_bits<C: Code>(_: &[C], _: u64, _: &[u32]) -> Option<Vec<u64>> {
    None
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn with_avx2<C: Code>(codes: &[C], offset: i32, bitmap: &[u32], last_bit: i32) -> Vec<u64> {
    use std::arch::x86_64::*;
    // Capping the codes first keeps the 32-bit sum from wrapping upward into the bitmap.
    let last_code = _mm256_set1_epi32(last_bit.max(offset).wrapping_sub(offset));
    let (offset, last_bit, low_bits) =
        (_mm256_set1_epi32(offset), _mm256_set1_epi32(last_bit), _mm256_set1_epi32(31));
    let mut answers = Vec::with_capacity(codes.len() / 64 + 1);
    for group in codes.as_chunks::<64>().0 {
        let mut word = 0;
        for (part, eight) in group.as_chunks::<8>().0.iter().enumerate() {
            let wide: [u32; 8] = std::array::from_fn(|lane| eight[lane].widen());
            // SAFETY: `wide` has the 32 bytes that are loaded.
            let codes = unsafe { _mm256_loadu_si256(wide.as_ptr().cast()) };
            let bits =
                _mm256_min_epu32(_mm256_add_epi32(_mm256_min_epu32(codes, last_code), offset), last_bit);
            // SAFETY: no lane exceeds the bitmap's last bit, so each word lies within it.
            let words =
                unsafe { _mm256_i32gather_epi32::<4>(bitmap.as_ptr().cast(), _mm256_srli_epi32::<5>(bits)) };
            let in_sign = _mm256_sllv_epi32(words, _mm256_andnot_si256(bits, low_bits));
            word |= u64::from(_mm256_movemask_ps(_mm256_castsi256_ps(in_sign)) as u8) << (part * 8);
        }
        answers.push(word);
    }
    answers
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::key_filter::bitmap_contains;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_the_plain_test(
            codes in prop::collection::vec(prop_oneof![0..200u32, any::<u32>(), u32::MAX - 200.., 1u32 << 31..(1 << 31) + 200], 64),
            offset in prop_oneof![-150..150i64, Just(i32::MIN.into()), Just(i32::MAX.into())],
            words: [u32; 3],
        ) {
            let bitmap = [words[0], words[1], words[2] >> 1];
            let contains = |code: &u32| bitmap_contains(&bitmap, (offset as u64).wrapping_add((*code).into()));
            let expected = codes.iter().rev().fold(0, |word, code| word << 1 | u64::from(contains(code)));
            prop_assert_eq!(super::test_bits(&codes, offset as u64, &bitmap).unwrap_or(vec![expected]), [expected]);
        }
    }
}
