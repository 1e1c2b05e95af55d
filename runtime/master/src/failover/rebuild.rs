//! Rebuilds a lost master from the copies of its log that the hosts keep.

use damson_control::config::HostConfig;
use damson_control::master_log::LogImage;
use damson_control::message::{FromHost, ToHost};
use damson_control::stream::Connector;
use damson_control::{DirectoryLock, Process};
use damson_types::{Error, Result, SqlState};
use futures::future::join_all;

use super::link::{answer, out_of_turn};
use super::{STORE_KEY, Saved};
use crate::store::Store;

/// Writes the newest copy into the master's directory, and returns the host that had it. A write is acknowledged
/// once any one host has it, so every host must answer, unless `without_all_hosts`.
pub fn rebuild(process: &Process, without_all_hosts: bool) -> Result<String> {
    let _lock = DirectoryLock::acquire(&process.directory)?;
    let connector = Connector::new(&process.credentials)?;
    let hosts: Vec<_> = process.config.hosts.iter().collect();
    let fetches = join_all(hosts.iter().map(|host| fetch(process, &connector, host)));
    let answers = damson_reactor::block_on(damson_reactor::Driver::Portable, fetches)?;
    let mut copies = Vec::new();
    for (host, answer) in hosts.iter().zip(answers) {
        match answer {
            Ok(copy) => copies.extend(copy.map(|(saved, image)| (saved, image, &host.name))),
            Err(_) if without_all_hosts || host.retire => {}
            Err(error) => {
                return Err(Error::new(
                    error.state,
                    format!("host {} did not give its copy: {error}", host.name),
                )
                .hint("It may have the newest commits. Start it, or use --force if it is lost for good."));
            }
        }
    }
    let newest = copies.into_iter().max_by_key(|(saved, image, _)| (saved.generation, image.position));
    let (mut saved, mut image, host) = newest.ok_or_else(|| {
        Error::new(SqlState::UNDEFINED_FILE, "no host has a copy of the master's log")
            .hint("Hosts keep one only in a cluster with mirrors. Restore a backup.")
    })?;
    // The new generation is what fences the old master.
    saved.generation += 1;
    image.entries.insert(STORE_KEY.into(), serde_json::to_vec(&saved).map_err(unreadable)?);
    Store::restore(&process.directory, image)?;
    Ok(host.clone())
}

async fn fetch(
    process: &Process,
    connector: &Connector,
    host: &HostConfig,
) -> Result<Option<(Saved, LogImage)>> {
    let mut stream = connector.host(&host.name, &process.address_of(host)?).await?;
    stream.outbox().send(&ToHost::FetchLog);
    let FromHost::Log(whole) = answer(&mut stream).await? else { return Err(out_of_turn()) };
    let mut image = LogImage::default();
    image.apply(whole);
    let saved = image.entries.get(STORE_KEY).map(|bytes| serde_json::from_slice(bytes)).transpose();
    Ok(saved.map_err(unreadable)?.map(|saved| (saved, image)))
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::new(SqlState::DATA_CORRUPTED, format!("the recorded topology is unreadable: {error}"))
}
