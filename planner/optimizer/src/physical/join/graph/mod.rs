//! The join graph: leaves, and the conditions between them.

mod attachment;
mod rows;

use damson_expr::{Comparison, Expr, ExprKind};
use damson_plan::logical::JoinKind;
use damson_types::ids::ColumnId;

use super::{Leaves, OuterJoin};
use crate::column_set::ColumnSet;
use crate::physical::{Candidates, Planner};
use crate::scalar::{as_equality, equal, hashed_part, is_volatile};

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
            self.domain =
                (self.domain * planner.estimator.domain_factor(&self.expr, &other.expr)).max(other.domain);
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

    pub fn has_full_join(&self) -> bool {
        self.leaves.iter().flat_map(|leaf| &leaf.attachment).any(|join| join.kind == JoinKind::Full)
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
}

impl Class {
    /// Its member in one of these leaves. That of the largest domain is the likeliest to filter a scan.
    pub fn member(&self, leaves: Leaves) -> &Side {
        self.members.iter().rfind(|member| member.leaves & leaves != 0).expect("the class reaches the leaves")
    }
}
