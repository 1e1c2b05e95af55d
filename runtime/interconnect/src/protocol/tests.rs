//! Bodies that are authentic and wrong, as a peer with a bug would send them.

use std::time::{Duration, Instant};

use bytes::Bytes;
use damson_types::ids::SegmentId;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::handshake::Offer;
use super::outbox::Outbox;
use super::session::Session;
use super::*;
use crate::Route;
use crate::record::{Encoded, Event, Malformed, Payload};

struct End {
    shared: Shared,
    session: Session,
    outbox: Outbox,
}

impl End {
    fn new([echo, offer]: [Offer; 2], rng: &mut SmallRng, now: Instant) -> End {
        let settings = Settings {
            id: NodeId::default(),
            secret: b"",
            incarnation: 1,
            seed: [0; 32],
            receive_buffer: 1 << 20,
        };
        let (shared, mut outbox) = (Node::new(settings, now).shared, Outbox::default());
        for _ in 0..20 {
            let bytes = Bytes::from(vec![1; rng.random_range(0..900)]);
            let payload = Payload::Encoded(Encoded { bytes, is_frame: false, is_compressed: false });
            outbox.push(
                Record::new(Route::mirror(SegmentId(0), 0), Event::Data { payload, cost: 1 }),
                Lane::Bulk,
            );
        }
        let hello = Hello { from: NodeId::default(), incarnation: 1, offer, echo };
        End { session: Session::new(&shared.identity, hello, false, now), shared, outbox }
    }

    fn send_to(&mut self, other: &mut End, rng: &mut SmallRng, now: Instant) -> Result<(), Malformed> {
        let mut buffer = [0; 4000];
        self.session.recovery.on_timer(now);
        let (length, size) =
            self.session.write(&mut buffer, &mut self.outbox, now, &self.shared).unwrap_or((0, 1));
        for packet in buffer[..length].chunks_mut(size) {
            let (_, number) = packet::header(packet).unwrap();
            let (body, arrival) = other.session.open(number, packet).unwrap();
            let mut body = body.to_vec();
            match (rng.random_range(0..8), rng.random_range(0..body.len().min(80))) {
                (0, _) => continue,
                (1, at) => body.truncate(at),
                (2, at) => body[at] ^= 1 << rng.random_range(0..8),
                (3, at) => body[at] = rng.random(),
                _ => {}
            }
            other.session.read(number, &body, &arrival, &mut other.outbox, now, &mut other.shared)?;
        }
        Ok(())
    }
}

#[test]
fn a_wrong_body_is_refused_or_harmless() {
    let (mut refused, mut records) = (0, 0);
    for seed in 0..3000 * crate::tests::fuzz_rounds() {
        let (rng, start) = (&mut SmallRng::seed_from_u64(seed), Instant::now());
        let (mut a, mut b) =
            (End::new([Offer(1), Offer(3)], rng, start), End::new([Offer(3), Offer(1)], rng, start));
        let outcome = (0..30).map(|round| start + Duration::from_millis(5 * round)).try_for_each(|now| {
            a.send_to(&mut b, rng, now)?;
            b.send_to(&mut a, rng, now)
        });
        refused += usize::from(outcome.is_err());
        records += b.shared.notices.len();
    }
    assert!(refused > 100 && records > 3000, "{refused} {records}");
}
