//! Runs a driver's batch of single-row inserts as one statement, which saves a round trip to the segments for each.
//!
//! The client cannot tell. If the merged statement fails, or its count does not say what each row did, it is undone and
//! the inserts run one by one, so that the right one reports.

use std::rc::Rc;

use damson_catalog::Catalog;
use damson_expr::{Expr, ExprKind};
use damson_plan::logical::{ActionKind, Field, OnConflict, Operator, Query, Upsert, Write};
use damson_sql::Statement;
use damson_types::{Result, Value};

use super::prepared::Compiled;
use super::{Prepared, Session};
use crate::query::Completion;
use crate::wire::backend::Signal;
use crate::wire::frontend::{Named, Request};

/// Messages that have arrived, and that bind and execute one statement again and again.
pub(super) struct Inserts {
    prepared: Rc<Prepared>,
    rows: Vec<Row>,
    /// How many there are, after the first.
    pub later_messages: usize,
}

struct Row {
    parameters: Rc<[Value]>,
    is_described: bool,
}

impl Session {
    /// The batch that starts with this `Bind` message, if it has several rows. Nothing is taken from the input.
    pub(super) fn gather_inserts(&self, first_bind: &[u8]) -> Option<Inserts> {
        let Ok(Request::Bind(first)) = Request::decode(b'B', first_bind) else { return None };
        let prepared = self.find_prepared(first.statement).ok()?;
        mergeable(prepared.compiled.borrow().as_deref()?)?;
        let arrived = self.client.arrived();
        let messages = [(b'B', first_bind)].into_iter().chain(arrived.messages());
        let mut requests = messages.map_while(|(tag, body)| Request::decode(tag, body).ok()).peekable();
        let mut next_row = || {
            let Request::Bind(bind) = requests.next()? else { return None };
            let is_described = requests.next_if_eq(&Request::Describe(Named::Portal(""))).is_some();
            let is_alike = (bind.portal, bind.statement) == ("", first.statement)
                && matches!(requests.next()?, Request::Execute { portal: "", .. });
            let parameters = is_alike.then(|| self.read_parameters(&prepared, &bind).ok())??;
            Some(Row { parameters, is_described })
        };
        let rows: Vec<Row> = std::iter::from_fn(&mut next_row).collect();
        let messages: usize = rows.iter().map(|row| 2 + usize::from(row.is_described)).sum();
        (rows.len() > 1).then(|| Inserts { prepared, rows, later_messages: messages - 1 })
    }

    /// Answers all their messages, or does nothing and returns false.
    pub(super) async fn run_merged(self: &Rc<Self>, inserts: &Inserts) -> Result<bool> {
        self.begin_activity(&inserts.prepared.shown);
        self.begin_if_idle();
        self.check_not_failed(&inserts.prepared)?;
        let (compiled, newest) = self.compile(&inserts.prepared).await?;
        let Some(query) = mergeable(&compiled) else { return Ok(false) };
        if self.admit(&inserts.prepared, &compiled, &inserts.rows[0].parameters).is_err() {
            return Ok(false);
        }
        let (merged, before) = (merge(query, &inserts.rows), self.mark());
        let run = async {
            let snapshot = self.statement_snapshot(newest);
            self.execution(&merged, &compiled.catalog, &Rc::default(), snapshot).await?.run(None).await
        };
        let count_of_each = match run.await.map(|finished| finished.rows_changed) {
            Ok(0) => 0,
            Ok(changed) if changed == inserts.rows.len() as u64 => 1,
            _ => {
                self.roll_back_to(&before);
                return Ok(false);
            }
        };
        self.portals.borrow_mut().remove("");
        self.client.skip(inserts.later_messages);
        for row in &inserts.rows {
            self.signal(Signal::BindComplete);
            if row.is_described {
                self.signal(Signal::NoData);
            }
            self.complete(Completion::counted(compiled.bound.tag, count_of_each), 0);
        }
        Ok(true)
    }
}

/// An `INSERT` of one row of `VALUES` that does not depend on the rows before it, unless they conflict.
fn mergeable(compiled: &Compiled) -> Option<&Query> {
    let Statement::Query(query) = &compiled.bound.statement else { return None };
    let (Operator::Write(write), [input]) = (&query.root.operator, &query.root.inputs[..]) else {
        return None;
    };
    let (Operator::Values { rows, .. }, [action]) = (&input.operator, &write.actions[..]) else {
        return None;
    };
    let (ActionKind::Insert(stored), [given]) = (&action.kind, &rows[..]) else { return None };
    let upsert = match &write.on_conflict {
        Some(OnConflict::Update(upsert)) if !keeps_keys(upsert, write, &compiled.catalog) => return None,
        Some(OnConflict::Update(upsert)) => Some(upsert),
        _ => None,
    };
    let others = || {
        let updated = upsert.into_iter().flat_map(|upsert| upsert.values.iter().chain(&upsert.when));
        stored
            .iter()
            .chain(write.checks.iter().map(|check| &check.condition))
            .chain(updated)
            .flat_map(Expr::walk)
    };
    // A function on the master may read tables or the session. One `nextval` gives the same values either way.
    let mut calls = others().chain(given.iter().flat_map(Expr::walk)).filter_map(|expr| match &expr.kind {
        ExprKind::SessionCall(function) => Some(function),
        _ => None,
    });
    let only_draws = calls
        .next()
        .is_none_or(|call| call.oid.is_none() && call.name == "nextval" && write.on_conflict.is_none());
    let is_plain = compiled.columns.is_none()
        && query.ctes.is_empty()
        && write.table.table().is_some_and(|table| table.kind == damson_catalog::TableKind::Plain)
        && !others().any(|expr| matches!(expr.kind, ExprKind::Parameter(_)));
    (is_plain && only_draws && calls.next().is_none()).then_some(query)
}

/// Uniqueness is checked at the end of a statement, so rows that exchange keys would succeed only together.
fn keeps_keys(upsert: &Upsert, write: &Write, catalog: &Catalog) -> bool {
    let is_kept = |place: &usize| {
        upsert.values[*place].as_column().is_some_and(|id| {
            id == upsert.excluded[*place].id || upsert.existing.fields.contains(&(id, Field::Column(*place)))
        })
    };
    let unique =
        catalog.indexes(write.table.oid).filter(|object| object.index().is_some_and(|index| index.unique));
    unique.count() == 1 && upsert.key.iter().all(is_kept)
}

/// The query with a row of constants for each execution.
fn merge(query: &Query, executions: &[Row]) -> Query {
    let mut merged = Query { parameter_count: 0, ..query.clone() };
    if let Operator::Values { rows, .. } = &mut merged.root.inputs[0].operator {
        let row_of = |execution: &Row| {
            let mut row = rows[0].clone();
            for expr in &mut row {
                expr.rewrite(&mut |part| {
                    if let ExprKind::Parameter(number) = part.kind {
                        part.kind = ExprKind::Constant(execution.parameters[number as usize].clone());
                    }
                });
            }
            row
        };
        *rows = executions.iter().map(row_of).collect();
    }
    merged
}
