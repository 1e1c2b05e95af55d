//! The ends of one query's motions on one segment, or on the master.
//!
//! Rows cross the interconnect. But the first rows that a segment sends to the master ride its control stream, so
//! a small result arrives with the report of its query, and no interconnect stream is ever opened for it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use damson_executor::{Flow, Pending, Reader, Writer};
use damson_interconnect::{Endpoint, NodeId, Receiver, Route, Sender, frame};
use damson_plan::sliced::Output;
use damson_types::ids::{QueryId, SegmentId, SliceId};
use damson_types::{Batch, Error, Result};
use futures::future::ready;

use crate::message::{FromSegment, Motion, MotionStep};
use crate::peers::MASTER_NODE;
use crate::stream::Outbox;
use crate::topology::Topology;
use crate::{Gangs, Members};

/// The most that one sender puts on the control stream, which has no credit.
const INLINE_BYTES: usize = 32 << 10;

pub enum Place {
    /// `enough` sends `ToSegment::Enough` for this query.
    Master {
        enough: Box<dyn Fn(SegmentId, SliceId)>,
    },
    Segment {
        id: SegmentId,
        outbox: Outbox<FromSegment>,
    },
}

pub struct Motions {
    query: QueryId,
    gangs: Gangs,
    topology: Rc<Topology>,
    endpoint: Endpoint,
    place: Place,
    /// Indexed by the sending slice.
    motions: Vec<MotionState>,
}

#[derive(Default)]
struct MotionState {
    /// What this end receives from: one for each sender or, between segments, maybe one for all.
    inputs: RefCell<Vec<Input>>,
    closed: Cell<bool>,
    /// On a sender: the master has said `Enough`.
    unwanted: Cell<bool>,
}

#[derive(Default)]
struct Input {
    frames: VecDeque<Vec<u8>>,
    rest: Rest,
    reader: Option<Waker>,
}

/// Where rows come from after the frames at hand.
#[derive(Default)]
enum Rest {
    #[default]
    ControlStream,
    Interconnect(Receiver),
    Nowhere,
}

impl Drop for Motions {
    fn drop(&mut self) {
        self.endpoint.leave_query(self.query);
    }
}

impl Motions {
    pub fn new(
        query: QueryId,
        gangs: Gangs,
        topology: Rc<Topology>,
        endpoint: Endpoint,
        place: Place,
    ) -> Motions {
        let motions = (0..gangs.slice_count()).map(|_| MotionState::default()).collect();
        endpoint.enter_query(query);
        Motions { query, gangs, topology, endpoint, place, motions }
    }

    pub fn gangs(&self) -> &Gangs {
        &self.gangs
    }

