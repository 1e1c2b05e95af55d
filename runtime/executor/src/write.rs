//! Inserting, deleting and locking rows. Both operators read all their input, whether or not their output is read.

use arrow_array::cast::AsArray;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use damson_expr::Expr;
use damson_expr::eval::Program;
use damson_plan::sliced::Node;
use damson_plan::write::{Claim, Insert};
use damson_types::{Batch, Error, Result, column};

use crate::context::{Context, Task};
use crate::output::{Output, ids, pick, positions, types};
use crate::spill::Held;
use crate::{Flow, Inserter};

/// Finds the rows of a batch that a write applies to, and the table of each.
struct Router<'a> {
    when: Option<Program<'a>>,
    route: Option<Program<'a>>,
}

impl<'a> Router<'a> {
    fn new(
        context: &'a Context,
        input: &Node,
        when: &Option<Expr>,
        route: &Option<Expr>,
    ) -> Result<Router<'a>> {
        let compile =
            |expr: &Option<Expr>| expr.as_ref().map(|expr| context.program([expr], input)).transpose();
        Ok(Router { when: compile(when)?, route: compile(route)? })
    }

    /// Each table's place and rows.
    async fn split(&self, batch: &Batch) -> Result<Vec<(usize, Vec<u32>)>> {
        let rows = match &self.when {
            Some(when) => column::set_rows(&when.true_rows(batch).await?),
            None => (0..batch.rows as u32).collect(),
        };
        let Some(route) = self.route.as_ref().filter(|_| !rows.is_empty()) else {
            return Ok(if rows.is_empty() { vec![] } else { vec![(0, rows)] });
        };
        let places = route.columns(&subset(batch, &rows)).await?.remove(0);
        let places = column::integers(&places).filter(|_| places.null_count() == 0);
        let mut routed: Vec<(i64, u32)> =
            places.ok_or_else(|| Error::internal("a row has no table"))?.iter().copied().zip(rows).collect();
        routed.sort_unstable();
        let tables = routed.chunk_by(|a, b| a.0 == b.0);
        Ok(tables.map(|table| (table[0].0 as usize, table.iter().map(|(_, row)| *row).collect())).collect())
    }
}

/// `rows` are in order.
fn subset(batch: &Batch, rows: &[u32]) -> Batch {
    if rows.len() == batch.rows { batch.clone() } else { batch.take(rows) }
}

/// Passes on the rows that were not dropped, for as long as they are wanted.
struct Survivors<'a> {
    output: Output<'a>,
    flow: Flow,
    dropped: Vec<u32>,
}

impl Survivors<'_> {
    /// Notes the outcome for `rows`, and counts those that were written.
    fn note(&mut self, rows: &[u32], written: Option<&BooleanBuffer>) -> u64 {
        let before = self.dropped.len();
        if let Some(written) = written {
            self.dropped.extend((!written).set_indices().map(|position| rows[position]));
        }
        (rows.len() - (self.dropped.len() - before)) as u64
    }

    async fn push(&mut self, batch: Batch) -> Result<()> {
        let mut keep = BooleanBufferBuilder::new(batch.rows);
        keep.append_n(batch.rows, true);
        self.dropped.drain(..).for_each(|row| keep.set_bit(row as usize, false));
        if self.flow == Flow::More {
            self.flow = self.output.push_picked(self.output.pick(&batch).filter(&keep.finish())).await?;
        }
        Ok(())
    }
}

pub async fn insert(Task { context, node, sink, .. }: Task<'_>, plan: &Insert) -> Result<Flow> {
    let input = &node.inputs[0];
    let router = Router::new(context, input, &plan.when, &plan.route)?;
    let checks = context.program(plan.checks.iter().map(|check| &check.condition), input)?;
    let values = positions(plan.values.iter().copied(), &ids(input))?;
    let mut survivors = Survivors {
        output: Output::new(context, node, &ids(input), sink)?,
        flow: Flow::More,
        dropped: vec![],
    };
    let mut inserters: Vec<Option<Box<dyn Inserter>>> = plan.targets.iter().map(|_| None).collect();
    let store = async |batch: Batch| {
        for (place, rows) in router.split(&batch).await? {
            context.pause().await;
            let chosen = subset(&batch, &rows);
            for (check, outcome) in plan.checks.iter().zip(checks.columns(&chosen).await?) {
                if outcome.as_boolean().false_count() > 0 {
                    return Err(check.error.clone());
                }
            }
            let inserter = match &mut inserters[place] {
                Some(inserter) => inserter,
                unopened => unopened.insert(
                    context.environment.tables()?.inserter(&plan.targets[place], &plan.skip_conflicts)?,
                ),
            };
            let columns = pick(&chosen, &values).columns.iter().map(column::flatten).collect();
            let stored = inserter.insert(Batch::new(columns, rows.len())).await?;
            count(context, plan.counted, survivors.note(&rows, stored.as_ref()));
        }
        survivors.push(batch).await
    };
    drain_in_bulk(context, input, plan.targets.len(), store).await?;
    for inserter in inserters.iter_mut().flatten() {
        inserter.finish().await?;
    }
    Ok(survivors.flow)
}

/// With many partitions, an ordinary batch has only a few rows for each. Larger ones spread the cost of a turn.
async fn drain_in_bulk(
    context: &Context<'_>,
    input: &Node,
    tables: usize,
    mut store: impl AsyncFnMut(Batch) -> Result<()>,
) -> Result<()> {
    const ROWS_PER_TABLE: usize = 128;
    const MAX_BYTES: usize = 32 << 20;
    if tables * ROWS_PER_TABLE <= column::BATCH_ROWS {
        return context.drain(input, &[], store).await;
    }
    let (mut held, types) = (Held::new(context, 0), types(input));
    let gather = async |batch| {
        if !held.push(batch) || held.rows >= tables * ROWS_PER_TABLE || held.needed_bytes() > MAX_BYTES {
            store(Batch::concat(&types, &held.take())).await?;
        }
        Ok(())
    };
    context.drain(input, &[], gather).await?;
    store(Batch::concat(&types, &held.take())).await
}

pub async fn claim(Task { context, node, sink, .. }: Task<'_>, plan: &Claim) -> Result<Flow> {
    let input = &node.inputs[0];
    let router = Router::new(context, input, &plan.when, &plan.route)?;
    let row_id = positions([plan.row_id], &ids(input))?[0];
    let mut survivors = Survivors {
        output: Output::new(context, node, &ids(input), sink)?,
        flow: Flow::More,
        dropped: vec![],
    };
    let claim_rows = async |batch: Batch| {
        for (place, mut rows) in router.split(&batch).await? {
            // An outer join makes rows that have nothing to claim.
            rows.retain(|&row| batch.columns[row_id].is_valid(row as usize));
            let row_ids = column::take(&batch.columns[row_id], &rows);
            let row_ids =
                column::integers(&row_ids).ok_or_else(|| Error::internal("row ids are not integers"))?;
            let claimed =
                context.environment.tables()?.claim(plan.storages[place], &row_ids, plan.action).await?;
            if let Some(error) = plan.repeated.as_ref().filter(|_| claimed.count_set_bits() < rows.len()) {
                return Err(error.clone());
            }
            count(context, plan.counted, survivors.note(&rows, Some(&claimed)));
        }
        survivors.push(batch).await
    };
    context.drain(input, &[], claim_rows).await?;
    Ok(survivors.flow)
}

fn count(context: &Context, counted: bool, rows: u64) {
    if counted {
        context.rows_changed.set(context.rows_changed.get() + rows);
    }
}
