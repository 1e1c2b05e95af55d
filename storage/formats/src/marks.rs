//! Walks the few bytes of a chunk that have a meaning, finding them 64 at a time.

const WINDOW: usize = 64;

#[derive(Clone, Copy)]
pub struct Marks<'a> {
    data: &'a [u8],
    wanted: [u8; 4],
    window_start: usize,
    /// A bit for each wanted byte of the window that has not been returned.
    bits: u64,
}

impl<'a> Marks<'a> {
    pub fn new(data: &'a [u8], wanted: [u8; 4]) -> Marks<'a> {
        let mut marks = Marks { data, wanted, window_start: 0, bits: 0 };
        marks.load(0);
        marks
    }

    /// The position of the next wanted byte, or the length of the data.
    #[inline(always)]
    pub fn next(&mut self) -> usize {
        while self.bits == 0 {
            if self.window_start + WINDOW >= self.data.len() {
                return self.data.len();
            }
            self.load(self.window_start + WINDOW);
        }
        let position = self.window_start + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        position
    }

    /// Goes on from `position`, which is not behind the last mark returned.
    pub fn skip_to(&mut self, position: usize) {
        match position - self.window_start {
            offset @ ..WINDOW => self.bits &= u64::MAX << offset,
            _ => self.load(position.min(self.data.len())),
        }
    }

    #[inline]
    fn load(&mut self, start: usize) {
        let rest = &self.data[start..];
        self.window_start = start;
        self.bits = match rest.first_chunk() {
            Some(window) => window_bits(window, self.wanted),
            None => bits(rest, self.wanted),
        };
    }
}

fn bits(bytes: &[u8], wanted: [u8; 4]) -> u64 {
    bytes.iter().enumerate().fold(0, |bits, (at, byte)| bits | u64::from(wanted.contains(byte)) << at)
}

#[cfg(not(target_arch = "x86_64"))]
fn window_bits(window: &[u8; WINDOW], wanted: [u8; 4]) -> u64 {
    bits(window, wanted)
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn window_bits(window: &[u8; WINDOW], [a, b, c, d]: [u8; 4]) -> u64 {
    use std::arch::x86_64::{
        _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
    };
    let mut bits = 0;
    for start in [0, 16, 32, 48] {
        // SAFETY: every x86-64 processor has SSE2, and the unaligned load reads 16 bytes inside the window.
        let lane = unsafe {
            let bytes = _mm_loadu_si128(window.as_ptr().add(start).cast());
            let equal = |byte: u8| _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8));
            _mm_movemask_epi8(_mm_or_si128(
                _mm_or_si128(equal(a), equal(b)),
                _mm_or_si128(equal(c), equal(d)),
            ))
        };
        bits |= (lane as u64) << start;
    }
    bits
}
