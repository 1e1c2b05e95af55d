//! The clients of the soak. Each does one kind of job again and again, and panics at a wrong answer.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio_postgres::{Error, NoTls};

use crate::failover::Stop;
use crate::harness::{Session, eventually};

const ACCOUNTS: u64 = 100;
const FACTS: u64 = 20_000;

/// A load deletes the batches that are this much older.
const KEPT_BATCHES: u64 = 8;

/// A conflict, a deadlock, a lost segment and a full disk.
const EXPECTED_STATES: [&str; 4] = ["40001", "40P01", "58M01", "53100"];

/// After a job, its client rests this many times as long as the job took, within bounds.
const REST_RATIO: u32 = 10;
const SHORTEST_REST: Duration = Duration::from_millis(40);
const LONGEST_REST: Duration = Duration::from_secs(1);

type Job = fn(&Work, &Session, &mut StdRng) -> Result<(), Error>;

const CLIENTS: [(&str, Job); 9] = [
    ("transfers", Work::transfer),
    ("transfers", Work::transfer),
    ("loads", Work::load),
    ("bulk changes", Work::change),
    ("audits", |work, session, _| work.check(session)),
    ("joins", Work::join),
    ("rounds of DDL", Work::define),
    ("cancels", Work::cancel),
    ("dropped clients", Work::vanish),
];

#[derive(Default)]
pub struct Work {
    url: String,
    seed: u64,
    stop: AtomicBool,
    transfers: Ledger,
    batches: Ledger,
    /// How many jobs of each kind were done, and how many errors there were of each SQLSTATE.
    tally: Mutex<BTreeMap<String, u64>>,
}

/// What the server has said of numbered transactions. Of one whose connection broke it has said nothing.
#[derive(Default)]
struct Ledger {
    last: AtomicU64,
    acknowledged: Mutex<BTreeSet<u64>>,
    refused: Mutex<BTreeSet<u64>>,
}

impl Ledger {
    fn attempt(&self, transaction: impl FnOnce(u64) -> Result<(), Error>) -> Result<(), Error> {
        let number = self.last.fetch_add(1, Relaxed) + 1;
        let outcome = transaction(number);
        match &outcome {
            Ok(()) => drop(self.acknowledged.lock().unwrap().insert(number)),
            Err(error) if error.code().is_some() => drop(self.refused.lock().unwrap().insert(number)),
            Err(_) => {}
        }
        outcome
    }

    /// The query gives the numbers that are stored, of which only the newest `kept` need be.
    fn check(&self, session: &Session, sql: &str, kept: u64) -> Result<(), Error> {
        let acknowledged = self.acknowledged.lock().unwrap().clone();
        let rows = session.try_query(sql)?.rows;
        let stored: BTreeSet<u64> = rows.iter().map(|row| row[0].parse().unwrap()).collect();
        assert_eq!(stored.len(), rows.len(), "a transaction is there twice: {sql}");
        let oldest = stored.last().map_or(0, |newest| (newest + 1).saturating_sub(kept));
        let lost = acknowledged.range(oldest..).find(|number| !stored.contains(number));
        assert_eq!(lost, None, "a commit is lost: {sql}");
        assert_eq!(
            self.refused.lock().unwrap().intersection(&stored).next(),
            None,
            "an abort is there: {sql}"
        );
        Ok(())
    }
}

#[track_caller]
fn expect(session: &Session, sql: &str, answer: &str) -> Result<(), Error> {
    assert_eq!(session.try_query(sql)?.rows.concat().join(" "), answer, "{sql}");
    Ok(())
}

/// `events` holds whole batches, with `n` from 1 and `up + down = n`. No row of it has a negative batch.
impl Work {
    pub fn prepare(url: String, seed: u64) -> Work {
        Session::connect(&url).unwrap().query(&format!(
            "CREATE TABLE accounts (id int PRIMARY KEY, balance int8);
             INSERT INTO accounts SELECT id, 0 FROM generate_series(1, {ACCOUNTS}) id;
             CREATE TABLE receipts (id int8, payer int, payee int, amount int);
             CREATE TABLE batches (batch int8, size int8) DISTRIBUTED REPLICATED;
             CREATE TABLE events (n int, batch int8, up int, down int, note text, PRIMARY KEY (n, batch));
             CREATE TABLE facts AS SELECT id, id % {FACTS} + 1 AS next, repeat(md5(id::text), 8) AS note
                 FROM generate_series(1, {FACTS}) id DISTRIBUTED BY (id)"
        ));
        Work { url, seed, ..Work::default() }
    }

    /// The clients run for as long as `events` does.
    pub fn during(&self, events: impl FnOnce()) {
        thread::scope(|scope| {
            for (number, (name, job)) in (0..).zip(CLIENTS) {
                scope.spawn(move || self.repeat(name, job, StdRng::seed_from_u64(self.seed << 8 | number)));
            }
            let _stop = Stop(&self.stop);
            events();
        });
    }

