//! The aggregates that pick one of their inputs: `min`, `max` and the first value.

use std::cmp::Ordering;

use arrow_buffer::NullBuffer;
use damson_types::view_builder::ViewBuilder;
use damson_types::views::Views;
use damson_types::{ArrayRef, Layout, Result, Type, column, key, simd};

use super::{Accumulator, FEW_GROUPS, Groups, Seen, for_each_valid, update_states};

pub fn extreme(ty: &Type, wanted: Ordering) -> Box<dyn Accumulator> {
    match ty.layout() {
        Layout::Int16 | Layout::Int32 | Layout::Int64 | Layout::Decimal(_) => {
            let flip = if wanted.is_lt() { !0 } else { 0 };
            Box::new(IntegerExtreme { ty: ty.clone(), flip, largest: vec![], seen: Seen::default() })
        }
        _ => Box::new(Extreme { wanted, keys: vec![], bytes: vec![], live_bytes: 0, picks: Picks::new(ty) }),
    }
}

struct IntegerExtreme {
    ty: Type,
    /// Inverting all bits reverses the order, which turns `min` into `max`.
    flip: i64,
    largest: Vec<i64>,
    seen: Seen,
}

impl Accumulator for IntegerExtreme {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.largest.resize(group_count, i64::MIN);
        self.seen.grow(group_count);
        let values = column::integers(&args[0]).expect("the layout is an integer");
        let nulls = args[0].nulls().filter(|nulls| nulls.null_count() > 0);
        self.seen.mark(groups, nulls);
        let (flip, largest) = (self.flip, self.largest.as_mut_slice());
        match (groups, nulls, simd::bounds(if matches!(groups, Groups::One(_)) { &values } else { &[] })) {
            (Groups::One(_), None, Some((low, high))) => {
                largest[0] = largest[0].max(low ^ flip).max(high ^ flip)
            }
            // With few groups a new best is rare, and storing nothing spares the next row from waiting.
            _ if group_count <= 16 * FEW_GROUPS => for_each_valid(groups, nulls, |row, group| {
                if values[row] ^ flip > largest[group] {
                    std::hint::cold_path();
                    largest[group] = values[row] ^ flip;
                }
            }),
            _ => update_states(largest, groups, nulls, |largest, row, group| {
                largest[group] = largest[group].max(values[row] ^ flip)
            }),
        }
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        self.largest.resize(group_count, i64::MIN);
        self.seen.grow(group_count);
        let flip = self.flip;
        Ok(column::from_integers(
            &self.ty,
            simd::map(&self.largest, move |value| value ^ flip),
            self.seen.nulls(),
        ))
    }

    fn memory_bytes(&self) -> usize {
        9 * self.largest.capacity()
    }
}

/// Keeps each group's best comparable key and, unless that is the text itself, the value that had it.
struct Extreme {
    wanted: Ordering,
    keys: Vec<Key>,
    /// Those of the keys, and of some that have been beaten.
    bytes: Vec<u8>,
    live_bytes: usize,
    picks: Picks,
}

#[derive(Clone, Copy)]
enum Key {
    None,
    Integer(i64),
    Bytes { start: usize, length: u32 },
}

impl Key {
    #[inline(always)]
    fn bytes(self, all: &[u8]) -> Option<&[u8]> {
        if let Key::Bytes { start, length } = self { Some(&all[start..][..length as usize]) } else { None }
    }
}

impl Extreme {
    fn keys_are_values(&self) -> bool {
        self.picks.ty.layout() == Layout::Text && key::is_comparable(&self.picks.ty)
    }

    /// Returns the rows that were the best so far.
    fn update_bytes(&mut self, strings: Views, nulls: Option<&NullBuffer>, groups: Groups) -> Vec<u32> {
        let (wanted, keys, all, mut better) =
            (self.wanted, self.keys.as_mut_slice(), &mut self.bytes, vec![]);
        simd::run_on(
            #[inline(always)]
            |cpu| {
                for row in 0..strings.len() {
                    strings.prefetch(row + 16);
                    let (bytes, key) = (strings.bytes(row), &mut keys[groups.of(row)]);
                    let best = key.bytes(all);
                    let is_better = best.is_none() || cpu.compare(bytes, best.unwrap_or_default()) == wanted;
                    if is_better && nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                        self.live_bytes = self.live_bytes + bytes.len() - best.map_or(0, <[u8]>::len);
                        *key = Key::Bytes { start: all.len(), length: bytes.len() as u32 };
                        cpu.append(all, bytes);
                        better.push(row as u32);
                    }
                }
            },
        );
        if self.bytes.len() > 3 * self.live_bytes + self.keys.len() + (64 << 10) {
            self.forget_beaten();
        }
        better
    }

    fn forget_beaten(&mut self) {
        let old = std::mem::replace(&mut self.bytes, Vec::with_capacity(2 * self.live_bytes));
        for key in &mut self.keys {
            if let Some(bytes) = key.bytes(&old) {
                *key = Key::Bytes { start: self.bytes.len(), length: bytes.len() as u32 };
                self.bytes.extend_from_slice(bytes);
            }
        }
    }
}

