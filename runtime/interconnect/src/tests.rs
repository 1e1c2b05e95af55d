//! Real endpoints on loopback, on both drivers.

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use bytes::Bytes;
use damson_reactor::{Driver, block_on, sleep, spawn_core, timeout};
use damson_types::ids::{QueryId, SegmentId, SliceId};
use damson_types::{Batch, Result, SqlState, column};
use futures::future::join_all;
use futures::join;

use crate::*;

const MASTER: u16 = NodeId::MASTER_HOST;

fn on_each_driver(test: impl AsyncFn()) {
    for driver in [Driver::detect(), Driver::Portable] {
        block_on(driver, timeout(Duration::from_secs(60), test())).unwrap().expect("the test hangs");
    }
}

/// A process, with its endpoints all on this thread.
struct Process {
    network: Network,
    host: Host,
    endpoints: Vec<Endpoint>,
}

fn config(host: u16, incarnation: u64) -> Config {
    Config { host, name: format!("host{host}"), secret: vec![7; 32], incarnation, force_udp: false }
}

impl Process {
    fn new(host: u16, endpoints: u16) -> Process {
        Process::with(config(host, 1), endpoints, "127.0.0.1:0")
    }

    fn with(config: Config, endpoints: u16, listen: &str) -> Process {
        let network = Network::new(config.clone());
        let bindings: Vec<_> =
            (0..endpoints).map(|index| network.bind(index, listen.parse().unwrap()).unwrap()).collect();
        let addresses = bindings.iter().map(Binding::address).filter(|_| config.host != MASTER).collect();
        let endpoints = bindings.into_iter().map(|binding| binding.start().unwrap()).collect();
        Process {
            network,
            host: Host { name: config.name, incarnation: config.incarnation, addresses },
            endpoints,
        }
    }

    fn meet(&self, other: &Process) {
        self.network.set_host(other.endpoints[0].id().host, other.host.clone());
        other.network.set_host(self.endpoints[0].id().host, self.host.clone());
    }
}

fn pair() -> (Process, Process) {
    let (a, b) = (Process::new(0, 1), Process::new(1, 1));
    a.meet(&b);
    (a, b)
}

fn route(query: u64, to: u16) -> Route {
    Route { query: QueryId(query), slice: SliceId(1), from: SegmentId(0), to: SegmentId(to) }
}

/// Batch number `position` of a stream, which does not narrow.
fn numbers(position: i64) -> Batch {
    let values = (0..4096).map(|row: i64| (position * 4096 + row).wrapping_mul(0x1234_5678_9abc_def1));
    Batch::new(vec![column::primitive::<Int64Type>(values.collect::<Vec<_>>(), None)], 4096)
}

async fn send_all(mut sender: Sender, batches: i64) -> Result<u64> {
    for position in 0..batches {
        if !sender.send(numbers(position)).await? {
            break;
        }
    }
    let bytes = sender.bytes_sent();
    sender.finish().map(|()| bytes)
}

async fn read_all(mut receiver: Receiver) -> Result<i64> {
    let mut position = 0;
    while let Some(batch) = receiver.recv().await? {
        assert!(batch.columns[0].as_primitive::<Int64Type>() == numbers(position).columns[0].as_primitive());
        position += 1;
    }
    Ok(position)
}

async fn transfer(from: &Endpoint, to: &Endpoint, query: u64, batches: i64) {
    let (sender, receiver) =
        (from.sender(route(query, 1), to.id()), to.receiver(&[(route(query, 1), from.id())]));
    let (sent, read) = join!(send_all(sender, batches), read_all(receiver));
    assert_eq!(sent.and(read), Ok(batches));
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(2)).await;
    }
}

#[test]
fn batches_cross_hosts_in_large_packets() {
    on_each_driver(async || {
        let (a, b) = pair();
        transfer(&a.endpoints[0], &b.endpoints[0], 1, 150).await;
        assert_eq!(a.endpoints[0].driver(), Driver::current().name());
        assert!(a.endpoints[0].path(b.endpoints[0].id()).unwrap().mtu >= 9000);
        until(|| a.endpoints[0].usage() == (0, 0) && b.endpoints[0].usage() == (0, 0)).await;
    });
}

