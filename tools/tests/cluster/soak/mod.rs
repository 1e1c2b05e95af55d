//! Mixed work goes on while processes are killed, packets are lost and disks fill. Every answer is checked, no
//! acknowledged commit may be lost, and memory, descriptors and disk use must level off.
//!
//! Each fault happens at least once. `SOAK_SECONDS=1800` makes it a long test, and `SOAK_SEED` another one.

mod usage;
mod work;

use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use usage::Usage;
use work::Work;

use crate::harness::{TestCluster, eventually, setting};
use crate::sandbox::{self, Sandbox};

const PROCESSES: [&str; 3] = ["master", "sdw1", "sdw2"];

/// These are spared after the first third of the time, since a restart would hide a leak.
const WATCHED: [&str; 2] = ["master", "sdw1"];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(&'static str),
    Pause(&'static str),
    FillDisk(&'static str),
    LosePackets,
}

const FAULTS: [Fault; 8] = [
    Fault::Kill("master"),
    Fault::Kill("sdw1"),
    Fault::LosePackets,
    Fault::FillDisk("sdw1"),
    Fault::Kill("sdw2"),
    Fault::FillDisk("master"),
    Fault::Pause("sdw1"),
    Fault::FillDisk("sdw2"),
];

#[test]
fn mixed_work_under_faults_stays_right_and_levels_off() {
    sandbox::run(|sandbox| {
        let (cluster, seed) = (TestCluster::empty(), setting("SOAK_SEED", 1));
        sandbox.inspect(|sandbox| sandbox.give_disks(&cluster, &PROCESSES, 256));
        cluster.ok(&["start", "--port", "0", "--mirrors", "--segments", "2", "--memory", "16MB"]);
        let (work, mut random) = (Work::prepare(cluster.url(), seed), StdRng::seed_from_u64(seed));
        let (length, mut samples, mut faults) =
            (Duration::from_secs(setting("SOAK_SECONDS", 0)), Vec::new(), 0);
        let (longest_fault, started) =
            ((length / 100).clamp(Duration::from_secs(1), Duration::from_secs(12)), Instant::now());
        work.during(|| {
            for (round, fault) in FAULTS.iter().cycle().enumerate() {
                let is_late = round >= FAULTS.len() && started.elapsed() > length / 3;
                if round >= FAULTS.len() && started.elapsed() > length {
                    break;
                } else if is_late && matches!(fault, Fault::Kill(name) if WATCHED.contains(name)) {
                    continue;
                }
                let (pids, lasts) = (
                    PROCESSES.map(|name| cluster.pid(name)),
                    longest_fault.mul_f64(random.random_range(0.2..1.0)),
                );
                fault.inflict(&cluster, sandbox, lasts, &mut random);
                cluster.ok(&["recover"]);
                cluster.ok(&["rebalance"]);
                work.await_progress();
                cluster.assert_no_panics();
                for (name, pid) in PROCESSES.into_iter().zip(pids) {
                    let was_killed = matches!(fault, Fault::Kill(killed) if *killed == name);
                    assert!(was_killed || cluster.pid(name) == pid, "{name} died during {fault:?}");
                }
                let usage = WATCHED.map(|name| Usage::of(&cluster, name));
                println!("{:>5} s  {fault:?} for {lasts:.1?}  {usage:?}", started.elapsed().as_secs());
                samples.extend(is_late.then_some(usage));
                faults += 1;
            }
        });
        println!("{faults} faults in {:.0?}\n{}", started.elapsed(), work.summary());
        usage::assert_level(&samples);
        usage::await_rest(&cluster);
        // Each copy must hold everything by itself.
        for host in ["sdw1", "sdw2"] {
            cluster.signal(host, Signal::KILL);
            eventually("the other host has taken over", || work.audit().is_ok());
            cluster.ok(&["recover"]);
        }
        cluster.assert_no_panics();
        assert_eq!(
            cluster.times_logged("in use by another process"),
            0,
            "a copy tripped over its own last epoch"
        );
    });
}

impl Fault {
    fn inflict(self, cluster: &TestCluster, sandbox: Option<&Sandbox>, lasts: Duration, random: &mut StdRng) {
        match (self, sandbox) {
            (Fault::Kill(name), _) => {
                cluster.signal(name, Signal::KILL);
                thread::sleep(lasts);
            }
            (Fault::Pause(name), _) => {
                cluster.signal(name, Signal::STOP);
                thread::sleep(lasts);
                cluster.signal(name, Signal::CONT);
            }
            (Fault::FillDisk(name), Some(sandbox)) => {
                for room in [random.random_range(0..1 << 20), random.random_range(0..1 << 16), 0, 0] {
                    sandbox.fill_disk(cluster, name, room);
                    thread::sleep(lasts / 4);
                }
                sandbox.free_disk(cluster, name);
            }
            (Fault::LosePackets, Some(sandbox)) => {
                sandbox.lose_packets([2, 5, 10, 30][random.random_range(0..4)]);
                thread::sleep(lasts);
                sandbox.lose_packets(0);
            }
            (_, None) => {}
        }
    }
}
