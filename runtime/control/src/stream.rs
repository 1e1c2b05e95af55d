//! A control stream: ordered messages over mutual TLS. The master opens one to each host, and one to each
//! segment's primary, all at the host's control port.
//!
//! Each end first sends a greeting in the clear. The master's names its target, so that the host can hand the
//! socket to that segment's core; both name the release, so that a mismatch is a clear error.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

use damson_types::ids::SegmentId;
use damson_types::{Error, Result, SqlState};
use futures::StreamExt;
use futures::future::{Either, select};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::Credentials;
use crate::config::Address;
use crate::keys::server_name;
use crate::message::{FromHost, FromSegment, Message, ToHost, ToSegment};
use crate::socket::Socket;

/// A larger message is refused by its sender.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// For connecting, greeting and the TLS handshake.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// A buffer that has grown past this is not reused.
const KEPT_BUFFER_BYTES: usize = 4 << 20;

const MAGIC: &[u8; 6] = b"DAMSON";
const RELEASE: &str = env!("CARGO_PKG_VERSION");
const GREETING_BYTES: usize = 32;
const WHOLE_HOST: u16 = u16::MAX;

/// TLS by itself reads 4 kB at a time, and writes 64 kB.
const READ_BYTES: usize = 128 << 10;
const WRITE_BYTES: usize = 512 << 10;

type Tls = TlsStream<BufReader<Socket>>;

pub type HostStream = Stream<ToHost, FromHost>;
pub type SegmentStream = Stream<ToSegment, FromSegment>;

/// Messages flow both ways only while `recv` is awaited, so one task should await it in a loop.
pub struct Stream<Out, In> {
    outbox: Outbox<Out>,
    reader: FramedRead<ReadHalf<Tls>, LengthDelimitedCodec>,
    writer: Writer,
    incoming: PhantomData<fn() -> In>,
}

impl<Out: Message, In: Message> Stream<Out, In> {
    fn new(mut tls: Tls) -> Self {
        match &mut tls {
            TlsStream::Client(tls) => tls.get_mut().1.set_buffer_limit(Some(WRITE_BYTES)),
            TlsStream::Server(tls) => tls.get_mut().1.set_buffer_limit(Some(WRITE_BYTES)),
        }
        let (read, half) = tokio::io::split(tls);
        let reader = LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_read(read);
        let queue = Arc::<Queue>::default();
        let writer = Writer { half, queue: queue.clone(), bytes: Vec::new(), written: 0 };
        Stream { outbox: Outbox { queue, outgoing: PhantomData }, reader, writer, incoming: PhantomData }
    }

    pub fn outbox(&self) -> &Outbox<Out> {
        &self.outbox
    }

    /// The next message. Those that have arrived are returned before anything is written, so their answers
    /// leave together. Dropping the future loses nothing. After an error the stream is of no use.
    pub async fn recv(&mut self) -> Result<In> {
        let writing = std::pin::pin!(self.writer.run());
        match select(self.reader.next(), writing).await {
            Either::Left((Some(frame), _)) => In::decode(&frame.map_err(broken)?),
            Either::Left((None, _)) => Err(broken(std::io::ErrorKind::UnexpectedEof.into())),
            Either::Right((error, _)) => Err(error),
        }
    }

    /// Writes what has been sent so far, before the stream is dropped.
    pub async fn flush(&mut self) -> Result<()> {
        self.writer.flush().await.map_err(broken)
    }
}

/// The sending end of a stream. It is not bounded: each kind of message is, by a window or by the number of
/// sessions.
pub struct Outbox<M> {
    queue: Arc<Queue>,
    outgoing: PhantomData<fn(M)>,
}

impl<M> Clone for Outbox<M> {
    fn clone(&self) -> Self {
        Outbox { queue: self.queue.clone(), outgoing: PhantomData }
    }
}

impl<M: Message> Outbox<M> {
    /// Never waits. A message that cannot be encoded breaks the stream: use `try_send` for one that may be large.
    pub fn send(&self, message: &M) {
        if let Err(error) = self.try_send(message) {
            self.queue.change(|queued| queued.failure = Some(error));
        }
    }

