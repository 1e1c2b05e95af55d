//! What one run of a slice did.

#[derive(Clone, Debug, Default, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Report {
    /// For the command tag.
    pub rows_changed: u64,
    pub peak_memory_bytes: u64,
    /// In the order of `Node::walk`. Empty unless the run was analyzed.
    pub nodes: Vec<NodeReport>,
}

#[derive(Clone, Debug, Default, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct NodeReport {
    pub rows: u64,
    /// The time in this node and below it, waits included.
    pub nanos: u64,
    pub peak_memory_bytes: u64,
    pub spilled_bytes: u64,
    /// What a `Receive` took in.
    pub received_bytes: u64,
    /// Whether a join built its table from its first input after all.
    pub swapped_sides: bool,
    /// How many of a join's keys a scan looked up in an index.
    pub keys_looked_up: u64,
}
