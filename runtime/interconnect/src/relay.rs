//! A bad network for tests that have no root: a UDP relay that translates addresses, and drops packets.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, Weak};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::driver::SOCKET_BUFFER_BYTES;

/// Stands in front of one endpoint. As a NAT does, it forwards each caller's packets from a random port, and
/// takes replies only there, from the address that it called. It stops when it is dropped.
pub struct Relay {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    loss: f64,
    largest_packet: usize,
    rng: SmallRng,
    /// For each caller, the socket that speaks for it.
    mappings: HashMap<SocketAddr, Arc<UdpSocket>>,
}

impl Relay {
    pub fn start(listen: SocketAddr, target: SocketAddr) -> io::Result<Relay> {
        let front = bind(listen)?;
        let state = State {
            loss: 0.0,
            largest_packet: usize::MAX,
            rng: SmallRng::seed_from_u64(1),
            mappings: HashMap::new(),
        };
        let relay = Relay { address: front.local_addr()?, state: Arc::new(Mutex::new(state)) };
        let state = Arc::downgrade(&relay.state);
        std::thread::Builder::new().name("relay".into()).spawn(move || forward(&front, target, &state))?;
        Ok(relay)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Drops this share of the packets in each direction, and all that are larger than `largest_packet`.
    pub fn set_faults(&self, loss: f64, largest_packet: usize) {
        let mut state = lock(&self.state);
        (state.loss, state.largest_packet) = (loss, largest_packet);
    }

    /// Forgets every mapping, as a NAT that restarts does.
    pub fn rebind(&self) {
        lock(&self.state).mappings.clear();
    }
}

fn lock(state: &Mutex<State>) -> std::sync::MutexGuard<'_, State> {
    state.lock().expect("the relay does not panic")
}

fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    socket2::SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn forward(front: &UdpSocket, target: SocketAddr, state: &Weak<Mutex<State>>) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let Some(state) = state.upgrade() {
        let backs: Vec<_> = lock(&state).mappings.values().cloned().collect();
        let sockets = backs.iter().map(Arc::as_ref).chain([front]);
        let mut watched: Vec<PollFd> = sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        let _ = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: 50_000_000 }));

        let State { loss, largest_packet, rng, mappings } = &mut *lock(&state);
        let mut passes = |length: usize| length <= *largest_packet && !rng.random_bool(*loss);
        // A send that fails is one more lost packet.
        while let Ok((length, caller)) = front.recv_from(&mut buffer) {
            let back = match mappings.entry(caller) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let back = bind((Ipv4Addr::LOCALHOST, 0).into())?;
                    back.connect(target)?;
                    new.insert(Arc::new(back))
                }
            };
            passes(length).then(|| back.send(&buffer[..length]));
        }
        for (caller, back) in mappings {
            while let Ok(length) = back.recv(&mut buffer) {
                passes(length).then(|| front.send_to(&buffer[..length], caller));
            }
        }
    }
    Ok(())
}
