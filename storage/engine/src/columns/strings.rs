//! Byte strings laid end to end, and their compression with FSST (Boncz et al., 2020) or LZ4.

use damson_types::{Result, simd};
use fsst::{Compressor, Decompressor, Symbol};

use super::{integers, mix};
use crate::codec::{Input, Put, malformed, put_lz4, read_lz4};

/// Training a symbol table takes about as long as compressing this many bytes.
const LEAST_FSST_BYTES: usize = 64 << 10;
/// The bytes on which the two methods compete.
const TRIAL_BYTES: usize = 32 << 10;

const RAW: u8 = 0;
const LZ4: u8 = 1;
const FSST: u8 = 2;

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

    /// The first row, from `low` on, for which `before` is false.
    pub fn partition_point(&self, mut low: usize, before: impl Fn(&[u8]) -> bool) -> usize {
        let mut high = self.len();
        while low < high {
            let middle = (low + high) / 2;
            if before(self.get(middle)) { low = middle + 1 } else { high = middle }
        }
        low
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
            let product = u128::from(piece as u64 ^ 0xa076_1d64_78bd_642f) * u128::from((piece >> 64) as u64 ^ hash);
            (product as u64 ^ (product >> 64) as u64).wrapping_add(hash)
        };
        let string = self.get(row);
        let mut hash = fold(0xe703_7ed1_a0b4_28db ^ string.len() as u64, self.head(row));
        if let Some((rest, last)) = string.get(16..).filter(|rest| !rest.is_empty()).zip(string.last_chunk()) {
            for piece in rest.as_chunks().0.iter().chain([last]) {
                hash = fold(hash, u128::from_le_bytes(*piece));
            }
        }
        mix(hash)
    }

    pub fn encode(&self, output: &mut Vec<u8>) {
        let lengths = simd::generate(self.len(), |row| i64::from(self.ends[row]) - self.start(row) as i64);
        integers::encode(&lengths, output);
        let trial = &self.bytes[..self.bytes.len().min(TRIAL_BYTES)];
        let by_lz4 = lz4_flex::block::compress(trial).len();
        let symbols = (self.bytes.len() >= LEAST_FSST_BYTES).then(|| Compressor::train(&self.bytes.chunks(512).collect()));
        let by_fsst = symbols.as_ref().map_or(usize::MAX, |symbols| symbols.compress(trial).len());
        match symbols {
            _ if by_lz4.min(by_fsst) >= trial.len() - trial.len() / 16 => {
                output.push(RAW);
                output.string(&self.bytes);
            }
            Some(symbols) if by_fsst < by_lz4 => {
                output.push(FSST);
                put_fsst(&symbols, &self.bytes, output);
            }
            _ => {
                output.push(LZ4);
                put_lz4(&self.bytes, output);
            }
        }
    }

    pub fn decode(input: &mut Input) -> Result<Strings> {
        let lengths = integers::decode(input)?;
        let mut total = 0u64;
        let ends = simd::generate(lengths.len(), |row| {
            total += u64::from(lengths[row] as u32);
            total as u32
        });
        let bytes = match input.byte()? {
            RAW => input.string()?.to_vec(),
            LZ4 => read_lz4(input)?,
            FSST => read_fsst(input)?,
            _ => return Err(malformed()),
        };
        if bytes.len() as u64 == total { Ok(Strings { bytes, ends }) } else { Err(malformed()) }
    }
}

fn put_fsst(symbols: &Compressor, bytes: &[u8], output: &mut Vec<u8>) {
    output.string(&symbols.symbol_lengths()[..symbols.n_symbols()]);
    for symbol in &symbols.symbol_table()[..symbols.n_symbols()] {
        output.extend_from_slice(&symbol.to_u64().to_le_bytes());
    }
    output.string(&symbols.compress(bytes));
}

fn read_fsst(input: &mut Input) -> Result<Vec<u8>> {
    let (mut symbols, mut lengths) = ([Symbol::ZERO; 255], [0; 255]);
    let stored = input.string()?;
    lengths.get_mut(..stored.len()).ok_or_else(malformed)?.copy_from_slice(stored);
    for (symbol, bytes) in symbols.iter_mut().zip(input.take(8 * stored.len())?.as_chunks().0) {
        *symbol = Symbol::from_slice(bytes);
    }
    let codes = input.string()?;
    let ends_in_escape = codes.iter().rev().take_while(|&&code| code == fsst::ESCAPE_CODE).count() % 2 == 1;
if stored.iter().any(|&length| length > 8) || ends_in_escape {
        return Err(malformed());
    }
    let mut bytes = Decompressor::new(&symbols, &lengths).decompress(codes);
bytes.shrink_to_fit();
    Ok(bytes)
}
