//! How much a link may have in flight, and how fast it may send it.
//!
//! A cluster's network loses packets both from full queues and from bad cables, and slowing down helps only the
//! first. So single losses are ignored. Fates of packets are judged a sample at a time: heavy loss shrinks the
//! window, while light loss or a standing queue only stops its growth.

use std::time::{Duration, Instant};

const INITIAL_WINDOW: usize = 36 << 10;
const MIN_WINDOW: usize = 2 * super::mtu::BASE_PACKET;
const MAX_WINDOW: usize = 4 << 20;

/// A sample has at least this many packets, unless they are lost so heavily that it is clear sooner.
const SAMPLE_PACKETS: usize = 64;
/// One packet in this many lost means congestion. Random loss of 5% reaches it in under 1% of samples.
const HEAVY_LOSS: usize = 8;
const LIGHT_LOSS: usize = 14;
/// After this many windows without heavy loss, the window doubles each round trip, as it does at first.
const CALM_WINDOWS: usize = 8;

/// A queue stands if no round trip in one or two periods was within this of the shortest ever.
const STANDING_QUEUE: Duration = Duration::from_millis(4);
const QUEUE_PERIOD: Duration = Duration::from_millis(50);
/// A peer that waits for a processor looks like a queue, and needs at least this window to keep busy.
const QUEUE_PROOF_WINDOW: usize = 512 << 10;

/// Timers fire about this coarsely, so the pacer lets this much time's worth go at once.
pub(super) const GRANULARITY: Duration = Duration::from_millis(1);

/// Below this many bytes a second, lz4 takes less time than it saves.
const SLOW_LINK: f64 = 250e6;
const RATE_SAMPLE_BYTES: usize = 128 << 10;

pub(super) struct RoundTrip {
    pub smoothed: Duration,
    variation: Duration,
    pub least: Duration,
    latest: Duration,
    /// The shortest of this period and of the one before.
    recent: [Duration; 2],
    period_ends: Option<Instant>,
}

/// The estimator of RFC 6298.
impl RoundTrip {
    pub fn new() -> RoundTrip {
        let guess = Duration::from_millis(1);
        RoundTrip {
            smoothed: guess,
            variation: guess / 2,
            least: Duration::MAX,
            latest: guess,
            recent: [Duration::ZERO; 2],
            period_ends: None,
        }
    }

    /// `delay` is how long the peer held the acknowledgement.
    pub fn add(&mut self, whole: Duration, delay: Duration, now: Instant) {
        if self.period_ends < Some(now) {
            (self.recent, self.period_ends) = ([whole, self.recent[0]], Some(now + QUEUE_PERIOD));
        }
        self.recent[0] = self.recent[0].min(whole);
        let sample = whole.saturating_sub(delay);
        if self.least == Duration::MAX {
            (self.smoothed, self.variation) = (sample, sample / 2);
        }
        self.variation = (3 * self.variation + self.smoothed.abs_diff(sample)) / 4;
        self.smoothed = (7 * self.smoothed + sample) / 8;
        (self.least, self.latest) = (self.least.min(whole), sample);
    }

    fn shows_queue(&self) -> bool {
        self.recent[0].min(self.recent[1]).saturating_sub(self.least) > STANDING_QUEUE
    }

    pub fn timeout(&self) -> Duration {
        self.smoothed + (4 * self.variation).max(GRANULARITY)
    }

    /// How long a packet may be overtaken before it counts as lost.
    pub fn reordering_time(&self) -> Duration {
        self.smoothed.max(self.latest) * 9 / 8
    }
}

pub(super) struct Congestion {
    window: usize,
    /// What must still arrive, since the last heavy loss, before the window doubles again.
    cautious_bytes: usize,
    /// What the peer allows.
    pub peer_window: usize,
    sample: Sample,
    /// Packets numbered below this left before the window last shrank, and say nothing of the new one.
    judged_from: u64,
    /// The pacer lets packets go while this is less than a granule ahead.
    paced_until: Instant,
    meter: RateMeter,
}

#[derive(Default)]
struct Sample {
    arrived: usize,
    lost: usize,
    bytes: usize,
    window_was_full: bool,
}

