//! Lets a join on `a = b OR c = d` use a hash table, where it would otherwise compare all pairs of rows.
//!
//! Both leaves repeat each row for each arm of the `OR`, with the arm's number and the hash of its key, and are joined
//! on those. A pair counts under the first arm that it meets, so it comes out once.

use damson_expr::{Expr, ExprKind, resolve};
use damson_plan::logical::{ColumnIds, JoinKind};
use damson_types::{Result, Type};

use super::Parts;
use crate::column_set::ColumnSet;
use crate::scalar::{as_equality, cannot_fail, case, equal, integer, is_volatile};
use crate::tree::Operator;

/// With more arms, the repeated rows may cost more than the pairs.
const MAX_ARMS: usize = 8;

/// An equality between two leaves, the earlier leaf first.
struct Bridge<'a> {
    leaves: [usize; 2],
    sides: [&'a Expr; 2],
}

impl Parts {
    pub(super) fn hash_alternatives(&mut self, ids: &mut ColumnIds) -> Result<()> {
        let is_candidate =
            |term: &Expr| term.kind == ExprKind::Or && term.args.len() <= MAX_ARMS && !is_volatile(term);
        let has_full_join =
            self.leaves.iter().any(|leaf| matches!(leaf.attachment, Some((JoinKind::Full, _))));
        if has_full_join || !self.terms.iter().any(is_candidate) {
            return Ok(());
        }
        let core_columns = |leaf: &super::Part| {
            if leaf.attachment.is_none() { leaf.node.columns() } else { ColumnSet::default() }
        };
        let columns: Vec<ColumnSet> = self.leaves.iter().map(core_columns).collect();
        // Leaves with the same label are connected by equalities.
        let mut labels: Vec<usize> = (0..columns.len()).collect();
        self.terms
            .iter()
            .filter_map(|term| bridge(term, &columns))
            .for_each(|found| connect(&mut labels, found.leaves));

        for place in 0..self.terms.len() {
            let Some(term) = Some(&self.terms[place]).filter(|term| is_candidate(term)).cloned() else {
                continue;
            };
            let bridges: Option<Vec<Bridge>> =
                term.args.iter().map(|arm| bridge_of_arm(arm, &columns)).collect();
            let Some(bridges) = bridges else { continue };
            let leaves = bridges[0].leaves;
            if labels[leaves[0]] == labels[leaves[1]] || bridges.iter().any(|other| other.leaves != leaves) {
                continue;
            }
            connect(&mut labels, leaves);
            let [arms, keys] = [Type::Int4, Type::Int8].map(|ty| [0, 1].map(|_| ids.column(ty.clone())));
            for side in 0..2 {
                let variant =
                    |(arm, found): (usize, &Bridge)| Ok(vec![integer(arm), hash_or_null(found.sides[side])?]);
                let variants = bridges.iter().enumerate().map(variant).collect::<Result<_>>()?;
                let node = &mut self.leaves[leaves[side]].node;
                *node =
                    node.take().then(Operator::Repeat { ids: vec![arms[side].id, keys[side].id], variants });
            }
            let first_met = case(term.args.iter().cloned().zip((0..).map(integer)), Expr::null(Type::Int4));
            self.terms[place] = equal(first_met, arms[0].expr());
            self.terms.extend([arms, keys].map(|[left, right]| equal(left.expr(), right.expr())));
        }
        Ok(())
    }
}

fn connect(labels: &mut [usize], leaves: [usize; 2]) {
    let [kept, replaced] = leaves.map(|leaf| labels[leaf]);
    labels.iter_mut().filter(|label| **label == replaced).for_each(|label| *label = kept);
}

fn bridge<'a>(term: &'a Expr, columns: &[ColumnSet]) -> Option<Bridge<'a>> {
    let (a, b) = as_equality(term)?;
    let leaf = |side: &Expr| columns.iter().position(|leaf| leaf.read_by(side) && leaf.covers(side));
    let mut ends = [(leaf(a)?, a), (leaf(b)?, b)];
    ends.sort_by_key(|(leaf, _)| *leaf);
    (ends[0].0 != ends[1].0).then(|| Bridge { leaves: ends.map(|end| end.0), sides: ends.map(|end| end.1) })
}

/// Keys are computed for every row, so none is taken that could raise an error which the `OR` would have skipped.
fn bridge_of_arm<'a>(arm: &'a Expr, columns: &[ColumnSet]) -> Option<Bridge<'a>> {
    let terms = if arm.kind == ExprKind::And { &arm.args[..] } else { std::slice::from_ref(arm) };
    terms.iter().filter(|term| cannot_fail(term)).find_map(|term| bridge(term, columns))
}

fn hash_or_null(key: &Expr) -> Result<Expr> {
    let hash = resolve::function("damson_hash", vec![key.clone()])?;
    Ok(case([(key.clone().null_test(), Expr::null(Type::Int8))], hash))
}