    /// Fails only for a message that is too large. One sent to a stream that has ended is dropped.
    pub fn try_send(&self, message: &M) -> Result<()> {
        let bytes = message.encode()?;
        if bytes.len() > MAX_MESSAGE_BYTES {
            let message =
                format!("a message of {} bytes is past the limit of {MAX_MESSAGE_BYTES}", bytes.len());
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        self.queue.change(|queued| {
            queued.bytes.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
            queued.bytes.extend_from_slice(&bytes);
        });
        Ok(())
    }

    pub fn is_closed(&self) -> bool {
        self.queue.lock().failure.is_some()
    }
}

#[derive(Default)]
struct Queue(Mutex<Queued>);

#[derive(Default)]
struct Queued {
    bytes: Vec<u8>,
    failure: Option<Error>,
    writer: Option<Waker>,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, Queued> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Queued)) {
        let mut queued = self.lock();
        if queued.failure.is_none() {
            change(&mut queued);
        }
        let writer = queued.writer.take();
        drop(queued);
        writer.into_iter().for_each(Waker::wake);
    }
}

struct Writer {
    half: WriteHalf<Tls>,
    queue: Arc<Queue>,
    bytes: Vec<u8>,
    written: usize,
}

impl Writer {
    async fn run(&mut self) -> Error {
        loop {
            if let Err(error) = self.flush().await {
                return broken(error);
            }
            let more = poll_fn(|cx| {
                let mut queued = self.queue.lock();
                if queued.failure.is_some() || !queued.bytes.is_empty() {
                    return Poll::Ready(queued.failure.clone());
                }
                queued.writer = Some(cx.waker().clone());
                Poll::Pending
            });
            if let Some(failure) = more.await {
                return failure;
            }
        }
    }

    async fn flush(&mut self) -> std::io::Result<()> {
        loop {
            while self.written < self.bytes.len() {
                self.written += self.half.write(&self.bytes[self.written..]).await?;
            }
            self.written = 0;
            self.bytes.clear();
            self.bytes.shrink_to(KEPT_BUFFER_BYTES);
            std::mem::swap(&mut self.bytes, &mut self.queue.lock().bytes);
            if self.bytes.is_empty() {
                return self.half.flush().await;
            }
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let failure = Some(broken(std::io::ErrorKind::UnexpectedEof.into()));
        *self.queue.lock() = Queued { failure, ..Queued::default() };
    }
}

/// The master's means of opening streams.
#[derive(Clone)]
pub struct Connector(TlsConnector);

impl Connector {
    pub fn new(credentials: &Credentials) -> Result<Connector> {
        Ok(Connector(credentials.client_config()?.into()))
    }

    pub async fn host(&self, name: &str, address: &Address) -> Result<HostStream> {
        self.connect(name, address, WHOLE_HOST).await.map(Stream::new)
    }

    pub async fn segment(&self, host: &str, address: &Address, segment: SegmentId) -> Result<SegmentStream> {
        self.connect(host, address, segment.0).await.map(Stream::new)
    }

    async fn connect(&self, host: &str, address: &Address, target: u16) -> Result<Tls> {
        let open = async {
            let mut socket = Socket::connect(address).await.map_err(broken)?;
            greet(&mut socket, target).await?;
            let refused = |error| broken(error).hint("It may be another host, or belong to another cluster.");
            Ok(self
                .0
                .connect(server_name(host), BufReader::with_capacity(READ_BYTES, socket))
                .await
                .map_err(refused)?
                .into())
        };
        let silent = |_| Err(broken(std::io::ErrorKind::TimedOut.into()));
        tokio::time::timeout(HANDSHAKE_TIMEOUT, open).await.unwrap_or_else(silent)
    }
}

/// A host's means of taking streams. The caller applies `HANDSHAKE_TIMEOUT`.
#[derive(Clone)]
pub struct Acceptor(TlsAcceptor);

impl Acceptor {
    pub fn new(credentials: &Credentials) -> Result<Acceptor> {
        Ok(Acceptor(credentials.server_config()?.into()))
    }

    /// The segment that a caller, not yet authenticated, wants. `None` is the host itself.
    pub async fn target(socket: &mut Socket) -> Result<Option<SegmentId>> {
        let target = greet(socket, WHOLE_HOST).await?;
        Ok((target != WHOLE_HOST).then_some(SegmentId(target)))
    }

