//! The ways to bring the two sides of a join together, and what each costs.

use damson_plan::logical::JoinKind;
use damson_types::ids::ColumnId;

use super::{Entry, Input, Pair, Plans, Preparation, Recipe, Search, bit};
use crate::estimate::drawn;
use crate::physical::cost;
use crate::physical::distribution::{Distribution, HashKey, MAX_KEY_COLUMNS, Site};
use crate::physical::join::graph::{Link, least_skewed};
use crate::physical::motion::EVEN_VALUES_PER_SEGMENT;

const NARROW_WIDTH: f64 = 8.0;

impl Search<'_> {
    /// Offers each way to bring matching rows together, with the distribution of its result.
    pub(super) fn placements(
        &self,
        pair: &Pair,
        sides: [&Plans; 2],
        offer: &mut dyn FnMut([Input; 2], Distribution),
    ) {
        let distribution = |entry: usize| self.entries[entry].distribution;
        let stay = |entry| Input { entry, moved_to: None, preparation: Preparation::None };
        let send = |entry, to| Input { entry, moved_to: Some(to), preparation: Preparation::None };
        for &left in &sides[0].entries {
            for &right in &sides[1].entries {
                if let Some(result) = pair.in_place(distribution(left), distribution(right)) {
                    offer([stay(left), stay(right)], result);
                }
            }
        }
        let cheapest = sides.map(|side| side.entries[0]);
        let movable = cheapest.map(|entry| distribution(entry).can_move());
        for (staying, moving) in [(0, 1), (1, 0)].into_iter().filter(|(_, moving)| movable[*moving]) {
            for &entry in &sides[staying].entries {
                let here = distribution(entry);
                let mut try_to = |to: Distribution| {
                    let (mut inputs, mut places) = ([stay(entry); 2], [here; 2]);
                    (inputs[moving], places[moving]) = (send(cheapest[moving], to), to);
                    if let Some(result) = pair.in_place(places[0], places[1]) {
                        offer(inputs, result);
                    }
                };
                if let Distribution::Hashed(key) = here {
                    pair.across(key, staying).into_iter().for_each(|key| try_to(Distribution::Hashed(key)));
                }
                try_to(if here.is_divided() { Distribution::Replicated } else { here.once() });
            }
        }
        if movable == [true; 2] {
            let can_spread = |side: &usize| {
                // Copying rows to the hot ones would repeat those that an outer join returns unmatched.
                let can_copy = *pair.kind == JoinKind::Inner || *side == 0 && *pair.kind != JoinKind::Full;
                let link = least_skewed(pair.links, *side).filter(|link| !link.nulls_equal);
                link.map(|link| link.sides[*side]).is_some_and(|key| {
                    if key.hot_share > 0.0 {
                        can_copy
                    } else {
                        key.null_share > 0.0 && (can_copy || *pair.kind == JoinKind::Full)
                    }
                })
            };
            for side in (0..2).filter(can_spread) {
                let mut inputs = cheapest.map(|entry| Input {
                    preparation: Preparation::CopyHot,
                    ..send(entry, Distribution::Scattered)
                });
                inputs[side].preparation = Preparation::SpreadHot;
                offer(inputs, Distribution::Scattered);
            }
        }
        if movable == [true; 2] && cheapest.iter().any(|entry| distribution(*entry).is_divided()) {
            let gathered = Distribution::Single(Site::Free);
            offer(cheapest.map(|entry| send(entry, gathered)), gathered);
            if let Some(keys) = self.even_keys(pair.links) {
                offer(
                    [send(cheapest[0], keys[0]), send(cheapest[1], keys[1])],
                    pair.in_place(keys[0], keys[1]).unwrap_or(Distribution::Scattered),
                );
            }
        }
    }

    /// What to redistribute both sides by: the one key with the most values if they are enough.
    fn even_keys(&self, links: &[Link]) -> Option<[Distribution; 2]> {
        let values = |link: &Link| link.sides[0].domain.min(link.sides[1].domain);
        let enough = EVEN_VALUES_PER_SEGMENT * f64::from(self.planner.context.segments);
        let even = links.iter().filter(|link| {
            values(link) >= enough && link.sides.iter().all(|side| side.hot_or_null_share() == 0.0)
        });
        let best = even.max_by(|a, b| values(a).total_cmp(&values(b)));
        let chosen = best.map_or(&links[..links.len().min(MAX_KEY_COLUMNS)], std::slice::from_ref);
        let key = |side: usize| {
            HashKey::new(
                self.planner.context.map_version,
                chosen.iter().map(|link| Some(link.sides[side].key)),
            )
        };
        Some([Distribution::Hashed(key(0)?), Distribution::Hashed(key(1)?)])
    }

    /// The same placement with a side made smaller before it moves, in each way that might pay.
    pub(super) fn preparations(&self, pair: &Pair, inputs: [Input; 2]) -> [Option<[Input; 2]>; 3] {
        let prepared = |side: usize, preparation, applies: bool| {
            let (mut inputs, own) = (inputs, inputs[side]);
            inputs[side].preparation = preparation;
            let moves_much = own.moved_to.is_some()
                && own.preparation == Preparation::None
                && pair.rows[side] > cost::LIGHT_ROWS;
            (applies && moves_much && !pair.links.is_empty()).then_some(inputs)
        };
        let reduced = |side: usize| {
            let is_divided = |side: usize| self.entries[inputs[side].entry].distribution.is_divided();
            // An inner join can broadcast the whole of a narrow side instead.
            let is_useful = match pair.kind {
                JoinKind::Inner => pair.widths[1 - side] > NARROW_WIDTH,
                kind => side == 1 && *kind != JoinKind::Full,
            };
            let is_possible =
                is_divided(side) && (is_divided(1 - side) || inputs[1 - side].moved_to.is_some());
            prepared(
                side,
                Preparation::Reduce { share: pair.matched[side] },
                is_useful && is_possible && pair.matched[side] < 0.5,
            )
        };
        let only_asks =
            matches!(pair.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { test: None, .. })
                && pair.attachment.is_some_and(|join| join.residual.is_empty());
        [reduced(0), reduced(1), prepared(1, Preparation::Deduplicate, only_asks)]
    }

    /// The cost of one side up to its motion, and the rows that it then has.
    fn prepare(&self, pair: &Pair, input: Input, side: usize) -> (f64, f64) {
        let (entry, rows) = (&self.entries[input.entry], pair.rows[side]);
        let shares = self.planner.shares(entry.distribution);
        match input.preparation {
            Preparation::None => (entry.cost, rows),
            Preparation::Reduce { share } => {
                let (keys, kept) = (pair.rows[1 - side], rows * share);
                let is_filtered =
                    pair.links.iter().any(|link| entry.filterable & bit(link.sides[side].key) != 0);
                let saved = if is_filtered { entry.flow * (1.0 - share) } else { 0.0 };
                let probing = rows / shares * cost::TEST
                    + cost::probe(if is_filtered { kept } else { rows } / shares, keys);
                let sending = cost::SLICE
                    + keys / shares * pair.widths[1 - side] * cost::COPY
                    + cost::motion(keys, 1.0)
                    + cost::build(keys, 0.0);
                (entry.cost - saved + probing + sending, kept)
            }
            Preparation::Deduplicate => {
                let groups = drawn(pair.attachment.map_or(rows, |join| join.distinct_keys), rows / shares);
                (entry.cost + cost::aggregate(rows / shares, groups, pair.links.len(), 0), groups * shares)
            }
            Preparation::SpreadHot => (entry.cost + rows / shares * cost::SKEW_ROUTING, rows),
            Preparation::CopyHot => {
                let link = least_skewed(pair.links, 1 - side).expect("hot keys are keys");
                let (own, hot_share) = (link.sides[side], link.sides[1 - side].hot_share);
                let copied = if hot_share > 0.0 {
                    (own.hot_share + 1.0 / hot_share / own.domain).min(1.0)
                } else {
                    0.0
                };
                let segments = f64::from(self.planner.context.segments);
                (entry.cost + rows / shares * cost::SKEW_ROUTING, rows * (1.0 + copied * (segments - 1.0)))
            }
        }
    }

    pub(super) fn cost(&self, pair: &Pair, inputs: [Input; 2], distribution: Distribution) -> Entry {
        let planner = self.planner;
        let arrive = |side: usize| {
            let (entry, rows) = (&self.entries[inputs[side].entry], pair.rows[side]);
            let Some(to) = inputs[side].moved_to else {
                let local = rows / planner.shares(entry.distribution);
                return Arrival {
                    rows: local,
                    cost: entry.cost,
                    flow: entry.flow,
                    filterable: entry.filterable,
                };
            };
            let (cost, rows) = self.prepare(pair, inputs[side], side);
            let hot_share = if inputs[side].preparation == Preparation::Deduplicate {
                0.0
            } else {
                pair.hot_share(to, side)
            };
            let local = rows * cost::busiest_share(hot_share, planner.shares(to));
            let cost = cost + planner.motion_cost(entry.distribution, to, rows, local, pair.widths[side]);
            Arrival { rows: local, cost, flow: 0.0, filterable: 0 }
        };
        let sides = [arrive(0), arrive(1)];
        let output = pair.result_rows / planner.shares(distribution) * pair.result_width * cost::COPY;
        let with_build = |build: usize| {
            let (probe_side, build_side) = (&sides[1 - build], &sides[build]);
            let drops_unmatched = matches!(pair.kind, JoinKind::Inner | JoinKind::Semi)
                || build == 0 && *pair.kind != JoinKind::Full;
            let is_filtered = drops_unmatched
                && pair.links.iter().any(|link| probe_side.filterable & bit(link.sides[1 - build].key) != 0);
            let passing = if is_filtered { pair.matched[1 - build] } else { 1.0 };
            let probing = if pair.has_keys {
                cost::probe(probe_side.rows * passing, build_side.rows)
            } else {
                probe_side.rows * build_side.rows * cost::NESTED_LOOP_PAIR
            };
            let testing = if is_filtered && passing < 0.9 { probe_side.rows * cost::TEST } else { 0.0 };
            let flow = probe_side.flow * passing + testing + probing + output;
            let cost = probe_side.cost - probe_side.flow
                + flow
                + build_side.cost
                + cost::build(build_side.rows, pair.widths[build]);
            (cost, flow)
        };
        let can_build_left = !matches!(pair.kind, JoinKind::Single | JoinKind::Mark { .. });
        let (usual, swapped) = (with_build(1), with_build(0));
        let builds_left = can_build_left && swapped.0 < usual.0;
        let (cost, flow) = if builds_left { swapped } else { usual };
        let filterable = match pair.kind {
            JoinKind::Inner => sides[0].filterable | sides[1].filterable,
            JoinKind::Full => 0,
            _ => sides[0].filterable,
        };
        Entry {
            set: pair.set,
            distribution,
            cost,
            flow,
            filterable,
            recipe: Recipe::Join { inputs, builds_left },
        }
    }
}

