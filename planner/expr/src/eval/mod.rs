//! Evaluates expressions over batches.
//!
//! A `Program` is compiled once per operator: constants are folded, patterns and lists prepared, and equal
//! subexpressions shared. Evaluation is asynchronous only because a function may run on the master.

mod arithmetic;
pub(crate) mod compare;
mod compile;
mod conditional;
mod decimal;
mod entries;
mod in_list;
pub(crate) mod like;
mod run;
mod simple;

use arrow_buffer::{BooleanBuffer, NullBuffer};
use damson_types::ids::ColumnId;
use damson_types::{ArrayRef, Batch, Error, Layout, Result, Type, Value, column, rows};
use futures::FutureExt;
use futures::future::LocalBoxFuture;

pub use self::compare::compare;
use self::compile::Step;
pub use self::conditional::Piece;
use self::run::Frame;
pub use self::simple::simple;
use crate::{Expr, SessionFunction, Settings};

/// What an expression may ask of the statement that it runs in.
pub trait Session {
    fn settings(&self) -> &Settings;

    fn parameter(&self, number: u32) -> Result<Value>;

    /// Runs a function on the master.
    fn call<'a>(&'a self, call: SessionCall<'a>) -> LocalBoxFuture<'a, Result<ArrayRef>>;
}

pub struct SessionCall<'a> {
    pub function: &'a SessionFunction,
    /// Flat columns.
    pub args: Batch,
    pub arg_types: &'a [Type],
    pub result: &'a Type,
}

/// A column, or one value that stands for every row.
#[derive(Clone, Debug)]
pub struct Operand {
    /// Has one row if `constant`.
    pub values: ArrayRef,
    pub constant: bool,
}

impl Operand {
    pub fn column(values: ArrayRef) -> Operand {
        Operand { values, constant: false }
    }

    /// `values` has one row.
    pub fn constant(values: ArrayRef) -> Operand {
        Operand { values, constant: true }
    }

    /// Where `values` holds a row.
    #[inline]
    pub fn position(&self, row: usize) -> usize {
        if self.constant { 0 } else { row }
    }

    pub fn to_column(&self, rows: usize) -> ArrayRef {
        if self.constant && rows != 1 { column::repeat(&self.values, rows) } else { self.values.clone() }
    }

    fn flat(&self) -> Operand {
        Operand { values: column::flatten(&self.values), constant: self.constant }
    }

    fn is_null_constant(&self) -> bool {
        self.constant && self.values.is_null(0)
    }

    /// The NULLs of a column. A constant counts as having none.
    fn column_nulls(&self) -> Option<&NullBuffer> {
        self.values.nulls().filter(|_| !self.constant)
    }
}

/// Some expressions over batches that have the same columns.
pub struct Program<'a> {
    outputs: Vec<Step>,
    shared_count: usize,
    session: &'a dyn Session,
}

impl<'a> Program<'a> {
    pub fn new<'e>(
        exprs: impl IntoIterator<Item = &'e Expr>,
        input: &[ColumnId],
        session: &'a dyn Session,
    ) -> Result<Program<'a>> {
        let (outputs, shared_count) = compile::compile(exprs.into_iter().collect(), input, session)?;
        Ok(Program { outputs, shared_count, session })
    }

    /// A column for each expression. Text may have a dictionary.
    pub async fn columns(&self, batch: &Batch) -> Result<Vec<ArrayRef>> {
        let evaluation = self.start(batch);
        let mut columns = Vec::with_capacity(self.outputs.len());
        for output in 0..self.outputs.len() {
            columns.push(evaluation.column(output).await?);
        }
        Ok(columns)
    }

    /// The rows for which the first expression is true.
    pub async fn true_rows(&self, batch: &Batch) -> Result<BooleanBuffer> {
        Ok(column::true_rows(&self.start(batch).column(0).await?))
    }

    /// For asking for the expressions one by one, while they still share their work.
    pub fn start<'b>(&'b self, batch: &'b Batch) -> Evaluation<'b> {
        Evaluation { outputs: &self.outputs, frame: Frame::new(batch, self.shared_count, self.session) }
    }
}

/// A program at work on one batch.
pub struct Evaluation<'a> {
    outputs: &'a [Step],
    frame: Frame<'a>,
}

impl Evaluation<'_> {
    pub async fn column(&self, output: usize) -> Result<ArrayRef> {
        let step = &self.outputs[output];
        if self.frame.rows == 0 {
            return Ok(column::nulls(&step.ty, 0));
        }
        let (result, rows) = (self.frame.evaluate(step).await?, self.frame.rows);
        let is_label = result.constant && rows > 1 && step.ty.layout() == Layout::Text;
        Ok(if is_label {
            entries::Entries::new(&result.values, Layout::Text).spread(vec![0; rows])
        } else {
            result.to_column(rows)
        })
    }

    /// A value for each of `rows`, of which there is at least one. Other rows raise no error.
    pub async fn column_in(&self, output: usize, rows: &BooleanBuffer) -> Result<ArrayRef> {
        Ok(self.frame.piece(&self.outputs[output], rows.clone()).await?.packed())
    }

    /// The values in `rows`, as a piece for each branch of a `CASE`. That spares a sum from merging
    /// numerics of different scales into one slow column.
    pub async fn pieces(&self, output: usize, rows: BooleanBuffer) -> Result<Vec<Piece>> {
        self.frame.pieces(&self.outputs[output], rows).await
    }
}

/// The value of an expression that reads no column.
pub async fn value(expr: &Expr, session: &dyn Session) -> Result<Value> {
    if let Some(value) = simple(expr, &|number| session.parameter(number).ok()) {
        return Ok(value);
    }
    let column = Program::new([expr], &[], session)?.start(&Batch::new(vec![], 1)).column(0).await?;
    Ok(rows::get(&column, &expr.ty, 0))
}

/// The value of an expression that reads no column and calls no session function.
pub fn constant(expr: &Expr, settings: &Settings, parameters: &[Value]) -> Result<Value> {
    let session = Detached { settings, parameters };
    value(expr, &session).now_or_never().expect("only a session call can wait")
}

/// A session with no master to call.
pub struct Detached<'a> {
    pub settings: &'a Settings,
    pub parameters: &'a [Value],
}

impl Session for Detached<'_> {
    fn settings(&self) -> &Settings {
        self.settings
    }

    fn parameter(&self, number: u32) -> Result<Value> {
        let value = self.parameters.get(number as usize).cloned();
        value.ok_or_else(|| Error::internal(format!("parameter ${} has no value", number + 1)))
    }

    fn call<'a>(&'a self, call: SessionCall<'a>) -> LocalBoxFuture<'a, Result<ArrayRef>> {
        Box::pin(async move { Err(Error::unsupported(format_args!("calling {} here", call.function.name))) })
    }
}
