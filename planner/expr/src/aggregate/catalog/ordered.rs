//! Ordered-set aggregates. Most keep their rows, and select from each group without sorting it where they can.

use std::cmp::Reverse;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use damson_types::views::Views;
use damson_types::{ArrayRef, Result, SqlState, Type, Value, column, key, rows};
use foldhash::HashMap;

use super::Parts;
use crate::aggregate::{Accumulator, AggregateCall, AggregateFunction, Groups};
use crate::errors::fail;
use crate::function::time::arithmetic::{combine, scale};
use crate::resolve::{self, operator};
use crate::{CastKind, Expr, ExprKind, Settings, SortKey};

/// A key that sorts as the value does, and the value's row.
type Entry<Key> = (Key, u32);

#[derive(Clone, Copy)]
enum Pick {
    Continuous,
    Discrete,
    Mode,
}

/// What is wanted of each group's values.
struct Request {
    pick: Pick,
    descending: bool,
    /// The type of the argument that gives the fraction, or fractions, if there is one.
    fraction_type: Option<Type>,
    result: Type,
    fractions: Vec<Option<Value>>,
}

/// For values of any type.
struct Selector {
    request: Request,
    input: Type,
    /// The values that are not NULL, and the group of each.
    pieces: Vec<ArrayRef>,
    groups: Vec<u32>,
    bytes: usize,
}

/// For percentiles of integers and doubles, which can be read back from their keys.
struct NumberSelector {
    request: Request,
    is_float: bool,
    /// By group.
    keys: Vec<Vec<i64>>,
    rows: usize,
}

fn selector(call: &AggregateCall, pick: Pick) -> Box<dyn Accumulator> {
    let request = Request {
        pick,
        descending: is_descending(call),
        fraction_type: call.args.get(1).map(|arg| arg.ty.clone()).filter(|ty| *ty != Type::Bool),
        result: call.ty.clone(),
        fractions: vec![],
    };
    let input = call.args[0].ty.clone();
    let is_float = input == Type::Float8;
    if (is_float || input.is_integer()) && !matches!(pick, Pick::Mode) {
        return Box::new(NumberSelector { request, is_float, keys: vec![], rows: 0 });
    }
    Box::new(Selector { request, input, pieces: vec![], groups: vec![], bytes: 0 })
}

pub fn continuous(call: &AggregateCall, _: &Settings) -> Box<dyn Accumulator> {
    selector(call, Pick::Continuous)
}

pub fn discrete(call: &AggregateCall, _: &Settings) -> Box<dyn Accumulator> {
    selector(call, Pick::Discrete)
}

pub fn mode(call: &AggregateCall, _: &Settings) -> Box<dyn Accumulator> {
    match call.ty {
        Type::Int2 | Type::Int4 | Type::Int8 => Box::new(Tally {
            descending: is_descending(call),
            ty: call.ty.clone(),
            counts: HashMap::default(),
        }),
        _ => selector(call, Pick::Mode),
    }
}

fn is_descending(call: &AggregateCall) -> bool {
    call.args.len() > 1 && call.args.last() == Some(&Expr::boolean(true))
}

/// The mode of integers, which needs no rows: only how often each group has had each value.
struct Tally {
    descending: bool,
    ty: Type,
    counts: HashMap<(usize, i64), u64>,
}

impl Accumulator for Tally {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, _: usize) -> Result<()> {
        let (values, nulls) = (column::integers(&args[0]).unwrap_or_default(), args[0].nulls());
        for (row, value) in values.iter().enumerate().take(groups.rows()) {
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                *self.counts.entry((groups.of(row), *value)).or_default() += 1;
            }
        }
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        let mut best = vec![None; group_count];
        for (&(group, value), &count) in &self.counts {
            // Of those that tie, the first in the order wins.
            best[group] = best[group].max(Some((count, if self.descending { value } else { !value }, value)));
        }
        let modes: Vec<_> =
            best.iter().map(|best| best.map_or(Value::Null, |best| Value::Int(best.2))).collect();
        Ok(rows::column(&self.ty, &modes))
    }

    fn memory_bytes(&self) -> usize {
        self.counts.capacity() * size_of::<((usize, i64), u64)>()
    }
}

/// Turns the bits of a double into an integer that sorts as it does, and back.
fn flip_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