    /// Returns when a job of every kind has succeeded since the call.
    pub fn await_progress(&self) {
        let before = self.tally.lock().unwrap().clone();
        for (name, _) in CLIENTS {
            eventually(&format!("{name} go on"), || {
                assert!(!self.stop.load(Relaxed), "a client has failed");
                self.tally.lock().unwrap().get(name) > before.get(name)
            });
        }
    }

    pub fn audit(&self) -> Result<(), Error> {
        self.check(&Session::connect(&self.url)?)
    }

    pub fn summary(&self) -> String {
        format!("{:?}", self.tally.lock().unwrap())
    }

    fn repeat(&self, name: &str, job: Job, mut random: StdRng) {
        let (_stop_all, mut kept) = (Stop(&self.stop), None);
        while !self.stop.load(Relaxed) {
            let started = Instant::now();
            let outcome = kept.take().map_or_else(|| Session::connect(&self.url), Ok).and_then(|session| {
                let outcome = job(self, &session, &mut random);
                kept = (outcome.is_ok() || session.try_query("ROLLBACK").is_ok()).then_some(session);
                outcome
            });
            let counted = match outcome.as_ref().map_err(Error::code) {
                Ok(()) => name,
                Err(None) => "broken connections",
                Err(Some(state)) if EXPECTED_STATES.contains(&state.code()) => state.code(),
                Err(Some(_)) => panic!("one of the {name} failed: {outcome:?}"),
            };
            *self.tally.lock().unwrap().entry(counted.into()).or_default() += 1;
            let rest = (started.elapsed() * REST_RATIO).clamp(SHORTEST_REST, LONGEST_REST);
            thread::sleep(rest.mul_f64(random.random_range(0.5..1.5)));
        }
    }

    fn transfer(&self, session: &Session, random: &mut StdRng) -> Result<(), Error> {
        let [payer, payee, amount] = [(); 3].map(|()| random.random_range(1..=ACCOUNTS));
        let isolation = ["READ COMMITTED", "REPEATABLE READ"][random.random_range(0..2)];
        self.transfers.attempt(|receipt| {
            let sql = format!(
                "BEGIN ISOLATION LEVEL {isolation};
                 UPDATE accounts SET balance = balance - {amount} WHERE id = {payer};
                 SAVEPOINT s; UPDATE accounts SET balance = 0 WHERE id = {payer}; ROLLBACK TO s;
                 UPDATE accounts SET balance = balance + {amount} WHERE id = {payee};
                 INSERT INTO receipts VALUES ({receipt}, {payer}, {payee}, {amount}); COMMIT"
            );
            session.try_query(&sql).map(drop)
        })
    }

    /// Small batches go to tables' tails, and large ones straight to files.
    fn load(&self, session: &Session, random: &mut StdRng) -> Result<(), Error> {
        let size = [10, 300, 300, 2000, 2000, 18_000][random.random_range(0..6)];
        self.batches.attempt(|batch| {
            let rows: String = (1..=size).map(|n| format!("{n}\t{batch}\t{n}\t0\tnote {n}\n")).collect();
            let old = format!("batch + {KEPT_BATCHES} <= {batch}");
            session.try_query("BEGIN")?;
            assert_eq!(session.copy_in("COPY events FROM STDIN", rows.as_bytes())?, size);
            let sql = format!(
                "INSERT INTO batches VALUES ({batch}, {size});
                 DELETE FROM events WHERE {old}; DELETE FROM batches WHERE {old}; COMMIT"
            );
            session.try_query(&sql).map(drop)
        })
    }

    fn change(&self, session: &Session, random: &mut StdRng) -> Result<(), Error> {
        let some = format!("n % 16 = {}", random.random_range(0..16));
        let sql = match random.random_range(0..4) {
            0 => format!("UPDATE events SET up = up + 1, down = down - 1 WHERE {some}"),
            1 => format!(
                "MERGE INTO events e USING (SELECT n, batch FROM events WHERE {some}) s
                 ON (e.n, e.batch) = (s.n, s.batch) WHEN MATCHED THEN UPDATE SET up = down, down = up"
            ),
            2 => "INSERT INTO accounts SELECT id, 7 FROM accounts
                  ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + excluded.balance - 7"
                .into(),
            _ => ["VACUUM events", "ANALYZE events", "VACUUM receipts"][random.random_range(0..3)].into(),
        };
        session.try_query(&sql).map(drop)
    }

