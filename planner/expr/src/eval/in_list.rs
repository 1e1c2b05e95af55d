//! `x IN (a, b, ...)`.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use damson_types::views::Views;
use damson_types::{ArrayRef, Layout, Type, column, key, simd};
use foldhash::HashSet;

use super::{Operand, compare};
use crate::{Comparison, Expr};

/// Up to this many values, comparing with each in turn beats hashing.
const MAX_COMPARED: usize = 8;

/// A constant list.
pub struct ValueSet {
    /// The type as which tested values are made comparable.
    ty: Type,
    members: Members,
    has_null: bool,
}

enum Members {
    Few(Vec<(Operand, Type)>),
    Integers(HashSet<i64>),
    Strings(HashSet<Box<[u8]>>),
}

impl ValueSet {
    /// `exprs` are the tested expression and then the list's.
    pub fn new(list: &[ArrayRef], exprs: &[Expr]) -> ValueSet {
        let has_null = list.iter().any(|value| value.is_null(0));
        let typed = list.iter().zip(&exprs[1..]).filter(|(value, _)| value.is_valid(0));
        let common =
            |ty: &Type| if matches!(ty, Type::Numeric(_)) { Type::Numeric(None) } else { ty.clone() };
        if list.len() <= MAX_COMPARED || exprs[0].ty.layout() == Layout::Bool {
            let few = typed.map(|(value, expr)| (Operand::constant(value.clone()), expr.ty.clone()));
            return ValueSet { ty: exprs[0].ty.clone(), members: Members::Few(few.collect()), has_null };
        }
        let keys: Vec<ArrayRef> =
            typed.map(|(value, expr)| key::comparable(value, &common(&expr.ty))).collect();
        let members = match keys.iter().map(|key| Some(column::integers(key)?[0])).collect() {
            _ if keys.is_empty() => Members::Few(vec![]),
            Some(integers) => Members::Integers(integers),
            None => Members::Strings(keys.iter().map(|key| Views::of(key).bytes(0).into()).collect()),
        };
        ValueSet { ty: common(&exprs[0].ty), members, has_null }
    }

    pub fn test(&self, values: &ArrayRef) -> ArrayRef {
        let rows = values.len();
        let found = match &self.members {
            Members::Few(members) => {
                let tested = Operand::column(values.clone());
                members.iter().fold(BooleanBuffer::new_unset(rows), |found, (member, ty)| {
                    &found
                        | compare(Comparison::Equal, [&tested, member], [&self.ty, ty], rows)
                            .as_boolean()
                            .values()
                })
            }
            Members::Integers(members) => {
                let keys = key::comparable(values, &self.ty);
                simd::test(&column::integers(&keys).expect("the list has the same type"), |key| {
                    members.contains(&key)
                })
            }
            Members::Strings(members) => {
                let keys = key::comparable(values, &self.ty);
                let keys = Views::of(&keys);
                BooleanBuffer::collect_bool(rows, |row| members.contains(keys.bytes(row)))
            }
        };
        let unless_found = self.has_null.then(|| NullBuffer::new(found.clone()));
        column::booleans(found, NullBuffer::union(values.nulls(), unless_found.as_ref()))
    }
}

/// For a list that is not constant.
pub fn test_each(args: &[Operand], types: &[Type], rows: usize) -> ArrayRef {
    let (mut found, mut known) = (BooleanBuffer::new_unset(rows), None);
    for (member, ty) in args.iter().zip(types).skip(1) {
        let equal = compare(Comparison::Equal, [&args[0], member], [&types[0], ty], rows);
        found = &found | &column::true_rows(&equal);
        known = NullBuffer::union(known.as_ref(), equal.nulls());
    }
    let nulls = known.map(|known| NullBuffer::new(known.inner() | &found));
    column::booleans(found, nulls)
}
