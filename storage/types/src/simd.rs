//! Loops that are compiled for several instruction sets, of which the best is chosen at run time.

use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer};

use crate::cpu::Cpu;

/// Runs `work` with the processor's widest vectors. Only code that is inlined into it benefits.
#[inline(always)]
pub fn run<R>(work: impl FnOnce() -> R) -> R {
    run_on(
        #[inline(always)]
        move |_| work(),
    )
}

/// Like `run`, and tells `work` what the processor can do. That is a constant in each compiled copy.
#[inline(always)]
pub fn run_on<R>(work: impl FnOnce(Cpu) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,popcnt,lzcnt")]
        fn avx2<R>(work: impl FnOnce(Cpu) -> R) -> R {
            work(Cpu::PLAIN)
        }
        #[target_feature(enable = "bmi1,bmi2,popcnt,lzcnt,avx512bw,avx512dq,avx512vl,avx512vbmi2,vaes")]
        fn avx512<R>(work: impl FnOnce(Cpu) -> R) -> R {
            // SAFETY: this function runs only where it has the features.
            work(unsafe { Cpu::wide() })
        }
        match level() {
            // SAFETY: the processor has the features that the function is compiled for.
            Level::Avx512 => return unsafe { avx512(work) },
            // SAFETY: likewise.
            Level::Avx2 => return unsafe { avx2(work) },
            Level::Baseline => {}
        }
    }
    work(Cpu::PLAIN)
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Baseline,
    Avx2,
    Avx512,
}

/// Asking for VBMI2 leaves out the first processors with AVX-512, which slow their clocks for it.
/// `DAMSON_NO_AVX512` leaves out the rest, so that one machine can test both kinds of loop.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn level() -> Level {
    use std::arch::is_x86_feature_detected as has;
    static LEVEL: std::sync::LazyLock<Level> = std::sync::LazyLock::new(|| {
        let avx2 =
            has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("popcnt") && has!("lzcnt");
        match has!("avx512bw") && has!("avx512dq") && has!("avx512vl") && has!("avx512vbmi2") && has!("vaes")
        {
            _ if !avx2 => Level::Baseline,
            true if std::env::var_os("DAMSON_NO_AVX512").is_none() => Level::Avx512,
            _ => Level::Avx2,
        }
    });
    *LEVEL
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn has_avx2() -> bool {
    level() != Level::Baseline
}

#[inline(always)]
pub fn has_avx512() -> bool {
    run_on(Cpu::is_wide)
}

/// `value(0)` to `value(count - 1)`, in one loop that is sure to be inlined.
#[inline(always)]
pub fn generate<T>(count: usize, mut value: impl FnMut(usize) -> T) -> Vec<T> {
    let mut output = Vec::with_capacity(count);
    for (position, slot) in output.spare_capacity_mut()[..count].iter_mut().enumerate() {
        slot.write(value(position));
    }
    // SAFETY: the loop wrote the first `count` elements.
    unsafe { output.set_len(count) };
    output
}

/// Appends converted values, in one loop that is sure to be inlined.
#[inline(always)]
pub fn extend<A: Copy, T>(output: &mut Vec<T>, input: &[A], convert: impl Fn(A) -> T) {
    output.reserve(input.len());
    for (slot, &value) in output.spare_capacity_mut().iter_mut().zip(input) {
        slot.write(convert(value));
    }
    // SAFETY: there was room for all of `input`, and the loop wrote it.
    unsafe { output.set_len(output.len() + input.len()) };
}

#[inline]
pub fn map<A: Copy, T>(input: &[A], convert: impl Fn(A) -> T) -> Vec<T> {
    run(
        #[inline(always)]
        move || generate(input.len(), move |row| convert(input[row])),
    )
}

