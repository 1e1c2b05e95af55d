//! A row group: up to 65,536 rows in a file or in memory, with their ids and stamps.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use damson_types::ids::{AttributeId, CommitNumber};
use damson_types::scan::{Attribute, Block, Rows as Chosen};
use damson_types::{ArrayRef, Layout, Result, Type, column};

use super::{RowIds, Stamps};
use crate::cache::{Cache, Slot};
use crate::columns::{Rows, missing_block};
use crate::files::ColumnFile;
use crate::sync::{Charge, Meter};
use crate::transactions::Version;

/// Fewer dead rows than this are not worth copying a tail for.
const LEAST_PURGED_ROWS: usize = 32;

pub struct Group {
    pub ids: Rc<RowIds>,
    pub data: Data,
    pub stamps: Stamps,
}

/// A reader's clone stays valid whatever becomes of the group: rows in it never move or change.
#[derive(Clone)]
pub enum Data {
    File(Rc<ColumnFile>),
    Tail(Rc<Tail>),
}

/// Rows that only the log holds on disk.
pub struct Tail {
    rows: RefCell<Rows>,
    charge: Charge,
    /// Each is as long as the tail was when it was last scanned.
    blocks: Vec<Slot<Block>>,
}

impl Tail {
    pub fn new(rows: Rows, meter: &Meter) -> Rc<Tail> {
        let blocks = rows.columns.iter().map(|_| Slot::default()).collect();
        Rc::new(Tail { charge: meter.charge(rows.memory_bytes()), rows: RefCell::new(rows), blocks })
    }

    pub fn rows(&self) -> Ref<'_, Rows> {
        self.rows.borrow()
    }

    fn block(&self, place: usize, rows: usize, ty: &Type, cache: &Cache) -> Rc<Block> {
        self.blocks[place].get().filter(|block| block.rows() == rows).unwrap_or_else(|| {
            let values = &self.rows().columns[place];
            let values = if values.len() == rows { values.clone() } else { values.take(0..rows) };
            let block = values.into_coded_block(ty);
            let bytes = block.memory_bytes();
            cache.fill(&self.blocks[place], block, bytes)
        })
    }
}

impl Data {
    pub fn attributes(&self) -> Rc<[AttributeId]> {
        match self {
            Data::File(file) => file.attributes.clone(),
            Data::Tail(tail) => tail.rows().attributes.clone(),
        }
    }

    pub fn place(&self, attribute: &Attribute) -> Option<usize> {
        Rows::place(&self.attributes(), attribute.id)
    }

    /// The size of the rows when decoded.
    pub fn memory_bytes(&self) -> usize {
        match self {
            Data::File(file) => file.memory_bytes,
            Data::Tail(tail) => tail.charge.bytes(),
        }
    }

    pub fn range(&self, attribute: &Attribute) -> Option<(i64, i64)> {
        let place = self.place(attribute).filter(|_| attribute.ty.layout() != Layout::Numeric)?;
        match self {
            Data::File(file) => file.range(place),
            Data::Tail(tail) => tail.rows().columns[place].range(),
        }
    }

    /// A column of the first `rows` rows, which in a file are all.
    pub async fn block(&self, attribute: &Attribute, rows: usize, cache: &Cache) -> Result<Rc<Block>> {
        match (self, self.place(attribute)) {
            (_, None) => Ok(Rc::new(missing_block(attribute, rows))),
            (Data::Tail(tail), Some(place)) => Ok(tail.block(place, rows, &attribute.ty, cache)),
            (Data::File(file), Some(place)) => match file.cached_block(place) {
                Some(block) => Ok(block),
                None => Box::pin(file.load_block(place, &attribute.ty, cache)).await,
            },
        }
    }

    /// A flat column of some rows, which ascend.
    pub async fn column(&self, attribute: &Attribute, rows: &[u16], cache: &Cache) -> Result<ArrayRef> {
        let ty = &attribute.ty;
        Ok(match (self, self.place(attribute)) {
            (_, None) => missing_block(attribute, rows.len()).read(ty, Chosen::Range(0, rows.len())),
            (Data::Tail(tail), Some(place)) => {
                tail.rows().columns[place].take(rows.iter().map(|&row| row.into())).into_array()
            }
            (Data::File(file), Some(_)) => column::flatten(
                &self.block(attribute, file.rows, cache).await?.read(ty, Chosen::Listed(rows)),
            ),
        })
    }
}

impl Group {
    pub fn new(ids: RowIds, data: Data, version: Option<&Rc<Version>>) -> Group {
        let mut stamps = Stamps::default();
        version.inspect(|version| stamps.insert(0..ids.len(), version));
        Group { ids: Rc::new(ids), data, stamps }
    }

    pub fn rows(&self) -> usize {
        self.ids.len()
    }

    pub fn live_rows(&self) -> usize {
        self.rows() - self.stamps.dead.count()
    }

    /// The rows that stay if every open transaction commits.
    pub fn remaining_rows(&self) -> usize {
        self.live_rows().saturating_sub(self.stamps.removals())
    }

    /// The rows that are not dead, from `first` on.
    pub fn survivors(&self, first: usize) -> Vec<u16> {
        (first..self.rows()).filter(|&row| !self.stamps.dead.contains(row)).map(|row| row as u16).collect()
    }

    pub fn ids_of(&self, rows: &[u16]) -> impl Iterator<Item = i64> {
        rows.iter().map(|&row| self.ids.get(row.into()))
    }

    pub fn tail(&self) -> Option<&Rc<Tail>> {
        match &self.data {
            Data::Tail(tail) => Some(tail),
            Data::File(_) => None,
        }
    }

    /// Adds rows to a tail, with ids from `first` on.
    pub fn append(&mut self, first: i64, rows: &Rows, version: &Rc<Version>) {
        let tail = self.tail().expect("only a tail grows");
        tail.rows.borrow_mut().append(rows);
        tail.charge.set(tail.rows().memory_bytes());
        self.stamps.insert(self.rows()..self.rows() + rows.count, version);
        Rc::make_mut(&mut self.ids).push(first, rows.count);
    }

    /// Settles the stamps, and sheds a tail's dead rows once they are half of it. Neither needs the log.
    pub fn tidy(&mut self, horizon: CommitNumber, meter: &Meter) {
        self.stamps.settle(horizon);
        let (dead, live) = (self.stamps.dead.count(), self.live_rows());
        let Some(tail) =
            self.tail().filter(|_| dead >= live.max(LEAST_PURGED_ROWS) || (dead > 0 && live == 0))
        else {
            return;
        };
        let (kept, mut stamps) = (self.survivors(0), Stamps::default());
        kept.iter().enumerate().for_each(|(new, &old)| stamps.copy(new, Some(self.stamps.row(old.into()))));
        let data = Data::Tail(Tail::new(tail.rows().take(&kept), meter));
        *self = Group { ids: Rc::new(RowIds::listed(self.ids.base, self.ids_of(&kept))), data, stamps };
    }
}
