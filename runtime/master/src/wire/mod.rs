//! Version 3 of PostgreSQL's protocol: a client's socket, and the messages in each direction.
//!
//! Every wait here may be dropped without losing or tearing a message, which is how statements are cancelled.

pub mod backend;
pub mod frontend;

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use damson_types::{Error, Result, SqlState};
use tokio::io::{AsyncRead, AsyncWrite};

/// The largest statement, parameter list or `COPY` message.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// Input is read, and output is sent, in pieces of about this size.
pub const CHUNK_BYTES: usize = 64 << 10;
const MIN_READ_BYTES: usize = 4 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub struct Client {
    socket: RefCell<Box<dyn Socket>>,
    input: RefCell<BytesMut>,
    output: RefCell<Vec<u8>>,
    /// How much of `output` has been written.
    sent: Cell<usize>,
}

/// Input that has not been read yet.
pub struct Arrived<'a>(Ref<'a, BytesMut>);

impl Arrived<'_> {
    /// The tag and body of each message that is whole.
    pub fn messages(&self) -> impl Iterator<Item = (u8, &[u8])> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let length = u32::from_be_bytes(*rest.get(1..)?.first_chunk()?) as usize;
            let message = rest.split_off(..1 + length)?;
            Some((message[0], message.get(5..)?))
        })
    }
}

impl Client {
    pub fn new(socket: Box<dyn Socket>) -> Client {
        Client {
            socket: RefCell::new(socket),
            input: RefCell::default(),
            output: RefCell::default(),
            sent: 0.into(),
        }
    }

    /// For starting TLS. Input that came early is refused: it would pass for encrypted.
    pub fn into_socket(self) -> Result<Box<dyn Socket>> {
        if !self.input.borrow().is_empty() {
            return Err(violation("received unencrypted data after SSL request"));
        }
        Ok(self.socket.into_inner())
    }

    /// Where to append whole messages.
    pub fn output(&self) -> RefMut<'_, Vec<u8>> {
        self.output.borrow_mut()
    }

    /// The body of one of the untagged messages that open a connection.
    pub async fn read_opening(&self, max_bytes: usize) -> Result<Bytes> {
        poll_fn(|cx| self.poll_frame(cx, 0, max_bytes)).await.map(|(_, body)| body)
    }

    /// A message's tag and body.
    pub async fn read(&self, max_bytes: usize) -> Result<(u8, Bytes)> {
        poll_fn(|cx| self.poll_frame(cx, 1, max_bytes)).await
    }

    /// The tag of the next message, if it has begun to arrive.
    pub fn next_tag(&self) -> Option<u8> {
        self.input.borrow().first().copied()
    }

    pub fn arrived(&self) -> Arrived<'_> {
        Arrived(self.input.borrow())
    }

    /// Drops messages that have arrived.
    pub fn skip(&self, count: usize) {
        let bytes = self.arrived().messages().take(count).map(|(_, body)| 5 + body.len()).sum();
        self.input.borrow_mut().advance(bytes);
    }

    pub async fn flush(&self) -> Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Waits for a slow client, so that output does not pile up.
    pub async fn flush_if_full(&self) -> Result<()> {
        if self.output.borrow().len() < CHUNK_BYTES { Ok(()) } else { self.flush().await }
    }

    pub fn poll_flush(&self, cx: &mut Context) -> Poll<Result<()>> {
        let (mut socket, mut output) = (self.socket.borrow_mut(), self.output.borrow_mut());
        while self.sent.get() < output.len() {
            match ready!(Pin::new(&mut *socket).poll_write(cx, &output[self.sent.get()..])) {
                Ok(written @ 1..) => self.sent.set(self.sent.get() + written),
                _ => return Poll::Ready(Err(gone())),
            }
        }
        output.clear();
        self.sent.set(0);
        Pin::new(&mut *socket).poll_flush(cx).map_err(|_| gone())
    }

    /// Sends what the socket takes at once, and closes it. Later output goes nowhere.
    pub fn hang_up(&self) {
        _ = self.poll_flush(&mut Context::from_waker(Waker::noop()));
        self.socket.replace(Box::new(tokio::io::empty()));
    }

    /// Gives back the memory that a large result needed.
    pub fn shrink(&self) {
        self.output.borrow_mut().shrink_to(2 * CHUNK_BYTES);
    }

    /// Ready once the client has hung up. It reads ahead to find that out, but only so far.
    pub fn poll_gone(&self, cx: &mut Context) -> Poll<Error> {
        while self.input.borrow().len() < CHUNK_BYTES {
            if let Err(error) = ready!(self.poll_fill(cx)) {
                return Poll::Ready(error);
            }
        }
        Poll::Pending
    }

    fn poll_frame(&self, cx: &mut Context, tag_bytes: usize, max_bytes: usize) -> Poll<Result<(u8, Bytes)>> {
        loop {
            if let Some(frame) = take_frame(&mut self.input.borrow_mut(), tag_bytes, max_bytes)? {
                return Poll::Ready(Ok(frame));
            }
            ready!(self.poll_fill(cx))?;
        }
    }

    /// The buffer grows with what has arrived, never with what a length field claims.
    fn poll_fill(&self, cx: &mut Context) -> Poll<Result<()>> {
        let (mut socket, mut input) = (self.socket.borrow_mut(), self.input.borrow_mut());
        if input.capacity() - input.len() < MIN_READ_BYTES {
            input.reserve(CHUNK_BYTES);
        }
        match ready!(tokio_util::io::poll_read_buf(Pin::new(&mut *socket), cx, &mut *input)) {
            Ok(1..) => Poll::Ready(Ok(())),
            _ => Poll::Ready(Err(gone())),
        }
    }
}

fn take_frame(input: &mut BytesMut, tag_bytes: usize, max_bytes: usize) -> Result<Option<(u8, Bytes)>> {
    let Some(mut length) = input.get(tag_bytes..tag_bytes + 4) else { return Ok(None) };
    let body_bytes =
        (length.get_u32() as usize).checked_sub(4).ok_or_else(|| violation("invalid message length"))?;
    if body_bytes > max_bytes {
        return Err(violation(format!("a message of {body_bytes} bytes is over the limit of {max_bytes}")));
    }
    if input.len() < tag_bytes + 4 + body_bytes {
        return Ok(None);
    }
    let tag = input[0];
    input.advance(tag_bytes + 4);
    let body = input.split_to(body_bytes).freeze();
    // What is left would keep the large buffer for as long as the session lasts.
    if body_bytes > 16 * CHUNK_BYTES {
        *input = BytesMut::from(&input[..]);
    }
    Ok(Some((tag, body)))
}

pub fn violation(message: impl Into<String>) -> Error {
    Error::new(SqlState::PROTOCOL_VIOLATION, message)
}

fn gone() -> Error {
    Error::new(SqlState::CONNECTION_FAILURE, "connection to client lost")
}