/// The converted values at `rows`. Panics if one is out of bounds.
#[inline]
pub fn gather<A: Copy, R: Copy + Ord + Default + Into<u32>, T>(
    input: &[A],
    rows: &[R],
    convert: impl Fn(A) -> T,
) -> Vec<T> {
    run(
        #[inline(always)]
        move || {
            let mut last = R::default();
            for &row in rows {
                last = last.max(row);
            }
            assert!(
                rows.is_empty() || (last.into() as usize) < input.len(),
                "gather past the end of a column"
            );
            // SAFETY: no row exceeds `last`, which is in bounds.
            generate(rows.len(), move |i| convert(unsafe { *input.get_unchecked(rows[i].into() as usize) }))
        },
    )
}

/// Whether `select` beats `gather` for so many of so many rows.
#[inline]
pub fn is_dense(chosen: usize, rows: usize) -> bool {
    if has_avx512() { 5 * chosen >= rows } else { 5 * chosen >= 4 * rows }
}

/// The `count` values whose bits are set in `words`.
#[inline]
pub fn select<T: ArrowNativeType>(values: &[T], words: &[u64], count: usize) -> Vec<T> {
    run_on(
        #[inline(always)]
        move |cpu| {
            let (mut output, (whole, rest)) = (Vec::with_capacity(count + 64), values.as_chunks::<64>());
            for (values, &word) in whole.iter().zip(words) {
                cpu.select(&mut output, values, word);
            }
            let last = words.get(whole.len()).copied().unwrap_or(0);
            output.extend(
                rest.iter().zip(0..).filter(|(_, bit)| last >> bit & 1 == 1).map(|(value, _)| *value),
            );
            output
        },
    )
}

/// The `count` bits whose places are set in `words`.
pub fn select_bits(bits: &BooleanBuffer, words: &[u64], count: usize) -> BooleanBuffer {
    let (mut output, mut filled) = (vec![0u64; count / 64 + 2], 0);
    run_on(
        #[inline(always)]
        |cpu| {
            for (bits, &word) in bits.bit_chunks().iter_padded().zip(words) {
                let kept = u128::from(cpu.select_bits(bits, word)) << (filled % 64);
                output[filled / 64] |= (kept as u64).to_le();
                output[filled / 64 + 1] = ((kept >> 64) as u64).to_le();
                filled += word.count_ones() as usize;
            }
        },
    );
    BooleanBuffer::new(Buffer::from_vec(output), 0, count)
}

/// Packs 64 answers into a word, the first in the lowest bit.
#[inline(always)]
pub fn pack(answers: &[bool; 64]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_movemask_epi8, _mm_slli_epi16};
        let mut word = 0;
        for part in 0..4 {
            // SAFETY: x86-64 always has SSE2, and the 16 bytes lie within `answers`.
            let bits = unsafe {
                _mm_movemask_epi8(_mm_slli_epi16(_mm_loadu_si128(answers.as_ptr().add(part * 16).cast()), 7))
            };
            word |= u64::from(bits as u16) << (part * 16);
        }
        word
    }
    #[cfg(not(target_arch = "x86_64"))]
    answers.iter().enumerate().fold(0, |word, (bit, &answer)| word | u64::from(answer) << bit)
}

/// Calls `emit` with each word of the answers to `test(left[i], right[i])`.
#[inline(always)]
pub fn test_words<A: Copy, B: Copy>(
    left: &[A],
    right: &[B],
    test: impl Fn(A, B) -> bool,
    mut emit: impl FnMut(usize, u64),
) {
    let ((left_words, left_rest), (right_words, right_rest)) =
        (left.as_chunks::<64>(), right.as_chunks::<64>());
    for (word, (left, right)) in left_words.iter().zip(right_words).enumerate() {
        let mut answers = [false; 64];
        for bit in 0..64 {
            answers[bit] = test(left[bit], right[bit]);
        }
        emit(word, pack(&answers));
    }
    if !left_rest.is_empty() {
        let answers = left_rest.iter().zip(right_rest).map(|(&left, &right)| test(left, right));
        emit(
            left_words.len(),
            answers.enumerate().fold(0, |word, (bit, answer)| word | u64::from(answer) << bit),
        );
    }
}

