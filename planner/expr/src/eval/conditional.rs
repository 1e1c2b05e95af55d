//! `AND`, `OR`, `CASE` and `COALESCE`: an argument matters, and may fail, only in rows that reach it.

use arrow_array::cast::AsArray;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use damson_types::{ArrayRef, Layout, Result, column, simd};

use super::compile::{Action, Step};
use super::entries::Entries;
use super::run::Frame;
use super::{Operand, decimal};
use crate::ExprKind;

/// When at least one row in this many is wanted, computing all rows is cheaper than picking them out.
const DENSE_RATIO: usize = 4;
/// That holds only for small expressions. In nested branches the waste would multiply.
const MAX_DENSE_STEPS: usize = 12;

/// An expression's values in some of a batch's rows.
pub struct Piece {
    pub rows: BooleanBuffer,
    values: Operand,
    /// Whether `values` has only the wanted rows, not all the batch's.
    packed: bool,
}

impl Piece {
    /// One value for each of the piece's rows.
    pub fn packed(&self) -> ArrayRef {
        let count = self.rows.count_set_bits();
        if self.packed || self.values.constant || count == self.rows.len() {
            self.values.to_column(count)
        } else {
            column::take(&self.values.values, &column::set_rows(&self.rows))
        }
    }

    /// One value for each of the batch's rows. Those outside the piece are arbitrary.
    fn unpacked(&self) -> ArrayRef {
        if !self.packed || self.values.constant {
            return self.values.to_column(self.rows.len());
        }
        let mut sources = vec![0; self.rows.len()];
        self.locate(0, &mut sources);
        column::take(&self.values.values, &sources)
    }

    /// Notes where each row's value will be, once `values` is placed at `offset`.
    fn locate(&self, offset: u32, sources: &mut [u32]) {
        if !self.values.constant && self.packed {
            return column::set_rows(&self.rows)
                .into_iter()
                .zip(offset..)
                .for_each(|(row, source)| sources[row as usize] = source);
        }
        let (rows, step) = (column::set_rows(&self.rows), u32::from(!self.values.constant));
        rows.into_iter().for_each(|row| sources[row as usize] = offset + row * step);
    }
}

fn any(rows: &BooleanBuffer) -> bool {
    rows.count_set_bits() > 0
}

impl Frame<'_> {
    pub async fn piece(&self, step: &Step, rows: BooleanBuffer) -> Result<Piece> {
        let count = rows.count_set_bits();
        let is_free = matches!(step.action, Action::Input(_) | Action::Constant(_));
        if count == self.rows
            || is_free
            || step.pure && step.size <= MAX_DENSE_STEPS && count * DENSE_RATIO >= self.rows
        {
            match self.evaluate(step).await {
                Ok(values) => return Ok(Piece { rows, values, packed: false }),
                Err(error) if count == self.rows => return Err(error),
                // The row at fault may be one that is not wanted.
                Err(_) => {}
            }
        }
        let values = self.evaluate_rows(step, &column::set_rows(&rows)).await?;
        Ok(Piece { rows, values, packed: true })
    }

    /// `OR` if the `decisive` value is true, else `AND`.
    pub async fn connect(&self, step: &Step, decisive: bool) -> Result<Operand> {
        let mut open = BooleanBuffer::new_set(self.rows);
        let mut known: Option<NullBuffer> = None;
        for arg in &step.args {
            if !any(&open) {
                break;
            }
            let term = self.piece(arg, open.clone()).await?.unpacked();
            let values = term.as_boolean().values();
            let undecided = if decisive { !values } else { values.clone() };
            open =
                &open & &term.nulls().map_or_else(|| undecided.clone(), |nulls| &undecided | &!nulls.inner());
            known = NullBuffer::union(known.as_ref(), term.nulls());
        }
        let decided = !&open;
        let nulls = known.map(|known| NullBuffer::new(known.inner() | &decided));
        Ok(Operand::column(column::booleans(if decisive { decided } else { open }, nulls)))
    }

    /// Pieces that together cover `rows`.
    pub async fn pieces(&self, step: &Step, mut open: BooleanBuffer) -> Result<Vec<Piece>> {
        let mut pieces = vec![];
        let mut last = step;
        match &step.action {
            Action::General(ExprKind::Case) => {
                last = step.args.last().expect("CASE has an ELSE");
                for [condition, result] in step.args.as_chunks().0 {
                    if !any(&open) {
                        break;
                    }
                    let chosen =
                        &column::true_rows(&self.piece(condition, open.clone()).await?.unpacked()) & &open;
                    open = &open ^ &chosen;
                    if any(&chosen) {
                        pieces.push(self.piece(result, chosen).await?);
                    }
                }
            }
            Action::General(ExprKind::Coalesce) => {
                last = step.args.last().expect("COALESCE has an argument");
                for arg in &step.args[..step.args.len() - 1] {
                    if !any(&open) {
                        break;
                    }
                    let values = self.piece(arg, open.clone()).await?.unpacked();
                    let rows = values.nulls().map_or_else(|| open.clone(), |nulls| nulls.inner() & &open);
                    open = &open ^ &rows;
                    if any(&rows) {
                        pieces.push(Piece { rows, values: Operand::column(values), packed: false });
                    }
                }
            }
            _ => {}
        }
        if any(&open) {
            pieces.push(self.piece(last, open).await?);
        }
        Ok(pieces)
    }

    /// `CASE` or `COALESCE`. Numerics may gain trailing zeros up to `free_scale`, which their reader would add
    /// or ignore anyway: branches of one scale stay scaled integers.
    pub async fn choose(&self, step: &Step, free_scale: Option<i8>) -> Result<Operand> {
        let mut pieces = self.pieces(step, BooleanBuffer::new_set(self.rows)).await?;
        let largest_scale = pieces
            .iter()
            .filter_map(|piece| decimal::narrow(&piece.values.values))
            .map(|(_, scale)| scale)
            .max();
        if let Some(scale) = largest_scale.min(free_scale) {
            for Piece { values: Operand { values, .. }, .. } in &mut pieces {
                *values = decimal::raised(values, scale).unwrap_or_else(|| values.clone());
            }
        }
        if let [only] = pieces.as_slice() {
            return Ok(only.values.clone());
        }
        let (mut sources, mut offset) = (vec![0; self.rows], 0);
        for piece in &pieces {
            piece.locate(offset, &mut sources);
            offset += piece.values.values.len() as u32;
        }
        let values: Vec<ArrayRef> = pieces.iter().map(|piece| piece.values.values.clone()).collect();
        let values = column::concat(&step.ty, &values.iter().map(column::flatten).collect::<Vec<_>>());
        let are_labels =
            step.ty.layout() == Layout::Text && values.len() == pieces.len() && pieces.len() <= 256;
        Ok(Operand::column(match are_labels {
            true => Entries::new(&values, Layout::Text).spread(simd::map(&sources, |source| source as u16)),
            false => column::take(&values, &sources),
        }))
    }
}
