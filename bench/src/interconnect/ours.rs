//! The interconnect, with each endpoint as a host of its own, so that nothing passes by reference.

use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use damson_interconnect::{Binding, Config, Endpoint, Host, Network, NodeId, Route};
use damson_reactor::{Driver, spawn_local, yield_if_needed};
use damson_types::Batch;
use damson_types::ids::{QueryId, SegmentId, SliceId};
use futures::future::try_join_all;

use super::race::{Course, Lane, Tally};

pub fn run(course: &Course) -> Result<(Duration, u64)> {
    let bindings: Vec<_> = bind(course.endpoints as u16)?.into_iter().map(Some).collect();
    let bindings = Mutex::new(bindings);
    course.race(Driver::detect(), async |lane: &Lane| {
        let take = |number: usize| {
            bindings.lock().expect("nothing panics here")[number].take().expect("it has one lane")
        };
        let endpoints = lane.endpoints().map(|number| take(number).start()).collect::<Result<Vec<_>, _>>()?;
        let batches: Rc<[Batch]> = course.batches.clone().into();
        lane.laps(async |lap| {
            let sends =
                endpoints.iter().map(|endpoint| spawn_local(send(course, lap, endpoint, batches.clone())));
            let reads = endpoints.iter().map(|endpoint| spawn_local(read(course, lap, endpoint)));
            Ok(futures::try_join!(try_join_all(sends), try_join_all(reads))?.1.into_iter().sum())
        })
        .await
    })
}

fn bind(endpoints: u16) -> Result<Vec<Binding>> {
    let secret = rand::random::<[u8; 32]>().to_vec();
    let config = |host: u16| Config {
        host,
        name: host.to_string(),
        secret: secret.clone(),
        incarnation: 1,
        force_udp: false,
    };
    let networks: Vec<_> = (0..endpoints).map(config).map(Network::new).collect();
    let bindings = networks.iter().map(|network| network.bind(0, (Ipv4Addr::LOCALHOST, 0).into()));
    let bindings = bindings.collect::<Result<Vec<_>, _>>()?;
    for (number, binding) in (0..endpoints).zip(&bindings) {
        let host = Host { name: number.to_string(), incarnation: 1, addresses: vec![binding.address()] };
        networks.iter().for_each(|network| network.set_host(number, host.clone()));
    }
    Ok(bindings)
}

fn node(endpoint: usize) -> NodeId {
    NodeId { host: endpoint as u16, index: 0 }
}

fn route(lap: usize, (from, to): (usize, usize)) -> Route {
    Route {
        query: QueryId(lap as u64),
        slice: SliceId(1),
        from: SegmentId(from as u16),
        to: SegmentId(to as u16),
    }
}

/// Deals batches to the endpoint's streams in turn, as a redistributing slice does.
fn send(
    course: &Course,
    lap: usize,
    endpoint: &Endpoint,
    batches: Rc<[Batch]>,
) -> impl Future<Output = Result<()>> + use<> {
    let streams = course.streams.iter().filter(|(from, _)| node(*from) == endpoint.id());
    let open = |&stream: &(usize, usize)| {
        (endpoint.sender(route(lap, stream), node(stream.1)), course.positions(lap, stream))
    };
    let mut streams: std::collections::VecDeque<_> = streams.map(open).collect();
    async move {
        while let Some((mut sender, mut positions)) = streams.pop_front() {
            let Some(position) = positions.next() else {
                sender.finish()?;
                continue;
            };
            sender.send(batches[position].clone()).await?;
            streams.push_back((sender, positions));
            yield_if_needed().await;
        }
        Ok(())
    }
}

fn read(course: &Course, lap: usize, endpoint: &Endpoint) -> impl Future<Output = Result<Tally>> + use<> {
    let streams = course.streams.iter().filter(|(_, to)| node(*to) == endpoint.id());
    let mut receiver =
        endpoint.receiver(&streams.map(|&stream| (route(lap, stream), node(stream.0))).collect::<Vec<_>>());
    async move {
        let mut rows = 0;
        while let Some(batch) = receiver.recv().await? {
            rows += batch.rows;
            yield_if_needed().await;
        }
        Ok(Tally { rows, bytes: receiver.bytes_received() })
    }
}
