//! Functions of arrays. They work on the stored form, and decode only the elements that they must.

use std::collections::BTreeSet;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use damson_types::ids::ColumnId;
use damson_types::list::{self, Item, items};
use damson_types::text::compound;
use damson_types::{
    ArrayRef, Batch, ColumnBuilder, Layout, Result, SqlState, Type, Value, column, key, simd, text,
};
use futures::FutureExt;

use super::size::check_copies;
use super::strings::put;
use super::{Call, Function, Row, functions};
use crate::errors::{check_size, fail};
use crate::eval::{Detached, Program};
use crate::{Expr, assign, resolve};

/// `op ANY (array)` tests about this many elements at a time.
const TESTED_ELEMENTS: usize = 1 << 16;

pub const LIST: &[Function] = functions! {
    "array(...any) anyarray" [sees_nulls, internal] => Bytes(construct),
    "subscript(anyarray, ...int4) anyelement" [internal] => Any(|r, out| {
        out.push_item(subscript(r).unwrap_or(Item::NULL));
        Ok(())
    }),
    "with_element(anyarray, anyelement, ...int4) anyarray" [sees_nulls, internal] => Bytes(with_element),
    "slice(anyarray, ...int4) anyarray" [internal] => Bytes(|r, out| {
        if r.count() / 2 <= dimensions(r.bytes(0), element(r, 0)).len() {
            slice(r, r.bytes(0), 1, out);
        }
        Ok(())
    }),
    "any(any, anyarray, text) bool" [sees_nulls, internal, stable] => Column(|call| quantify(call, true)),
    "all(any, anyarray, text) bool" [sees_nulls, internal, stable] => Column(|call| quantify(call, false)),

    "cardinality(anyarray) int4" => Int(|r| Ok(match items(r.bytes(0)).next() {
        Some(first) if first.is_list() => dimensions(r.bytes(0), element(r, 0)).iter().product::<usize>() as i64,
        _ => items(r.bytes(0)).count() as i64,
    })),
    "array_length(anyarray, int4) int4" => Int(|r| r.or_null(length(r))),
    "array_lower(anyarray, int4) int4" => Int(|r| r.or_null(length(r).map(|_| lower_bound(r.ty(0))))),
    "array_upper(anyarray, int4) int4" => Int(|r| r.or_null(length(r).map(|length| lower_bound(r.ty(0)) + length - 1))),
    "array_ndims(anyarray) int4" => Int(|r| r.or_null(Some(dimensions(r.bytes(0), element(r, 0)).len() as i64).filter(|count| *count > 0))),
    "array_dims(anyarray) text" => Text(|r, out| {
        let first = lower_bound(r.ty(0));
        out.extend(dimensions(r.bytes(0), element(r, 0)).iter().map(|length| format!("[{first}:{}]", first + *length as i64 - 1)));
        if out.is_empty() { r.null() } else { Ok(()) }
    }),

    "array_append ||(anycompatiblearray, anycompatible) anycompatiblearray" [sees_nulls] => Bytes(|r, out| {
        out.extend_from_slice(flat(r, 0, SqlState::DATA_EXCEPTION)?);
        r.push_item(1, out);
        Ok(())
    }),
    "array_prepend ||(anycompatible, anycompatiblearray) anycompatiblearray" [sees_nulls] => Bytes(|r, out| {
        r.push_item(0, out);
        flat(r, 1, SqlState::DATA_EXCEPTION).map(|list| out.extend_from_slice(list))
    }),
    "array_cat ||(anycompatiblearray, anycompatiblearray) anycompatiblearray" [sees_nulls] => Bytes(concatenate),
    "array_remove(anycompatiblearray, anycompatible) anycompatiblearray" [sees_nulls] => Bytes(|r, out| {
        let sought = Sought::new(r, 1)?;
        items(flat(r, 0, SqlState::FEATURE_NOT_SUPPORTED)?).filter(|item| !sought.is(*item)).for_each(|item| out.extend_from_slice(item.bytes));
        if r.is_null(0) { r.null() } else { Ok(()) }
    }),
    "array_replace(anycompatiblearray, anycompatible, anycompatible) anycompatiblearray" [sees_nulls] => Bytes(|r, out| {
        if r.is_null(0) { r.null() } else { replace_all(r, out) }
    }),
    "array_position(anycompatiblearray, anycompatible) int4; array_position(anycompatiblearray, anycompatible, int4) int4" [sees_nulls] => Int(|r| {
        if r.count() > 2 && r.is_null(2) {
            return fail(SqlState::NULL_VALUE_NOT_ALLOWED, "initial position must not be null");
        }
        r.or_null(positions(r)?.find(|position| *position >= r.int_or(2, 0)))
    }),
    "array_positions(anycompatiblearray, anycompatible) int4[]" [sees_nulls] => Bytes(|r, out| {
        positions(r)?.for_each(|position| list::push_int(position, out));
        if r.is_null(0) { r.null() } else { Ok(()) }
    }),
    "trim_array(anyarray, int4) anyarray" => Bytes(|r, out| match (items(r.bytes(0)).count() as i64, r.int(1)) {
        (length, count) if (0..=length).contains(&count) => {
            items(r.bytes(0)).take((length - count) as usize).for_each(|item| out.extend_from_slice(item.bytes));
            Ok(())
        }
        (length, _) => fail(SqlState::ARRAY_SUBSCRIPT_ERROR, format!("number of elements to trim must be between 0 and {length}")),
    }),
    "array_fill(anyelement, int4[]) anyarray; array_fill(anyelement, int4[], int4[]) anyarray" [sees_nulls] => Bytes(fill),
    "array_to_string(anyarray, text) text" [prints] => Text(join),
    "array_to_string(anyarray, text, text) text" [sees_nulls, prints] => Text(|r, out| if r.is_null(0) || r.is_null(1) { r.null() } else { join(r, out) }),
    "@> arraycontains(anyarray, anyarray) bool" => Bool(|r| found(r, 1, 0).map(|(_, all)| all)),
    "<@ arraycontained(anyarray, anyarray) bool" => Bool(|r| found(r, 0, 1).map(|(_, all)| all)),
    "&& arrayoverlap(anyarray, anyarray) bool" => Bool(|r| found(r, 0, 1).map(|(any, _)| any)),
    "width_bucket(anycompatible, anycompatiblearray) int4" => Int(|r| {
        let (operand, bounds) = (r.value(0), list::decode(flat(r, 1, SqlState::ARRAY_SUBSCRIPT_ERROR)?));
        if bounds.iter().any(Value::is_null) {
            return fail(SqlState::NULL_VALUE_NOT_ALLOWED, "thresholds array must not contain NULLs");
        }
        Ok(bounds.partition_point(|bound| key::compare(bound, &operand, r.ty(0)).is_le()) as i64)
    }),
};

