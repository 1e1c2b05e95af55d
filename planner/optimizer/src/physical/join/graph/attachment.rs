//! Describes the outer, semi, anti or mark join by which a leaf outside the core is added.

use damson_expr::Expr;
use damson_plan::logical::JoinKind;

use super::rows::combined_domain;
use super::{Attachment, Equality, Graph, Leaves};
use crate::physical::Planner;

impl Graph {
    pub(super) fn attachment(
        &self,
        planner: &mut Planner,
        place: usize,
        mut kind: JoinKind,
        condition: Vec<Expr>,
    ) -> Attachment {
        let own: Leaves = 1 << place;
        let mut requires = condition.iter().fold(0, |leaves, term| leaves | self.leaves_of(term));
        let mut key = |term: &Expr| {
            let mut equality = self.equality(planner, term)?;
            if equality.sides[0].leaves == own {
                equality.sides.swap(0, 1);
            }
            (equality.sides[1].leaves == own).then_some(equality)
        };
        let (mut keys, mut residual, mut in_key) = (vec![], vec![], None);
        for term in condition {
            match key(&term) {
                Some(equality) => keys.push(equality),
                None => residual.push(term),
            }
        }
        if let JoinKind::Mark { test, .. } = &mut kind {
            requires |= test.as_ref().map_or(0, |test| self.leaves_of(test));
            in_key = test
                .as_ref()
                .filter(|_| residual.is_empty())
                .and_then(&mut key)
                .filter(|key| !key.nulls_equal);
        }
        let rows = self.leaf_rows(place);
        let all_keys = || keys.iter().chain(&in_key);
        let selectivity =
            1.0 / combined_domain(planner, all_keys().map(|key| [&key.sides[0], &key.sides[1]]));
        let covered = |key: &Equality| planner.estimator.values(&key.sides[1].expr, rows) * key.selectivity();
        let matched = all_keys().map(covered).fold((rows * selectivity).min(1.0), f64::min);
        let passing = residual.iter().map(|term| planner.estimator.selectivity(term, rows)).product::<f64>();
        let fanout = rows * selectivity * passing;
        let found = matched * (1.0 - (1.0 - passing).powf((rows * selectivity / matched).max(1.0)));
        let factor = match kind {
            JoinKind::Semi => found,
            JoinKind::Anti => (1.0 - found).max(0.1),
            JoinKind::Left | JoinKind::Full => (fanout + 1.0 - found).max(1.0),
            _ => 1.0,
        };
        let distinct_keys = planner.estimator.groups(keys.iter().map(|key| &key.sides[1].expr), rows);
        Attachment {
            kind,
            requires: requires & !own,
            keys,
            residual,
            in_key,
            selectivity,
            matched,
            factor,
            distinct_keys,
        }
    }
}