impl Accumulator for NumberSelector {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.request.note_fractions(args, groups, group_count);
        self.keys.resize(group_count, vec![]);
        let of_float =
            |value: &f64| flip_negative(if value.is_nan() { f64::NAN } else { *value }.to_bits() as i64);
        let keys = match self.is_float {
            true => args[0].as_primitive::<Float64Type>().values().iter().map(of_float).collect(),
            false => column::integers(&args[0]).unwrap_or_default(),
        };
        let (order, nulls) = (self.request.order(), args[0].nulls());
        let keys = keys.iter().map(|key| key ^ order).take(groups.rows());
        match (&mut self.keys[..], nulls) {
            ([only], None) => only.extend(keys),
            (all, _) => keys
                .enumerate()
                .filter(|(row, _)| nulls.is_none_or(|nulls| nulls.is_valid(*row)))
                .for_each(|(row, key)| all[groups.of(row)].push(key)),
        }
        self.rows += groups.rows();
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        self.keys.resize(group_count, vec![]);
        let (order, is_float) = (self.request.order(), self.is_float);
        let value = |key: i64| match is_float {
            true => Value::Float(f64::from_bits(flip_negative(key ^ order) as u64)),
            false => Value::Int(key ^ order),
        };
        let select = |(group, keys): (usize, &mut Vec<i64>)| self.request.percentile(group, keys, &value);
        let results = self.keys.iter_mut().enumerate().map(select).collect::<Result<Vec<_>>>()?;
        Ok(rows::column(&self.request.result, &results))
    }

    fn memory_bytes(&self) -> usize {
        // A vector has room for four keys at first, and then for up to twice as many as it holds.
        let for_each_group = size_of::<Vec<i64>>() + size_of::<Option<Value>>() + 4 * size_of::<i64>();
        2 * self.rows * size_of::<i64>() + self.keys.len() * for_each_group
    }
}

impl Accumulator for Selector {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.request.note_fractions(args, groups, group_count);
        let present = args[0]
            .nulls()
            .map_or_else(|| (0..groups.rows() as u32).collect(), |nulls| column::set_rows(nulls.inner()));
        self.groups.extend(present.iter().map(|row| groups.of(*row as usize) as u32));
        if self.groups.len() > u32::MAX as usize {
            return fail(SqlState::PROGRAM_LIMIT_EXCEEDED, "an ordered-set aggregate has too many rows");
        }
        let piece = column::compact(&column::take(&args[0], &present));
        self.bytes += column::bytes(&piece) + present.len() * size_of::<Entry<&[u8]>>();
        self.pieces.push(piece);
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        let values = column::concat(&self.input, &self.pieces);
        self.pieces = vec![values.clone()];
        let (keys, order) = (column::flatten(&key::comparable(&values, &self.input)), self.request.order());
        let results = match column::integer_keys(&keys) {
            Some(integers) => self.pick_each(&values, group_count, |row| integers[row] ^ order),
            None => {
                let strings = Views::of(&keys);
                match self.request.descending {
                    true => self.pick_each(&values, group_count, |row| Reverse(strings.bytes(row))),
                    false => self.pick_each(&values, group_count, |row| strings.bytes(row)),
                }
            }
        }?;
        Ok(rows::column(&self.request.result, &results))
    }

    fn memory_bytes(&self) -> usize {
        self.bytes + size_of_val(self.request.fractions.as_slice())
    }
}

impl Selector {
    /// The result of each group. A row's `key` sorts in the order that was asked for.
    fn pick_each<Key: Ord + Copy + Default>(
        &self,
        values: &ArrayRef,
        group_count: usize,
        key: impl Fn(usize) -> Key,
    ) -> Result<Vec<Value>> {
        let mut places = vec![0; group_count];
        self.groups.iter().for_each(|group| places[*group as usize] += 1);
        places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        let mut entries = vec![Entry::<Key>::default(); self.groups.len()];
        for (row, group) in self.groups.iter().enumerate() {
            entries[places[*group as usize]] = (key(row), row as u32);
            places[*group as usize] += 1;
        }
        let (value, mut start) = (|entry: Entry<Key>| rows::get(values, &self.input, entry.1 as usize), 0);
        let pick = |(group, end): (usize, usize)| {
            let entries = &mut entries[std::mem::replace(&mut start, end)..end];
            match self.request.pick {
                Pick::Mode => Ok(commonest(entries).copied().map_or(Value::Null, value)),
                _ => self.request.percentile(group, entries, &value),
            }
        };
        places.into_iter().enumerate().map(pick).collect()
    }
}

impl Request {
    /// Keys are XORed with this, so that they ascend in the order that was asked for.
    fn order(&self) -> i64 {
        if self.descending { !0 } else { 0 }
    }

    fn note_fractions(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) {
        self.fractions.resize(group_count, None);
        let Some(ty) = &self.fraction_type else { return };
        for row in 0..if group_count == 1 { groups.rows().min(1) } else { groups.rows() } {
            self.fractions[groups.of(row)].get_or_insert_with(|| rows::get(&args[1], ty, row));
        }
    }

    fn percentile<E: Ord + Copy>(
        &self,
        group: usize,
        entries: &mut [E],
        value: &dyn Fn(E) -> Value,
    ) -> Result<Value> {
        let given = self.fractions.get(group).and_then(Option::as_ref);
        self.select(entries, given.unwrap_or(&Value::Float(0.5)), value)
    }

