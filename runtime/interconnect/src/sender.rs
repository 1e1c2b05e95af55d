//! The sending end of a stream, or of the several streams of a broadcast.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use damson_types::{Batch, Error, Result, SqlState};

use crate::endpoint::Core;
use crate::frame::{self, MAX_FRAME_BYTES};
use crate::protocol::Lane;
use crate::record::{Copy, Encoded, End, Event, Payload, Record};
use crate::{Endpoint, NodeId, Route};

/// The least credit that a frame uses, which stands for the memory around it.
const MIN_COST: u64 = 256;
/// Larger batches cross the network in pieces, where they have the rows for it.
const SPLIT_BYTES: usize = 1 << 20;
/// A frame of this cost is sent at once, not when the task next waits.
pub(crate) const BULK_COST: u64 = 8 << 10;

/// Dropping it before `finish` fails its receivers.
pub struct Sender {
    endpoint: Endpoint,
    groups: Vec<Group>,
    bytes_sent: u64,
}

/// The receivers that one record reaches: one in this process, or all of those on another host.
struct Group {
    node: NodeId,
    route: Route,
    copies: Vec<Copy>,
    is_near: bool,
}

impl Group {
    fn routes(&self) -> impl Iterator<Item = Route> {
        std::iter::once(self.route).chain(self.copies.iter().map(|copy| Route { to: copy.to, ..self.route }))
    }

    fn post(&self, event: Event, sent: u64, core: &mut Core) {
        let lane = Lane::after(sent);
        core.post(self.node, Record { route: self.route, copies: self.copies.clone(), event }, lane);
    }
}

impl Sender {
    pub(crate) fn open(endpoint: Endpoint, targets: &[(Route, NodeId)]) -> Sender {
        let mut groups: Vec<Group> = Vec::new();
        let mut core = endpoint.core();
        core.read_mail();
        for &(route, node) in targets {
            core.streams.open_sender(route, node);
            let shares_record = |group: &&mut Group| {
                group.node.host == node.host
                    && node.host != core.id.host
                    && group.route == Route { to: group.route.to, ..route }
            };
            match groups.iter_mut().rev().find(shares_record) {
                Some(group) => group.copies.push(Copy { index: node.index, to: route.to }),
                None => groups.push(Group { node, route, copies: Vec::new(), is_near: core.is_near(node) }),
            }
        }
        core.check_peers(targets);
        core.send_later();
        drop(core);
        Sender { endpoint, groups, bytes_sent: 0 }
    }

    /// Waits for credit and sends. Returns `false` once no receiver wants more.
    pub async fn send(&mut self, batch: Batch) -> Result<bool> {
        let bytes = batch.bytes();
        if bytes <= SPLIT_BYTES || self.groups.iter().all(|group| group.is_near) {
            return self.send_frame(batch, bytes).await;
        }
        let pieces = bytes.div_ceil(SPLIT_BYTES / 2);
        for piece in batch.chunks(batch.rows.div_ceil(pieces)) {
            if !self.send_frame(piece, bytes / pieces).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn send_frame(&mut self, batch: Batch, bytes: usize) -> Result<bool> {
        if !poll_fn(|cx| self.poll_ready(cx)).await? {
            return Ok(false);
        }
        let frame =
            if self.groups.iter().all(|group| group.is_near) { None } else { Some(frame::encode(&batch)?) };
        let cost = bytes.max(frame.as_ref().map_or(0, Vec::len));
        let frame = frame.map(|frame| Encoded { bytes: frame.into(), is_frame: true, is_compressed: false });
        self.post(&Payload::Batch(batch), frame, cost);
        Ok(true)
    }

    /// Like `send`, for a message that `Receiver::recv_bytes` gets whole.
    pub async fn send_bytes(&mut self, bytes: Bytes) -> Result<bool> {
        if bytes.len() > MAX_FRAME_BYTES {
            return Err(Error::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                "a message is too large to send: the limit is 2 GB",
            ));
        }
        let wanted = poll_fn(|cx| self.poll_ready(cx)).await?;
        if wanted {
            let (cost, message) = (bytes.len(), Encoded { bytes, is_frame: false, is_compressed: false });
            self.post(&Payload::Encoded(message.clone()), Some(message), cost);
        }
        Ok(wanted)
    }

    /// Ready when the next frame need not wait, with whether any receiver wants it.
    fn poll_ready(&self, cx: &mut Context) -> Poll<Result<bool>> {
        let streams = &mut self.endpoint.core().streams;
        let mut wanted = false;
        for route in self.groups.iter().flat_map(Group::routes) {
            wanted |= ready!(streams.poll_credit(route, cx))?;
        }
        Poll::Ready(Ok(wanted))
    }

    fn post(&mut self, near: &Payload, far: Option<Encoded>, cost: usize) {
        let cost = MIN_COST.max(cost as u64);
        let core = &mut *self.endpoint.core();
        let is_slow = cost >= BULK_COST && self.groups.iter().any(|group| core.node.is_slow(group.node));
        let far = far.map(|plain| match is_slow.then(|| frame::compress(&plain.bytes)).flatten() {
            Some(bytes) => Encoded { bytes, is_compressed: true, ..plain },
            None => plain,
        });
        for group in &self.groups {
            if group.routes().all(|route| core.streams.is_stopped(route)) {
                continue;
            }
            let sent = group.routes().fold(0, |_, route| core.streams.charge(route, cost));
            let (payload, bytes) = match far.as_ref().filter(|_| !group.is_near) {
                Some(far) => (Payload::Encoded(far.clone()), far.bytes.len() as u64),
                None => (near.clone(), cost),
            };
            self.bytes_sent += bytes;
            group.post(Event::Data { payload, cost }, sent, core);
        }
        if cost >= BULK_COST {
            core.work_now(self.groups.iter().any(|group| !group.is_near));
        } else {
            core.send_later();
        }
    }

    /// As they crossed the network, or as they lie in memory for a receiver on this host.
    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    /// Ends the stream. If a link fails after this, it is the receiver that gets the error.
    pub fn finish(mut self) -> Result<()> {
        self.end(End::Finished)
    }

    fn end(&mut self, end: End) -> Result<()> {
        let core = &mut *self.endpoint.core();
        let mut outcome = Ok(());
        for group in self.groups.drain(..) {
            let closed: Vec<_> = group.routes().map(|route| core.streams.close_sender(route)).collect();
            match closed.into_iter().try_fold(0, |_, sent| sent) {
                Ok(sent) => group.post(Event::End(end), sent, core),
                Err(error) => {
                    let end =
                        if error.state == SqlState::CONNECTION_FAILURE { End::Lost } else { End::Abandoned };
                    group.post(Event::End(end), u64::MAX, core);
                    outcome = Err(error);
                }
            }
        }
        core.work_now(false);
        outcome
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        // Whoever drops a sender has its own reason, and needs no other.
        let _ = self.end(End::Abandoned);
    }
}
