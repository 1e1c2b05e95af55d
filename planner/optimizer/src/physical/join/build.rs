//! Makes the operators of the plan that the search chose.

use std::rc::Rc;

use damson_expr::Expr;
use damson_plan::logical::JoinKind;
use damson_plan::sliced::{self, JoinKey};
use damson_types::Result;

use super::graph::{Attachment, Graph, Link};
use super::search::{Entry, Recipe};

use crate::physical::{Candidate, Physical, Planner, Step};
use crate::scalar::is_volatile;
use crate::tree::deep;

impl Planner<'_> {
    pub(super) fn build(&mut self, graph: &Graph, entries: &[Entry], place: usize) -> Result<Candidate> {
        let entry = &entries[place];
        let (inputs, builds_left) = match entry.recipe {
            Recipe::Leaf { candidate } => {
                return Ok(graph.leaves[entry.set.trailing_zeros() as usize].candidates[candidate]
                    .clone()
                    .unordered());
            }
            Recipe::Join { inputs, builds_left } => (inputs, builds_left),
        };
        let [left, right] = inputs.map(|input| entries[input.entry].set);
        let mut links = vec![];
        graph.links(left, right, &mut links);
        let mut plan = |side: usize| deep(|| self.build(graph, entries, inputs[side].entry));
        let sides = [plan(0)?, plan(1)?];
        let sides = self.bring_together(sides, inputs, &links, graph.attachment_of(right))?;
        let predicates = graph.predicates.iter().filter(|predicate| predicate.joins(left, right));
        let attachment = graph.attachment_of(right);
        let (residual, after): (Vec<Expr>, Vec<_>) = match attachment {
            Some(join) => (join.residual.clone(), predicates.collect()),
            None => {
                let unused = predicates.filter(|predicate| predicate.link(left, right).is_none());
                (unused.map(|predicate| predicate.expr.clone()).collect(), vec![])
            }
        };
        links.extend(attachment.and_then(|join| join.in_key.as_ref()).map(|key| key.link()));
        let build = usize::from(!builds_left);
        let key = |link: &Link| JoinKey {
            probe: link.sides[1 - build].expr.clone(),
            build: link.sides[build].expr.clone(),
            nulls_equal: link.nulls_equal,
        };
        let kind = attachment.map_or(sliced::JoinKind::Inner, |join| sliced_kind(join, builds_left));
        let test = if let sliced::JoinKind::Mark { test, .. } = &kind { test.as_ref() } else { None };
        let volatile = residual.iter().chain(test).any(is_volatile);
        let join = sliced::Join {
            kind,
            keys: links.iter().map(key).collect(),
            residual: (!residual.is_empty()).then(|| Expr::all(residual)),
        };
        let share: f64 = after.iter().map(|predicate| predicate.selectivity).product();
        let plan = self.join(join, sides, builds_left, entry, graph.rows(entry.set) / share.max(1e-9));
        let plan = if volatile { plan.once() } else { plan };
        let after: Vec<Expr> = after.iter().map(|predicate| predicate.expr.clone()).collect();
        Ok(if after.is_empty() { plan } else { self.filter(plan, after, share) })
    }

    fn join(
        &self,
        join: sliced::Join,
        [left, right]: [Candidate; 2],
        builds_left: bool,
        entry: &Entry,
        rows: f64,
    ) -> Candidate {
        use sliced::JoinKind::{Anti, Mark, MarkIn, RightAnti, RightSemi, Semi};
        let (mut columns, mut width) = (left.node.columns.clone(), left.width);
        match join.kind {
            Mark { mark, .. } | MarkIn { mark } => columns.insert(mark),
            Semi | Anti | RightSemi | RightAnti => {}
            _ => {
                columns.add_all(&right.node.columns);
                width = (width + right.width - 1.5 * join.keys.len() as f64).max(1.0);
            }
        }
        let distribution = entry.distribution;
        let inputs = if builds_left { vec![right.node, left.node] } else { vec![left.node, right.node] };
        let step = Step::Operator(sliced::Operator::Join(join));
        let node = Rc::new(Physical { step, inputs, columns, rows: rows / self.shares(distribution) });
        Candidate { node, distribution, rows, width, cost: entry.cost, flow: entry.flow, order: vec![] }
    }
}

fn sliced_kind(attachment: &Attachment, builds_left: bool) -> sliced::JoinKind {
    match (&attachment.kind, builds_left) {
        (JoinKind::Inner, _) => sliced::JoinKind::Inner,
        (JoinKind::Left, false) | (JoinKind::Right, true) => sliced::JoinKind::Left,
        (JoinKind::Left, true) | (JoinKind::Right, false) => sliced::JoinKind::Right,
        (JoinKind::Full, _) => sliced::JoinKind::Full,
        (JoinKind::Single, _) => sliced::JoinKind::Single,
        (JoinKind::Semi, false) => sliced::JoinKind::Semi,
        (JoinKind::Semi, true) => sliced::JoinKind::RightSemi,
        (JoinKind::Anti, false) => sliced::JoinKind::Anti,
        (JoinKind::Anti, true) => sliced::JoinKind::RightAnti,
        (JoinKind::Mark { mark, .. }, _) if attachment.in_key.is_some() => {
            sliced::JoinKind::MarkIn { mark: *mark }
        }
        (JoinKind::Mark { mark, test }, _) => sliced::JoinKind::Mark { mark: *mark, test: test.clone() },
    }
}
