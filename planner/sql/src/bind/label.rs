//! The names that PostgreSQL gives to result columns that have no alias.

use sqlparser::ast::{self, AccessExpr, Expr, SelectItem, SetExpr};

use crate::parse;

pub fn label(expr: &Expr) -> String {
    figure(expr).map_or_else(|| "?column?".into(), |(name, _)| name)
}

/// A name, and whether it is firm enough to last through a cast.
fn figure(expr: &Expr) -> Option<(String, bool)> {
    let firm = |name: &str| Some((name.to_owned(), true));
    let inner = |inner: &Expr| stacker::maybe_grow(64 << 10, 1 << 20, || figure(inner));
    match expr {
        Expr::Identifier(name) => firm(&name.value),
        Expr::CompoundIdentifier(parts) => firm(&parts.last()?.value),
        Expr::Nested(expr) | Expr::Collate { expr, .. } => inner(expr),
        Expr::Function(call) => firm(&call.name.0.last()?.as_ident()?.value),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain
                .iter()
                .rev()
                .find_map(|access| if let AccessExpr::Dot(field) = access { Some(field) } else { None });
            inner(field.unwrap_or(root))
        }
        Expr::Cast { expr, data_type, .. } => inner(expr).filter(|(_, firm)| *firm).or_else(|| {
            let Ok(ty) = parse::resolve_type(data_type) else {
                let name = parse::written_type(data_type)?.0;
                return Some((name.split(' ').next()?.rsplit('.').next()?.to_owned(), false));
            };
            Some((
                if let damson_types::Type::Array(element) = &ty { element } else { &ty }.catalog_name(),
                false,
            ))
        }),
        Expr::Case { else_result, .. } => {
            else_result.as_deref().and_then(inner).filter(|(_, firm)| *firm).or(Some(("case".into(), false)))
        }
        Expr::Subquery(query) => firm(&first_column(query)),
        Expr::QualifiedWildcard(table, _) => firm(&table.0.last()?.as_ident()?.value),
        Expr::IsNormalized { negated: false, .. } => firm("is_normalized"),
        Expr::Exists { .. } => firm("exists"),
        Expr::Array(_) => firm("array"),
        Expr::Tuple(_) => firm("row"),
        Expr::AtTimeZone { .. } => firm("timezone"),
        Expr::BinaryOp { op: ast::BinaryOperator::Overlaps, .. } => firm("overlaps"),
        _ => None,
    }
}

fn first_column(query: &ast::Query) -> String {
    let mut body = &*query.body;
    loop {
        body = match body {
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Values(_) => return "column1".into(),
            SetExpr::Select(select) => match select.projection.first() {
                Some(SelectItem::ExprWithAlias { alias, .. }) => return alias.value.clone(),
                Some(SelectItem::UnnamedExpr(expr)) => return label(expr),
                _ => return "?column?".into(),
            },
            _ => return "?column?".into(),
        };
    }
}
