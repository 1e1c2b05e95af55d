//! The stream to one host: opened, probed, and opened again.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use damson_control::config::Address;
use damson_control::failover::{PROBE_INTERVAL, PROBE_LIMIT};
use damson_control::message::{FromHost, MasterIdentity, ToHost, Welcome};
use damson_control::stream::{HANDSHAKE_TIMEOUT, HostStream};
use damson_control::topology::HostId;
use damson_reactor::{sleep, timeout};
use damson_types::{Error, Result, SqlState};
use tokio::time::{MissedTickBehavior, interval};

use super::Monitor;

/// The pause between attempts doubles from the first of these to the second.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(200));

/// How often a host that keeps no copy of the log is sent one.
const LOG_OFFER_INTERVAL: Duration = Duration::from_secs(1);

pub async fn keep(monitor: Rc<Monitor>, host: HostId) {
    let name = monitor.topology().host(host).name.clone();
    let mut pause = RETRY_PAUSES.0;
    loop {
        while monitor.topology().is_retired(host) {
            sleep(RETRY_PAUSES.1).await;
        }
        let error = match open(&monitor, host, &name).await {
            Ok((stream, address, welcome)) => {
                tracing::info!(host = name, %address, pid = welcome.pid, "host is up");
                monitor.failover.borrow_mut().on_up(host, address, welcome, Instant::now());
                let Err(error) = probe(&monitor, host, stream).await;
                tracing::warn!(host = name, %error, "host is down");
                pause = RETRY_PAUSES.0;
                error
            }
            Err(error) => error,
        };
        monitor.links.borrow_mut()[usize::from(host.0)] = None;
        if error.state == MasterIdentity::FENCED {
            tracing::error!(host = name, "stopping: {error}");
            std::process::exit(1);
        }
        monitor.log_copies.remove(host);
        monitor.failover.borrow_mut().on_down(host, error.to_string(), Instant::now());
        monitor.news.notify_one();
        sleep(pause).await;
        pause = (pause * 2).min(RETRY_PAUSES.1);
    }
}

async fn open(monitor: &Monitor, host: HostId, name: &str) -> Result<(HostStream, Address, Welcome)> {
    let address = {
        let process = monitor.process.borrow();
        process.address_of(process.config.host(name).ok_or_else(|| failure("it is not in cluster.toml"))?)?
    };
    let mut stream = monitor.connector.host(name, &address).await?;
    let log_position = monitor.log_copies.position();
    stream.outbox().send(&ToHost::Hello(MasterIdentity { log_position, ..monitor.identity }));
    let FromHost::Welcome(welcome) = answer(&mut stream).await? else { return Err(out_of_turn()) };
    if offer_log(monitor, host, &stream) {
        on_message(monitor, host, answer(&mut stream).await?)?;
    }
    Ok((stream, address, welcome))
}

pub async fn answer(stream: &mut HostStream) -> Result<FromHost> {
    match timeout(HANDSHAKE_TIMEOUT, stream.recv()).await.ok_or_else(|| failure("it does not answer"))?? {
        FromHost::Refused(error) => Err(error),
        message => Ok(message),
    }
}

/// Hosts keep the log from the time that the cluster has mirrors.
fn offer_log(monitor: &Monitor, host: HostId, stream: &HostStream) -> bool {
    monitor.process.borrow().config.has_mirrors() && monitor.log_copies.add(host, stream.outbox())
}

/// Silence is counted in probes and not in time, so a master that was itself held up blames no host.
async fn probe(monitor: &Monitor, host: HostId, mut stream: HostStream) -> Result<Infallible> {
    let outbox = stream.outbox().clone();
    outbox.send(&ToHost::Topology((*monitor.topology()).clone()));
    monitor.links.borrow_mut()[usize::from(host.0)] = Some(outbox.clone());
    let (mut ticks, mut unanswered) = (interval(PROBE_INTERVAL), 0);
    let mut offered = Instant::now();
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            message = stream.recv() => {
                unanswered = 0;
                on_message(monitor, host, message?)?;
            }
            _ = ticks.tick() => {
                if unanswered == PROBE_LIMIT {
                    return Err(failure(&format!("it was silent for {:?}", PROBE_INTERVAL * PROBE_LIMIT)));
                }
                unanswered += 1;
                outbox.send(&ToHost::Probe);
                if offered.elapsed() > LOG_OFFER_INTERVAL && offer_log(monitor, host, &stream) {
                    offered = Instant::now();
                }
            }
        }
    }
}

fn on_message(monitor: &Monitor, host: HostId, message: FromHost) -> Result<()> {
    match message {
        FromHost::Status(status) => {
            monitor.failover.borrow_mut().on_status(host, status, Instant::now());
            monitor.news.notify_one();
            Ok(())
        }
        FromHost::Logged(position) => {
            monitor.log_copies.on_logged(host, position);
            Ok(())
        }
        FromHost::NotLogged(error) => {
            monitor.log_copies.on_not_logged(host, error);
            Ok(())
        }
        FromHost::Refused(error) => Err(error),
        FromHost::Welcome(_) | FromHost::Log(_) => Err(out_of_turn()),
    }
}

pub fn out_of_turn() -> Error {
    failure("it answered out of turn")
}

fn failure(message: &str) -> Error {
    Error::new(SqlState::CONNECTION_FAILURE, message)
}