/// One side of a join, once it is in place.
struct Arrival {
    /// In the busiest process.
    rows: f64,
    cost: f64,
    flow: f64,
    filterable: u64,
}

impl Pair<'_> {
    /// The key of the other side that matches a key of `side`.
    fn across(&self, key: HashKey, side: usize) -> Option<HashKey> {
        key.map(|column| {
            self.links.iter().find(|link| link.sides[side].key == column).map(|link| link.sides[1 - side].key)
        })
    }

    fn hot_share(&self, to: Distribution, side: usize) -> f64 {
        let Distribution::Hashed(key) = to else { return 0.0 };
        let used = self.links.iter().filter(|link| key.columns().contains(&link.sides[side].key));
        let share = |link: &Link| {
            if link.drops_nulls(self.kind, side) {
                link.sides[side].hot_share
            } else {
                link.sides[side].hot_or_null_share()
            }
        };
        used.map(share).fold(1.0, f64::min)
    }

    /// The distribution of the result, if the join is right with its inputs where they are.
    ///
    /// A side whose unmatched rows are returned must not be in many copies while the other is divided. NULLs
    /// that the join makes are not where their hash says, so only a side that is never extended keeps its key.
    fn in_place(&self, left: Distribution, right: Distribution) -> Option<Distribution> {
        match (left, right) {
            (Distribution::Hashed(left_key), Distribution::Hashed(right_key)) => {
                let linked = |(a, b): (&ColumnId, &ColumnId)| {
                    self.links.iter().any(|link| link.sides[0].key == *a && link.sides[1].key == *b)
                };
                let (a, b) = (left_key.columns(), right_key.columns());
                let together = left_key.map_version == right_key.map_version
                    && a.len() == b.len()
                    && a.iter().zip(b).all(linked);
                together.then_some(if *self.kind == JoinKind::Full { Distribution::Scattered } else { left })
            }
            _ if left.is_divided() => (right.is_everywhere() && *self.kind != JoinKind::Full).then_some(left),
            _ if right.is_divided() => {
                (left.is_everywhere() && *self.kind == JoinKind::Inner).then_some(right)
            }
            _ => left.meet(right),
        }
    }
}
