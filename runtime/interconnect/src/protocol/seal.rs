//! AES-128-GCM for one direction of a session. The packet number is the nonce, and also chooses the key.
//!
//! The header needs no separate authentication: with another sender or number, a packet does not open.

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;

use super::packet::{HEADER_BYTES, TAG_BYTES};

/// Half of the limit that RFC 9001 sets for one AES-GCM key.
const PACKETS_PER_KEY: u64 = 1 << 22;

/// The largest packet within `limit` whose body is whole cipher blocks. A part block costs a tenth more time.
pub(super) fn whole_blocks(limit: usize) -> usize {
    limit - (limit - HEADER_BYTES - TAG_BYTES) % 16
}

pub(super) struct Seal {
    secret: [u8; 32],
    generation: u64,
    key: LessSafeKey,
}

impl Seal {
    pub fn new(secret: [u8; 32]) -> Seal {
        Seal { secret, generation: 0, key: derive(&secret, 0) }
    }

    /// `packet` is a header, a body and room for the tag.
    pub fn seal(&mut self, number: u64, packet: &mut [u8]) {
        let generation = number / PACKETS_PER_KEY;
        if generation != self.generation {
            (self.generation, self.key) = (generation, derive(&self.secret, generation));
        }
        let rest = &mut packet[HEADER_BYTES..];
        let (body, tag) = rest.split_at_mut(rest.len() - TAG_BYTES);
        let made = self.key.seal_in_place_separate_tag(nonce(number), Aad::empty(), body);
        tag.copy_from_slice(made.expect("a packet is far below the cipher's limit").as_ref());
    }

    /// The body, decrypted in place. A straggler under the key before is refused, and so counts as lost.
    pub fn open<'a>(&mut self, number: u64, packet: &'a mut [u8]) -> Option<&'a [u8]> {
        let sealed = &mut packet[HEADER_BYTES..];
        let generation = number / PACKETS_PER_KEY;
        let next = (generation == self.generation + 1).then(|| derive(&self.secret, generation));
        let body =
            next.as_ref().unwrap_or(&self.key).open_in_place(nonce(number), Aad::empty(), sealed).ok()?;
        if let Some(next) = next {
            (self.generation, self.key) = (generation, next);
        }
        Some(body)
    }
}

fn derive(secret: &[u8; 32], generation: u64) -> LessSafeKey {
    let bytes = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), &generation.to_le_bytes());
    LessSafeKey::new(
        UnboundKey::new(&AES_128_GCM, &bytes.as_ref()[..16]).expect("the key has the right length"),
    )
}

fn nonce(number: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

/// Which of the newest 128 packet numbers have been seen.
#[derive(Default)]
pub(super) struct ReplayWindow {
    newest: u64,
    seen: u128,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    Newest,
    Late,
    /// Seen before, or too old to tell.
    Replayed,
}

impl ReplayWindow {
    pub fn admit(&mut self, number: u64) -> Arrival {
        let shift = |bits: u128, by: u64| bits.unbounded_shl(by.min(128) as u32);
        if number > self.newest {
            (self.seen, self.newest) = (shift(self.seen, number - self.newest) | 1, number);
            return Arrival::Newest;
        }
        let unseen = shift(1, self.newest - number) & !self.seen;
        self.seen |= unseen;
        if unseen == 0 { Arrival::Replayed } else { Arrival::Late }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_rotate_by_packet_number() {
        let (mut sender, mut receiver) = (Seal::new([7; 32]), Seal::new([7; 32]));
        let mut pass = |number, claimed| {
            let mut packet = [1; HEADER_BYTES + 3 + TAG_BYTES];
            sender.seal(number, &mut packet);
            receiver.open(claimed, &mut packet).map(<[u8]>::to_vec)
        };
        for number in [PACKETS_PER_KEY - 1, PACKETS_PER_KEY, 2 * PACKETS_PER_KEY + 5] {
            assert_eq!(pass(number, number + PACKETS_PER_KEY), None);
            assert_eq!(pass(number, number), Some(vec![1; 3]));
        }
        assert_eq!(pass(5, 5), None);
    }

    #[test]
    fn a_packet_number_is_admitted_once() {
        use Arrival::*;
        let mut window = ReplayWindow::default();
        let arrivals = [1, 3, 2, 2, 3, 200, 72, 73].map(|number| window.admit(number));
        assert_eq!(arrivals, [Newest, Newest, Late, Replayed, Replayed, Newest, Replayed, Late]);
    }
}
