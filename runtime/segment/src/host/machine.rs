//! What a host takes of its machine: an address, CPUs and memory.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use damson_control::Process;
use damson_control::config::{Address, HostConfig};
use damson_types::{Error, Result, SqlState};

/// By default a machine's segments get this part of its memory. The rest is for the page cache, and for the
/// primaries that it may take over.
const MEMORY_SHARE: f64 = 0.5;

/// Where `/proc` is not mounted.
const ASSUMED_MEMORY_KB: f64 = 2e6;

/// Many systems resolve their own name to loopback, where no other machine could call.
pub fn listening_address(address: &Address) -> Result<SocketAddr> {
    let found = address.pair().to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    let found = found.ok_or_else(|| invalid(format!("cannot resolve this host's address, {address}")))?;
    let is_name = address.machine != "localhost" && address.machine.parse::<std::net::IpAddr>().is_err();
    Ok(if is_name && found.ip().is_loopback() { (Ipv4Addr::UNSPECIFIED, found.port()).into() } else { found })
}

/// The CPUs in the order in which cores take them.
pub fn cpus(process: &Process) -> Result<Vec<usize>> {
    let (host, mut allowed) = (process.host()?, damson_reactor::allowed_cpus()?);
    if let Some(chosen) = &host.cores {
        return match chosen.iter().find(|cpu| !allowed.contains(cpu)) {
            Some(cpu) => {
                Err(invalid(format!("`cores` names CPU {cpu}, but this process may use only {allowed:?}")))
            }
            None => Ok(chosen.clone()),
        };
    }
    allowed = spread(allowed.iter().map(|&cpu| Cpu::read(cpu)).collect());
    let taken =
        segments_of(neighbours(process, host).take_while(|other| other.name != host.name)) % allowed.len();
    allowed.rotate_left(taken);
    Ok(allowed)
}

struct Cpu {
    number: usize,
    /// Sibling threads have the same one.
    core: String,
    node: Option<String>,
}

impl Cpu {
    fn read(number: usize) -> Cpu {
        let directory = format!("/sys/devices/system/cpu/cpu{number}");
        let core = std::fs::read_to_string(format!("{directory}/topology/thread_siblings_list"));
        let names = std::fs::read_dir(directory).into_iter().flatten().flatten();
        let node =
            names.filter_map(|entry| entry.file_name().into_string().ok()).find(|n| n.starts_with("node"));
        Cpu { number, core: core.unwrap_or_else(|_| number.to_string()), node }
    }
}

/// Every physical core before any second thread, and the NUMA nodes in turn. A pinned core then takes its memory
/// from its own node, as it is the first to touch it.
fn spread(cpus: Vec<Cpu>) -> Vec<usize> {
    let thread = |at: usize| cpus[..at].iter().filter(|other| other.core == cpus[at].core).count();
    let threads: Vec<_> = (0..cpus.len()).map(thread).collect();
    let turn =
        |at: usize| (0..at).filter(|&i| cpus[i].node == cpus[at].node && threads[i] == threads[at]).count();
    let mut order: Vec<_> = (0..cpus.len()).map(|at| (threads[at], turn(at), cpus[at].number)).collect();
    order.sort_unstable();
    order.into_iter().map(|(_, _, number)| number).collect()
}

pub fn segment_memory(process: &Process) -> Result<usize> {
    let host = process.host()?;
    let share = || usable_memory() * MEMORY_SHARE / segments_of(neighbours(process, host)).max(1) as f64;
    Ok(host.memory.or(process.config.memory).map_or_else(|| share() as usize, |size| size.0 as usize))
}

/// The machine's memory, or less if a control group limits it.
fn usable_memory() -> f64 {
    let info = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let total_kb =
        info.strip_prefix("MemTotal:").and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let root = std::path::Path::new("/sys/fs/cgroup");
    let files = std::path::Path::new(group).ancestors().map(|group| root.join(group).join("memory.max"));
    let limits = files.chain([root.join("memory/memory.limit_in_bytes")]);
    let limits = limits.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.fold(total_kb.unwrap_or(ASSUMED_MEMORY_KB) * 1024.0, f64::min)
}

/// The hosts on this machine, this one included.
fn neighbours<'a>(process: &'a Process, host: &'a HostConfig) -> impl Iterator<Item = &'a HostConfig> {
    process
        .config
        .hosts
        .iter()
        .filter(|other| other.public_address().machine == host.public_address().machine)
}

fn segments_of<'a>(hosts: impl Iterator<Item = &'a HostConfig>) -> usize {
    hosts.map(|host| usize::from(host.segments)).sum()
}

fn invalid(message: String) -> Error {
    Error::new(SqlState::CONFIG_FILE_ERROR, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn physical_cores_come_first_and_nodes_take_turns() {
        let cpu = |number: usize| Cpu {
            number,
            core: (number / 2).to_string(),
            node: Some((number / 4).to_string()),
        };
        assert_eq!(spread((0..8).map(cpu).collect()), [0, 4, 2, 6, 1, 5, 3, 7]);
    }
}
