//! Crashes, a full disk, a failed sync, damage and repair. The seeded simulator of the commit protocol goes further.

use bytes::Bytes;
use damson_types::SqlState;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::*;
use crate::Io;

#[test]
fn undecided_work_survives_a_crash_until_the_master_answers() {
    let mut fixture = Fixture::of_pairs();
    let (prepared, open) = (fixture.begin(), fixture.begin());
    fixture.insert(open, &pairs(100..200)).unwrap();
    fixture.insert(prepared, &pairs(0..50)).unwrap();
    fixture.tasks.run(fixture.engine.prepare(prepared.transaction)).unwrap();
    fixture.crash();
    fixture.settle();
    fixture.crash();
    let in_doubt = vec![prepared.transaction, open.transaction];
    assert_eq!((fixture.engine.prepared(), fixture.rows_now()), (in_doubt, vec![]));
    fixture.engine.abort(open.transaction);
    assert!(fixture.tasks.run(fixture.engine.prepare(open.transaction)).is_err());
    fixture.engine.commit(prepared.transaction, CommitNumber(fixture.tick()));
    fixture.settle();
    assert_eq!((fixture.rows_now(), fixture.files(".columns").len()), (pairs(0..50), 1));
}

#[test]
fn a_vote_flushes_only_what_no_other_flush_has_covered() {
    let mut fixture = Fixture::of_pairs();
    let (covered, undone, later) = (fixture.begin(), fixture.begin(), fixture.begin());
    fixture.insert(covered, &pairs(0..2)).unwrap();
    fixture.insert(undone, &pairs(2..4)).unwrap();
    fixture.insert(next(undone), &pairs(4..6)).unwrap();
    fixture.tasks.run(fixture.engine.sync()).unwrap();

    fixture.insert(later, &pairs(6..8)).unwrap();
    fixture.engine.roll_back(undone.transaction, next(undone).statement, false);
    assert_eq!(futures::FutureExt::now_or_never(fixture.engine.prepare(covered.transaction)), Some(Ok(())));
    fixture.tasks.run(fixture.engine.prepare(undone.transaction)).unwrap();
    fixture.crash();
    [covered, undone]
        .iter()
        .for_each(|view| fixture.engine.commit(view.transaction, CommitNumber(fixture.tick())));
    assert_eq!(fixture.rows_now(), pairs(0..4));
}

#[test]
fn a_full_disk_fails_the_writer_and_leaves_no_file() {
    let mut fixture = Fixture::of_pairs();
    fixture.load(&pairs(0..100));
    let (before, view) = (fixture.files(""), fixture.begin());
    fixture.insert(view, &pairs(100..200)).unwrap();
    fixture.disk.capacity.set(fixture.disk.used_bytes() + 10);
    assert_eq!(fixture.insert(next(view), &pairs(200..300)).unwrap_err().state, SqlState::DISK_FULL);
    fixture.engine.abort(view.transaction);
    fixture.settle();
    assert_eq!(fixture.files(""), before);

    fixture.disk.capacity.set(0);
    fixture.crash();
    assert_eq!(fixture.rows_now(), pairs(0..100), "a segment starts, and is read, with no room at all");
    let view = fixture.begin();
    fixture.insert(view, &pairs(100..101)).unwrap();
    assert_eq!(
        fixture.tasks.run(fixture.engine.prepare(view.transaction)).unwrap_err().state,
        SqlState::DISK_FULL
    );
    fixture.engine.abort(view.transaction);
    fixture.disk.capacity.set(usize::MAX);
    fixture.load(&pairs(100..102));
    fixture.crash();
    assert_eq!(fixture.rows_now(), pairs(0..102));
}

#[test]
fn a_failed_sync_stops_the_engine_for_good() {
    let fixture = Fixture::of_pairs();
    let view = fixture.begin();
    fixture.insert(view, &pairs(0..1)).unwrap();
    fixture.disk.fails_syncs.set(true);
    assert_eq!(
        fixture.tasks.run(fixture.engine.prepare(view.transaction)).unwrap_err().state,
        SqlState::IO_ERROR
    );
    fixture.disk.fails_syncs.set(false);
    assert!(fixture.tasks.run(fixture.engine.sync()).is_err());
    assert!(fixture.insert(fixture.begin(), &pairs(1..2)).is_err());
}

