//! One narrow table, and a query for each kind of function over all of its rows.

use jiff::SignedDuration;
use jiff::civil::date;
use rand::RngExt;

use super::sampling::{Cents, Word, fields};
use super::{Random, Schema, Suite, Table, named_queries, scaled};

const SECONDS: i64 = 10 * 365 * 86_400;

pub fn suite(scale: f64) -> Suite {
    let schema = Schema {
        name: "samples",
        columns: "id bigint, kind integer, amount integer, ratio float8, price numeric(12,2), born date, \
            seen timestamp, code text, phrase text, digits text, day_text text, document json",
        distributed_by: Some("id"),
        sorted_by: "id",
        ..Schema::default()
    };
    let tables = vec![Table::seeded(schema, scaled(10_000_000, scale), write_sample)];
    Suite { name: "functions", scale, tables, queries: named_queries(include_str!("functions.sql")) }
}

/// Strings have too many distinct values for a dictionary, so every row is really computed.
fn write_sample(row: u64, random: &mut Random, out: &mut String) {
    let seen = date(2015, 1, 1).at(0, 0, 0, 0) + SignedDuration::from_secs(random.random_range(0..SECONDS));
    let (amount, price) = (random.random_range(1..1_000_000), Cents(random.random_range(1..10_000_000)));
    let [code, first, second] = [10_000_000, 500, 100_000].map(|count| Word(random.random_range(0..count)));
    fields!(out, row, amount % 100, amount, random.random_range(0.001..1000.0), price, seen.date());
    fields!(out, "", format_args!("{} {}", seen.date(), seen.time()), code);
    fields!(out, "", format_args!("The {first},{second},order {amount}"), amount);
    fields!(out, "", format_args!("{} {}", seen.date(), seen.time()));
    fields!(out, "", format_args!(r#"{{"id":{amount},"user":{{"name":"{second}"}},"tags":[1,2,3]}}"#));
}
