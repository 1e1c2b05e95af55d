//! Functions of ranges.
//!
//! Equal bounds may print differently, as 1.0 and 1.00 do. The operands of `min` and `max` are in the order that keeps
//! the one that PostgreSQL keeps.

use damson_types::range::{Cut, Range};
use damson_types::{ColumnBuilder, Result, SqlState, Value, list};

use super::{Function, Row, functions};
use crate::errors::fail;

pub const LIST: &[Function] = functions! {
    "int4range(int4, int4, text = '[)') int4range; int8range(int8, int8, text = '[)') int8range; \
     numrange(numeric, numeric, text = '[)') numrange; daterange(date, date, text = '[)') daterange; \
     tsrange(timestamp, timestamp, text = '[)') tsrange; tstzrange(timestamptz, timestamptz, text = '[)') tstzrange" [sees_nulls] => Any(construct),
    "lower(int4range) int4; lower(int8range) int8; lower(numrange) numeric; \
     lower(daterange) date; lower(tsrange) timestamp; lower(tstzrange) timestamptz" => Any(|r, out| put_bound(r, 0, out)),
    "upper(int4range) int4; upper(int8range) int8; upper(numrange) numeric; \
     upper(daterange) date; upper(tsrange) timestamp; upper(tstzrange) timestamptz" => Any(|r, out| put_bound(r, 1, out)),
    "isempty($) bool for int4range int8range numrange daterange tsrange tstzrange" => Bool(|r| Ok(arg(r, 0).is_none())),
    "lower_inc($) bool for int4range int8range numrange daterange tsrange tstzrange" => Bool(|r| Ok(arg(r, 0).is_some_and(|a| a.bounds()[0].1))),
    "upper_inc($) bool for int4range int8range numrange daterange tsrange tstzrange" => Bool(|r| Ok(arg(r, 0).is_some_and(|a| a.bounds()[1].1))),
    "lower_inf($) bool for int4range int8range numrange daterange tsrange tstzrange" => Bool(|r| Ok(arg(r, 0).is_some_and(|a| a.lower == Cut::Start))),
    "upper_inf($) bool for int4range int8range numrange daterange tsrange tstzrange" => Bool(|r| Ok(arg(r, 0).is_some_and(|a| a.upper == Cut::End))),

    "@>($, $) bool for int4range int8range numrange daterange tsrange tstzrange; \
     @>(int4range, int4) bool; @>(int8range, int8) bool; @>(numrange, numeric) bool; \
     @>(daterange, date) bool; @>(tsrange, timestamp) bool; @>(tstzrange, timestamptz) bool" => Bool(|r| Ok(contains(r, 0, 1))),
    "<@($, $) bool for int4range int8range numrange daterange tsrange tstzrange; \
     <@(int4, int4range) bool; <@(int8, int8range) bool; <@(numeric, numrange) bool; \
     <@(date, daterange) bool; <@(timestamp, tsrange) bool; <@(timestamptz, tstzrange) bool" => Bool(|r| Ok(contains(r, 1, 0))),
    "&&($, $) bool for int4range int8range numrange daterange tsrange tstzrange" => Bool(|r| test(r, |a, b| a.lower < b.upper && b.lower < a.upper)),
    "<<($, $) bool for int4range int8range numrange daterange tsrange tstzrange" => Bool(|r| test(r, |a, b| a.upper <= b.lower)),
    ">>($, $) bool for int4range int8range numrange daterange tsrange tstzrange" => Bool(|r| test(r, |a, b| b.upper <= a.lower)),
    "&<($, $) bool for int4range int8range numrange daterange tsrange tstzrange" => Bool(|r| test(r, |a, b| a.upper <= b.upper)),
    "&>($, $) bool for int4range int8range numrange daterange tsrange tstzrange" => Bool(|r| test(r, |a, b| a.lower >= b.lower)),
    "-|-($, $) bool for int4range int8range numrange daterange tsrange tstzrange" => Bool(|r| test(r, |a, b| a.upper == b.lower || b.upper == a.lower)),

    "*($, $) $ for int4range int8range numrange daterange tsrange tstzrange" => Any(|r, out| {
        put(arg(r, 0).zip(arg(r, 1)).and_then(|(a, b)| Range::between(b.lower.max(a.lower), a.upper.min(b.upper))), out)
    }),
    "range_merge($, $) $ for int4range int8range numrange daterange tsrange tstzrange" => Any(|r, out| put(merged(r), out)),
    "+($, $) $ for int4range int8range numrange daterange tsrange tstzrange" => Any(|r, out| {
        if test(r, |a, b| a.upper < b.lower || b.upper < a.lower)? { not_contiguous("union") } else { put(merged(r), out) }
    }),
    "-($, $) $ for int4range int8range numrange daterange tsrange tstzrange" => Any(difference),
};

/// A lone value is the range of just that.
fn arg(r: &Row, place: usize) -> Option<Range> {
    match r.ty(place).subtype() {
        Some(_) => Range::decode(&list::decode(r.bytes(place))),
        None => Some(Range { lower: Cut::Before(r.value(place)), upper: Cut::After(r.value(place)) }),
    }
}

fn put(range: Option<Range>, out: &mut ColumnBuilder) -> Result<()> {
    out.push(&Range::encode(range));
    Ok(())
}

fn put_bound(r: &Row, side: usize, out: &mut ColumnBuilder) -> Result<()> {
    out.push(&arg(r, 0).map_or(Value::Null, |range| range.bounds()[side].0.clone()));
    Ok(())
}

fn construct(r: &Row, out: &mut ColumnBuilder) -> Result<()> {
    if r.is_null(2) {
        return fail(SqlState::DATA_EXCEPTION, "range constructor flags argument must not be null");
    }
    let &[open @ (b'[' | b'('), close @ (b']' | b')')] = r.bytes(2) else {
        return fail(SqlState::SYNTAX_ERROR, "invalid range bound flags");
    };
    put(Range::of_bounds([(r.value(0), open == b'['), (r.value(1), close == b']')], r.ty(0))?, out)
}

/// False if either range is empty.
fn test(r: &Row, holds: fn(Range, Range) -> bool) -> Result<bool> {
    Ok(arg(r, 0).zip(arg(r, 1)).is_some_and(|(a, b)| holds(a, b)))
}

fn contains(r: &Row, outer: usize, inner: usize) -> bool {
    let holds = |inner: Range| {
        arg(r, outer).is_some_and(|outer| outer.lower <= inner.lower && inner.upper <= outer.upper)
    };
    arg(r, inner).is_none_or(holds)
}

fn merged(r: &Row) -> Option<Range> {
    let both = arg(r, 0).into_iter().chain(arg(r, 1));
    both.reduce(|a, b| Range { lower: b.lower.min(a.lower), upper: a.upper.max(b.upper) })
}

fn difference(r: &Row, out: &mut ColumnBuilder) -> Result<()> {
    let Some((whole, taken)) = arg(r, 0).zip(arg(r, 1)) else { return put(arg(r, 0), out) };
    let before = Range::between(whole.lower.clone(), whole.upper.clone().min(taken.lower));
    match (before, Range::between(taken.upper.max(whole.lower), whole.upper)) {
        (Some(_), Some(_)) => not_contiguous("difference"),
        (before, after) => put(before.or(after), out),
    }
}

fn not_contiguous(operation: &str) -> Result<()> {
    fail(SqlState::DATA_EXCEPTION, format!("result of range {operation} would not be contiguous"))
}
