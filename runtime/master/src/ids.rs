//! Hands out ids. The wide ones begin with the master's start count, so none is reused after a crash.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use damson_control::message::PlanId;
use damson_sql::Supplier;
use damson_types::ids::{IndexId, Oid, QueryId, StorageId, TransactionId};

use crate::session::Pid;

/// The ids of one run of the master.
const RUN_BITS: u32 = 44;

pub struct Ids {
    oid: AtomicU32,
    pid: AtomicU32,
    storage: AtomicU64,
    transaction: AtomicU64,
    query: AtomicU64,
}

impl Ids {
    pub fn new(start_count: u64, next_oid: Oid) -> Ids {
        let first = || AtomicU64::new(start_count << RUN_BITS);
        Ids { oid: next_oid.0.into(), pid: 0.into(), storage: first(), transaction: first(), query: first() }
    }

    /// Stored with each change to the catalog. An oid that no commit has seen may be given again.
    pub fn next_oid(&self) -> Oid {
        Oid(self.oid.load(Relaxed))
    }

    /// No oid up to `last` is given from now on.
    pub fn reserve_oids(&self, last: Oid) {
        self.oid.fetch_max(last.0.saturating_add(1), Relaxed);
    }

    pub fn pid(&self) -> Pid {
        (self.pid.fetch_add(1, Relaxed) % i32::MAX as u32) as Pid + 1
    }

    pub fn transaction(&self) -> TransactionId {
        TransactionId(self.transaction.fetch_add(1, Relaxed))
    }

    pub fn query(&self) -> QueryId {
        QueryId(self.query.fetch_add(1, Relaxed))
    }

    pub fn plan(&self) -> PlanId {
        PlanId(self.query().0)
    }
}

impl Supplier for Ids {
    fn oid(&self) -> Oid {
        Oid(self.oid.fetch_add(1, Relaxed))
    }

    fn storage(&self) -> StorageId {
        StorageId(self.storage.fetch_add(1, Relaxed))
    }

    fn index(&self) -> IndexId {
        IndexId(self.storage().0)
    }

    fn password_verifier(&self, password: &str) -> String {
        postgres_protocol::password::scram_sha_256(password.as_bytes())
    }
}