fn element<'a>(r: &Row<'a>, arg: usize) -> &'a Type {
    r.ty(arg).element().unwrap_or(r.ty(arg))
}

pub fn lower_bound(array: &Type) -> i64 {
    matches!(array, Type::Array(_)).into()
}

/// The length of each dimension. An empty array has none.
pub fn dimensions(mut list: &[u8], element: &Type) -> Vec<usize> {
    let mut lengths = Vec::new();
    while let Some(first) = items(list).next() {
        lengths.push(items(list).count());
        list = if first.is_list() && compound::nests(element) { first.payload } else { &[] };
    }
    lengths
}

/// The length of the dimension that the second argument names.
pub fn length(r: &Row) -> Option<i64> {
    match r.int(1) {
        1 => Some(items(r.bytes(0)).count() as i64).filter(|length| *length > 0),
        dimension => dimensions(r.bytes(0), element(r, 0))
            .get(usize::try_from(dimension - 1).ok()?)
            .map(|length| *length as i64),
    }
}

pub fn each_leaf<'a>(list: &'a [u8], nests: bool, visit: &mut dyn FnMut(Item<'a>)) {
    for item in items(list) {
        if nests && item.is_list() { each_leaf(item.payload, nests, visit) } else { visit(item) }
    }
}

/// Fails unless the array can be one slice of an array with a further dimension.
pub fn check_nestable(list: &[u8], element: &Type) -> Result<()> {
    compound::check_dimensions(dimensions(list, element).len().max(1) + 1, element)
}

