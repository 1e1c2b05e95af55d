//! What stable functions may know of the session. It is sent with each statement.

#[derive(Clone, Debug, Default, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Settings {
    pub time_zone: String,
    /// As `timestamptz` values.
    pub transaction_start: i64,
    pub statement_start: i64,
}
