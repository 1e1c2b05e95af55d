//! The master's process: starting, taking connections, and stopping.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use damson_control::config::Address;
use damson_control::{DirectoryLock, Process, caught};
use damson_reactor::{CORE_STACK_BYTES, Driver, block_on, sleep, spawn_local};
use damson_types::{Error, Result, SqlState};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;

use crate::login::tls::Tls;
use crate::{Master, login, metrics, session};

/// Connections that have not yet logged in. Further ones wait in the kernel's backlog.
const MAX_LOGINS: usize = 1000;

/// How long sessions get to finish their commits and say goodbye.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Runs until SIGTERM or SIGINT.
pub fn serve(process: Process) -> Result<()> {
    let _lock = DirectoryLock::acquire(&process.directory)?;
    // Its threads each use a little memory. In huge pages that takes several times the room, and grows for hours.
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        tracing::debug!(%error, "cannot turn huge pages off");
    }
    let thread = std::thread::Builder::new()
        .name("master".into())
        .stack_size(CORE_STACK_BYTES)
        .spawn(|| block_on(Driver::Portable, run(process))?)?;
    thread.join().map_err(|_| Error::internal("the master failed"))?
}

async fn run(process: Process) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = listen(&process.config.master.listen).await?;
    let for_metrics = listen(process.config.master.metrics.as_ref().unwrap_or(&Address::loopback(0))).await?;
    socket2::SockRef::from(&listener).listen(MAX_LOGINS as i32)?;
    let tls = login::tls::load(&process, listener.local_addr()?.ip().is_loopback())?;
    let master = Master::start(process).await?;
    tracing::info!(address = %listener.local_addr()?, metrics = %for_metrics.local_addr()?, "the master is ready");
    master.metrics.address.set(Some(for_metrics.local_addr()?));
    spawn_local(metrics::http::serve(master.clone(), for_metrics)).detach();
    let accepting = spawn_local(accept(master.clone(), listener, tls));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    drop(accepting);
    stop(&master).await
}

async fn listen(address: &Address) -> Result<TcpListener> {
    TcpListener::bind(address.pair()).await.map_err(|error| {
        Error::new(SqlState::SYSTEM_ERROR, format!("cannot listen on {address}: {error}"))
            .hint("Choose another port, or stop what is using this one.")
    })
}

async fn accept(master: Rc<Master>, listener: TcpListener, tls: Option<Tls>) {
    let logins = Arc::new(Semaphore::new(MAX_LOGINS));
    while let Ok(permit) = logins.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((socket, _)) => {
                let (master, tls) = (master.clone(), tls.clone());
                let connection = async move {
                    let admitted = login::admit(&master, socket, tls.as_ref()).await;
                    drop(permit);
                    if let Some((client, login)) = admitted {
                        session::run(master, client, login).await;
                    }
                    Ok(())
                };
                spawn_local(caught(connection)).detach();
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(10 * RETRY_PAUSE).await;
            }
        }
    }
}

async fn stop(master: &Master) -> Result<()> {
    tracing::info!("the master is stopping");
    let started = Instant::now();
    while !master.sessions().is_empty() && started.elapsed() < STOP_PATIENCE {
        master.sessions().iter().for_each(|session| session.terminate());
        sleep(RETRY_PAUSE).await;
    }
    master.store.write(master.sequences.settle()).await
}
