//! Portals, which the extended protocol binds and `DECLARE` names. They only move forward.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use damson_sql::Direction;
use damson_types::ids::{Oid, StatementNumber};
use damson_types::{Error, Result, SqlState, Value};

use super::transaction::{Block, failed_block};
use super::{Prepared, Session};
use crate::query::{Completion, Held, Rows};
use crate::wire::frontend::{Format, Formats};

pub struct Portal {
    pub prepared: Rc<Prepared>,
    pub formats: Formats,
    /// Whether it outlives its transaction.
    pub hold: bool,
    /// Going back to a mark at or before this closes it. 0 once its transaction has committed.
    pub age: Cell<StatementNumber>,
    state: RefCell<State>,
    /// The rows that have been read.
    position: Cell<u64>,
}

enum State {
    Bound(Rc<[Value]>),
    Open(Rows),
    /// Being read. It stays so if that fails.
    Busy,
}

impl Portal {
    pub fn bound(
        prepared: Rc<Prepared>,
        parameters: Rc<[Value]>,
        formats: Formats,
        age: StatementNumber,
    ) -> Portal {
        Portal {
            prepared,
            formats,
            hold: false,
            age: age.into(),
            state: State::Bound(parameters).into(),
            position: 0.into(),
        }
    }

    pub fn is_binary(&self) -> bool {
        self.formats.get(0) == Format::Binary
    }

    pub fn only_reads(&self) -> bool {
        let compiled = self.prepared.compiled.borrow();
        compiled.as_ref().is_some_and(|compiled| {
            compiled.bound.tag == "SELECT" && compiled.columns.is_some() && !compiled.bound.writes
        })
    }

    /// Gives back what `take_rows` took.
    pub fn put_rows(&self, rows: Rows, read: u64) {
        self.state.replace(State::Open(rows));
        self.position.update(|position| position + read);
    }
}

impl Session {
    pub(super) fn find_portal(&self, name: &str) -> Result<Rc<Portal>> {
        let missing = || match self.block() {
            // The error has closed it.
            Block::Failed => failed_block(),
            _ => Error::new(SqlState::INVALID_CURSOR_NAME, format!("cursor \"{name}\" does not exist")),
        };
        self.portals.borrow().get(name).cloned().ok_or_else(missing)
    }

    /// By name, for `pg_cursors`.
    pub fn cursors(&self) -> Vec<(String, Rc<Portal>)> {
        self.portals.borrow().clone().into_iter().filter(|(name, _)| !name.is_empty()).collect()
    }

    pub(super) fn keep_portal(&self, name: &str, portal: Portal) -> Result<()> {
        if !name.is_empty() && self.portals.borrow().contains_key(name) {
            return Err(Error::new(SqlState::DUPLICATE_CURSOR, format!("cursor \"{name}\" already exists")));
        }
        self.portals.borrow_mut().insert(name.into(), Rc::new(portal));
        Ok(())
    }

    pub fn close_cursor(&self, name: &str) -> Result<()> {
        self.find_portal(name).map(|_| drop(self.portals.borrow_mut().remove(name)))
    }

    pub(super) fn close_portals(&self, should_close: impl Fn(&Portal) -> bool) {
        self.portals.borrow_mut().retain(|_, portal| !should_close(portal));
    }

    pub(super) fn has_cursor_on(&self, table: Oid) -> bool {
        self.portals.borrow().values().any(|portal| {
            let reads_it = |compiled: &Rc<super::prepared::Compiled>| {
                compiled.bound.locks.iter().any(|lock| lock.0 == table)
            };
            let is_running = matches!(&*portal.state.borrow(), State::Open(rows) if rows.is_running());
            is_running
                && portal.age.get().0 > 0
                && portal.prepared.compiled.borrow().as_ref().is_some_and(reads_it)
        })
    }

