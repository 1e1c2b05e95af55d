//! A row group's statistics, gathered as it is written and kept in its file.

use damson_types::scan::Attribute;
use damson_types::statistics::{
    ColumnStatistics, DistinctCounter, SAMPLE_ROWS, SAMPLE_VALUE_BYTES, TableStatistics,
};
use damson_types::{Layout, Result, Type, Value, rows};

use super::compression::{compress, decompress};
use super::{Form, Rows, Strings, Values, mix};
use crate::codec::{Input, Put, malformed};

/// Keeps a table's sample useful after its oldest groups are deleted.
const LEAST_SAMPLE_ROWS: usize = 32;

pub struct Summary {
    rows: usize,
    columns: Vec<ColumnSummary>,
    sample: Rows,
}

struct ColumnSummary {
    nulls: usize,
    bytes: usize,
    range: Option<(i64, i64)>,
    distinct: DistinctCounter,
}

pub fn count_distinct(values: &Values) -> DistinctCounter {
    let mut distinct = DistinctCounter::default();
    match values.range() {
        _ if values.form.is_string() => {
            (0..values.len())
                .filter(|&row| values.is_valid(row))
                .for_each(|row| distinct.add(values.strings.hash(row)));
        }
        // Marking a small range costs less than hashing each row.
        Some((low, high)) if high.abs_diff(low) < values.len() as u64 / 4 => {
            let mut seen = vec![false; (high - low) as usize + 1];
            values.words.iter().for_each(|word| seen[(word - low) as usize] = true);
            (low..=high)
                .zip(seen)
                .filter(|(_, seen)| *seen)
                .for_each(|(word, _)| distinct.add(mix(word as u64)));
        }
        _ if values.bounds.is_some() => values.words.iter().for_each(|&word| distinct.add(mix(word as u64))),
        _ => {}
    }
    distinct
}

pub fn put_range(range: Option<(i64, i64)>, output: &mut Vec<u8>) {
    output.push(range.is_some().into());
    range.into_iter().flat_map(<[i64; 2]>::from).for_each(|bound| output.signed(bound));
}

pub fn read_range(input: &mut Input) -> Result<Option<(i64, i64)>> {
    Ok(if input.byte()? == 0 { None } else { Some((input.signed()?, input.signed()?)) })
}

impl Summary {
    /// The group's share of the sample is its share of `table_rows`.
    pub fn new(rows: &Rows, distinct: Vec<DistinctCounter>, table_rows: usize) -> Summary {
        let column = |(values, distinct): (&Values, DistinctCounter)| {
            let width = match values.form {
                Form::Bool => 1,
                Form::Int16 => 2,
                Form::Int32 | Form::Float32 => 4,
                _ => 8,
            };
            let bytes = width * values.words.len() + values.strings.bytes.len();
            ColumnSummary { nulls: values.nulls(), bytes, range: values.range(), distinct }
        };
        let share = (SAMPLE_ROWS * rows.count).div_ceil(table_rows.max(rows.count).max(1));
        let count = share.max(LEAST_SAMPLE_ROWS).min(rows.count);
        let pick = |stratum: usize| {
            let (start, end) = (stratum * rows.count / count, (stratum + 1) * rows.count / count);
            start + mix((stratum + table_rows) as u64) as usize % (end - start)
        };
        let picks: Vec<usize> = (0..count).map(pick).collect();
        let sampled = rows.columns.iter().map(|values| sample(values, &picks)).collect();
        let sample = Rows { attributes: rows.attributes.clone(), columns: sampled, count };
        Summary { rows: rows.count, columns: rows.columns.iter().zip(distinct).map(column).collect(), sample }
    }

    pub fn of(rows: &Rows) -> Summary {
        Summary::new(rows, rows.columns.iter().map(count_distinct).collect(), rows.count)
    }