    fn select<E: Ord + Copy>(
        &self,
        entries: &mut [E],
        fraction: &Value,
        value: &dyn Fn(E) -> Value,
    ) -> Result<Value> {
        let fraction = match fraction {
            Value::Float(fraction) if !(0.0..=1.0).contains(fraction) => {
                return fail(
                    SqlState::NUMERIC_VALUE_OUT_OF_RANGE,
                    format!("percentile value {fraction} is not between 0 and 1"),
                );
            }
            _ if entries.is_empty() => return Ok(Value::Null),
            Value::Float(fraction) => *fraction,
            Value::List(fractions) => {
                return fractions
                    .iter()
                    .map(|fraction| self.select(entries, fraction, value))
                    .collect::<Result<_>>()
                    .map(Value::List);
            }
            _ => return Ok(Value::Null),
        };
        let count = entries.len() as f64;
        let place = match self.pick {
            Pick::Continuous => fraction * (count - 1.0),
            _ => (fraction * count).ceil().max(1.0) - 1.0,
        };
        let (_, low, above) = entries.select_nth_unstable(place as usize);
        match Some(above).filter(|_| place.fract() > 0.0).and_then(|above| above.iter().min()) {
            Some(high) => interpolate(value(*low), value(*high), place.fract()),
            None => Ok(value(*low)),
        }
    }
}

/// An entry with the first of the keys that occur most often.
fn commonest<Key: Ord + Copy>(entries: &mut [Entry<Key>]) -> Option<&Entry<Key>> {
    entries.sort_unstable_by_key(|entry| entry.0);
    entries.chunk_by(|a, b| a.0 == b.0).rev().max_by_key(|run| run.len())?.first()
}

fn interpolate(low: Value, high: Value, share: f64) -> Result<Value> {
    Ok(match (low, high) {
        (Value::Float(low), Value::Float(high)) => Value::Float(low + share * (high - low)),
        (Value::Interval(low), Value::Interval(high)) => {
            Value::Interval(combine(scale(combine(high, low, -1)?, |field| field * share)?, low, 1)?)
        }
        (Value::Int(low), Value::Int(high)) => {
            match high.checked_sub(low).filter(|_| high != i64::MAX && low != i64::MIN) {
                Some(distance) => Value::Int(low + (distance as f64 * share).round() as i64),
                None => Value::Int(if high == i64::MAX { high } else { low }),
            }
        }
        (low, _) => low,
    })
}

/// For `rank(direct) WITHIN GROUP (ORDER BY order)` and its kin: the row's keys if it sorts before the hypothetical
/// row, or for `cume_dist` not after it, and otherwise NULL.
pub fn rows_before(name: &str, direct: Vec<Expr>, order: Vec<SortKey>) -> Result<Expr> {
    if direct.len() != order.len() {
        return fail(
            SqlState::UNDEFINED_FUNCTION,
            format!("{name} needs one direct argument for each ordering column"),
        );
    }
    let keys = resolve::row(order.iter().map(|key| (String::new(), key.expr.clone())).collect())?;
    let mut before = Expr::boolean(name == "cume_dist");
    for (given, key) in direct.into_iter().zip(order).rev() {
        let less = operator(if key.descending { ">" } else { "<" }, vec![key.expr, given])?;
        let (own, given) = (less.args[0].clone(), less.args[1].clone());
        let (null, other) = if key.nulls_first { (&own, &given) } else { (&given, &own) };
        let by_nulls = Expr::all([null.clone().null_test(), other.clone().null_test().negated()]);
        before =
            Expr::any([less, by_nulls, Expr::all([own.compare(crate::Comparison::Same, given), before])]);
    }
    let ty = keys.ty.clone();
    Ok(Expr::new(ExprKind::Case, vec![before, keys, Expr::null(ty.clone())], ty))
}

pub(super) fn hypothetical(parts: &mut Parts) -> Expr {
    let (name, ty) = (parts.whole.name(), parts.whole.ty.clone());
    let counted = AggregateCall {
        function: AggregateFunction::Count,
        distinct: name == "dense_rank",
        ty: Type::Int8,
        ..parts.whole.clone()
    };
    let before = parts.add(counted).cast(ty.clone(), CastKind::Implicit);
    let mut all = || parts.basic(AggregateFunction::Count, vec![], Type::Int8);
    let plus_one = |count: Expr| operator("+", vec![count, Expr::bigint(1)]);
    let result = match name {
        "percent_rank" => resolve::function("greatest", vec![all(), Expr::bigint(1)])
            .and_then(|all| operator("/", vec![before, all])),
        "cume_dist" => plus_one(all()).and_then(|all| operator("/", vec![plus_one(before)?, all])),
        _ => plus_one(before),
    };
    result.expect("numbers can be added and divided")
}
