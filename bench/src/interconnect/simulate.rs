//! Clusters too large to start, and more faults than the tests have time for, in the interconnect's simulator.

use anyhow::{Error, Result};
use damson_interconnect::simulator::{Scenario, run as simulate};
use serde_json::json;

/// What each segment deals among the others, in frames of 4 kB.
const SHUFFLE_BYTES: usize = 8 << 20;
const SHUFFLE_FRAME: usize = 4 << 10;
const GATHER_FRAMES: [usize; 32] = [32 << 10; 32];

pub fn run(segments: usize, seeds: u64, as_json: bool) -> Result<()> {
    let (mut bytes, mut failed) = (0, 0);
    for seed in 0..seeds {
        let outcome = simulate(&Scenario::random(seed)).map_err(Error::msg)?;
        (bytes, failed) = (bytes + outcome.bytes_read, failed + outcome.readers_failed);
    }
    let mut figures =
        json!({ "faults": { "seeds": seeds, "bytes_checked": bytes, "failed_in_long_outages": failed } });
    if !as_json {
        println!(
            "{seeds} fault seeds: {} MB arrived once and in order; {failed} readers got an error, in long outages",
            bytes >> 20
        );
    }
    for (name, scenario) in [
        ("gather", Scenario::gather(segments, &GATHER_FRAMES)),
        (
            "shuffle",
            Scenario::shuffle(
                segments,
                &vec![SHUFFLE_FRAME; (SHUFFLE_BYTES / SHUFFLE_FRAME).div_ceil(segments)],
            ),
        ),
    ] {
        let outcome = simulate(&scenario).map_err(Error::msg)?;
        let (seconds, stats) = (outcome.elapsed.as_secs_f64(), outcome.stats);
        let goodput = outcome.bytes_read as f64
            / scenario.gatherings.len() as f64
            / seconds
            / scenario.faults.bytes_per_second;
        let (lost, held) = (stats.packets_lost as f64 / stats.packets_sent as f64, outcome.peak_held_bytes);
        figures[name] = json!({ "seconds": seconds, "share_of_line_rate": goodput, "lost": lost, "peak_held_bytes": held });
        if !as_json {
            let (goodput, lost, held) = (100.0 * goodput, 100.0 * lost, held >> 20);
            println!(
                "{name} of {segments}: {seconds:.3} s, {goodput:.0}% of line rate, {lost:.1}% of packets lost, at most {held} MB held"
            );
        }
    }
    if as_json {
        println!("{}", serde_json::to_string_pretty(&figures)?);
    }
    Ok(())
}