#[test]
fn cores_of_a_host_send_no_packets_unless_forced() {
    on_each_driver(async || {
        for force_udp in [false, true] {
            let host = Process::with(Config { force_udp, ..config(0, 1) }, 2, "127.0.0.1:0");
            transfer(&host.endpoints[0], &host.endpoints[1], 1, 80).await;
            transfer(&host.endpoints[1], &host.endpoints[1], 2, 80).await;
            assert_eq!(host.endpoints[0].stats().packets_sent > 0, force_udp);
        }
    });
}

#[test]
fn cores_on_their_own_threads_wake_each_other() {
    on_each_driver(async || {
        let host = Process::new(0, 1);
        let (binding, here) =
            (host.network.bind(1, "127.0.0.1:0".parse().unwrap()).unwrap(), host.endpoints[0].id());
        let read = async move || {
            let receiver = binding.start().unwrap().receiver(&[(route(1, 1), here)]);
            assert_eq!(read_all(receiver).await, Ok(200));
        };
        let core = spawn_core("reader", None, read).unwrap();
        send_all(host.endpoints[0].sender(route(1, 1), NodeId { host: 0, index: 1 }), 200).await.unwrap();
        until(|| core.is_finished()).await;
        core.join().unwrap();
    });
}

#[test]
fn a_small_stream_is_one_packet_and_need_not_wait_for_its_receiver() {
    on_each_driver(async || {
        let (a, b) = pair();
        let (from, to) = (&a.endpoints[0], &b.endpoints[0]);
        transfer(from, to, 1, 0).await;
        let mut packets = Vec::new();
        // A resend or a keep-alive may fall within some of the tries.
        for query in 2..12 {
            until(|| from.usage() == (0, 0)).await;
            let before = from.stats().packets_sent;
            let mut sender = from.sender(route(query, 1), to.id());
            sender.send_bytes(Bytes::from_static(b"one row")).await.unwrap();
            sender.finish().unwrap();
            while to.usage().0 == 0 {
                damson_reactor::yield_now().await;
            }
            let mut receiver = to.receiver(&[(route(query, 1), from.id())]);
            assert_eq!(receiver.recv_bytes().await.unwrap().unwrap(), "one row");
            assert_eq!(receiver.recv_bytes().await, Ok(None));
            packets.push(from.stats().packets_sent - before);
        }
        assert!(packets.contains(&1), "{packets:?}");
    });
}

#[test]
fn a_broadcast_crosses_to_a_host_once_and_outlives_a_receiver() {
    on_each_driver(async || {
        let (a, b) = (Process::new(0, 1), Process::new(1, 3));
        a.meet(&b);
        let from = &a.endpoints[0];
        let all: Vec<&Endpoint> = b.endpoints.iter().chain([from]).collect();
        let targets: Vec<_> = (0..).zip(&all).map(|(to, endpoint)| (route(1, to), endpoint.id())).collect();
        let mut receivers: Vec<_> =
            all.iter().zip(&targets).map(|(to, (route, _))| to.receiver(&[(*route, from.id())])).collect();
        receivers.remove(0);
        let (sent, read) =
            join!(send_all(from.broadcast(&targets), 80), join_all(receivers.into_iter().map(read_all)));
        assert_eq!((sent.map(drop), read), (Ok(()), vec![Ok(80); 3]));
        assert!(from.stats().bytes_sent < 80 * 4096 * 8 * 3 / 2);
        until(|| all.iter().all(|endpoint| endpoint.usage().0 == 0)).await;
    });
}

