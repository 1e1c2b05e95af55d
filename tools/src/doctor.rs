//! `damson doctor`: has the cluster test each of its UDP paths and describe its machines, and says what to fix.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use damson_interconnect::doctor::{EndpointFacts, MachineFacts, Measurement, NOT_TESTED, PathFacts, Report};
use damson_interconnect::{NodeId, SOCKET_BUFFER_BYTES};
use serde::Serialize;
use serde_json::json;

use crate::client::{Client, describe};
use crate::shell::table;
use crate::status::Status;
use crate::target::Target;

/// The tests take a fraction of a second for each endpoint.
const PATIENCE: Duration = Duration::from_secs(1800);

/// Linux counts each core's rings against this limit.
const MEMLOCK_BYTES: u64 = 8 << 20;
/// A test fills the path, which loses a few packets even when it is healthy.
const NOTABLE_LOSS: f64 = 0.005;
const ETHERNET_MTU: usize = 1500;

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    /// Otherwise it only costs speed.
    harmless: bool,
    place: String,
    what: String,
    fix: String,
}

fn advice(place: &str, what: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { harmless: true, place: place.into(), what: what.into(), fix: fix.into() }
}

fn fault(place: &str, what: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { harmless: false, ..advice(place, what, fix) }
}

pub fn run(target: &Target) -> Result<ExitCode> {
    let (report, findings) = match target.url().and_then(|url| Client::connect(&url)) {
        Ok(client) => examine(&client)?,
        Err(error) => {
            let what = format!("no paths were tested: {}", describe(&error));
            let stopped =
                fault("master", what, format!("run `{} start`, or see `status`", target.command_line()));
            let findings =
                machine_findings("this machine", &MachineFacts::here(), true).into_iter().chain([stopped]);
            (Report { endpoints: Vec::new(), paths: Vec::new() }, findings.collect())
        }
    };
    let json = json!({ "endpoints": report.endpoints, "paths": report.paths, "findings": findings });
    target.report(&in_words(&report, &findings), json)?;
    Ok(if findings.iter().all(|finding| finding.harmless) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn examine(client: &Client) -> Result<(Report, BTreeSet<Finding>)> {
    let report = client.value_within(PATIENCE, "SHOW damson.doctor")?;
    let report: Report = serde_json::from_str(&report).context("the master's report")?;
    let down = Status::fetch(client)?.hosts.into_iter().filter(|host| !host.up);
    let down = down
        .map(|host| fault(&host.name, "it is down, and was not tested", "start it, or open its TCP port"));
    let endpoints = report.endpoints.iter().flat_map(|endpoint| endpoint_findings(endpoint, &report));
    let findings = down.chain(endpoints).chain(report.paths.iter().flat_map(path_findings)).collect();
    Ok((report, findings))
}

fn machine_findings(place: &str, machine: &MachineFacts, is_host: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(problem) = machine.io_uring_problem.as_ref().filter(|_| is_host) {
        let fix =
            "set `sysctl kernel.io_uring_disabled=0`; in a container, allow io_uring in its seccomp profile";
        findings.push(advice(place, format!("io_uring does not work: {}", problem.trim_end()), fix));
    }
    if let Some(bytes) = machine.memlock_bytes.filter(|bytes| is_host && *bytes < MEMLOCK_BYTES) {
        let fix = "set `LimitMEMLOCK=infinity` in its systemd unit, or `ulimit -l unlimited`";
        findings.push(advice(place, format!("only {} kB of memory may be locked", bytes >> 10), fix));
    }
    if let Some(bytes) = machine.socket_buffer_bytes.map(|(receive, send)| receive.min(send))
        && bytes < SOCKET_BUFFER_BYTES
    {
        let fix = format!(
            "set `sysctl net.core.rmem_max={SOCKET_BUFFER_BYTES} net.core.wmem_max={SOCKET_BUFFER_BYTES}`, and restart it"
        );
        findings.push(advice(place, format!("socket buffers are limited to {} kB", bytes >> 10), fix));
    }
    findings
}

fn endpoint_findings(endpoint: &EndpointFacts, report: &Report) -> Vec<Finding> {
    let EndpointFacts { host, id, machine, driver, stats } = endpoint;
    let is_host = id.host != NodeId::MASTER_HOST;
    let mut findings = machine_findings(host, machine, is_host);
    let mut siblings = report.endpoints.iter().filter(|other| other.id.host == id.host && other.id != *id);
    if is_host && (machine.cpus.len() != 1 || siblings.any(|other| other.machine.cpus == machine.cpus)) {
        let fix =
            "list distinct CPUs in its `cores` in cluster.toml, and let nothing else change its affinity";
        findings.push(advice(host, format!("core {} does not have a CPU to itself", id.index), fix));
    }
    if driver == "af_xdp" && stats.packets_bypassed < stats.packets_received / 2 {
        let fix = format!(
            "steer its port there: `ethtool -N INTERFACE flow-type udp4 dst-port PORT action {}`",
            id.index
        );
        findings.push(advice(
            host,
            format!("most packets for core {0} miss queue {0}, and so AF_XDP", id.index),
            fix,
        ));
    }
    findings
}

fn path_findings(path: &PathFacts) -> Vec<Finding> {
    let place = format!("{} to {}", path.from, path.to);
    let measured = match &path.outcome {
        Ok(measured) => measured,
        Err(error) if error == NOT_TESTED => return Vec::new(),
        Err(error) => {
            let port = path.address.map_or("UDP to the master".into(), |address| format!("UDP {address}"));
            let fix = format!("let {port} through, in both directions, in every firewall and network policy");
            return vec![fault(&place, error, fix)];
        }
    };
    let mut findings = Vec::new();
    if measured.loss > NOTABLE_LOSS {
        let what = format!("{:.1}% of packets are lost", 100.0 * measured.loss);
        findings.push(advice(
            &place,
            what,
            "look for drops and errors with `ip -s link`, and on the switch's ports",
        ));
    }
    if measured.mtu < ETHERNET_MTU {
        let fix = "none is needed; a larger MTU along the whole path would save CPU";
        findings.push(advice(&place, format!("packets are limited to about {} bytes", measured.mtu), fix));
    }
    findings
}

fn in_words(report: &Report, findings: &BTreeSet<Finding>) -> String {
    let mut words = String::new();
    if !report.paths.is_empty() {
        let endpoints: Vec<_> = report.endpoints.iter().map(endpoint_row).collect();
        words +=
            &table(&["process", "core", "driver", "CPUs", "socket buffer", "rejected packets"], &endpoints);
        let paths: Vec<_> = report.paths.iter().map(path_row).collect();
        words += &format!(
            "\n{}\n",
            table(&["from", "to", "address", "round trip", "MTU", "loss", "throughput"], &paths)
        );
    }
    for Finding { harmless, place, what, fix } in findings {
        words += &format!("{} {place}: {what}\n  Fix: {fix}\n", if *harmless { "note " } else { "FAULT" });
    }
    if findings.is_empty() { words + "Nothing to fix." } else { words.trim_end().into() }
}

fn endpoint_row(endpoint: &EndpointFacts) -> Vec<String> {
    let cpus = match endpoint.machine.cpus[..] {
        [only] => only.to_string(),
        ref several => format!("any of {}", several.len()),
    };
    let buffer = endpoint
        .machine
        .socket_buffer_bytes
        .map_or(String::new(), |(bytes, _)| format!("{} kB", bytes >> 10));
    let rejected = endpoint.stats.packets_rejected.to_string();
    vec![
        endpoint.host.clone(),
        endpoint.id.index.to_string(),
        endpoint.driver.clone(),
        cpus,
        buffer,
        rejected,
    ]
}

fn path_row(path: &PathFacts) -> Vec<String> {
    let figures = match &path.outcome {
        Ok(Measurement { round_trip, mtu, loss, bytes_per_second }) => [
            format!("{:.2} ms", 1e3 * round_trip.as_secs_f64()),
            mtu.to_string(),
            format!("{:.1}%", 100.0 * loss),
            format!("{:.0} MB/s", bytes_per_second / 1e6),
        ],
        Err(error) if error == NOT_TESTED => [NOT_TESTED, "", "", ""].map(String::from),
        Err(_) => ["FAILED", "", "", ""].map(String::from),
    };
    let address = path.address.map_or("(as it calls)".into(), |address| address.to_string());
    [path.from.clone(), path.to.clone(), address].into_iter().chain(figures).collect()
}
