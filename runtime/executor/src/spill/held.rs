//! Batches in memory.

use arrow_array::cast::AsArray;
use damson_types::column::BATCH_ROWS;
use damson_types::{ArrayRef, Batch, Result, Type, column};
use foldhash::HashSet;

use crate::Reservation;
use crate::context::Context;

/// Rows are numbered in 32 bits.
const MAX_ROWS: usize = 1 << 30;

/// Batches that an operator keeps, and the memory reserved for them and for what it will build from them.
pub struct Held {
    pub batches: Vec<Batch>,
    pub rows: usize,
    bytes: usize,
    /// What the operator needs for each row, besides a second copy of it.
    overhead_per_row: usize,
    reservation: Reservation,
    /// String buffers that the batches keep alive, perhaps for the sake of a few rows.
    pinned: HashSet<*const u8>,
    pinned_bytes: usize,
    max_pinned_bytes: usize,
}

impl Held {
    pub fn new(context: &Context, overhead_per_row: usize) -> Held {
        let budget = context.environment.memory();
        Held {
            batches: vec![],
            rows: 0,
            bytes: 0,
            overhead_per_row,
            reservation: budget.reserve(),
            pinned: HashSet::default(),
            pinned_bytes: 0,
            max_pinned_bytes: budget.limit() / 16,
        }
    }

    /// Keeps the batch, and says whether the budget covers it.
    pub fn push(&mut self, mut batch: Batch) -> bool {
        for column in &mut batch.columns {
            self.pin(column);
        }
        self.rows += batch.rows;
        self.bytes += batch.bytes();
        self.batches.push(batch);
        self.rows < MAX_ROWS && self.reservation.try_resize(self.needed_bytes())
    }

    /// Sharing a buffer is free but hides its size, so past a limit the strings are copied out.
    fn pin(&mut self, column: &mut ArrayRef) {
        if self.pinned_bytes > self.max_pinned_bytes {
            *column = column::compact(column);
            return;
        }
        let flat = column.as_any_dictionary_opt().map_or(&*column, |coded| coded.values());
        let buffers = flat.as_string_view_opt().map(|text| text.data_buffers());
        for buffer in buffers
            .or(flat.as_binary_view_opt().map(|bytes| bytes.data_buffers()))
            .into_iter()
            .flat_map(|all| all.iter())
        {
            self.pinned_bytes += if self.pinned.insert(buffer.as_ptr()) { buffer.len() } else { 0 };
        }
    }

    pub fn needed_bytes(&self) -> usize {
        2 * self.bytes + self.rows * self.overhead_per_row
    }

    /// For rows that cannot go to disk.
    pub fn require(&mut self, purpose: &str) -> Result<()> {
        let bytes = if self.rows < MAX_ROWS { self.needed_bytes() } else { usize::MAX };
        self.reservation.require(bytes, purpose)
    }

    /// Gives up the batches and their memory.
    pub fn take(&mut self) -> Vec<Batch> {
        (self.rows, self.bytes, self.pinned_bytes) = (0, 0, 0);
        self.pinned.clear();
        self.reservation.resize(0);
        std::mem::take(&mut self.batches)
    }

    /// The rows as one batch. Their memory stays reserved.
    pub async fn concat(&mut self, context: &Context<'_>, types: &[Type]) -> Batch {
        context.concat_batches(types, std::mem::take(&mut self.batches)).await
    }

    pub fn peak_bytes(&self) -> usize {
        self.reservation.peak()
    }
}

/// Joins small batches into ones that are worth sending or writing.
#[derive(Default)]
pub struct Coalescer {
    batches: Vec<Batch>,
    rows: usize,
    bytes: usize,
}

const ENOUGH_ROWS: usize = BATCH_ROWS / 4;
const ENOUGH_BYTES: usize = 256 << 10;

impl Coalescer {
    pub fn push(&mut self, mut batch: Batch, types: &[Type]) -> Option<Batch> {
        self.rows += batch.rows;
        self.bytes += if self.rows < ENOUGH_ROWS { batch.bytes() } else { 0 };
        if self.rows < ENOUGH_ROWS && self.bytes < ENOUGH_BYTES {
            batch.columns.iter_mut().for_each(|column| *column = column::compact(column));
            self.batches.push(batch);
            return None;
        }
        self.batches.push(batch);
        self.take(types)
    }

    pub fn take(&mut self, types: &[Type]) -> Option<Batch> {
        let Coalescer { batches, rows, .. } = std::mem::take(self);
        (rows > 0).then(|| Batch::concat(types, &batches))
    }

    pub fn waiting(&self) -> &[Batch] {
        &self.batches
    }
}
