//! The motions below a join, and what makes them smaller or more even.

use std::rc::Rc;

use damson_expr::{Arithmetic, CastKind, Expr, ExprKind, resolve};
use damson_plan::logical::{JoinKind, TableCall};
use damson_plan::sliced::{self, JoinKey, Output, Stage};
use damson_types::{Result, Type, Value};

use super::graph::{Attachment, Link, least_skewed};
use super::search::{Input, Preparation};
use crate::estimate::drawn;
use crate::forms::merging_keys;
use crate::physical::distribution::Distribution;
use crate::physical::{Candidate, Physical, Planner, Step};
use crate::scalar::{arithmetic, case, integer, not_null, without_widening};
use crate::tree::Aggregate;

impl Planner<'_> {
    pub(super) fn bring_together(
        &mut self,
        [mut left, mut right]: [Candidate; 2],
        inputs: [Input; 2],
        links: &[Link],
        attachment: Option<&Attachment>,
    ) -> Result<[Candidate; 2]> {
        if let Preparation::Reduce { share } = inputs[0].preparation {
            right = self.spool(right);
            left = self.keep_matching(left, right.clone(), links, 0, share);
        }
        match (inputs[1].preparation, attachment) {
            (Preparation::Reduce { share }, _) => {
                left = self.spool(left);
                right = self.keep_matching(right, left.clone(), links, 1, share);
            }
            (Preparation::Deduplicate, Some(join)) => {
                right = self.deduplicate(right, links, join.distinct_keys)
            }
            (Preparation::CopyHot, _) => return self.split_hot_keys(left, right, links, 0),
            (Preparation::SpreadHot, _) => {
                return self.split_hot_keys(right, left, links, 1).map(|[right, left]| [left, right]);
            }
            _ => {}
        }
        let kind = attachment.map_or(&JoinKind::Inner, |join| &join.kind);
        Ok([
            self.move_side(left, inputs[0].moved_to, links, kind, 0),
            self.move_side(right, inputs[1].moved_to, links, kind, 1),
        ])
    }

    fn move_side(
        &mut self,
        mut plan: Candidate,
        to: Option<Distribution>,
        links: &[Link],
        kind: &JoinKind,
        side: usize,
    ) -> Candidate {
        let Some(to) = to else { return plan };
        for link in
            links.iter().filter(|link| link.sides[side].null_share > 0.0 && link.drops_nulls(kind, side))
        {
            plan = self.filter(
                plan,
                vec![not_null(link.sides[side].expr.clone())],
                1.0 - link.sides[side].null_share,
            );
        }
        match to {
            Distribution::Single(_) => self.motion(plan, Output::Gather, to),
            Distribution::Hashed(key) => {
                let sides = || links.iter().map(|link| link.sides[side]);
                let exprs =
                    key.columns().iter().filter_map(|column| sides().find(|side| side.key == *column));
                self.redistribute(plan, exprs.map(|side| side.expr.clone()).collect(), key.map_version)
            }
            _ => self.motion(plan, Output::Broadcast, to),
        }
    }

    fn keep_matching(
        &self,
        plan: Candidate,
        other: Candidate,
        links: &[Link],
        side: usize,
        share: f64,
    ) -> Candidate {
        let other = self.motion(other, Output::Broadcast, Distribution::Replicated);
        let key = |link: &Link| JoinKey {
            probe: link.sides[side].expr.clone(),
            build: link.sides[1 - side].expr.clone(),
            nulls_equal: link.nulls_equal,
        };
        let join = sliced::Join {
            kind: sliced::JoinKind::Semi,
            keys: links.iter().map(key).collect(),
            residual: None,
        };
        let (columns, rows) = (plan.node.columns.clone(), plan.node.rows * share);
        let node = Physical {
            step: Step::Operator(sliced::Operator::Join(join)),
            inputs: vec![plan.node, other.node],
            columns,
            rows,
        };
        Candidate { node: Rc::new(node), rows: (plan.rows * share).max(1.0), ..plan }
    }

    fn deduplicate(&self, plan: Candidate, links: &[Link], distinct_keys: f64) -> Candidate {
        let Some(keys) = merging_keys(links.iter().map(|link| &link.sides[1].expr), |_| true) else {
            return plan;
        };
        let groups = drawn(distinct_keys, self.local_rows(&plan)) * self.shares(plan.distribution);
        self.stage(plan, Aggregate { keys, calls: vec![] }, Stage::Partial, groups)
    }

    /// Deals out the skewed side's rows with hot keys, and sends their matches to every segment. Other keys go
    /// where their hash says. After Xu et al., "Handling Data Skew in Parallel Joins" (2008).
    fn split_hot_keys(
        &mut self,
        skewed: Candidate,
        other: Candidate,
        links: &[Link],
        side: usize,
    ) -> Result<[Candidate; 2]> {
        let link = least_skewed(links, side).expect("hot keys are keys");
        let (key, other_key) = (&link.sides[side].expr, &link.sides[1 - side].expr);
        let constant = |value: &Value| {
            Expr::constant(value.clone(), without_widening(key).ty.clone())
                .cast(key.ty.clone(), CastKind::Implicit)
        };
        let hot = self
            .estimator
            .hot_values(key)
            .into_iter()
            .filter(|(value, _)| !value.is_null() && link.sides[side].hot_share > 0.0);
        let hot: Vec<Expr> = hot.map(|(value, _)| constant(value)).collect();
        let is_hot = |key: &Expr| match hot.is_empty() {
            true => Expr::boolean(false),
            false => {
                Expr::new(ExprKind::InList, [key].into_iter().chain(&hot).cloned().collect(), Type::Bool)
            }
        };
        let segments = self.context.segments;
        let segment = |number: Expr| {
            arithmetic(number, Arithmetic::Remainder, Expr::bigint(segments.into()))
                .cast(Type::Int4, CastKind::Assignment)
        };
        let home = |key: &Expr| resolve::function("damson_hash", vec![key.clone()]).map(segment);

        let mut deal = |plan: Candidate, dealt: Expr, key: &Expr| -> Result<(Candidate, Expr)> {
            let number = self.ids.column(Type::Int8);
            let plan = self.add(plan.once(), sliced::Operator::Number(number.id), [number.id], 1.0, 1.0);
            Ok((plan, case([(dealt, segment(number.expr()))], home(key)?)))
        };
        let (skewed, target) = deal(skewed, Expr::any([key.clone().null_test(), is_hot(key)]), key)?;
        let (other, mut own) = deal(other, other_key.clone().null_test(), other_key)?;
        let skewed = self.send_to(skewed, target);
        let mut other = self.compute(other, [&mut own]);
        if !hot.is_empty() {
            let bounds = [0, segments - 1]
                .map(|bound| case([(is_hot(other_key), integer(bound.into()))], own.clone()));
            let (series, column) =
                (resolve::table_function("generate_series", bounds.to_vec())?, self.ids.column(Type::Int4));
            own = column.expr();
            let calls = vec![TableCall {
                function: series.function,
                args: series.args,
                columns: vec![column.clone()],
            }];
            other =
                self.add(other, sliced::Operator::Expand { calls, ordinality: None }, [column.id], 1.0, 1.0);
        }
        Ok([skewed, self.send_to(other, own)])
    }
}
