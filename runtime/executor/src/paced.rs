//! Work on whole columns, in steps between which other queries may have the core.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteViewType, StringViewType};
use arrow_array::{
    Array, ArrowPrimitiveType, GenericByteViewArray, PrimitiveArray, downcast_primitive_array,
};
use arrow_buffer::{NullBuffer, NullBufferBuilder};
use arrow_schema::DataType;
use damson_types::views::Views;
use damson_types::{ArrayRef, Batch, Type, column};
use foldhash::HashSet;

use crate::context::Context;

/// A pass over this many rows takes well under a millisecond, even if each misses the cache.
pub const STEP_ROWS: usize = 1 << 15;

pub fn steps(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(STEP_ROWS).map(move |start| start..rows.min(start + STEP_ROWS))
}

impl Context<'_> {
    /// Calls `work` with each step of `0..rows`.
    pub async fn in_steps(&self, rows: usize, mut work: impl FnMut(Range<usize>)) {
        for step in steps(rows) {
            work(step);
            if rows > STEP_ROWS {
                self.pause().await;
            }
        }
    }

    /// Runs work that cannot be cut into steps. If it `is_long`, other queries have the core meanwhile.
    pub async fn aside<T: Send + 'static>(
        &self,
        is_long: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if !is_long {
            return work();
        }
        let (give, result) = std::sync::mpsc::channel();
        // The query may have been cancelled since.
        self.environment.aside(Box::new(move || drop(give.send(work())))).await;
        result.recv().expect("the work has ended")
    }

    /// `value(0)` to `value(count - 1)`.
    pub async fn generate<T>(&self, count: usize, mut value: impl FnMut(usize) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(count);
        self.in_steps(count, |step| {
            step.for_each(
                #[inline(always)]
                |place| values.push(value(place)),
            )
        })
        .await;
        values
    }

    /// The column whose pieces `piece` makes, one for each step of `0..rows`.
    pub async fn column(
        &self,
        ty: &Type,
        rows: usize,
        mut piece: impl FnMut(Range<usize>) -> ArrayRef,
    ) -> ArrayRef {
        if rows <= STEP_ROWS {
            return piece(0..rows);
        }
        let mut pieces = vec![];
        self.in_steps(rows, |step| pieces.push(piece(step))).await;
        self.concat(ty, pieces).await
    }

    pub async fn take(&self, types: &[Type], batch: &Batch, rows: &[u32]) -> Batch {
        let mut columns = vec![];
        for (values, ty) in batch.columns.iter().zip(types) {
            columns.push(self.column(ty, rows.len(), |step| column::take(values, &rows[step])).await);
        }
        Batch::new(columns, rows.len())
    }

    /// A column at a time, so that its pieces are freed before the next.
    pub async fn concat_batches<'t>(
        &self,
        types: impl IntoIterator<Item = &'t Type>,
        batches: Vec<Batch>,
    ) -> Batch {
        let rows = batches.iter().map(|batch| batch.rows).sum();
        let mut batches: Vec<_> = batches.into_iter().map(|batch| batch.columns.into_iter()).collect();
        let mut columns = vec![];
        for ty in types {
            columns.push(self.concat(ty, batches.iter_mut().filter_map(Iterator::next).collect()).await);
        }
        Batch::new(columns, rows)
    }

    /// Like `column::concat`, but frees each piece once it is copied.
    pub async fn concat(&self, ty: &Type, pieces: Vec<ArrayRef>) -> ArrayRef {
        let rows: usize = pieces.iter().map(|piece| piece.len()).sum();
        let is_alike = |piece: &ArrayRef| flat_type(piece) == flat_type(&pieces[0]);
        if rows <= STEP_ROWS || pieces.len() == 1 || !pieces.iter().all(is_alike) || can_keep_codes(&pieces) {
            return column::concat(ty, &pieces);
        }
        let first = column::flatten(&pieces[0].slice(0, 0));
        let first = first.as_ref();
        downcast_primitive_array!(
            first => self.concat_fixed(first, pieces, rows).await,
            DataType::Utf8View => self.concat_views::<StringViewType>(pieces, rows).await,
            DataType::BinaryView => self.concat_views::<arrow_array::types::BinaryViewType>(pieces, rows).await,
            _ => column::concat(ty, &pieces)
        )
    }

    /// Gives `copy` each piece, flat, and returns the NULLs of them all.
    async fn copy_each(
        &self,
        pieces: Vec<ArrayRef>,
        rows: usize,
        copy: &mut dyn FnMut(&ArrayRef),
    ) -> Option<NullBuffer> {
        let mut nulls = NullBufferBuilder::new(rows);
        for piece in pieces {
            let piece = column::flatten(&piece);
            copy(&piece);
            match piece.nulls() {
                Some(own) => nulls.append_buffer(own),
                None => nulls.append_n_non_nulls(piece.len()),
            }
            self.pause().await;
        }
        nulls.finish()
    }

    async fn concat_fixed<T: ArrowPrimitiveType>(
        &self,
        like: &PrimitiveArray<T>,
        pieces: Vec<ArrayRef>,
        rows: usize,
    ) -> ArrayRef {
        let mut values = Vec::with_capacity(rows);
        let mut copy = |piece: &ArrayRef| values.extend_from_slice(piece.as_primitive::<T>().values());
        let nulls = self.copy_each(pieces, rows, &mut copy).await;
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(like.data_type().clone()))
    }

    async fn concat_views<T: ByteViewType>(&self, pieces: Vec<ArrayRef>, rows: usize) -> ArrayRef {
        let (mut views, mut buffers) = (Vec::with_capacity(rows), vec![]);
        let mut copy = |piece: &ArrayRef| {
            let (piece, moved) = (piece.as_byte_view::<T>(), (buffers.len() as u128) << 64);
            views.extend(
                piece.views().iter().map(|&view| if Views::is_inline(view) { view } else { view + moved }),
            );
            buffers.extend_from_slice(piece.data_buffers());
        };
        let nulls = self.copy_each(pieces, rows, &mut copy).await;
        // SAFETY: each view was valid in its piece, and has moved with that piece's buffers.
        Arc::new(unsafe { GenericByteViewArray::<T>::new_unchecked(views.into(), buffers.into(), nulls) })
    }
}

fn flat_type(piece: &ArrayRef) -> &DataType {
    piece.as_any_dictionary_opt().map_or(piece, |coded| coded.values()).data_type()
}

/// Whether the pieces have dictionaries that are small together.
fn can_keep_codes(pieces: &[ArrayRef]) -> bool {
    let mut seen = HashSet::default();
    let new_entries = |piece: &ArrayRef| {
        let entries = piece.as_any_dictionary_opt()?.values();
        Some(if seen.insert(Arc::as_ptr(entries).cast::<()>()) { entries.len() } else { 0 })
    };
    pieces.iter().map(new_entries).sum::<Option<usize>>().is_some_and(|entries| entries <= u16::MAX.into())
}
