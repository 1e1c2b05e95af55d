//! `x IN (a, b, ...)`.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use damson_types::views::Views;
use damson_types::{ArrayRef, Layout, Type, column, key, rows, simd};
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
    /// `exprs` are the tested expression and then the list's. `list` has a column of one row for each of those.
    pub fn new(list: &[ArrayRef], exprs: &[Expr]) -> ValueSet {
        let typed = list.iter().zip(exprs[1..].iter().map(|expr| &expr.ty));
        if ValueSet::is_hashed(exprs) {
            return ValueSet::hashed(typed, &exprs[0].ty);
        }
        let few = typed.filter(|(value, _)| value.is_valid(0));
        let few = few.map(|(value, ty)| (Operand::constant(value.clone()), ty.clone()));
        let has_null = list.iter().any(|value| value.is_null(0));
        ValueSet { ty: exprs[0].ty.clone(), members: Members::Few(few.collect()), has_null }
    }

    /// The same, without a column for each item, if the list is long and holds only literals of one type.
    pub fn of_literals(exprs: &[Expr]) -> Option<ValueSet> {
        let ty = &exprs.get(1).filter(|_| ValueSet::is_hashed(exprs))?.ty;
        let values = exprs[1..].iter().map(|item| item.as_constant().filter(|_| item.ty == *ty).cloned());
        let list = rows::column(ty, &values.collect::<Option<Vec<_>>>()?);
        Some(ValueSet::hashed([(&list, ty)].into_iter(), &exprs[0].ty))
    }

    fn is_hashed(exprs: &[Expr]) -> bool {
        exprs.len() - 1 > MAX_COMPARED && exprs[0].ty.layout() != Layout::Bool
    }

    fn hashed<'a>(parts: impl Iterator<Item = (&'a ArrayRef, &'a Type)>, tested: &Type) -> ValueSet {
        let common =
            |ty: &Type| if matches!(ty, Type::Numeric(_)) { Type::Numeric(None) } else { ty.clone() };
        let (mut integers, mut strings, mut has_null) = (HashSet::default(), HashSet::default(), false);
        for (values, ty) in parts {
            let keys = key::comparable(values, &common(ty));
            let rows = (0..values.len()).filter(|row| values.is_valid(*row));
            has_null |= values.null_count() > 0;
            match column::integers(&keys) {
                Some(keys) => integers.extend(rows.map(|row| keys[row])),
                None => strings.extend(rows.map(|row| Box::from(Views::of(&keys).bytes(row)))),
            }
        }
        let members = match (integers.is_empty(), strings.is_empty()) {
            (true, true) => Members::Few(vec![]),
            (false, _) => Members::Integers(integers),
            (true, false) => Members::Strings(strings),
        };
        ValueSet { ty: common(tested), members, has_null }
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
