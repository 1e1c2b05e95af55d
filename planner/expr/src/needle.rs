//! Searches short strings for a fixed run of bytes.

use damson_types::cpu::Cpu;
use memchr::memmem::Finder;

/// How many of the needle's bytes are tested at each place before all are.
const PROBES: usize = 4;

pub struct Needle {
    finder: Finder<'static>,
    ignore_case: bool,
    /// The place of a byte, the bits of it that do not count, and its value.
    probes: [(usize, u8, u8); PROBES],
}

impl Needle {
    /// If it is to `ignore_case`, `bytes` has no upper-case ASCII.
    pub fn new(bytes: &[u8], ignore_case: bool) -> Needle {
        let probes = std::array::from_fn(|probe| {
            let place = probe * bytes.len().saturating_sub(1) / (PROBES - 1);
            let value = bytes.get(place).copied().unwrap_or(0);
            (place, if ignore_case && value.is_ascii_lowercase() { 0x20 } else { 0 }, value)
        });
        Needle { finder: Finder::new(bytes).into_owned(), ignore_case, probes }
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
        let (places, mut first) = ((text.len() + 1).saturating_sub(length), 0);
        while first < places {
            let mut candidates = !0;
            for &(place, ignored, value) in &self.probes {
                candidates &= cpu.equal_bytes(&text[first + place..][..places - first], ignored, value);
            }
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

    #[inline(always)]
    fn is(&self, cpu: Cpu, part: &[u8]) -> bool {
        if self.ignore_case { part.eq_ignore_ascii_case(self.bytes()) } else { cpu.equal(part, self.bytes()) }
    }
}

#[cfg(test)]
mod tests {
    use damson_types::simd;
    use proptest::prelude::*;

    use super::Needle;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn finds_the_first_place(text in "[abB@`]{0,200}", sought in "[ab`]{0,7}", ignore_case: bool) {
            let seen = if ignore_case { text.to_ascii_lowercase() } else { text.clone() };
            let needle = Needle::new(sought.as_bytes(), ignore_case);
            let found = simd::run_on(|cpu| needle.find(cpu, if cpu.is_wide() { &text } else { &seen }.as_bytes()));
            prop_assert_eq!(found, seen.find(&sought));
        }
    }
}
