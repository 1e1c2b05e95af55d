//! Opens a directory: replays its newest whole log, starts a new one, and removes the files that nothing names.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use damson_types::{Error, Result, SqlState};

use super::{flush, frame, record};
use crate::codec::{Input, corrupt};
use crate::engine::Core;
use crate::files::{FileId, Files, Kind, Removal, write_error};
use crate::{Disk, Tuning};

/// Exists once a first log is durable. Without it, a directory that lost its log would pass for a new one.
const MARKER: &str = "initialized";

struct Listed {
    id: FileId,
    kind: Kind,
    name: String,
    size: u64,
}

pub async fn recover(disk: Rc<dyn Disk>, epoch: u64, tuning: Tuning) -> Result<Core> {
    let names = disk.list().await?;
    let is_marked = names.iter().any(|(name, _)| name == MARKER);
    let parse =
        |(name, size): (String, u64)| FileId::parse(&name).map(|(id, kind)| Listed { id, kind, name, size });
    let mut listed: Vec<Listed> = names.into_iter().filter_map(parse).collect();
    listed.sort_by_key(|file| std::cmp::Reverse(file.id));
    if let Some(newest) = listed.first().filter(|newest| newest.id.epoch > epoch) {
        let message = format!("file \"{}\" is of a later epoch than {epoch}", newest.name);
        return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
    }
    let number = listed.iter().map(|file| file.id.number + 1).max().unwrap_or(1);
    let mut core = Core::new(Files::new(disk, FileId { epoch, number }), tuning);

    let log = replay_newest(&core, &listed).await?;
    if log.is_none() && (is_marked || listed.iter().any(|file| file.kind != Kind::Log)) {
        return Err(corrupt("the segment's log is missing or damaged"));
    }
    core.lacks_files = match_files(&core, listed.into_iter().filter(|file| Some(&file.name) != log.as_ref()));

    core.files.remove_garbage(core.log.durable(), false).await;

    core.log.request_checkpoint();
    log.iter().for_each(|old| core.files.discard(old.clone(), Removal::After(core.log.appended())));
    match flush(&core).await {
        // Reading and dropping tables need no log.
        Err(error) if error.state == SqlState::DISK_FULL && is_marked => {
            tracing::warn!("started without a log: {error}")
        }
        other => other?,
    }
    if !is_marked {
        let text = Bytes::from_static(b"This directory holds a Damson segment.\n");
        core.files.disk.write(MARKER, 0, text).await.map_err(|error| write_error(MARKER, error))?;
        core.files.disk.sync(MARKER).await?;
    }
    core.files.remove_garbage(core.log.durable(), false).await;
    Ok(core)
}

/// Discards the files that the tables do not name. Returns whether one that they name is missing or short.
fn match_files(core: &Core, listed: impl Iterator<Item = Listed>) -> bool {
    let mut sizes: BTreeMap<String, u64> = listed.map(|file| (file.name, file.size)).collect();
    let mut lacks_files = false;
    for table in core.tables.borrow().values() {
        table.for_each_file(|file| {
            lacks_files |= sizes.remove(file.name()).is_none_or(|size| size < file.size())
        });
        core.touch(table);
    }
    sizes.into_keys().for_each(|name| core.files.discard(name, Removal::Now));
    lacks_files
}

/// Returns the name of the log.
async fn replay_newest(core: &Core, listed: &[Listed]) -> Result<Option<String>> {
    for Listed { name, size, .. } in listed.iter().filter(|file| file.kind == Kind::Log) {
        let bytes = core.files.disk.read(name, 0, *size as usize).await?;
        let frames = frame::frames(name, &bytes)?;
        if frames.is_empty() {
            continue;
        }
        // After the death of a process, what was read may be in the page cache only.
        core.files.disk.sync(name).await?;
        for records in frames {
            let input = &mut Input(records);
            while !input.0.is_empty() {
                record::replay(core, input).map_err(|error| error.detail(format!("File \"{name}\".")))?;
            }
        }
        return Ok(Some(name.clone()));
    }
    Ok(None)
}