fn copy_of(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Rc<SimulatedDisk> {
    let disk = SimulatedDisk::new(Dice::new(0));
    files.into_iter().for_each(|(name, bytes)| disk.put(&name, bytes));
    Rc::new(disk)
}

#[test]
fn a_damaged_byte_gives_an_error_and_never_a_wrong_row() {
    let fixture = Fixture::of_pairs();
    fixture.load(&pairs(0..20));
    fixture.load(&pairs(20..22));
    // Damage to the last frame cannot be told from a torn write, so the last one carries nothing of value.
    let spare = fixture.begin();
    fixture.insert(spare, &pairs(0..1)).unwrap();
    fixture.tasks.run(fixture.engine.sync()).unwrap();
    let (files, mut refusals) = (fixture.disk.contents(), 0);
    for (name, place) in
        files.iter().flat_map(|(name, bytes)| (0..bytes.len().min(400)).map(move |place| (name, place)))
    {
        let mut damaged = files.clone();
        damaged.get_mut(name).unwrap()[place] ^= 0x10;
        let read = Fixture::open(copy_of(damaged), &[Type::Int8, Type::Int4], SMALL)
            .and_then(|opened| opened.tasks.run(opened.read(spare, None)));
        match read {
            Ok(rows) => assert_eq!(
                rows.into_iter().map(|(_, row)| row).collect::<Vec<_>>(),
                pairs(0..22),
                "{name} at {place}"
            ),
            Err(error) => {
                assert_eq!(error.state, SqlState::DATA_CORRUPTED, "{name} at {place}");
                refusals += 1;
            }
        }
    }
    assert!(refusals > 200);
}

#[test]
fn a_lost_log_or_file_is_noticed() {
    let fixture = Fixture::of_pairs();
    fixture.load(&pairs(0..20));
    let without = |extension: &str| {
        let files = fixture.disk.contents().into_iter().filter(|(name, _)| !name.ends_with(extension));
        Fixture::open(copy_of(files), &[], SMALL)
            .map(|opened| opened.engine.lacks_files())
            .map_err(|error| error.state)
    };
    assert_eq!(
        [".none", ".columns", ".log"].map(without),
        [Ok(false), Ok(true), Err(SqlState::DATA_CORRUPTED)]
    );
}

struct WithMirror(Rc<SimulatedDisk>, Rc<SimulatedDisk>);

impl Disk for WithMirror {
    fn list(&self) -> Io<'_, Vec<(String, u64)>> {
        self.0.list()
    }

    fn read<'a>(&'a self, name: &'a str, offset: u64, length: usize) -> Io<'a, Vec<u8>> {
        self.0.read(name, offset, length)
    }

    fn write<'a>(&'a self, name: &'a str, offset: u64, bytes: Bytes) -> Io<'a, ()> {
        self.0.write(name, offset, bytes)
    }

    fn sync<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        self.0.sync(name)
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        self.0.remove(name)
    }

    fn read_other_copy<'a>(
        &'a self,
        name: &'a str,
        offset: u64,
        length: usize,
    ) -> LocalBoxFuture<'a, Option<Vec<u8>>> {
        Box::pin(async move { self.1.read(name, offset, length).await.ok() })
    }
}

#[test]
fn a_damaged_block_is_repaired_from_the_other_copy() {
    let mut fixture = Fixture::of_pairs();
    fixture.load(&pairs(0..100));
    let (name, mirror) = (&fixture.files(".columns")[0], copy_of(fixture.disk.contents()));
    let mut damaged = mirror.contents()[name].clone();
    damaged[5] ^= 1;
    fixture.disk.put(name, damaged);
    (fixture.tasks, fixture.engine) =
        start(Rc::new(WithMirror(fixture.disk.clone(), mirror.clone())), 2, SMALL).unwrap();
    assert_eq!(fixture.rows_now(), pairs(0..100));
    assert_eq!(fixture.disk.contents()[name], mirror.contents()[name]);
}

#[test]
fn a_cancelled_vacuum_leaves_no_file_behind() {
    for polls in 0..8 {
        let fixture = Fixture::of_pairs();
        fixture.load(&pairs(0..100));
        fixture.engine.drop_storage(STORAGE);
        fixture.tasks.run(fixture.engine.sync()).unwrap();
        let mut vacuum = Box::pin(fixture.engine.vacuum(STORAGE));
        (0..polls).find_map(|_| vacuum.as_mut().now_or_never());
        drop(vacuum);
        fixture.settle();
        assert_eq!(fixture.files(".columns"), [""; 0], "after {polls} polls");
    }
}