    /// `Environment::receive`.
    pub fn receive(&self, slice: SliceId, per_sender: bool) -> Result<Vec<Box<dyn Reader + '_>>> {
        let state = self.state(slice);
        if self.rides_control_stream(slice) {
            self.await_senders(slice);
        } else {
            let routes = self.routes_from(slice);
            let receivers = match per_sender {
                true => self.endpoint.receivers(&routes),
                false => vec![self.endpoint.receiver(&routes)],
            };
            let input = |receiver| Input { rest: Rest::Interconnect(receiver), ..Input::default() };
            state.inputs.replace(receivers.into_iter().map(input).collect());
        }
        let reader = |open: VecDeque<usize>| Box::new(MotionReader { state, open }) as Box<dyn Reader>;
        let inputs = 0..state.inputs.borrow().len();
        Ok(if per_sender {
            inputs.map(|at| reader([at].into())).collect()
        } else {
            vec![reader(inputs.collect())]
        })
    }

    /// `Environment::close_motion`.
    pub fn close(&self, slice: SliceId) {
        let state = self.state(slice);
        if state.closed.get() {
            return;
        }
        if self.rides_control_stream(slice) {
            self.await_senders(slice);
        }
        state.closed.set(true);
        let inputs = state.inputs.take();
        if inputs.is_empty() {
            drop(self.endpoint.receiver(&self.routes_from(slice)));
        }
        for (input, sender) in inputs.into_iter().zip(self.gangs.members(slice).iter()) {
            if let (Rest::ControlStream, Place::Master { enough }, Some(sender)) =
                (input.rest, &self.place, sender)
            {
                enough(sender, slice);
            }
        }
    }

    /// Closes each motion that `reader` receives. Call it when that slice has ended.
    pub fn close_inputs_of(&self, reader: SliceId) {
        self.gangs.inputs_of(reader).for_each(|slice| self.close(slice));
    }

    /// `Environment::send`, for any output but the client. A broadcast has one writer for all its receivers.
    pub fn send(&self, slice: SliceId, output: &Output) -> Result<Vec<Box<dyn Writer + '_>>> {
        let receivers = self.gangs.receivers(slice);
        let receivers =
            receivers.ok_or_else(|| Error::internal(format!("no slice receives from slice {slice}")))?;
        if self.rides_control_stream(slice) {
            return Ok(vec![Box::new(ToMaster { motions: self, slice, inline_bytes: 0, overflow: None })]);
        }
        let routes = receivers
            .iter()
            .map(|receiver| (self.route(slice, self.member(), receiver), self.node(receiver)));
        let writer = |sender| Box::new(StreamWriter(Some(sender))) as Box<dyn Writer>;
        Ok(match output {
            Output::Broadcast => vec![writer(self.endpoint.broadcast(&routes.collect::<Vec<_>>()))],
            _ => routes.map(|(route, node)| writer(self.endpoint.sender(route, node))).collect(),
        })
    }

    /// On the master: takes a `FromSegment::Motion`.
    pub fn deliver(&self, sender: SegmentId, Motion { slice, step, .. }: Motion) {
        let place = match self.gangs.members(slice) {
            Members::All(_) => usize::from(sender.0),
            _ => 0,
        };
        let open =
            || self.endpoint.receiver(&[(self.route(slice, Some(sender), None), self.node(Some(sender)))]);
        self.await_senders(slice);
        match (self.state(slice).inputs.borrow_mut().get_mut(place), step) {
            (None, MotionStep::Overflow) => drop(open()),
            (None, _) => {}
            (Some(input), step) => {
                match step {
                    MotionStep::Rows(frame) => input.frames.push_back(frame),
                    MotionStep::Overflow => input.rest = Rest::Interconnect(open()),
                    MotionStep::End => input.rest = Rest::Nowhere,
                }
                input.reader.take().into_iter().for_each(Waker::wake);
            }
        }
    }

    /// On a segment: takes a `ToSegment::Enough`.
    pub fn on_enough(&self, slice: SliceId) {
        self.state(slice).unwanted.set(true);
    }

    /// Drops whatever is in flight, after a failure or a cancel.
    pub fn abandon(&self) {
        self.endpoint.forget_query(self.query);
    }

    fn state(&self, slice: SliceId) -> &MotionState {
        &self.motions[usize::from(slice.0)]
    }

    fn rides_control_stream(&self, slice: SliceId) -> bool {
        self.gangs.receivers(slice) == Some(Members::Master) && self.gangs.members(slice) != Members::Master
    }

    fn await_senders(&self, slice: SliceId) {
        let state = self.state(slice);
        if !state.closed.get() {
            state.inputs.borrow_mut().resize_with(self.gangs.members(slice).iter().len(), Input::default);
        }
    }

    fn member(&self) -> Option<SegmentId> {
        match self.place {
            Place::Master { .. } => None,
            Place::Segment { id, .. } => Some(id),
        }
    }

    fn node(&self, member: Option<SegmentId>) -> NodeId {
        member.map_or(MASTER_NODE, |segment| self.topology.segment(segment).primary.node())
    }

    fn route(&self, slice: SliceId, from: Option<SegmentId>, to: Option<SegmentId>) -> Route {
        Route {
            query: self.query,
            slice,
            from: from.unwrap_or(Route::MASTER),
            to: to.unwrap_or(Route::MASTER),
        }
    }

    fn routes_from(&self, slice: SliceId) -> Vec<(Route, NodeId)> {
        let senders = self.gangs.members(slice).iter();
        senders.map(|sender| (self.route(slice, sender, self.member()), self.node(sender))).collect()
    }

    fn post(&self, slice: SliceId, step: MotionStep) {
        if let Place::Segment { outbox, .. } = &self.place {
            outbox.send(&FromSegment::Motion(Motion { query: self.query, slice, step }));
        }
    }
}

