//! Operators that hold no rows.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_buffer::BooleanBuffer;
use damson_expr::eval::{Operand, compare};
use damson_expr::{Comparison, Expr, SortKey};
use damson_plan::sliced::Source;
use damson_types::column::BATCH_ROWS;
use damson_types::ids::ColumnId;
use damson_types::{ArrayRef, Batch, Error, Result, SqlState, Value, column, rows};

use crate::context::{Context, Task};
use crate::key_filter::{self, KeyFilter};
use crate::output::{Output, extended, flow, ids};
use crate::{Flow, deferred};

pub async fn values(Task { context, node, sink, .. }: Task<'_>, all_rows: &[Vec<Expr>]) -> Result<Flow> {
    let mut output = Output::whole(context, node, sink);
    for chunk in all_rows.chunks(BATCH_ROWS) {
        let mut columns = vec![Vec::with_capacity(chunk.len()); node.columns.len()];
        for row in chunk {
            for (values, expr) in columns.iter_mut().zip(row) {
                values.push(context.value(expr).await?);
            }
        }
        let columns =
            columns.iter().zip(&node.columns).map(|(values, column)| rows::column(&column.ty, values));
        flow!(output.push_picked(Batch::new(columns.collect(), chunk.len())).await);
    }
    Ok(Flow::More)
}

pub async fn source(Task { context, node, sink, .. }: Task<'_>, source: &Source) -> Result<Flow> {
    let mut output = Output::whole(context, node, sink);
    let mut reader = context.environment.open_source(source, &node.columns)?;
    while let Some(batch) = reader.next().await? {
        flow!(output.push_picked(batch).await);
    }
    Ok(Flow::More)
}

pub async fn filter(Task { context, node, filters, sink }: Task<'_>, condition: &Expr) -> Result<Flow> {
    let input = &node.inputs[0];
    let program = context.program([condition], input)?;
    let mut output = Output::new(context, node, &ids(input), sink)?;
    let mut keep_true = async |batch: Batch| {
        let keep = program.true_rows(&batch).await?;
        output.push_picked(output.pick(&batch).filter(&keep)).await
    };
    context.run(input, filters, &mut keep_true).await
}

pub async fn project(
    Task { context, node, filters, sink }: Task<'_>,
    columns: &[(ColumnId, Expr)],
) -> Result<Flow> {
    let input = &node.inputs[0];
    let program = context.program(columns.iter().map(|(_, expr)| expr), input)?;
    let at_hand: Vec<ColumnId> = ids(input).into_iter().chain(columns.iter().map(|(id, _)| *id)).collect();
    let mut output = Output::new(context, node, &at_hand, sink)?;
    let filters =
        key_filter::through(filters, |id| match columns.iter().find(|(defined, _)| *defined == id) {
            Some((_, expr)) => key_filter::source_column(expr),
            None => Some(id),
        });
    let mut compute = async |batch: Batch| {
        let computed = program.columns(&batch).await?;
        output.push(extended(batch, computed)).await
    };
    context.run(input, &filters, &mut compute).await
}

pub async fn append(Task { context, node, filters, sink }: Task<'_>) -> Result<Flow> {
    let mut flow = Flow::More;
    for input in &node.inputs {
        let same_place = |id| Some(input.columns[node.columns.iter().position(|column| column.id == id)?].id);
        let filters: Vec<KeyFilter> = key_filter::through(filters, same_place);
        match flow {
            Flow::More => flow = context.run(input, &filters, sink).await?,
            Flow::Enough => context.skip(input).await?,
        }
    }
    Ok(flow)
}

pub async fn number(Task { context, node, filters, sink }: Task<'_>, id: ColumnId) -> Result<Flow> {
    let input = &node.inputs[0];
    let mut output = Output::new(context, node, &[ids(input), vec![id]].concat(), sink)?;
    let segment = context.environment.segment().map_or(0, |segment| i64::from(segment.0) + 1);
    let mut add_numbers = async |batch: Batch| {
        let first =
            (segment << 46) + context.numbered_rows.replace(context.numbered_rows.get() + batch.rows as i64);
        let numbers: Vec<i64> = (first..).take(batch.rows).collect();
        output.push(extended(batch, [column::primitive::<Int64Type>(numbers, None)])).await
    };
    context.run(input, &key_filter::within(filters, input), &mut add_numbers).await
}

