//! Statements that can run many times, and what is kept between their runs.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use damson_catalog::{Catalog, Object};
use damson_expr::{Expr, ExprKind};
use damson_plan::logical::{Operator, Query};
use damson_sql::{Bound, Command, Context, LockMode, NameConflict, Parsed, Statement, Variable};
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState, Type, Value};

use super::transaction::{Block, failed_block};
use super::{Session, explain, variables};
use crate::locks::{Lock, Lockable};
use crate::query::{Columns, Planned};
use crate::settings::Settings;
use crate::snapshots::Snapshot;

/// A statement this short is parsed and bound in less time than a change of threads.
const SHORT_TEXT_BYTES: usize = 1000;

#[derive(Default)]
pub struct Prepared {
    /// `None` for an empty query.
    pub statement: Option<Parsed>,
    /// For `pg_stat_activity`.
    pub shown: Rc<str>,
    /// When a client prepared it, and whether with `PREPARE`.
    pub origin: Option<(i64, bool)>,
    /// Within a function, the names of the parameters.
    pub variables: Arc<[Variable]>,
    pub name_conflict: NameConflict,
    /// The types to which its columns are converted.
    pub results: Option<Vec<Type>>,
    /// The statement within `EXPLAIN` or `DECLARE`.
    pub(super) inner: OnceCell<Rc<Prepared>>,
    /// As declared and, once it has been described, as inferred.
    pub(super) types: RefCell<Rc<[Type]>>,
    /// The columns that the client has been told to expect.
    pub(super) promised: OnceCell<Option<Columns>>,
    pub(super) compiled: RefCell<Option<Rc<Compiled>>>,
    pub(super) runs: Cell<u64>,
}

/// A statement as bound under one catalog, role and search path.
pub struct Compiled {
    pub bound: Bound,
    pub columns: Option<Columns>,
    pub catalog: Arc<Catalog>,
    settings: Settings,
    generic: RefCell<Option<GenericPlan>>,
    expression: OnceCell<Option<Rc<Expr>>>,
}

struct GenericPlan {
    planned: Rc<Planned>,
    statistics: u64,
}

impl Prepared {
    pub fn new(statement: Parsed, types: Vec<Type>) -> Prepared {
        Prepared { statement: Some(statement), ..Prepared::empty(types) }
    }

    pub fn empty(types: Vec<Type>) -> Prepared {
        Prepared { types: RefCell::new(types.into()), ..Prepared::default() }
    }

    /// A statement within a function's body.
    pub fn in_function(
        statement: Parsed,
        types: Vec<Type>,
        variables: Arc<[Variable]>,
        results: Option<Vec<Type>>,
    ) -> Prepared {
        Prepared { variables, results, ..Prepared::new(statement, types) }
    }

    pub fn with_name_conflict(self, name_conflict: NameConflict) -> Prepared {
        Prepared { name_conflict, ..self }
    }

    pub fn parameter_types(&self) -> Rc<[Type]> {
        self.types.borrow().clone()
    }

    pub fn text(&self) -> &str {
        self.statement.as_ref().map_or("", Parsed::text)
    }

    pub fn command(&self) -> Option<&Command> {
        self.statement.as_ref()?.command()
    }

    /// The statement within this one, with the same parameters.
    pub(super) fn inner(&self, statement: &Parsed) -> &Rc<Prepared> {
        let make = || {
            Prepared::in_function(
                statement.clone(),
                self.parameter_types().to_vec(),
                self.variables.clone(),
                None,
            )
        };
        self.inner.get_or_init(|| Rc::new(make()))
    }

    fn is_short(&self) -> bool {
        self.statement
            .as_ref()
            .is_some_and(|statement| statement.text().len() <= SHORT_TEXT_BYTES && is_query(statement))
    }
}

impl Compiled {
    fn as_expression(&self) -> Option<&Expr> {
        let Statement::Query(Query { root, output, ctes, .. }) = &self.bound.statement else {
            return None;
        };
        let (Operator::Project(computed), [input], [output]) =
            (&root.operator, &root.inputs[..], &output[..])
        else {
            return None;
        };
        let is_unit = matches!(&input.operator, Operator::Values { columns, rows } if columns.is_empty() && rows.len() == 1);
        let is_plain = |expr: &Expr| !expr.walk().any(|part| matches!(part.kind, ExprKind::SessionCall(_)));
        match &computed[..] {
            [(id, expr)] if is_unit && ctes.is_empty() && *id == output.id && is_plain(expr) => Some(expr),
            _ => None,
        }
    }
}

fn is_query(statement: &Parsed) -> bool {
    ["SELECT", "INSERT 0", "UPDATE", "DELETE", "MERGE", "CALL"].contains(&statement.tag())
}

pub async fn parse(text: &str) -> Result<Vec<Parsed>> {
    if text.len() <= SHORT_TEXT_BYTES {
        return damson_sql::parse(text);
    }
    let text = text.to_owned();
    damson_reactor::blocking(move || damson_sql::parse(&text)).await
}

