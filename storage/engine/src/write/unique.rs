//! Keeps the keys of a unique index different, whatever the snapshots.
//!
//! A row is stored and indexed first, and then looks for rivals with its key. Of two rivals, the one that looks later
//! finds the other. A statement that must wait lists its unchecked rows on the table: others ignore those, so two
//! rivals never wait for each other, and it looks again when it wakes.

use std::rc::Rc;

use damson_types::scan::Index;
use damson_types::{Error, Result, SqlState, rows, text};

use super::{Destination, Statement, concurrent_update};
use crate::columns::Strings;
use crate::engine::Core;
use crate::index::key::{Bounds, Entries, key_of, row_id};
use crate::index::read_entries;
use crate::log::record;
use crate::sync::OnDrop;
use crate::table::{Groups, Table};
use crate::transactions::{State, Version};

/// Entries to check in one index, in order.
pub struct Keys<'a> {
    index: &'a Index,
    entries: Strings,
}

impl<'a> Keys<'a> {
    pub fn new(index: &'a Index, entries: Entries) -> Keys<'a> {
        let keys = Keys { index, entries: entries.sorted };
        if entries.is_complete.contains(&false) {
            keys.filter(|place, _| entries.is_complete[place])
        } else {
            keys
        }
    }

    /// `keep` is given an entry's place and its row id.
    fn filter(&self, keep: impl Fn(usize, i64) -> bool) -> Keys<'a> {
        let kept = (0..self.entries.len()).filter(|&place| keep(place, row_id(self.entries.get(place))));
        Keys { index: self.index, entries: self.entries.take(kept) }
    }

    /// Each row with another that has its key.
    async fn rivals(&self, core: &Core, table: &Table) -> Result<Vec<(i64, i64)>> {
        let ranges: Vec<Bounds> =
            self.entries.iter().map(key_of).map(|key| Bounds { low: key, high: key }).collect();
        let found = table.index(self.index.id).find(core, table, &ranges).await?;
        let pairs = found.into_iter().map(|(place, rival)| (row_id(self.entries.get(place)), rival));
        Ok(pairs.filter(|(row, rival)| row != rival).collect())
    }

    /// A row whose key is that of the entry before it.
    fn first_repeated(&self) -> Option<i64> {
        let mut pairs = self.entries.iter().zip(self.entries.iter().skip(1));
        pairs.find(|(before, entry)| key_of(before) == key_of(entry)).map(|(_, entry)| row_id(entry))
    }
}

#[derive(Default)]
pub struct Verdict<'a> {
    /// In ascending order.
    pub skipped: Vec<i64>,
    /// To be checked again when the statement has made its deletes.
    pub doubtful: Vec<Keys<'a>>,
}

pub struct Checker<'s, 'a> {
    pub statement: &'s Statement,
    pub table: &'s Table,
    pub destination: Destination<'a>,
    pub is_final: bool,
}

/// What a rival means for a row.
enum Rival {
    Harmless,
    Undecided(Rc<Version>),
    SameStatement,
    /// Committed after the snapshot.
    Unseen,
    Seen,
}

enum Stop {
    Wait(i64, Rc<Version>),
    Violation(i64, usize),
    Error(Error),
}

/// One row's rivals in one index.
struct Contest {
    row: i64,
    /// The place of the index's `Keys`.
    keys: usize,
    /// The first row among those being checked that has this key.
    leader: i64,
}

