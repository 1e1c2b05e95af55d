//! Keeps a shared plan from computing rows that all its readers would reject.

use damson_expr::{Expr, ExprKind};
use damson_types::ids::ColumnId;

use crate::scalar::{cannot_fail, is_volatile, substitute};
use crate::tree::{Forest, Node, Operator};

/// What each reader of a shared plan demands of single columns, under their ids in that plan.
type Demands = Vec<Vec<(ColumnId, Expr)>>;

/// `push_down` moves the conditions that this adds, which may then reach the readers of earlier plans.
pub fn narrow_shared(forest: &mut Forest, mut push_down: impl FnMut(Node) -> Node) {
    if forest.shared.is_empty() {
        return;
    }
    let (mut demands, parameters) = (vec![vec![]; forest.shared.len()], forest.client_parameters);
    let unprunable = forest.shared.iter().filter(|shared| !shared.prunable).map(|shared| &shared.plan);
    for plan in unprunable.chain(forest.scalars.iter().map(|scalar| &scalar.plan)).chain([&forest.main]) {
        collect(&plan.root, parameters, &mut demands);
    }
    for (place, shared) in forest.shared.iter_mut().enumerate().rev().filter(|(_, shared)| shared.prunable) {
        let root = &mut shared.plan.root;
        if !root.changes_tables() && !root.any_expr(&is_volatile) {
            for term in common_terms(&demands[place]) {
                let narrowed = push_down(root.clone().filter(vec![term]));
                // It would run on rows that the plan's joins drop, and users write `MATERIALIZED` to prevent that.
                let is_new = |term: &Expr| fallible_terms(root).all(|earlier| earlier != term);
                if !fallible_terms(&narrowed).any(is_new) {
                    *root = narrowed;
                }
            }
        }
        collect(root, parameters, &mut demands);
    }
}

/// The conditions in a plan that might raise an error.
fn fallible_terms(root: &Node) -> impl Iterator<Item = &Expr> {
    let terms = root.walk().flat_map(|node| match &node.operator {
        Operator::Filter(terms) | Operator::Join { condition: terms, .. } => &terms[..],
        _ => &[],
    });
    terms.filter(|term| !cannot_fail(term))
}

fn collect(root: &Node, client_parameters: u32, demands: &mut [Demands]) {
    // A scalar subquery's value may not be known yet when the shared plan runs.
    let is_late =
        |part: &Expr| matches!(part.kind, ExprKind::Parameter(number) if number >= client_parameters);
    let mut above: &[Expr] = &[];
    for node in root.walk() {
        if let Operator::ReadShared { shared, columns } = &node.operator {
            let demand = |term: &Expr| {
                let first = term.columns().next().filter(|first| term.columns().all(|id| id == *first))?;
                let (column, source) = columns.iter().find(|(column, _)| column.id == first)?;
                let mut term = term.clone();
                substitute(&mut term, &|_| Some(Expr::column(*source, column.ty.clone())));
                Some((*source, term))
            };
            let movable = |term: &&Expr| cannot_fail(term) && !term.walk().any(is_late);
            demands[*shared].push(above.iter().filter(movable).filter_map(demand).collect());
        }
        // A filter's input is the next node of the walk.
        above = if let Operator::Filter(terms) = &node.operator { terms } else { &[] };
    }
}

/// For each column that all readers restrict, that one of them wants its value.
fn common_terms(readers: &Demands) -> Vec<Expr> {
    let mut columns: Vec<ColumnId> = readers.iter().take(1).flatten().map(|(id, _)| *id).collect();
    columns.sort_unstable();
    columns.dedup();
    let wanted = |column: ColumnId| {
        let mut arms = vec![];
        for reader in readers {
            let terms: Vec<Expr> =
                reader.iter().filter(|(id, _)| *id == column).map(|(_, term)| term.clone()).collect();
            let arm = (!terms.is_empty()).then(|| Expr::all(terms))?;
            if !arms.contains(&arm) {
                arms.push(arm);
            }
        }
        Some(Expr::any(arms))
    };
    columns.into_iter().filter_map(wanted).collect()
}
