//! What a process holds, and whether that keeps growing.

use std::fs;
use std::path::Path;

use super::WATCHED;
use crate::harness::{TestCluster, eventually};

/// Fewer samples than this show only the warming up.
const FEWEST_SAMPLES: usize = 12;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    memory_kb: u64,
    descriptors: u64,
    disk_kb: u64,
}

impl Usage {
    pub fn of(cluster: &TestCluster, name: &str) -> Usage {
        let descriptors =
            fs::read_dir(format!("/proc/{}/fd", cluster.pid(name).unwrap())).unwrap().count() as u64;
        let disk_kb = bytes_in(&cluster.directory().join(name)) >> 10;
        Usage { memory_kb: cluster.memory(name, "VmRSS") >> 10, descriptors, disk_kb }
    }

    /// Each figure, with how much it may move without that meaning anything.
    fn figures(self) -> [(&'static str, u64, u64); 3] {
        [
            ("kB of memory", self.memory_kb, 8 << 10),
            ("descriptors", self.descriptors, 8),
            ("kB of disk", self.disk_kb, 2 << 10),
        ]
    }
}

/// Without the text log, which has a bound of its own that a soak does not reach.
fn bytes_in(directory: &Path) -> u64 {
    let bytes = |entry: fs::DirEntry| match entry.metadata() {
        _ if entry.file_name() == "log" => 0,
        Ok(found) if found.is_dir() => bytes_in(&entry.path()),
        found => found.map_or(0, |found| found.len()),
    };
    fs::read_dir(directory).unwrap().flatten().map(bytes).sum()
}

/// The median of the last sixth of the samples must be within a tenth of that of the earlier half.
pub fn assert_level(samples: &[[Usage; WATCHED.len()]]) {
    if samples.len() < FEWEST_SAMPLES {
        return;
    }
    let (earlier, later) = (&samples[..samples.len() / 2], &samples[samples.len() * 5 / 6..]);
    let mut grown = Vec::new();
    for (process, name) in WATCHED.into_iter().enumerate() {
        for (figure, (what, _, slack)) in samples[0][process].figures().into_iter().enumerate() {
            let [before, after] = [earlier, later].map(|part| {
                let mut values: Vec<u64> =
                    part.iter().map(|sample| sample[process].figures()[figure].1).collect();
                *values.select_nth_unstable(part.len() / 2).1
            });
            println!("{name}: {before}, then {after} {what}");
            grown.extend((after > before + before / 10 + slack).then_some((name, what)));
        }
    }
    assert!(grown.is_empty(), "these keep growing: {grown:?}");
}

/// With the clients gone, nothing of theirs may be left.
pub fn await_rest(cluster: &TestCluster) {
    let session = cluster.connect();
    for (what, sql) in [
        ("sessions", "SELECT count(*) FROM pg_stat_activity WHERE pid <> pg_backend_pid()"),
        ("locks", "SELECT count(*) FROM pg_locks WHERE pid <> pg_backend_pid()"),
        ("temporary tables", "SELECT count(*) FROM pg_class WHERE relpersistence = 't'"),
    ] {
        eventually(&format!("no {what} are left"), || session.query(sql) == "0");
    }
    for field in ["queries", "query_memory_bytes", "spill_files"] {
        eventually(&format!("no {field} are left"), || crate::hosts::usage(cluster, field) == 0);
    }
}
