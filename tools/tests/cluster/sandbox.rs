//! Runs a test in namespaces of its own, where it can drop packets and fill disks. They end with it, and so do its processes.
//!
//! This needs `unshare`, `mount`, `ip` and `nft`, and either root or user namespaces.

use std::process::Command;
use std::{env, fs, thread};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::harness::TestCluster;

const INSIDE: &str = "DAMSON_TEST_IN_SANDBOX";
const FILLER: &str = "filler";

pub struct Sandbox(());

/// Starts the calling test again in new namespaces, and calls `test` there. Where the machine has none to give, `test`
/// is called here without a sandbox.
pub fn run(test: impl FnOnce(Option<&Sandbox>)) {
    let loopback = "ip link set lo up gso_max_segs 1";
    if env::var_os(INSIDE).is_some() {
        // With that limit the kernel splits batches of packets, so that each is dropped or not by itself.
        shell(loopback);
        return test(Some(&Sandbox(())));
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command
            .args(["--net", "--pid", "--kill-child", "--mount-proc"])
            .args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
        command
    };
    let probe = unshare().args(["sh", "-c", &format!("{loopback} && nft add table inet probe")]).output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        eprintln!("this machine gives no namespaces, so lost packets and full disks are not tested");
        return test(None);
    }
    let (mut again, name) = (unshare(), thread::current().name().unwrap().to_owned());
    // Mount points cannot be removed from within.
    let scratch = tempfile::tempdir().unwrap();
    again.arg(env::current_exe().unwrap()).args(["--exact", &name, "--nocapture"]);
    again.env(INSIDE, "1").env("TMPDIR", scratch.path());
    assert!(again.status().unwrap().success(), "it failed in its sandbox");
}

impl Sandbox {
    /// Gives each of these processes a disk of its own, of this many megabytes. The cluster must not exist yet.
    pub fn give_disks(&self, cluster: &TestCluster, names: &[&str], megabytes: u64) {
        for name in names {
            let home = cluster.directory().join(name);
            fs::create_dir_all(&home).unwrap();
            let options = format!("size={megabytes}m,mode=700");
            let mounted =
                Command::new("mount").args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(home).status();
            assert!(mounted.unwrap().success());
        }
    }

    /// Makes this file the machine's list of host names. Change it in place.
    pub fn use_hosts_file(&self, path: &std::path::Path) {
        assert!(Command::new("mount").arg("--bind").arg(path).arg("/etc/hosts").status().unwrap().success());
    }

    /// Leaves at most `room` bytes free on a process's disk.
    pub fn fill_disk(&self, cluster: &TestCluster, name: &str, room: u64) {
        let home = cluster.directory().join(name);
        let filler = fs::File::options().create(true).append(true).open(home.join(FILLER)).unwrap();
        let free = || statvfs(&home).map(|disk| disk.f_bavail * disk.f_frsize).unwrap();
        // A step fails if the process has just taken the room.
        while let excess @ 1.. = free().saturating_sub(room) {
            fallocate(
                &filler,
                FallocateFlags::empty(),
                filler.metadata().unwrap().len(),
                excess.min(8 << 20),
            )
            .ok();
        }
    }

    pub fn free_disk(&self, cluster: &TestCluster, name: &str) {
        fs::remove_file(cluster.directory().join(name).join(FILLER)).unwrap();
    }

    /// Drops this share of all UDP packets, from now on.
    pub fn lose_packets(&self, percent: u32) {
        shell(&format!(
            "nft 'add table inet faults; add chain inet faults loss {{ type filter hook prerouting priority -450; }};
                  flush chain inet faults loss;
                  add rule inet faults loss meta l4proto udp numgen random mod 100 offset 1 > {} drop'",
            100 - percent
        ));
    }
}

fn shell(line: &str) {
    assert!(Command::new("sh").args(["-c", line]).status().unwrap().success(), "{line}");
}
