//! Estimates the rows of any set of leaves.

use damson_plan::logical::JoinKind;

use super::{Correction, Graph, Leaves, Side, members, within};
use crate::physical::Planner;
use crate::scalar::{hashed_part, without_widening};

impl Graph {
    pub(super) fn add_composites(&mut self, planner: &Planner) {
        for later in members(self.core).map(|place| 1 << place) {
            for earlier in members(self.core & (later - 1)).map(|place| 1 << place) {
                let classes = self.classes.iter().filter(|class| within(earlier | later, class.leaves));
                let pairs = classes.map(|class| [earlier, later].map(|leaf| class.member(leaf)));
                if pairs.clone().count() > 1 {
                    let independent: f64 = pairs.clone().map(|[a, b]| a.domain.max(b.domain)).product();
                    let factor = independent / combined_domain(planner, pairs);
                    self.composites.push(Correction { earlier, later, factor });
                }
            }
        }
    }

    /// A calendar that is narrowed through a third leaf is taken to keep days that have sales, as if by a condition.
    pub(super) fn add_indirect_overlaps(&mut self, planner: &Planner) {
        let mut found = vec![];
        for (narrowest, wider) in self.classes.iter().filter_map(|class| class.members.split_first()) {
            for member in wider {
                let Some(overlap) = planner.estimator.unfiltered_overlap(&member.expr, &narrowest.expr)
                else {
                    continue;
                };
                let others = self
                    .classes
                    .iter()
                    .filter(|class| class.leaves & member.leaves != 0 && class.key != member.key);
                let neighbours = members(
                    others.fold(0, |all, class| all | class.leaves) & !(member.leaves | narrowest.leaves),
                );
                let kept =
                    |place: usize| (self.rows(member.leaves | 1 << place) / self.rows(member.leaves), place);
                if let Some((share, place)) = neighbours.map(kept).min_by(|a, b| a.0.total_cmp(&b.0)) {
                    let factor = 1.0 / share.clamp(overlap, 1.0);
                    found.push(Correction {
                        earlier: narrowest.leaves | 1 << place,
                        later: member.leaves,
                        factor,
                    });
                }
            }
        }
        self.reductions.extend(found);
    }

    pub fn rows(&self, set: Leaves) -> f64 {
        if set.is_power_of_two() {
            return self.leaf_rows(set.trailing_zeros() as usize);
        }
        let factor = |place: usize| {
            self.leaves[place].attachment.as_ref().map_or(self.leaf_rows(place), |join| join.factor)
        };
        // In logarithms, because the product of many leaves overflows.
        let mut rows: f64 = members(set).map(|place| factor(place).ln()).sum();
        for class in &self.classes {
            let present = class.members.iter().filter(|member| member.leaves & set != 0);
            rows -= present.skip(1).map(|member| member.domain.ln()).sum::<f64>();
        }
        let applied = self.predicates.iter().filter(|predicate| within(predicate.leaves, set));
        rows += applied.map(|predicate| predicate.selectivity.ln()).sum::<f64>();
        let reductions =
            self.reductions.iter().filter(|reduction| within(reduction.earlier | reduction.later, set));
        rows += reductions
            .filter(|reduction| within(reduction.later, self.core))
            .map(|reduction| reduction.factor.ln())
            .sum::<f64>();
        let mut corrected = 0;
        for composite in
            self.composites.iter().filter(|composite| within(composite.earlier | composite.later, set))
        {
            rows += if corrected & composite.later == 0 { composite.factor.ln() } else { 0.0 };
            corrected |= composite.later;
        }
        let full = members(set & !self.core)
            .filter(|&place| self.attachment_of(1 << place).is_some_and(|join| join.kind == JoinKind::Full));
        full.map(|place| self.leaf_rows(place)).fold(rows.exp(), f64::max).clamp(1.0, 1e30)
    }

    /// Tells the planner what holds once all leaves are joined.
    pub fn record(&self, planner: &mut Planner) {
        let rows = self.rows(self.all());
        for (narrowest, wider) in self.classes.iter().filter_map(|class| class.members.split_first()) {
            wider.iter().for_each(|member| planner.estimator.confine(&member.expr, &narrowest.expr));
        }
        for (place, leaf) in self.leaves.iter().enumerate() {
            let semi_joins = leaf.attachment.iter().filter(|join| join.kind == JoinKind::Semi);
            for [outer, inner] in semi_joins.flat_map(|join| &join.keys).map(|key| &key.sides) {
                let values = planner.estimator.values(&inner.expr, self.leaf_rows(place));
                without_widening(&outer.expr)
                    .as_column()
                    .into_iter()
                    .for_each(|id| planner.estimator.limit_values(id, values));
            }
        }
        for class in &self.classes {
            let values = class
                .members
                .iter()
                .map(|member| planner.estimator.values(&member.expr, self.rows(member.leaves)));
            let values = values.fold(rows, f64::min);
            for member in &class.members {
                hashed_part(&member.expr)
                    .as_column()
                    .into_iter()
                    .for_each(|id| planner.equivalence.join(id, class.key));
                without_widening(&member.expr)
                    .as_column()
                    .into_iter()
                    .for_each(|id| planner.estimator.limit_values(id, values));
            }
        }
    }
}

/// How many values a key of several columns is drawn from. If they could have far more combinations than the
/// tables have rows, they are taken to be the key of the smaller table.
pub(super) fn combined_domain<'a>(
    planner: &Planner,
    keys: impl Iterator<Item = [&'a Side; 2]> + Clone,
) -> f64 {
    let domains = keys.clone().map(|[a, b]| a.domain.max(b.domain));
    let (product, largest) = (domains.clone().product::<f64>(), domains.fold(1.0, f64::max));
    let tables =
        [0, 1].map(|side| planner.estimator.common_table_rows(keys.clone().map(|sides| &sides[side].expr)));
    let rows = || tables.into_iter().flatten();
    if rows().any(|rows| product <= 4.0 * rows) {
        product
    } else {
        rows().fold(product, f64::min).max(largest)
    }
}
