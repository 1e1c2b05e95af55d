//! Lookups agree with a scan, and unique keys stay unique.

use damson_types::{SqlState, key};

use super::columns::{every_type, random_column};
use super::*;

#[test]
fn lookups_find_the_rows_that_a_scan_would() {
    for seed in 0..36 {
        let (dice, ty) = (Dice::new(seed), every_type()[seed as usize % 12].clone());
        let mut fixture = Fixture::new(&[Type::Int8, ty.clone()], SMALL);
        let definition = index(1, &fixture.attributes, false);
        let values = random_column(&dice, &ty, 300);
        for piece in values.chunks(1 + dice.below(60)) {
            // Sometimes the index must catch up with rows that were written without it.
            fixture.indexes = [definition.clone()].into_iter().filter(|_| dice.one_in(2)).collect();
            fixture.load(
                &piece
                    .iter()
                    .map(|value| vec![Value::Int(dice.below(3) as i64), value.clone()])
                    .collect::<Vec<_>>(),
            );
            match dice.below(12) {
                0 => fixture.crash(),
                1 => fixture.settle(),
                _ => {}
            }
        }
        let view = fixture.begin();
        fixture.delete(view, 0..1).unwrap();
        fixture.commit(view);
        fixture.settle();
        let all = fixture.tasks.run(fixture.read(fixture.begin(), None)).unwrap();
        for _ in 0..8 {
            let bound = || {
                Some(values[dice.below(values.len())].clone())
                    .filter(|value| !value.is_null() && !dice.one_in(3))
            };
            let range =
                KeyRange { prefix: vec![Value::Int(dice.below(3) as i64)], low: bound(), high: bound() };
            let is_within = |row: &Row| {
                let passes = |bound: &Option<Value>, test: fn(std::cmp::Ordering) -> bool| {
                    bound
                        .as_ref()
                        .is_none_or(|bound| !row[1].is_null() && test(key::compare(&row[1], bound, &ty)))
                };
                row[0] == range.prefix[0]
                    && passes(&range.low, |order| order.is_ge())
                    && passes(&range.high, |order| order.is_le())
            };
            let expected: Vec<_> = all.iter().filter(|(_, row)| is_within(row)).cloned().collect();
            let found = fixture
                .tasks
                .run(fixture.read(fixture.begin(), Some((&definition, &[range.clone(), range.clone()]))));
            assert!(found.unwrap() == expected, "seed {seed}: {range:?}");
        }
    }
}

#[test]
fn many_ranges_in_any_order_are_found_across_pages() {
    let (fixture, dice) = (Fixture::keyed(), Dice::new(1));
    fixture.load(&pairs((0..6000).map(|key| 2 * key)));
    for is_sorted in [true, false] {
        let mut lows: Vec<i64> = (0..700).map(|_| dice.below(12_100) as i64 - 50).collect();
        if is_sorted {
            lows.sort_unstable();
        }
        let range = |&low: &i64| KeyRange {
            prefix: vec![],
            low: Some(Value::Int(low)),
            high: Some(Value::Int(low + 6)),
        };
        let ranges: Vec<KeyRange> = lows.iter().map(range).collect();
        let found =
            fixture.tasks.run(fixture.read(fixture.begin(), Some((&fixture.indexes[0], &ranges)))).unwrap();
        let expected =
            (0..12_000).step_by(2).filter(|key| lows.iter().any(|low| (*low..=low + 6).contains(key)));
        assert!(found.into_iter().map(|(_, row)| row).eq(pairs(expected)));
    }
}

#[test]
fn a_duplicate_key_is_refused_but_nulls_and_deleted_keys_are_not() {
    let fixture = Fixture::keyed();
    fixture.load(&pairs(0..5000));
    fixture.load(&vec![vec![Value::Null; 2]; 2]);
    for keys in [vec![6000, 4321], vec![7000, 4321 + 5000, 4321 + 5000]] {
        let view = fixture.begin();
        let error = fixture.insert(view, &pairs(keys.clone())).unwrap_err();
        assert_eq!(
            error.to_string(),
            format!(
                "duplicate key value violates unique constraint \"index1\": Key (c1)=({}) already exists.",
                keys[1]
            )
        );
        fixture.engine.abort(view.transaction);
    }
    let view = fixture.begin();
    fixture.delete(view, 17..18).unwrap();
    assert_eq!(fixture.insert(next(view), &pairs([17, 6000])), Ok(2));
}