/// The items of an array that must have at most one dimension. NULL has none.
pub(super) fn flat<'a>(r: &Row<'a>, arg: usize, state: SqlState) -> Result<&'a [u8]> {
    match items(r.bytes(arg)).next() {
        _ if r.is_null(arg) => Ok(&[]),
        Some(first) if first.is_list() && compound::nests(element(r, arg)) => {
            fail(state, "argument must be empty or one-dimensional array")
        }
        _ => Ok(r.bytes(arg)),
    }
}

fn construct(r: &Row, out: &mut Vec<u8>) -> Result<()> {
    if let Some(Type::Array(element)) = r.call.arg_types.first() {
        let shape = |arg: usize| if r.is_null(arg) { vec![] } else { dimensions(r.bytes(arg), element) };
        if (1..r.count()).any(|arg| shape(arg) != shape(0)) {
            let message = "multidimensional arrays must have array expressions with matching dimensions";
            return fail(SqlState::ARRAY_SUBSCRIPT_ERROR, message);
        }
        if shape(0).is_empty() {
            return Ok(());
        }
        check_nestable(r.bytes(0), element)?;
    }
    (0..r.count()).for_each(|arg| r.push_item(arg, out));
    Ok(())
}

fn subscript<'a>(r: &Row<'a>) -> Option<Item<'a>> {
    let (nests, mut list) = (compound::nests(element(r, 0)), r.bytes(0));
    for arg in 1..r.count() {
        let item = items(list).nth((r.int(arg) - lower_bound(r.ty(0))).try_into().ok()?)?;
        match (nests && item.is_list(), arg + 1 == r.count()) {
            (true, false) => list = item.payload,
            (false, true) => return Some(item),
            _ => return None,
        }
    }
    None
}

/// `arg` has the low bound for this dimension.
fn slice(r: &Row, list: &[u8], arg: usize, out: &mut Vec<u8>) {
    let numbered = (lower_bound(r.ty(0))..).zip(items(list));
    for (_, item) in numbered.filter(|(number, _)| (r.int(arg)..=r.int(arg + 1)).contains(number)) {
        if arg + 2 == r.count() {
            out.extend_from_slice(item.bytes);
            continue;
        }
        let mut inner = Vec::new();
        slice(r, item.payload, arg + 2, &mut inner);
        if !inner.is_empty() {
            list::push_list(&inner, out);
        }
    }
}

fn concatenate(r: &Row, out: &mut Vec<u8>) -> Result<()> {
    let [left, right] = [0, 1].map(|arg| if r.is_null(arg) { &[][..] } else { r.bytes(arg) });
    let is_flat = |list: &[u8]| items(list).next().is_none_or(|first| !first.is_list());
    let shape = |list| if is_flat(left) && is_flat(right) { vec![] } else { dimensions(list, element(r, 0)) };
    match (shape(left).as_slice(), shape(right).as_slice()) {
        ([], _) | (_, []) => [left, right].iter().for_each(|list| out.extend_from_slice(list)),
        ([_, a @ ..], [_, b @ ..]) if a == b => {
            [left, right].iter().for_each(|list| out.extend_from_slice(list))
        }
        ([_, a @ ..], b) if a == b => {
            out.extend_from_slice(left);
            list::push_list(right, out);
        }
        (a, [_, b @ ..]) if a == b => {
            list::push_list(left, out);
            out.extend_from_slice(right);
        }
        _ => return fail(SqlState::ARRAY_SUBSCRIPT_ERROR, "cannot concatenate incompatible arrays"),
    }
    if r.is_null(0) && r.is_null(1) { r.null() } else { Ok(()) }
}

fn check_equality(ty: &Type) -> Result<()> {
    if ty.is_ordered() {
        Ok(())
    } else {
        fail(SqlState::UNDEFINED_FUNCTION, format!("could not identify an equality operator for type {ty}"))
    }
}

/// Whether equal values of the type have the same stored form.
fn is_canonical(ty: &Type) -> bool {
    key::is_comparable(ty) && !matches!(ty.layout(), Layout::Decimal(_))
}

/// An element to look for. NULL finds NULL.
struct Sought<'a> {
    stored: Vec<u8>,
    ty: &'a Type,
}