    /// Starts the portal's statement if it has not started.
    pub(super) async fn take_rows(
        self: &Rc<Self>,
        portal: &Portal,
        name: &str,
        is_last: bool,
    ) -> Result<Rows> {
        match portal.state.replace(State::Busy) {
            State::Bound(parameters) => self.start(&portal.prepared, parameters, is_last).await,
            State::Open(rows) if rows.columns.is_some() => Ok(rows),
            _ => Err(Error::new(
                SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("portal \"{name}\" cannot be run"),
            )),
        }
    }

    pub async fn declare(
        self: &Rc<Self>,
        name: &str,
        query: &Rc<Prepared>,
        parameters: Rc<[Value]>,
        binary: bool,
        hold: bool,
    ) -> Result<()> {
        if !hold {
            self.require_block("DECLARE CURSOR")?;
        }
        let age = self.portal_age();
        let mut rows = Box::pin(self.start(query, parameters.clone(), false)).await?;
        query.promised.get_or_init(|| rows.columns.clone());
        // Rows are locked now: a rerun after later statements would undo those too.
        if query.compiled.borrow().as_ref().is_some_and(|compiled| compiled.bound.writes) {
            rows = self.materialize(rows).await?;
        }
        let formats = Formats(vec![if binary { Format::Binary } else { Format::Text }]);
        let portal = Portal { hold, ..Portal::bound(query.clone(), parameters, formats, age) };
        portal.put_rows(rows, 0);
        self.keep_portal(name, portal)
    }

    /// Reads the rest of each new `WITH HOLD` cursor, as its snapshot and locks end with the transaction.
    pub(super) async fn hold_cursors(self: &Rc<Self>) -> Result<()> {
        let portals = self.portals.borrow().clone();
        for (name, portal) in portals.iter().filter(|(_, portal)| portal.age.get().0 > 0) {
            let rows = Box::pin(self.take_rows(portal, name, false)).await?;
            portal.put_rows(self.materialize(rows).await?, 0);
        }
        Ok(())
    }

    pub async fn materialize(&self, mut rows: Rows) -> Result<Rows> {
        let mut held = Held::default();
        while let Some(batch) = rows.next(usize::MAX).await? {
            held.push(&self.master, batch).await?;
        }
        let completion = rows.completion();
        Ok(Rows::new(rows.columns, |sink| {
            Box::pin(async move { held.release(&sink).await.map(|()| completion) })
        }))
    }

    pub async fn fetch(self: &Rc<Self>, name: &str, direction: Direction, is_move: bool) -> Result<Rows> {
        let portal = self.find_portal(name)?;
        let (skip, take) = distance(direction, portal.position.get(), is_move)?;
        let mut source = Box::pin(self.take_rows(&portal, name, false)).await?;
        let (columns, binary) = (source.columns.clone().filter(|_| !is_move), portal.is_binary());
        let mut rows = Rows::new(columns, |sink| {
            Box::pin(async move {
                let (mut read, end) = (0, skip.saturating_add(take));
                while read < end
                    && let Some(batch) =
                        source.next((if read < skip { skip - read } else { end - read }) as usize).await?
                {
                    read += batch.rows as u64;
                    if read > skip && !is_move {
                        sink.send(batch).await;
                    }
                }
                portal.put_rows(source, read);
                Ok(Completion::counted(if is_move { "MOVE" } else { "FETCH" }, read.saturating_sub(skip)))
            })
        });
        rows.binary = binary;
        Ok(rows)
    }
}

/// The rows to pass over, and then to return.
fn distance(direction: Direction, position: u64, is_move: bool) -> Result<(u64, u64)> {
    match direction {
        Direction::Forward(Some(0)) | Direction::Relative(0) if is_move || position == 0 => Ok((0, 0)),
        Direction::Absolute(0) if position == 0 => Ok((0, 0)),
        Direction::Forward(count @ (None | Some(1..))) => Ok((0, count.unwrap_or(u64::MAX))),
        Direction::Relative(count @ 1..) => Ok((count as u64 - 1, 1)),
        Direction::Absolute(row) if row > position as i64 => Ok((row as u64 - position - 1, 1)),
        _ => Err(Error::unsupported("moving a cursor backward")),
    }
}
