//! Runs compiled steps on one batch.

use std::cell::RefCell;
use std::sync::Arc;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt16Type;
use arrow_buffer::BooleanBuffer;
use damson_types::{ArrayRef, Batch, Error, Layout, Result, Type, column, rows};
use futures::future::LocalBoxFuture;

use super::compile::{Action, Step};
use super::entries::Entries;
use super::{Operand, Session, SessionCall, arithmetic, compare, decimal, in_list, like};
use crate::function::Call;
use crate::{Arithmetic, ExprKind, cast};

/// A dictionary lasts for many batches, so one this many times a batch's size is still worth running on.
const MAX_DICTIONARY_RATIO: usize = 4;

pub struct Frame<'a> {
    columns: &'a [ArrayRef],
    pub rows: usize,
    shared: RefCell<Vec<Option<Operand>>>,
    session: &'a dyn Session,
}

impl<'a> Frame<'a> {
    pub fn new(batch: &'a Batch, shared_count: usize, session: &'a dyn Session) -> Frame<'a> {
        let shared = RefCell::new(vec![None; shared_count]);
        Frame { columns: &batch.columns, rows: batch.rows, shared, session }
    }

    pub fn evaluate<'s>(&'s self, step: &'s Step) -> LocalBoxFuture<'s, Result<Operand>> {
        Box::pin(async move {
            if let Some(known) = step.shared.and_then(|slot| self.shared.borrow()[slot].clone()) {
                return Ok(known);
            }
            let result = match self.through_dictionary(step).await {
                Some(column) => Operand::column(column),
                None => self.compute(step).await?,
            };
            if let Some(slot) = step.shared {
                self.shared.borrow_mut()[slot] = Some(result.clone());
            }
            Ok(result)
        })
    }

    /// A result with one row for each of `rows`.
    pub async fn evaluate_rows(&self, step: &Step, rows: &[u32]) -> Result<Operand> {
        self.evaluate_on(step, rows.len(), |column| column::take(column, rows)).await
    }

    /// Runs the step on replacements for the columns that it reads.
    async fn evaluate_on(
        &self,
        step: &Step,
        rows: usize,
        replace: impl Fn(&ArrayRef) -> ArrayRef,
    ) -> Result<Operand> {
        let mut columns = self.columns[..step.reads.last().map_or(0, |last| last + 1)].to_vec();
        for &position in &step.reads {
            columns[position] = replace(&columns[position]);
        }
        let shared = RefCell::new(vec![None; self.shared.borrow().len()]);
        Frame { columns: &columns, rows, shared, session: self.session }.evaluate(step).await
    }

    /// A step that reads only a column with a dictionary runs once for each entry, not for each row.
    async fn through_dictionary(&self, step: &Step) -> Option<ArrayRef> {
        let ([position], true, false) = (step.reads.as_slice(), step.pure, step.args.is_empty()) else {
            return None;
        };
        let coded = self.columns[*position].as_dictionary_opt::<UInt16Type>()?;
        let entries = coded.values();
        let known = step.last_dictionary.borrow().clone().filter(|(last, _)| Arc::ptr_eq(last, entries));
        let results = match known {
            Some((_, results)) => results?,
            None if entries.len() > self.rows * MAX_DICTIONARY_RATIO
                || entries.len() > usize::from(u16::MAX) =>
            {
                return None;
            }
            None => {
                // One more entry, after the others, stands for NULL.
                let rows: Vec<u32> = (0..entries.len() as u32).chain([column::NO_ROW]).collect();
                let results =
                    self.evaluate_on(step, rows.len(), |_| column::take_or_null(entries, &rows)).await;
                let results = results
                    .ok()
                    .map(|results| Entries::new(&results.to_column(rows.len()), step.ty.layout()));
                step.last_dictionary.replace(Some((entries.clone(), results.clone())));
                results?
            }
        };
        let (mut codes, null_code) = (coded.keys().values().to_vec(), entries.len() as u16);
        if let Some(nulls) = coded.nulls() {
            let nulls = column::set_rows(&!nulls.inner());
            nulls.into_iter().for_each(|row| codes[row as usize] = null_code);
        }
        Some(results.spread(codes))
    }

    async fn compute(&self, step: &Step) -> Result<Operand> {
        let kind = match &step.action {
            Action::Input(position) => return Ok(Operand::column(self.columns[*position].clone())),
            Action::Constant(value) => return Ok(Operand::constant(value.clone())),
            Action::Member(set) => {
                return Ok(Operand::column(set.test(&self.flat_column(&step.args[0]).await?)));
            }
            Action::Match(pattern) => {
                return Ok(Operand::column(pattern.test(&self.flat_column(&step.args[0]).await?)));
            }
            Action::General(kind) => kind,
        };
        match kind {
            ExprKind::And => self.connect(step, false).await,
            ExprKind::Or => self.connect(step, true).await,
            ExprKind::Case | ExprKind::Coalesce => self.choose(step, None).await,
            _ => {
                let mut args = Vec::with_capacity(step.args.len());
                for (place, arg) in step.args.iter().enumerate() {
                    let value = match (&arg.action, free_scale(kind, step, place, &args)) {
                        (Action::General(ExprKind::Case | ExprKind::Coalesce), free @ Some(_)) => {
                            self.choose(arg, free).await?
                        }
                        _ => self.evaluate(arg).await?,
                    };
                    args.push(value.flat());
                }
                let ExprKind::SessionCall(function) = kind else { return self.apply(kind, step, &args) };
                self.call_master(function, step, &args).await
            }
        }
    }

    async fn flat_column(&self, step: &Step) -> Result<ArrayRef> {
        Ok(self.evaluate(step).await?.flat().to_column(self.rows))
    }

    async fn call_master(
        &self,
        function: &crate::SessionFunction,
        step: &Step,
        args: &[Operand],
    ) -> Result<Operand> {
        let constant =
            function.volatility != crate::Volatility::Volatile && args.iter().all(|arg| arg.constant);
        let rows = if constant { 1 } else { self.rows };
        let args = Batch::new(args.iter().map(|arg| arg.to_column(rows)).collect(), rows);
        let call = SessionCall { function, args, arg_types: &step.arg_types, result: &step.ty };
        Ok(Operand { values: self.session.call(call).await?, constant })
    }

    fn apply(&self, kind: &ExprKind, step: &Step, args: &[Operand]) -> Result<Operand> {
        let constant = step.pure && args.iter().all(|arg| arg.constant);
        let rows = if constant { 1 } else { self.rows };
        let (types, settings) = (step.arg_types.as_slice(), self.session.settings());
        let values = match kind {
            ExprKind::Not => {
                let input = args[0].to_column(rows);
                column::booleans(!input.as_boolean().values(), input.nulls().cloned())
            }
            ExprKind::IsNull => {
                let nulls = args[0].to_column(rows).nulls().map(|nulls| !nulls.inner());
                column::booleans(nulls.unwrap_or_else(|| BooleanBuffer::new_unset(rows)), None)
            }
            ExprKind::Compare(comparison) => {
                compare::compare(*comparison, [&args[0], &args[1]], [&types[0], &types[1]], rows)
            }
            ExprKind::InList => in_list::test_each(args, types, rows),
            ExprKind::Like { ignore_case } => like::test_each(&args[0], &args[1], *ignore_case, rows)?,
            ExprKind::Arithmetic(operation) => {
                arithmetic::apply(*operation, &args[0], &args[1], &step.ty, rows)?
            }
            ExprKind::Cast(kind) => {
                cast::apply(&args[0].to_column(rows), &types[0], &step.ty, *kind, settings)?
            }
            ExprKind::Call(function) => {
                function.apply(&Call { args, arg_types: types, result: &step.ty, rows, settings })?
            }
            ExprKind::Raise(state) => {
                let texts = args.iter().zip(types).map(|(arg, ty)| rows::get(&arg.values, ty, 0));
                return Err(Error::from_texts(*state, texts));
            }
            _ => unreachable!("{kind:?} is compiled to another action"),
        };
        Ok(Operand { values, constant })
    }
}

/// The scale up to which trailing zeros of a numeric argument cannot show in the step's result.
fn free_scale(kind: &ExprKind, step: &Step, place: usize, earlier: &[Operand]) -> Option<i8> {
    match (kind, &step.arg_types[place], &step.ty) {
        (ExprKind::Compare(_), Type::Numeric(_), _) => Some(i8::MAX),
        (ExprKind::Cast(_), Type::Numeric(_), ty)
            if !matches!(ty.layout(), Layout::Numeric | Layout::Text) =>
        {
            Some(i8::MAX)
        }
        (ExprKind::Arithmetic(Arithmetic::Add | Arithmetic::Subtract), Type::Numeric(_), _) => {
            match (earlier, step.args[1].ty.layout()) {
                ([left], _) => decimal::narrow(&left.values).map(|(_, scale)| scale),
                (_, Layout::Decimal(scale)) => Some(scale),
                _ => None,
            }
        }
        _ => None,
    }
}
