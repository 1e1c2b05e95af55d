//! A file of records, each with its length and CRC-32 in front. The layout is in `docs/failover.md`.
//!
//! The first record is the format version and the master's identity, and the second the whole log. Each later one is
//! an update. A crash can tear only the last, which was never acknowledged.

use bytes::{Buf, BufMut};
use damson_control::master_log::{LogImage, put_edit, read_edits};
use damson_control::message::{LogUpdate, MasterIdentity};
use damson_types::{Error, Result, SqlState};

const FORMAT_VERSION: u32 = 1;

fn record(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), &crc32fast::hash(body).to_le_bytes(), body].concat()
}

pub fn encode_identity(identity: &MasterIdentity) -> Vec<u8> {
    let MasterIdentity { lineage, generation, start_count, log_position } = *identity;
    let mut body = FORMAT_VERSION.to_le_bytes().to_vec();
    [lineage, generation, start_count, log_position].into_iter().for_each(|field| body.put_u64_le(field));
    record(&body)
}

pub fn encode_update(update: &LogUpdate) -> Vec<u8> {
    let mut body = update.position.to_le_bytes().to_vec();
    update.edits.iter().for_each(|(key, value)| put_edit(&mut body, key, value.as_deref()));
    record(&body)
}

fn next_record<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, checksum) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u32_le().ok()?);
    bytes.split_off(..length as usize).filter(|body| length > 0 && crc32fast::hash(body) == checksum)
}

pub fn decode(mut bytes: &[u8]) -> Result<(MasterIdentity, LogImage)> {
    let damaged = || {
        Error::new(SqlState::DATA_CORRUPTED, "the file is damaged")
            .hint("Remove it; the master will send it again.")
    };
    let mut first = next_record(&mut bytes).ok_or_else(damaged)?;
    let version = first.try_get_u32_le().map_err(|_| damaged())?;
    if version > FORMAT_VERSION {
        let message =
            format!("it has format version {version}, and this release reads up to {FORMAT_VERSION}");
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
    }
    let mut field = || first.try_get_u64_le().map_err(|_| damaged());
    let identity = MasterIdentity {
        lineage: field()?,
        generation: field()?,
        start_count: field()?,
        log_position: field()?,
    };
    let mut image = LogImage::default();
    image.apply(next_record(&mut bytes).and_then(decode_update).ok_or_else(damaged)?);
    while let Some(update) = next_record(&mut bytes).and_then(decode_update) {
        image.apply(update);
    }
    Ok((identity, image))
}

fn decode_update(mut body: &[u8]) -> Option<LogUpdate> {
    Some(LogUpdate { position: body.try_get_u64_le().ok()?, whole: false, edits: read_edits(body)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASTER: MasterIdentity =
        MasterIdentity { lineage: 7, generation: 0, start_count: 2, log_position: 1 };

    #[test]
    fn a_torn_update_is_dropped_whole() {
        let put = |key: &str| (key.to_string(), Some(key.as_bytes().to_vec()));
        let whole = LogUpdate { position: 1, whole: false, edits: vec![put("a"), put("b")] };
        let last = LogUpdate { position: 2, whole: false, edits: vec![("a".into(), None), put("c")] };
        let start = [encode_identity(&MASTER), encode_update(&whole)].concat();
        let bytes = [start.clone(), encode_update(&last)].concat();
        let keys =
            |bytes: &[u8]| decode(bytes).map(|(_, image)| image.entries.into_keys().collect::<String>());
        assert_eq!(keys(&[&bytes[..], &[0; 64]].concat()).unwrap(), "bc");
        for cut in 0..bytes.len() {
            assert_eq!(keys(&bytes[..cut]).ok().as_deref(), (cut >= start.len()).then_some("ab"), "{cut}");
        }
    }
}
