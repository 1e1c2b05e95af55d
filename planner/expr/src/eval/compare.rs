//! Comparisons of two values of one type.

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;
use damson_types::views::Views;
use damson_types::{ArrayRef, Layout, Type, column, key, numeric, simd};

use super::{Operand, decimal};
use crate::Comparison;

/// Both operands are flat.
pub fn compare(
    comparison: Comparison,
    [left, right]: [&Operand; 2],
    types: [&Type; 2],
    rows: usize,
) -> ArrayRef {
    if left.constant && !right.constant {
        return compare(comparison.mirrored(), [right, left], [types[1], types[0]], rows);
    }
    let left = &Operand::column(left.to_column(rows));
    if right.is_null_constant() {
        return match (comparison, left.values.nulls()) {
            (Comparison::Same, Some(nulls)) => column::booleans(!nulls.inner(), None),
            (Comparison::Same, None) => column::booleans(BooleanBuffer::new_unset(rows), None),
            _ => column::nulls(&Type::Bool, rows),
        };
    }
    let nulls = NullBuffer::union(left.column_nulls(), right.column_nulls());
    let answers = match types[0].layout() {
        Layout::Decimal(_) | Layout::Numeric => numerics(comparison, left, right, nulls.as_ref()),
        _ => plain(comparison, &comparable(left, types[0]), &comparable(right, types[1])),
    };
    let (Comparison::Same, Some(both_valid)) = (comparison, &nulls) else {
        return column::booleans(answers, nulls);
    };
    let mut same = &answers & both_valid.inner();
    if let (Some(left), Some(right)) = (left.column_nulls(), right.column_nulls()) {
        same = &same | &!&(left.inner() | right.inner());
    }
    column::booleans(same, None)
}

fn comparable(operand: &Operand, ty: &Type) -> Operand {
    Operand { values: key::comparable(&operand.values, ty), constant: operand.constant }
}

fn plain(comparison: Comparison, left: &Operand, right: &Operand) -> BooleanBuffer {
    let rows = left.values.len();
    match (left.values.data_type(), right.values.data_type()) {
        (DataType::Int32, DataType::Int32) => {
            let [left_values, right_values] =
                [left, right].map(|side| side.values.as_primitive::<Int32Type>().values());
            ordered(comparison, left_values, right_values, right.constant)
        }
        (DataType::Boolean, _) => {
            let [left_values, right_values] = [left, right].map(|side| side.values.as_boolean().values());
            let order = |row| left_values.value(row).cmp(&right_values.value(right.position(row)));
            BooleanBuffer::collect_bool(rows, |row| comparison.holds(order(row)))
        }
        (DataType::Utf8View | DataType::BinaryView, _) => strings(comparison, left, right),
        _ => {
            let [left_values, right_values] = [left, right].map(|side| {
                column::integers(&side.values).expect("the remaining comparable layouts are integers")
            });
            ordered(comparison, &left_values, &right_values, right.constant)
        }
    }
}

/// Three loops serve all the comparisons: the rest are their negations.
fn ordered<T: Copy + Ord>(comparison: Comparison, left: &[T], right: &[T], constant: bool) -> BooleanBuffer {
    fn each<T: Copy>(left: &[T], right: &[T], constant: bool, test: impl Fn(T, T) -> bool) -> BooleanBuffer {
        match (constant, right.first()) {
            (true, Some(&right)) => simd::test(left, move |left| test(left, right)),
            _ => simd::test_pairs(left, right, test),
        }
    }
    match comparison {
        Comparison::Equal | Comparison::Same => each(left, right, constant, |a, b| a == b),
        Comparison::Less => each(left, right, constant, |a, b| a < b),
        Comparison::Greater => each(left, right, constant, |a, b| a > b),
        Comparison::NotEqual => !&ordered(Comparison::Equal, left, right, constant),
        Comparison::GreaterOrEqual => !&ordered(Comparison::Less, left, right, constant),
        Comparison::LessOrEqual => !&ordered(Comparison::Greater, left, right, constant),
    }
}

fn strings(comparison: Comparison, left: &Operand, right: &Operand) -> BooleanBuffer {
    let (left_views, right_views) = (Views::of(&left.values), Views::of(&right.values));
    let rows = left_views.len();
    match comparison {
        Comparison::NotEqual => !&strings(Comparison::Equal, left, right),
        Comparison::Equal | Comparison::Same if right.constant && Views::is_inline(right_views.views[0]) => {
            let wanted = right_views.views[0];
            simd::test(left_views.views, move |view| view == wanted)
        }
        Comparison::Equal | Comparison::Same => {
            BooleanBuffer::collect_bool(rows, |row| left_views.equals(row, &right_views, right.position(row)))
        }
        _ => BooleanBuffer::collect_bool(rows, |row| {
            comparison.holds(left_views.compare(row, &right_views, right.position(row)))
        }),
    }
}

fn numerics(
    comparison: Comparison,
    left: &Operand,
    right: &Operand,
    nulls: Option<&NullBuffer>,
) -> BooleanBuffer {
    if let Some((left_digits, right_digits, _)) = decimal::align_narrow(&left.values, &right.values) {
        return ordered(comparison, &left_digits, &right_digits, right.constant);
    }
    if let Some((left_digits, right_digits, _)) = decimal::align_wide(&left.values, &right.values) {
        return ordered(comparison, &left_digits, &right_digits, right.constant);
    }
    let (left_values, right_values) =
        (numeric::Reader::new(&left.values), numeric::Reader::new(&right.values));
    let constant = right.constant.then(|| right_values.get(0));
    BooleanBuffer::collect_bool(left.values.len(), |row| {
        let order = |right: &damson_types::Numeric| left_values.get(row).compare(right);
        nulls.is_none_or(|nulls| nulls.is_valid(row))
            && comparison.holds(constant.as_ref().map_or_else(|| order(&right_values.get(row)), order))
    })
}
