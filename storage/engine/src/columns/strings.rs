//! Byte strings laid end to end.

use damson_types::{Result, simd};

use super::compression::{compress, decompress};
use super::{integers, mix};
use crate::codec::{Input, malformed};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Strings {
    pub bytes: Vec<u8>,
    pub ends: Vec<u32>,
}

impl Strings {
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + 4 * self.len()
    }

    #[inline]
    pub fn start(&self, row: usize) -> usize {
        if row == 0 { 0 } else { self.ends[row - 1] as usize }
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        &self.bytes[self.start(row)..self.ends[row] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|row| self.get(row))
    }

    #[inline]
    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.close();
    }

    /// Makes a string of the bytes that follow the last one.
    #[inline]
    pub fn close(&mut self) {
        self.ends.push(self.bytes.len() as u32);
    }

    pub fn append(&mut self, other: &Strings) {
        let shift = self.bytes.len() as u32;
        self.bytes.extend_from_slice(&other.bytes);
        self.ends.extend(other.ends.iter().map(|end| end + shift));
    }

    pub fn take(&self, rows: impl Iterator<Item = usize>) -> Strings {
        let mut taken = Strings::default();
        rows.for_each(|row| taken.push(self.get(row)));
        taken
    }

    /// A string's first 16 bytes, padded with zeros, in little-endian order.
    #[inline]
    pub fn head(&self, row: usize) -> u128 {
        let start = self.start(row);
        let length = (self.ends[row] as usize - start).min(16);
        match self.bytes[start..].first_chunk() {
            Some(wide) => u128::from_le_bytes(*wide) & u128::MAX.unbounded_shr(128 - 8 * length as u32),
            None => {
                let mut padded = [0; 16];
                padded[..length].copy_from_slice(&self.bytes[start..start + length]);
                u128::from_le_bytes(padded)
            }
        }
    }

    /// Stored sketches depend on this hash.
    #[inline]
    pub fn hash(&self, row: usize) -> u64 {
        let fold = |hash: u64, piece: u128| {
            let product =
                u128::from(piece as u64 ^ 0xa076_1d64_78bd_642f) * u128::from((piece >> 64) as u64 ^ hash);
            (product as u64 ^ (product >> 64) as u64).wrapping_add(hash)
        };
        let string = self.get(row);
        let mut hash = fold(0xe703_7ed1_a0b4_28db ^ string.len() as u64, self.head(row));
        if let Some((rest, last)) = string.get(16..).filter(|rest| !rest.is_empty()).zip(string.last_chunk())
        {
            for piece in rest.as_chunks().0.iter().chain([last]) {
                hash = fold(hash, u128::from_le_bytes(*piece));
            }
        }
        mix(hash)
    }

    pub fn encode(&self, output: &mut Vec<u8>) {
        let lengths = simd::generate(self.len(), |row| i64::from(self.ends[row]) - self.start(row) as i64);
        integers::encode(&lengths, output);
        compress(&self.bytes, output);
    }

    pub fn decode(input: &mut Input) -> Result<Strings> {
        let lengths = integers::decode(input)?;
        let mut total = 0u64;
        let ends = simd::generate(lengths.len(), |row| {
            total += u64::from(lengths[row] as u32);
            total as u32
        });
        let bytes = decompress(input)?;
        if bytes.len() as u64 == total { Ok(Strings { bytes, ends }) } else { Err(malformed()) }
    }
}
