//! Tests every path of a running cluster with real streams, for `damson doctor`.
//!
//! Every endpoint answers orders, which come as streams on a slice of their own: the first message is the order,
//! any others are ballast, and the reply is one message on the reversed route.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use damson_reactor::{allowed_cpus, io_uring_problem, yield_if_needed};
use damson_types::ids::QueryId;
use damson_types::{Error, Result};
use futures::FutureExt;
use futures::future::join_all;
use rand::RngExt;
use rustix::process::{Resource, getrlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Endpoint, NodeId, PathReport, Route, Stats};

/// How long ballast is sent along each path.
const BALLAST_TIME: Duration = Duration::from_millis(100);
const BALLAST_BYTES: usize = 64 << 10;

/// The outcome of a path from an endpoint that the master cannot reach.
pub const NOT_TESTED: &str = "not tested";

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub endpoints: Vec<EndpointFacts>,
    pub paths: Vec<PathFacts>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EndpointFacts {
    pub host: String,
    pub id: NodeId,
    pub driver: String,
    pub machine: MachineFacts,
    pub stats: Stats,
}

/// What the calling thread finds.
#[derive(Debug, Serialize, Deserialize)]
pub struct MachineFacts {
    pub io_uring_problem: Option<String>,
    /// `None` is no limit.
    pub memlock_bytes: Option<u64>,
    /// What a socket is granted, for receiving and for sending.
    pub socket_buffer_bytes: Option<(usize, usize)>,
    pub cpus: Vec<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PathFacts {
    pub from: String,
    pub to: String,
    /// `None` for the master, which is reached where its packets come from.
    pub address: Option<SocketAddr>,
    pub outcome: Result<Measurement, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Measurement {
    pub round_trip: Duration,
    pub mtu: usize,
    /// The share of this test's packets.
    pub loss: f64,
    pub bytes_per_second: f64,
}

#[derive(Serialize, Deserialize)]
enum Order {
    Describe,
    Measure(NodeId, Duration),
    Drain,
}

impl MachineFacts {
    pub fn here() -> MachineFacts {
        MachineFacts {
            io_uring_problem: io_uring_problem().map(Into::into),
            memlock_bytes: getrlimit(Resource::Memlock).current,
            socket_buffer_bytes: crate::driver::granted_buffers().ok(),
            cpus: allowed_cpus().unwrap_or_default(),
        }
    }
}

/// Runs the tests from the master's endpoint, and returns a `Report` as JSON.
pub async fn examine(master: &Endpoint) -> String {
    let network = master.network();
    let hosts = network.hosts();
    let node = |host: usize, index: usize| NodeId {
        host: hosts[host].0,
        index: (index % hosts[host].1.addresses.len()) as u16,
    };
    let nodes = |host: usize| (0..hosts[host].1.addresses.len()).map(move |index| node(host, index));
    let mut paths = Vec::new();
    // Each round has one path into and out of each host, so that no two share a cable.
    for shift in 1..hosts.len() {
        let others = |from: usize| {
            (0..).zip(nodes((from + shift) % hosts.len())).map(move |(turn, to)| (turn, node(from, turn), to))
        };
        paths.extend((0..hosts.len()).flat_map(others).map(|(turn, from, to)| ((shift, turn), from, to)));
    }
    let all: Vec<NodeId> = (0..hosts.len()).flat_map(nodes).collect();
    let both_ways = all.iter().flat_map(|&node| [(master.id(), node), (node, master.id())]);
    paths.extend((0..).zip(both_ways).map(|(turn, (from, to))| ((0, turn), from, to)));
    paths.sort();

    // Blocked paths take long to fail, so all are first tried at once.
    let described =
        join_all(all.iter().map(|&node| ask::<EndpointFacts>(master, node, Order::Describe, Duration::ZERO)));
    let tried = join_all(paths.iter().map(|&(_, from, to)| measure_from(master, from, to, Duration::ZERO)));
    let (described, tried) = futures::join!(described, tried);
    let mut report = Report { endpoints: vec![describe(master)], paths: Vec::new() };
    report.endpoints.extend(described.into_iter().flatten().map(|(facts, _)| facts));
    let paths: Vec<_> = paths.into_iter().zip(tried).collect();
    for round in paths.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
        let tests = round.iter().map(async |&((_, from, to), ref tried)| {
            let outcome = match tried {
                // The first run finds the path's MTU and speed, which costs packets of its own.
                Ok(_) => {
                    measure_from(master, from, to, BALLAST_TIME)
                        .then(|_| measure_from(master, from, to, BALLAST_TIME))
                        .await
                }
                Err(error) => Err(error.clone()),
            };
            let address = hosts
                .iter()
                .find(|(number, _)| *number == to.host)
                .map(|(_, host)| host.addresses[usize::from(to.index)]);
            PathFacts { from: network.name_of(from.host), to: network.name_of(to.host), address, outcome }
        });
        report.paths.extend(join_all(tests).await);
    }
    serde_json::to_string(&report).expect("a report is plain data")
}

fn describe(endpoint: &Endpoint) -> EndpointFacts {
    let (id, driver) = (endpoint.id(), endpoint.driver().into());
    EndpointFacts {
        host: endpoint.network().name_of(id.host),
        id,
        driver,
        machine: MachineFacts::here(),
        stats: endpoint.stats(),
    }
}

async fn measure_from(
    master: &Endpoint,
    from: NodeId,
    to: NodeId,
    time: Duration,
) -> Result<Measurement, String> {
    if from == master.id() {
        return measure(master, to, time).await;
    }
    let reply = ask(master, from, Order::Measure(to, time), Duration::ZERO).await;
    reply.map_err(|_| NOT_TESTED)?.0
}

async fn measure(endpoint: &Endpoint, to: NodeId, time: Duration) -> Result<Measurement, String> {
    let packets =
        |path: Option<PathReport>| path.map_or((0, 0), |path| (path.packets_sent, path.packets_lost));
    let (before, started) = (packets(endpoint.path(to)), Instant::now());
    let ((), bytes) = ask(endpoint, to, Order::Drain, time)
        .await
        .map_err(|error| error.detail.as_ref().unwrap_or(&error.message).clone())?;
    let path = endpoint.path(to).ok_or("the link was reset")?;
    let (sent, lost) =
        (path.packets_sent.saturating_sub(before.0), path.packets_lost.saturating_sub(before.1));
    let bytes_per_second = bytes as f64 / started.elapsed().as_secs_f64();
    Ok(Measurement {
        round_trip: path.round_trip,
        mtu: path.mtu,
        loss: lost as f64 / sent.max(1) as f64,
        bytes_per_second,
    })
}

/// Sends an order and then ballast for `time`. Returns the reply, and the bytes sent.
async fn ask<T: DeserializeOwned>(
    endpoint: &Endpoint,
    to: NodeId,
    order: Order,
    time: Duration,
) -> Result<(T, u64)> {
    let route = Route::order(QueryId(rand::random()));
    let (mut sender, mut replies) =
        (endpoint.sender(route, to), endpoint.receiver(&[(route.reversed(), to)]));
    sender.send_bytes(to_message(&order)).await?;
    let mut ballast = vec![0; if time.is_zero() { 0 } else { BALLAST_BYTES }];
    rand::rng().fill(&mut ballast[..]);
    let (ballast, started) = (Bytes::from(ballast), Instant::now());
    while started.elapsed() < time && sender.send_bytes(ballast.clone()).await? {
        yield_if_needed().await;
    }
    let bytes = sender.bytes_sent();
    sender.finish()?;
    Ok((from_message(replies.recv_bytes().await?)?, bytes))
}

/// Carries out the order that has begun to arrive on `route`. A failure is the asker's to report.
pub(crate) async fn obey(endpoint: Endpoint, route: Route, from: NodeId) -> Result<()> {
    let (mut orders, mut sender) =
        (endpoint.receiver(&[(route, from)]), endpoint.sender(route.reversed(), from));
    let order = from_message(orders.recv_bytes().await?)?;
    while orders.recv_bytes().await?.is_some() {}
    let reply = match order {
        Order::Describe => to_message(&describe(&endpoint)),
        Order::Measure(to, time) => to_message(&measure(&endpoint, to, time.min(BALLAST_TIME)).await),
        Order::Drain => to_message(&()),
    };
    sender.send_bytes(reply).await?;
    sender.finish()
}

fn to_message(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("orders and replies are plain data").into()
}

fn from_message<T: DeserializeOwned>(message: Option<Bytes>) -> Result<T> {
    serde_json::from_slice(&message.unwrap_or_default()).map_err(|error| Error::internal(error.to_string()))
}
