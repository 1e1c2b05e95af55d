//! Compares a query's rows with the expected ones, across engines that print values differently.

use std::cmp::Ordering;

/// Each value as text, or `None` for NULL.
pub type Row = Vec<Option<String>>;

/// How far apart two fractional numbers may be, relative to their size. Peers divide in floating point.
const RELATIVE_SLACK: f64 = 1e-11;

#[derive(Clone, Debug)]
pub struct Answer {
    pub rows: Vec<Row>,
    /// How far a fractional number in it may be from the exact one, through rounding.
    pub slack: f64,
}

impl Answer {
    pub fn exact(rows: Vec<Row>) -> Answer {
        Answer { rows, slack: 0.0 }
    }

    /// Describes the first difference. Rows that tie on the columns `ties_on` may come in any order.
    pub fn difference(&self, rows: &[Row], ties_on: Option<&[usize]>) -> Option<String> {
        if rows.len() != self.rows.len() {
            return Some(format!("{} rows, expected {}", rows.len(), self.rows.len()));
        }
        let Some(keys) = ties_on else { return self.first_mismatch(rows, &self.rows) };
        let keys = |rows: &[Row]| -> Vec<Row> {
            rows.iter().map(|row| keys.iter().filter_map(|key| row.get(*key).cloned()).collect()).collect()
        };
        let in_order = self.first_mismatch(&keys(rows), &keys(&self.rows));
        in_order.or_else(|| self.first_mismatch(&sorted(rows), &sorted(&self.rows)))
    }

    fn first_mismatch(&self, rows: &[Row], expected: &[Row]) -> Option<String> {
        let same = |a: &Row, b: &Row| {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.same(cell(a), cell(b)))
        };
        let at = rows.iter().zip(expected).position(|(row, expected)| !same(row, expected))?;
        Some(format!("row {} is ({}), expected ({})", at + 1, show(&rows[at]), show(&expected[at])))
    }

    fn same(&self, a: Option<&str>, b: Option<&str>) -> bool {
        let (Some(a), Some(b)) = (a, b) else { return a == b };
        if let (Ok(a), Ok(b)) = (a.parse::<i128>(), b.parse::<i128>()) {
            return a == b;
        }
        match (a.parse::<f64>(), b.parse::<f64>()) {
            (Ok(a), Ok(b)) => (a - b).abs() <= self.slack + RELATIVE_SLACK * a.abs().max(b.abs()),
            _ => a == b,
        }
    }
}

/// Without spaces at its ends: `char(n)` and the published answers are padded.
fn cell(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim)
}

fn show(row: &Row) -> String {
    row.iter().map(|value| cell(value).unwrap_or("NULL")).collect::<Vec<_>>().join(", ")
}

fn sorted(rows: &[Row]) -> Vec<Row> {
    let order = |(a, b): (&Option<String>, &Option<String>)| {
        let number = |value| cell(value).and_then(|text| text.parse::<f64>().ok());
        match (number(a), number(b)) {
            (Some(a), Some(b)) => a.total_cmp(&b),
            (None, None) => cell(a).cmp(&cell(b)),
            (a, b) => a.is_some().cmp(&b.is_some()),
        }
    };
    let mut rows = rows.to_vec();
    rows.sort_by(|a, b| a.iter().zip(b).map(order).find(|order| order.is_ne()).unwrap_or(Ordering::Equal));
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str) -> Vec<Row> {
        let value = |cell: &str| (cell != "NULL").then(|| cell.to_owned());
        text.split(';').map(|row| row.split(',').map(value).collect()).collect()
    }

    #[test]
    fn only_rounding_padding_and_ties_are_forgiven() {
        let expected = Answer { rows: rows("a,1.25;b,1.25;c,7"), slack: 0.005 };
        let differs = |text, ties_on| expected.difference(&rows(text), ties_on).is_some();
        assert!(!differs("a  ,1.2549;b,1.25;c,7.0", None));
        assert!(!differs("b,1.25;a,1.25;c,7", Some(&[1])));
        assert!(differs("b,1.25;a,1.25;c,7", None));
        assert!(differs("c,7;a,1.25;b,1.25", Some(&[1])));
        assert!(differs("a,1.25;a,1.25;c,7", Some(&[1])));
        for wrong in ["a,1.26;b,1.25;c,7", "a,1.25;b,1.25", "a,1.25;b,1.25;c,NULL", "a,1.25;b,1.25;c,7,7"] {
            assert!(differs(wrong, None), "{wrong}");
        }
        let ids = Answer::exact(rows("9007199254740993"));
        assert!(ids.difference(&rows("9007199254740992"), None).is_some());
    }
}
