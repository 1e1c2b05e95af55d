//! How two endpoints agree on a session.
//!
//! Each end holds a random offer that it has never used. A hello carries the sender's offer and echoes the
//! receiver's, if it has seen it. An end starts a session only when its own offer comes back, which a recording
//! cannot do, and then takes a new offer. Either end may begin, or both at once.

use bytes::{Buf, BufMut};
use ring::hmac;

use super::Settings;
use super::packet::{self, HEADER_BYTES, HELLO_NUMBER};
use crate::NodeId;

/// Endpoints of different versions reject each other's hellos.
const VERSION: u16 = 1;

const SIGNED_BYTES: usize = HEADER_BYTES + 2 + 4 + 8 + 16 + 16;
const HELLO_BYTES: usize = SIGNED_BYTES + 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Offer(pub u128);

impl Offer {
    pub const NONE: Offer = Offer(0);
}

pub(super) struct Identity {
    pub id: NodeId,
    incarnation: u64,
    hello_key: hmac::Key,
    session_key: hmac::Key,
    offer_key: hmac::Key,
    offers_made: u64,
}

fn key(bytes: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, bytes)
}

impl Identity {
    pub fn new(settings: &Settings) -> Identity {
        let derive = |purpose: &[u8]| key(hmac::sign(&key(settings.secret), purpose).as_ref());
        Identity {
            id: settings.id,
            incarnation: settings.incarnation,
            hello_key: derive(b"damson interconnect hello"),
            session_key: derive(b"damson interconnect session"),
            offer_key: key(&settings.seed),
            offers_made: 0,
        }
    }

    pub fn fresh_offer(&mut self) -> Offer {
        self.offers_made += 1;
        Offer(hmac::sign(&self.offer_key, &self.offers_made.to_le_bytes()).as_ref().get_u128_le() | 1)
    }

    /// The secret of one direction of one session.
    pub fn direction_secret(&self, sender: Offer, receiver: Offer) -> [u8; 32] {
        let offers = [sender.0.to_le_bytes(), receiver.0.to_le_bytes()];
        hmac::sign(&self.session_key, offers.as_flattened())
            .as_ref()
            .try_into()
            .expect("SHA-256 has 32 bytes")
    }

    /// Writes a hello, and returns its length.
    pub fn put_hello(&self, buffer: &mut [u8], to: NodeId, offer: Offer, echo: Offer) -> usize {
        let (signed, mut rest) = buffer.split_at_mut(SIGNED_BYTES);
        let mut out = &mut *signed;
        packet::put_header(&mut out, self.id, HELLO_NUMBER);
        out.put_u16_le(VERSION);
        out.put_slice(&to.to_bytes());
        out.put_u64_le(self.incarnation);
        out.put_u128_le(offer.0);
        out.put_u128_le(echo.0);
        rest.put_slice(hmac::sign(&self.hello_key, signed).as_ref());
        HELLO_BYTES
    }
}

#[derive(Clone, Copy)]
pub(super) struct Hello {
    pub from: NodeId,
    pub incarnation: u64,
    pub offer: Offer,
    pub echo: Offer,
}

impl Hello {
    /// A hello of our cluster and version that is meant for us.
    pub fn open(packet: &[u8], us: &Identity) -> Option<Hello> {
        let (from, _) = packet::header(packet)?;
        let (signed, signature) = packet.split_at_checked(SIGNED_BYTES)?;
        hmac::verify(&us.hello_key, signed, signature).ok()?;
        let mut fields = &signed[HEADER_BYTES..];
        let (version, to) = (fields.get_u16_le(), NodeId::from_bytes(fields.get_u32_le().to_le_bytes()));
        let (incarnation, offer, echo) =
            (fields.get_u64_le(), Offer(fields.get_u128_le()), Offer(fields.get_u128_le()));
        (version == VERSION && to == us.id).then_some(Hello { from, incarnation, offer, echo })
    }
}