#[test]
fn a_dropped_end_stops_or_fails_the_other() {
    on_each_driver(async || {
        let (a, b) = pair();
        let (from, to) = (&a.endpoints[0], &b.endpoints[0]);
        drop(to.receiver(&[(route(1, 1), from.id())]));
        sleep(Duration::from_millis(10)).await;
        send_all(from.sender(route(1, 1), to.id()), i64::MAX).await.unwrap();

        drop(from.sender(route(2, 1), to.id()));
        assert_eq!(
            read_all(to.receiver(&[(route(2, 1), from.id())])).await.unwrap_err().state,
            SqlState::QUERY_CANCELED
        );

        let forget = async {
            until(|| to.usage().1 > 0).await;
            to.forget_query(QueryId(3));
        };
        join!(send_all(from.sender(route(3, 1), to.id()), i64::MAX), forget).0.unwrap();
        until(|| from.usage() == (0, 0) && to.usage() == (0, 0)).await;
    });
}

#[test]
fn a_host_that_goes_down_or_restarts_fails_its_streams_and_then_works() {
    on_each_driver(async || {
        let (a, b) = pair();
        let (here, there) = (&a.endpoints[0], b.endpoints[0].id());
        transfer(here, &b.endpoints[0], 1, 1).await;
        let waiting = here.receiver(&[(route(2, 0), there)]);
        let restarted = Process::with(config(1, 2), 1, "127.0.0.1:0");
        a.meet(&restarted);
        assert_eq!(read_all(waiting).await.unwrap_err().state, SqlState::CONNECTION_FAILURE);
        transfer(here, &restarted.endpoints[0], 3, 5).await;

        a.network.host_down(1);
        assert!(send_all(here.sender(route(4, 1), there), 1).await.unwrap_err().message.contains("host1"));
        a.meet(&restarted);
        until(|| here.path(there).is_some()).await;
        transfer(&restarted.endpoints[0], here, 5, 5).await;
    });
}

#[test]
fn the_master_works_behind_a_lossy_nat_that_forgets_it() {
    on_each_driver(async || {
        let (master, mut host) = (Process::new(MASTER, 1), Process::new(0, 1));
        let relay = Relay::start("127.0.0.1:0".parse().unwrap(), host.host.addresses[0]).unwrap();
        relay.set_faults(0.05, 1272);
        host.host.addresses[0] = relay.address();
        master.meet(&host);
        for query in 0..2 {
            transfer(&host.endpoints[0], &master.endpoints[0], query, 20).await;
            relay.rebind();
        }
        assert!(host.endpoints[0].stats().packets_lost > 0);
    });
}

#[test]
fn a_host_answers_from_the_address_that_was_called() {
    on_each_driver(async || {
        for listen in ["0.0.0.0:0", "[::]:0"] {
            let (master, mut host) = (Process::new(MASTER, 1), Process::with(config(0, 1), 1, listen));
            let called = SocketAddr::from(([127, 0, 0, 9], host.host.addresses[0].port()));
            let relay = Relay::start("127.0.0.1:0".parse().unwrap(), called).unwrap();
            host.host.addresses[0] = relay.address();
            master.meet(&host);
            transfer(&host.endpoints[0], &master.endpoints[0], 1, 5).await;
        }
    });
}

#[test]
fn ipv6_works_where_the_machine_has_it() {
    if UdpSocket::bind("[::1]:0").is_ok() {
        on_each_driver(async || {
            let (a, b) =
                (Process::with(config(0, 1), 1, "[::1]:0"), Process::with(config(1, 1), 1, "[::1]:0"));
            a.meet(&b);
            transfer(&a.endpoints[0], &b.endpoints[0], 1, 20).await;
        });
    }
}

#[test]
fn foreign_packets_are_counted_and_dropped() {
    on_each_driver(async || {
        let (a, b) = pair();
        let stranger = Process::with(Config { secret: vec![8; 32], ..config(0, 1) }, 1, "127.0.0.1:0");
        stranger.network.set_host(1, b.host.clone());
        send_all(stranger.endpoints[0].sender(route(1, 1), b.endpoints[0].id()), 1).await.unwrap();
        let noise = UdpSocket::bind("127.0.0.1:0").unwrap();
        for length in 1..100 {
            noise.send_to(&vec![0; length], b.host.addresses[0]).unwrap();
        }
        until(|| b.endpoints[0].stats().packets_rejected >= 100).await;
        transfer(&a.endpoints[0], &b.endpoints[0], 1, 3).await;
    });
}