impl Congestion {
    pub fn new(now: Instant) -> Congestion {
        Congestion {
            window: INITIAL_WINDOW,
            cautious_bytes: 0,
            peer_window: INITIAL_WINDOW,
            sample: Sample::default(),
            judged_from: 0,
            paced_until: now,
            meter: RateMeter::default(),
        }
    }

    pub fn window(&self) -> usize {
        self.window.min(self.peer_window).max(MIN_WINDOW)
    }

    /// There was more to send than the window allows.
    pub fn on_window_full(&mut self, now: Instant) {
        self.sample.window_was_full = true;
        self.meter.backlog_since.get_or_insert((now, 0));
    }

    pub fn on_nothing_to_send(&mut self) {
        self.meter.backlog_since = None;
    }

    pub fn on_fate(&mut self, number: u64, bytes: usize, arrived: bool) {
        if let Some((_, delivered)) = &mut self.meter.backlog_since {
            *delivered += bytes * usize::from(arrived);
        }
        if number >= self.judged_from {
            self.sample.arrived += usize::from(arrived);
            self.sample.lost += usize::from(!arrived);
            self.sample.bytes += bytes;
        }
    }

    /// After the fates in one acknowledgement. `next_number` is that of the next packet to be sent.
    pub fn judge(&mut self, next_number: u64, round_trip: &RoundTrip, now: Instant) {
        self.meter.measure(now);
        let Sample { arrived, lost, bytes, window_was_full } = self.sample;
        let packets = arrived + lost;
        if lost * HEAVY_LOSS > packets.max(SAMPLE_PACKETS) {
            let kept = (self.window() * arrived / packets).clamp(self.window() / 2, self.window() * 3 / 4);
            (self.window, self.judged_from) = (kept.max(MIN_WINDOW), next_number);
            self.cautious_bytes = CALM_WINDOWS * self.window.max(INITIAL_WINDOW);
        } else if bytes < self.window().min(RATE_SAMPLE_BYTES) || (lost > 0 && packets < SAMPLE_PACKETS) {
            return;
        } else if window_was_full && lost * LIGHT_LOSS <= packets && self.window < 2 * self.peer_window {
            let queued = self.window >= QUEUE_PROOF_WINDOW && round_trip.shows_queue();
            self.cautious_bytes = self.cautious_bytes.saturating_sub(bytes);
            let growth = if self.cautious_bytes == 0 { bytes } else { bytes / 8 };
            self.window = (self.window + if queued { 0 } else { growth }).min(MAX_WINDOW);
        }
        self.sample = Sample::default();
    }

    /// When the pacer will let more go, if not now.
    pub fn paused_until(&self, now: Instant) -> Option<Instant> {
        (self.paced_until > now + 2 * GRANULARITY).then(|| self.paced_until - GRANULARITY)
    }

    /// Spreads a window over half of the path's own round trip.
    pub fn on_sent(&mut self, bytes: usize, round_trip: &RoundTrip, now: Instant) {
        let share = bytes as f64 / (2 * self.window()) as f64;
        self.paced_until =
            self.paced_until.max(now) + round_trip.least.min(round_trip.smoothed).mul_f64(share);
    }

    pub fn is_slow(&self) -> bool {
        self.meter.slow_samples >= 8
    }
}

/// Measures the link while it has a backlog, which is when it shows its own speed and not ours.
#[derive(Default)]
struct RateMeter {
    /// With the bytes delivered since.
    backlog_since: Option<(Instant, usize)>,
    /// In a row. A peer that is merely busy lets a fast sample through now and then.
    slow_samples: u32,
}

impl RateMeter {
    fn measure(&mut self, now: Instant) {
        if let Some((since, delivered)) =
            self.backlog_since.filter(|(_, delivered)| *delivered >= RATE_SAMPLE_BYTES)
        {
            let is_slow = (delivered as f64) < SLOW_LINK * (now - since).as_secs_f64();
            self.slow_samples = if is_slow { (self.slow_samples + 1).min(16) } else { self.slow_samples / 2 };
            self.backlog_since = Some((now, 0));
        }
    }
}
