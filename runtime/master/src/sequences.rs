//! The counters of sequences, which live outside transactions.
//!
//! The store holds a value some way ahead of each counter, so most calls write nothing, and a crash skips
//! values but never repeats one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use damson_catalog::Sequence;
use damson_types::ids::StorageId;
use damson_types::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::store::{Contents, Edit, Store};

const PREFIX: &str = "sequence/";

/// Each write covers this many more calls of the same size.
const CALLS_AHEAD: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub last: i64,
    /// If not, `last` is the next value.
    pub called: bool,
}

#[derive(Clone, Copy)]
struct Counter {
    now: Position,
    stored: Position,
}

pub struct Sequences {
    store: Rc<Store>,
    counters: RefCell<HashMap<StorageId, Counter>>,
    /// Held while a write is in flight, by whoever would change a counter's stored position.
    writing: Mutex<()>,
}

impl Sequences {
    pub fn load(store: Rc<Store>, contents: &Contents) -> Result<Sequences> {
        let stored = contents.all::<(StorageId, Position)>(PREFIX)?;
        let counters = stored.into_iter().map(|(id, stored)| (id, Counter { now: stored, stored })).collect();
        Ok(Sequences { store, counters: RefCell::new(counters), writing: Mutex::new(()) })
    }

    pub fn position(&self, sequence: &Sequence) -> Position {
        self.counter(sequence).now
    }

    pub async fn next(&self, name: &str, sequence: &Sequence, count: usize) -> Result<Vec<i64>> {
        let mut writing = None;
        loop {
            let counter = self.counter(sequence);
            let (values, wrapped) = advance(name, sequence, counter.now, count)?;
            let Some(&last) = values.last() else { return Ok(values) };
            let now = Position { last, called: true };
            let within = if sequence.increment > 0 {
                last <= counter.stored.last
            } else {
                last >= counter.stored.last
            };
            if counter.stored.called && within && !wrapped {
                self.counters.borrow_mut().insert(sequence.counter, Counter { now, ..counter });
                return Ok(values);
            }
            if writing.is_none() {
                writing = Some(self.writing.lock().await);
                continue;
            }
            let lead = sequence.increment.saturating_mul(CALLS_AHEAD * count as i64);
            let ahead =
                Position { last: last.saturating_add(lead).clamp(sequence.min, sequence.max), called: true };
            return self.move_to(sequence, now, ahead).await.map(|()| values);
        }
    }

    pub async fn set(&self, name: &str, sequence: &Sequence, position: Position) -> Result<()> {
        let Sequence { min, max, .. } = sequence;
        if !(*min..=*max).contains(&position.last) {
            let message = format!(
                "setval: value {} is out of bounds for sequence \"{name}\" ({min}..{max})",
                position.last
            );
            return Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
        }
        let _writing = self.writing.lock().await;
        self.move_to(sequence, position, position).await
    }

    /// Until the write is durable nothing is covered, so other callers wait for `writing`.
    async fn move_to(&self, sequence: &Sequence, now: Position, stored: Position) -> Result<()> {
        let uncovered = Position { called: false, ..stored };
        self.counters.borrow_mut().insert(sequence.counter, Counter { now, stored: uncovered });
        self.store.write(vec![record(sequence.counter, stored)]).await?;
        self.counters.borrow_mut().entry(sequence.counter).and_modify(|counter| counter.stored = stored);
        Ok(())
    }

    pub fn ids(&self) -> Vec<StorageId> {
        self.counters.borrow().keys().copied().collect()
    }

    pub fn remove(&self, id: StorageId) {
        if self.counters.borrow_mut().remove(&id).is_some() {
            self.store.defer(Edit::Delete(format!("{PREFIX}{id}")));
        }
    }

    /// Gives back the values that were held ahead, so that a clean restart leaves no gap.
    pub fn settle(&self) -> Vec<Edit> {
        let mut counters = self.counters.borrow_mut();
        let ahead = counters.iter_mut().filter(|(_, counter)| counter.now != counter.stored);
        let settle = |(&id, counter): (&StorageId, &mut Counter)| {
            counter.stored = counter.now;
            record(id, counter.now)
        };
        ahead.map(settle).collect()
    }

    fn counter(&self, sequence: &Sequence) -> Counter {
        let unused = Position { last: sequence.first, called: false };
        self.counters
            .borrow()
            .get(&sequence.counter)
            .copied()
            .unwrap_or(Counter { now: unused, stored: unused })
    }
}

fn record(id: StorageId, position: Position) -> Edit {
    Edit::put(format!("{PREFIX}{id}"), &(id, position))
}

/// The next values, and whether they went round the cycle.
fn advance(name: &str, sequence: &Sequence, mut at: Position, count: usize) -> Result<(Vec<i64>, bool)> {
    let Sequence { min, max, increment, .. } = *sequence;
    let (mut values, mut wrapped) = (Vec::with_capacity(count), false);
    for _ in 0..count {
        let next = if at.called { at.last.checked_add(increment) } else { Some(at.last) };
        let last = match next.filter(|next| (min..=max).contains(next)) {
            Some(next) => next,
            None if sequence.cycle => {
                wrapped = true;
                if increment > 0 { min } else { max }
            }
            None => {
                let (end, limit) = if increment > 0 { ("maximum", max) } else { ("minimum", min) };
                let message = format!("nextval: reached {end} value of sequence \"{name}\" ({limit})");
                return Err(Error::new(SqlState::SEQUENCE_GENERATOR_LIMIT_EXCEEDED, message));
            }
        };
        values.push(last);
        at = Position { last, called: true };
    }
    Ok((values, wrapped))
}
