//! What an endpoint has done since it started.

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Stats {
    pub packets_sent: u64,
    pub packets_received: u64,
    /// UDP payload, with headers and resends.
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// Packets of ours that the peer did not get.
    pub packets_lost: u64,
    /// Damaged and foreign packets.
    pub packets_rejected: u64,
    /// Duplicated and replayed packets.
    pub packets_replayed: u64,
    /// Packets sent or received through AF_XDP.
    pub packets_bypassed: u64,
    /// Bytes handed by reference to cores of the same host.
    pub bytes_in_host: u64,
}

impl std::ops::Add for Stats {
    type Output = Stats;

    fn add(self, other: Stats) -> Stats {
        Stats {
            packets_sent: self.packets_sent + other.packets_sent,
            packets_received: self.packets_received + other.packets_received,
            bytes_sent: self.bytes_sent + other.bytes_sent,
            bytes_received: self.bytes_received + other.bytes_received,
            packets_lost: self.packets_lost + other.packets_lost,
            packets_rejected: self.packets_rejected + other.packets_rejected,
            packets_replayed: self.packets_replayed + other.packets_replayed,
            packets_bypassed: self.packets_bypassed + other.packets_bypassed,
            bytes_in_host: self.bytes_in_host + other.bytes_in_host,
        }
    }
}
