use std::sync::Arc;

use arrow_array::types::{
    Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType, UInt16Type,
};
use arrow_array::{Array, ArrayRef, BinaryViewArray, DictionaryArray, PrimitiveArray, StringViewArray};
use arrow_buffer::{IntervalMonthDayNano, NullBuffer};
use damson_types::Batch;
use damson_types::column::{self, booleans, decimal64, decimal128, primitive};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn random_strings(count: usize, rng: &mut SmallRng) -> Vec<Option<String>> {
    let letter = |rng: &mut SmallRng| ['a', 'z', '\0', 'é', '語'][rng.random_range(0..5)];
    (0..count)
        .map(|_| rng.random_bool(0.9).then(|| (0..rng.random_range(0..20)).map(|_| letter(rng)).collect()))
        .collect()
}

fn random_column(rows: usize, rng: &mut SmallRng) -> ArrayRef {
    let nulls: Option<NullBuffer> =
        rng.random_bool(0.5).then(|| (0..rows).map(|_| rng.random_bool(0.7)).collect());
    let (base, bits) = (rng.random::<i64>() >> rng.random_range(0..64), rng.random_range(0..=64));
    let numbers: Vec<i64> =
        (0..rows).map(|_| base.wrapping_add(rng.random::<u64>().unbounded_shr(bits) as i64)).collect();
    fn each<T>(numbers: &[i64], convert: fn(i64) -> T) -> Vec<T> {
        numbers.iter().copied().map(convert).collect()
    }
    match rng.random_range(0..12) {
        0 => booleans(each(&numbers, |n| n % 2 == 0).into(), nulls),
        1 => primitive::<Int16Type>(each(&numbers, |n| n as i16), nulls),
        2 => primitive::<Int32Type>(each(&numbers, |n| n as i32), nulls),
        3 => primitive::<Int64Type>(numbers, nulls),
        4 => primitive::<Float32Type>(each(&numbers, |n| n as f32), nulls),
        5 => primitive::<Float64Type>(each(&numbers, |n| n as f64), nulls),
        6 => decimal64(numbers, 2, nulls),
        7 => decimal128(each(&numbers, |n| i128::from(n) << 40), 7, nulls),
        8 => primitive::<IntervalMonthDayNanoType>(
            each(&numbers, |n| IntervalMonthDayNano::new(1, n as i32, n)),
            nulls,
        ),
        9 => Arc::new(StringViewArray::from_iter(random_strings(rows, rng))),
        10 => Arc::new(BinaryViewArray::from_iter(random_strings(rows, rng))),
        _ => {
            let values = StringViewArray::from_iter(random_strings(rng.random_range(1..40), rng));
            let codes: Vec<u16> = (0..rows).map(|_| rng.random_range(0..values.len() as u16)).collect();
            Arc::new(DictionaryArray::<UInt16Type>::new(
                PrimitiveArray::new(codes.into(), nulls),
                Arc::new(values),
            ))
        }
    }
}

fn random_batch(rng: &mut SmallRng) -> Batch {
    // Only long columns are packed in bits.
    let rows = if rng.random_bool(0.1) { rng.random_range(700..3500) } else { rng.random_range(0..70) };
    let batch = Batch::new((0..rng.random_range(0..4)).map(|_| random_column(rows, rng)).collect(), rows);
    let start = rng.random_range(0..=rows / 3);
    batch.slice(start, rows - start)
}

fn check_arrays(batch: &Batch) {
    batch.columns.iter().for_each(|column| column.to_data().validate_full().unwrap());
}

#[test]
fn batches_survive_whole() {
    for seed in 0..1500 {
        let batch = random_batch(&mut SmallRng::seed_from_u64(seed));
        // Every other frame is misaligned.
        let shift = seed as usize % 2;
        let frame = Bytes::from([vec![0; shift], encode(&batch).unwrap()].concat()).slice(shift..);
        let decoded = decode(frame).unwrap();
        check_arrays(&decoded);
        let flat =
            |batch: &Batch| (batch.rows, batch.columns.iter().map(column::flatten).collect::<Vec<_>>());
        assert_eq!(flat(&decoded), flat(&batch), "seed {seed}");
    }
}

#[test]
fn a_damaged_frame_gives_an_error_or_valid_arrays() {
    let mut refused = 0;
    for seed in 0..4000 * crate::tests::fuzz_rounds() {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let mut frame = encode(&random_batch(rng)).unwrap();
        for _ in 0..rng.random_range(1..3) {
            let at = rng.random_range(0..frame.len());
            frame[at] ^= 1 << rng.random_range(0..8);
        }
        let _ = decompress(&frame);
        match decode(frame.into()) {
            Ok(batch) if batch.rows < 1000 => check_arrays(&batch),
            Ok(_) => {}
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 400);
}

#[test]
fn a_long_column_takes_only_the_bits_of_its_range() {
    let values =
        primitive::<Int64Type>((0..2000).map(|row| (1 << 40) + row * 7 % 1000).collect::<Vec<_>>(), None);
    let frame = encode(&Batch::new(vec![values], 2000)).unwrap();
    assert!(frame.len() < 2048 * 10 / 8 + 300, "{}", frame.len());
}

#[test]
fn a_frame_holds_only_its_own_rows_and_narrows_them() {
    let names =
        StringViewArray::from_iter_values((0..10_000).map(|row| format!("a name of twenty {row:03}")));
    let dates = primitive::<Int64Type>((0..10_000).map(|row| 1_000_000 + row).collect::<Vec<_>>(), None);
    let frame = encode(&Batch::new(vec![Arc::new(names), dates], 10_000).slice(100, 200)).unwrap();
    assert!(frame.len() < 200 * 21 + 300, "{}", frame.len());
}
