//! The mirror's part: it stores what its primary sends, and knows nothing of what the files mean.

use std::convert::Infallible;

use bytes::Bytes;
use damson_control::message::ReplicaState;
use damson_control::topology::Segment;
use damson_reactor::yield_if_needed;
use damson_types::Result;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::wire::{Note, Request, fault, route};
use crate::directory::Directory;
use crate::replica::Replica;

/// Syncs and reads under way at once. Past this, the mirror stops reading and the primary waits.
const MAX_REQUESTS: usize = 32;

pub async fn follow(replica: &Replica, directory: Directory) -> Result<Infallible> {
    loop {
        replica.report(ReplicaState::Mirror { whole: directory.is_whole() && !replica.suspect.get() });
        // A copy that is recorded as in sync must stay as it is.
        let segment = replica.until(|segment| !segment.in_sync && segment.primary.up).await;
        let session = async {
            let Err(error) = session(replica, &directory, &segment).await;
            tracing::info!(segment = replica.id.0, %error, "the session with the primary has ended");
            directory.discard_parts().await?;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            _ = replica.until(|now| now.sync_round != segment.sync_round) => {}
            failed = session => return failed,
        }
    }
}

async fn session(replica: &Replica, directory: &Directory, segment: &Segment) -> Result<Infallible> {
    let (endpoint, route, node) =
        (&replica.core.endpoint, route(replica.id, segment), segment.primary.node());
    let (mut sender, mut receiver) =
        (endpoint.sender(route.reversed(), node), endpoint.receiver(&[(route, node)]));
    directory.discard_parts().await?;
    // No file has this size, so a copy that has failed is sent everything.
    let mut held = directory.list().await?;
    if replica.suspect.get() {
        held.iter_mut().for_each(|(_, size)| *size = u64::MAX);
    }
    sender.send_bytes(Note::Holding(held).encode(&[])).await?;
    let mut requests = FuturesUnordered::<LocalBoxFuture<Result<Bytes>>>::new();
    loop {
        yield_if_needed().await;
        let (note, bytes) = tokio::select! {
            biased;
            Some(answer) = requests.next() => {
                sender.send_bytes(answer?).await?;
                continue;
            }
            received = Note::receive(&mut receiver), if requests.len() < MAX_REQUESTS => received?,
        };
        match note {
            Note::Begin => {
                directory.set_whole(false).await?;
                replica.report(ReplicaState::Mirror { whole: false });
            }
            Note::Write { name, offset } => directory.write(&name, offset, &bytes).await?,
            Note::Remove { name } => directory.remove(&name).await?,
            Note::Ask { ticket, request: Request::Sync { name } } => {
                let synced = directory.sync(&name);
                requests.push(async move { Ok(synced.await.map(|()| answer(ticket, &[]))?) }.boxed_local());
            }
            Note::Ask { ticket, request: Request::Read { name, offset, length } } => {
                let read =
                    async move { directory.read(&name, offset, length as usize).await.unwrap_or_default() };
                requests.push(read.map(move |bytes| Result::Ok(answer(ticket, &bytes))).boxed_local());
            }
            Note::Ask { ticket, request: Request::Seal } => {
                while let Some(answer) = requests.try_next().await? {
                    sender.send_bytes(answer).await?;
                }
                directory.set_whole(true).await?;
                replica.suspect.set(false);
                replica.report(ReplicaState::Mirror { whole: true });
                sender.send_bytes(answer(ticket, &[])).await?;
            }
            Note::Holding(_) | Note::Answer { .. } => return Err(fault("spoke out of turn")),
        }
    }
}

fn answer(ticket: u64, bytes: &[u8]) -> Bytes {
    Note::Answer { ticket }.encode(bytes)
}
