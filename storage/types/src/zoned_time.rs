//! A `timetz` as one integer: its time in UTC, then its offset. So integers order as PostgreSQL orders the values.

use crate::calendar::{self, SECOND};

/// Room for the seconds of any zone's offset, which is a week at most.
const OFFSET_BITS: u32 = 21;
const NO_OFFSET: i64 = 1 << (OFFSET_BITS - 1);

/// `time` is the reading of the clock, and `offset` how far that is ahead of UTC. Both are microseconds.
pub fn pack(time: i64, offset: i64) -> i64 {
    (time - offset) << OFFSET_BITS | (NO_OFFSET - offset / SECOND)
}

pub fn unpack(value: i64) -> (i64, i64) {
    let offset = (NO_OFFSET - (value & ((1 << OFFSET_BITS) - 1))) * SECOND;
    ((value >> OFFSET_BITS) + offset, offset)
}

pub fn round_seconds(value: i64, digits: Option<u8>) -> i64 {
    let (time, offset) = unpack(value);
    pack(calendar::round_seconds(time, digits), offset)
}
