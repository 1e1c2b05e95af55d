//! Searches short strings for a fixed run of bytes.

use arrow_buffer::BooleanBuffer;
use damson_types::cpu::Cpu;
use damson_types::simd;
use damson_types::views::Views;
use memchr::memmem::Finder;

/// How many of the needle's bytes are tested at each place before all are.
const PROBES: usize = 4;

pub struct Needle {
    finder: Finder<'static>,
    ignore_case: bool,
    probes: Probes,
}

/// The place of each byte, the bits of it that do not count, and its value. The last is the needle's last.
#[derive(Clone, Copy)]
struct Probes([(usize, u8, u8); PROBES]);

impl Probes {
    /// A bit for each of the first 64 places at which the needle may start.
    #[inline(always)]
    fn candidates(self, cpu: Cpu, text: &[u8]) -> u64 {
        let places = text.len().saturating_sub(self.0[PROBES - 1].0).min(64);
        let mut candidates = !0;
        for (place, ignored, value) in self.0 {
            // SAFETY: no probe is past the last, so these bytes are within the text, or else there are none.
            let bytes = unsafe { std::slice::from_raw_parts(text.as_ptr().wrapping_add(place), places) };
            candidates &= cpu.equal_bytes(bytes, ignored, value);
        }
        candidates
    }
}

impl Needle {
    /// If it is to `ignore_case`, `bytes` has no upper-case ASCII.
    pub fn new(bytes: &[u8], ignore_case: bool) -> Needle {
        let probes = std::array::from_fn(|probe| {
            let place = probe * bytes.len().saturating_sub(1) / (PROBES - 1);
            let value = bytes.get(place).copied().unwrap_or(0);
            (place, if ignore_case && value.is_ascii_lowercase() { 0x20 } else { 0 }, value)
        });
        Needle { finder: Finder::new(bytes).into_owned(), ignore_case, probes: Probes(probes) }
    }

    pub fn bytes(&self) -> &[u8] {
        self.finder.needle()
    }

    /// Where it first starts. Unless `cpu` is wide, a text whose case is ignored must be in lower case.
    #[inline(always)]
    pub fn find(&self, cpu: Cpu, text: &[u8]) -> Option<usize> {
        let length = self.bytes().len();
        if !cpu.is_wide() || length == 0 {
            return self.finder.find(text);
        }
        let mut first = 0;
        while first + length <= text.len() {
            let mut candidates = self.probes.candidates(cpu, &text[first..]);
            while candidates != 0 {
                let start = first + candidates.trailing_zeros() as usize;
                if length <= PROBES || self.is(cpu, &text[start..start + length]) {
                    return Some(start);
                }
                candidates &= candidates - 1;
            }
            first += 64;
        }
        None
    }

    /// The strings that may hold it. Only quick on a wide processor. The needle must not be empty.
    pub fn screen(&self, strings: Views) -> BooleanBuffer {
        let (probes, length) = (self.probes, self.bytes().len());
        // A second look costs less than a branch on the length, if many strings need one.
        let looks_twice = strings.views.iter().take(32).any(|view| Views::length(*view) >= 64 + length);
        let screened = if looks_twice { 128 } else { 64 } + length;
        let answers = simd::run_on(
            #[inline(always)]
            move |cpu| {
                simd::generate(
                    strings.len(),
                    #[inline(always)]
                    move |row| {
                        strings.prefetch(row + 32);
                        let text = strings.bytes(row);
                        let mut candidates = probes.candidates(cpu, text);
                        if looks_twice {
                            candidates |= probes.candidates(cpu, &text[text.len().min(64)..]);
                        }
                        (candidates != 0) | (text.len() >= screened)
                    },
                )
            },
        );
        simd::test(&answers, |answer| answer)
    }

    #[inline(always)]
    fn is(&self, cpu: Cpu, part: &[u8]) -> bool {
        if self.ignore_case { part.eq_ignore_ascii_case(self.bytes()) } else { cpu.equal(part, self.bytes()) }
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::StringViewArray;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn finds_the_first_place(text in "[abB@`]{0,200}", sought in "[ab`]{0,7}", ignore_case: bool) {
            let seen = if ignore_case { text.to_ascii_lowercase() } else { text.clone() };
            let needle = Needle::new(sought.as_bytes(), ignore_case);
            let found = simd::run_on(|cpu| needle.find(cpu, if cpu.is_wide() { &text } else { &seen }.as_bytes()));
            prop_assert_eq!(found, seen.find(&sought));
            if !sought.is_empty() {
                let passes = needle.screen(Views::of(&StringViewArray::from(vec![text]))).value(0);
                prop_assert!(passes || found.is_none());
            }
        }
    }
}
