//! Dynamic programming over the connected sets of leaves, with distribution as a property of each plan. Past
//! a limit it turns greedy (Fegaras, "A New Heuristic for Optimizing Large Queries", 1998).

use damson_plan::logical::JoinKind;
use damson_plan::sliced;
use damson_types::ids::ColumnId;
use damson_types::{Layout, Type};
use foldhash::HashMap;

use super::Leaves;
use super::graph::{Attachment, Graph, Link, least_skewed, members};
use crate::estimate::drawn;
use crate::physical::distribution::{Distribution, HashKey, MAX_KEY_COLUMNS, Site};
use crate::physical::motion::EVEN_VALUES_PER_SEGMENT;
use crate::physical::{Physical, Planner, Step, cost};
use crate::scalar::without_widening;

/// The most leaves, and the most pairs of sets, that are searched exhaustively.
const MAX_EXHAUSTIVE_LEAVES: usize = 12;
const MAX_EXHAUSTIVE_PAIRS: usize = 4_000;
const MAX_PLANS_PER_SET: usize = 3;

/// A plan for a set of leaves.
#[derive(Clone, Copy)]
pub struct Entry {
    pub set: Leaves,
    pub distribution: Distribution,
    pub cost: f64,
    pub flow: f64,
    /// The keys on which a join's filter would reach a scan, as bits.
    filterable: u64,
    pub recipe: Recipe,
}

#[derive(Clone, Copy)]
pub enum Recipe {
    Leaf { candidate: usize },
    Join { inputs: [Input; 2], builds_left: bool },
}

#[derive(Clone, Copy)]
pub struct Input {
    pub entry: usize,
    /// Where a motion takes it, if one does.
    pub moved_to: Option<Distribution>,
    pub preparation: Preparation,
}

/// What is done to a side before it moves.
#[derive(Clone, Copy, PartialEq)]
pub enum Preparation {
    None,
    /// The other side's keys are broadcast to it, and only rows that match one move.
    Reduce,
    /// Repeats of a key are dropped, since the join only asks whether there is a match.
    Deduplicate,
    /// Rows with a hot key are dealt among the segments.
    SpreadHot,
    /// Rows with a key that is hot on the other side go to every segment.
    CopyHot,
}

struct Plans {
    rows: f64,
    width: f64,
    /// The cheapest first.
    entries: Vec<usize>,
}

/// Returns all entries, and the places of the best ones for the whole graph.
pub fn search(planner: &Planner, graph: &Graph) -> (Vec<Entry>, Vec<usize>) {
    let mut search = Search { planner, graph, entries: vec![], sets: HashMap::default(), links: vec![] };
    (0..graph.leaves.len()).for_each(|place| search.add_leaf(place));
    match connected_pairs(graph) {
        Some(pairs) => pairs.into_iter().for_each(|(left, right)| search.join(left, right)),
        None => search.greedy(),
    }
    let best = search.sets.remove(&graph.all()).expect("the search joins all leaves").entries;
    (search.entries, best)
}

/// Each pair of connected sets that a condition joins, after those that make the sets. `None` if they are too
/// many, or if a cross product is needed.
fn connected_pairs(graph: &Graph) -> Option<Vec<(Leaves, Leaves)>> {
    if graph.leaves.len() > MAX_EXHAUSTIVE_LEAVES {
        return None;
    }
    let (mut connected, mut pairs) = (vec![false; 1 << graph.leaves.len()], vec![]);
    for set in 1..=graph.all() {
        // `left` always has the set's first leaf, so each split comes up once.
        let rest = set & (set - 1);
        let mut right = rest;
        connected[set as usize] = rest == 0;
        while right != 0 {
            let left = set ^ right;
            if connected[left as usize] && connected[right as usize] {
                let pair = if left & graph.core == 0 { (right, left) } else { (left, right) };
                if graph.connects(pair.0, pair.1) {
                    connected[set as usize] = true;
                    pairs.push(pair);
                }
            }
            right = (right - 1) & rest;
        }
        if pairs.len() > MAX_EXHAUSTIVE_PAIRS {
            return None;
        }
    }
    connected[graph.all() as usize].then_some(pairs)
}

/// The executor makes filters of integer keys only.
fn can_filter(ty: &Type) -> bool {
    matches!(ty.layout(), Layout::Int16 | Layout::Int32 | Layout::Int64 | Layout::Decimal(_))
}

fn bit(key: ColumnId) -> u64 {
    1 << (key.0 % 64)
}

/// Whether a filter on a column can get from this node to the scan that defines it.
fn reaches_scan(node: &Physical, column: ColumnId) -> bool {
    use sliced::Operator::{Aggregate, Filter, Join, Project, Scan};
    match &node.step {
        Step::Operator(Scan(_)) => true,
        Step::Operator(Filter(_) | Project(_) | Join(_) | Aggregate(_)) | Step::Merge { .. } => {
            node.inputs.iter().any(|input| input.columns.contains(column) && reaches_scan(input, column))
        }
        _ => false,
    }
}