impl<'a> Sought<'a> {
    fn new(r: &Row<'a>, arg: usize) -> Result<Sought<'a>> {
        let mut stored = Vec::new();
        r.push_item(arg, &mut stored);
        check_equality(r.ty(arg)).map(|()| Sought { stored, ty: r.ty(arg) })
    }

    fn is(&self, item: Item) -> bool {
        let equals = |sought: Item| key::compare(&sought.value(), &item.value(), self.ty).is_eq();
        item.bytes == self.stored || !is_canonical(self.ty) && items(&self.stored).any(equals)
    }
}

fn positions<'a>(r: &Row<'a>) -> Result<impl Iterator<Item = i64> + use<'a>> {
    let (sought, list) = (Sought::new(r, 1)?, flat(r, 0, SqlState::FEATURE_NOT_SUPPORTED)?);
    Ok((1..).zip(items(list)).filter(move |(_, item)| sought.is(*item)).map(|(position, _)| position))
}

fn count_leaves(r: &Row, test: impl Fn(Item) -> bool) -> usize {
    let mut count = 0;
    each_leaf(r.bytes(0), compound::nests(element(r, 0)), &mut |item| count += usize::from(test(item)));
    count
}

fn replace_all(r: &Row, out: &mut Vec<u8>) -> Result<()> {
    let sought = Sought::new(r, 1)?;
    check_copies(r.string_bytes(2), r.bytes(0).len(), || count_leaves(r, |item| sought.is(item)))?;
    replace(r, r.bytes(0), &sought, out)
}

fn replace(r: &Row, list: &[u8], sought: &Sought, out: &mut Vec<u8>) -> Result<()> {
    for item in items(list) {
        if item.is_list() && compound::nests(sought.ty) {
            let mut inner = Vec::new();
            replace(r, item.payload, sought, &mut inner)?;
            list::push_list(&inner, out);
        } else if sought.is(item) {
            r.push_item(2, out);
        } else {
            out.extend_from_slice(item.bytes);
        }
        check_size(out.len())?;
    }
    Ok(())
}

fn with_element(r: &Row, out: &mut Vec<u8>) -> Result<()> {
    let subscripts =
        (2..r.count()).map(|arg| if r.is_null(arg) { Err(assign::null_subscript()) } else { Ok(r.int(arg)) });
    let mut array = r.value(0);
    *assign::element(&mut array, &subscripts.collect::<Result<Vec<_>>>()?, element(r, 0))? = r.value(1);
    list::encode(assign::at_least(&mut array, 0), out);
    Ok(())
}

fn fill(r: &Row, out: &mut Vec<u8>) -> Result<()> {
    let lengths = list::decode(flat(r, 1, SqlState::ARRAY_SUBSCRIPT_ERROR)?);
    compound::check_dimensions(lengths.len(), r.ty(0))?;
    if r.count() > 2
        && list::decode(flat(r, 2, SqlState::ARRAY_SUBSCRIPT_ERROR)?) != vec![Value::Int(1); lengths.len()]
    {
        return Err(compound::other_lower_bound());
    }
    let counts =
        lengths.iter().map(|length| if let Value::Int(length @ 0..) = length { *length as usize } else { 0 });
    compound::check_elements(counts.fold(1, usize::saturating_mul))?;
    let mut item = Vec::new();
    r.push_item(0, &mut item);
    for length in lengths.iter().rev() {
        let Value::Int(length) = length else {
            return fail(SqlState::NULL_VALUE_NOT_ALLOWED, "dimension values cannot be null");
        };
        compound::check_elements(*length as usize)?;
        check_size(item.len().saturating_mul(*length as usize))?;
        *out = item.repeat(*length as usize);
        item.clear();
        if !out.is_empty() {
            list::push_list(out, &mut item);
        }
    }
    if r.is_null(1) {
        fail(SqlState::NULL_VALUE_NOT_ALLOWED, "dimension array cannot be null")
    } else {
        Ok(())
    }
}

