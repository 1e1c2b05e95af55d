//! The control thread: it listens, answers the master, and tells the cores what to hold.

mod cores;
mod machine;
mod master;
mod master_log;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use damson_control::socket::{Listener, Socket};
use damson_control::stream::{Acceptor, HANDSHAKE_TIMEOUT};
use damson_control::{DirectoryLock, Process};
use damson_reactor::Driver;
use damson_types::{Error, Result, SqlState};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::timeout;

use self::cores::Cores;
use self::master_log::MasterLog;
use crate::core::{Caller, Shared};

/// Callers that have not yet proved who they are. Past this, new ones wait.
const MAX_STRANGERS: usize = 256;

struct Host {
    shared: Arc<Shared>,
    address: SocketAddr,
    cores: RefCell<Cores>,
    master_log: MasterLog,
    /// The task that serves the current master.
    master: RefCell<Option<AbortHandle>>,
    /// Set to end the process.
    failure: watch::Sender<Option<Error>>,
}

/// Runs a host until SIGTERM or SIGINT.
pub fn serve(process: Process) -> Result<()> {
    let _lock = DirectoryLock::acquire(&process.directory)?;
    damson_reactor::block_on(Driver::Portable, run(process))?
}

async fn run(process: Process) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let wanted = machine::listening_address(&process.host()?.address)?;
    let listener = Listener::bind(wanted).await.map_err(|error| cannot_listen("TCP", wanted, error))?;
    let address = listener.address()?;
    let shared = Arc::new(Shared::new(process)?);
    let host = Rc::new(Host {
        cores: Cores::new(shared.clone(), wanted)?.into(),
        master_log: MasterLog::open(&shared.process.directory)?,
        master: RefCell::default(),
        failure: watch::Sender::new(None),
        address,
        shared,
    });
    host.shared.process.publish_port(address.port())?;
    tracing::info!(%address, driver = %Driver::detect(), "host {} is listening", host.shared.process.name());
    let mut failure = host.failure.subscribe();
    tokio::select! {
    _ = failure.changed() => {}
           () = accept(&host, listener) => {}
           _ = terminate.recv() => {}
           _ = interrupt.recv() => {}
       }
    host.cores.borrow_mut().stop();
    tracing::info!("host has stopped");
    host.failure.send_replace(None).map_or(Ok(()), Err)
}

async fn accept(host: &Rc<Host>, listener: Listener) {
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
    while let Ok(permit) = strangers.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((socket, from)) => {
                let host = host.clone();
                spawn_local(async move {
                    if let Ok(Err(error)) = timeout(HANDSHAKE_TIMEOUT, direct(host, socket, permit)).await {
                        tracing::warn!(%from, %error, "refused a caller");
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn direct(host: Rc<Host>, mut socket: Socket, permit: tokio::sync::OwnedSemaphorePermit) -> Result<()> {
    match Acceptor::target(&mut socket).await? {
        Some(segment) => host.cores.borrow().hand_over(Caller { segment, socket: socket.detach(), permit }),
        None => master::greet(host.clone(), host.shared.acceptor.accept(socket).await?).await?,
    }
    Ok(())
}

fn cannot_listen(protocol: &str, address: SocketAddr, error: std::io::Error) -> Error {
    Error::new(SqlState::SYSTEM_ERROR, format!("cannot listen on {protocol} {address}: {error}"))
        .hint("Stop whatever has the port, or change this host's `address` in cluster.toml.")
}
