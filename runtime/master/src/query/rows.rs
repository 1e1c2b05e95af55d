//! A running statement, as a stream of batches that advances only while someone asks for the next.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use damson_sql::ResultColumn;
use damson_types::text::compound;
use damson_types::{Batch, Result, Type, Value, rows};
use futures::future::LocalBoxFuture;

pub type Columns = Rc<[ResultColumn]>;

/// How a statement ended.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    pub tag: &'static str,
    pub count: Count,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    None,
    /// The rows that the reader took.
    Returned,
    Exactly(u64),
}

/// Where a statement puts its rows.
#[derive(Clone, Default)]
pub struct Sink(Rc<Cell<Option<Batch>>>);

/// Dropping it cancels the statement.
pub struct Rows {
    /// `None` if the statement returns no rows.
    pub columns: Option<Columns>,
    /// From a `BINARY` cursor.
    pub binary: bool,
    sink: Sink,
    state: State,
}

enum State {
    Running(LocalBoxFuture<'static, Result<Completion>>),
    Ended(Result<Completion>),
}

impl Completion {
    pub fn plain(tag: &'static str) -> Completion {
        Completion { tag, count: Count::None }
    }

    pub fn counted(tag: &'static str, count: u64) -> Completion {
        Completion { tag, count: Count::Exactly(count) }
    }

    pub fn returned(tag: &'static str) -> Completion {
        Completion { tag, count: Count::Returned }
    }

    pub fn rows(&self, returned: u64) -> Option<u64> {
        match self.count {
            Count::None => None,
            Count::Returned => Some(returned),
            Count::Exactly(count) => Some(count),
        }
    }
}

impl Sink {
    /// Waits until the batch has been taken. The reader does not poll the statement again before that.
    pub async fn send(&self, batch: Batch) {
        if batch.rows > 0 {
            self.0.set(Some(batch));
            poll_fn(|cx| {
                if !self.is_full() {
                    return Poll::Ready(());
                }
                cx.waker().wake_by_ref();
                Poll::Pending
            })
            .await
        }
    }

    fn is_full(&self) -> bool {
        let batch = self.0.take();
        let is_full = batch.is_some();
        self.0.set(batch);
        is_full
    }
}

impl Rows {
    pub fn new(
        columns: Option<Columns>,
        start: impl FnOnce(Sink) -> LocalBoxFuture<'static, Result<Completion>>,
    ) -> Rows {
        let sink = Sink::default();
        Rows { columns, binary: false, state: State::Running(start(sink.clone())), sink }
    }

    pub fn ended(completion: Completion) -> Rows {
        Rows { columns: None, binary: false, sink: Sink::default(), state: State::Ended(Ok(completion)) }
    }

    pub fn of_values(columns: Columns, values: &[Vec<Value>], completion: Completion) -> Rows {
        let batch = batch_of(columns.iter().map(|column| &column.ty), values);
        let rows = Rows { columns: Some(columns), ..Rows::ended(completion) };
        rows.sink.0.set(Some(batch).filter(|batch| batch.rows > 0));
        rows
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running(_))
    }

    pub fn types(&self) -> Vec<Type> {
        self.columns.iter().flat_map(|columns| columns.iter()).map(|column| column.ty.clone()).collect()
    }

    /// At most `limit` rows, and at least one. Dropping the future loses nothing.
    pub async fn next(&mut self, limit: usize) -> Result<Option<Batch>> {
        poll_fn(|cx| {
            if let (State::Running(statement), false) = (&mut self.state, self.sink.is_full())
                && let Poll::Ready(result) = statement.as_mut().poll(cx)
            {
                self.state = State::Ended(result);
            }
            match (&self.state, self.sink.0.take()) {
                (State::Ended(Err(error)), _) => Poll::Ready(Err(error.clone())),
                (_, Some(batch)) if batch.rows > limit => {
                    self.sink.0.set(Some(batch.slice(limit, batch.rows - limit)));
                    Poll::Ready(Ok(Some(batch.slice(0, limit))))
                }
                (State::Running(_), None) => Poll::Pending,
                (_, batch) => Poll::Ready(Ok(batch)),
            }
        })
        .await
    }

    /// Runs the statement to its end, dropping its remaining rows. `Count::Returned` becomes their number.
    pub async fn finish(&mut self) -> Result<Completion> {
        let mut dropped = 0;
        while let Some(batch) = self.next(usize::MAX).await? {
            dropped += batch.rows as u64;
        }
        let completion = self.completion();
        Ok(Completion { count: completion.rows(dropped).map_or(Count::None, Count::Exactly), ..completion })
    }

    /// Once `next` has returned `None`.
    pub fn completion(&self) -> Completion {
        match &self.state {
            State::Ended(Ok(completion)) => *completion,
            _ => panic!("the statement has not succeeded"),
        }
    }

    pub async fn next_row(&mut self) -> Result<Option<Vec<Value>>> {
        self.next(1).await?.map(|batch| kept_row(&batch, &self.types(), 0)).transpose()
    }
}

pub fn row_of(batch: &Batch, types: &[Type], row: usize) -> Vec<Value> {
    batch.columns.iter().zip(types).map(|(column, ty)| rows::get(column, ty, row)).collect()
}

/// A row of a result, for a function to keep. Only a client can take an array that counts from 0.
pub fn kept_row(batch: &Batch, types: &[Type], row: usize) -> Result<Vec<Value>> {
    let values = row_of(batch, types, row);
    let counts_from_zero = |(value, ty): (&Value, &Type)| match (value, ty) {
        (Value::List(items), Type::Array(element)) => compound::counted_from_zero(items, element).is_some(),
        _ => false,
    };
    if values.iter().zip(types).any(counts_from_zero) {
        Err(compound::other_lower_bound())
    } else {
        Ok(values)
    }
}

pub fn batch_of<'a>(types: impl IntoIterator<Item = &'a Type>, values: &[Vec<Value>]) -> Batch {
    let column = |(place, ty)| {
        rows::column(ty, &values.iter().map(|row: &Vec<Value>| Value::clone(&row[place])).collect::<Vec<_>>())
    };
    Batch::new(types.into_iter().enumerate().map(column).collect(), values.len())
}

pub fn text_columns(names: &[&str]) -> Columns {
    names.iter().map(|&name| ResultColumn { name: name.into(), ty: Type::Text, origin: None }).collect()
}
