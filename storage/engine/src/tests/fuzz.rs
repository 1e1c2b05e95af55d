//! Bytes that pass their checksums and are wrong, as a release with a bug would write them. Reading them may fail or
//! give other values, but must not panic.
//!
//! `FUZZ_ROUNDS=100` makes these tests a hundred times as long.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::columns::{every_type, random_column};
use super::format::{golden, types};
use super::*;
use crate::columns::summary::Summary;
use crate::columns::{self, Values, encoding};
use crate::log::frame;

/// Runs `attempt` with each seed. It says whether the bytes were accepted.
fn fuzz(seeds_per_round: u64, attempt: impl Fn(&Dice) -> bool) {
    let rounds: u64 = std::env::var("FUZZ_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let run = |seed| catch_unwind(AssertUnwindSafe(|| attempt(&Dice::new(seed)))).map_err(|_| seed);
    let outcomes: Vec<Result<bool, u64>> = (0..seeds_per_round * rounds).map(run).collect();
    let failed: Vec<u64> = outcomes.iter().filter_map(|outcome| outcome.err()).collect();
    assert!(failed.is_empty(), "these seeds panic: {failed:?}");
    assert!(outcomes.contains(&Ok(true)) && outcomes.contains(&Ok(false)));
}

/// Headers come first, so early bytes are hit more often.
fn damage(dice: &Dice, bytes: &mut Vec<u8>) {
    const LARGEST_NUMBER: [u8; 10] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1];
    let place = dice.below(bytes.len()) >> dice.below(3).pow(3);
    match dice.below(6) {
        0 => bytes[place] ^= 1 << dice.below(8),
        1 => bytes[place] = dice.below(14) as u8,
        2 => bytes[place] = dice.word() as u8,
        3 => drop(bytes.remove(place)),
        4 => drop(bytes.splice(place..=place, LARGEST_NUMBER)),
        _ => drop(bytes.splice(place..=place, LARGEST_NUMBER[dice.below(9)..].iter().copied())),
    }
}

#[test]
fn a_wrong_log_record_is_refused_or_replayed() {
    let (name, log) = golden(1).contents().into_iter().find(|(name, _)| name.ends_with(".log")).unwrap();
    let frames = frame::frames(&name, &log).unwrap();
    fuzz(2000, |dice| {
        let (mut damaged, chosen) = (frame::header(), dice.below(frames.len()));
        for (number, records) in frames.iter().enumerate() {
            let mut records = records.to_vec();
            if number == chosen {
                damage(dice, &mut records);
            }
            damaged.extend(frame::frame(&name, damaged.len() as u64, &records));
        }
        let disk = golden(1);
        disk.put(&name, damaged);
        Fixture::open(disk, &types(), SMALL).is_ok()
    });
}

#[test]
fn a_wrong_section_of_a_column_file_is_refused_or_decoded() {
    fuzz(300, |dice| {
        let (ty, count) = (&every_type()[dice.below(12)], [1, 7, 40, 255, 256, 1025][dice.below(6)]);
        let values = Values::of(&rows::column(ty, &random_column(dice, ty, count)));
        let (mut column, mut summary) = (Vec::new(), Vec::new());
        encoding::encode(&values, &mut column);
        Summary::of(&columns::Rows { attributes: [AttributeId(1)].into(), columns: vec![values], count })
            .encode(&mut summary);
        let mut is_accepted = false;
        for _ in 0..8 {
            let [column, summary] = [&column, &summary].map(|bytes| {
                let mut bytes = bytes.clone();
                damage(dice, &mut bytes);
                bytes
            });
            _ = Summary::decode(&summary);
            is_accepted = encoding::decode(&column, count).map(encoding::Decoded::into_values).is_ok();
        }
        is_accepted
    });
}
