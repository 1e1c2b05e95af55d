//! The join graph: leaves, the conditions between them, and the rows of any set of them.

use damson_expr::{Comparison, Expr, ExprKind};
use damson_plan::logical::JoinKind;
use damson_types::ids::ColumnId;

use super::{Leaves, OuterJoin};
use crate::column_set::ColumnSet;
use crate::physical::{Candidates, Planner};
use crate::scalar::{as_equality, equal, hashed_part, is_volatile, without_widening};

/// A tree of joins whose leaves are planned.
#[derive(Clone)]
pub struct Inputs {
    pub leaves: Vec<(Candidates, Option<OuterJoin>)>,
    pub terms: Vec<Expr>,
    /// For the leaves that others have reduced.
    pub corrections: Vec<Correction>,
}

pub struct Graph {
    pub leaves: Vec<Leaf>,
    pub core: Leaves,
    pub classes: Vec<Class>,
    pub predicates: Vec<Predicate>,
    /// Terms that run after all the joins.
    pub last_terms: Vec<Expr>,
    composites: Vec<Correction>,
    reductions: Vec<Correction>,
    /// The leaves of mark joins, with their marks.
    marks: Vec<(usize, ColumnId)>,
}

pub struct Leaf {
    /// Their hash keys name classes, where a class has such a column.
    pub candidates: Candidates,
    pub attachment: Option<Attachment>,
}

pub struct Attachment {
    pub kind: JoinKind,
    pub requires: Leaves,
    /// The leaf's own side is the second.
    pub keys: Vec<Equality>,
    pub residual: Vec<Expr>,
    /// The equality of `x IN (...)` under a mark. It cannot place rows, since a NULL anywhere matters.
    pub in_key: Option<Equality>,
    /// The share of all pairs that have equal keys.
    pub selectivity: f64,
    /// The share of the other side's rows that have a row with equal keys.
    pub matched: f64,
    /// Result rows for each row of the other side.
    pub factor: f64,
    /// How many different keys the leaf has.
    pub distinct_keys: f64,
}

/// One side of an equality.
#[derive(Clone)]
pub struct Side {
    pub expr: Expr,
    pub leaves: Leaves,
    /// Stands for the expression in hash keys.
    pub key: ColumnId,
    pub domain: f64,
    /// The shares of rows that have the most frequent value, and NULL. Each is 0 if it is small.
    pub hot_share: f64,
    pub null_share: f64,
}

impl Side {
    /// Allows for a join to a key that has only a part of this one's range.
    fn meet(&mut self, planner: &Planner, other: &Side) {
        if self.domain > other.domain {
            self.domain = (self.domain * planner.estimator.domain_factor(&self.expr, &other.expr)).max(other.domain);
        }
    }

    pub fn hot_or_null_share(&self) -> f64 {
        self.hot_share.max(self.null_share)
    }
}

pub struct Equality {
    pub sides: [Side; 2],
    pub nulls_equal: bool,
}

/// Expressions that inner joins make equal: one for each of some core leaves, the smallest domain first.
pub struct Class {
    pub key: ColumnId,
    pub members: Vec<Side>,
    pub leaves: Leaves,
}

pub struct Predicate {
    pub expr: Expr,
    pub leaves: Leaves,
    pub selectivity: f64,
    pub equality: Option<Equality>,
}

/// Two leaves that match more often than independence would have it: they are joined on several columns that
/// make one key, or the later has been cut down to what the earlier matches. The earlier may be several.
#[derive(Clone)]
pub struct Correction {
    pub earlier: Leaves,
    pub later: Leaves,
    pub factor: f64,
}

/// An equality between two sets of leaves.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub sides: [&'a Side; 2],
    pub nulls_equal: bool,
}

impl Link<'_> {
    /// Whether one side's rows with a NULL key add nothing to the result.
    pub fn drops_nulls(&self, kind: &JoinKind, side: usize) -> bool {
        !self.nulls_equal
            && (matches!(kind, JoinKind::Inner | JoinKind::Semi) || side == 1 && *kind != JoinKind::Full)
    }
}

/// The link by which one side's rows would be spread most evenly.
pub fn least_skewed<'a>(links: &[Link<'a>], side: usize) -> Option<Link<'a>> {
    links
        .iter()
        .copied()
        .min_by(|a, b| a.sides[side].hot_or_null_share().total_cmp(&b.sides[side].hot_or_null_share()))
}