pub fn more_than_one_row() -> Error {
    Error::new(
        SqlState::CARDINALITY_VIOLATION,
        "more than one row returned by a subquery used as an expression",
    )
}

pub async fn with_parameters(
    Task { context, node, filters, sink }: Task<'_>,
    first_parameters: &[u32],
) -> Result<Flow> {
    let input = &node.inputs[0];
    for (scalar, first_parameter) in node.inputs[1..].iter().zip(first_parameters) {
        let mut row: Option<Batch> = None;
        let keep_one = async |batch: Batch| match batch.rows == 1 && row.replace(batch).is_none() {
            true => Ok(()),
            false => Err(more_than_one_row()),
        };
        let outcome = context.drain(scalar, &[], keep_one).await;
        match &outcome {
            Ok(()) => {}
            Err(error) if deferred::is_about_data(error) => context.skip(scalar).await?,
            Err(error) => return Err(error.clone()),
        }
        for (position, column) in scalar.columns.iter().enumerate() {
            let value = outcome.clone().map(|()| {
                row.as_ref().map_or(Value::Null, |row| rows::get(&row.columns[position], &column.ty, 0))
            });
            context.parameters.borrow_mut().insert(first_parameter + position as u32, value);
        }
    }
    let mut output = Output::new(context, node, &ids(input), sink)?;
    context.run(input, filters, &mut async |batch| output.push(batch).await).await
}

/// The value of a `LIMIT` or `OFFSET` expression, if it has one.
pub async fn row_count(
    context: &Context<'_>,
    expr: Option<&Expr>,
    clause: &str,
    state: SqlState,
) -> Result<Option<usize>> {
    let Some(expr) = expr else { return Ok(None) };
    let Value::Int(count) = context.value(expr).await? else { return Ok(None) };
    usize::try_from(count).map(Some).map_err(|_| Error::new(state, format!("{clause} must not be negative")))
}

pub async fn limit(
    Task { context, node, sink, .. }: Task<'_>,
    offset: Option<&Expr>,
    count: Option<&Expr>,
    ties: &[SortKey],
) -> Result<Flow> {
    let input = &node.inputs[0];
    let mut to_skip =
        row_count(context, offset, "OFFSET", SqlState::INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE)
            .await?
            .unwrap_or(0);
    let mut wanted = row_count(context, count, "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT_CLAUSE)
        .await?
        .unwrap_or(usize::MAX);
    if wanted == 0 {
        return context.skip(input).await.map(|()| Flow::More);
    }
    let mut output = Output::new(context, node, &ids(input), sink)?;
    let tie_keys = context.program(ties.iter().map(|key| &key.expr), input)?;
    let (mut last_keys, mut flow) = (vec![], Flow::More);
    let mut pass = async |batch: Batch| {
        let skipped = to_skip.min(batch.rows);
        let batch = batch.slice(skipped, batch.rows - skipped);
        let mut passed = wanted.min(batch.rows);
        (to_skip, wanted) = (to_skip - skipped, wanted - passed);
        if wanted == 0 && !ties.is_empty() {
            let keys: Vec<ArrayRef> = tie_keys.columns(&batch).await?.iter().map(column::flatten).collect();
            if passed > 0 {
                last_keys = keys.iter().map(|key| Operand::constant(key.slice(passed - 1, 1))).collect();
            }
            passed = tied_rows(&keys, &last_keys, ties).set_indices().last().map_or(passed, |last| last + 1);
        }
        flow = output.push(batch.slice(0, passed)).await?;
        let done = wanted == 0 && (ties.is_empty() || passed < batch.rows);
        Ok(if done { Flow::Enough } else { flow })
    };
    let _ = context.run(input, &[], &mut pass).await?;
    Ok(flow)
}

fn tied_rows(keys: &[ArrayRef], last: &[Operand], order: &[SortKey]) -> BooleanBuffer {
    let rows = keys[0].len();
    keys.iter().zip(last).zip(order).fold(BooleanBuffer::new_set(rows), |tied, ((key, last), order)| {
        let same =
            compare(Comparison::Same, [&Operand::column(key.clone()), last], [&order.expr.ty; 2], rows);
        &tied & same.as_boolean().values()
    })
}
