//! Moves rows between processes.

use std::rc::Rc;

use damson_expr::Expr;
use damson_plan::sliced::{Output, Placement};
use damson_types::Type;
use damson_types::ids::ColumnId;

use super::distribution::{Distribution, HashKey, MAX_KEY_COLUMNS, Site};
use super::{Candidate, Physical, Planner, Step, cost};
use crate::scalar::{hashed_part, is_integer};

/// A key with this many values for each segment spreads rows evenly by itself.
pub const EVEN_VALUES_PER_SEGMENT: f64 = 50.0;

impl Planner<'_> {
    /// The cost of a motion that leaves `received` rows with the busiest receiver.
    pub(super) fn motion_cost(
        &self,
        from: Distribution,
        to: Distribution,
        rows: f64,
        received: f64,
        width: f64,
    ) -> f64 {
        let penalty = if to == Distribution::Single(Site::Master) { cost::MASTER_PENALTY } else { 1.0 };
        cost::motion(received.max(rows / self.shares(from)) * penalty, width)
    }

    pub(super) fn motion(&self, input: Candidate, output: Output, to: Distribution) -> Candidate {
        let (from, local) = (input.distribution.once(), input.rows / self.shares(to));
        let order = if output == Output::Gather { input.order } else { vec![] };
        let step = Step::Motion { from, output, order: order.clone() };
        let node = Rc::new(Physical {
            step,
            columns: input.node.columns.clone(),
            inputs: vec![input.node],
            rows: local,
        });
        let cost = input.cost + self.motion_cost(from, to, input.rows, local, input.width);
        Candidate { node, distribution: to, cost, flow: 0.0, order, ..input }
    }

    /// Brings all rows to a site, unless they can be there already. Keeps their order.
    pub(super) fn gather(&self, input: Candidate, site: Site) -> Candidate {
        match input.distribution.site().and_then(|here| here.meet(site)) {
            Some(site) => Candidate { distribution: Distribution::Single(site), ..input },
            None => self.motion(input, Output::Gather, Distribution::Single(site)),
        }
    }

    pub(super) fn redistribute(
        &mut self,
        input: Candidate,
        mut keys: Vec<Expr>,
        map_version: u32,
    ) -> Candidate {
        keys.iter_mut().for_each(|key| *key = hashed_part(key).clone());
        let input = self.compute(input.unordered(), &mut keys);
        let to = Distribution::hashed(HashKey::new(map_version, keys.iter().map(Expr::as_column)));
        self.motion(input, Output::Redistribute(Placement { keys, map_version }), to)
    }

    /// Sends each row to the segment that an `int4` expression names.
    pub(super) fn send_to(&mut self, input: Candidate, mut segment: Expr) -> Candidate {
        let input = self.compute(input.unordered(), [&mut segment]);
        let column = segment.as_column().expect("it was just made a column");
        self.motion(input, Output::Explicit(column), Distribution::Scattered)
    }

    /// Whether rows with equal keys are in one process.
    pub(super) fn is_grouped<'e>(
        &self,
        input: &Candidate,
        keys: impl Iterator<Item = &'e Expr> + Clone,
    ) -> bool {
        match input.distribution {
            Distribution::Hashed(key) => key.columns().iter().all(|&hashed| {
                keys.clone()
                    .filter_map(|key| hashed_part(key).as_column())
                    .any(|key| self.equivalence.same(key, hashed))
            }),
            other => !other.is_divided(),
        }
    }

    /// Plans an input whose rows will be grouped by these keys.
    pub(super) fn wanting<T>(&mut self, keys: Vec<ColumnId>, plan: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.wanted_keys, keys);
        let planned = plan(self);
        self.wanted_keys = outer;
        planned
    }

    /// Redistributes by one key if it spreads rows evenly, and else by several. It prefers a key that will be
    /// wanted again, and then the one with the most values.
    pub(super) fn regroup(&mut self, input: Candidate, keys: &[Expr]) -> Candidate {
        let mut ranked: Vec<(f64, &Expr)> =
            keys.iter().map(|key| (self.estimator.values(key, input.rows), key)).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let is_even = |(values, key): &&(f64, &Expr)| {
            keys.len() > 1
                && *values >= EVEN_VALUES_PER_SEGMENT * f64::from(self.context.segments)
                && self.estimator.hot_share(key) == 0.0
        };
        let is_wanted =
            |(_, key): &&(f64, &Expr)| key.as_column().is_some_and(|id| self.wanted_keys.contains(&id));
        let one = ranked.iter().filter(is_wanted).chain(ranked.first()).find(is_even);
        let chosen = one
            .map_or(&ranked[..], std::slice::from_ref)
            .iter()
            .take(MAX_KEY_COLUMNS)
            .map(|(_, key)| (*key).clone());
        self.redistribute(input, chosen.collect(), self.context.map_version)
    }

    /// The segment that holds a key whose expressions are fixed.
    pub(super) fn holder(&mut self, keys: &[&Expr], map_version: u32) -> Site {
        // Integers of all sizes hash alike, so writing them alike shows more keys to be equal.
        let plain = |key: &&Expr| match hashed_part(key) {
            key if is_integer(&key.ty) && key.as_constant().is_some() => {
                Expr { ty: Type::Int8, ..key.clone() }
            }
            key => key.clone(),
        };
        let placement = Placement { keys: keys.iter().map(plain).collect(), map_version };
        let place = self.holders.iter().position(|other| *other == placement).unwrap_or_else(|| {
            self.holders.push(placement);
            self.holders.len() - 1
        });
        Site::Holder(place as u32)
    }

    /// Whether the master can evaluate it before the plan starts.
    pub(super) fn is_known_at_dispatch(&self, expr: &Expr) -> bool {
        use damson_expr::ExprKind::{Parameter, Raise, SessionCall};
        crate::scalar::is_fixed(expr)
            && expr.walk().all(|part| match part.kind {
                Parameter(number) => number < self.client_parameters,
                SessionCall(_) | Raise(_) => false,
                _ => true,
            })
    }
}
