//! The addresses and control messages of `sendmsg` and `recvmsg`, as cmsg(3), ip(7), ipv6(7) and udp(7) lay them out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use io_uring::types::RecvMsgOut;
use socket2::SockAddr;

use crate::address::Path;
use crate::protocol::Transmit;

/// Room for a timestamp, a traffic class, a segment size, and packet information of both families.
const CONTROL_BYTES: usize = 192;

/// A `cmsghdr` is a length of one word, a level and a type. Each message is padded to a word.
const WORD: usize = size_of::<usize>();
const CONTROL_HEADER: usize = WORD + 8;

fn empty_header() -> libc::msghdr {
    // SAFETY: zero is a valid value of each field.
    unsafe { std::mem::zeroed() }
}

/// Tells a multishot receive how much room to leave for the address and the control messages.
pub(super) fn receive_layout() -> libc::msghdr {
    let mut layout = empty_header();
    layout.msg_namelen = size_of::<libc::sockaddr_in6>().next_multiple_of(WORD) as _;
    layout.msg_controllen = CONTROL_BYTES as _;
    layout
}

/// The path of a datagram, and the size of the packets that were coalesced into it.
pub(super) fn origin(received: &RecvMsgOut) -> Option<(Path, usize)> {
    let (mut local, mut packet_size) = (None, received.payload_data().len());
    let mut control = received.control_data();
    while let Some(length) = field(control, 0).map(usize::from_ne_bytes) {
        let data = control.get(CONTROL_HEADER..length)?;
        match (i32::from_ne_bytes(field(control, WORD)?), i32::from_ne_bytes(field(control, WORD + 4)?)) {
            (libc::SOL_UDP, libc::UDP_GRO) => packet_size = u32::from_ne_bytes(field(data, 0)?) as usize,
            (libc::IPPROTO_IP, libc::IP_PKTINFO) => local = Some(IpAddr::from(field::<4>(data, 8)?)),
            (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => local = Some(IpAddr::from(field::<16>(data, 0)?)),
            _ => {}
        }
        control = control.get(length.next_multiple_of(WORD)..).unwrap_or_default();
    }
    (packet_size > 0).then_some((Path::new(socket_address(received.name_data())?, local), packet_size))
}

fn socket_address(name: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(field(name, 2)?);
    match i32::from(u16::from_ne_bytes(field(name, 0)?)) {
        libc::AF_INET => Some((Ipv4Addr::from(field::<4>(name, 4)?), port).into()),
        libc::AF_INET6 => {
            let scope = u32::from_ne_bytes(field(name, 24)?);
            Some(SocketAddrV6::new(Ipv6Addr::from(field::<16>(name, 8)?), port, 0, scope).into())
        }
        _ => None,
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// All that a send points to, besides its bytes.
pub(super) struct Envelope {
    header: libc::msghdr,
    bytes: libc::iovec,
    destination: SockAddr,
    control: Vec<u8>,
}

impl Envelope {
    pub fn new() -> Envelope {
        Envelope {
            header: empty_header(),
            bytes: libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 },
            destination: SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into(),
            control: Vec::with_capacity(CONTROL_BYTES),
        }
    }

    /// The message is valid until the envelope is moved or addressed again.
    pub fn address(&mut self, bytes: *mut u8, transmit: &Transmit) -> *const libc::msghdr {
        self.bytes = libc::iovec { iov_base: bytes.cast(), iov_len: transmit.length };
        self.destination = transmit.path.remote.into();
        self.control.clear();
        if transmit.length > transmit.packet_size {
            self.add_control(
                libc::SOL_UDP,
                libc::UDP_SEGMENT,
                &[&(transmit.packet_size as u16).to_ne_bytes()],
            );
        }
        // The zeros leave the interface to the routing table.
        match transmit.path.local {
            Some(IpAddr::V4(source)) => {
                self.add_control(libc::IPPROTO_IP, libc::IP_PKTINFO, &[&[0; 4], &source.octets(), &[0; 4]])
            }
            Some(IpAddr::V6(source)) => {
                self.add_control(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, &[&source.octets(), &[0; 4]])
            }
            None => {}
        }
        (self.header.msg_name, self.header.msg_namelen) =
            (self.destination.as_ptr().cast_mut().cast(), self.destination.len());
        (self.header.msg_iov, self.header.msg_iovlen) = (&raw mut self.bytes, 1);
        (self.header.msg_control, self.header.msg_controllen) =
            (self.control.as_mut_ptr().cast(), self.control.len() as _);
        &raw const self.header
    }

    fn add_control(&mut self, level: i32, kind: i32, fields: &[&[u8]]) {
        let length = CONTROL_HEADER + fields.iter().map(|field| field.len()).sum::<usize>();
        for part in
            [&length.to_ne_bytes()[..], &level.to_ne_bytes(), &kind.to_ne_bytes()].iter().chain(fields)
        {
            self.control.extend_from_slice(part);
        }
        self.control.resize(self.control.len().next_multiple_of(WORD), 0);
    }
}
