//! The SQL cases in `tests/cases`, a directory for each topic. `CASES=a,b` runs only those topics.

use std::path::{Path, PathBuf};

use crate::harness::TestCluster;
use crate::slt;

fn topics() -> Vec<PathBuf> {
    let mut topics = slt::entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases"));
    if let Ok(chosen) = std::env::var("CASES") {
        topics.retain(|topic| chosen.split(',').any(|name| topic.ends_with(name)));
    }
    topics.into_iter().filter(|topic| topic.is_dir()).collect()
}

#[test]
fn on_one_segment() {
    slt::run(&TestCluster::start("--segments 1").url(), &topics());
}

#[test]
fn on_three_segments_of_two_hosts() {
    slt::run(&TestCluster::start("--hosts 2 --segments 3").without_avx512_on("sdw2").url(), &topics());
}

#[test]
fn with_spilling_forced() {
    slt::run(&TestCluster::start("--hosts 2 --segments 3 --memory 64kB").url(), &topics());
}
