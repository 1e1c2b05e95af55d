//! Fills the 22 query templates with the standard's validation parameters, or with random ones.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tpchgen::distribution::{Distribution, Distributions};
use tpchgen::q_and_a::{answers_sf1, queries as templates};

use crate::answer::{Answer, Row};
use crate::suites::{Query, Random};

/// Separated by bars. Query 11's fraction depends on the scale, and is added later.
const VALIDATION: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
];

pub fn queries(scale: f64, seed: Option<u64>) -> Vec<Query> {
    let mut draw = seed.map(|seed| Draw(Random::seed_from_u64(seed)));
    let query = |number: i32| {
        let mut parameters = match &mut draw {
            Some(draw) => draw.parameters(number),
            None => VALIDATION[number as usize - 1].to_owned(),
        };
        if number == 11 {
            parameters += &format!("|{:.10}", 0.0001 / scale);
        }
        Query {
            name: number.to_string(),
            sql: fill(&template(number), &parameters),
            ties_on: ties_on(number),
            published: (scale == 1.0 && seed.is_none()).then(|| published(number)),
        }
    };
    (1..=22).map(query).collect()
}

/// The template as one statement, with the row limit that the standard gives beside it.
fn template(number: i32) -> String {
    let text = templates::query(number).expect("there are 22 queries");
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let text = text.trim_end_matches(';');
    match number {
        1 => text.replace(" day (3)", " day"),
        2 | 18 | 21 => format!("{text} limit 100"),
        3 => format!("{text} limit 10"),
        10 => format!("{text} limit 20"),
        // The standard's variant with a common table expression in place of the view.
        15 => {
            let text = text.replace("; drop view revenue:s", "").replace("revenue:s", "revenue");
            text.replace("create view", "with").replace(" as select", " as (select").replace(';', ")")
        }
        _ => text.to_owned(),
    }
}

fn fill(template: &str, parameters: &str) -> String {
    let parameters: Vec<&str> = parameters.split('|').collect();
    // Backwards, so that `:1` does not take the start of `:10`.
    let numbered = parameters.iter().enumerate().rev();
    numbered.fold(template.to_owned(), |sql, (index, value)| sql.replace(&format!(":{}", index + 1), value))
}

fn ties_on(number: i32) -> Option<&'static [usize]> {
    match number {
        3 => Some(&[1, 2]),
        5 | 11 => Some(&[1]),
        10 => Some(&[2]),
        18 => Some(&[3, 4]),
        _ => None,
    }
}

/// The TPC's answer to query 11, as DuckDB's `tpch` extension has it. In `tpchgen`'s copy, each key lacks its last
/// two digits.
const ANSWER_11: &str = include_str!("answer_11.txt");

fn rows(answer: &str) -> Vec<Row> {
    let lines = answer.lines().filter(|line| !line.trim().is_empty()).skip(1);
    lines.map(|line| line.split('|').map(|cell| Some(cell.trim().to_owned())).collect()).collect()
}

fn published(number: i32) -> Answer {
    let rows = rows(if number == 11 {
        ANSWER_11
    } else {
        answers_sf1::answer(number).expect("there are 22 answers")
    });
    // The answers are rounded to cents. That of query 17 is also 3.4 cents from the exact one.
    Answer { rows, slack: if number == 17 { 0.04 } else { 0.005_000_1 } }
}

/// Random parameters, from the ranges in clause 2.4 of the standard.
struct Draw(Random);

impl Draw {
    fn parameters(&mut self, number: i32) -> String {
        let all = Distributions::static_default();
        let parameters = match number {
            1 => vec![self.number(60, 120)],
            2 => vec![self.number(1, 50), self.type_words(2, 3), self.one(all.regions())],
            3 => vec![self.one(all.market_segments()), format!("1995-03-{:02}", self.0.random_range(1..=31))],
            4 => vec![self.month(0, 57)],
            5 => vec![self.one(all.regions()), self.year()],
            6 => vec![self.year(), format!("0.0{}", self.number(2, 9)), self.number(24, 25)],
            7 => self.distinct(all.nations(), 2),
            8 => [self.nation_and_region(), vec![self.one(all.part_types())]].concat(),
            9 => vec![self.one(all.part_colors())],
            10 => vec![self.month(1, 24)],
            11 | 21 => vec![self.one(all.nations())],
            12 => [self.distinct(all.ship_modes(), 2), vec![self.year()]].concat(),
            13 => [
                ["special", "pending", "unusual", "express"],
                ["packages", "requests", "accounts", "deposits"],
            ]
            .map(|words| words[self.0.random_range(0..4)].to_owned())
            .to_vec(),
            14 => vec![self.month(0, 59)],
            15 => vec![self.month(0, 57)],
            16 => [vec![self.brand(), self.type_words(0, 2)], self.distinct_numbers(1, 50, 8)].concat(),
            17 => vec![self.brand(), self.one(all.part_containers())],
            18 => vec![self.number(312, 315)],
            19 => {
                let brands = vec![self.brand(), self.brand(), self.brand()];
                [brands, vec![self.number(1, 10), self.number(10, 20), self.number(20, 30)]].concat()
            }
            20 => vec![self.one(all.part_colors()), self.year(), self.one(all.nations())],
            _ => self.distinct_numbers(10, 34, 7),
        };
        parameters.join("|")
    }

    fn number(&mut self, low: u32, high: u32) -> String {
        self.0.random_range(low..=high).to_string()
    }

    fn distinct_numbers(&mut self, low: u32, high: u32, count: usize) -> Vec<String> {
        (low..=high).collect::<Vec<_>>().sample(&mut self.0, count).map(u32::to_string).collect()
    }

    fn one(&mut self, values: &Distribution) -> String {
        self.distinct(values, 1).remove(0)
    }

    fn distinct(&mut self, values: &Distribution, count: usize) -> Vec<String> {
        values.get_values().sample(&mut self.0, count).map(|value| value.to_string()).collect()
    }

    fn nation_and_region(&mut self) -> Vec<String> {
        let all = Distributions::static_default();
        let nation = self.0.random_range(0..all.nations().size());
        // A nation's weight is the key of its region.
        let region = all.nations().get_weight(nation) as usize;
        vec![all.nations().get_value(nation).to_owned(), all.regions().get_value(region).to_owned()]
    }

    /// Some of the three words of a part type.
    fn type_words(&mut self, from: usize, to: usize) -> String {
        self.one(Distributions::static_default().part_types()).split(' ').collect::<Vec<_>>()[from..to]
            .join(" ")
    }

    fn brand(&mut self) -> String {
        format!("Brand#{}{}", self.number(1, 5), self.number(1, 5))
    }

    fn year(&mut self) -> String {
        format!("{}-01-01", self.number(1993, 1997))
    }

    /// The first day of a month, counted from January 1993.
    fn month(&mut self, first: u32, last: u32) -> String {
        let month = self.0.random_range(first..=last);
        format!("{}-{:02}-01", 1993 + month / 12, month % 12 + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_copies_of_answer_11_differ_only_in_the_lost_digits() {
        let mut cut = rows(ANSWER_11);
        cut.iter_mut().filter_map(|row| row[0].as_mut()).for_each(|key| key.truncate(key.len() - 2));
        assert_eq!(cut, rows(answers_sf1::Q11_ANSWER));
    }

    #[test]
    fn every_parameter_is_filled() {
        for seed in (0..50).map(Some).chain([None]) {
            for query in queries(1.0, seed) {
                assert!(!query.sql.contains([':', ';']), "{}", query.sql);
                assert_eq!(query.published.is_some(), seed.is_none());
            }
        }
    }
}
