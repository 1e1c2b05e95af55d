//! Every layout comes back as it went in, from a tail, a log, a file and a compacted file.

use damson_types::{Digits, Interval, Numeric};

use super::*;
use crate::codec::Input;
use crate::columns::{Values, encoding};

pub fn every_type() -> Vec<Type> {
    let decimal = Type::Numeric(Some(Digits { precision: 18, scale: 2 }));
    let simple = [
        Type::Bool,
        Type::Int2,
        Type::Int4,
        Type::Int8,
        Type::Float4,
        Type::Float8,
        Type::Interval,
        Type::Text,
        Type::Bytea,
    ];
    simple.into_iter().chain([decimal, Type::Numeric(None), Type::array_of(Type::Int4)]).collect()
}

/// A value that is a function of `word`.
pub fn value(ty: &Type, word: i64) -> Value {
    const WORDS: [&str; 8] = ["", "plum ", "damson ", "sloe ", "mirabelle ", "pflaume ", "слива ", "梅 "];
    match ty {
        Type::Bool => Value::Bool(word % 2 == 0),
        Type::Int2 => Value::Int((word as i16).into()),
        Type::Int4 => Value::Int((word as i32).into()),
        Type::Int8 => Value::Int(word),
        Type::Float4 => Value::Float((word as f32 / 8.0).into()),
        Type::Float8 => Value::Float(if word.unsigned_abs() < 1 << 40 {
            word as f64 / 100.0
        } else {
            f64::from_bits(word as u64)
        }),
        Type::Interval => Value::Interval(Interval {
            months: word as i32 % 50,
            days: (word >> 8) as i32 % 50,
            micros: word / 4,
        }),
        Type::Text => Value::Text(
            (0..(66 - word.leading_zeros()) / 3)
                .map(|place| WORDS[(word >> (3 * place) & 7) as usize])
                .collect(),
        ),
        Type::Bytea => Value::Bytes(word.to_le_bytes()[..(word & 7) as usize].to_vec()),
        Type::Numeric(Some(_)) => Value::Numeric(Numeric::from_scaled((word / 10).into(), 2)),
        Type::Numeric(None) => {
            Value::Numeric(Numeric::from_scaled(i128::from(word) * 3, if word % 97 == 5 { 3 } else { 1 }))
        }
        _ => Value::List(vec![Value::Int(word % 1000); (word & 3) as usize]),
    }
}

/// Constant, sorted, narrow, wide or extreme, with no NULLs, some or all.
pub fn random_column(dice: &Dice, ty: &Type, rows: usize) -> Vec<Value> {
    let (shape, shift, null_odds) =
        (dice.below(6), dice.below(64), [1, 2, 50, usize::MAX, usize::MAX, usize::MAX][dice.below(6)]);
    let start = dice.word() as i64 >> shift;
    let word = |row: usize| match shape {
        0 => start,
        1 => start.wrapping_add(7 * row as i64 + dice.below(5) as i64),
        2 => dice.below(300) as i64 * 100,
        3 => [i64::MIN, -1, 0, i64::MAX][dice.below(4)],
        _ => dice.word() as i64 >> shift,
    };
    (0..rows).map(|row| if dice.one_in(null_odds) { Value::Null } else { value(ty, word(row)) }).collect()
}

fn random_rows(dice: &Dice, types: &[Type], count: usize) -> Vec<Row> {
    let columns: Vec<_> = types.iter().map(|ty| random_column(dice, ty, count)).collect();
    (0..count).map(|row| columns.iter().map(|column| column[row].clone()).collect()).collect()
}

#[test]
fn random_rows_survive_every_stage() {
    for seed in 0..12 {
        let (dice, types) = (Dice::new(seed), every_type());
        let (mut fixture, mut expected) = (Fixture::new(&types, SMALL), Vec::new());
        for _ in 0..5 {
            let pieces = [(); 2].map(|()| random_rows(&dice, &types, [1, 3, 40, 600][dice.below(4)]));
            let view = fixture.begin();
            fixture
                .tasks
                .run(fixture.insert_batches(view, pieces.iter().map(|rows| fixture.batch(rows)).collect()))
                .unwrap();
            fixture.commit(view);
            expected.extend(pieces.concat());
        }
        assert!(fixture.rows_now() == expected, "seed {seed}");
        fixture.crash();
        assert!(fixture.rows_now() == expected, "seed {seed}, after a crash");
        fixture.settle();
        fixture.tasks.run(fixture.engine.vacuum(STORAGE)).unwrap();
        fixture.crash();
        assert!(fixture.rows_now() == expected, "seed {seed}, after compaction");
    }
}

