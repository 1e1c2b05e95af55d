//! General compression, for strings and statistics.
//!
//! The cache holds strings decoded, so they need no random access. On TPC-H's comments Zstandard took 21% less room
//! than FSST, at the same 400 MB/s.

use std::cell::RefCell;

use damson_types::Result;
use zstd::bulk::{Compressor, Decompressor};

use crate::codec::{Input, Put, malformed};

const RAW: u8 = 0;
const LZ4: u8 = 1;
const ZSTD: u8 = 2;

/// Index pages stay below this: a lookup waits for one, and LZ4 starts faster.
const LEAST_ZSTD_BYTES: usize = 20 << 10;
/// Level 3 takes 6% less room, but its tables crowd a core's cache during a load.
const ZSTD_LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = Compressor::new(ZSTD_LEVEL).expect("the level is valid").into();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

pub fn compress(bytes: &[u8], output: &mut Vec<u8>) {
    let compressed = if bytes.len() < LEAST_ZSTD_BYTES {
        Some((LZ4, lz4_flex::block::compress(bytes)))
    } else {
        COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(bytes)).ok().map(|compressed| (ZSTD, compressed))
    };
    match compressed.filter(|(_, compressed)| compressed.len() < bytes.len() - bytes.len() / 16) {
        Some((method, compressed)) => {
            output.push(method);
            output.string(&compressed);
            output.count(bytes.len());
        }
        None => {
            output.push(RAW);
            output.string(bytes);
        }
    }
}

pub fn decompress(input: &mut Input) -> Result<Vec<u8>> {
    let (method, stored) = (input.byte()?, input.string()?);
    if method == RAW {
        return Ok(stored.to_vec());
    }
    let length = input.count(u32::MAX as usize)?;
    let bytes = match method {
        LZ4 if length < LEAST_ZSTD_BYTES => lz4_flex::block::decompress(stored, length).ok(),
        ZSTD => DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(stored, length)).ok(),
        _ => None,
    };
    bytes.filter(|bytes| bytes.len() == length).ok_or_else(malformed)
}
