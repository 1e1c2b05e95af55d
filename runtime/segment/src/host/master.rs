//! The host's end of the stream from the master.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use damson_control::message::{FromHost, HostStatus, MasterIdentity, ToHost, Welcome};
use damson_control::peers::Peers;
use damson_control::stream::Stream;
use damson_reactor::Driver;
use damson_types::{Error, Result, SqlState};
use tokio::time::timeout;

use super::Host;

/// A master that has not probed for this long is gone, and its queries and open transactions end.
const MASTER_SILENCE: Duration = Duration::from_secs(60);

type MasterStream = Stream<FromHost, ToHost>;

pub(super) async fn greet(host: Rc<Host>, mut stream: MasterStream) -> Result<()> {
    let answer = match stream.recv().await? {
        ToHost::Hello(identity) => match host.master_log.admit(identity) {
            Ok(()) => {
                obey(host, identity, stream);
                return Ok(());
            }
            Err(error) => FromHost::Refused(error),
        },
        ToHost::FetchLog => FromHost::Log(host.master_log.whole()),
        _ => return Err(out_of_turn()),
    };
    stream.outbox().send(&answer);
    stream.flush().await
}

/// Fences the previous master.
fn obey(host: Rc<Host>, identity: MasterIdentity, stream: MasterStream) {
    host.recognise(identity.start_count);
    let task = tokio::task::spawn_local({
        let host = host.clone();
        async move {
            let Err(error) = converse(&host, identity.start_count, stream).await;
            tracing::info!(%error, "lost the master");
            host.recognise(0);
        }
    });
    host.master.replace(Some(task.abort_handle())).into_iter().for_each(|previous| previous.abort());
}

async fn converse(host: &Host, start_count: u64, mut stream: MasterStream) -> Result<Infallible> {
    let outbox = stream.outbox().clone();
    let bypasses_kernel = host.shared.process.host()?.xdp.is_some();
    let (pid, driver) =
        (std::process::id(), if bypasses_kernel { "af_xdp" } else { Driver::detect().name() }.into());
    let (incarnation, control_port) = (host.shared.incarnation, host.address.port());
    outbox.send(&FromHost::Welcome(Welcome { pid, driver, incarnation, control_port }));
    let (mut probed, mut peers) = (false, None);
    loop {
        let message = tokio::select! {
            message = timeout(MASTER_SILENCE, stream.recv()) => message,
            () = host.shared.news.notified(), if probed => {
                outbox.send(&FromHost::Status(host.status(false)));
                continue;
            }
        };
        match message.map_err(|_| Error::new(SqlState::CONNECTION_FAILURE, "it has been silent"))?? {
            ToHost::Probe => {
                probed = true;
                outbox.send(&FromHost::Status(host.status(true)));
            }
            ToHost::Topology(topology) => {
                if peers.is_none() {
                    peers =
                        Some(Peers::with_master(host.cores.borrow_mut().network(&topology)?, start_count));
                }
                if let Some(peers) = &mut peers {
                    peers.introduce(&topology).await;
                }
                host.cores.borrow_mut().apply(topology).inspect_err(|error| host.fail(error))?;
            }
            ToHost::Log(update) => host.master_log.append(update, outbox.clone()),
            ToHost::Hello(_) | ToHost::FetchLog => return Err(out_of_turn()),
        }
    }
}

impl Host {
    /// Ends every stream to a segment, and lets only the master with this start count open one. None has 0.
    fn recognise(&self, start_count: u64) {
        self.shared.start_count.store(start_count, Ordering::SeqCst);
        self.cores.borrow().fence();
    }

    fn fail(&self, error: &Error) {
        self.failure.send_replace(Some(error.clone()));
    }

    fn status(&self, is_probe: bool) -> HostStatus {
        HostStatus { ports: self.cores.borrow().ports(), replicas: self.shared.statuses(is_probe) }
    }
}

fn out_of_turn() -> Error {
    Error::new(SqlState::PROTOCOL_VIOLATION, "the master spoke out of turn")
}