impl<'a> Checker<'_, 'a> {
    pub async fn check(&self, mut all: Vec<Keys<'a>>) -> Result<Verdict<'a>> {
        // A row that one index skips breaks no other.
        all.sort_by_key(|keys| !self.destination.skip_conflicts.contains(&keys.index.id));
        let mut verdict = Verdict::default();
        loop {
            let (contests, rivals) = self.contests(&all).await?;
            let mut doubtful = vec![Vec::new(); all.len()];
            let stop = self.judge(&all, &contests, &rivals, &mut verdict.skipped, &mut doubtful);
            for (keys, rows) in all.iter().zip(doubtful).filter(|(_, rows)| !rows.is_empty()) {
                verdict.doubtful.push(keys.filter(|_, row| rows.binary_search(&row).is_ok()));
            }
            match stop {
                Ok(()) => return Ok(verdict),
                Err(Stop::Error(error)) => return Err(error),
                Err(Stop::Violation(row, keys)) => {
                    let index = all[keys].index;
                    let message =
                        format!("duplicate key value violates unique constraint \"{}\"", index.name);
                    let key = Box::pin(describe(&self.statement.core, self.table, index, row)).await?;
                    return Err(Error::new(SqlState::UNIQUE_VIOLATION, message)
                        .detail(format!("Key {key} already exists.")));
                }
                Err(Stop::Wait(first, holder)) => {
                    all = all.iter().map(|keys| keys.filter(|_, row| row >= first)).collect();
                    self.wait(&all, &holder).await;
                }
            }
        }
    }

    /// The rows that have rivals, in order, and the rivals of each index's leaders, in order too. Only leaders are
    /// looked up, so that a key which the rows repeat costs no more than its rows.
    async fn contests(&self, all: &[Keys<'_>]) -> Result<(Vec<Contest>, Vec<Vec<(i64, i64)>>)> {
        let (mut contests, mut rivals) = (Vec::new(), Vec::new());
        for (number, keys) in all.iter().enumerate() {
            let (mut leaders, mut leader) = (None, 0);
            if keys.first_repeated().is_some() {
                let leads = |place: usize| {
                    place == 0 || key_of(keys.entries.get(place - 1)) != key_of(keys.entries.get(place))
                };
                for (place, row) in keys.entries.iter().map(row_id).enumerate() {
                    if leads(place) {
                        leader = row
                    } else {
                        contests.push(Contest { row, keys: number, leader })
                    }
                }
                leaders = Some(keys.filter(|place, _| leads(place)));
            }
            let mut found = leaders.as_ref().unwrap_or(keys).rivals(&self.statement.core, self.table).await?;
            found.sort_unstable();
            contests.extend(found.chunk_by(|a, b| a.0 == b.0).map(|pairs| Contest {
                row: pairs[0].0,
                keys: number,
                leader: pairs[0].0,
            }));
            rivals.push(found);
        }
        contests.sort_unstable_by_key(|contest| (contest.row, contest.keys));
        Ok((contests, rivals))
    }

    fn judge(
        &self,
        all: &[Keys],
        contests: &[Contest],
        rivals: &[Vec<(i64, i64)>],
        skipped: &mut Vec<i64>,
        doubtful: &mut [Vec<i64>],
    ) -> Result<(), Stop> {
        for &Contest { row, keys, leader } in contests {
            if skipped.last() == Some(&row) {
                continue;
            }
            let listed = &rivals[keys][rivals[keys].partition_point(|pair| pair.0 < leader)..];
            let others = listed.iter().take_while(|pair| pair.0 == leader).map(|pair| pair.1);
            let groups = self.table.groups.borrow();
            let mut meanings =
                [leader].into_iter().chain(others).map(|rival| self.meaning(&groups, row, rival));
            let Some(rival) = meanings.find(|meaning| !matches!(meaning, Rival::Harmless)) else { continue };
            drop(groups);
            let index = all[keys].index.id;
            let retries = self.destination.retry_conflicts.contains(&index);
            match rival {
                Rival::Undecided(holder) => return Err(Stop::Wait(row, holder)),
                Rival::Unseen if retries => return Err(Stop::Error(concurrent_update())),
                _ if self.destination.skip_conflicts.contains(&index) => {
                    self.discard(row);
                    skipped.push(row);
                }
                Rival::SameStatement if retries => return Err(Stop::Error(affected_twice())),
                Rival::Seen if !self.is_final => doubtful[keys].push(row),
                _ => return Err(Stop::Violation(row, keys)),
            }
        }
        Ok(())
    }

    fn meaning(&self, groups: &Groups, row: i64, rival: i64) -> Rival {
        let statement = self.statement;
        let is_unchecked =
            || self.table.unchecked.borrow().iter().any(|rows| rows.binary_search(&rival).is_ok());
        let Some(found) = groups.row(rival).filter(|found| !found.is_gone(statement.core.horizon.get()))
        else {
            return Rival::Harmless;
        };
        match found.deleter.map(|deleter| (deleter, deleter.state())) {
            Some((deleter, State::Pending)) if !statement.is_own(deleter) => {
                return Rival::Undecided(deleter.clone());
            }
            Some((_, State::Pending | State::Committed(_))) => return Rival::Harmless,
            _ => {}
        }
        match found.inserter {
            // The later of the two finds the earlier.
            Some(inserter) if Rc::ptr_eq(inserter, &statement.version) => {
                if rival < row {
                    Rival::SameStatement
                } else {
                    Rival::Harmless
                }
            }
            Some(inserter) if inserter.state() == State::Pending && !statement.is_own(inserter) => {
                if is_unchecked() {
                    Rival::Harmless
                } else {
                    Rival::Undecided(inserter.clone())
                }
            }
            Some(inserter) if !inserter.is_visible(&statement.view.get()) => Rival::Unseen,
            _ => Rival::Seen,
        }
    }

    /// No one has seen the row, and no one will.
    fn discard(&self, id: i64) {
        let mut groups = self.table.groups.borrow_mut();
        if let Some((group, row)) = groups.find(id).filter(|_| !self.table.is_dropped.get()) {
            groups.0[group].stamps.dead.insert(row);
            self.statement
                .core
                .log
                .append(|output| record::deleted(output, self.table.storage, [id].into_iter(), None));
        }
    }

    async fn wait(&self, unchecked: &[Keys<'_>], holder: &Version) {
        let mut rows: Vec<i64> = unchecked.iter().flat_map(|keys| keys.entries.iter().map(row_id)).collect();
        rows.sort_unstable();
        let rows: Rc<[i64]> = rows.into();
        self.table.unchecked.borrow_mut().push(rows.clone());
        let _listed = OnDrop(|| self.table.unchecked.borrow_mut().retain(|other| !Rc::ptr_eq(other, &rows)));
        self.statement.wait_for(holder).await;
    }
}

fn affected_twice() -> Error {
    Error::new(SqlState::CARDINALITY_VIOLATION, "ON CONFLICT DO UPDATE command cannot affect row a second time")
        .hint("Ensure that no rows proposed for insertion within the same command have duplicate constrained values.")
}

/// Checks the rows of a table that no other transaction is writing.
pub async fn check_all(core: &Core, table: &Table, index: &Index) -> Result<()> {
    let counts = |id: i64| {
        let groups = table.groups.borrow();
        groups.row(id).is_some_and(|row| {
            !row.is_gone(core.horizon.get()) && row.removers().all(|remover| remover.is_undone())
        })
    };
    let mut start = 0;
    while start < table.next_row.get() {
        let entries = read_entries(core, table, index, start).await?;
        start = entries.rows.end;
        let keys = Keys::new(index, entries).filter(|_, row| counts(row));
        let mut repeated = keys.first_repeated();
        if repeated.is_none() {
            repeated = keys
                .rivals(core, table)
                .await?
                .into_iter()
                .find(|&(_, rival)| counts(rival))
                .map(|(row, _)| row);
        }
        if let Some(row) = repeated {
            let key = describe(core, table, index, row).await?;
            let message = format!("could not create unique index \"{}\"", index.name);
            return Err(
                Error::new(SqlState::UNIQUE_VIOLATION, message).detail(format!("Key {key} is duplicated."))
            );
        }
    }
    Ok(())
}

/// A row's key as PostgreSQL shows it: `(a, b)=(1, x)`.
async fn describe(core: &Core, table: &Table, index: &Index, id: i64) -> Result<String> {
    let found = {
        let groups = table.groups.borrow();
        groups.find(id).map(|(group, row)| (groups[group].data.clone(), row as u16))
    };
    let mut values = Vec::new();
    if let Some((data, row)) = found {
        for attribute in &index.key {
            let value = rows::get(&data.column(attribute, &[row], &core.cache).await?, &attribute.ty, 0);
            values.push(text::format(&value, &attribute.ty, &text::Context::default()));
        }
    }
    Ok(format!("({})=({})", index.key_names.join(", "), values.join(", ")))
}
