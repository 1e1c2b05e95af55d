//! The catalog in the store: one record for each object that is neither built in nor temporary.

use damson_catalog::{Catalog, Change, Object, oids};
use damson_control::Process;
use damson_types::Result;
use damson_types::ids::Oid;

use crate::store::{Contents, Edit};
use crate::{session, system};

const PREFIX: &str = "object/";
const NEXT_OID_KEY: &str = "next_oid";

/// The catalog and, for a new cluster, the edits that store its first objects.
pub fn load(process: &Process, contents: &Contents) -> Result<(Catalog, Vec<Edit>)> {
    let mut objects =
        contents.entries(PREFIX).map(|(_, bytes)| Object::decode(bytes)).collect::<Result<Vec<_>>>()?;
    let mut edits = vec![];
    if objects.is_empty() {
        let (config, password) = (&process.config.master, process.credentials.password.as_ref());
        let verifier =
            password.map(|password| postgres_protocol::password::scram_sha_256(password.as_bytes()));
        objects = Catalog::first_objects(&config.user, verifier, &config.database);
        edits.extend(objects.iter().map(put));
    }
    let mut catalog = Catalog::new();
    session::functions::objects()
        .chain(system::objects())
        .chain(objects)
        .for_each(|object| catalog.put(object));
    Ok((catalog, edits))
}

pub fn next_oid(contents: &Contents) -> Result<Oid> {
    Ok(contents.get(NEXT_OID_KEY)?.unwrap_or(oids::FIRST_USER))
}

/// Stores the outcome of `changes`, which `catalog` holds. Empty if they are all temporary.
pub fn edits(changes: &[Change], catalog: &Catalog, next_oid: Oid) -> Vec<Edit> {
    let is_lasting =
        |change: &&Change| change.before.iter().chain(&change.after).any(|object| !object.temporary);
    let mut oids: Vec<_> = changes.iter().filter(is_lasting).map(|change| change.oid).collect();
    oids.sort_unstable();
    oids.dedup();
    let edit = |&oid: &Oid| catalog.get(oid).map_or_else(|| Edit::Delete(key(oid)), |object| put(object));
    oids.iter().map(edit).chain(oids.first().map(|_| Edit::put(NEXT_OID_KEY, &next_oid))).collect()
}

fn put(object: &Object) -> Edit {
    Edit::Put(key(object.oid), object.encode())
}

fn key(oid: Oid) -> String {
    format!("{PREFIX}{oid}")
}
