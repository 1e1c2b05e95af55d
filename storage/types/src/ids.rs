//! A type for each kind of id, so that swapped arguments fail to compile.

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($number:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub $number);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    /// A share of the data: Greenplum's content id. A primary and its mirror have the same one.
    SegmentId(u16);
    /// One execution of a plan. Never reused, also across restarts of the master.
    QueryId(u64);
    /// A part of a plan that runs without crossing a motion. Slice 0 runs on the master.
    SliceId(u16);
    /// A column of a plan. It keeps its id from where it is computed to wherever it is used.
    ColumnId(u32);
    /// A catalog object, as PostgreSQL's catalogs show it.
    Oid(u32);
    /// A table's rows on the segments. `TRUNCATE` and rewrites take a new one. Never reused.
    StorageId(u64);
    /// A stored column within its storage. Never reused.
    AttributeId(u16);
    /// An index on the segments. Never reused.
    IndexId(u64);
    /// Includes the master's start count, so it is never reused.
    TransactionId(u64);
    /// The order of commits. A snapshot is the newest commit number that it sees.
    CommitNumber(u64);
    /// The order of statements within a transaction.
    StatementNumber(u32);
}