    /// Follows `target`, on any thread.
    pub async fn accept<Out: Message, In: Message>(&self, socket: Socket) -> Result<Stream<Out, In>> {
        Ok(Stream::new(
            self.0.accept(BufReader::with_capacity(READ_BYTES, socket)).await.map_err(broken)?.into(),
        ))
    }
}

/// Exchanges the magic, a target and the release, padded with zeros. Returns the other end's target.
async fn greet(socket: &mut Socket, target: u16) -> Result<u16> {
    let mut ours = [MAGIC, &target.to_be_bytes()[..], RELEASE.as_bytes()].concat();
    ours.resize(GREETING_BYTES, 0);
    let mut theirs = [0; GREETING_BYTES];
    socket.write_all(&ours).await.map_err(broken)?;
    socket.read_exact(&mut theirs).await.map_err(broken)?;
    let refuse = |message: String| Err(Error::new(SqlState::PROTOCOL_VIOLATION, message));
    if !theirs.starts_with(MAGIC) {
        return refuse("the other end is not a Damson master or host".into());
    }
    if theirs[8..] != ours[8..] {
        let release = theirs[8..].split(|&byte| byte == 0).next().unwrap_or_default().escape_ascii();
        return refuse(format!(
            "the other end runs Damson {release}, and this one {RELEASE}; they must be the same"
        ));
    }
    Ok(u16::from_be_bytes([theirs[6], theirs[7]]))
}

fn broken(error: std::io::Error) -> Error {
    let closed = error.kind() == std::io::ErrorKind::UnexpectedEof;
    let message = if closed { "the connection was closed".into() } else { error.to_string() };
    Error::new(SqlState::CONNECTION_FAILURE, message)
}

#[cfg(test)]
mod tests {
    use damson_types::copy::{CopyChunk, LineEnd};
    use damson_types::ids::QueryId;

    use super::*;
    use crate::Authority;

    /// Sends a large and a small message to a host, which acknowledges each.
    async fn exchange(caller: Credentials, host: Credentials) -> Result<Vec<u64>> {
        let listener = crate::socket::Listener::bind(([127, 0, 0, 1], 0).into()).await?;
        let address = Address::loopback(listener.address()?.port());
        let serve = async {
            let mut socket = listener.accept().await?.0;
            assert_eq!(Acceptor::target(&mut socket).await?, Some(SegmentId(7)));
            let mut stream = Acceptor::new(&host)?.accept::<FromSegment, ToSegment>(socket).await?;
            while let ToSegment::CopyData { chunk, .. } = stream.recv().await? {
                stream.outbox().send(&FromSegment::CopyTaken(QueryId(chunk.data.len() as u64)));
            }
            Ok::<_, Error>(())
        };
        let call = async {
            let mut stream = Connector::new(&caller)?.segment("sdw1", &address, SegmentId(7)).await?;
            for length in [1 << 20, 3] {
                let chunk = CopyChunk { first_line: 1, line_end: LineEnd::Lf, data: vec![1; length] };
                stream.outbox().send(&ToSegment::CopyData { query: QueryId(1), chunk });
            }
            let mut lengths = Vec::new();
            while lengths.len() < 2 {
                let FromSegment::CopyTaken(query) = stream.recv().await? else { panic!("another message") };
                lengths.push(query.0);
            }
            Ok(lengths)
        };
        tokio::join!(serve, call).1
    }

    #[tokio::test]
    async fn only_a_cluster_s_own_master_and_host_can_talk() {
        let (ours, theirs) = (Authority::generate().unwrap(), Authority::generate().unwrap());
        let keys = |authority: &Authority, name| authority.issue(name).unwrap();
        assert_eq!(exchange(keys(&ours, "master"), keys(&ours, "sdw1")).await.unwrap(), [1 << 20, 3]);
        assert!(exchange(keys(&theirs, "master"), keys(&ours, "sdw1")).await.is_err());
        assert!(exchange(keys(&ours, "sdw2"), keys(&ours, "sdw1")).await.is_err());
        assert!(exchange(keys(&ours, "master"), keys(&ours, "sdw2")).await.is_err());
    }
}
