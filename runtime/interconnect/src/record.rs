//! What the two ends of a stream say to each other, and its form on a link.

use bytes::{Buf, BufMut, Bytes};
use damson_types::Batch;
use damson_types::ids::{QueryId, SegmentId, SliceId};

use crate::Route;
use crate::frame::MAX_FRAME_BYTES;

const HEADER_BYTES: usize = 29;
const COPY_BYTES: usize = 4;

const DATA: u8 = 0;
const IS_FRAME: u8 = 1;
const IS_COMPRESSED: u8 = 2;
const FINISH: u8 = 4;
const ABANDONED: u8 = 5;
const LOST: u8 = 6;
const CREDIT: u8 = 7;
const STOP: u8 = 8;

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub route: Route,
    /// Further receivers on the same host, to which the first one passes the record.
    pub copies: Vec<Copy>,
    pub event: Event,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Copy {
    pub index: u16,
    pub to: SegmentId,
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    /// `cost` is the credit that it uses, in bytes.
    Data {
        payload: Payload,
        cost: u64,
    },
    End(End),
    /// From the receiver: data may be sent while the cost sent so far is below this.
    Credit(u64),
    /// From the receiver: it wants no more.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Finished,
    /// The sender was dropped before it finished.
    Abandoned,
    /// Some of the stream may have gone with a failed link.
    Lost,
}

#[derive(Clone, Debug)]
pub(crate) enum Payload {
    /// Only within a host.
    Batch(Batch),
    Encoded(Encoded),
}

#[derive(Clone, Debug)]
pub(crate) struct Encoded {
    pub bytes: Bytes,
    pub is_frame: bool,
    pub is_compressed: bool,
}

impl Record {
    pub fn new(route: Route, event: Event) -> Record {
        Record { route, copies: Vec::new(), event }
    }

    /// The header and the body.
    pub fn encode(&self) -> (Bytes, Bytes) {
        let (kind, number, body) = match &self.event {
            Event::Data { payload: Payload::Encoded(data), cost } => {
                let flags = u8::from(data.is_frame) * IS_FRAME + u8::from(data.is_compressed) * IS_COMPRESSED;
                (DATA | flags, *cost, data.bytes.clone())
            }
            Event::Data { payload: Payload::Batch(_), .. } => {
                unreachable!("senders encode what leaves the host")
            }
            Event::End(End::Finished) => (FINISH, 0, Bytes::new()),
            Event::End(End::Abandoned) => (ABANDONED, 0, Bytes::new()),
            Event::End(End::Lost) => (LOST, 0, Bytes::new()),
            Event::Credit(limit) => (CREDIT, *limit, Bytes::new()),
            Event::Stop => (STOP, 0, Bytes::new()),
        };
        let mut header = Vec::with_capacity(HEADER_BYTES + COPY_BYTES * self.copies.len());
        header.put_u16_le(self.copies.len() as u16);
        header.put_u32_le(body.len() as u32);
        header.put_u8(kind);
        header.put_u64_le(number);
        header.put_u64_le(self.route.query.0);
        [self.route.slice.0, self.route.from.0, self.route.to.0]
            .into_iter()
            .for_each(|id| header.put_u16_le(id));
        self.copies.iter().flat_map(|copy| [copy.index, copy.to.0]).for_each(|id| header.put_u16_le(id));
        (header.into(), body)
    }

    fn decode(mut header: &[u8], body: Vec<u8>) -> Result<Record, Malformed> {
        let copy_count = header.get_u16_le();
        header.advance(4);
        let (kind, number) = (header.get_u8(), header.get_u64_le());
        let route = Route {
            query: QueryId(header.get_u64_le()),
            slice: SliceId(header.get_u16_le()),
            from: SegmentId(header.get_u16_le()),
            to: SegmentId(header.get_u16_le()),
        };
        let copies =
            (0..copy_count).map(|_| Copy { index: header.get_u16_le(), to: SegmentId(header.get_u16_le()) });
        let event = match kind {
            DATA..FINISH => {
                let (is_frame, is_compressed) = (kind & IS_FRAME != 0, kind & IS_COMPRESSED != 0);
                let payload = Payload::Encoded(Encoded { bytes: body.into(), is_frame, is_compressed });
                Event::Data { payload, cost: number.min(u32::MAX.into()) }
            }
            FINISH => Event::End(End::Finished),
            ABANDONED => Event::End(End::Abandoned),
            LOST => Event::End(End::Lost),
            CREDIT => Event::Credit(number),
            STOP => Event::Stop,
            _ => return Err(Malformed),
        };
        Ok(Record { route, copies: copies.collect(), event })
    }
}

#[derive(Debug)]
pub(crate) struct Malformed;

/// Cuts a link's bytes into records. A body is copied once, into the buffer that its reader will borrow.
#[derive(Default)]
pub(crate) struct RecordReader {
    header: Vec<u8>,
    body: Vec<u8>,
}

impl RecordReader {
    pub fn read(&mut self, mut bytes: &[u8], deliver: &mut dyn FnMut(Record)) -> Result<(), Malformed> {
        while fill(&mut self.header, HEADER_BYTES, &mut bytes) {
            let mut sizes = &self.header[..];
            let header_bytes = HEADER_BYTES + COPY_BYTES * usize::from(sizes.get_u16_le());
            let body_bytes = sizes.get_u32_le() as usize;
            if body_bytes > MAX_FRAME_BYTES {
                return Err(Malformed);
            }
            if !fill(&mut self.header, header_bytes, &mut bytes)
                || !fill(&mut self.body, body_bytes, &mut bytes)
            {
                break;
            }
            deliver(Record::decode(&self.header, std::mem::take(&mut self.body))?);
            self.header.clear();
        }
        Ok(())
    }

    pub fn held_bytes(&self) -> usize {
        self.body.capacity()
    }
}

/// Moves bytes from `input` until `buffer` has `length`, and says whether it has.
fn fill(buffer: &mut Vec<u8>, length: usize, input: &mut &[u8]) -> bool {
    let missing = length.saturating_sub(buffer.len());
    let (taken, rest) = input.split_at(missing.min(input.len()));
    buffer.reserve_exact(missing);
    buffer.extend_from_slice(taken);
    *input = rest;
    taken.len() == missing
}
