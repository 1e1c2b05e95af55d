//! Equal values may differ in form, as 1.0 does from 1.00, or a month from 30 days. One of them can stand for the
//! others in a comparison, but not in a cast or a sum.

use damson_expr::{Expr, ExprKind};
use damson_types::ids::ColumnId;
use damson_types::{Subtype, Type};

fn has_forms(ty: &Type) -> bool {
    match ty {
        Type::Float4 | Type::Float8 | Type::Numeric(None) | Type::Range(Subtype::Numeric) => true,
        Type::Interval | Type::Char(None) | Type::Jsonb | Type::Record(_) => true,
        Type::Array(element) => has_forms(element),
        _ => false,
    }
}

/// The columns whose form may show in the expression's result.
pub fn shown_by(expr: &Expr) -> impl Iterator<Item = ColumnId> {
    let only_compares =
        |part: &&Expr| matches!(part.kind, ExprKind::Compare(_) | ExprKind::InList | ExprKind::IsNull);
    let operands = expr.walk().filter(move |part| !only_compares(part)).flat_map(|part| &part.args);
    operands.chain([expr]).filter(|read| has_forms(&read.ty)).filter_map(Expr::as_column)
}

/// The keys by which the rows of an input can be merged before some keys and conditions are computed: those of its
/// columns that they read. `None` if they could tell the merged rows apart.
pub fn merging_keys<'a>(
    readers: impl Iterator<Item = &'a Expr>,
    is_of_input: impl Fn(ColumnId) -> bool,
) -> Option<Vec<(ColumnId, Expr)>> {
    let mut keys = vec![];
    for reader in readers {
        if reader.as_column().is_none() && shown_by(reader).any(&is_of_input) {
            return None;
        }
        for read in reader.walk() {
            let key = read.as_column().filter(|id| is_of_input(*id)).map(|id| (id, read.clone()));
            keys.extend(key.filter(|(id, _)| keys.iter().all(|(other, _)| other != id)));
        }
    }
    Some(keys)
}
