//! Columns in memory, and their encodings on disk. Nothing here knows of files or transactions.

mod blocks;
mod compression;
mod dictionary;
pub mod encoding;
mod integers;
pub mod relative;
mod rows;
mod strings;
pub mod summary;
mod values;

pub use blocks::{missing_block, narrow};
pub use rows::Rows;
pub use strings::Strings;
pub use values::{Form, Values};

/// Spreads a word's bits. Stored sketches depend on it.
#[inline]
pub fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 32).wrapping_add(0x9e37_79b9_7f4a_7c15).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 29).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 32
}
