//! One segment's tables: column files, log, row versions and indexes.
