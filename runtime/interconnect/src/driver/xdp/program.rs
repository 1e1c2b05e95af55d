//! The XDP program that hands our packets to our sockets, and leaves everything else to the kernel.
//!
//! It is a few dozen instructions, written out here so that the build needs no BPF compiler. It takes an
//! unfragmented IPv4 UDP packet for our address if it arrives on queue `n` for port `first + n`.

use std::ffi::CString;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use xdp::nic::NicIndex;

use super::MAX_FRAME_BYTES;
use super::headers::HEADER_BYTES;

/// The most endpoints of one host that can bypass the kernel.
const MAX_QUEUES: u32 = 1024;

// From linux/bpf.h.
const BPF_MAP_CREATE: i32 = 0;
const BPF_MAP_UPDATE_ELEM: i32 = 2;
const BPF_PROG_LOAD: i32 = 5;
const BPF_LINK_CREATE: i32 = 28;
const BPF_MAP_TYPE_XSKMAP: u32 = 17;
const BPF_PROG_TYPE_XDP: u32 = 6;
const BPF_XDP: u32 = 37;
const BPF_PSEUDO_MAP_FD: u8 = 1;
const BPF_FUNC_REDIRECT_MAP: i32 = 51;
const XDP_PASS: i32 = 2;
const XDP_FLAGS_SKB_MODE: u32 = 2;

// Opcodes, from RFC 9669.
const LOAD_8: u8 = 0x71;
const LOAD_16: u8 = 0x69;
const LOAD_32: u8 = 0x61;
const LOAD_WIDE: u8 = 0x18;
const MOVE: u8 = 0xbf;
const SET: u8 = 0xb7;
const ADD: u8 = 0x07;
const AND: u8 = 0x57;
const FROM_BIG_ENDIAN: u8 = 0xdc;
const IF_ABOVE: u8 = 0x2d;
const IF_AT_MOST: u8 = 0xbd;
const IF_NOT_32: u8 = 0x56;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

/// The kernel detaches it when this is dropped, or the process dies.
pub(crate) struct Program {
    pub interface: NicIndex,
    sockets: OwnedFd,
    _link: OwnedFd,
}

impl Program {
    /// `first` is the address of endpoint 0.
    pub fn attach(interface: &str, first: SocketAddrV4) -> io::Result<Program> {
        let interface = NicIndex::lookup_by_name(&CString::new(interface)?)?;
        let interface = interface.ok_or_else(|| io::Error::other("there is no such interface"))?;
        let sockets = create(BPF_MAP_CREATE, &[BPF_MAP_TYPE_XSKMAP, 4, 4, MAX_QUEUES])?;
        let code = assemble(first, sockets.as_raw_fd());
        let ([code_0, code_1], [licence_0, licence_1]) =
            (pointer(code.as_ptr()), pointer(c"Apache-2.0".as_ptr()));
        let program = create(
            BPF_PROG_LOAD,
            &[BPF_PROG_TYPE_XDP, code.len() as u32, code_0, code_1, licence_0, licence_1],
        )?;
        let link = |mode| create(BPF_LINK_CREATE, &[program.as_raw_fd() as u32, interface.0, BPF_XDP, mode]);
        // A driver may refuse XDP, as many do with jumbo frames. The kernel's slower mode works on any.
        Ok(Program { interface, sockets, _link: link(0).or_else(|_| link(XDP_FLAGS_SKB_MODE))? })
    }

    pub fn add_socket(&self, queue: u32, socket: RawFd) -> io::Result<()> {
        let ([key_0, key_1], [value_0, value_1]) = (pointer(&raw const queue), pointer(&raw const socket));
        bpf(BPF_MAP_UPDATE_ELEM, &[self.sockets.as_raw_fd() as u32, 0, key_0, key_1, value_0, value_1])
            .map(drop)
    }
}

/// A pointer, as two fields of an attribute.
fn pointer<T>(to: *const T) -> [u32; 2] {
    bytemuck::cast(to.expose_provenance() as u64)
}

/// `attribute` is the start of a `bpf_attr`, of which the kernel takes the rest as zero.
fn bpf(command: i32, attribute: &[u32]) -> io::Result<RawFd> {
    // SAFETY: the commands that we use only read the attribute and what it points to, which the callers keep alive.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attribute.as_ptr(), size_of_val(attribute)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as RawFd) }
}

fn create(command: i32, attribute: &[u32]) -> io::Result<OwnedFd> {
    // SAFETY: these commands return a new descriptor.
    bpf(command, attribute).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// An instruction is an opcode, a destination register, a source register, an offset and a constant.
fn assemble(first: SocketAddrV4, sockets: RawFd) -> Vec<[u8; 8]> {
    let network_order = |bytes: [u8; 2]| i32::from(u16::from_ne_bytes(bytes));
    let require = |load, at, value| [(load, 4, 2, at, 0), (IF_NOT_32, 4, 0, 0, value)];
    let code: Vec<(u8, u8, u8, i16, i32)> = [
        // r1 is the context. Register 2 gets the frame's start, and register 3 its end.
        &[(LOAD_32, 2, 1, 0, 0), (LOAD_32, 3, 1, 4, 0)][..],
        &[(MOVE, 4, 2, 0, 0), (ADD, 4, 0, 0, HEADER_BYTES as i32), (IF_ABOVE, 4, 3, 0, 0)],
        &[(MOVE, 4, 2, 0, 0), (ADD, 4, 0, 0, MAX_FRAME_BYTES as i32 + 1), (IF_AT_MOST, 4, 3, 0, 0)],
        &require(LOAD_16, 12, network_order([0x08, 0x00])),
        &require(LOAD_8, 14, 0x45),
        &require(LOAD_8, 23, libc::IPPROTO_UDP),
        &require(LOAD_32, 30, i32::from_ne_bytes(first.ip().octets())),
        // The fragment offset, and the flag for more fragments.
        &[(LOAD_16, 4, 2, 20, 0), (AND, 4, 0, 0, network_order([0x3f, 0xff])), (IF_NOT_32, 4, 0, 0, 0)],
        // Register 4 gets the port less the first, which must be the queue, in register 2.
        &[(LOAD_16, 4, 2, 36, 0), (FROM_BIG_ENDIAN, 4, 0, 0, 16), (ADD, 4, 0, 0, -i32::from(first.port()))],
        &[(LOAD_32, 2, 1, 16, 0), (IF_ABOVE, 4, 2, 0, 0), (IF_ABOVE, 2, 4, 0, 0)],
        // A queue without a socket passes its packets too.
        &[(LOAD_WIDE, 1, BPF_PSEUDO_MAP_FD, 0, sockets), (0, 0, 0, 0, 0), (SET, 3, 0, 0, XDP_PASS)],
        &[(CALL, 0, 0, 0, BPF_FUNC_REDIRECT_MAP), (EXIT, 0, 0, 0, 0)],
        // Every jump comes here.
        &[(SET, 0, 0, 0, XDP_PASS), (EXIT, 0, 0, 0, 0)],
    ]
    .concat();
    let pass = code.len() as i16 - 2;
    let encode = |(position, (opcode, to, from, offset, constant)): (i16, (u8, u8, u8, i16, i32))| {
        let offset =
            if [IF_ABOVE, IF_AT_MOST, IF_NOT_32].contains(&opcode) { pass - position - 1 } else { offset };
        let ([a, b], [c, d, e, f]) = (offset.to_le_bytes(), constant.to_le_bytes());
        [opcode, from << 4 | to, a, b, c, d, e, f]
    };
    (0..).zip(code).map(encode).collect()
}
