//! What a primary and its mirror say to each other.

use bytes::Bytes;
use damson_control::topology::Segment;
use damson_interconnect::{Receiver, Route};
use damson_types::ids::SegmentId;
use damson_types::{Error, Result, SqlState};
use rkyv::rancor::BoxedError;
use rkyv::util::AlignedVec;
use rkyv::{Archive, Deserialize, Serialize};

/// Each may be followed by bytes.
#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum Note {
    /// The mirror's first words: the name and size of each of its files.
    Holding(Vec<(String, u64)>),
    /// The mirror ceases to be a whole copy.
    Begin,
    Write {
        name: String,
        offset: u64,
    },
    Remove {
        name: String,
    },
    Ask {
        ticket: u64,
        request: Request,
    },
    /// Followed by what was read, or by nothing if it could not be.
    Answer {
        ticket: u64,
    },
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum Request {
    Sync {
        name: String,
    },
    Read {
        name: String,
        offset: u64,
        length: u64,
    },
    /// Answered when every earlier sync is done, and the mirror is a whole copy again.
    Seal,
}

impl Note {
    /// The length of the note, the note, then the bytes.
    pub fn encode(&self, bytes: &[u8]) -> Bytes {
        let note = rkyv::to_bytes::<BoxedError>(self).expect("a note is small, and plain data");
        [&(note.len() as u32).to_le_bytes(), &note[..], bytes].concat().into()
    }

    pub async fn receive(receiver: &mut Receiver) -> Result<(Note, Bytes)> {
        let message = match receiver.recv_bytes().await {
            Ok(Some(message)) => message,
            Err(error) if error.state != SqlState::QUERY_CANCELED => return Err(error),
            _ => return Err(fault("has ended the session")),
        };
        Note::decode(&message).ok_or_else(|| fault("sent a malformed message"))
    }

    fn decode(message: &Bytes) -> Option<(Note, Bytes)> {
        let (length, rest) = message.split_first_chunk()?;
        let (note, bytes) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let mut aligned = AlignedVec::<16>::with_capacity(note.len());
        aligned.extend_from_slice(note);
        Some((rkyv::from_bytes::<Note, BoxedError>(&aligned).ok()?, message.slice_ref(bytes)))
    }
}

/// From the primary to the mirror. No two sessions share one.
pub fn route(id: SegmentId, segment: &Segment) -> Route {
    Route::mirror(id, segment.epoch.0 << 32 | segment.sync_round & 0xffff_ffff)
}

pub fn fault(what: &str) -> Error {
    Error::new(SqlState::CONNECTION_FAILURE, format!("the other copy {what}"))
}
