//! `JOIN`, with `ON`, `USING` or `NATURAL`.

use std::rc::Rc;

use damson_expr::{CastKind, Expr, ExprKind, resolve};
use damson_plan::logical::{JoinKind, Node};
use damson_types::ids::ColumnId;
use damson_types::{Error, Result, SqlState};
use foldhash::HashSet;
use sqlparser::ast::{self, JoinConstraint, JoinOperator};

use super::from::Surroundings;
use super::scope::{Clause, Item, Named, Scope};
use super::{Binder, each_expression, fail, refuse};
use crate::parse::MARKER;
use crate::parse::syntax::Name;

type Side = (Node, Scope);

impl Binder<'_> {
    pub(super) fn joined(&mut self, entry: &ast::TableWithJoins, around: &mut Surroundings) -> Result<Side> {
        let locks = around.locks.len();
        let mut left = self.factor(&entry.relation, around)?;
        for ast::Join { relation, global: _, join_operator } in
            entry.joins.iter().filter(|join| !is_marker(&join.relation))
        {
            let (kind, constraint) = join_kind(join_operator)?;
            let (items, columns, left_locks) =
                (around.before.items.len(), around.before.columns.len(), around.locks.len());
            around.before.extend(left.1.clone())?;
            around.joins += 1;
            let mut right = self.factor(relation, around)?;
            around.before.items.truncate(items);
            around.before.columns.truncate(columns);
            let (left_nullable, right_nullable) = (
                matches!(kind, JoinKind::Right | JoinKind::Full),
                matches!(kind, JoinKind::Left | JoinKind::Full),
            );
            if (left_nullable && left_locks > locks) || (right_nullable && around.locks.len() > left_locks) {
                return Err(Error::unsupported("FOR UPDATE on the nullable side of an outer join"));
            }
            if left_nullable && reads(&mut right.0, &ids(&left.1)) {
                return fail(
                    SqlState::INVALID_COLUMN_REFERENCE,
                    "the join must be INNER or LEFT for a LATERAL reference",
                );
            }
            for (side, _) in [(&mut left, left_nullable), (&mut right, right_nullable)]
                .into_iter()
                .filter(|(_, nullable)| *nullable)
            {
                side.1
                    .items
                    .iter_mut()
                    .filter(|item| !item.optional)
                    .for_each(|item| Rc::make_mut(item).optional = true);
            }
            left = self.join(kind, constraint, left, right)?;
        }
        Ok(left)
    }

    fn join(&mut self, kind: JoinKind, constraint: &JoinConstraint, left: Side, right: Side) -> Result<Side> {
        let listed =
            |names: &[ast::ObjectName]| names.iter().map(|name| Name::from(name).to_string()).collect();
        let (names, alias): (Vec<String>, _) = match constraint {
            JoinConstraint::On(condition) => return self.join_on(kind, condition, left, right),
            JoinConstraint::None => (vec![], None),
            JoinConstraint::Using(names) => (listed(names), None),
            JoinConstraint::UsingAlias(names, alias) => (listed(names), Some(&alias.value)),
            JoinConstraint::Natural => {
                let names = left.1.columns.iter().map(|column| column.name.clone());
                (
                    names.filter(|name| right.1.columns.iter().any(|column| column.name == *name)).collect(),
                    None,
                )
            }
        };
        let ((left, mut scope), (right, mut right_scope)) = (left, right);
        let (mut merged, mut equalities) = (vec![], vec![]);
        for name in &names {
            if merged.iter().any(|earlier: &Rc<Named>| earlier.name == *name) {
                return fail(
                    SqlState::DUPLICATE_COLUMN,
                    format!("column name \"{name}\" appears more than once in USING clause"),
                );
            }
            let sides =
                [take_column(&mut scope, name, "left")?, take_column(&mut right_scope, name, "right")?]
                    .map(|side| self.read(&side));
            let operands = sides.iter().map(|side| side.expr.clone()).collect();
            // Merging comes first, so that types that do not match give 42804 and not a missing operator.
            merged.push(merge(&kind, sides)?);
            equalities.push(resolve::operator("=", operands)?);
        }
        scope.extend(right_scope)?;
        if let Some(alias) = alias {
            scope
                .extend(Scope { items: vec![Rc::new(Item::new(alias, merged.clone()))], columns: vec![] })?;
        }
        scope.columns.splice(0..0, merged);
        Ok((left.join(kind, right, Expr::all(equalities)), scope))
    }

    fn join_on(&mut self, kind: JoinKind, condition: &ast::Expr, left: Side, right: Side) -> Result<Side> {
        let mut scope = left.1.clone();
        scope.extend(right.1.clone())?;
        self.in_level(scope, Clause::Plain("JOIN conditions"), |binder| {
            let condition = binder.condition(condition, "JOIN/ON")?;
            let node = match kind {
                kind if binder.level().pending.is_empty() => left.0.join(kind, right.0, condition),
                JoinKind::Inner => {
                    binder.filter_by(left.0.join(kind, right.0, Expr::boolean(true)), condition)?
                }
                JoinKind::Right => {
                    binder.outer_join_with_subqueries(JoinKind::Left, right, left, condition)?
                }
                kind => binder.outer_join_with_subqueries(kind, left, right, condition)?,
            };
            Ok((node, std::mem::take(&mut binder.level().scope)))
        })
    }

    /// Each subquery goes to the side that it reads. A left join's right side may read both.
    pub(super) fn outer_join_with_subqueries(
        &mut self,
        kind: JoinKind,
        left: Side,
        right: Side,
        condition: Expr,
    ) -> Result<Node> {
        let mut sides = [left, right].map(|(node, scope)| (node, ids(&scope)));
        let mut columns: Vec<ColumnId> = condition.columns().collect();
        columns.sort_unstable();
        for column in columns {
            let read = self.inputs_of(column);
            let side = match sides.each_ref().map(|(_, own)| read.iter().any(|id| own.contains(id))) {
                [true, true] if kind != JoinKind::Left => {
                    return Err(Error::unsupported(
                        "a subquery on both sides of a FULL JOIN in its condition",
                    ));
                }
                [_, reads_right] => &mut sides[usize::from(reads_right)],
            };
            side.1.extend(read.into_iter().chain([column]).filter(|id| self.level().pending.defines(*id)));
            side.0 = self.provide_columns(std::mem::take(&mut side.0), vec![column])?;
        }
        let [(left, _), (right, _)] = sides;
        Ok(left.join(kind, right, condition))
    }
}