#[test]
fn the_doctor_measures_every_path() {
    let test = async {
        let (master, mut a, mut b) = (Process::new(MASTER, 1), Process::new(0, 2), Process::new(1, 1));
        master.meet(&a);
        master.meet(&b);
        let narrow = |address: &mut SocketAddr| {
            let relay = Relay::start("127.0.0.1:0".parse().unwrap(), *address).unwrap();
            relay.set_faults(0.0, 1272);
            *address = relay.address();
            relay
        };
        let _relays: Vec<_> = a.host.addresses.iter_mut().chain(&mut b.host.addresses).map(narrow).collect();
        a.meet(&b);
        serde_json::from_str::<doctor::Report>(&examine(&master.endpoints[0]).await).unwrap()
    };
    let report = block_on(Driver::detect(), test).unwrap();
    assert_eq!((report.endpoints.len(), report.paths.len()), (4, 9));
    assert!(report.paths.iter().all(|path| path.outcome.as_ref().unwrap().bytes_per_second > 0.0));
    let narrow = report.paths.iter().find(|path| (&*path.from, &*path.to) == ("host0", "host1")).unwrap();
    assert!(narrow.outcome.as_ref().unwrap().mtu <= 1300);
}

/// Runs on a thread of its own, which it moves to new network namespaces.
#[test]
#[ignore = "needs root and iproute2"]
fn af_xdp_carries_streams_over_veth_and_leaves_other_traffic_alone() {
    let ip = |commands: &str| {
        for command in commands.split("; ") {
            assert!(std::process::Command::new("ip").args(command.split(' ')).status().unwrap().success());
        }
    };
    let start = |number: u16| {
        ip(&format!("addr add 10.0.0.{0}/24 dev v{0}; link set v{0} up", number + 1));
        let network = Network::new(config(number, 1));
        let bind = |index: u16| {
            let mut binding =
                network.bind(index, ([10, 0, 0, number as u8 + 1], 6000 + index).into()).unwrap();
            binding.bypass_kernel(&format!("v{}", number + 1)).unwrap();
            (binding.address(), binding.start().unwrap())
        };
        let (addresses, endpoints) = (0..2).map(bind).unzip();
        let other = UdpSocket::bind(("0.0.0.0", 7000)).unwrap();
        (Process { network, host: Host { name: "xdp".into(), incarnation: 1, addresses }, endpoints }, other)
    };
    // SAFETY: only the network namespace is unshared, and no descriptor table.
    let new_namespace =
        || unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }.unwrap();
    let test = async || {
        new_namespace();
        let second = std::fs::File::open("/proc/thread-self/ns/net").unwrap();
        new_namespace();
        let path = format!("/proc/{}/fd/{}", std::process::id(), second.as_raw_fd());
        ip(&format!(
            "link add v1 numrxqueues 1 numtxqueues 1 type veth peer name v2 numrxqueues 1 numtxqueues 1 netns {path}"
        ));
        let (a, other_a) = start(0);
        rustix::thread::move_into_link_name_space(second.as_fd(), None).unwrap();
        let (b, other_b) = start(1);
        a.meet(&b);
        // Only endpoint 0 of each has a queue.
        for (query, (from, to)) in (0..).zip([(0, 0), (0, 1), (1, 0), (1, 1)]) {
            transfer(&a.endpoints[from], &b.endpoints[to], query, 200).await;
        }
        let stats = a.endpoints[0].stats();
        assert_eq!(a.endpoints[0].driver(), "af_xdp");
        assert!(stats.packets_bypassed > stats.packets_sent * 9 / 10, "{stats:?}");
        other_a.send_to(b"not ours", "10.0.0.2:7000").unwrap();
        other_b.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        assert_eq!(other_b.recv(&mut [0; 20]).unwrap(), 8);
    };
    std::thread::scope(|scope| scope.spawn(|| on_each_driver(test)).join().unwrap());
}

/// `FUZZ_ROUNDS=100` makes the tests of damaged input a hundred times as long.
pub(crate) fn fuzz_rounds() -> u64 {
    std::env::var("FUZZ_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}
