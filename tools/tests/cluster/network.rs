//! A cluster whose every packet crosses a relay that translates addresses and drops packets.

use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::{fs, io, thread};

use damson_interconnect::Relay;

use crate::harness::{TestCluster, eventually};
use crate::sandbox;

/// It redistributes both sides, and gathers enough rows to need credit.
const JOIN: &str = "SELECT a.id, b.note FROM t a JOIN t b ON a.next = b.next + 1 ORDER BY a.id";

/// Two hosts of one segment, which are called at the addresses of their relays.
fn start() -> (TestCluster, Vec<Relay>) {
    let free_port = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    let mut config = format!("mirrors = false\n[master]\nlisten = '127.0.0.1:{}'\n", free_port());
    let mut relays = Vec::new();
    for name in ["sdw1", "sdw2"] {
        // Addresses that nothing else uses, so that the port stays free.
        let (network, port): ([u8; 2], _) = (rand::random(), free_port());
        let [address, advertise] =
            [1, 2].map(|last| SocketAddr::from(([127, network[0] | 1, network[1], last], port)));
        config += &format!(
            "[[host]]\nname = '{name}'\naddress = '{address}'\nadvertise = '{advertise}'\nsegments = 1\n"
        );
        forward_tcp(TcpListener::bind(advertise).unwrap(), address);
        relays.push(Relay::start(advertise, address).unwrap());
    }
    let cluster = TestCluster::empty();
    load(&cluster, &config);
    (cluster, relays)
}

fn load(cluster: &TestCluster, config: &str) {
    fs::write(cluster.path("cluster.toml"), config).unwrap();
    cluster.ok(&["init", "--config", "cluster.toml"]);
    cluster.ok(&["start"]);
    let rows = "SELECT id, id + 1 AS next, 'a note on row ' || id AS note FROM generate_series(1, 20000) id";
    cluster.connect().query(&format!("CREATE TABLE t AS {rows} DISTRIBUTED BY (id)"));
}

fn forward_tcp(listener: TcpListener, target: SocketAddr) {
    thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            let Ok(callee) = TcpStream::connect(target) else { continue };
            for (from, to) in [(&caller, &callee), (&callee, &caller)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                to.set_nodelay(true).unwrap();
                thread::spawn(move || (io::copy(&mut from, &mut to).ok(), to.shutdown(Shutdown::Both).ok()));
            }
        }
    });
}

fn check_join(cluster: &TestCluster) {
    let expected: Vec<String> = (2..=20000).map(|id| format!("{id} a note on row {}", id - 1)).collect();
    assert!(cluster.connect().query(JOIN) == expected.join("\n"));
}

#[test]
fn queries_are_right_behind_nat_with_loss_and_a_small_mtu() {
    let (cluster, relays) = start();
    check_join(&cluster);
    relays.iter().for_each(|relay| relay.set_faults(0.05, 1272));
    check_join(&cluster);
    let doctor = cluster.ok(&["doctor"]);
    assert!(doctor.contains("of packets are lost") && doctor.contains("packets are limited"), "{doctor}");

    relays.iter().for_each(Relay::rebind);
    check_join(&cluster);

    // The new master has another port.
    cluster.signal("master", rustix::process::Signal::KILL);
    cluster.ok(&["start"]);
    check_join(&cluster);
}

#[test]
fn blocked_udp_is_an_error_that_names_both_ends() {
    let (cluster, relays) = start();
    relays[1].set_faults(1.0, usize::MAX);
    let error = cluster.connect().fails("SELECT * FROM t", "58M01");
    assert!(error.message().contains("master") && error.message().contains("sdw2"), "{error}");
    assert!(error.hint().unwrap().contains("UDP is probably blocked"), "{error}");
    eventually("status is unhealthy", || cluster.status()["healthy"] == false);
    let doctor = cluster.run(&["doctor"], b"");
    assert!(!doctor.is_ok && doctor.stdout.contains("FAULT master to sdw2"), "{doctor:?}");

    relays[1].set_faults(0.0, usize::MAX);
    eventually("status is healthy", || cluster.status()["healthy"] == true);
    check_join(&cluster);
}

#[test]
fn a_name_that_resolves_late_on_one_host_is_found() {
    sandbox::run(|sandbox| {
        let (Some(sandbox), cluster) = (sandbox, TestCluster::empty()) else { return };
        let resolve = |names: &str| fs::write(cluster.path("hosts"), format!("127.0.0.1 {names}\n")).unwrap();
        resolve("localhost first.test");
        sandbox.use_hosts_file(&cluster.path("hosts"));
        let config = "mirrors = false
            master.listen = '127.0.0.1:5432'
            host = [{ name = 'sdw1', address = '127.0.0.1:6000', advertise = 'first.test:6000', segments = 1 },
                    { name = 'sdw2', address = '127.0.0.1:6100', segments = 1 }]";
        load(&cluster, config);
        resolve("localhost");
        cluster.signal("sdw2", rustix::process::Signal::KILL);
        cluster.ok(&["start"]);
        eventually("it has tried again by itself", || cluster.times_logged("cannot resolve") > 3);
        resolve("localhost first.test");
        check_join(&cluster);
    });
}
