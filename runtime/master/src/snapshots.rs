//! The snapshots in use, and the clean-up of what none of them can read.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::rc::Rc;

use damson_catalog::{Definition, Object, Stored};
use damson_control::message::ToSegment;
use damson_types::ids::{CommitNumber, IndexId, StorageId};

use crate::Master;
use crate::moves::Moves;

type Pins = Rc<RefCell<BTreeMap<CommitNumber, usize>>>;

#[derive(Default)]
pub struct Snapshots {
    pins: Pins,
    pub moves: Moves,
    /// What each commit made unreachable, oldest first.
    retired: RefCell<VecDeque<(CommitNumber, Vec<Stored>)>>,
}

/// Segments keep the row versions that it sees until it is dropped.
pub struct Snapshot {
    pub number: CommitNumber,
    pins: Pins,
}

impl Snapshot {
    fn pin(number: CommitNumber, pins: &Pins) -> Snapshot {
        *pins.borrow_mut().entry(number).or_default() += 1;
        Snapshot { number, pins: pins.clone() }
    }
}

impl Clone for Snapshot {
    fn clone(&self) -> Snapshot {
        Snapshot::pin(self.number, &self.pins)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let mut pins = self.pins.borrow_mut();
        if *pins.entry(self.number).and_modify(|count| *count -= 1).or_default() == 0 {
            pins.remove(&self.number);
        }
    }
}

/// What an object keeps outside the catalog. Segments find an index by its own id, so its table is left out.
pub fn storage_of(object: &Object) -> Option<Stored> {
    match &object.definition {
        Definition::Table(table) if table.is_stored() => Some(Stored::Table(table.storage)),
        Definition::Index(index) => Some(Stored::Index(StorageId::default(), index.storage?)),
        Definition::Sequence(sequence) => Some(Stored::Counter(sequence.counter)),
        _ => None,
    }
}

impl Master {
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::pin(self.commits.newest(), &self.snapshots.pins)
    }

    /// No snapshot older than this is in use.
    pub fn horizon(&self) -> CommitNumber {
        self.snapshots.pins.borrow().keys().next().copied().unwrap_or_else(|| self.commits.newest())
    }

    /// Deletes what the newest commit dropped, once no snapshot from before it is left.
    pub fn retire(&self, unused: Vec<Stored>) {
        if !unused.is_empty() {
            self.snapshots.retired.borrow_mut().push_back((self.commits.newest(), unused));
        }
    }

    pub fn collect_garbage(&self) {
        let horizon = self.horizon();
        self.snapshots.moves.forget_until(horizon);
        while let Some((_, unused)) =
            self.snapshots.retired.borrow_mut().pop_front_if(|(at, _)| *at <= horizon)
        {
            self.discard(&unused);
        }
    }

    /// Deletes now. A segment that misses this is told when it returns, by `garbage_among`.
    pub fn discard(&self, unused: &[Stored]) {
        let (mut storages, mut indexes) = (vec![], vec![]);
        for stored in unused {
            match *stored {
                Stored::Table(storage) => storages.push(storage),
                Stored::Index(_, index) => indexes.push(index),
                Stored::Counter(counter) => self.sequences.remove(counter),
            }
        }
        storages.iter().for_each(|&storage| self.statistics.forget(storage));
        if !storages.is_empty() || !indexes.is_empty() {
            self.cluster.send_to_all(&ToSegment::Drop { storages, indexes });
        }
    }

    /// Drops those of a segment's storages and indexes that no catalog, old or uncommitted, names.
    pub fn garbage_among(&self, mut storages: Vec<StorageId>, mut indexes: Vec<IndexId>) -> ToSegment {
        let (mut live_storages, mut live_indexes) = (HashSet::new(), HashSet::new());
        let mut keep = |stored: Stored| match stored {
            Stored::Table(storage) => drop(live_storages.insert(storage)),
            Stored::Index(_, index) => drop(live_indexes.insert(index)),
            Stored::Counter(_) => {}
        };
        self.catalog().stored().for_each(&mut keep);
        self.snapshots.retired.borrow().iter().flat_map(|(_, unused)| unused).copied().for_each(&mut keep);
        let pending = self.sessions().into_iter().flat_map(|session| session.uncommitted_objects());
        pending.filter_map(|object| storage_of(&object)).for_each(&mut keep);
        storages.retain(|storage| !live_storages.contains(storage));
        indexes.retain(|index| !live_indexes.contains(index));
        ToSegment::Drop { storages, indexes }
    }

    /// Those of temporary and uncommitted sequences, after a crash.
    pub fn drop_unknown_counters(&self) {
        let live: HashSet<_> = self.catalog().stored().collect();
        let counters = self.sequences.ids().into_iter().map(Stored::Counter);
        self.discard(&counters.filter(|counter| !live.contains(counter)).collect::<Vec<_>>());
    }
}