impl Session {
    pub(super) fn find_prepared(&self, name: &str) -> Result<Rc<Prepared>> {
        self.prepared.borrow().get(name).cloned().ok_or_else(|| {
            let which = if name.is_empty() {
                "unnamed prepared statement".into()
            } else {
                format!("prepared statement \"{name}\"")
            };
            Error::new(SqlState::INVALID_SQL_STATEMENT_NAME, format!("{which} does not exist"))
        })
    }

    /// By name, for `pg_prepared_statements`.
    pub fn prepared_statements(&self) -> Vec<(String, Rc<Prepared>)> {
        let all = self.prepared.borrow();
        all.iter()
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, prepared)| (name.clone(), prepared.clone()))
            .collect()
    }

    pub(super) async fn keep_prepared(&self, name: &str, prepared: Prepared) -> Result<()> {
        self.check_not_failed(&prepared)?;
        self.describe(&prepared).await?;
        if self.prepared.borrow().contains_key(name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(Error::new(SqlState::DUPLICATE_PREPARED_STATEMENT, message));
        }
        self.prepared.borrow_mut().insert(name.into(), Rc::new(prepared));
        Ok(())
    }

    pub(super) fn check_not_failed(&self, prepared: &Prepared) -> Result<()> {
        let ends_it = matches!(
            prepared.command(),
            Some(Command::Commit { .. } | Command::Rollback { .. } | Command::RollbackTo(_))
        );
        if self.block() == Block::Failed && !ends_it && prepared.statement.is_some() {
            return Err(failed_block());
        }
        Ok(())
    }

    /// Settles the types of a statement's parameters and columns.
    async fn describe(&self, prepared: &Prepared) -> Result<()> {
        let Some(statement) = &prepared.statement else { return Ok(()) };
        let types = match statement.command() {
            Some(Command::Explain { statement: inner, .. } | Command::Declare { query: inner, .. }) => {
                Box::pin(self.describe(prepared.inner(inner))).await?;
                prepared.inner(inner).parameter_types().to_vec()
            }
            None if is_query(statement) || statement.text().contains("$1") => {
                let (compiled, _) = self.compile(prepared).await?;
                prepared.promised.get_or_init(|| compiled.columns.clone());
                compiled.bound.parameters.clone()
            }
            _ => prepared.parameter_types().to_vec(),
        };
        prepared
            .types
            .replace(types.into_iter().map(|ty| if ty == Type::Unknown { Type::Text } else { ty }).collect());
        Ok(())
    }

    /// The columns of a statement that has been described.
    pub(super) fn promised_columns(&self, prepared: &Prepared) -> Option<Columns> {
        match prepared.command() {
            Some(Command::Show(name)) => Some(variables::show_columns(name.as_deref())),
            Some(Command::Explain { options, .. }) => Some(explain::columns(options)),
            Some(Command::Execute { name, .. }) => self.find_prepared(name).ok()?.promised.get()?.clone(),
            Some(Command::Fetch { cursor, skip: false, .. }) => {
                self.find_portal(cursor).ok()?.prepared.promised.get()?.clone()
            }
            _ => prepared.promised.get()?.clone(),
        }
    }

    /// Binds the statement and takes its locks. The result was true of the catalog at a moment when it held them
    /// all, and the snapshot is of that moment.
    pub(super) async fn compile(&self, prepared: &Prepared) -> Result<(Rc<Compiled>, Snapshot)> {
        self.enter_group().await;
        loop {
            let (catalog, snapshot) = (self.catalog()?, self.master.snapshot());
            let kept =
                prepared.compiled.borrow().clone().filter(|compiled| self.is_current(compiled, &catalog));
            let compiled = match kept {
                Some(compiled) => compiled,
                None => Box::pin(self.bind(prepared, catalog)).await?,
            };
            let nowait = matches!(compiled.bound.statement, Statement::Lock { nowait: true });
            if !self.lock_relations(&compiled.bound.locks, nowait).await? {
                return Ok((compiled, snapshot));
            }
            if self.catalog()?.version() == compiled.catalog.version() {
                return Ok((compiled, self.master.snapshot()));
            }
        }
    }

    /// The query as one expression over its parameters, if it is no more than that, and so needs no plan.
    pub async fn plain_expression(&self, prepared: &Prepared) -> Result<Option<Rc<Expr>>> {
        let kept = prepared.compiled.borrow().clone();
        let compiled = match kept {
            Some(kept) if self.is_current(&kept, &*self.catalog()?) => kept,
            _ => Box::pin(self.compile(prepared)).await?.0,
        };
        Ok(compiled.expression.get_or_init(|| compiled.as_expression().cloned().map(Rc::new)).clone())
    }

    /// What a `CALL` calls.
    pub async fn procedure_of(&self, prepared: &Prepared) -> Result<Option<Arc<Object>>> {
        let (compiled, _) = self.compile(prepared).await?;
        let Statement::Call { procedure, .. } = compiled.bound.statement else { return Ok(None) };
        Ok(compiled.catalog.get(procedure).cloned())
    }

    fn is_current(&self, compiled: &Compiled, catalog: &Catalog) -> bool {
        let (then, now) = (&compiled.settings, self.settings());
        let is_alike = || {
            (then.current_user(), &then.search_path, then.zone.name())
                == (now.current_user(), &now.search_path, now.zone.name())
        };
        compiled.catalog.version() == catalog.version() && (then.is(&now) || is_alike())
    }

    async fn bind(&self, prepared: &Prepared, catalog: Arc<Catalog>) -> Result<Rc<Compiled>> {
        let statement =
            prepared.statement.clone().ok_or_else(|| Error::internal("an empty statement was bound"))?;
        let (types, results) = (prepared.parameter_types().to_vec(), prepared.results.clone());
        let bind = self.binder(catalog.clone(), prepared, move |context| match results {
            Some(results) => damson_sql::bind_as(&statement, context, &types, &results),
            None => damson_sql::bind(&statement, context, &types),
        });
        let bound = if prepared.is_short() { bind() } else { damson_reactor::blocking(bind).await }?;
        let columns = bound.columns.as_deref().map(Columns::from);
        let compiled = Rc::new(Compiled {
            bound,
            columns,
            catalog,
            settings: self.settings(),
            generic: RefCell::default(),
            expression: OnceCell::new(),
        });
        // DDL holds fresh ids, and so is good for one run.
        let is_lasting = !matches!(compiled.bound.statement, Statement::Ddl(_));
        prepared.compiled.replace(is_lasting.then(|| compiled.clone()));
        Ok(compiled)
    }

    /// Wraps a call of the binder with all that it knows of the session, so that any thread can make it.
    pub(super) fn binder<T, F: FnOnce(&Context) -> T + Send>(
        &self,
        catalog: Arc<Catalog>,
        prepared: &Prepared,
        call: F,
    ) -> impl FnOnce() -> T + Send + use<T, F> {
        let (role, session, path) = (self.settings().current_user(), self.pid as u32, self.search_path());
        let (settings, ids, topology) =
            (self.statement_settings(), self.master.ids.clone(), self.master.monitor.topology());
        let (map_version, segments) = (topology.map_version(), topology.segment_count());
        let (variables, name_conflict) = (prepared.variables.clone(), prepared.name_conflict);
        let check_function_bodies = self.settings().is_on("check_function_bodies");
        move || {
            let (catalog, path, settings, variables) = (&*catalog, &path, &settings, &*variables);
            call(&Context {
                catalog,
                role,
                session,
                path,
                settings,
                map_version,
                segments,
                variables,
                name_conflict,
                check_function_bodies,
                supplier: &*ids,
            })
        }
    }

    /// Returns whether any of the locks is new to the transaction.
    async fn lock_relations(&self, locks: &[(Oid, LockMode)], nowait: bool) -> Result<bool> {
        let mut any_new = false;
        for &(relation, mode) in locks {
            let lock =
                Lock { owner: self.pid, target: Lockable::Relation(relation), mode, for_session: false };
            any_new |= match self.master.locks.try_acquire(lock) {
                Some(is_new) => is_new,
                None if nowait => {
                    let name =
                        self.catalog()?.get(relation).map_or(String::new(), |object| object.name.clone());
                    return Err(Error::new(
                        SqlState::LOCK_NOT_AVAILABLE,
                        format!("could not obtain lock on relation \"{name}\""),
                    ));
                }
                None => {
                    Box::pin(self.master.locks.acquire(lock)).await;
                    true
                }
            };
        }
        Ok(any_new)
    }

    /// A first run is planned for its parameters. Later ones share a plan, if the planner finds that as good.
    pub(super) async fn plan(
        &self,
        prepared: &Prepared,
        compiled: &Compiled,
        query: &Query,
        parameters: &[Value],
    ) -> Result<Rc<Planned>> {
        let plan = |parameters| {
            Box::pin(Planned::new(self, query.clone(), &compiled.catalog, parameters, prepared.is_short()))
        };
        let (reuse, is_first) =
            (self.settings().reuse_plans, prepared.runs.replace(prepared.runs.get() + 1) == 0);
        if !reuse.unwrap_or(!is_first) {
            return plan(Some(parameters)).await;
        }
        let (statistics, segments) =
            (self.master.statistics.generation(), self.master.monitor.topology().segment_count());
        let is_current =
            |kept: &&GenericPlan| kept.statistics == statistics && kept.planned.segments == segments;
        let kept = compiled.generic.borrow().as_ref().filter(is_current).map(|kept| kept.planned.clone());
        let planned = match kept {
            Some(planned) => planned,
            None => {
                let planned = plan(None).await?;
                compiled.generic.replace(Some(GenericPlan { planned: planned.clone(), statistics }));
                planned
            }
        };
        if planned.optimized.reusable || reuse.is_some() { Ok(planned) } else { plan(Some(parameters)).await }
    }
}
