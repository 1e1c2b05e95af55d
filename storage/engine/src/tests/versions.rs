//! Snapshots, statements, rollback, row conflicts and compaction.

use damson_types::SqlState;

use super::*;

#[test]
fn a_snapshot_outlives_commits_compaction_and_a_crash() {
    let mut fixture = Fixture::of_pairs();
    (0..5).for_each(|part| fixture.load(&pairs(20 * part..20 * (part + 1))));
    let (reader, writer) = (fixture.begin(), fixture.begin());
    fixture.delete(writer, 10..90).unwrap();
    fixture.insert(writer, &pairs(100..103)).unwrap();
    assert_eq!(fixture.rows(writer), pairs(0..100), "a statement does not see its own writes");
    assert_eq!(fixture.rows(next(writer)), pairs((0..10).chain(90..103)));
    fixture.tasks.run(fixture.engine.vacuum(STORAGE)).unwrap();
    fixture.commit(writer);
    fixture.engine.set_horizon(reader.snapshot);
    fixture.tasks.run(fixture.engine.checkpoint()).unwrap();
    fixture.crash();
    assert_eq!(fixture.files(".columns").len(), 1);
    assert_eq!(fixture.rows(reader), pairs(0..100));
    assert_eq!(fixture.rows_now(), pairs((0..10).chain(90..103)));
    fixture.settle();
    assert_eq!(fixture.tasks.run(fixture.read(reader, None)).unwrap_err().message, "snapshot too old");
}

#[test]
fn a_rollback_undoes_later_statements_only() {
    let mut fixture = Fixture::of_pairs();
    let first = fixture.begin();
    fixture.insert(first, &pairs(0..3)).unwrap();
    fixture.delete(next(first), 0..2).unwrap();
    fixture.insert(next(next(first)), &pairs(10..50)).unwrap();
    fixture.engine.roll_back(first.transaction, next(first).statement, false);
    fixture.insert(next(next(next(first))), &pairs(3..4)).unwrap();
    fixture.commit(first);
    assert_eq!(fixture.rows_now(), pairs(0..4));
    fixture.crash();
    fixture.settle();
    assert_eq!((fixture.rows_now(), fixture.files(".columns")), (pairs(0..4), vec![]));
}

#[test]
fn a_second_writer_waits_and_fails_only_if_the_row_was_deleted() {
    for (claim, commits, fails) in
        [(Claim::Delete, true, true), (Claim::Delete, false, false), (Claim::Lock, true, false)]
    {
        let fixture = Fixture::of_pairs();
        fixture.load(&pairs(0..3));
        let (first, second) = (fixture.begin(), fixture.begin());
        fixture.tasks.run(fixture.claim_keys(first, 1..2, claim)).unwrap();
        let waiter =
            fixture.start(async move |fixture| fixture.claim_keys(second, 0..3, Claim::Delete).await);
        assert_eq!((waiter.take(), fixture.waits.borrow().clone()), (None, vec![first.transaction]));
        if commits {
            fixture.commit(first)
        } else {
            fixture.engine.abort(first.transaction)
        }
        fixture.run_all();
        let expected = if fails { Err(SqlState::SERIALIZATION_FAILURE) } else { Ok(3) };
        assert_eq!(waiter.take().unwrap().map_err(|error| error.state), expected);
        assert_eq!(*fixture.waits.borrow(), []);
    }
}

#[test]
fn an_undone_attempt_keeps_its_locks_until_its_savepoint_is_rolled_back() {
    let fixture = Fixture::of_pairs();
    fixture.load(&pairs(0..3));
    let (attempt, other) = (fixture.begin(), fixture.begin());
    fixture.delete(attempt, 0..3).unwrap();
    fixture.engine.roll_back(attempt.transaction, attempt.statement, true);
    let waiter = fixture.start(async move |fixture| fixture.claim_keys(other, 0..3, Claim::Lock).await);
    assert_eq!(fixture.delete(next(attempt), 0..3), Ok(3));
    fixture.engine.roll_back(attempt.transaction, next(attempt).statement, false);
    fixture.run_all();
    assert_eq!(waiter.take(), None);
    fixture.engine.roll_back(attempt.transaction, attempt.statement, false);
    fixture.run_all();
    assert_eq!(waiter.take(), Some(Ok(3)));
}

