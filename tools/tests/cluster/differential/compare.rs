//! Runs one schema's cases, and compares their results.

use super::choices::Choices;
use super::query::{Case, generate};
use super::schema::Schema;
use crate::harness::Session;

/// One schema in this many has a large table.
const LARGE_EVERY: u64 = 16;

/// The rows of each statement, or the error that stopped them.
type Outcome = Result<Vec<String>, String>;

/// A schema and its cases.
pub struct Round {
    seed: u64,
    cases: u64,
    schema: Schema,
}

#[derive(Debug, Default)]
pub struct Findings {
    /// Cases that PostgreSQL refuses, or takes too long over, do not count.
    pub compared: usize,
    /// Nor do those that we take too long over. Each is printed.
    pub too_slow: usize,
    pub differences: usize,
}

impl Round {
    pub fn new(seed: u64, cases: u64) -> Round {
        Round {
            seed,
            cases,
            schema: Schema::generate(&mut Choices::seeded(seed), seed % LARGE_EVERY == LARGE_EVERY - 1),
        }
    }

    fn load(&self, session: &Session, is_damson: bool) {
        session.query("SET client_min_messages = warning; SET statement_timeout = 0");
        for (statement, distribution) in &self.schema.statements {
            session.query(&format!("{statement}{}", if is_damson { distribution } else { "" }));
        }
        if !is_damson {
            session.query(
                "SET jit = off; SET synchronous_commit = off; SET max_parallel_workers_per_gather = 0",
            );
            session.query("ANALYZE t0, t1, t2, t3; SET statement_timeout = '300ms'");
        }
    }

    fn choices(&self) -> impl Iterator<Item = Choices> {
        let numbers = self.seed * self.cases..(self.seed + 1) * self.cases;
        numbers.map(|number| Choices::seeded(number.wrapping_mul(0x2545_f491_4f6c_dd1d)))
    }

    /// Prints each difference as it is found, since a long run takes minutes.
    pub fn compare(&self, postgres: &Session, clusters: &[Session], findings: &mut Findings) {
        self.load(postgres, false);
        for cluster in clusters {
            self.load(cluster, true);
            cluster.query("SET statement_timeout = '10s'");
        }
        let faults = findings.differences + findings.too_slow;
        for mut choices in self.choices() {
            let case = generate(&mut choices, &self.schema);
            let Ok(expected) = run(postgres, &case) else { continue };
            let outcomes: Vec<Outcome> = clusters.iter().map(|cluster| run(cluster, &case)).collect();
            if outcomes.iter().any(timed_out) {
                println!("seed {}, too slow: {}", self.seed, case.statements[0]);
                findings.too_slow += 1;
                continue;
            }
            findings.compared += 1;
            let differences = outcomes.into_iter().map(|outcome| difference(&case, &expected, outcome));
            let Some((place, mut smallest)) =
                differences.enumerate().find_map(|(place, found)| Some((place, found?)))
            else {
                continue;
            };
            choices.shrink(|simpler| {
                let case = generate(simpler, &self.schema);
                let found = run(postgres, &case)
                    .ok()
                    .and_then(|expected| difference(&case, &expected, run(&clusters[place], &case)));
                found.map(|found| smallest = found).is_some()
            });
            println!("seed {}, cluster {place}: {smallest}", self.seed);
            findings.differences += 1;
        }
        if findings.differences + findings.too_slow > faults {
            self.schema
                .statements
                .iter()
                .for_each(|(statement, distribution)| println!("  {statement}{distribution};"));
        }
    }

    /// A checksum for each case, or `-` for one that fails.
    pub fn record(&self, postgres: &Session) -> String {
        self.load(postgres, false);
        let checksums = self.choices().map(|mut choices| {
            run(postgres, &generate(&mut choices, &self.schema)).map_or("-".into(), checksum)
        });
        checksums.collect::<Vec<_>>().join(" ")
    }

    pub fn check(&self, recorded: &str, clusters: &[Session]) -> Vec<String> {
        clusters.iter().for_each(|cluster| self.load(cluster, true));
        let mut differences = vec![];
        for (mut choices, expected) in
            self.choices().zip(recorded.split(' ')).filter(|(_, expected)| *expected != "-")
        {
            let case = generate(&mut choices, &self.schema);
            for outcome in clusters.iter().map(|cluster| run(cluster, &case)) {
                if outcome.clone().map(checksum) != Ok(expected.into()) {
                    differences
                        .push(format!("seed {}: {}\n  got {outcome:?}", self.seed, case.statements[0]));
                }
            }
        }
        differences
    }
}

fn timed_out(outcome: &Outcome) -> bool {
    outcome.as_ref().is_err_and(|error| error.starts_with("57014"))
}

fn checksum(lines: Vec<String>) -> String {
    format!("{:08x}", crc32fast::hash(lines.join("\n").as_bytes()))
}

fn run(session: &Session, case: &Case) -> Outcome {
    let lines_of = |statement: &String| -> Outcome {
        let reply = session.try_query(statement).map_err(|error| {
            error.as_db_error().map_or_else(
                || panic!("{error}: {statement}"),
                |error| format!("{}: {}", error.code().code(), error.message()),
            )
        })?;
        let mut lines: Vec<String> = reply.rows.iter().map(|row| row.join(" ")).collect();
        if !case.is_ordered {
            lines.sort();
        }
        lines.insert(0, format!("{} rows", reply.count));
        Ok(lines)
    };
    if case.writes {
        session.query("BEGIN");
    }
    let outcome =
        case.statements.iter().map(lines_of).collect::<Result<Vec<_>, _>>().map(|lines| lines.concat());
    if case.writes {
        session.query("ROLLBACK");
    }
    outcome
}

fn difference(case: &Case, expected: &[String], outcome: Outcome) -> Option<String> {
    let complaint = match outcome {
        _ if timed_out(&outcome) => return None,
        Ok(lines) if lines == expected => return None,
        Ok(lines) => {
            let place = expected.iter().zip(&lines).position(|(a, b)| a != b).unwrap_or(0);
            let from_there =
                |lines: &[String]| lines[place..].iter().take(5).cloned().collect::<Vec<_>>().join(" | ");
            format!("expected {}\n  but got  {}", from_there(expected), from_there(&lines))
        }
        Err(error) => error,
    };
    Some(format!("{}\n  {complaint}", case.statements[0]))
}
