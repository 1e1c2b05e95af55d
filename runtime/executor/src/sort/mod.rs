//! `ORDER BY`. Batches carry their keys as extra columns at the end.
//!
//! Rows that outgrow memory are written as sorted runs, and merged. With a limit, rows past it are thrown away
//! from time to time, and the last one kept sets a threshold for the rows still to come.

mod merge;
mod order;
mod ordinal;

use std::ops::Range;
use std::rc::Rc;

use arrow_array::cast::AsArray;
use damson_expr::eval::{Operand, compare};
use damson_expr::{Comparison, Expr, SortKey};
use damson_plan::sliced::Node;
use damson_types::column::BATCH_ROWS;
use damson_types::ids::ColumnId;
use damson_types::{Batch, Result, SqlState, Type, column};

pub use self::merge::merge;
pub use self::order::{SortColumn, order};
pub use self::ordinal::ordinals;
use crate::context::{Context, Task};
use crate::key_filter::{KeyFilter, KeySet, is_filterable, source_column};
use crate::output::{Output, extended, ids, types};
use crate::spill::{Held, RowStore};
use crate::streaming::row_count;
use crate::{Flow, Pending, Reader};

pub async fn run(
    Task { context, node, filters, sink }: Task<'_>,
    keys: &[SortKey],
    limit: Option<&Expr>,
) -> Result<Flow> {
    let input = &node.inputs[0];
    let limit = row_count(context, limit, "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT_CLAUSE).await?;
    let mut sorter = Sorter::new(context, node, keys, limit);
    let filters = match (
        limit,
        keys.first().filter(|key| is_filterable(&key.expr.ty)).and_then(|key| source_column(&key.expr)),
    ) {
        (None, _) => filters.to_vec(),
        (Some(_), column) => {
            Vec::from_iter(column.map(|column| KeyFilter { column, set: sorter.candidates.clone() }))
        }
    };
    let program = context.program(keys.iter().map(|key| &key.expr), input)?;
    let add = async |batch: Batch| {
        let keys = program.columns(&batch).await?;
        sorter.add(extended(batch, keys)).await
    };
    context.drain(input, &filters, add).await?;
    sorter.finish(&mut Output::new(context, node, &ids(input), sink)?).await
}

struct Sorter<'a> {
    context: &'a Context<'a>,
    node: &'a Node,
    keys: &'a [SortKey],
    limit: usize,
    types: Vec<Type>,
    held: Held,
    /// The first key of the last row within the limit, if it is not NULL.
    threshold: Option<Operand>,
    /// The threshold again, for scans.
    candidates: Rc<KeySet>,
    spilled: RowStore,
    /// Each run's batches in `spilled`.
    runs: Vec<Range<usize>>,
}

impl<'a> Sorter<'a> {
    fn new(
        context: &'a Context<'a>,
        node: &'a Node,
        keys: &'a [SortKey],
        limit: Option<usize>,
    ) -> Sorter<'a> {
        let types: Vec<Type> =
            types(&node.inputs[0]).into_iter().chain(keys.iter().map(|key| key.expr.ty.clone())).collect();
        Sorter {
            context,
            node,
            keys,
            limit: limit.unwrap_or(usize::MAX),
            held: Held::new(context, 48),
            threshold: None,
            candidates: Rc::new(KeySet {
                prefers_high: keys.first().map(|key| key.descending),
                ..KeySet::everything()
            }),
            spilled: RowStore::on_disk(context, types.clone()),
            runs: vec![],
            types,
        }
    }

    fn first_key(&self) -> usize {
        self.types.len() - self.keys.len()
    }

    async fn add(&mut self, batch: Batch) -> Result<()> {
        let batch = self.within_threshold(batch);
        if batch.rows > 0 && !self.held.push(batch) {
            self.write_run().await?;
        } else if self.held.rows / 2 > self.limit.max(4) {
            self.keep_best().await;
        }
        Ok(())
    }

    fn within_threshold(&self, batch: Batch) -> Batch {
        let (Some(threshold), [key, ..]) = (&self.threshold, self.keys) else { return batch };
        let values = Operand::column(column::flatten(&batch.columns[self.first_key()]));
        let comparison = if key.descending { Comparison::GreaterOrEqual } else { Comparison::LessOrEqual };
        let within = compare(comparison, [&values, threshold], [&key.expr.ty; 2], batch.rows);
        match within.nulls().filter(|_| key.nulls_first) {
            Some(nulls) => batch.filter(&(within.as_boolean().values() | &!nulls.inner())),
            None => batch.filter(&column::true_rows(&within)),
        }
    }

    /// The held rows, and those within the limit, which are in order from place `first` on.
    async fn sort_held(&mut self, first: usize) -> (Batch, Vec<u32>) {
        let all = self.held.concat(self.context, &self.types).await;
        let columns = SortColumn::all(self.context, &all.columns[self.first_key()..], self.keys).await;
        let mut rows = order::order_part(self.context, &columns, all.rows, first..self.limit).await;
        rows.truncate(self.limit);
        (all, rows)
    }

    async fn keep_best(&mut self) {
        let (all, rows) = self.sort_held(self.limit.saturating_sub(1)).await;
        let best = Batch::new(
            self.context.take(&self.types, &all, &rows).await.columns.iter().map(column::compact).collect(),
            rows.len(),
        );
        if let (Some(last), [key, ..]) = (best.rows.checked_sub(1), self.keys) {
            let value = column::flatten(&best.columns[self.first_key()].slice(last, 1));
            if let Some(&[bound]) = column::integers(&value).as_deref().filter(|_| value.is_valid(0)) {
                self.candidates.range.set(if key.descending { (bound, i64::MAX) } else { (i64::MIN, bound) });
                self.candidates.has_null.set(key.nulls_first);
            }
            self.threshold = value.is_valid(0).then(|| Operand::constant(value));
        }
        self.held.take();
        self.held.push(best);
    }

    async fn write_run(&mut self) -> Result<()> {
        let (all, rows) = self.sort_held(0).await;
        for rows in rows.chunks(BATCH_ROWS / 4) {
            self.spilled.push(self.context, self.node, all.take(rows)).await?;
            self.context.pause().await;
        }
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..self.spilled.flush(self.context, self.node).await?);
        self.held.take();
        Ok(())
    }

    async fn finish(mut self, output: &mut Output<'_>) -> Result<Flow> {
        self.context.note_memory(self.node, self.held.peak_bytes());
        if self.runs.is_empty() {
            let (all, rows) = self.sort_held(0).await;
            return output.push_rows(&all, &rows).await;
        }
        self.write_run().await?;
        let places: Vec<ColumnId> = (0..self.types.len() as u32).map(ColumnId).collect();
        let keys: Vec<Expr> = (self.first_key()..places.len())
            .map(|place| Expr::column(places[place], self.types[place].clone()))
            .collect();
        let runs = self
            .runs
            .iter()
            .map(|run| Box::new(Run { store: &self.spilled, batches: run.clone() }) as Box<dyn Reader>);
        merge(
            runs.collect(),
            places.len(),
            self.keys,
            &self.context.program_over(&keys, &places)?,
            &mut async |batch| output.push(batch).await,
        )
        .await
    }
}

struct Run<'a> {
    store: &'a RowStore,
    batches: Range<usize>,
}

impl Reader for Run<'_> {
    fn next(&mut self) -> Pending<'_, Option<Batch>> {
        Box::pin(async {
            let Some(number) = self.batches.next() else { return Ok(None) };
            self.store.get(number).await
        })
    }
}
