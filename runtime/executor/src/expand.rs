//! Operators that turn each input row into several.

use arrow_array::types::Int64Type;
use damson_expr::Expr;
use damson_expr::eval::{Operand, Session};
use damson_expr::function::Call;
use damson_expr::table_function::Expansions;
use damson_plan::sliced::TableCall;
use damson_types::column::NO_ROW;
use damson_types::ids::ColumnId;
use damson_types::{ArrayRef, Batch, Result, Type, column};

use crate::Flow;
use crate::context::{Context, Task};
use crate::output::{Output, extended, flow, ids};

pub async fn repeat(
    Task { context, node, sink, .. }: Task<'_>,
    defined: &[ColumnId],
    variants: &[Vec<Expr>],
) -> Result<Flow> {
    let input = &node.inputs[0];
    let programs: Vec<_> =
        variants.iter().map(|exprs| context.program(exprs, input)).collect::<Result<_>>()?;
    let mut output = Output::new(context, node, &[&ids(input), defined].concat(), sink)?;
    let mut push_variants = async |batch: Batch| {
        for program in &programs {
            flow!(output.push(extended(batch.clone(), program.columns(&batch).await?)).await);
        }
        Ok(Flow::More)
    };
    context.run(input, &[], &mut push_variants).await
}

pub async fn run(
    Task { context, node, sink, .. }: Task<'_>,
    calls: &[TableCall],
    ordinality: Option<ColumnId>,
) -> Result<Flow> {
    let input = &node.inputs[0];
    let programs: Vec<_> =
        calls.iter().map(|call| context.program(&call.args, input)).collect::<Result<_>>()?;
    let defined = calls.iter().flat_map(|call| &call.columns).map(|column| column.id).chain(ordinality);
    let mut output =
        Output::new(context, node, &ids(input).into_iter().chain(defined).collect::<Vec<_>>(), sink)?;
    let mut expand = async |batch: Batch| {
        let mut streams = vec![];
        for (call, program) in calls.iter().zip(&programs) {
            streams.push(start(context, call, program.columns(&batch).await?, batch.rows)?);
        }
        let mut counter = Ordinals::default();
        let expansions = if streams.len() == 1 {
            streams.remove(0)
        } else {
            zip(context, calls, streams, batch.rows).await?
        };
        for expansion in expansions {
            let expansion = expansion?;
            let ordinals = ordinality.map(|_| counter.next(&expansion.input_rows));
            let rows =
                extended(batch.take(&expansion.input_rows), expansion.columns.into_iter().chain(ordinals));
            flow!(output.push(rows).await);
        }
        Ok(Flow::More)
    };
    context.run(input, &[], &mut expand).await
}

fn start(context: &Context, call: &TableCall, args: Vec<ArrayRef>, rows: usize) -> Result<Expansions> {
    let args: Vec<Operand> = args.iter().map(|arg| Operand::column(column::flatten(arg))).collect();
    let arg_types: Vec<Type> = call.args.iter().map(|arg| arg.ty.clone()).collect();
    let columns: Vec<Type> = call.columns.iter().map(|column| column.ty.clone()).collect();
    let result = columns.first().unwrap_or(&Type::Void);
    call.function.expand(
        &Call { args: &args, arg_types: &arg_types, result, rows, settings: context.settings() },
        &columns,
    )
}

/// Counts each input row's results from 1, across batches.
#[derive(Default)]
struct Ordinals {
    row: u32,
    count: i64,
}

impl Ordinals {
    fn next(&mut self, input_rows: &[u32]) -> ArrayRef {
        let ordinals = input_rows.iter().map(|&row| {
            *self = Ordinals { row, count: if row == self.row { self.count + 1 } else { 1 } };
            self.count
        });
        column::primitive::<Int64Type>(ordinals.collect::<Vec<_>>(), None)
    }
}

/// Several functions side by side. Each input row gets as many rows as its longest result has.
async fn zip(
    context: &Context<'_>,
    calls: &[TableCall],
    streams: Vec<Expansions>,
    rows: usize,
) -> Result<Expansions> {
    let (mut reservation, mut bytes) = (context.environment.memory().reserve(), 0);
    let (mut results, mut counts) = (vec![], vec![vec![0u32; rows]; calls.len()]);
    for ((call, stream), counts) in calls.iter().zip(streams).zip(&mut counts) {
        let mut batches = vec![];
        for expansion in stream {
            let expansion = expansion?;
            expansion.input_rows.iter().for_each(|&row| counts[row as usize] += 1);
            let batch = Batch::new(expansion.columns, expansion.input_rows.len());
            bytes += 3 * batch.bytes();
            reservation.require(bytes, "Running set-returning functions side by side")?;
            batches.push(batch);
            context.pause().await;
        }
        results.push(Batch::concat(call.columns.iter().map(|column| &column.ty), &batches));
    }
    let longest: Vec<u32> =
        (0..rows).map(|row| counts.iter().map(|counts| counts[row]).max().unwrap_or(0)).collect();
    let mut columns = vec![];
    for (result, counts) in results.iter().zip(&counts) {
        let (mut sources, mut next) = (vec![], 0);
        for (&count, &longest) in counts.iter().zip(&longest) {
            sources.extend((0..longest).map(|place| if place < count { next + place } else { NO_ROW }));
            next += count;
        }
        columns.extend(result.columns.iter().map(|values| column::take_or_null(values, &sources)));
    }
    let input_rows =
        (0..).zip(longest).flat_map(|(row, count)| std::iter::repeat_n(row, count as usize)).collect();
    Ok(Box::new(std::iter::once(Ok(damson_expr::table_function::Expansion { input_rows, columns }))))
}
