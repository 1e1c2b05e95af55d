//! `UPDATE` and `DELETE`.

use damson_catalog::Privileges;
use damson_expr::Expr;
use damson_plan::logical::{Action, ActionKind, JoinKind, Node};
use damson_types::{Result, SqlState};
use sqlparser::ast::{self, FromTable, UpdateTableFromKind};

use super::scope::{Clause, Item, Scope};
use super::target::Found;
use super::{Binder, Relation, fail, refuse};

impl Binder<'_> {
    pub(super) fn update(&mut self, update: &ast::Update, counted: bool) -> Result<Relation> {
        let ast::Update {
            update_token: _,
            optimizer_hints: _,
            table,
            assignments,
            from: from @ (None | Some(UpdateTableFromKind::AfterSet(_))),
            selection,
            returning,
            on_cluster: None,
            output: None,
            or: None,
            order_by,
            limit: None,
            settings: None,
        } = update
        else {
            return fail(SqlState::SYNTAX_ERROR, "syntax error: this UPDATE is not PostgreSQL's syntax");
        };
        refuse(!table.joins.is_empty() || !order_by.is_empty(), "this UPDATE")?;
        let Found { target, node, item, old, identity } = self.scanned_target(&table.relation)?;
        let from = if let Some(UpdateTableFromKind::AfterSet(from)) = from { from.as_slice() } else { &[] };
        let (node, others) = self.with_others(node, from)?;
        self.in_level(beside(item, &others)?, Clause::Plain("UPDATE"), |binder| {
            let node = binder.filter(node, selection.as_ref())?;
            let kind = ActionKind::Update(binder.assignments(&target, &old, assignments)?);
            let mut write = binder.write_of(
                &target.object,
                &target.row,
                Some(identity),
                vec![Action { when: None, kind }],
            )?;
            write.counted = counted;
            let scope = beside(binder.stored_item(&target, returning.as_deref())?, &others)?;
            binder.returning(node, write, scope, returning.as_deref())
        })
    }

    pub(super) fn delete(&mut self, delete: &ast::Delete, counted: bool) -> Result<Relation> {
        let ast::Delete {
            delete_token: _,
            optimizer_hints: _,
            tables,
            from: FromTable::WithFromKeyword(from),
            using,
            selection,
            returning,
            on_cluster: None,
            output: None,
            order_by,
            limit: None,
            settings: None,
        } = delete
        else {
            return fail(SqlState::SYNTAX_ERROR, "syntax error: this DELETE is not PostgreSQL's syntax");
        };
        refuse(from.len() != 1 || from[0].joins.len() + tables.len() + order_by.len() > 0, "this DELETE")?;
        let Found { target, node, item, old: _, identity } = self.scanned_target(&from[0].relation)?;
        self.require_write(&target, None, Privileges::DELETE);
        let (node, others) = self.with_others(node, using.as_deref().unwrap_or_default())?;
        let scope = beside(item, &others)?;
        self.in_level(scope.clone(), Clause::Plain("DELETE"), |binder| {
            let node = binder.filter(node, selection.as_ref())?;
            let mut write = binder.write_of(
                &target.object,
                &[],
                Some(identity),
                vec![Action { when: None, kind: ActionKind::Delete }],
            )?;
            write.counted = counted;
            binder.returning(node, write, scope, returning.as_deref())
        })
    }

    /// Joins the target to the entries of `FROM` or `USING`.
    fn with_others(&mut self, target: Node, entries: &[ast::TableWithJoins]) -> Result<(Node, Scope)> {
        if entries.is_empty() {
            return Ok((target, Scope::default()));
        }
        let from = self.from(entries, &[])?;
        Ok((target.join(JoinKind::Inner, from.node, Expr::boolean(true)), from.scope))
    }
}

pub fn beside(target: Item, others: &Scope) -> Result<Scope> {
    let mut scope = Scope::from(target);
    scope.extend(others.clone())?;
    Ok(scope)
}
