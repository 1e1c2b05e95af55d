//! What is true of a whole tree, and copies of one.

use damson_expr::{Comparison, Expr, ExprKind, SortKey};
use damson_plan::logical::{Column, ColumnIds, JoinKind};
use damson_types::Type;
use damson_types::ids::ColumnId;
use foldhash::{HashMap, HashMapExt};

use super::{Forest, Node, Operator, Shared, Subplan, deep};
use crate::column_set::ColumnSet;
use crate::scalar;

impl Node {
    /// The inputs whose columns it has.
    pub fn visible_inputs(&self) -> &[Node] {
        match &self.operator {
            Operator::Aggregate(_) | Operator::Union(_) | Operator::Recursive { .. } => &[],
            Operator::Join { kind: JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { .. }, .. } => {
                &self.inputs[..1]
            }
            _ => &self.inputs,
        }
    }

    fn visit_columns(&self, visit: &mut dyn FnMut(ColumnId, &Type)) {
        deep(|| self.visible_inputs().iter().for_each(|input| input.visit_columns(visit)));
        self.operator.visit_definitions(visit);
    }

    pub fn columns(&self) -> ColumnSet {
        let mut columns = ColumnSet::default();
        self.visit_columns(&mut |id, _| columns.insert(id));
        columns
    }

    pub fn typed_columns(&self) -> Vec<Column> {
        let mut columns = vec![];
        self.visit_columns(&mut |id, ty| columns.push(Column { id, ty: ty.clone() }));
        columns
    }

    pub fn any_expr(&self, test: &dyn Fn(&Expr) -> bool) -> bool {
        self.walk().any(|node| node.operator.any_expr(test))
    }

    pub fn reads_any(&self, columns: &ColumnSet) -> bool {
        self.any_expr(&|expr| columns.read_by(expr))
    }

    /// Whether it can run by itself: it reads no outer column, and no work table of an outer recursion.
    pub fn is_closed(&self) -> bool {
        let (mut defined, mut recursions) = (ColumnSet::default(), vec![]);
        for node in self.walk() {
            node.operator.visit_definitions(&mut |id, _| defined.insert(id));
            match &node.operator {
                Operator::Recursive { work_table, .. } => recursions.push(*work_table),
                Operator::WorkTable { work_table, .. } if !recursions.contains(work_table) => return false,
                _ => {}
            }
        }
        !self.any_expr(&|expr| !defined.covers(expr))
    }

    /// Whether a second run is sure to return the same rows.
    pub fn is_repeatable(&self) -> bool {
        self.walk().all(|node| match &node.operator {
            Operator::Limit(_) | Operator::Window(_) | Operator::Number(_) | Operator::Change(_) => false,
            Operator::Source { .. } | Operator::Recursive { .. } => false,
            Operator::Aggregate(aggregate)
                if !aggregate.calls.iter().all(|(_, call)| scalar::ignores_order(call)) =>
            {
                false
            }
            operator => !operator.any_expr(&scalar::is_volatile),
        })
    }

    /// Whether it only filters and projects one table.
    pub fn only_scans(&self) -> bool {
        self.walk().all(|node| {
            matches!(node.operator, Operator::Scan(_) | Operator::Filter(_) | Operator::Project(_))
        })
    }

    /// Leaves a reader of `Forest::shared[shared]` in its place, and returns the plan to put there.
    pub fn share(&mut self, shared: usize, ids: &mut ColumnIds) -> Shared {
        let (root, renamed) = self.renumbered(ids);
        let output: Vec<Column> = self
            .typed_columns()
            .into_iter()
            .map(|column| Column { id: renamed[&column.id], ..column })
            .collect();
        self.read_instead(shared, &output);
        Shared { plan: Subplan { root, output }, prunable: false }
    }

    /// Becomes a reader of a shared plan that is the same but for its ids.
    pub fn read_instead(&mut self, shared: usize, output: &[Column]) {
        let columns = self.typed_columns().into_iter().zip(output.iter().map(|column| column.id)).collect();
        *self = Node::leaf(Operator::ReadShared { shared, columns });
    }

    pub fn changes_tables(&self) -> bool {
        self.walk().any(|node| matches!(node.operator, Operator::Change(_)))
    }

    /// Comparisons of a column with fixed values that hold in each row where it is not NULL.
    pub fn facts(&self, column: ColumnId) -> Vec<&Expr> {
        let is_fact = |term: &&Expr| {
            matches!(term.kind, ExprKind::Compare(_) | ExprKind::InList)
                && !matches!(term.kind, ExprKind::Compare(Comparison::Same | Comparison::NotEqual))
                && term.args[0].as_column() == Some(column)
                && term.args[1..].iter().all(scalar::is_fixed)
        };
        let (mut found, mut next) = (vec![], Some(self));
        while let Some(node) = next {
            if let Operator::Filter(terms) = &node.operator {
                found.extend(terms.iter().filter(is_fact));
            }
            next = match &node.inputs[..] {
                [only] => Some(only),
                // A subquery's conditions on the column say nothing of the outer rows.
                [left, right] if matches!(node.operator, Operator::Join { .. }) => {
                    Some(if right.columns().contains(column) { right } else { left })
                }
                _ => None,
            };
        }
        found
    }

    /// The order that its rows are known to have.
    pub fn order(&self) -> &[SortKey] {
        match &self.operator {
            Operator::Sort(keys) => keys,
            operator if operator.keeps_order() => self.inputs[0].order(),
            _ => &[],
        }
    }

    /// A copy with fresh ids, and the id that each of its columns has there.
    pub fn renumbered(&self, ids: &mut ColumnIds) -> (Node, HashMap<ColumnId, ColumnId>) {
        let (mut copy, mut renamed) = (self.clone(), HashMap::new());
        copy.rewrite(&mut |node| {
            node.operator
                .rewrite_definitions(&mut |id| *id = *renamed.entry(*id).or_insert_with(|| ids.fresh()));
            node.operator.rewrite_exprs(&mut |expr| rename(expr, &renamed));
        });
        (copy, renamed)
    }
}

pub fn rename(expr: &mut Expr, renamed: &HashMap<ColumnId, ColumnId>) {
    expr.rewrite(&mut |part| {
        if let ExprKind::Column(id) = &mut part.kind {
            *id = renamed.get(id).copied().unwrap_or(*id);
        }
    })
}

impl Forest {
    pub fn subplans(&mut self) -> impl Iterator<Item = &mut Subplan> {
        let shared = self.shared.iter_mut().map(|shared| &mut shared.plan);
        shared.chain(self.scalars.iter_mut().map(|scalar| &mut scalar.plan)).chain([&mut self.main])
    }

    /// How often each column is read, by id.
    pub fn count_reads(&mut self) -> Vec<u32> {
        let mut reads = vec![0; self.ids.count()];
        for plan in self.subplans() {
            plan.output.iter().for_each(|column| reads[column.id.0 as usize] += 1);
            plan.root.visit_reads(&mut |id| reads[id.0 as usize] += 1);
        }
        reads
    }
}

impl Node {
    pub fn visit_reads(&self, visit: &mut dyn FnMut(ColumnId)) {
        for node in self.walk() {
            node.operator.visit_exprs(&mut |expr| expr.columns().for_each(&mut *visit));
        }
    }
}
