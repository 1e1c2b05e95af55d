//! A directory in memory that keeps no more than `Disk` promises.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{Error, ErrorKind};

use bytes::Bytes;
use futures::future::LocalBoxFuture;

use super::{Dice, yield_now};
use crate::{Disk, Io};

/// Far smaller than a real one, so that short records are torn too.
const SECTOR_BYTES: usize = 32;

#[derive(Clone)]
pub struct SimulatedDisk {
    dice: Dice,
    files: RefCell<BTreeMap<String, File>>,
    /// Their removal is not yet durable.
    removed: RefCell<Vec<(String, File)>>,
    /// Writes that would take the total past this many bytes stop there.
    pub capacity: Cell<usize>,
    pub fails_syncs: Cell<bool>,
    /// The bytes that it was asked to read ahead.
    pub hinted_bytes: Cell<usize>,
}

#[derive(Clone, Default)]
struct File {
    bytes: Vec<u8>,
    /// `None` until the first sync, when even the name may be lost.
    durable: Option<Vec<u8>>,
}

impl SimulatedDisk {
    pub fn new(dice: Dice) -> SimulatedDisk {
        let (files, removed, fails_syncs, hinted_bytes) = Default::default();
        SimulatedDisk { dice, files, removed, capacity: Cell::new(usize::MAX), fails_syncs, hinted_bytes }
    }

    pub fn used_bytes(&self) -> usize {
        self.files.borrow().values().map(|file| file.bytes.len()).sum()
    }

    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        self.files.borrow().iter().map(|(name, file)| (name.clone(), file.bytes.clone())).collect()
    }

    /// Sets a file's bytes durably, behind the engine's back.
    pub fn put(&self, name: &str, bytes: Vec<u8>) {
        self.files.borrow_mut().insert(name.into(), File { durable: Some(bytes.clone()), bytes });
    }

    /// Each sector that was written but not synced is kept or lost, and some removed files come back.
    pub fn lose_power(&self) {
        let mut files = self.files.borrow_mut();
        files.extend(self.removed.take().into_iter().filter(|_| self.dice.one_in(2)));
        files.retain(|_, file| file.durable.is_some() || self.dice.one_in(2));
        for file in files.values_mut().filter(|file| file.durable.as_ref() != Some(&file.bytes)) {
            let mut old = file.durable.take().unwrap_or_default();
            if self.dice.one_in(3) {
                file.bytes.truncate(old.len() + self.dice.below(file.bytes.len() - old.len() + 1));
            }
            old.resize(file.bytes.len(), 0);
            let odds = [1, 2, 20, usize::MAX][self.dice.below(4)];
            for (new, old) in file.bytes.chunks_mut(SECTOR_BYTES).zip(old.chunks(SECTOR_BYTES)) {
                if new != old && self.dice.one_in(odds) {
                    new.copy_from_slice(old);
                }
            }
            file.durable = Some(file.bytes.clone());
        }
    }
}

impl Disk for SimulatedDisk {
    fn list(&self) -> Io<'_, Vec<(String, u64)>> {
        Box::pin(async {
            Ok(self
                .files
                .borrow()
                .iter()
                .map(|(name, file)| (name.clone(), file.bytes.len() as u64))
                .collect())
        })
    }

    fn read<'a>(&'a self, name: &'a str, offset: u64, length: usize) -> Io<'a, Vec<u8>> {
        Box::pin(async move {
            yield_now().await;
            let files = self.files.borrow();
            let bytes = &files.get(name).ok_or(ErrorKind::NotFound)?.bytes;
            Ok(bytes.get(offset as usize..offset as usize + length).ok_or(ErrorKind::UnexpectedEof)?.to_vec())
        })
    }

    fn write<'a>(&'a self, name: &'a str, offset: u64, bytes: Bytes) -> Io<'a, ()> {
        Box::pin(async move {
            yield_now().await;
            let room = self.capacity.get().saturating_sub(self.used_bytes());
            let mut files = self.files.borrow_mut();
            let (file, start) = (&mut files.entry(name.into()).or_default().bytes, offset as usize);
            let end = (start + bytes.len()).min(file.len().saturating_add(room));
            if end > start {
                file.extend_from_slice(&vec![0; end.saturating_sub(file.len())]);
                file[start..end].copy_from_slice(&bytes[..end - start]);
            }
            if end == start + bytes.len() { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
        })
    }

    fn sync<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        Box::pin(async move {
            let written = self.files.borrow().get(name).ok_or(ErrorKind::NotFound)?.bytes.clone();
            yield_now().await;
            if self.fails_syncs.get() {
                return Err(Error::other("the simulated disk failed"));
            }
            self.files.borrow_mut().entry(name.into()).and_modify(|file| file.durable = Some(written));
            yield_now().await;
            Ok(())
        })
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        /// Older removals have reached the disk.
        const UNDURABLE_REMOVALS: usize = 8;
        Box::pin(async move {
            yield_now().await;
            let mut removed = self.removed.borrow_mut();
            removed.extend(self.files.borrow_mut().remove_entry(name));
            if removed.len() > UNDURABLE_REMOVALS {
                removed.remove(self.dice.below(UNDURABLE_REMOVALS));
            }
            Ok(())
        })
    }

    fn read_ahead(&self, _: &str, _: u64, length: usize) {
        self.hinted_bytes.update(|bytes| bytes + length);
    }

    fn pause(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(yield_now())
    }
}
