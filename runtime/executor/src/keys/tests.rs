//! A key table must number keys as a plain map would, through every change of its form.

use std::collections::HashMap;

use damson_types::column::NO_ROW;
use damson_types::{ArrayRef, Type, Value, column, rows};
use proptest::prelude::*;

use super::KeyTable;

const TYPES: [Type; 4] = [Type::Int8, Type::Text, Type::Int4, Type::Bool];

fn row() -> impl Strategy<Value = Vec<Value>> {
    let wide = prop_oneof![6 => -3..4i64, 2 => -70_000..70_000i64, 1 => any::<i64>(), 1 => Just(i64::MIN), 1 => Just(i64::MAX)];
    let narrow = prop_oneof![0..3i32, any::<i32>()];
    let or_null = |value: BoxedStrategy<Value>| prop_oneof![9 => value, 1 => Just(Value::Null)];
    vec![
        or_null(wide.prop_map(Value::Int).boxed()),
        or_null("(a long shared prefix )?[ab]{0,2}".prop_map(Value::Text).boxed()),
        or_null(narrow.prop_map(|value| Value::Int(value.into())).boxed()),
        or_null(any::<bool>().prop_map(Value::Bool).boxed()),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 400, ..ProptestConfig::default() })]

    #[test]
    fn gives_each_key_one_number_without_gaps(
        chosen in proptest::sample::subsequence(vec![0, 1, 2, 3], 1..=4),
        batches in prop::collection::vec(prop::collection::vec(row(), 1..8), 1..8),
        probes in prop::collection::vec(row(), 1..20),
    ) {
        let key = |row: &Vec<Value>| chosen.iter().map(|&place| row[place].clone()).collect::<Vec<_>>();
        let columns = |batch: &[Vec<Value>]| -> Vec<ArrayRef> {
            let column = |&place: &usize| rows::column(&TYPES[place], &batch.iter().map(|row| row[place].clone()).collect::<Vec<_>>());
            chosen.iter().map(column).collect()
        };
        let mut table = KeyTable::new(chosen.iter().map(|&place| TYPES[place].clone()).collect(), 0);
        let mut model: HashMap<Vec<Value>, u32> = HashMap::new();
        for batch in &batches {
            for (row, number) in batch.iter().zip(table.insert(&columns(batch), batch.len())) {
                prop_assert_eq!(*model.entry(key(row)).or_insert(number), number);
            }
            let mut numbers: Vec<u32> = model.values().copied().collect();
            numbers.sort_unstable();
            prop_assert_eq!(numbers, (0..table.len() as u32).collect::<Vec<_>>());
        }

        let probes = [probes, batches.concat()].concat();
        let expected: Vec<u32> = probes.iter().map(|row| model.get(&key(row)).copied().unwrap_or(NO_ROW)).collect();
        prop_assert_eq!(table.find(&columns(&probes), probes.len()), expected);

        let stored = table.into_columns();
        for (key, number) in model {
            let found = stored.iter().zip(&chosen).map(|(column, &place)| rows::get(column, &TYPES[place], number as usize));
            prop_assert_eq!(found.collect::<Vec<_>>(), key);
        }
    }
}

/// So many keys that some share the 32 bits of hash that a slot holds.
#[test]
fn tells_apart_keys_whose_hashes_collide() {
    const KEYS: i64 = 200_000;
    let spread = |key: i64| key.wrapping_mul(0x2545_f491_4f6c_dd1d) ^ key << 7;
    for width in [1, 2] {
        let mut table = KeyTable::new(vec![Type::Int8; width], 0);
        let keys = |range: std::ops::Range<i64>| {
            vec![column::from_integers(&Type::Int8, range.map(spread).collect(), None); width]
        };
        let numbers: Vec<u32> = (0..KEYS)
            .step_by(4000)
            .flat_map(|first| table.insert(&keys(first..first + 4000), 4000))
            .collect();
        assert_eq!(table.len(), KEYS as usize);
        assert_eq!(table.find(&keys(0..KEYS), KEYS as usize), numbers);
        assert!(table.find(&keys(KEYS..2 * KEYS), KEYS as usize).iter().all(|number| *number == NO_ROW));
    }
}

/// Enough searches fail for the table to sift them by its summary, which must then learn of new keys.
#[test]
fn finds_keys_among_many_that_are_absent() {
    const KEYS: i64 = 140_000;
    for factor in [10_007, 0x1_0000_0000_0001 / 512] {
        let mut table = KeyTable::new(vec![Type::Int8], KEYS as usize);
        let keys = |keys: &mut dyn Iterator<Item = i64>| {
            [column::from_integers(&Type::Int8, keys.map(|key| key * factor).collect(), None)]
        };
        table.insert(&keys(&mut (0..KEYS).map(|key| 3 * key)), KEYS as usize);
        for round in 0..3 {
            let probes = || (0..30_000).map(|key| 3 * key + i64::from(key % 10 != 0));
            let expected = |key: i64| match key {
                4 if round == 2 => KEYS as u32,
                _ => {
                    if key % 3 == 0 {
                        key as u32 / 3
                    } else {
                        NO_ROW
                    }
                }
            };
            assert_eq!(table.find(&keys(&mut probes()), 30_000), probes().map(expected).collect::<Vec<_>>());
            if round == 1 {
                table.insert(&keys(&mut [4].into_iter()), 1);
            }
        }
    }
}