pub fn members(set: Leaves) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|rest| *rest != 0).map(|rest| rest.trailing_zeros() as usize)
}

fn within(part: Leaves, set: Leaves) -> bool {
    part & !set == 0
}

impl Predicate {
    /// Whether it can run on the two sets together, and on neither alone.
    pub fn joins(&self, left: Leaves, right: Leaves) -> bool {
        within(self.leaves, left | right)
            && !within(self.leaves, left)
            && (!within(self.leaves, right) || self.leaves == right && right.is_power_of_two())
    }

    pub fn link(&self, left: Leaves, right: Leaves) -> Option<Link<'_>> {
        let Equality { sides: [a, b], nulls_equal } = self.equality.as_ref()?;
        let fits = |sides: &[&Side; 2]| within(sides[0].leaves, left) && within(sides[1].leaves, right);
        [[a, b], [b, a]].into_iter().find(fits).map(|sides| Link { sides, nulls_equal: *nulls_equal })
    }
}

impl Equality {
    pub fn link(&self) -> Link<'_> {
        Link { sides: [&self.sides[0], &self.sides[1]], nulls_equal: self.nulls_equal }
    }

    fn selectivity(&self) -> f64 {
        1.0 / self.sides[0].domain.max(self.sides[1].domain)
    }
}

impl Graph {
    pub fn new(planner: &mut Planner, inputs: Inputs) -> Graph {
        let (candidates, conditions): (Vec<_>, Vec<_>) = inputs.leaves.into_iter().unzip();
        let core = conditions
            .iter()
            .enumerate()
            .filter(|(_, join)| join.is_none())
            .map(|(place, _)| 1 << place)
            .sum();
        let marks = conditions.iter().enumerate().filter_map(|(place, join)| match join {
            Some((JoinKind::Mark { mark, .. }, _)) => Some((place, *mark)),
            _ => None,
        });
        let marks = marks.collect();
        let leaves = candidates.into_iter().map(|candidates| Leaf { candidates, attachment: None }).collect();
        let mut graph = Graph {
            leaves,
            core,
            classes: vec![],
            predicates: vec![],
            last_terms: vec![],
            composites: vec![],
            reductions: inputs.corrections,
            marks,
        };
        let others = graph.add_classes(planner, inputs.terms);
        others.into_iter().for_each(|term| graph.add_predicate(planner, term));
        for (place, join) in conditions.into_iter().enumerate() {
            graph.leaves[place].attachment =
                join.map(|(kind, condition)| graph.attachment(planner, place, kind, condition));
        }
        (0..graph.leaves.len()).for_each(|place| graph.name_keys(planner, place));
        graph.add_composites(planner);
        graph.add_indirect_overlaps(planner);
        graph
    }

    pub fn columns(&self, place: usize) -> &ColumnSet {
        &self.leaves[place].candidates[0].node.columns
    }

