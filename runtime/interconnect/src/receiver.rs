//! The receiving end of one or more streams.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use damson_types::{Batch, Error, Result};

use crate::record::{Encoded, Payload};
use crate::sender::BULK_COST;
use crate::streams::ReaderId;
use crate::{Endpoint, NodeId, Route, frame};

/// Dropping it stops its senders. Dropping one of its futures loses nothing.
pub struct Receiver {
    endpoint: Endpoint,
    id: ReaderId,
    sources: Vec<(Route, NodeId)>,
    all_near: bool,
    bytes_received: u64,
}

impl Receiver {
    pub(crate) fn open(endpoint: Endpoint, sources: &[(Route, NodeId)], sharing: usize) -> Receiver {
        let mut core = endpoint.core();
        core.read_mail();
        let id = core.streams.open_reader(sources, sharing);
        core.check_peers(sources);
        core.work_now(false);
        let all_near = sources.iter().all(|(_, peer)| core.is_near(*peer));
        drop(core);
        Receiver { endpoint, id, sources: sources.to_vec(), all_near, bytes_received: 0 }
    }

    /// `None` once every sender has finished.
    pub async fn recv(&mut self) -> Result<Option<Batch>> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    pub fn poll_recv(&mut self, cx: &mut Context) -> Poll<Result<Option<Batch>>> {
        Poll::Ready(match ready!(self.poll_payload(cx))? {
            Some(Payload::Batch(batch)) => Ok(Some(batch)),
            Some(Payload::Encoded(data)) if data.is_frame => frame::decode(plain(data)?).map(Some),
            Some(_) => Err(Error::internal("bytes arrived on a stream of batches")),
            None => Ok(None),
        })
    }

    pub async fn recv_bytes(&mut self) -> Result<Option<Bytes>> {
        match poll_fn(|cx| self.poll_payload(cx)).await? {
            Some(Payload::Encoded(data)) if !data.is_frame => plain(data).map(Some),
            Some(_) => Err(Error::internal("a batch arrived on a stream of bytes")),
            None => Ok(None),
        }
    }

    fn poll_payload(&mut self, cx: &mut Context) -> Poll<Result<Option<Payload>>> {
        let mut core = self.endpoint.core();
        let Some(item) = ready!(core.streams.poll_read(self.id, cx))? else { return Poll::Ready(Ok(None)) };
        if item.cost >= BULK_COST && !core.streams.outbox.is_empty() {
            core.work_now(!self.all_near);
        } else {
            core.send_later();
        }
        self.bytes_received += match &item.payload {
            Payload::Batch(_) => item.cost,
            Payload::Encoded(data) => data.bytes.len() as u64,
        };
        Poll::Ready(Ok(Some(item.payload)))
    }

    /// As they crossed the network, or as they lie in memory for a sender on this host.
    pub fn bytes_received(&self) -> u64 {
        self.bytes_received
    }
}

fn plain(data: Encoded) -> Result<Bytes> {
    if data.is_compressed { frame::decompress(&data.bytes) } else { Ok(data.bytes) }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let mut core = self.endpoint.core();
        core.streams.close_reader(self.id, &self.sources);
        core.send_later();
    }
}
