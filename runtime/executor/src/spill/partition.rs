//! Cutting rows that do not fit memory into parts that do, by the hash of a key.

use std::ops::Range;

use damson_plan::sliced::Node;
use damson_types::column::BATCH_ROWS;
use damson_types::{Batch, Result, Type, hash, simd};

use super::{Held, RowStore};
use crate::context::Context;
use crate::keys::mix;

const FANOUT: usize = 16;

/// A part that is still too large after this many cuts is mostly one key, and must fit the whole budget.
const MAX_LEVEL: u32 = 4;

/// The rows for each of `count` places. A part with no rows may have no columns.
pub fn split(batch: &Batch, places: &[u16], count: usize) -> Vec<Batch> {
    if count == 2 || simd::is_dense(1, count) {
        let part = |wanted: u16| batch.clone().filter(&simd::test(places, move |place| place == wanted));
        return (0..count as u16).map(part).collect();
    }
    let mut parts: Vec<Vec<u32>> =
        (0..count).map(|_| Vec::with_capacity(places.len() / count * 9 / 8)).collect();
    places.iter().zip(0..).for_each(|(&place, row)| parts[usize::from(place)].push(row));
    let part = |rows: &Vec<u32>| match rows.len() {
        0 => Batch::default(),
        all if all == batch.rows => batch.clone(),
        _ => batch.take(rows),
    };
    parts.iter().map(part).collect()
}

pub struct Partitions {
    types: Vec<Type>,
    /// The positions of the key's columns.
    key: Range<usize>,
    /// Each level hashes differently.
    level: u32,
    pub parts: Vec<RowStore>,
}

impl Partitions {
    pub fn new(context: &Context, types: &[Type], key: Range<usize>, level: u32) -> Partitions {
        let parts = (0..FANOUT).map(|_| RowStore::on_disk(context, types.to_vec())).collect();
        Partitions { types: types.to_vec(), key, level, parts }
    }

    pub async fn push(&mut self, context: &Context<'_>, owner: &Node, batch: Batch) -> Result<()> {
        let mut hashes = vec![u64::from(self.level) + 1; batch.rows];
        for position in self.key.clone() {
            let column = hash::column(&batch.columns[position], &self.types[position]);
            hashes.iter_mut().zip(column).for_each(|(hash, more)| *hash = mix(mix(*hash) ^ more));
        }
        let places: Vec<u16> = hashes.iter().map(|hash| (hash >> 32) as u16 % FANOUT as u16).collect();
        for (part, rows) in self.parts.iter_mut().zip(split(&batch, &places, FANOUT)) {
            part.push(context, owner, rows).await?;
        }
        context.pause().await;
        Ok(())
    }
}

/// Gathers an input that an operator needs all at once, or at least all the rows of each key at once.
pub struct Collector<'a> {
    context: &'a Context<'a>,
    owner: &'a Node,
    types: &'a [Type],
    key: Range<usize>,
    level: u32,
    held: Held,
    partitions: Option<Partitions>,
}

pub enum Collected {
    /// The `Held` keeps the memory reserved.
    Whole(Batch, Held),
    Parts(Vec<RowStore>),
}

impl<'a> Collector<'a> {
    pub fn new(
        context: &'a Context<'a>,
        owner: &'a Node,
        types: &'a [Type],
        key: Range<usize>,
        level: u32,
    ) -> Self {
        Collector { context, owner, types, key, level, held: Held::new(context, 48), partitions: None }
    }

    pub async fn push(&mut self, batch: Batch) -> Result<()> {
        if let Some(partitions) = &mut self.partitions {
            return partitions.push(self.context, self.owner, batch).await;
        }
        self.context.pause().await;
        if self.held.push(batch) {
            return Ok(());
        }
        if self.key.is_empty() || self.level >= MAX_LEVEL || self.level > 0 && self.held.rows <= BATCH_ROWS {
            return self.held.require("Holding all the rows of one join key or window partition");
        }
        let partitions =
            self.partitions.insert(Partitions::new(self.context, self.types, self.key.clone(), self.level));
        for batch in self.held.take() {
            partitions.push(self.context, self.owner, batch).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Collected {
        self.context.note_memory(self.owner, self.held.peak_bytes());
        match self.partitions {
            Some(partitions) => Collected::Parts(partitions.parts),
            None => Collected::Whole(self.held.concat(self.context, self.types).await, self.held),
        }
    }
}
