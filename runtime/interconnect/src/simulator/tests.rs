//! Times here are simulated, and the same on every machine.

use std::time::Duration;

use super::*;

const MEGABYTE: usize = 1 << 20;

/// The share of one cable's speed at which the receivers got their data.
fn efficiency(scenario: &Scenario) -> f64 {
    let outcome = run(scenario).unwrap();
    let each = outcome.bytes_read as f64 / scenario.gatherings.len() as f64;
    let efficiency = each / outcome.elapsed.as_secs_f64() / scenario.faults.bytes_per_second;
    println!("{efficiency:.2} {outcome:?}");
    efficiency
}

fn transfer(faults: Faults) -> Scenario {
    Scenario { faults: Faults { bytes_per_second: 125e6, ..faults }, ..Scenario::gather(2, &[100_000; 80]) }
}

#[test]
fn every_message_arrives_once_under_any_faults() {
    for seed in 0..150 {
        run(&Scenario::random(seed)).unwrap();
    }
}

#[test]
fn random_loss_does_not_slow_a_link() {
    assert!(efficiency(&transfer(Faults::default())) > 0.9);
    assert!(efficiency(&transfer(Faults { loss: 0.01, ..Faults::default() })) > 0.85);
    assert!(efficiency(&transfer(Faults { loss: 0.05, ..Faults::default() })) > 0.8);
}

#[test]
fn a_link_recovers_when_large_packets_start_to_vanish() {
    let mtu_change = Some((Duration::from_millis(20), 1300));
    assert!(efficiency(&transfer(Faults { mtu: 9000, mtu_change, ..Faults::default() })) > 0.6);
}

#[test]
fn jumbo_frames_are_used() {
    let stats = run(&transfer(Faults { mtu: 9000, ..Faults::default() })).unwrap().stats;
    assert!(stats.packets_sent < 8_000_000 / 3000, "{stats:?}");
}

#[test]
fn many_senders_do_not_collapse_one_receiver() {
    let mut scenario = Scenario::gather(128, &[30_000; 4]);
    scenario.faults.bytes_per_second = 125e6;
    assert!(efficiency(&scenario) > 0.7);
}

#[test]
fn a_shuffle_keeps_every_cable_busy() {
    let mut scenario = Scenario::shuffle(10, &[30_000; 5]);
    scenario.faults.bytes_per_second = 125e6;
    assert!(efficiency(&scenario) > 0.6);
}

#[test]
fn a_reader_that_pauses_for_a_minute_is_not_dead_and_holds_one_window() {
    let mut scenario = Scenario::gather(2, &[MEGABYTE / 2; 16]);
    (scenario.gatherings[0].opens_after, scenario.gatherings[0].pause) =
        (Duration::from_secs(60), Duration::from_secs(1));
    scenario.faults.mtu = 65_536;
    let outcome = run(&scenario).unwrap();
    assert_eq!(outcome.bytes_read, 8 * MEGABYTE as u64);
    assert!(outcome.peak_held_bytes <= 3 * MEGABYTE as u64, "{outcome:?}");
}

#[test]
fn blocked_udp_fails_within_ten_seconds() {
    let outcome =
        run(&transfer(Faults { outage: Some((1, Duration::ZERO..Duration::MAX)), ..Faults::default() }))
            .unwrap();
    assert_eq!(outcome.readers_failed, 1);
    assert!(outcome.elapsed < Duration::from_secs(10));
}

#[test]
fn a_path_that_carries_only_tiny_packets_fails() {
    let outage = Some((0, Duration::ZERO..Duration::MAX));
    let outcome = run(&transfer(Faults { mtu: 576, outage, ..Faults::default() })).unwrap();
    assert_eq!(outcome.readers_failed, 1);
    assert!(outcome.elapsed < Duration::from_secs(10));
}

#[test]
fn a_run_repeats_exactly() {
    for seed in 0..10 {
        assert_eq!(run(&Scenario::random(seed)), run(&Scenario::random(seed)));
    }
}

#[test]
fn peers_that_wait_for_a_processor_still_get_a_large_window() {
    let scenario = transfer(Faults { wake_lag: Duration::from_millis(4), ..Faults::default() });
    assert!(efficiency(&scenario) > 0.4);
}
