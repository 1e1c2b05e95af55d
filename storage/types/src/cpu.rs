//! Operations that AVX-512 does in a few instructions and without a branch, each with a plain form beside it.
//!
//! A masked load reads a string of up to 64 bytes whatever its length, so loops over short strings stop
//! mispredicting. These are only quick inside `simd::run_on`.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::cmp::Ordering;

use arrow_buffer::ArrowNativeType;

/// What the processor that runs a loop can do.
#[derive(Clone, Copy)]
pub struct Cpu {
    wide: bool,
}

/// Returns the value of the block if the processor has AVX-512.
macro_rules! if_wide {
    ($cpu:ident, $body:block) => {
        #[cfg(target_arch = "x86_64")]
        if $cpu.wide {
            // SAFETY: `wide` says that the instructions exist. Each block says why its memory accesses are sound.
            return unsafe { $body };
        }
    };
}

/// The first 64 bytes, padded with zeros. Bytes outside the mask are not read.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn load(bytes: &[u8]) -> __m512i {
    // SAFETY: the mask covers only the slice, and the caller vouches for the instructions.
    unsafe { _mm512_maskz_loadu_epi8(first_bits(bytes.len()), bytes.as_ptr().cast()) }
}

#[inline(always)]
fn first_bits(count: usize) -> u64 {
    if count >= 64 { !0 } else { (1 << count) - 1 }
}

impl Cpu {
    pub const PLAIN: Cpu = Cpu { wide: false };