#[test]
fn encodings_round_trip_and_refuse_damage_without_a_panic() {
    for seed in 0..300 {
        let (dice, ty) = (Dice::new(seed), &every_type()[seed as usize % 12]);
        let count = [1, 255, 256, 1024, 1025, 2500][dice.below(6)];
        let column = random_column(&dice, ty, count);
        let mut bytes = Vec::new();
        encoding::encode(&Values::of(&rows::column(ty, &column)), &mut bytes);
        let decoded = encoding::decode(&bytes, count).unwrap().into_block(ty).read(ty, Rows::Range(0, count));
        assert!((0..count).all(|row| rows::get(&decoded, ty, row) == column[row]), "seed {seed}");
        assert!(encoding::decode(&bytes[..bytes.len() - 1], count).is_err(), "seed {seed}");
        for _ in 0..4 {
            let place = dice.below(bytes.len()) >> dice.below(8);
            bytes[place] = dice.word() as u8;
            _ = encoding::decode(&bytes, count).map(encoding::Decoded::into_values);
            _ = Values::read(&mut Input(&bytes), count);
        }
    }
}

#[test]
fn a_large_insert_fills_whole_groups_in_order() {
    let fixture = Fixture::new(&[Type::Int8], Tuning::default());
    let batch = |start: i64| {
        Batch::new(
            vec![column::primitive::<arrow_array::types::Int64Type>(
                (start..start + 50_000).collect::<Vec<_>>(),
                None,
            )],
            50_000,
        )
    };
    let view = fixture.begin();
    fixture.tasks.run(fixture.insert_batches(view, vec![batch(0), batch(50_000), batch(100_000)])).unwrap();
    let groups = fixture.tasks.run(fixture.engine.row_groups(next(view), STORAGE, None)).unwrap();
    let ranges: Vec<_> = groups.iter().filter_map(|group| group.range(&fixture.attributes[0])).collect();
    assert_eq!(ranges, [(0, 65_535), (65_536, 131_071), (131_072, 149_999)]);

    let statistics = fixture.statistics();
    let column = &statistics.columns[0];
    assert_eq!((statistics.rows, column.range, column.sample.len()), (150_000, Some((0, 149_999)), 1024));
    assert!((140_000.0..160_000.0).contains(&column.distinct.estimate()));
    assert!(
        (335..348)
            .contains(&column.sample.iter().filter(|value| matches!(value, Value::Int(..50_000))).count())
    );
}

#[test]
fn a_column_that_follows_another_takes_little_room() {
    let (dice, mut fixture) = (Dice::new(0), Fixture::new(&[Type::Int8, Type::Int8, Type::Int8], SMALL));
    let row = |_| {
        let start = dice.word() as i64;
        let end = || {
            if dice.one_in(9) { Value::Null } else { Value::Int(start.wrapping_add(dice.below(8) as i64)) }
        };
        vec![Value::Int(start), end(), end()]
    };
    let rows: Vec<Row> = (0..8192).map(row).collect();
    fixture.load(&rows);
    fixture.crash();
    assert!(fixture.rows_now() == rows);
    assert!(fixture.engine.size(STORAGE).table_bytes < 8192 * 14);
}

#[test]
fn a_column_that_follows_another_is_read_ahead_with_it() {
    let (mut fixture, dice) = (Fixture::new(&[Type::Int8, Type::Int8], SMALL), Dice::new(1));
    let starts = (0..4096).map(|_| dice.below(1 << 30) as i64);
    fixture.load(&starts.map(|start| vec![Value::Int(start), Value::Int(start + 3)]).collect::<Vec<_>>());
    fixture.crash();
    let groups = fixture.tasks.run(fixture.engine.row_groups(fixture.begin(), STORAGE, None)).unwrap();
    let [start, end] = [0, 1].map(|place| {
        groups[0].read_ahead(&fixture.attributes[place..=place]);
        fixture.disk.hinted_bytes.take()
    });
    assert!(start < end && end < start + 100, "{start} {end}");
}

#[test]
fn an_added_column_has_its_default_in_old_rows() {
    let mut fixture = Fixture::of_pairs();
    fixture.load(&pairs(0..20));
    fixture.load(&pairs(20..21));
    fixture.attributes[1] = Attribute { id: AttributeId(3), ty: Type::Int4, missing: Value::Int(-1) };
    fixture.load(&pairs(21..22));
    fixture.tasks.run(fixture.engine.vacuum(STORAGE)).unwrap();
    let added: Vec<Value> = fixture.rows_now().into_iter().map(|row| row[1].clone()).collect();
    assert_eq!(added, [vec![Value::Int(-1); 21], vec![Value::Int(210)]].concat());
    let statistics = fixture.statistics();
    assert_eq!(statistics.columns[1].sample.iter().filter(|value| **value == Value::Int(-1)).count(), 21);
}

#[test]
fn the_cache_keeps_to_its_limit() {
    let fixture = Fixture::of_pairs();
    (0..10).for_each(|part| fixture.load(&pairs(1000 * part..1000 * (part + 1))));
    assert_eq!(fixture.rows_now(), pairs(0..10_000));
    assert_eq!(fixture.engine.memory_bytes(), 40_000);
    fixture.engine.set_cache_limit(9000);
    assert_eq!(fixture.rows_now(), pairs(0..10_000));
    assert_eq!(fixture.engine.memory_bytes(), 8000);
}
