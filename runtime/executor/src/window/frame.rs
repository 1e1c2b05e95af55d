//! The rows in each row's frame.

use std::cmp::Ordering;
use std::ops::Range;

use damson_expr::Expr;
use damson_plan::window::{Exclusion, Frame, FrameBound, FrameUnit, Window};
use damson_types::views::Views;
use damson_types::{ArrayRef, Error, Result, SqlState, Value, column, key};

use super::Sorted;

/// Whether the frame of every row is all its partition.
pub fn is_whole_partition(plan: &Window, frame: &Frame) -> bool {
    let all_are_peers = plan.order.is_empty() && frame.unit == FrameUnit::Range;
    frame.exclusion == Exclusion::NoOthers
        && (all_are_peers || [&frame.start, &frame.end] == [&FrameBound::Unbounded; 2])
}

pub struct Frames {
    pub starts: Vec<u32>,
    /// Exclusive, and never before the start.
    pub ends: Vec<u32>,
    /// Empty if nothing is excluded.
    excluded: Vec<Range<u32>>,
    keeps_own_row: bool,
}

impl Frames {
    pub(super) async fn new(sorted: &Sorted<'_>, frame: &Frame) -> Result<Frames> {
        let starts = edges(sorted, frame.unit, &frame.start, false).await?;
        let mut ends = edges(sorted, frame.unit, &frame.end, true).await?;
        ends.iter_mut().zip(&starts).for_each(|(end, start)| *end = (*end).max(*start));
        let excluded = match frame.exclusion {
            Exclusion::NoOthers => vec![],
            Exclusion::CurrentRow => sorted.map_places(|place| place.row..place.row + 1).await,
            Exclusion::Group | Exclusion::Ties => sorted.map_places(|place| place.peers.clone()).await,
        };
        Ok(Frames { starts, ends, excluded, keeps_own_row: frame.exclusion == Exclusion::Ties })
    }

    pub fn has_gaps(&self) -> bool {
        !self.excluded.is_empty()
    }

    /// A row's frame as stretches of rows, in order. Any may be empty.
    #[inline]
    pub fn parts(&self, row: usize) -> [Range<u32>; 3] {
        let (start, end) = (self.starts[row], self.ends[row]);
        let Some(gap) = self.excluded.get(row) else { return [start..end, 0..0, 0..0] };
        let within = |edge: u32| edge.clamp(start, end);
        let own_end = row as u32 + u32::from(self.keeps_own_row);
        [start..within(gap.start), within(row as u32)..within(own_end), within(gap.end)..end]
    }
}

/// Each frame's first row or, if `is_end`, the row after its last.
async fn edges(sorted: &Sorted<'_>, unit: FrameUnit, bound: &FrameBound, is_end: bool) -> Result<Vec<u32>> {
    let side = move |rows: &Range<u32>| if is_end { rows.end } else { rows.start };
    let offset = match (bound, unit) {
        (FrameBound::Unbounded, _) => return Ok(sorted.map_places(|place| side(&place.partition)).await),
        (FrameBound::Preceding(limit) | FrameBound::Following(limit), FrameUnit::Range) => {
            return value_edges(sorted, limit, is_end).await;
        }
        (FrameBound::CurrentRow, _) => 0,
        (FrameBound::Preceding(count), _) => -offset(sorted, count, is_end).await?,
        (FrameBound::Following(count), _) => offset(sorted, count, is_end).await?,
    };
    let moved = |from: u32, within: &Range<u32>| {
        (i64::from(from) + i64::from(is_end))
            .saturating_add(offset)
            .clamp(within.start.into(), within.end.into()) as u32
    };
    Ok(match unit {
        FrameUnit::Rows => sorted.map_places(|place| moved(place.row, &place.partition)).await,
        _ => sorted.map_places(|place| sorted.peers.0[moved(place.group, &place.groups) as usize]).await,
    })
}

async fn offset(sorted: &Sorted<'_>, count: &Expr, is_end: bool) -> Result<i64> {
    let which = if is_end { "ending" } else { "starting" };
    match sorted.job.context.value(count).await? {
        Value::Int(count @ 0..) => Ok(count),
        Value::Null => Err(Error::new(
            SqlState::NULL_VALUE_NOT_ALLOWED,
            format!("frame {which} offset must not be null"),
        )),
        _ => Err(Error::new(
            SqlState::INVALID_PRECEDING_OR_FOLLOWING_SIZE,
            format!("frame {which} offset must not be negative"),
        )),
    }
}

/// Finds where each row's limit falls among its partition's order keys.
async fn value_edges(sorted: &Sorted<'_>, limit: &Expr, is_end: bool) -> Result<Vec<u32>> {
    let (order, rows) = (&sorted.job.plan.order[0], sorted.rows.rows);
    let ty = if limit.ty.layout() == order.expr.ty.layout() {
        &limit.ty
    } else {
        &damson_types::Type::Numeric(None)
    };
    let limits = sorted.evaluate([limit]).await?.remove(0);
    let both = sorted.job.context.concat(ty, vec![sorted.order_keys[0].clone(), limits]).await;
    let comparable = |step: Range<usize>| key::comparable(&both.slice(step.start, step.len()), ty);
    let both = sorted.job.context.column(ty, 2 * rows, comparable).await;
    let compare = comparator(&both);
    let place_of_key = |row: usize, limit: usize| match (both.is_valid(row), both.is_valid(limit)) {
        (true, true) if order.descending => compare(limit, row),
        (true, true) => compare(row, limit),
        (row_valid, limit_valid) if order.nulls_first => row_valid.cmp(&limit_valid),
        (row_valid, limit_valid) => limit_valid.cmp(&row_valid),
    };
    // The edge moves little from row to row, so each search starts where the last one ended.
    let mut edge = 0;
    Ok(sorted
        .map_places(|place| {
            let is_before = |row: u32| {
                let order = place_of_key(row as usize, rows + place.row as usize);
                order.is_lt() || is_end && order.is_eq()
            };
            edge = edge.max(place.partition.start);
            while edge > place.partition.start && !is_before(edge - 1) {
                edge -= 1;
            }
            while edge < place.partition.end && is_before(edge) {
                edge += 1;
            }
            edge
        })
        .await)
}

/// Compares two rows of a flat, comparable column.
pub fn comparator(values: &ArrayRef) -> Box<dyn Fn(usize, usize) -> Ordering + '_> {
    match column::integer_keys(values) {
        Some(integers) => Box::new(move |a, b| integers[a].cmp(&integers[b])),
        None => {
            let strings = Views::of(values);
            Box::new(move |a, b| strings.compare(a, &strings, b))
        }
    }
}
