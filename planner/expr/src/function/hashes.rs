//! PostgreSQL's own hash functions, with which queries take samples and name advisory locks. They are a variant
//! of Bob Jenkins's lookup3.

use damson_types::{Result, SqlState, Type};

use super::{Function, Row, functions};
use crate::errors::fail;

pub const LIST: &[Function] = functions! {
    "hashtext(text) int4" => Int(|r| Ok((hash(r.bytes(0), 0) as i32).into())),
    "hashtextextended(text, int8) int8" => Int(|r| Ok(hash(r.bytes(0), r.int(1) as u64) as i64)),
    "hashint2(int2) int4; hashint4(int4) int4; hashint8(int8) int4" => Int(|r| {
        // Equal integers of all sizes hash alike.
        let (low, high) = (r.int(0) as u32, (r.int(0) >> 32) as u32);
        let folded = low ^ if r.int(0) < 0 { !high } else { high };
        Ok((hash(&folded.to_le_bytes(), 0) as i32).into())
    }),
    "bits_as_integer(text, int4) int8" [internal] => Int(bits_as_integer),
};

fn hash(bytes: &[u8], seed: u64) -> u64 {
    let mut state = [0x9e37_79b9u32.wrapping_add(bytes.len() as u32).wrapping_add(3_923_095); 3];
    if seed != 0 {
        add(&mut state, [(seed >> 32) as u32, seed as u32, 0]);
        mix(&mut state);
    }
    let words = |block: &[u8; 12]| std::array::from_fn(|word| u32::from_le_bytes(block.as_chunks().0[word]));
    let (blocks, rest) = bytes.as_chunks();
    for block in blocks {
        add(&mut state, words(block));
        mix(&mut state);
    }
    let mut last = [0; 12];
    last[..rest.len()].copy_from_slice(rest);
    let [a, b, c]: [u32; 3] = words(&last);
    add(&mut state, [a, b, c << 8]);
    for (round, turn) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (own, other) = ((round + 2) % 3, state[(round + 1) % 3]);
        state[own] = (state[own] ^ other).wrapping_sub(other.rotate_left(turn));
    }
    u64::from(state[1]) << 32 | u64::from(state[2])
}

fn add(state: &mut [u32; 3], words: [u32; 3]) {
    state.iter_mut().zip(words).for_each(|(own, word)| *own = own.wrapping_add(word));
}

fn mix(state: &mut [u32; 3]) {
    for (round, turn) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
        let [own, next, last] = [0, 1, 2].map(|step| (round + step) % 3);
        state[own] = state[own].wrapping_sub(state[last]) ^ state[last].rotate_left(turn);
        state[last] = state[last].wrapping_add(state[next]);
    }
}

/// `text::bit(length)` as an integer, which is how queries turn the start of an `md5` into a number.
fn bits_as_integer(r: &Row) -> Result<i64> {
    let text = r.text(0);
    let (digits, width) = match text.strip_prefix(['x', 'X']) {
        Some(hexadecimal) => (hexadecimal, 4),
        None => (text.strip_prefix(['b', 'B']).unwrap_or(text), 1),
    };
    let (mut bits, mut filled) = (0u64, 0);
    for digit in digits.chars() {
        let Some(value) = digit.to_digit(1 << width) else {
            let kind = if width == 4 { "hexadecimal" } else { "binary" };
            return fail(
                SqlState::INVALID_TEXT_REPRESENTATION,
                format!("\"{digit}\" is not a valid {kind} digit"),
            );
        };
        if filled < u64::BITS {
            filled += width;
            bits |= u64::from(value) << (u64::BITS - filled);
        }
    }
    let bits = bits >> (i64::from(u64::BITS) - r.int(1));
    Ok(if *r.call.result == Type::Int4 { (bits as i32).into() } else { bits as i64 })
}
