//! A suite is tables that generate their own rows, and queries over them.

pub mod functions;
mod sampling;
pub mod star;
pub mod tpch;
pub mod weblog;

use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::thread;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Random;

use crate::answer::Answer;

/// The rows that a table generates at a time: a few megabytes.
const PART_ROWS: u64 = 20_000;

pub struct Suite {
    pub name: &'static str,
    pub scale: f64,
    pub tables: Vec<Table>,
    pub queries: Vec<Query>,
}

#[derive(Clone)]
pub struct Query {
    pub name: String,
    pub sql: String,
    /// The columns that order the result, if rows can tie on them. Otherwise the order is total.
    pub ties_on: Option<&'static [usize]>,
    pub published: Option<Answer>,
}

pub struct Table {
    pub schema: Schema,
    /// Exact for every table but TPC-H's `lineitem`, which comes within 1%.
    pub rows: u64,
    parts: u64,
    generate: Arc<dyn Fn(u64) -> Vec<u8> + Send + Sync>,
}

/// A table's columns, with what each engine needs to lay it out as its own users would.
#[derive(Clone, Copy, Default)]
pub struct Schema {
    pub name: &'static str,
    /// `name type`, separated by a comma and a space.
    pub columns: &'static str,
    /// Replicated if there is none.
    pub distributed_by: Option<&'static str>,
    /// The order in which rows are generated: ClickHouse's sorting key.
    pub sorted_by: &'static str,
    /// For PostgreSQL, which cannot finish some queries without them.
    pub indexes: &'static [&'static str],
    /// For ClickHouse, which has types for these.
    pub nullable: &'static [&'static str],
    pub few_values: &'static [&'static str],
}

impl Schema {
    /// Each column's name and type.
    pub fn columns(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.columns.split(", ").map(|column| column.trim().split_once(' ').expect("a column has a type"))
    }
}

impl Table {
    /// A table whose row number `n` is written by `write_row(n, random, out)`.
    fn seeded(
        schema: Schema,
        rows: u64,
        write_row: impl Fn(u64, &mut Random, &mut String) + Send + Sync + 'static,
    ) -> Table {
        let seed = schema.name.bytes().fold(0, |seed: u64, byte| seed.wrapping_mul(31) ^ u64::from(byte));
        let generate = move |part: u64| {
            let (mut random, mut out) = (Random::seed_from_u64(seed ^ (part << 32)), String::new());
            for row in part_rows(part, rows) {
                write_row(row, &mut random, &mut out);
                out.push('\n');
            }
            out.into_bytes()
        };
        Table { schema, rows, parts: rows.div_ceil(PART_ROWS), generate: Arc::new(generate) }
    }

    /// The rows in order, in COPY's text format, a part at a time. Other threads generate ahead.
    pub fn data(&self) -> impl Iterator<Item = Vec<u8>> + use<> {
        let (parts, threads) = (self.parts, thread::available_parallelism().map_or(1, NonZero::get).min(8));
        let start = |first| {
            let (generate, (sender, receiver)) = (self.generate.clone(), sync_channel(1));
            thread::spawn(move || {
                (first..parts).step_by(threads).all(|part| sender.send(generate(part)).is_ok())
            });
            receiver
        };
        let queues: Vec<_> = (0..threads as u64).map(start).collect();
        (0..parts as usize).map(move |part| queues[part % threads].recv().expect("a generator panicked"))
    }
}

fn part_rows(part: u64, rows: u64) -> Range<u64> {
    part * PART_ROWS..rows.min((part + 1) * PART_ROWS)
}

/// Reads a file in which each query follows a `-- name: NAME` line and has a total order.
pub fn named_queries(file: &str) -> Vec<Query> {
    let query = |section: &str| {
        let (name, sql) = section.split_once('\n').unwrap_or((section, ""));
        let sql = sql.trim().trim_end_matches(';').to_owned();
        Query { name: name.trim().to_owned(), sql, ties_on: None, published: None }
    };
    file.split("-- name:").skip(1).map(query).collect()
}

/// Reads a scale factor from the command line.
pub fn parse_scale(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale| (0.001..=10_000.0).contains(scale))
        .ok_or("give a number from 0.001 to 10000")
}

fn scaled(rows: u64, scale: f64) -> u64 {
    ((rows as f64 * scale) as u64).max(10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_rows_fit_their_schemas_and_repeat() {
        for suite in [functions::suite(0.001), weblog::suite(0.005), star::suite(0.005)] {
            for table in &suite.tables {
                let text = String::from_utf8(table.data().flatten().collect()).unwrap();
                assert_eq!(text.lines().count() as u64, table.rows, "{}", table.schema.name);
                let width = table.schema.columns().count();
                assert!(text.lines().all(|line| line.split('\t').count() == width), "{}", table.schema.name);
                assert!(text.as_bytes().starts_with(&table.data().next().unwrap()));
            }
        }
    }
}
