//! Folds every expression, and replaces columns that only rename a column, a constant or a parameter.
//!
//! The projections that define them stay, for pruning to remove: above an outer join they are still needed.

use damson_expr::{Expr, ExprKind};
use damson_plan::logical::JoinKind;
use damson_types::ids::ColumnId;
use foldhash::HashMap;

use super::fold::Folder;
use crate::scalar::substitute;
use crate::tree::{Aggregate, Node, Operator, deep};

/// With `keep_key_ids`, a group key takes the id of the column that it reads, so the tree must not be correlated.
pub fn normalize(root: &mut Node, folder: &Folder, keep_key_ids: bool) {
    Normalizer { folder, keep_key_ids, replacements: HashMap::default(), added: vec![] }.visit(root);
}

struct Normalizer<'a> {
    folder: &'a Folder<'a>,
    keep_key_ids: bool,
    replacements: HashMap<ColumnId, Expr>,
    /// The keys of `replacements`, oldest first.
    added: Vec<ColumnId>,
}

impl Normalizer<'_> {
    fn visit(&mut self, node: &mut Node) {
        let mut starts = [0; 2];
        for (place, input) in node.inputs.iter_mut().enumerate() {
            starts[place.min(1)] = self.added.len();
            deep(|| self.visit(input));
        }
        node.operator.rewrite_exprs(&mut |expr| {
            if !self.replacements.is_empty() {
                substitute(expr, &|id| self.replacements.get(&id).cloned());
            }
            self.folder.fold(expr);
        });
        match &mut node.operator {
            Operator::Project(columns) => self.remember(columns),
            Operator::Join { kind: JoinKind::Left | JoinKind::Single, .. } => self.forget_since(starts[1]),
            Operator::Join { kind: JoinKind::Full, .. } => self.forget_since(starts[0]),
            Operator::Sort(keys) => keys.retain(|key| key.expr.as_constant().is_none()),
            Operator::Aggregate(aggregate) if self.keep_key_ids => {
                let renames = keep_ids(aggregate);
                self.remember(&renames);
                *node = node.take().project(renames);
            }
            _ => {}
        }
    }

    fn remember(&mut self, columns: &[(ColumnId, Expr)]) {
        for (id, expr) in columns {
            if matches!(expr.kind, ExprKind::Column(_) | ExprKind::Constant(_) | ExprKind::Parameter(_)) {
                self.replacements.insert(*id, expr.clone());
                self.added.push(*id);
            }
        }
    }

    fn forget_since(&mut self, start: usize) {
        self.added.drain(start..).for_each(|id| drop(self.replacements.remove(&id)));
    }
}

/// Returns the definitions of the ids that the keys no longer have.
fn keep_ids(aggregate: &mut Aggregate) -> Vec<(ColumnId, Expr)> {
    let mut renames = vec![];
    let has_varying_key = aggregate.keys.iter().any(|(_, key)| key.as_constant().is_none());
    for (id, key) in std::mem::take(&mut aggregate.keys) {
        match key.kind {
            ExprKind::Constant(_) if has_varying_key => renames.push((id, key)),
            ExprKind::Column(read) => {
                if aggregate.keys.iter().all(|(other, _)| *other != read) {
                    aggregate.keys.push((read, key.clone()));
                }
                if read != id {
                    renames.push((id, key));
                }
            }
            _ => aggregate.keys.push((id, key)),
        }
    }
    renames
}
