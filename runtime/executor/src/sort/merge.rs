//! Merges streams that are each in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow_array::Array;
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::SortOptions;
use damson_expr::SortKey;
use damson_expr::eval::Program;
use damson_types::{ArrayRef, Batch, Result, column, key};

use crate::output::{Sink, flow};
use crate::{Flow, Reader, deferred};

/// A stream's current batch, with its keys as bytes that compare in the wanted order.
struct Cursor<'a> {
    reader: Box<dyn Reader + 'a>,
    batch: Batch,
    keys: Rows,
    row: usize,
}

struct KeyEncoder<'a> {
    /// How many columns the streams have.
    width: usize,
    order: &'a [SortKey],
    program: &'a Program<'a>,
    converter: Option<RowConverter>,
}

impl KeyEncoder<'_> {
    async fn open<'r>(&mut self, mut reader: Box<dyn Reader + 'r>) -> Result<Option<Cursor<'r>>> {
        let batch = loop {
            match reader.next().await? {
                Some(batch) if batch.rows > 0 => break batch,
                Some(_) => {}
                None => return Ok(None),
            }
        };
        deferred::check(&batch, self.width)?;
        let keys = self.program.columns(&batch).await?;
        let keys: Vec<ArrayRef> = keys
            .iter()
            .zip(self.order)
            .map(|(values, order)| column::flatten(&key::comparable(values, &order.expr.ty)))
            .collect();
        let field = |(values, order): (&ArrayRef, &SortKey)| {
            SortField::new_with_options(
                values.data_type().clone(),
                SortOptions::new(order.descending, order.nulls_first),
            )
        };
        let converter = match &mut self.converter {
            Some(converter) => converter,
            unmade => unmade.insert(RowConverter::new(keys.iter().zip(self.order).map(field).collect())?),
        };
        Ok(Some(Cursor { reader, keys: converter.convert_columns(&keys)?, batch, row: 0 }))
    }
}

/// `keys` computes the expressions of `order`.
pub async fn merge(
    readers: Vec<Box<dyn Reader + '_>>,
    width: usize,
    order: &[SortKey],
    keys: &Program<'_>,
    sink: &mut dyn Sink,
) -> Result<Flow> {
    let mut encoder = KeyEncoder { width, order, program: keys, converter: None };
    let mut cursors = vec![];
    for reader in readers {
        cursors.extend(encoder.open(reader).await?);
    }
    while !cursors.is_empty() {
        let picks = pick_until_one_ends(&cursors);
        picks.iter().for_each(|&(cursor, _)| cursors[cursor].row += 1);
        flow!(sink.push(interleave(&cursors, &picks)?).await);
        let ended = cursors.swap_remove(picks[picks.len() - 1].0);
        cursors.extend(encoder.open(ended.reader).await?);
    }
    Ok(Flow::More)
}

/// Pairs of cursor and row, in order, up to the first that ends its batch.
fn pick_until_one_ends(cursors: &[Cursor]) -> Vec<(usize, usize)> {
    let heads = cursors
        .iter()
        .enumerate()
        .map(|(place, cursor)| Reverse((cursor.keys.row(cursor.row), place, cursor.row)));
    let (mut heap, mut picks): (BinaryHeap<_>, _) = (heads.collect(), vec![]);
    while let Some(mut least) = heap.peek_mut() {
        let Reverse((_, place, row)) = *least;
        picks.push((place, row));
        if row + 1 == cursors[place].batch.rows {
            break;
        }
        *least = Reverse((cursors[place].keys.row(row + 1), place, row + 1));
    }
    picks
}

fn interleave(cursors: &[Cursor], picks: &[(usize, usize)]) -> Result<Batch> {
    let columns = (0..cursors[0].batch.columns.len()).map(|position| {
        let pieces = column::unify(
            &cursors.iter().map(|cursor| cursor.batch.columns[position].clone()).collect::<Vec<_>>(),
        );
        Ok(arrow_select::interleave::interleave(
            &pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(),
            picks,
        )?)
    });
    Ok(Batch::new(columns.collect::<Result<_>>()?, picks.len()))
}
