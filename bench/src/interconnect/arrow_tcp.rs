//! The peer: an Arrow IPC stream on a TCP connection for each pair, on tokio, with TLS 1.3 or without.
//!
//! It has the interconnect's cipher and library, sends each dictionary once, and decodes without a copy.

use std::io::IoSlice;
use std::net::{Ipv4Addr, TcpListener};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamEncoder;
use bytes::BufMut;
use damson_reactor::{Driver, spawn_local};
use futures::future::try_join_all;
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::race::{Course, Lane, Tally};

type Writer = (Box<dyn AsyncWrite + Unpin>, StreamEncoder);
type Reader = (Box<dyn AsyncRead + Unpin>, StreamDecoder);

pub fn run(course: &Course, with_tls: bool) -> Result<(Duration, u64)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let connect = |_| {
        anyhow::Ok([std::net::TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0].map(Some))
    };
    let sockets = Mutex::new(course.streams.iter().map(connect).collect::<Result<Vec<_>>>()?);
    let take = |stream: usize, end: usize| {
        let socket =
            sockets.lock().expect("nothing panics here")[stream][end].take().expect("it has one lane");
        socket
            .set_nodelay(true)
            .and_then(|()| socket.set_nonblocking(true))
            .and_then(|()| TcpStream::from_std(socket))
    };
    let tls = with_tls.then(tls).transpose()?;
    let named = |batch: &damson_types::Batch| {
        RecordBatch::try_from_iter_with_nullable(
            (0..).zip(&batch.columns).map(|(n, column)| (format!("c{n}"), column.clone(), false)),
        )
    };
    let batches = course.batches.iter().map(named).collect::<Result<Vec<_>, _>>()?;
    course.race(Driver::Portable, async |lane: &Lane| {
        let sent: Vec<usize> =
            (0..course.streams.len()).filter(|&at| lane.has(course.streams[at].0)).collect();
        let read: Vec<usize> =
            (0..course.streams.len()).filter(|&at| lane.has(course.streams[at].1)).collect();
        let writers = try_join_all(sent.iter().map(async |&at| {
            let socket: Box<dyn AsyncWrite + Unpin> = match &tls {
                Some((connector, _)) => {
                    Box::new(connector.connect("localhost".try_into()?, take(at, 0)?).await?)
                }
                None => Box::new(take(at, 0)?),
            };
            anyhow::Ok((socket, StreamEncoder::try_new(&batches[0].schema())?))
        }));
        let readers = try_join_all(read.iter().map(async |&at| {
            let socket: Box<dyn AsyncRead + Unpin> = match &tls {
                // rustls would read 4 kB at a time.
                Some((_, acceptor)) => {
                    Box::new(acceptor.accept(BufReader::with_capacity(64 << 10, take(at, 1)?)).await?)
                }
                None => Box::new(take(at, 1)?),
            };
            anyhow::Ok((socket, StreamDecoder::new()))
        }));
        let (mut writers, mut readers) = futures::try_join!(writers, readers)?;
        let batches: Rc<[RecordBatch]> = batches.clone().into();
        lane.laps(async |lap| {
            let positions = |at: &usize| course.positions(lap, course.streams[*at]);
            let sends = writers
                .drain(..)
                .zip(&sent)
                .map(|(writer, at)| spawn_local(send(writer, batches.clone(), positions(at))));
            let reads = readers
                .drain(..)
                .zip(&read)
                .map(|(reader, at)| spawn_local(receive(reader, positions(at).count())));
            let (sends, reads) = futures::try_join!(try_join_all(sends), try_join_all(reads))?;
            let tallies: Vec<Tally>;
            (writers, (readers, tallies)) = (sends, reads.into_iter().unzip());
            Ok(tallies.into_iter().sum())
        })
        .await
    })
}

fn tls() -> Result<(TlsConnector, TlsAcceptor)> {
    let cipher_suites = vec![rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    #[expect(deprecated, reason = "the interconnect uses ring too")]
    let provider = Arc::new(CryptoProvider { cipher_suites, ..rustls::crypto::ring::default_provider() });
    let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone())?;
    let client = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    let server =
        ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&rustls::version::TLS13])?;
    let key = identity.signing_key.serialize_der().try_into().map_err(anyhow::Error::msg)?;
    let server = server.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key)?;
    Ok((Arc::new(client.with_root_certificates(roots).with_no_client_auth()).into(), Arc::new(server).into()))
}

/// Each batch has its length in front, so that the reader can take it in one buffer.
async fn send(
    mut writer: Writer,
    batches: Rc<[RecordBatch]>,
    positions: impl Iterator<Item = usize>,
) -> Result<Writer> {
    for position in positions {
        let buffers = writer.1.encode(&batches[position])?;
        let length = (buffers.iter().map(|buffer| buffer.len() as u32).sum::<u32>()).to_be_bytes();
        let mut pieces: Vec<_> =
            [&length[..]].into_iter().chain(buffers.iter().map(Buffer::as_slice)).map(IoSlice::new).collect();
        let mut left = &mut pieces[..];
        while !left.is_empty() {
            let written = writer.0.write_vectored(left).await?;
            IoSlice::advance_slices(&mut left, written);
        }
    }
    writer.0.flush().await?;
    Ok(writer)
}

async fn receive(mut reader: Reader, batches: usize) -> Result<(Reader, Tally)> {
    let mut tally = Tally::default();
    for _ in 0..batches {
        let length = reader.0.read_u32().await? as usize;
        let mut message = Vec::with_capacity(length).limit(length);
        while message.has_remaining_mut() {
            ensure!(reader.0.read_buf(&mut message).await? > 0, "a connection ended early");
        }
        let mut message = Buffer::from_vec(message.into_inner());
        while let Some(batch) = reader.1.decode(&mut message)? {
            tally.rows += batch.num_rows();
        }
        tally.bytes += length as u64;
    }
    Ok((reader, tally))
}