impl Input {
    fn poll_next(&mut self, cx: &mut Context) -> Poll<Result<Option<Batch>>> {
        if let Some(bytes) = self.frames.pop_front() {
            return Poll::Ready(frame::decode(bytes.into()).map(Some));
        }
        match &mut self.rest {
            Rest::Nowhere => Poll::Ready(Ok(None)),
            Rest::Interconnect(receiver) => receiver.poll_recv(cx),
            Rest::ControlStream => {
                self.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

struct MotionReader<'a> {
    state: &'a MotionState,
    /// The inputs that have not ended, in the order of their next turns.
    open: VecDeque<usize>,
}

impl Reader for MotionReader<'_> {
    fn next(&mut self) -> Pending<'_, Option<Batch>> {
        Box::pin(poll_fn(|cx| {
            let mut inputs = self.state.inputs.borrow_mut();
            for _ in 0..self.open.len() {
                let at = self.open[0];
                match inputs.get_mut(at).map_or(Poll::Ready(Ok(None)), |input| input.poll_next(cx)) {
                    Poll::Ready(Ok(None)) => drop(self.open.pop_front()),
                    Poll::Pending => self.open.rotate_left(1),
                    ready => {
                        self.open.rotate_left(1);
                        return ready;
                    }
                }
            }
            if self.open.is_empty() { Poll::Ready(Ok(None)) } else { Poll::Pending }
        }))
    }
}

struct StreamWriter(Option<Sender>);

impl Writer for StreamWriter {
    fn send(&mut self, batch: Batch) -> Pending<'_, Flow> {
        Box::pin(async {
            let sender = self.0.as_mut().expect("nothing is sent after the end");
            Ok(if sender.send(batch).await? { Flow::More } else { Flow::Enough })
        })
    }

    fn finish(&mut self) -> Pending<'_, ()> {
        Box::pin(ready(self.0.take().map_or(Ok(()), Sender::finish)))
    }
}

struct ToMaster<'a> {
    motions: &'a Motions,
    slice: SliceId,
    inline_bytes: usize,
    overflow: Option<StreamWriter>,
}

impl Writer for ToMaster<'_> {
    fn send(&mut self, batch: Batch) -> Pending<'_, Flow> {
        let (motions, slice) = (self.motions, self.slice);
        if self.overflow.is_none() {
            if motions.state(slice).unwanted.get() {
                return Box::pin(ready(Ok(Flow::Enough)));
            }
            if self.inline_bytes + batch.bytes() <= INLINE_BYTES {
                return Box::pin(ready(frame::encode(&batch).map(|bytes| {
                    self.inline_bytes += bytes.len();
                    motions.post(slice, MotionStep::Rows(bytes));
                    Flow::More
                })));
            }
            motions.post(slice, MotionStep::Overflow);
        }
        let open = || motions.endpoint.sender(motions.route(slice, motions.member(), None), MASTER_NODE);
        self.overflow.get_or_insert_with(|| StreamWriter(Some(open()))).send(batch)
    }

    fn finish(&mut self) -> Pending<'_, ()> {
        match &mut self.overflow {
            Some(writer) => writer.finish(),
            None => {
                self.motions.post(self.slice, MotionStep::End);
                Box::pin(ready(Ok(())))
            }
        }
    }
}