    pub fn encode(&self, output: &mut Vec<u8>) {
        let mut plain = Vec::new();
        plain.count(self.rows);
        self.sample.put(&mut plain);
        for column in &self.columns {
            plain.count(column.nulls);
            plain.count(column.bytes);
            put_range(column.range, &mut plain);
            plain.string(&column.distinct.0);
        }
        compress(&plain, output);
    }

    pub fn decode(bytes: &[u8]) -> Result<Summary> {
        let plain = decompress(&mut Input(bytes))?;
        let input = &mut Input(&plain);
        let (rows, sample) = (input.small()?, Rows::read(input)?);
        let column = |_| {
            let (nulls, bytes, range) = (input.small()?, input.small()?, read_range(input)?);
            let distinct = DistinctCounter(input.string()?.try_into().map_err(|_| malformed())?);
            Ok(ColumnSummary { nulls, bytes, range, distinct })
        };
        Ok(Summary { rows, columns: (0..sample.columns.len()).map(column).collect::<Result<_>>()?, sample })
    }

    /// The sample is thinned to at most `sample_rows`.
    pub fn statistics(
        &self,
        attributes: &[Attribute],
        live_rows: usize,
        sample_rows: usize,
    ) -> TableStatistics {
        let sample_rows = sample_rows.min(self.sample.count);
        let column = |attribute: &Attribute| {
            if Rows::place(&self.sample.attributes, attribute.id).is_some() {
                return self.column(attribute, sample_rows);
            }
            let missing = Values::of(&rows::column(&attribute.ty, std::slice::from_ref(&attribute.missing)));
            let one_row = Rows { attributes: [attribute.id].into(), columns: vec![missing], count: 1 };
            let mut column = Summary::of(&one_row).column(attribute, 1);
            column.sample = vec![column.sample[0].clone(); sample_rows];
            column
        };
        TableStatistics { rows: live_rows as u64, columns: attributes.iter().map(column).collect() }
    }

    fn column(&self, attribute: &Attribute, sample_rows: usize) -> ColumnStatistics {
        let place = Rows::place(&self.sample.attributes, attribute.id).expect("the caller has looked");
        let (column, sample) = (&self.columns[place], self.sample.columns[place].clone().into_array());
        let value = |row| match rows::get(&sample, &attribute.ty, row) {
            // A document that was cut short would not parse.
            Value::Text(text)
                if text.len() > SAMPLE_VALUE_BYTES && matches!(attribute.ty, Type::Json | Type::Jsonb) =>
            {
                Value::Null
            }
            value => value,
        };
        let rows = self.rows.max(1) as f64;
        ColumnStatistics {
            attribute: attribute.id,
            null_fraction: column.nulls as f64 / rows,
            average_bytes: column.bytes as f64 / rows,
            range: column.range.filter(|_| attribute.ty.layout() != Layout::Numeric),
            distinct: column.distinct.finish(),
            sample: (0..sample_rows)
                .map(|pick| value((2 * pick + 1) * sample.len() / (2 * sample_rows)))
                .collect(),
        }
    }
}

fn sample(values: &Values, picks: &[usize]) -> Values {
    if !values.form.is_string() {
        return values.take(picks.iter().copied());
    }
    let starts_character = |byte: &u8| byte & 0xc0 != 0x80;
    let (mut strings, mut valid) = (Strings::default(), Vec::new());
    for &row in picks {
        let string = values.strings.get(row);
        let kept = match string.get(SAMPLE_VALUE_BYTES + 1..) {
            None => Some(string),
            Some(rest) if values.form == Form::Text => Some(
                &string
                    [..SAMPLE_VALUE_BYTES + 1 + rest.iter().position(starts_character).unwrap_or(rest.len())],
            ),
            Some(_) => None,
        };
        strings.push(kept.unwrap_or_default());
        valid.push(kept.is_some() && values.is_valid(row));
    }
    Values::new(values.form, Vec::new(), strings, valid)
}