#[test]
fn large_and_small_deletes_replace_undone_ones() {
    let mut fixture = Fixture::of_pairs();
    fixture.load(&pairs(0..1000));
    let [reader, undone, small, large] = [(); 4].map(|()| fixture.begin());
    fixture.delete(undone, 0..600).unwrap();
    fixture.delete(undone, 990..1000).unwrap();
    fixture.engine.abort(undone.transaction);
    fixture.delete(small, 10..20).unwrap();
    fixture.delete(large, 500..995).unwrap();
    fixture.commit(small);
    assert_eq!(fixture.rows(next(large)), pairs((0..500).chain(995..1000)));
    fixture.tasks.run(fixture.engine.checkpoint()).unwrap();
    fixture.commit(large);
    fixture.crash();
    assert_eq!(fixture.rows(reader), pairs(0..1000));
    let left = pairs((0..10).chain(20..500).chain(995..1000));
    assert_eq!(fixture.rows_now(), left);
    fixture.settle();
    assert_eq!((fixture.rows_now(), fixture.engine.size(STORAGE).rows), (left, 495));
}

#[test]
fn a_row_is_deleted_once_by_a_statement() {
    let fixture = Fixture::of_pairs();
    fixture.load(&pairs(0..3));
    let claimed =
        fixture.tasks.run(fixture.writer(fixture.begin()).claim(STORAGE, &[1, 0, 1], Claim::Delete));
    assert_eq!(claimed.unwrap().iter().collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn a_hot_row_leaves_few_versions_to_scan() {
    let fixture = Fixture::keyed();
    fixture.load(&pairs(0..10));
    for round in 0..500 {
        let (view, key) = (fixture.begin(), round % 10);
        fixture.engine.set_horizon(view.snapshot);
        fixture.delete(view, key..key + 1).unwrap();
        fixture.insert(view, &pairs([key])).unwrap();
        fixture.commit(view);
    }
    let groups = fixture.tasks.run(fixture.engine.row_groups(fixture.begin(), STORAGE, None)).unwrap();
    assert!(groups.iter().map(|group| group.rows()).sum::<usize>() < 50);
    assert_eq!(fixture.rows_now(), pairs(0..10));
}

#[test]
fn replacing_the_rows_again_and_again_takes_no_more_room() {
    let fixture = Fixture::keyed();
    let mut sizes = Vec::new();
    for _ in 0..12 {
        let view = fixture.begin();
        fixture.delete(view, 0..500).unwrap();
        fixture.insert(view, &pairs(0..500)).unwrap();
        fixture.commit(view);
        fixture.settle();
        sizes.push((
            fixture.files(".columns").len(),
            fixture.files(".index").len(),
            fixture.files(".log").len(),
        ));
    }
    assert_eq!(sizes, [(1, 1, 1); 12]);
}

#[test]
fn a_running_scan_keeps_the_files_of_a_dropped_table() {
    let mut fixture = Fixture::of_pairs();
    fixture.load(&pairs(0..100));
    let groups = fixture.tasks.run(fixture.engine.row_groups(fixture.begin(), STORAGE, None)).unwrap();
    fixture.engine.drop_storage(STORAGE);
    fixture.settle();
    assert_eq!(fixture.tasks.run(read_group(&*groups[0], &fixture.attributes)).unwrap().len(), 100);
    drop(groups);
    fixture.settle();
    assert!(fixture.files(".columns").is_empty());
    fixture.crash();
    assert_eq!(fixture.engine.storages(), []);
}