struct Search<'a> {
    planner: &'a Planner<'a>,
    graph: &'a Graph,
    entries: Vec<Entry>,
    sets: HashMap<Leaves, Plans>,
    links: Vec<Link<'a>>,
}

/// What all ways to join two sets have in common.
struct Pair<'a> {
    set: Leaves,
    kind: &'a JoinKind,
    attachment: Option<&'a Attachment>,
    links: &'a [Link<'a>],
    has_keys: bool,
    rows: [f64; 2],
    widths: [f64; 2],
    /// The share of each side's rows that have a row with equal keys on the other.
    matched: [f64; 2],
    result_rows: f64,
    result_width: f64,
}

impl<'a> Search<'a> {
    fn add_leaf(&mut self, place: usize) {
        let (graph, set) = (self.graph, 1 << place);
        let attachments = graph.leaves.iter().filter_map(|leaf| leaf.attachment.as_ref());
        let equalities = attachments
            .flat_map(|join| &join.keys)
            .chain(graph.predicates.iter().flat_map(|predicate| &predicate.equality));
        let sides = graph
            .classes
            .iter()
            .flat_map(|class| &class.members)
            .chain(equalities.flat_map(|equality| &equality.sides));
        let keys: Vec<_> = sides
            .filter(|side| side.leaves == set && can_filter(&side.expr.ty))
            .filter_map(|side| Some((side.key, without_widening(&side.expr).as_column()?)))
            .collect();
        let (candidates, first) = (&graph.leaves[place].candidates, self.entries.len());
        for (candidate, plan) in candidates.iter().enumerate() {
            let reached = keys.iter().filter(|(_, column)| reaches_scan(&plan.node, *column));
            let filterable = reached.fold(0, |bits, (key, _)| bits | bit(*key));
            let recipe = Recipe::Leaf { candidate };
            self.entries.push(Entry {
                set,
                distribution: plan.distribution,
                cost: plan.cost,
                flow: plan.flow,
                filterable,
                recipe,
            });
        }
        let mut entries: Vec<usize> = (first..self.entries.len()).collect();
        entries.sort_by(|a, b| self.entries[*a].cost.total_cmp(&self.entries[*b].cost));
        self.sets.insert(set, Plans { rows: candidates[0].rows, width: candidates[0].width, entries });
    }

    /// Again and again, makes the join that grows its larger input least.
    fn greedy(&mut self) {
        let graph = self.graph;
        let mut sets: Vec<Leaves> = members(graph.all()).map(|place| 1 << place).collect();
        let mut known_rows: HashMap<Leaves, f64> = HashMap::default();
        while sets.len() > 1 {
            let mut best: Option<((bool, f64), Leaves, Leaves)> = None;
            for (&left, &right) in sets.iter().flat_map(|left| sets.iter().map(move |right| (left, right))) {
                let in_core = right & graph.core != 0;
                if left & graph.core == 0 || in_core && left >= right {
                    continue;
                }
                let is_cross = !graph.connects(left, right);
                if is_cross && (!in_core || best.is_some_and(|((cross, _), ..)| !cross)) {
                    continue;
                }
                let rows = *known_rows.entry(left | right).or_insert_with(|| graph.rows(left | right));
                let larger = self.sets[&left].rows.max(self.sets[&right].rows);
                let rank = (is_cross, if is_cross { rows } else { rows / larger * rows.powf(0.1) });
                if best.is_none_or(|(other, ..)| rank < other) {
                    best = Some((rank, left, right));
                }
            }
            let (_, left, right) =
                best.expect("two core sets can always be joined, and then each other leaf");
            self.join(left, right);
            sets.retain(|set| *set != left && *set != right);
            sets.push(left | right);
        }
    }