    /// # Safety
    /// The processor must have the features that `simd::has_avx512` asks for.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(crate) const unsafe fn wide() -> Cpu {
        Cpu { wide: true }
    }

    #[inline(always)]
    pub fn is_wide(self) -> bool {
        self.wide
    }

    /// A bit for each lane that has the value.
    #[inline(always)]
    pub fn equal_lanes(self, lanes: &[u32; 16], value: u32) -> u32 {
        if_wide!(self, {
            // The array has the 64 bytes that are loaded.
            let lanes = _mm512_loadu_si512(lanes.as_ptr().cast());
            _mm512_cmpeq_epi32_mask(lanes, _mm512_set1_epi32(value as i32)).into()
        });
        #[cfg(target_arch = "x86_64")]
        // SAFETY: x86-64 always has SSE2, and the four loads cover the array exactly.
        unsafe {
            let [a, b, c, d] = [0, 4, 8, 12].map(|first| {
                _mm_cmpeq_epi32(
                    _mm_loadu_si128(lanes.as_ptr().add(first).cast()),
                    _mm_set1_epi32(value as i32),
                )
            });
            _mm_movemask_epi8(_mm_packs_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d))) as u32
        }
        #[cfg(not(target_arch = "x86_64"))]
        lanes.iter().rev().fold(0, |bits, lane| bits << 1 | u32::from(*lane == value))
    }

    /// A bit for each of the first 64 bytes that, with the bits of `ignored` set, is `value`.
    #[inline(always)]
    pub fn equal_bytes(self, bytes: &[u8], ignored: u8, value: u8) -> u64 {
        if_wide!(self, {
            let bytes_seen = _mm512_or_si512(load(bytes), _mm512_set1_epi8(ignored as i8));
            _mm512_mask_cmpeq_epi8_mask(first_bits(bytes.len()), bytes_seen, _mm512_set1_epi8(value as i8))
        });
        bytes.iter().take(64).rev().fold(0, |bits, byte| bits << 1 | u64::from(byte | ignored == value))
    }

    /// Differs between kinds of processor, so it must not leave the process.
    #[inline(always)]
    pub fn hash(self, bytes: &[u8]) -> u64 {
        if_wide!(self, {
            const KEYS: [u64; 8] = [
                0x243f_6a88_85a3_08d3,
                0x1319_8a2e_0370_7344,
                0xa409_3822_299f_31d0,
                0x082e_fa98_ec4e_6c89,
                0x4528_21e6_38d0_1377,
                0xbe54_66cf_34e9_0c6c,
                0xc0ac_29b7_c97c_50dd,
                0x3f84_d5b5_b547_0917,
            ];
            // The array has the 64 bytes that are loaded.
            let keys = _mm512_loadu_si512(KEYS.as_ptr().cast());
            let (mut state, mut rest) = (keys, bytes);
            loop {
                // Two rounds of AES spread each byte over its lane.
                let mixed = _mm512_aesenc_epi128(_mm512_xor_si512(state, load(rest)), keys);
                state = _mm512_aesenc_epi128(mixed, keys);
                if rest.len() <= 64 {
                    break (_mm512_reduce_add_epi64(state) as u64).wrapping_add(bytes.len() as u64);
                }
                rest = &rest[64..];
            }
        });
        crate::hash::bytes(bytes)
    }

    #[inline(always)]
    pub fn equal(self, left: &[u8], right: &[u8]) -> bool {
        if left.len() <= 64 {
            if_wide!(self, {
                (left.len() == right.len()) & (_mm512_cmpneq_epi8_mask(load(left), load(right)) == 0)
            });
        }
        left == right
    }

    #[inline(always)]
    pub fn compare(self, left: &[u8], right: &[u8]) -> Ordering {
        if_wide!(self, {
            let (ours, theirs) = (load(left), load(right));
            let (less, greater) =
                (_mm512_cmplt_epu8_mask(ours, theirs), _mm512_cmpgt_epu8_mask(ours, theirs));
            // Padding is the least byte, so the first difference decides rightly even past the end of one.
            if less | greater == 0 {
                left.cmp(right)
            } else {
                less.trailing_zeros().cmp(&greater.trailing_zeros())
            }
        });
        left.cmp(right)
    }

    #[inline(always)]
    pub fn append(self, output: &mut Vec<u8>, bytes: &[u8]) {
        if bytes.len() <= 64 && output.capacity() - output.len() >= 64 {
            if_wide!(self, {
                // There is room for the 64 bytes that are stored, and the new length covers only copied ones.
                _mm512_storeu_si512(output.as_mut_ptr().add(output.len()).cast(), load(bytes));
                output.set_len(output.len() + bytes.len());
            });
        }
        output.extend_from_slice(bytes);
    }

    /// The chosen bits of a word, moved to its low end.
    #[inline(always)]
    pub fn select_bits(self, bits: u64, chosen: u64) -> u64 {
        if_wide!(self, { _pext_u64(bits, chosen) });
        (0..64).rev().filter(|bit| chosen >> bit & 1 == 1).fold(0, |kept, bit| kept << 1 | bits >> bit & 1)
    }

    /// Appends the chosen values. `output` must have room for 64 more.
    #[inline(always)]
    pub fn select<T: ArrowNativeType>(self, output: &mut Vec<T>, values: &[T; 64], chosen: u64) {
        let (size, length) = (size_of::<T>(), output.len());
        let slots = &mut output.spare_capacity_mut()[..64];
        let mut kept = 0;
        if matches!(size, 1 | 2 | 4 | 8 | 16) {
            if_wide!(self, {
                // Each store is of one vector, at or before its place in `values`, so it lies within `slots`.
                for first in (0..size).map(|part| part * 64 / size) {
                    let (vector, bits) = (
                        _mm512_loadu_si512(values.as_ptr().add(first).cast()),
                        chosen >> first & first_bits(64 / size),
                    );
                    let packed = match size {
                        1 => _mm512_maskz_compress_epi8(bits, vector),
                        2 => _mm512_maskz_compress_epi16(bits as u32, vector),
                        4 => _mm512_maskz_compress_epi32(bits as u16, vector),
                        8 => _mm512_maskz_compress_epi64(bits as u8, vector),
                        _ => _mm512_maskz_compress_epi64(_pdep_u64(bits, 0x55) as u8 * 3, vector),
                    };
                    _mm512_storeu_si512(slots.as_mut_ptr().add(kept).cast(), packed);
                    kept += bits.count_ones() as usize;
                }
                output.set_len(length + kept);
            });
        }
        for (row, &value) in values.iter().enumerate() {
            slots[kept % 64].write(value);
            kept += (chosen >> row & 1) as usize;
        }
        // SAFETY: the loop wrote the first `kept` slots.
        unsafe { output.set_len(length + kept) };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Cpu;
    use crate::simd;

    fn both() -> [Cpu; 2] {
        [Cpu::PLAIN, simd::run_on(|cpu| cpu)]
    }

    fn selects<T: arrow_buffer::ArrowNativeType + From<u8>>(cpu: Cpu, chosen: u64) -> bool {
        let (values, mut output) = (std::array::from_fn(|row| T::from(row as u8)), Vec::with_capacity(64));
        cpu.select(&mut output, &values, chosen);
        output.into_iter().eq((0..64).filter(|row| chosen >> row & 1 == 1).map(T::from))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn strings_behave_as_slices(shared in "[\0aA]{0,140}", left in "[\0aé]{0,2}", right in "[\0aé]{0,2}") {
            let (left, right) = ((shared.clone() + &left).into_bytes(), (shared + &right).into_bytes());
            for cpu in both() {
                prop_assert_eq!(cpu.compare(&left, &right), left.cmp(&right));
                prop_assert_eq!(cpu.equal(&left, &right), left == right);
                prop_assert_eq!(cpu.hash(&left) == cpu.hash(&right), left == right);
                prop_assert_eq!(cpu.equal_bytes(&left, 0x20, b'a'), Cpu::PLAIN.equal_bytes(&left, 0x20, b'a'));
                prop_assert_eq!(cpu.equal_bytes(&left, 0, 0), Cpu::PLAIN.equal_bytes(&left, 0, 0));
                let mut joined = Vec::with_capacity(128);
                [&left, &right].into_iter().for_each(|part| cpu.append(&mut joined, part));
                prop_assert_eq!(joined, [left.as_slice(), &right].concat());
            }
        }

        #[test]
        fn lanes_are_chosen_in_order(chosen in prop_oneof![any::<u64>(), Just(0), Just(!0)], bits: u64) {
            for cpu in both() {
                prop_assert!(selects::<u8>(cpu, chosen) && selects::<u16>(cpu, chosen) && selects::<u32>(cpu, chosen));
                prop_assert!(selects::<u64>(cpu, chosen) && selects::<u128>(cpu, chosen));
                prop_assert_eq!(cpu.select_bits(bits, chosen), Cpu::PLAIN.select_bits(bits, chosen));
                let lanes = std::array::from_fn(|lane| (chosen >> lane & 1) as u32);
                prop_assert_eq!(cpu.equal_lanes(&lanes, 1), u32::from(chosen as u16));
            }
        }
    }
}