#[test]
fn an_update_is_checked_after_its_deletes() {
    let fixture = Fixture { skip_conflicts: vec![IndexId(99)], ..Fixture::keyed() };
    fixture.load(&pairs(0..3));
    let view = fixture.begin();
    // Skipping conflicts of some other index makes the inserter store each batch at once.
    let mut inserter = fixture.writer(view).inserter(fixture.destination());
    fixture.tasks.run(inserter.insert(fixture.batch(&pairs(1..4)))).unwrap();
    fixture.delete(view, 0..3).unwrap();
    assert_eq!(fixture.tasks.run(inserter.finish()), Ok(()));
    assert_eq!(fixture.rows(next(view)), pairs(1..4));
}

#[test]
fn a_key_waits_for_its_rival_who_may_go_on_updating_it() {
    for commits in [true, false] {
        let fixture = Fixture::keyed();
        let (first, second) = (fixture.begin(), fixture.begin());
        fixture.insert(first, &pairs([1, 2])).unwrap();
        let waiter = fixture.start(async move |fixture| {
            fixture.insert_batches(second, vec![fixture.batch(&pairs([1, 2]))]).await
        });
        assert_eq!(*fixture.waits.borrow(), [first.transaction]);
        fixture.delete(next(first), 1..3).unwrap();
        fixture.insert(next(first), &pairs([1, 2])).unwrap();
        if commits {
            fixture.commit(first)
        } else {
            fixture.engine.abort(first.transaction)
        }
        fixture.run_all();
        let expected = if commits { Err(SqlState::UNIQUE_VIOLATION) } else { Ok(2) };
        assert_eq!(waiter.take().unwrap().map_err(|error| error.state), expected);
    }
}

#[test]
fn skipped_rows_keep_the_first_of_each_key_and_block_no_other() {
    let mut fixture = Fixture::keyed();
    fixture.indexes.push(index(2, &fixture.attributes[1..], true));
    fixture.skip_conflicts = vec![IndexId(1), IndexId(2)];
    let rows = |rows: &[[i64; 2]]| rows.iter().map(|row| row.map(Value::Int).to_vec()).collect::<Vec<_>>();
    fixture.load(&rows(&[[1, 1]]));
    let view = fixture.begin();
    assert_eq!(fixture.insert(view, &rows(&[[2, 1], [2, 2], [2, 3], [1, 4], [3, 4], [3, 3]])), Ok(2));
    fixture.commit(view);
    fixture.crash();
    assert_eq!(fixture.rows_now(), rows(&[[1, 1], [2, 2], [3, 4]]));
}

#[test]
fn an_upsert_is_rerun_for_a_key_that_it_could_not_see() {
    let fixture = Fixture { retry_conflicts: vec![IndexId(1)], ..Fixture::keyed() };
    let (early, twice) = (fixture.begin(), fixture.begin());
    fixture.load(&pairs([1]));
    assert_eq!(fixture.insert(early, &pairs([1])).unwrap_err().state, SqlState::SERIALIZATION_FAILURE);
    assert_eq!(fixture.insert(twice, &pairs([2, 2])).unwrap_err().state, SqlState::CARDINALITY_VIOLATION);
}

#[test]
fn a_unique_index_is_built_only_over_distinct_live_keys() {
    let fixture = Fixture::of_pairs();
    fixture.load(&pairs(0..100));
    fixture.load(&pairs(99..200));
    let (view, unique) = (fixture.begin(), index(1, &fixture.attributes[..1], true));
    let error = fixture.tasks.run(fixture.writer(view).build_index(STORAGE, &unique)).unwrap_err();
    assert_eq!(error.to_string(), "could not create unique index \"index1\": Key (c1)=(99) is duplicated.");
    fixture.delete(view, 99..100).unwrap();
    assert_eq!(fixture.tasks.run(fixture.writer(next(view)).build_index(STORAGE, &unique)), Ok(()));
    fixture.engine.drop_index(unique.id);
    fixture.settle();
    assert_eq!((fixture.engine.indexes(), fixture.files(".index")), (vec![], vec![]));
}