    /// All that its joins and filters evaluate.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let attached = self.leaves.iter().flat_map(|leaf| &leaf.attachment).flat_map(|join| {
            let test = if let JoinKind::Mark { test, .. } = &join.kind { test.as_ref() } else { None };
            join.keys
                .iter()
                .flat_map(|key| &key.sides)
                .map(|side| &side.expr)
                .chain(&join.residual)
                .chain(test)
        });
        let members = self.classes.iter().flat_map(|class| &class.members).map(|member| &member.expr);
        members
            .chain(self.predicates.iter().map(|predicate| &predicate.expr))
            .chain(&self.last_terms)
            .chain(attached)
    }

    pub fn leaf_rows(&self, place: usize) -> f64 {
        self.leaves[place].candidates[0].rows
    }

    pub fn all(&self) -> Leaves {
        Leaves::MAX >> (Leaves::BITS as usize - self.leaves.len())
    }

    fn leaves_of(&self, expr: &Expr) -> Leaves {
        let has_mark = |place: usize| {
            self.marks.iter().any(|&(leaf, mark)| leaf == place && expr.columns().any(|id| id == mark))
        };
        (0..self.leaves.len())
            .filter(|&place| self.columns(place).read_by(expr) || has_mark(place))
            .map(|place| 1 << place)
            .sum()
    }

    /// Hash keys use the key of a class for each column that hashes like its member in that leaf.
    fn key_of(&self, planner: &Planner, column: ColumnId, leaves: Leaves) -> ColumnId {
        let hashes_alike = |member: &Side| {
            member.leaves == leaves
                && hashed_part(&member.expr)
                    .as_column()
                    .is_some_and(|id| planner.equivalence.same(id, column))
        };
        let class = self.classes.iter().find(|class| class.members.iter().any(hashes_alike));
        class.map_or_else(|| planner.equivalence.find(column), |class| class.key)
    }

    pub fn name_keys(&mut self, planner: &Planner, place: usize) {
        let mut candidates = std::mem::take(&mut self.leaves[place].candidates);
        for candidate in &mut candidates {
            candidate.distribution =
                candidate.distribution.map_key(|column| Some(self.key_of(planner, column, 1 << place)));
        }
        self.leaves[place].candidates = candidates;
    }

    fn side(&self, planner: &mut Planner, expr: &Expr) -> Side {
        let leaves = self.leaves_of(expr);
        let key = match hashed_part(expr).as_column() {
            Some(column) => self.key_of(planner, column, leaves),
            None => planner.ids.fresh(),
        };
        let rows = members(leaves).map(|place| self.leaf_rows(place)).fold(1.0, f64::max);
        let may_overload = planner.context.segments > 1 && rows > crate::physical::cost::LIGHT_ROWS;
        let hot = if may_overload { planner.estimator.hot_values(expr) } else { vec![] };
        let [hot_share, null_share] = [false, true].map(|null| {
            hot.iter().find(|(value, _)| value.is_null() == null).map_or(0.0, |(_, share)| *share)
        });
        Side {
            expr: expr.clone(),
            leaves,
            key,
            domain: planner.estimator.domain(expr, rows),
            hot_share,
            null_share,
        }
    }

    /// Takes the equalities between single core leaves, and returns the other terms.
    fn add_classes(&mut self, planner: &mut Planner, terms: Vec<Expr>) -> Vec<Expr> {
        let (mut groups, mut others) = (Vec::<Vec<Expr>>::new(), vec![]);
        for term in terms {
            let in_one_leaf = |side: &Expr| {
                self.leaves_of(side).is_power_of_two() && within(self.leaves_of(side), self.core)
            };
            let Some((a, b)) = as_equality(&term)
                .filter(|(a, b)| in_one_leaf(a) && in_one_leaf(b) && a != b && !is_volatile(&term))
            else {
                others.push(term);
                continue;
            };
            let mut merged: Vec<Expr> =
                groups.extract_if(.., |group| group.contains(a) || group.contains(b)).flatten().collect();
            for side in [a, b] {
                if !merged.contains(side) {
                    merged.push(side.clone());
                }
            }
            groups.push(merged);
        }
        for group in groups {
            let mut class = Class { key: planner.ids.fresh(), members: vec![], leaves: 0 };
            for expr in group {
                let side = Side { key: class.key, ..self.side(planner, &expr) };
                match class.members.iter().find(|member| member.leaves == side.leaves) {
                    Some(member) => others.push(equal(member.expr.clone(), expr)),
                    None => {
                        class.leaves |= side.leaves;
                        class.members.push(side);
                    }
                }
            }
            class.members.sort_by(|a, b| a.domain.total_cmp(&b.domain));
            if let [narrowest, wider @ ..] = &mut class.members[..] {
                wider.iter_mut().for_each(|member| member.meet(planner, narrowest));
            }
            self.classes.push(class);
        }
        others
    }

    fn equality(&self, planner: &mut Planner, term: &Expr) -> Option<Equality> {
        let ExprKind::Compare(comparison @ (Comparison::Equal | Comparison::Same)) = term.kind else {
            return None;
        };
        let [a, b] = [self.leaves_of(&term.args[0]), self.leaves_of(&term.args[1])];
        if a == 0 || b == 0 || a & b != 0 || is_volatile(term) {
            return None;
        }
        let [mut left, mut right] = [0, 1].map(|side| self.side(planner, &term.args[side]));
        left.meet(planner, &right);
        right.meet(planner, &left);
        Some(Equality { sides: [left, right], nulls_equal: comparison == Comparison::Same })
    }

    fn add_predicate(&mut self, planner: &mut Planner, expr: Expr) {
        let leaves = self.leaves_of(&expr);
        if leaves == 0 || is_volatile(&expr) {
            return self.last_terms.push(expr);
        }
        if leaves.is_power_of_two() && within(leaves, self.core) {
            let candidates = &mut self.leaves[leaves.trailing_zeros() as usize].candidates;
            return *candidates = planner.filter_all(std::mem::take(candidates), vec![expr]);
        }
        let equality = self.equality(planner, &expr);
        let rows = members(leaves).map(|place| self.leaf_rows(place)).fold(1.0, f64::max);
        let mut selectivity = equality
            .as_ref()
            .map_or_else(|| planner.estimator.selectivity(&expr, rows), Equality::selectivity);
        if expr.kind == ExprKind::Or {
            // Each leaf has already been filtered by what the `OR` implies of it.
            let kept = |place| {
                expr.columns()
                    .filter(|id| self.columns(place).contains(*id))
                    .map(|id| planner.estimator.kept_share(id))
                    .fold(1.0, f64::min)
            };
            selectivity =
                (selectivity / members(leaves).map(kept).product::<f64>()).min(selectivity.max(0.5));
        }
        self.predicates.push(Predicate { expr, leaves, selectivity, equality });
    }

    fn attachment(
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

    fn add_composites(&mut self, planner: &Planner) {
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
    fn add_indirect_overlaps(&mut self, planner: &Planner) {
        let mut found = vec![];
        for (narrowest, wider) in self.classes.iter().filter_map(|class| class.members.split_first()) {
            for member in wider {
                let Some(overlap) = planner.estimator.unfiltered_overlap(&member.expr, &narrowest.expr) else { continue };
                let others = self.classes.iter().filter(|class| class.leaves & member.leaves != 0 && class.key != member.key);
                let neighbours = members(others.fold(0, |all, class| all | class.leaves) & !(member.leaves | narrowest.leaves));
                let kept = |place: usize| (self.rows(member.leaves | 1 << place) / self.rows(member.leaves), place);
                if let Some((share, place)) = neighbours.map(kept).min_by(|a, b| a.0.total_cmp(&b.0)) {
                    let factor = 1.0 / share.clamp(overlap, 1.0);
                    found.push(Correction { earlier: narrowest.leaves | 1 << place, later: member.leaves, factor });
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

    /// The join that adds this set, if it is a leaf outside the core.
    pub fn attachment_of(&self, set: Leaves) -> Option<&Attachment> {
        if set & self.core == 0 {
            self.leaves[set.trailing_zeros() as usize].attachment.as_ref()
        } else {
            None
        }
    }

    /// Whether a condition joins the two. Only `right` may be outside the core.
    pub fn connects(&self, left: Leaves, right: Leaves) -> bool {
        match self.attachment_of(right) {
            _ if left & self.core == 0 => false,
            Some(attachment) => within(attachment.requires, left),
            None => {
                self.classes.iter().any(|class| class.leaves & left != 0 && class.leaves & right != 0)
                    || self.predicates.iter().any(|predicate| predicate.joins(left, right))
            }
        }
    }

    /// The equalities that can place the rows of a join.
    pub fn links<'a>(&'a self, left: Leaves, right: Leaves, links: &mut Vec<Link<'a>>) {
        links.clear();
        if let Some(attachment) = self.attachment_of(right) {
            return links.extend(attachment.keys.iter().map(Equality::link));
        }
        for class in self.classes.iter().filter(|class| class.leaves & left != 0 && class.leaves & right != 0)
        {
            links.push(Link { sides: [class.member(left), class.member(right)], nulls_equal: false });
        }
        links.extend(self.predicates.iter().filter_map(|predicate| predicate.link(left, right)));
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

impl Class {
    /// Its member in one of these leaves. That of the largest domain is the likeliest to filter a scan.
    pub fn member(&self, leaves: Leaves) -> &Side {
        self.members.iter().rfind(|member| member.leaves & leaves != 0).expect("the class reaches the leaves")
    }
}

/// How many values a key of several columns is drawn from. If they could have far more combinations than the
/// tables have rows, they are taken to be the key of the smaller table.
fn combined_domain<'a>(planner: &Planner, keys: impl Iterator<Item = [&'a Side; 2]> + Clone) -> f64 {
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
