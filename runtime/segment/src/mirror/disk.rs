//! The engine's disk: the primary's directory and, during a session, the mirror's.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use damson_engine::{Disk, Io};
use damson_reactor::{timeout, yield_if_needed};
use futures::future::{LocalBoxFuture, join};
use tokio::sync::{Mutex, watch};

use super::link::Link;
use super::wire::{Note, Request};
use crate::directory::Directory;

/// Larger writes are shipped in pieces, so that the log's need not wait behind them.
pub const PIECE_BYTES: usize = 256 << 10;

const REPAIR_PATIENCE: Duration = Duration::from_secs(5);

pub struct MirroredDisk {
    /// `None` once it is closed.
    directory: RefCell<Option<Rc<Directory>>>,
    pub(super) link: RefCell<Option<Rc<Link>>>,
    /// The round in which the master may believe the mirror to be in sync, if there is one.
    pub(super) promise: watch::Sender<Option<u64>>,
    /// Held from touching a file to posting that, so that both copies see one order.
    pub(super) order: Mutex<()>,
}

impl MirroredDisk {
    pub fn new(directory: Directory) -> MirroredDisk {
        let directory = RefCell::new(Some(Rc::new(directory)));
        MirroredDisk {
            directory,
            link: RefCell::default(),
            promise: watch::Sender::new(None),
            order: Mutex::new(()),
        }
    }

    pub fn close(&self) {
        self.directory.take();
        self.link.take().into_iter().for_each(|link| link.close());
    }

    pub(super) fn directory(&self) -> io::Result<Rc<Directory>> {
        self.directory.borrow().clone().ok_or_else(|| io::Error::other("this copy is no longer the primary"))
    }

    fn link(&self) -> Option<Rc<Link>> {
        self.link.borrow().clone()
    }

    async fn write_piece(&self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if let Some(link) = self.link() {
            link.room().await;
        }
        let _order = self.order.lock().await;
        self.directory()?.write(name, offset, bytes).await?;
        self.link().into_iter().for_each(|link| link.post(&Note::Write { name: name.into(), offset }, bytes));
        Ok(())
    }

    async fn sync_both(&self, name: &str) -> io::Result<()> {
        let (directory, promise) = (self.directory()?, *self.promise.borrow());
        let link = self.link().filter(|link| !link.uncopied.borrow().contains(name));
        let answer = link.map(|link| link.ask(Request::Sync { name: name.into() }));
        let mirrored = async {
            let answered = match answer {
                Some(answer) if promise.is_some() => answer.await.is_ok(),
                _ => false,
            };
            if promise.is_some() && !answered {
                let _ = self.promise.subscribe().wait_for(|now| *now != promise).await;
            }
        };
        join(directory.sync(name), mirrored).await.0
    }
}

impl Disk for MirroredDisk {
    fn list(&self) -> Io<'_, Vec<(String, u64)>> {
        Box::pin(async { self.directory()?.list().await })
    }

    fn read<'a>(&'a self, name: &'a str, offset: u64, length: usize) -> Io<'a, Vec<u8>> {
        Box::pin(async move { self.directory()?.read(name, offset, length).await })
    }

    fn write<'a>(&'a self, name: &'a str, offset: u64, bytes: Bytes) -> Io<'a, ()> {
        Box::pin(async move {
            for start in (0..bytes.len().max(1)).step_by(PIECE_BYTES) {
                if start > 0 {
                    yield_if_needed().await;
                }
                self.write_piece(
                    name,
                    offset + start as u64,
                    &bytes[start..bytes.len().min(start + PIECE_BYTES)],
                )
                .await?;
            }
            Ok(())
        })
    }

    fn sync<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        Box::pin(self.sync_both(name))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        Box::pin(async move {
            let removed = self.directory()?.remove(name).await;
            let _order = self.order.lock().await;
            self.link().into_iter().for_each(|link| link.post(&Note::Remove { name: name.into() }, &[]));
            removed
        })
    }

    fn read_other_copy<'a>(
        &'a self,
        name: &'a str,
        offset: u64,
        length: usize,
    ) -> LocalBoxFuture<'a, Option<Vec<u8>>> {
        Box::pin(async move {
            let answer = self.link()?.ask(Request::Read { name: name.into(), offset, length: length as u64 });
            let bytes = timeout(REPAIR_PATIENCE, answer).await?.ok().filter(|bytes| bytes.len() == length)?;
            tracing::warn!(file = name, offset, length, "read a damaged block from the mirror");
            Some(bytes.into())
        })
    }

    fn read_ahead(&self, name: &str, offset: u64, length: usize) {
        self.directory().into_iter().for_each(|directory| directory.read_ahead(name, offset, length));
    }

    fn pause(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(yield_if_needed())
    }
}