    fn join(&mut self, left: Leaves, right: Leaves) {
        let (graph, set) = (self.graph, left | right);
        let mut links = std::mem::take(&mut self.links);
        graph.links(left, right, &mut links);
        let attachment = graph.attachment_of(right);
        let kind = attachment.map_or(&JoinKind::Inner, |join| &join.kind);
        let existing = self.sets.remove(&set);
        let sides = [&self.sets[&left], &self.sets[&right]];
        let (rows, widths) = (sides.map(|side| side.rows), sides.map(|side| side.width));
        let mut plans = existing.unwrap_or_else(|| {
            let hides_right = matches!(kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { .. });
            // The keys of an inner join are mostly not needed after it.
            let width = if hides_right {
                widths[0]
            } else {
                (widths[0] + widths[1] - 1.5 * links.len() as f64).max(1.0)
            };
            Plans { rows: graph.rows(set), width, entries: vec![] }
        });
        let matched = match attachment {
            Some(join) => [join.matched, (rows[0] * join.selectivity).min(1.0)],
            None => rows.map(|rows| (plans.rows / rows).min(1.0)),
        };
        let has_keys = !links.is_empty() || attachment.is_some_and(|join| join.in_key.is_some());
        let pair = Pair {
            set,
            kind,
            attachment,
            links: &links,
            has_keys,
            rows,
            widths,
            matched,
            result_rows: plans.rows,
            result_width: plans.width,
        };
        let mut best: Vec<Entry> = vec![];
        let mut consider = |inputs, distribution: Distribution| {
            let is_heavy = rows[0].max(rows[1]).max(pair.result_rows) > cost::LIGHT_ROWS;
            let distribution = if is_heavy { distribution.on_segments() } else { distribution };
            let entry = self.cost(&pair, inputs, distribution);
            match best.iter_mut().find(|other| other.distribution == distribution) {
                Some(other) if other.cost <= entry.cost => {}
                Some(other) => *other = entry,
                None => best.push(entry),
            }
        };
        self.placements(&pair, sides, &mut |inputs, distribution| {
            consider(inputs, distribution);
            for preparation in self.preparations(&pair, inputs).into_iter().flatten() {
                consider([inputs[0], Input { preparation, ..inputs[1] }], distribution);
            }
        });
        best.into_iter().for_each(|entry| self.keep(&mut plans, entry));
        self.sets.insert(set, plans);
        self.links = links;
    }

    /// Keeps an entry unless a motion would give a cheaper one its distribution.
    fn keep(&mut self, plans: &mut Plans, entry: Entry) {
        let entries = &mut self.entries;
        let margin = cost::motion(plans.rows, plans.width);
        if plans.entries.first().is_some_and(|&first| entry.cost > entries[first].cost + margin) {
            return;
        }
        match plans.entries.iter().find(|&&other| entries[other].distribution == entry.distribution) {
            Some(&other) if entries[other].cost <= entry.cost => return,
            // Nothing refers to it yet: a set is complete before a larger one uses it.
            Some(&other) => entries[other] = entry,
            None => {
                plans.entries.push(entries.len());
                entries.push(entry);
            }
        }
        plans.entries.sort_by(|a, b| entries[*a].cost.total_cmp(&entries[*b].cost));
        let limit = entries[plans.entries[0]].cost + margin;
        plans.entries.retain(|&other| entries[other].cost <= limit);
        plans.entries.truncate(MAX_PLANS_PER_SET);
    }

    /// Offers each way to bring matching rows together, with the distribution of its result.
    fn placements(&self, pair: &Pair, sides: [&Plans; 2], offer: &mut dyn FnMut([Input; 2], Distribution)) {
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

    /// What might shrink the right side before it moves.
    fn preparations(&self, pair: &Pair, [left, right]: [Input; 2]) -> [Option<Preparation>; 2] {
        let entries = [&self.entries[left.entry], &self.entries[right.entry]];
        let is_worth_it = right.moved_to.is_some()
            && right.preparation == Preparation::None
            && pair.rows[1] > cost::LIGHT_ROWS;
        let Some(join) = pair.attachment.filter(|_| is_worth_it && !pair.links.is_empty()) else {
            return [None; 2];
        };
        let reduces = join.kind != JoinKind::Full
            && pair.matched[1] < 0.5
            && entries[1].distribution.is_divided()
            && (entries[0].distribution.is_divided() || left.moved_to.is_some());
        let only_asks =
            matches!(join.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { test: None, .. });
        [
            reduces.then_some(Preparation::Reduce),
            (only_asks && join.residual.is_empty()).then_some(Preparation::Deduplicate),
        ]
    }

    /// The cost of one side up to its motion, and the rows that it then has.
    fn prepare(&self, pair: &Pair, input: Input, side: usize) -> (f64, f64) {
        let (entry, rows) = (&self.entries[input.entry], pair.rows[side]);
        let shares = self.planner.shares(entry.distribution);
        match input.preparation {
            Preparation::None => (entry.cost, rows),
            Preparation::Reduce => {
                let (keys, kept) = (pair.rows[0], rows * pair.matched[1]);
                let is_filtered =
                    pair.links.iter().any(|link| entry.filterable & bit(link.sides[1].key) != 0);
                let saved = if is_filtered { entry.flow * (1.0 - pair.matched[1]) } else { 0.0 };
                let probing = rows / shares * cost::TEST
                    + cost::probe(if is_filtered { kept } else { rows } / shares, keys);
                let sending = cost::SLICE
                    + keys * pair.widths[0] * cost::COPY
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

    fn cost(&self, pair: &Pair, inputs: [Input; 2], distribution: Distribution) -> Entry {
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