    fn check(&self, session: &Session) -> Result<(), Error> {
        let unexplained_balances = "SELECT count(DISTINCT id), count(*) FILTER (WHERE total <> 0) FROM (
            SELECT id, sum(balance) AS total FROM (
                SELECT id, balance FROM accounts UNION ALL SELECT payer, amount FROM receipts
                UNION ALL SELECT payee, -amount FROM receipts) moves GROUP BY id) totals";
        expect(session, unexplained_balances, &format!("{ACCOUNTS} 0"))?;
        let broken_batches = "SELECT count(*) FROM batches FULL JOIN (
                SELECT batch, count(*) AS found, sum(up + down) AS total FROM events WHERE note = 'note ' || n GROUP BY batch
            ) e USING (batch) WHERE (found, total) IS DISTINCT FROM (size, size * (size + 1) / 2)";
        expect(session, broken_batches, "0")?;
        expect(session, "SELECT count(*) - (SELECT count(*) FROM batches) FROM events WHERE n = 7", "0")?;
        self.transfers.check(session, "SELECT id FROM receipts", u64::MAX)?;
        self.batches.check(session, "SELECT batch FROM batches", KEPT_BATCHES)
    }

    /// Rows cross between the hosts, and the larger joins spill.
    fn join(&self, session: &Session, random: &mut StdRng) -> Result<(), Error> {
        let rows = FACTS >> random.random_range(0..8);
        let sql = format!(
            "SELECT count(*), sum(a.id), count(DISTINCT b.note || a.note)
             FROM facts a JOIN facts b USING (next) WHERE a.id <= {rows} AND a.note = b.note"
        );
        expect(session, &sql, &format!("{rows} {} {rows}", rows * (rows + 1) / 2))
    }

    fn define(&self, session: &Session, random: &mut StdRng) -> Result<(), Error> {
        let (rows, kind) = (FACTS >> random.random_range(1..9), ["", "TEMP"][random.random_range(0..2)]);
        session.try_query(&format!(
            "DROP TABLE IF EXISTS made CASCADE; DROP TABLE IF EXISTS public.made CASCADE;
             CREATE {kind} TABLE made AS SELECT id, next FROM facts WHERE id <= {rows}"
        ))?;
        for sql in [
            "CREATE INDEX ON made (next)",
            "ALTER TABLE made ADD extra int DEFAULT 2, SET DISTRIBUTED BY (next)",
            "BEGIN; TRUNCATE made; ALTER TABLE made DROP id; ROLLBACK",
            "CREATE VIEW seen AS SELECT count(*) AS found, sum(extra) AS total FROM made",
        ] {
            session.try_query(sql)?;
        }
        expect(session, "SELECT * FROM seen", &format!("{rows} {}", 2 * rows))?;
        expect(session, "SELECT id FROM made WHERE next = 8", "7")
    }

    fn cancel(&self, session: &Session, random: &mut StdRng) -> Result<(), Error> {
        let endless = [
            "INSERT INTO events SELECT a.id, -b.id, 0, 0, '' FROM facts a, facts b",
            "SELECT count(DISTINCT a.note || b.id) FROM facts a, facts b",
            "CREATE TABLE endless AS SELECT a.note FROM facts a, facts b",
        ][random.random_range(0..3)];
        let patience = Duration::from_millis(random.random_range(1..40));
        let cancel_until_it_ends = async {
            loop {
                tokio::time::sleep(patience).await;
                session.client.cancel_token().cancel_query(NoTls).await.ok();
            }
        };
        let outcome = session.wait(async {
            tokio::select! {
                outcome = session.client.batch_execute(endless) => outcome,
                () = cancel_until_it_ends => unreachable!(),
            }
        });
        let error = outcome.expect_err("it is endless");
        if error.code().is_some_and(|state| state.code() == "57014") { Ok(()) } else { Err(error) }
    }

    /// Leaves in the middle of a transaction, a `COPY` or a result.
    fn vanish(&self, _: &Session, random: &mut StdRng) -> Result<(), Error> {
        let session = Session::connect(&self.url)?;
        session.try_query(
            "CREATE TEMP TABLE own AS SELECT id FROM facts WHERE id < 100;
             BEGIN; UPDATE accounts SET balance = balance + 1 WHERE id = 1",
        )?;
        match random.random_range(0..3) {
            0 => session.wait(async {
                let mut sink = pin!(session.client.copy_in("COPY events FROM STDIN").await?);
                let rows: String = (1..3000).map(|n| format!("{n}\t-1000000\t0\t0\tlost\n")).collect();
                sink.send(Bytes::from(rows)).await?;
                tokio::task::yield_now().await;
                Ok(())
            }),
            1 => session.wait(async {
                let rows = session.client.simple_query_raw("SELECT a.note FROM facts a, facts b").await?;
                pin!(rows.skip(1)).next().await.transpose().map(drop)
            }),
            _ => Ok(()),
        }
    }
}
