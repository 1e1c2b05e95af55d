//! Valid input, damaged at random, goes to a running cluster. Whatever the answer, it must not be an internal error, a
//! hang or the death of a process.
//!
//! `FUZZ_ROUNDS=100` makes each test a hundred times as long, and `FUZZ_SEED` makes it another.

mod messages;
mod statements;
mod values;

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::{Reply, Session, TestCluster, setting};

/// A bug that allocates without end must not take the machine with it.
const MEMORY_CAP: u64 = 5 << 30;

struct Fuzzer {
    cluster: TestCluster,
    session: Session,
    random: StdRng,
    rounds: u64,
    accepted: u64,
    refused: u64,
    /// Each complaint, with the first input that drew it.
    faults: BTreeMap<String, String>,
}

impl Fuzzer {
    fn start() -> Fuzzer {
        let cluster = TestCluster::start("--segments 2 --memory 256MB");
        let (random, rounds) = (StdRng::seed_from_u64(setting("FUZZ_SEED", 1)), setting("FUZZ_ROUNDS", 1));
        Fuzzer {
            session: connect(&cluster),
            cluster,
            random,
            rounds,
            accepted: 0,
            refused: 0,
            faults: BTreeMap::new(),
        }
    }

    fn run(&mut self, sql: &str) -> Option<Reply> {
        let outcome = self.session.try_query(sql);
        self.judge(outcome, sql)
    }

    fn judge<T>(&mut self, outcome: Result<T, tokio_postgres::Error>, input: &str) -> Option<T> {
        match outcome.as_ref().map_err(|error| error.as_db_error()) {
            Ok(_) => self.accepted += 1,
            Err(Some(error)) if !is_fault(error.code().code()) => self.refused += 1,
            Err(error) => self.note(error.map_or("the connection broke", |error| error.message()), input),
        }
        outcome.ok()
    }

    fn note(&mut self, complaint: &str, input: &str) {
        let mut kind = complaint.replace(|letter: char| letter.is_ascii_digit(), "");
        if ["master", "sdw1"].into_iter().any(|name| self.cluster.pid(name).is_none())
            || self.session.client.is_closed()
        {
            kind = format!("{kind} ({})", self.faults.len());
            self.cluster.ok(&["start"]);
            self.session = connect(&self.cluster);
        }
        self.faults.entry(kind).or_insert_with(|| {
            eprintln!("{complaint:.300}\n    {input:.3000}");
            input.into()
        });
    }

    fn finish(self) {
        println!("{} inputs were accepted, and {} refused", self.accepted, self.refused);
        assert!(self.faults.is_empty(), "{:#?}", self.faults.keys());
        assert!(self.accepted > 0 && self.refused > 0);
        self.cluster.assert_no_panics();
    }

    fn choose<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        items.choose(&mut self.random).unwrap()
    }

    /// Drops, repeats, exchanges or replaces a few pieces.
    fn damage<T: Clone>(&mut self, pieces: &[T], spares: &[T]) -> Vec<T> {
        let mut pieces = pieces.to_vec();
        for _ in 0..*self.choose(&[1, 1, 1, 2, 3]) {
            let [at, other] = [(); 2].map(|()| self.random.random_range(0..=pieces.len()));
            let (one, some) =
                (at..(at + 1).min(pieces.len()), at..(at + self.random.random_range(1..8)).min(pieces.len()));
            let (place, new) = match self.random.random_range(0..6) {
                0 => (one, vec![]),
                1 => (some, vec![]),
                2 => (other..other, pieces[some].to_vec()),
                3 => (at..at, vec![self.choose(spares).clone()]),
                _ => (one, vec![self.choose(spares).clone()]),
            };
            pieces.splice(place, new);
        }
        pieces
    }

    fn damage_bytes(&mut self, bytes: &[u8]) -> Vec<u8> {
        let spares = [0, 0, 1, 2, 0x7f, 0x80, 0xff, 0xff, b'\n', b'"', b'\\', b',', self.random.random()];
        if bytes.is_empty() || self.random.random_bool(0.5) {
            return self.damage(bytes, &spares);
        }
        // With the length unchanged, more of it is read.
        let (mut bytes, at) = (bytes.to_vec(), self.random.random_range(0..bytes.len()));
        let (length, byte) = (*self.choose(&[1, 1, 2, 4, 8]), *self.choose(&spares));
        bytes[at..].iter_mut().take(length).for_each(|place| *place = byte);
        bytes
    }
}

fn connect(cluster: &TestCluster) -> Session {
    ["master", "sdw1"].into_iter().for_each(|name| cluster.cap_memory(name, MEMORY_CAP));
    let session = cluster.connect();
    session.query("SET statement_timeout = '2s'");
    session
}

/// An internal error, damaged data or a lost segment.
fn is_fault(state: &str) -> bool {
    state.starts_with("XX") || state == "58M01"
}

/// Words, numbers and single other characters, each with the spaces after it.
fn words(text: &str) -> Vec<&str> {
    let is_letter = |letter: char| letter.is_alphanumeric() || letter == '_';
    let (mut rest, mut words) = (text, Vec::new());
    while let Some(first) = rest.chars().next() {
        let end = rest.find(|letter| !is_letter(letter)).unwrap_or(rest.len()).max(first.len_utf8());
        let (word, after) = rest.split_at(rest.len() - rest[end..].trim_start().len());
        words.push(word);
        rest = after;
    }
    words
}