/// A bit for each pair of values.
#[inline]
pub fn test_pairs<A: Copy, B: Copy>(left: &[A], right: &[B], test: impl Fn(A, B) -> bool) -> BooleanBuffer {
    let mut words = vec![0u64; left.len().div_ceil(64)];
    let output = words.as_mut_slice();
    run(
        #[inline(always)]
        move || test_words(left, right, test, move |position, word| output[position] = word.to_le()),
    );
    BooleanBuffer::new(Buffer::from_vec(words), 0, left.len())
}

/// A bit for each value.
#[inline]
pub fn test<A: Copy>(values: &[A], test: impl Fn(A) -> bool) -> BooleanBuffer {
    test_pairs(values, values, move |value, _| test(value))
}

/// Asks for the cache line of an element that will soon be read. Any position is allowed.
#[inline(always)]
pub fn prefetch<T>(values: &[T], position: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch never faults, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(values.as_ptr().wrapping_add(position).cast()) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (values, position);
}

/// The least and the greatest value.
pub fn bounds(values: &[i64]) -> Option<(i64, i64)> {
    let bounds = run(
        #[inline(always)]
        || {
            let (mut low, mut high) = (i64::MAX, i64::MIN);
            for &value in values {
                (low, high) = (low.min(value), high.max(value));
            }
            (low, high)
        },
    );
    (!values.is_empty()).then_some(bounds)
}

/// For each byte, the positions of its set bits.
static BIT_POSITIONS: [[u8; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut step = 0;
    while step < 256 * 8 {
        let (byte, bit) = (step / 8, step % 8);
        if byte >> bit & 1 == 1 {
            table[byte][(byte as u32 & ((1 << bit) - 1)).count_ones() as usize] = bit as u8;
        }
        step += 1;
    }
    table
};

/// The positions of the `count` set bits. Each must fit a `T`.
#[inline]
pub fn set_bits<T: ArrowNativeType>(words: impl Iterator<Item = u64>, count: usize) -> Vec<T> {
    let mut rows = vec![T::default(); count + 8];
    let slots = rows.as_mut_slice();
    run(
        #[inline(always)]
        move || {
            let mut filled = 0;
            for (position, word) in words.enumerate() {
                if word.count_ones() <= 4 {
                    // Four unconditional stores cost less than a branch that is hard to predict.
                    let (slots, mut rest) = (&mut slots[filled..filled + 4], word);
                    for slot in slots {
                        *slot = T::usize_as(position * 64 + rest.trailing_zeros() as usize);
                        rest &= rest.wrapping_sub(1);
                    }
                    filled += word.count_ones() as usize;
                    continue;
                }
                for (part, byte) in word.to_le_bytes().into_iter().enumerate() {
                    let (first, bits) =
                        ((position * 64 + part * 8) as u32, &BIT_POSITIONS[usize::from(byte)]);
                    let rows: [T; 8] =
                        std::array::from_fn(|i| T::usize_as((first + u32::from(bits[i])) as usize));
                    slots[filled..filled + 8].copy_from_slice(&rows);
                    filled += byte.count_ones() as usize;
                }
            }
        },
    );
    rows.truncate(count);
    rows
}

/// Random reads of more bytes than this miss the L2 cache.
pub const CACHED_BYTES: usize = 1 << 20;

/// Prefetching this many rows ahead keeps about as many misses in flight as the memory can serve.
pub const PREFETCH_ROWS: usize = 64;

/// The values at `rows`, which may lie anywhere in a large input. Panics if one is out of bounds.
pub fn gather_scattered<T: Copy>(input: &[T], rows: &[u32]) -> Vec<T> {
    if size_of_val(input) <= CACHED_BYTES {
        return gather(input, rows, |value| value);
    }
    rows.iter().take(PREFETCH_ROWS).for_each(|&row| prefetch(input, row as usize));
    generate(rows.len(), |place| {
        rows.get(place + PREFETCH_ROWS).inspect(|ahead| prefetch(input, **ahead as usize));
        input[rows[place] as usize]
    })
}
