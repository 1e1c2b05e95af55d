//! What stable functions may know of the session. It is sent with each statement.

use damson_types::text::Context;
use damson_types::{Result, Zone};

#[derive(Clone, Debug, Default, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Settings {
    pub time_zone: String,
    /// As `timestamptz` values.
    pub transaction_start: i64,
    pub statement_start: i64,
}

impl Settings {
    /// What reading and writing values as text needs. An empty `time_zone` is UTC.
    pub fn context(&self) -> Result<Context> {
        Ok(Context { zone: Zone::named(&self.time_zone)?, now: self.transaction_start })
    }
}