/// The parser puts a join to no table before some others.
fn is_marker(factor: &ast::TableFactor) -> bool {
    matches!(factor, ast::TableFactor::Table { name, .. } if Name::from(name).last().contains(MARKER))
}

fn join_kind(operator: &JoinOperator) -> Result<(JoinKind, &JoinConstraint)> {
    let (kind, constraint) = match operator {
        JoinOperator::CrossJoin(constraint @ JoinConstraint::None) => {
            return Ok((JoinKind::Inner, constraint));
        }
        JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => (JoinKind::Inner, constraint),
        JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (JoinKind::Left, constraint),
        JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => {
            (JoinKind::Right, constraint)
        }
        JoinOperator::FullOuter(constraint) => (JoinKind::Full, constraint),
        _ => return Err(Error::unsupported("this kind of join")),
    };
    refuse(matches!(constraint, JoinConstraint::None), "JOIN without ON or USING")?;
    Ok((kind, constraint))
}

pub fn ids(scope: &Scope) -> HashSet<ColumnId> {
    scope.all_columns().flat_map(|column| column.expr.columns()).collect()
}

fn reads(node: &mut Node, columns: &HashSet<ColumnId>) -> bool {
    let mut found = false;
    each_expression(node, &mut |expr| found |= expr.columns().any(|id| columns.contains(&id)));
    found
}

fn take_column(scope: &mut Scope, name: &str, side: &str) -> Result<Rc<Named>> {
    let mut places =
        scope.columns.iter().enumerate().filter(|(_, column)| column.name == name).map(|(place, _)| place);
    match (places.next(), places.next()) {
        (Some(place), None) => Ok(scope.columns.remove(place)),
        (None, _) => fail(
            SqlState::UNDEFINED_COLUMN,
            format!("column \"{name}\" specified in USING clause does not exist in {side} table"),
        ),
        _ => fail(
            SqlState::AMBIGUOUS_COLUMN,
            format!("common column name \"{name}\" appears more than once in {side} table"),
        ),
    }
}

/// The one column that `USING` makes of two.
fn merge(kind: &JoinKind, [left, right]: [super::Output; 2]) -> Result<Rc<Named>> {
    let ty = resolve::common_type("JOIN/USING", [&left.expr.ty, &right.expr.ty])?;
    let convert = |expr: Expr| resolve::coerce(expr, &ty, CastKind::Implicit);
    let (expr, origin) = match kind {
        JoinKind::Full => {
            (Expr::new(ExprKind::Coalesce, vec![convert(left.expr)?, convert(right.expr)?], ty.clone()), None)
        }
        JoinKind::Right => (convert(right.expr)?, right.origin),
        JoinKind::Inner if left.expr.ty != ty && right.expr.ty == ty => (right.expr, right.origin),
        _ => (convert(left.expr)?, left.origin),
    };
    Ok(Rc::new(Named { name: left.name, expr, origin, usage: None }))
}
