//! The copy of the master's log that hosts keep, and the rule by which they know their master.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use damson_types::{Error, Result, SqlState};

use crate::message::{LogUpdate, MasterIdentity};

/// The log as it stands at one position.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogImage {
    pub position: u64,
    pub entries: BTreeMap<String, Vec<u8>>,
}

impl LogImage {
    pub fn apply(&mut self, update: LogUpdate) {
        if update.whole {
            self.entries.clear();
        }
        self.position = update.position;
        for (key, value) in update.edits {
            match value {
                Some(value) => self.entries.insert(key, value),
                None => self.entries.remove(&key),
            };
        }
    }

    pub fn to_update(&self) -> LogUpdate {
        let edits = self.entries.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
        LogUpdate { position: self.position, whole: true, edits }
    }
}

/// A key and its new value, or `None` to delete it.
pub type LogEdit = (String, Option<Vec<u8>>);

/// In place of a value's length.
const DELETED: u32 = u32::MAX;

/// As the master's journal and the hosts' copies store it: the key and the value, each after its 32-bit length.
pub fn put_edit(output: &mut Vec<u8>, key: &str, value: Option<&[u8]>) {
    output.put_u32_le(key.len() as u32);
    output.put_slice(key.as_bytes());
    output.put_u32_le(value.map_or(DELETED, |value| value.len() as u32));
    output.put_slice(value.unwrap_or_default());
}

pub fn read_edits(mut bytes: &[u8]) -> Option<Vec<LogEdit>> {
    let mut edits = Vec::new();
    while let Ok(length) = bytes.try_get_u32_le() {
        let key = str::from_utf8(bytes.split_off(..length as usize)?).ok()?.to_owned();
        let value = match bytes.try_get_u32_le().ok()? {
            DELETED => None,
            length => Some(bytes.split_off(..length as usize)?.to_vec()),
        };
        edits.push((key, value));
    }
    Some(edits)
}

impl MasterIdentity {
    /// The state with which a host refuses a master that another has replaced.
    pub const FENCED: SqlState = SqlState::ADMIN_SHUTDOWN;

    /// Whether a host that last accepted `known` may obey this master.
    pub fn check_succeeds(&self, known: &MasterIdentity) -> Result<()> {
        let forgetful = |what: &str| {
            Err(Error::new(
                SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("it refuses this master, {what}"),
            )
            .hint("Stop the master, and run `damson recover --master`"))
        };
        if self.lineage != known.lineage {
            forgetful("whose log is not the one that the cluster began with")
        } else if (self.generation, self.start_count) < (known.generation, known.start_count) {
            Err(Error::new(Self::FENCED, "it refuses this master, because a newer one has taken over"))
        } else if self.log_position < known.log_position {
            forgetful("whose log is behind the host's copy")
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_master_that_may_have_forgotten_is_refused() {
        let known = MasterIdentity { lineage: 9, generation: 1, start_count: 5, log_position: 70 };
        let verdict = |master: MasterIdentity| master.check_succeeds(&known).map_err(|error| error.state);
        assert_eq!(verdict(known), Ok(()));
        assert_eq!(verdict(MasterIdentity { generation: 2, start_count: 4, ..known }), Ok(()));
        assert_eq!(verdict(MasterIdentity { start_count: 4, ..known }), Err(MasterIdentity::FENCED));
        assert_eq!(
            verdict(MasterIdentity { generation: 0, start_count: 6, ..known }),
            Err(MasterIdentity::FENCED)
        );
        assert!(verdict(MasterIdentity { start_count: 6, log_position: 69, ..known }).is_err());
        assert!(verdict(MasterIdentity { lineage: 8, start_count: 6, ..known }).is_err());
    }
}