fn join(r: &Row, out: &mut String) -> Result<()> {
    let (ty, null) = (element(r, 0), (r.count() > 2 && !r.is_null(2)).then(|| r.text(2)));
    let separators = || count_leaves(r, |item| null.is_some() || !item.is_null()).saturating_sub(1);
    check_copies(r.string_bytes(1), r.bytes(0).len(), separators)?;
    check_copies(null.map_or(0, str::len), r.bytes(0).len(), || count_leaves(r, |item| item.is_null()))?;
    let (mut separator, mut outcome) = ("", Ok(()));
    each_leaf(r.bytes(0), compound::nests(ty), &mut |item| {
        if outcome.is_ok() && (null.is_some() || !item.is_null()) {
            out.push_str(std::mem::replace(&mut separator, r.text(1)));
            outcome = check_size(out.len()).and(match item.as_text() {
                Some(text) if !matches!(ty, Type::Char(_)) => put(text, out),
                _ if item.is_null() => put(null.unwrap_or_default(), out),
                _ => put(&text::format(&item.value(), ty, &r.context), out),
            });
        }
    });
    outcome
}

/// Whether any, and whether all, of one array's elements are in another. NULL is in none.
fn found(r: &Row, sought: usize, within: usize) -> Result<(bool, bool)> {
    let (bare, mut any, mut all) = (element(r, 0).bare(), false, true);
    let ty = if element(r, 0) == element(r, 1) { element(r, 0) } else { &bare };
    let (nests, mut note) = (compound::nests(ty), |is_in: bool| (any, all) = (any || is_in, all && is_in));
    check_equality(ty)?;
    if is_canonical(ty) && r.bytes(sought).len().min(r.bytes(within).len()) <= 256 {
        each_leaf(r.bytes(sought), nests, &mut |item| {
            let mut is_in = false;
            each_leaf(r.bytes(within), nests, &mut |other| is_in |= other.bytes == item.bytes);
            note(is_in && !item.is_null());
        });
    } else {
        let mut keys = BTreeSet::new();
        each_leaf(r.bytes(within), nests, &mut |item| keys.extend([key::bytes(&item.value(), ty)]));
        each_leaf(r.bytes(sought), nests, &mut |item| {
            note(!item.is_null() && keys.contains(&key::bytes(&item.value(), ty)))
        });
    }
    Ok((any, all))
}

/// The operator, applied to two columns.
pub fn element_test(operator: &str, left: &Type, element: &Type) -> Result<Expr> {
    resolve::operator(
        operator,
        vec![Expr::column(ColumnId(0), left.clone()), Expr::column(ColumnId(1), element.clone())],
    )
}

/// `decisive` is the answer for one element that settles the answer for its row.
fn quantify(call: &Call, decisive: bool) -> Result<ArrayRef> {
    let (left, arrays, ty) =
        (call.column(0), call.column(1), call.arg_types[1].element().unwrap_or(&Type::Unknown));
    let test = element_test(call.args[2].values.as_string_view().value(0), &call.arg_types[0], ty)?;
    let session = Detached { settings: call.settings, parameters: &[] };
    let program = Program::new([&test], &[ColumnId(0), ColumnId(1)], &session)?;
    let mut answers: Vec<Option<bool>> =
        (0..call.rows).map(|row| arrays.is_valid(row).then_some(!decisive)).collect();
    let (mut elements, mut owners) = (ColumnBuilder::new(ty, &text::Context::default(), 0), Vec::new());
    for (row, array) in arrays.as_binary_view().iter().enumerate() {
        each_leaf(array.unwrap_or_default(), compound::nests(ty), &mut |item| elements.push_item(item));
        owners.resize(elements.rows(), row as u32);
        if owners.len() < TESTED_ELEMENTS && row + 1 < call.rows {
            continue;
        }
        let pairs = Batch::new(vec![column::take(&left, &owners), elements.finish()], owners.len());
        let results = program.columns(&pairs).now_or_never().expect("only a session call can wait")?;
        for (owner, result) in owners.drain(..).zip(results[0].as_boolean()) {
            if result != Some(!decisive) && answers[owner as usize] != Some(decisive) {
                answers[owner as usize] = result;
            }
        }
    }
    let valid = simd::test(&answers, |answer| answer.is_some());
    Ok(column::booleans(simd::test(&answers, |answer| answer == Some(true)), Some(valid.into())))
}
