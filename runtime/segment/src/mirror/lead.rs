//! The primary's part: one session for each round, in which it brings the mirror in sync and keeps it so.

use std::cell::Cell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use damson_control::message::{ReplicaState, Shipping};
use damson_reactor::{sleep, yield_if_needed};
use damson_types::Result;

use super::disk::{MirroredDisk, PIECE_BYTES};
use super::link::Link;
use super::wire::{Note, Request, fault, route};
use crate::directory::is_log;
use crate::replica::Replica;

/// The pause after a session that never reached sync doubles from the first of these to the second.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(10));

/// Must be called before the engine acknowledges anything.
pub fn lead(replica: Rc<Replica>, disk: Rc<MirroredDisk>) -> impl Future<Output = Result<Infallible>> {
    let opened = replica.segment();
    disk.promise.send_replace(opened.in_sync.then_some(opened.sync_round));
    async move {
        if opened.in_sync {
            // The copies may differ in what neither has acknowledged, and this primary has no session.
            replica.report(ReplicaState::Primary(Shipping::Broken { round: opened.sync_round }));
            replica.until(|segment| segment.sync_round != opened.sync_round).await;
        }
        let mut pause = Duration::ZERO;
        loop {
            let (round, was_in_sync) = (replica.segment().sync_round, Cell::new(false));
            disk.promise.send_replace(None);
            replica.report(ReplicaState::Primary(Shipping::Alone));
            tokio::select! {
                biased;
                _ = replica.until(|segment| segment.sync_round != round) => {}
                never = Round { replica: &replica, disk: &disk, round, was_in_sync: &was_in_sync }.attempt(pause) => match never {},
            }
            pause = match was_in_sync.get() {
                true => Duration::ZERO,
                false => (pause * 2).clamp(RETRY_PAUSES.0, RETRY_PAUSES.1),
            };
        }
    }
}

#[derive(Clone, Copy)]
struct Round<'a> {
    replica: &'a Replica,
    disk: &'a MirroredDisk,
    round: u64,
    was_in_sync: &'a Cell<bool>,
}

impl Round<'_> {
    async fn attempt(self, pause: Duration) -> Infallible {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        let Err(error) = self.session().await;
        tracing::warn!(segment = self.replica.id.0, %error, "lost the mirror");
        self.replica.report(ReplicaState::Primary(Shipping::Broken { round: self.round }));
        std::future::pending().await
    }

    async fn session(self) -> Result<Infallible> {
        let Round { replica, disk, round, was_in_sync } = self;
        let segment = replica.until(|segment| segment.mirror.as_ref().is_some_and(|mirror| mirror.up)).await;
        let node = segment.mirror.as_ref().expect("it is up").node();
        let (endpoint, route) = (&replica.core.endpoint, route(replica.id, &segment));
        let (sender, mut receiver) =
            (endpoint.sender(route, node), endpoint.receiver(&[(route.reversed(), node)]));
        let link = Rc::new(Link::default());
        let _attached = Detach(disk, &link);
        let conversation = async {
            let (Note::Holding(held), _) = Note::receive(&mut receiver).await? else {
                return Err(fault("spoke out of turn"));
            };
            let catch_up = async {
                self.resynchronise(&link, held.into_iter().collect()).await?;
                disk.promise.send_replace(Some(round));
                link.ask(Request::Seal).await.map_err(|_| fault("has ended the session"))?;
                was_in_sync.set(true);
                replica.report(ReplicaState::Primary(Shipping::InSync { round }));
                std::future::pending().await
            };
            tokio::select! {
                biased;
                failed = link.run(sender, receiver, replica.hang_limit() / 2) => failed,
                failed = catch_up => failed,
            }
        };
        // Once the mirror is in sync, only the master may end the wait for it.
        let gone = |now: &damson_control::topology::Segment| {
            !now.in_sync && !now.mirror.as_ref().is_some_and(|mirror| mirror.up && mirror.node() == node)
        };
        tokio::select! {
            biased;
            failed = conversation => failed,
            _ = replica.until(gone) => Err(fault("is down")),
        }
    }

    /// Attaches the link to the disk, and makes the mirror's files the same as these.
    async fn resynchronise(self, link: &Rc<Link>, mut held: HashMap<String, u64>) -> Result<()> {
        let directory = self.disk.directory()?;
        let order = self.disk.order.lock().await;
        let mut missing = directory.list().await?;
        missing.retain(|(name, size)| {
            let same = !is_log(name) && !directory.is_unsynced(name) && held.get(name) == Some(size);
            !same || held.remove(name).is_none()
        });
        link.post(&Note::Begin, &[]);
        held.into_keys().for_each(|name| link.post(&Note::Remove { name }, &[]));
        link.uncopied.replace(missing.iter().map(|(name, _)| name.clone()).collect());
        self.disk.link.replace(Some(link.clone()));
        drop(order);
        let (round, total_bytes, mut copied_bytes) =
            (self.round, missing.iter().map(|(_, size)| size).sum(), 0);
        for (name, size) in &missing {
            for offset in (0..*size).step_by(PIECE_BYTES) {
                let length = (size - offset).min(PIECE_BYTES as u64);
                self.replica.note(ReplicaState::Primary(Shipping::Resynchronising {
                    round,
                    copied_bytes,
                    total_bytes,
                }));
                self.copy_piece(link, name, offset, length as usize).await?;
                copied_bytes += length;
            }
            link.uncopied.borrow_mut().remove(name);
            // A file that is still being written is synced by its writer.
            if directory.size(name)?.is_some() && (is_log(name) || !directory.is_unsynced(name)) {
                drop(link.ask(Request::Sync { name: name.clone() }));
            }
        }
        Ok(())
    }

    async fn copy_piece(self, link: &Link, name: &str, offset: u64, length: usize) -> Result<()> {
        link.room().await;
        yield_if_needed().await;
        let _order = self.disk.order.lock().await;
        match self.disk.directory()?.read(name, offset, length).await {
            Ok(bytes) => link.post(&Note::Write { name: name.into(), offset }, &bytes),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        self.replica.resynchronised_bytes.update(|bytes| bytes + length as u64);
        Ok(())
    }
}

struct Detach<'a>(&'a MirroredDisk, &'a Link);

impl Drop for Detach<'_> {
    fn drop(&mut self) {
        self.0.link.take();
        self.1.close();
    }
}
