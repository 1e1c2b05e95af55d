//! Drives the real commit coordinator and real storage engines through crashes, lost and torn writes, full disks,
//! failed syncs, failovers and dropped connections, all drawn from a seed.
//!
//! Every read is compared with a model of the logged commits. `DAMSON_SEEDS=0..10000` chooses the seeds.

mod clients;
mod master;
mod model;
mod segment;
mod statements;

use std::panic::catch_unwind;
use std::rc::Rc;

use damson_engine::simulation::Dice;
use damson_types::ids::SegmentId;

use self::master::{Log, Master};
use self::model::{Model, Tally};
use self::segment::{Copies, Host};

const SEGMENTS: u16 = 2;
const WRITERS: usize = 3;
const STEPS_WITH_FAULTS: usize = 10_000;
/// Once the faults stop, the last transactions and a last read take far fewer steps than this.
const STEPS_TO_RECOVER: usize = 100_000;

struct Cluster {
    dice: Dice,
    model: Rc<Model>,
    log: Rc<Log>,
    master: Rc<Master>,
    copies: Vec<Copies>,
    hosts: Vec<Host>,
}

impl Cluster {
    fn new(seed: u64) -> Cluster {
        let (dice, model, log) = (Dice::new(seed), Rc::<Model>::default(), Rc::<Log>::default());
        let mut copies: Vec<Copies> = (0..SEGMENTS).map(|_| Copies::new(&dice)).collect();
        let hosts = copies.iter_mut().map(|copies| Host::start(copies, &dice)).collect();
        let master = Master::start(&dice, &log, &model, WRITERS);
        Cluster { dice, model, log, master, copies, hosts }
    }

    fn step(&mut self) {
        let place = self.dice.below(self.hosts.len() + 1);
        let Some(host) = self.hosts.get(place) else { return self.master.step() };
        let segment = SegmentId(place as u16);
        host.step();
        if host.has_stopped() {
            self.crash_host(place, true);
        } else if let Some((link, prepared)) =
            (!self.master.is_connected(segment)).then(|| host.connect()).flatten()
        {
            self.master.on_connected(segment, link, &prepared);
        }
    }

    fn disconnect(&mut self, place: usize) {
        self.hosts[place].disconnect();
        self.master.on_disconnected(SegmentId(place as u16));
    }

    fn crash_host(&mut self, place: usize, loses_power: bool) {
        self.master.on_disconnected(SegmentId(place as u16));
        self.copies[place].survive_crash(loses_power, &self.dice);
        self.hosts[place] = Host::start(&mut self.copies[place], &self.dice);
    }

    fn crash_master(&mut self) {
        self.master.crash();
        self.hosts.iter().for_each(Host::disconnect);
        self.master = Master::start(&self.dice, &self.log, &self.model, WRITERS);
    }

    fn inject_fault(&mut self, place: usize) {
        let disk = self.copies[place].primary.clone();
        match self.dice.below(10) {
            0 => self.disconnect(place),
            1 => self.crash_master(),
            2 => {
                self.crash_master();
                (0..self.hosts.len()).for_each(|place| self.crash_host(place, true));
            }
            3 => self.crash_host(place, false),
            4 | 5 => self.crash_host(place, true),
            6 => disk.fails_syncs.set(true),
            7 => disk.capacity.set(disk.used_bytes() * self.dice.below(2) + self.dice.below(3000)),
            _ => self.copies.iter().for_each(Copies::mend),
        }
    }

    /// Runs with no faults until the writers have stopped and a last read has checked every table.
    fn drain(&mut self) {
        self.copies.iter().for_each(Copies::mend);
        self.master.wind_down();
        let finished = (0..STEPS_TO_RECOVER).any(|_| {
            self.step();
            self.master.is_finished() && self.hosts.iter().all(Host::is_quiet)
        });
        assert!(finished, "the cluster hangs, or keeps a transaction in doubt");
    }
}

fn run(seed: u64) -> Tally {
    let mut cluster = Cluster::new(seed);
    let steps_between_faults = [400, 1000, 3000][cluster.dice.below(3)];
    for _ in 0..STEPS_WITH_FAULTS {
        cluster.step();
        if cluster.dice.one_in(steps_between_faults) {
            let place = cluster.dice.below(cluster.hosts.len());
            cluster.inject_fault(place);
            // A fault during recovery from another is rare by chance, and the hardest case.
            while cluster.dice.one_in(2) {
                (0..cluster.dice.below(100)).for_each(|_| cluster.step());
                cluster.inject_fault(place);
            }
        }
    }
    cluster.drain();
    // The master has forgotten its records by now, so the segments alone must remember the outcomes.
    (0..cluster.hosts.len()).for_each(|place| cluster.crash_host(place, true));
    cluster.crash_master();
    cluster.drain();
    cluster.master.crash();
    cluster.model.tally.get()
}

#[test]
fn no_fault_loses_tears_or_revives_a_transaction() {
    let seeds = std::env::var("DAMSON_SEEDS").unwrap_or_else(|_| "0..100".into());
    let (first, end) = seeds.split_once("..").expect("DAMSON_SEEDS is a range, such as 0..10000");
    let (seeds, mut total) = (first.parse::<u64>().unwrap()..end.parse().unwrap(), Tally::default());
    for seed in seeds.clone() {
        let Ok(tally) = catch_unwind(|| run(seed)) else {
            panic!("replay with DAMSON_SEEDS={seed}..{}", seed + 1)
        };
        total = total.plus(tally);
    }
    println!("seeds {seeds:?}: {total:?}");
    if seeds.count() >= 100 {
        assert!(
            total.commits > 500 && total.failures > 100 && total.reads > 500 && total.in_doubt > 20,
            "too little happened"
        );
    }
}
