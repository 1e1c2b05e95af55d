//! `MERGE`.

use damson_catalog::Privileges;
use damson_expr::Expr;
use damson_plan::logical::{Action, ActionKind, JoinKind, RowIdentity};
use damson_types::{Error, Result, SqlState};
use sqlparser::ast::{self, MergeAction, MergeClauseKind, MergeInsertKind, MergeUpdateKind};

use super::insert::Inserted;
use super::scope::{Clause, Scope};
use super::target::{Found, Target, column_names};
use super::update::beside;
use super::{Binder, Relation, fail, refuse};

impl Binder<'_> {
    pub(super) fn merge(&mut self, merge: &ast::Merge) -> Result<Relation> {
        let ast::Merge { merge_token: _, optimizer_hints: _, into, table, source, on, clauses, output } =
            merge;
        refuse(!into || output.is_some() || clauses.is_empty(), "this MERGE")?;
        let Found { target, node: scan, item, old, identity } = self.scanned_target(table)?;
        target.require_table("MERGE")?;
        let source = self.lone_factor(source)?;
        let (both, source_scope) = (beside(item.clone(), &source.1)?, source.1.clone());
        self.in_level(both.clone(), Clause::Plain("MERGE"), |binder| {
            let condition = binder.condition(on, "ON")?;
            let inserts = clauses.iter().any(|clause| clause.clause_kind != MergeClauseKind::Matched);
            let node = match inserts {
                true => binder.outer_join_with_subqueries(
                    JoinKind::Left,
                    source,
                    (scan, item.clone().into()),
                    condition,
                )?,
                false => {
                    binder.filter_by(source.0.join(JoinKind::Inner, scan, Expr::boolean(true)), condition)?
                }
            };
            let mut actions = vec![];
            for (number, clause) in clauses.iter().enumerate() {
                if clauses[..number]
                    .iter()
                    .any(|earlier| earlier.clause_kind == clause.clause_kind && earlier.predicate.is_none())
                {
                    return fail(
                        SqlState::SYNTAX_ERROR,
                        "unreachable WHEN clause specified after unconditional WHEN clause",
                    );
                }
                binder.level().scope = if clause.clause_kind == MergeClauseKind::Matched {
                    both.clone()
                } else {
                    source_scope.clone()
                };
                actions.push(binder.merge_action(&target, &old, &identity, clause)?);
            }
            let mut write = binder.write_of(&target.object, &target.row, Some(identity), actions)?;
            write.once_only = true;
            binder.returning(node, write, Scope::default(), None)
        })
    }

    fn merge_action(
        &mut self,
        target: &Target,
        old: &[Expr],
        identity: &RowIdentity,
        clause: &ast::MergeClause,
    ) -> Result<Action> {
        let ast::MergeClause { when_token: _, clause_kind, predicate, action } = clause;
        let applies = match clause_kind {
            MergeClauseKind::Matched => identity.matched(),
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => identity.matched().negated(),
            MergeClauseKind::NotMatchedBySource => {
                return Err(Error::unsupported("WHEN NOT MATCHED BY SOURCE"));
            }
        };
        let predicate = predicate.as_ref().map(|predicate| self.condition(predicate, "WHEN")).transpose()?;
        let kind = match action {
            MergeAction::DoNothing { .. } => ActionKind::Nothing,
            MergeAction::Delete { .. } => {
                self.require_write(target, None, Privileges::DELETE);
                ActionKind::Delete
            }
            MergeAction::Update(ast::MergeUpdateExpr {
                update_token: _,
                kind: MergeUpdateKind::Set(assignments),
                update_predicate: None,
                delete_predicate: None,
            }) => ActionKind::Update(self.assignments(target, old, assignments)?),
            MergeAction::Insert(ast::MergeInsertExpr {
                columns,
                kind: MergeInsertKind::Values(values),
                insert_predicate: None,
                ..
            }) if values.rows.len() == 1 => {
                let inserted = Inserted {
                    target,
                    places: target.places(&column_names(columns))?,
                    listed: !columns.is_empty(),
                    overriding: None,
                };
                let values = self.assigned(&values.rows[0].content)?;
                let given =
                    self.inserted_values(&inserted, values, &mut vec![None; inserted.places.len()])?;
                ActionKind::Insert(self.complete_row(&inserted, given)?)
            }
            MergeAction::Update(_) | MergeAction::Insert(_) => {
                return fail(SqlState::SYNTAX_ERROR, format!("syntax error in {action}"));
            }
        };
        Ok(Action { when: Some(Expr::all([applies].into_iter().chain(predicate))), kind })
    }
}
