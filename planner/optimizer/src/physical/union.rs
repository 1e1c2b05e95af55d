//! Unions and recursions.

use std::rc::Rc;

use damson_expr::Expr;
use damson_plan::logical::{Column, Mapping};
use damson_plan::sliced::{self, Output};
use damson_types::Result;
use damson_types::statistics::hull;

use super::distribution::{Distribution, Site};
use super::{Candidate, Physical, Planner, Step, cheapest};
use crate::estimate::{Profile, width};
use crate::tree::Node;

/// A plan, and those of its columns that become the union's.
struct Branch {
    plan: Candidate,
    columns: Vec<Column>,
}

impl Planner<'_> {
    fn branch(&mut self, input: Node, mut values: Vec<Expr>) -> Result<Branch> {
        let plan = cheapest(self.plan(input)?);
        let plan = self.compute(plan, &mut values);
        let columns =
            values.into_iter().filter_map(|value| Some(Column { id: value.as_column()?, ty: value.ty }));
        Ok(Branch { plan, columns: columns.collect() })
    }

    pub(super) fn union(
        &mut self,
        inputs: Vec<Node>,
        Mapping { columns, inputs: values }: Mapping,
    ) -> Result<Candidate> {
        let mut branches: Vec<Branch> = inputs
            .into_iter()
            .zip(values)
            .map(|(input, values)| self.branch(input, values))
            .collect::<Result<_>>()?;
        for (place, column) in columns.iter().enumerate() {
            let values = branches
                .iter()
                .map(|branch| self.estimator.values(&branch.columns[place].expr(), branch.plan.rows));
            let ranges =
                branches.iter().map(|branch| self.estimator.profile(branch.columns[place].id)?.range);
            let profile = Profile::default().with_range(ranges.collect::<Option<Vec<_>>>().and_then(hull));
            self.estimator.set(column.id, profile.with_domain(values.fold(branches.len() as f64, f64::max)));
        }
        let distributions = || branches.iter().map(|branch| branch.plan.distribution);
        if !distributions().any(Distribution::is_divided) || !distributions().all(Distribution::can_move) {
            return Ok(self.append_in_one_place(branches, columns));
        }
        let mut whole: Vec<Branch> =
            branches.extract_if(.., |branch| !branch.plan.distribution.is_divided()).collect();
        if !whole.is_empty() {
            let Branch { plan, columns } = if whole.len() == 1 {
                whole.remove(0)
            } else {
                let columns: Vec<Column> =
                    columns.iter().map(|column| self.ids.column(column.ty.clone())).collect();
                Branch { plan: self.append_in_one_place(whole, columns.clone()), columns }
            };
            branches
                .push(Branch { plan: self.motion(plan, Output::Spread, Distribution::Scattered), columns });
        }
        let in_union = |branch: &Branch| {
            let place = |key| branch.columns.iter().position(|column| self.equivalence.same(column.id, key));
            branch.plan.distribution.map_key(|key| Some(columns[place(key)?].id))
        };
        let first = in_union(&branches[0]);
        let distribution = if branches.iter().all(|branch| in_union(branch) == first) {
            first
        } else {
            Distribution::Scattered
        };
        Ok(self.merge(sliced::Operator::Append, branches, columns, distribution))
    }

    fn append_in_one_place(&mut self, mut branches: Vec<Branch>, columns: Vec<Column>) -> Candidate {
        let distributions = || branches.iter().map(|branch| branch.plan.distribution);
        let start =
            distributions().find(|distribution| !distribution.can_move()).unwrap_or(Distribution::Anywhere);
        let mut distribution =
            distributions().fold(start, |so_far, next| so_far.meet(next).unwrap_or(so_far));
        if let Distribution::Single(site) = distribution {
            branches = branches
                .into_iter()
                .map(|branch| Branch { plan: self.gather(branch.plan, site), ..branch })
                .collect();
            distribution = Distribution::Single(site);
        }
        self.merge(sliced::Operator::Append, branches, columns, distribution)
    }

    /// A recursion runs on one segment, and the rest of its step's inputs go there.
    pub(super) fn recursive(
        &mut self,
        inputs: Vec<Node>,
        operator: sliced::Operator,
        mapping: Mapping,
    ) -> Result<Candidate> {
        self.loops += 1;
        let mut branches = vec![];
        for (input, values) in inputs.into_iter().zip(mapping.inputs) {
            let branch = self.branch(input, values)?;
            branches.push(Branch { plan: self.gather(branch.plan.unordered(), Site::Loop), ..branch });
        }
        self.loops -= 1;
        let site = if self.loops > 0 { Site::Loop } else { Site::AnySegment };
        let plan = self.merge(operator, branches, mapping.columns, Distribution::Single(site));
        Ok(Candidate { rows: plan.rows * 10.0, flow: 0.0, ..plan })
    }

    fn merge(
        &self,
        operator: sliced::Operator,
        branches: Vec<Branch>,
        columns: Vec<Column>,
        distribution: Distribution,
    ) -> Candidate {
        let sum =
            |figure: fn(&Candidate) -> f64| branches.iter().map(|branch| figure(&branch.plan)).sum::<f64>();
        let (rows, cost, flow) = (sum(|plan| plan.rows), sum(|plan| plan.cost), sum(|plan| plan.flow));
        let (set, width) = (
            columns.iter().map(|column| column.id).collect(),
            columns.iter().map(|column| width(&column.ty)).sum(),
        );
        let (nodes, inputs) = branches.into_iter().map(|branch| (branch.plan.node, branch.columns)).unzip();
        let step = Step::Merge { operator, columns, inputs };
        let node =
            Rc::new(Physical { step, inputs: nodes, columns: set, rows: rows / self.shares(distribution) });
        Candidate { node, distribution, rows, width, cost, flow, order: vec![] }
    }
}
