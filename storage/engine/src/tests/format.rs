//! `golden/format-1` is a directory that format 1 wrote. Every later release must read it: never regenerate it.

use std::path::PathBuf;

use damson_types::SqlState;

use super::columns::{every_type, value};
use super::*;
use crate::codec::FORMAT_VERSION;

/// Enough text for Zstandard, and a last chunk too short to pack.
const FILE_ROWS: i64 = 1100;

fn directory(version: u32) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(format!("golden/format-{version}"))
}

pub fn types() -> Vec<Type> {
    [vec![Type::Int8], every_type(), vec![Type::Text, Type::Float8, Type::Int8, Type::Int8]].concat()
}

/// Row `key`. The last four columns have few values, short decimals, and values close to each other's.
fn row(key: i64) -> Row {
    let (types, noise) = (types(), key.wrapping_mul(0x2545_f491_4f6c_dd1d));
    let column = |(place, ty): (usize, &Type)| match place {
        0 => Value::Int(key),
        _ if place + 2 >= types.len() => Value::Int(noise / 2 + key % place as i64),
        _ if (key + place as i64) % 11 == 0 => Value::Null,
        _ if place + 4 >= types.len() => value(ty, key % 40),
        _ => value(ty, noise),
    };
    types.iter().enumerate().map(column).collect()
}

fn rows_of(keys: impl IntoIterator<Item = i64>) -> Vec<Row> {
    keys.into_iter().map(row).collect()
}

/// The first column, and those whose keys are not their values.
fn indexes(attributes: &[Attribute]) -> Vec<Index> {
    let keys = [0, 6, 7, 11, 12].map(|place| &attributes[place..=place]);
    keys.into_iter().zip(1..).map(|(key, id)| index(id, key, id == 1)).collect()
}

pub fn golden(version: u32) -> Rc<SimulatedDisk> {
    let disk = SimulatedDisk::new(Dice::new(0));
    for entry in std::fs::read_dir(directory(version)).unwrap().map(Result::unwrap) {
        disk.put(entry.file_name().to_str().unwrap(), std::fs::read(entry.path()).unwrap());
    }
    Rc::new(disk)
}

/// Writes every kind of record.
#[test]
#[ignore = "run once for each new format version"]
fn write_the_golden_directory_of_a_new_format() {
    let mut fixture = Fixture::new(&types(), Tuning { log_bytes: u64::MAX, ..SMALL });
    fixture.indexes = indexes(&fixture.attributes);
    fixture.load(&rows_of(0..FILE_ROWS));
    fixture.load(&rows_of(2000..2005));
    fixture.tasks.run(fixture.engine.checkpoint()).unwrap();
    fixture.load(&rows_of(2005..2007));
    fixture.load(&rows_of(2007..2030));
    let view = fixture.begin();
    fixture.delete(view, 2003..2020).unwrap();
    fixture.insert(next(view), &rows_of(3000..3001)).unwrap();
    fixture.engine.roll_back(view.transaction, next(view).statement, false);
    fixture.commit(view);
    fixture.engine.set_horizon(fixture.begin().snapshot);
    fixture.tasks.run(fixture.engine.maintain()).unwrap();
    let (aborted, prepared) = (fixture.begin(), fixture.begin());
    fixture.tasks.run(fixture.writer(aborted).build_index(StorageId(8), &fixture.indexes[0])).unwrap();
    fixture.engine.drop_storage(StorageId(8));
    fixture
        .tasks
        .run(fixture.writer(aborted).build_index(STORAGE, &index(9, &fixture.attributes[..1], false)))
        .unwrap();
    fixture.engine.drop_index(IndexId(9));
    fixture.delete(aborted, 0..5).unwrap();
    fixture.engine.abort(aborted.transaction);
    fixture.delete(prepared, 5..10).unwrap();
    fixture.tasks.run(fixture.engine.prepare(prepared.transaction)).unwrap();
    fixture.tasks.run(fixture.engine.maintain()).unwrap();
    std::fs::create_dir(directory(FORMAT_VERSION)).unwrap();
    for (name, bytes) in fixture.disk.contents() {
        std::fs::write(directory(FORMAT_VERSION).join(name), bytes).unwrap();
    }
}

#[test]
fn format_1_opens_whole() {
    let fixture = Fixture::open(golden(1), &types(), SMALL).unwrap();
    fixture.clock.set(1000);
    let [prepared] = fixture.engine.prepared()[..] else { panic!("one transaction is in doubt") };
    fixture.engine.commit(prepared, CommitNumber(fixture.tick()));
    let expected = rows_of((0..5).chain(10..FILE_ROWS).chain(2000..2003).chain(2020..2030));
    assert!(fixture.rows_now() == expected);
    assert_eq!((fixture.engine.storages(), fixture.engine.indexes().len()), (vec![STORAGE], 5));
    for index in indexes(&fixture.attributes) {
        let wanted = row(701)[usize::from(index.key[0].id.0) - 1].clone();
        let range = KeyRange { prefix: vec![wanted], ..KeyRange::default() };
        let found = fixture.tasks.run(fixture.read(fixture.begin(), Some((&index, &[range])))).unwrap();
        assert!(found.iter().any(|(_, found)| *found == row(701)), "{}", index.name);
    }
    let statistics = fixture.statistics();
    assert_eq!(statistics.rows, expected.len() as u64);
    assert!((1050.0..1170.0).contains(&statistics.columns[0].distinct.estimate()));
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let disk = golden(1);
    let (name, mut log) = disk.contents().into_iter().find(|(name, _)| name.ends_with(".log")).unwrap();
    let version = (FORMAT_VERSION + 1).to_le_bytes();
    log[..8].copy_from_slice(&[version, crc32fast::hash(&version).to_le_bytes()].concat());
    disk.put(&name, log);
    let before = disk.contents();
    let error = Fixture::open(disk.clone(), &[], SMALL).err().unwrap();
    assert_eq!(error.state, SqlState::FEATURE_NOT_SUPPORTED);
    assert!(error.message.contains("has format version 2, but this release reads up to 1"), "{error}");
    assert!(disk.contents() == before);
}