impl Accumulator for Extreme {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.keys.resize(group_count, Key::None);
        let comparable = key::comparable(&args[0], &self.picks.ty);
        let (wanted, keys, mut better) = (self.wanted, self.keys.as_mut_slice(), vec![]);
        match column::integer_keys(&comparable) {
            Some(integers) => for_each_valid(groups, args[0].nulls(), |row, group| {
                if !matches!(keys[group], Key::Integer(best) if integers[row].cmp(&best) != wanted) {
                    keys[group] = Key::Integer(integers[row]);
                    better.push(row as u32);
                }
            }),
            None => better = self.update_bytes(Views::of(&comparable), args[0].nulls(), groups),
        }
        if !self.keys_are_values() {
            self.picks.pick(&args[0], &better, groups, group_count);
        }
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        if !self.keys_are_values() {
            return Ok(self.picks.finish(group_count));
        }
        self.keys.resize(group_count, Key::None);
        let mut texts = ViewBuilder::with_capacity(group_count);
        self.keys.iter().for_each(|key| texts.push(key.bytes(&self.bytes).unwrap_or_default()));
        let nulls = NullBuffer::new(simd::test(&self.keys, |key| !matches!(key, Key::None)));
        // SAFETY: each key is the whole of a text value.
        Ok(unsafe { texts.take_text(Some(nulls).filter(|nulls| nulls.null_count() > 0)) })
    }

    fn memory_bytes(&self) -> usize {
        self.keys.capacity() * size_of::<Key>() + self.bytes.capacity() + self.picks.memory_bytes()
    }
}

pub struct First {
    seen: Seen,
    picks: Picks,
}

impl First {
    pub fn new(ty: &Type) -> First {
        First { seen: Seen::default(), picks: Picks::new(ty) }
    }
}

impl Accumulator for First {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.seen.grow(group_count);
        if self.seen.has_all() {
            return Ok(());
        }
        let firsts: Vec<u32> =
            (0..groups.rows() as u32).filter(|&row| self.seen.insert(groups.of(row as usize))).collect();
        self.picks.pick(&args[0], &firsts, groups, group_count);
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        Ok(self.picks.finish(group_count))
    }

    fn memory_bytes(&self) -> usize {
        self.picks.memory_bytes()
    }
}

/// A value for each group, held as rows of columns. A later pick replaces an earlier one.
struct Picks {
    ty: Type,
    pieces: Vec<ArrayRef>,
    rows: usize,
    bytes: usize,
    /// Each group's row among all the pieces, or `NO_ROW`.
    chosen: Vec<u32>,
}

impl Picks {
    fn new(ty: &Type) -> Picks {
        Picks { ty: ty.clone(), pieces: vec![], rows: 0, bytes: 0, chosen: vec![] }
    }

    fn pick(&mut self, values: &ArrayRef, rows: &[u32], groups: Groups, group_count: usize) {
        self.chosen.resize(group_count, column::NO_ROW);
        if rows.is_empty() {
            return;
        }
        for (&row, place) in rows.iter().zip(self.rows as u32..) {
            self.chosen[groups.of(row as usize)] = place;
        }
        self.push(column::compact(&column::take(values, rows)));
        if self.rows > 2 * group_count + column::BATCH_ROWS {
            self.finish(group_count);
        }
    }

    fn push(&mut self, piece: ArrayRef) {
        self.rows += piece.len();
        self.bytes += column::bytes(&piece);
        self.pieces.push(piece);
    }

    /// Also forgets the values that were replaced.
    fn finish(&mut self, group_count: usize) -> ArrayRef {
        self.chosen.resize(group_count, column::NO_ROW);
        let all = column::concat(&self.ty, &std::mem::take(&mut self.pieces));
        let values = column::take_or_null(&all, &self.chosen);
        let values = if all.len() > group_count { column::compact(&values) } else { values };
        (self.rows, self.bytes, self.chosen) = (0, 0, (0..group_count as u32).collect());
        self.push(values.clone());
        values
    }

    fn memory_bytes(&self) -> usize {
        self.bytes + 5 * self.chosen.capacity()
    }
}
