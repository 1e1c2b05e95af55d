//! The deleted rows of a group that some snapshot may still see, each with the statement that deleted it.

use std::rc::Rc;

use arrow_buffer::bit_iterator::BitIndexIterator;
use damson_types::ids::CommitNumber;
use hashbrown::HashMap;

use crate::transactions::{State, Version, View};

/// A statement that deletes this many rows of a group, one after another, gets a bitmap of its own.
const BITMAP_ROWS: usize = 128;

/// A set of places in a group.
#[derive(Clone, Default)]
pub struct Bitmap {
    words: Vec<u64>,
    count: usize,
}

impl Bitmap {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn contains(&self, row: usize) -> bool {
        self.words.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        BitIndexIterator::new(bytemuck::cast_slice(&self.words), 0, 64 * self.words.len())
    }

    pub fn insert(&mut self, row: usize) {
        if !self.contains(row) {
            self.words.resize(self.words.len().max(row / 64 + 1), 0);
            self.words[row / 64] |= 1 << (row % 64);
            self.count += 1;
        }
    }

    fn remove(&mut self, row: usize) {
        if self.contains(row) {
            self.words[row / 64] &= !(1 << (row % 64));
            self.count -= 1;
        }
    }

    fn insert_all(&mut self, other: &Bitmap) {
        self.words.resize(self.words.len().max(other.words.len()), 0);
        for (word, more) in self.words.iter_mut().zip(&other.words) {
            self.count += (more & !*word).count_ones() as usize;
            *word |= more;
        }
    }

    /// The words of the set of the other rows.
    pub fn into_complement(mut self, rows: usize) -> Vec<u64> {
        self.words.resize(rows.div_ceil(64), 0);
        self.words.iter_mut().for_each(|word| *word = !*word);
        self.words
    }
}

/// A row is in at most one of `few` and the bitmaps.
#[derive(Default)]
pub struct Deletes {
    few: HashMap<u16, Rc<Version>>,
    bitmaps: Vec<(Rc<Version>, Bitmap)>,
    /// The last statement to add to `few`, and how many rows it has added since any other did.
    streak: Option<(Rc<Version>, usize)>,
}

impl Deletes {
    pub fn count(&self) -> usize {
        self.few.len() + self.bitmaps.iter().map(|(_, rows)| rows.count()).sum::<usize>()
    }

    pub fn deleter(&self, row: usize) -> Option<&Rc<Version>> {
        let in_bitmap =
            || self.bitmaps.iter().find(|(_, rows)| rows.contains(row)).map(|(deleter, _)| deleter);
        self.few.get(&(row as u16)).or_else(in_bitmap)
    }

    /// Each deleter with some of its rows, which ascend.
    pub fn by_deleter(&self) -> Vec<(&Rc<Version>, Vec<usize>)> {
        let mut few: Vec<_> = self.few.iter().collect();
        few.sort_unstable_by_key(|(row, _)| **row);
        let few = few
            .chunk_by(|a, b| Rc::ptr_eq(a.1, b.1))
            .map(|alike| (alike[0].1, alike.iter().map(|(row, _)| usize::from(**row)).collect()));
        few.chain(self.bitmaps.iter().map(|(deleter, rows)| (deleter, rows.iter().collect()))).collect()
    }

    /// Takes the place of a deleter that was undone.
    pub fn insert(&mut self, row: usize, version: &Rc<Version>) {
        self.bitmaps.iter_mut().for_each(|(_, rows)| rows.remove(row));
        if let Some((_, rows)) = self.bitmaps.iter_mut().find(|(deleter, _)| Rc::ptr_eq(deleter, version)) {
            rows.insert(row);
            if !self.few.is_empty() {
                self.few.remove(&(row as u16));
            }
            return;
        }
        self.few.insert(row as u16, version.clone());
        let streak =
            self.streak.take().filter(|(last, _)| Rc::ptr_eq(last, version)).map_or(1, |(_, rows)| rows + 1);
        if streak < BITMAP_ROWS {
            self.streak = Some((version.clone(), streak));
        } else {
            let mut rows = Bitmap::default();
            self.few
                .extract_if(|_, deleter| Rc::ptr_eq(deleter, version))
                .for_each(|(row, _)| rows.insert(row.into()));
            self.few.shrink_to_fit();
            self.bitmaps.push((version.clone(), rows));
        }
    }

    /// Forgets the deletes that were aborted, and moves to `dead` those that every snapshot sees.
    pub fn settle(&mut self, horizon: CommitNumber, dead: &mut Bitmap) {
        let is_over = |deleter: &Version| deleter.is_settled(horizon) || deleter.state() == State::Aborted;
        for (row, deleter) in self.few.extract_if(|_, deleter| is_over(deleter)) {
            if deleter.is_settled(horizon) {
                dead.insert(row.into());
            }
        }
        self.few.shrink_to(4 * self.few.len());
        for (deleter, rows) in
            self.bitmaps.extract_if(.., |(deleter, rows)| is_over(deleter) || rows.count() == 0)
        {
            if deleter.is_settled(horizon) {
                dead.insert_all(&rows);
            }
        }
    }

    /// Adds the rows whose deletion `view` sees.
    pub fn hide(&self, view: &View, hidden: &mut Bitmap) {
        self.few
            .iter()
            .filter(|(_, deleter)| deleter.is_visible(view))
            .for_each(|(&row, _)| hidden.insert(row.into()));
        self.bitmaps
            .iter()
            .filter(|(deleter, _)| deleter.is_visible(view))
            .for_each(|(_, rows)| hidden.insert_all(rows));
    }
}
