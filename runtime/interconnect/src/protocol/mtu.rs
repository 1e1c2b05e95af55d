//! Finds the largest packet that a path carries, by trying (RFC 8899). ICMP is never relied on.
//!
//! Probes ride along with bulk data and need no timer: one that is not answered is tried again after twice as
//! many bytes as the last time.

use super::seal::whole_blocks;

/// Every IPv6 path carries this, and so does every IPv4 path in practice.
pub(super) const BASE_PACKET: usize = 1200;

/// The MTUs of tunnels, overlays, Ethernet, jumbo frames and loopback. Two of the last fill a `Transmit`.
const LADDER: [usize; 8] = [1300, 1400, 1450, 1500, 4000, 8900, 9000, 32_500];

const FIRST_RETRY_BYTES: u64 = 32 << 10;
const LAST_RETRY_BYTES: u64 = 256 << 20;

/// Acknowledgements in a row that report large packets lost and none arrived.
const BLACK_HOLE_STRIKES: u32 = 3;

pub(super) struct Mtu {
    /// The UDP payload of a full packet.
    pub packet_size: usize,
    ip_overhead: usize,
    next_probe_at: u64,
    retry_bytes: u64,
    strikes: u32,
}

impl Mtu {
    pub fn new(is_ipv6: bool) -> Mtu {
        Mtu {
            packet_size: BASE_PACKET,
            ip_overhead: if is_ipv6 { 48 } else { 28 },
            next_probe_at: FIRST_RETRY_BYTES,
            retry_bytes: FIRST_RETRY_BYTES,
            strikes: 0,
        }
    }

    pub fn path_mtu(&self) -> usize {
        self.packet_size + self.ip_overhead
    }

    /// The size of a probe to send, now that the link has sent `offset` bytes.
    pub fn probe(&mut self, offset: u64) -> Option<usize> {
        if offset < self.next_probe_at {
            return None;
        }
        self.next_probe_at = offset + self.retry_bytes;
        self.retry_bytes = (2 * self.retry_bytes).min(LAST_RETRY_BYTES);
        self.next_size()
    }

    fn next_size(&self) -> Option<usize> {
        LADDER.iter().map(|mtu| mtu - self.ip_overhead).find(|size| *size > self.packet_size)
    }

    pub fn on_probe_arrived(&mut self, size: usize) {
        if Some(size) == self.next_size() {
            (self.packet_size, self.next_probe_at, self.retry_bytes) = (size, 0, FIRST_RETRY_BYTES);
        }
    }

    /// The largest packets that one acknowledgement showed to have arrived and to be lost.
    pub fn on_fates(&mut self, largest_arrived: usize, largest_lost: usize) {
        if largest_arrived > BASE_PACKET
            && largest_arrived >= largest_lost.min(whole_blocks(self.packet_size))
        {
            self.strikes = 0;
        } else if largest_lost > BASE_PACKET {
            self.strikes += 1;
        }
        if self.strikes >= BLACK_HOLE_STRIKES {
            *self = Mtu {
                packet_size: BASE_PACKET,
                next_probe_at: 0,
                retry_bytes: FIRST_RETRY_BYTES,
                strikes: 0,
                ..*self
            };
        }
    }
}
