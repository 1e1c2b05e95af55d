//! The Ethernet, IPv4 and UDP headers that the kernel would otherwise read and write for us.
//!
//! The UDP checksum is left at zero, as IPv4 allows, and is not read: every packet has a stronger check.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;

use bytes::BufMut;

use crate::address::{EthernetPath, Path};

const IP: usize = 14;
const UDP: usize = IP + 20;
pub(super) const HEADER_BYTES: usize = UDP + 8;

const DONT_FRAGMENT: u16 = 0x4000;
const TIME_TO_LIVE: u8 = 64;

/// The path and the payload of a frame that our XDP program has accepted.
pub(super) fn read(frame: &[u8]) -> Option<(Path, Range<usize>)> {
    let header: &[u8; HEADER_BYTES] = frame.first_chunk()?;
    let number = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
    let ip = |at: usize| Ipv4Addr::new(header[at], header[at + 1], header[at + 2], header[at + 3]);
    let ethernet = EthernetPath { ours: *header.first_chunk()?, next_hop: *header[6..].first_chunk()? };
    let path = Path {
        remote: (ip(IP + 12), number(UDP)).into(),
        local: Some(ip(IP + 16).into()),
        ethernet: Some(ethernet),
    };
    let end = UDP + usize::from(number(UDP + 4));
    (HEADER_BYTES..=frame.len()).contains(&end).then_some((path, HEADER_BYTES..end))
}

pub(super) fn write(
    ethernet: EthernetPath,
    from: SocketAddrV4,
    to: SocketAddrV4,
    payload: usize,
) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    let mut out = &mut header[..];
    out.put_slice(&ethernet.next_hop);
    out.put_slice(&ethernet.ours);
    out.put_u16(libc::ETH_P_IP as u16);
    for field in [0x4500, (HEADER_BYTES - IP + payload) as u16, 0, DONT_FRAGMENT] {
        out.put_u16(field);
    }
    out.put_slice(&[TIME_TO_LIVE, libc::IPPROTO_UDP as u8, 0, 0]);
    out.put_slice(&from.ip().octets());
    out.put_slice(&to.ip().octets());
    for field in [from.port(), to.port(), (HEADER_BYTES - UDP + payload) as u16] {
        out.put_u16(field);
    }
    let checksum = checksum(&header[IP..UDP]);
    header[IP + 10..IP + 12].copy_from_slice(&checksum.to_be_bytes());
    header
}

/// That of RFC 1071.
fn checksum(bytes: &[u8]) -> u16 {
    let sum: u32 = bytes.as_chunks().0.iter().map(|pair| u32::from(u16::from_be_bytes(*pair))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    !((folded & 0xffff) + (folded >> 16)) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_leads_back_to_its_sender() {
        let (from, to) = ("192.168.0.1:6000".parse().unwrap(), "192.168.0.199:6001".parse().unwrap());
        let header = write(EthernetPath { ours: [1; 6], next_hop: [2; 6] }, from, to, 87);
        assert_eq!(header[IP + 10..IP + 12], [0xb8, 0x61]);
        let frame = [&header[..], &[0; 90]].concat();
        let ethernet = Some(EthernetPath { ours: [2; 6], next_hop: [1; 6] });
        let path = Path { remote: from.into(), local: Some((*to.ip()).into()), ethernet };
        assert_eq!(read(&frame), Some((path, 42..129)));
        assert_eq!(read(&frame[..128]), None);
    }
}
