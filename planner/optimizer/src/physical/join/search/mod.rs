//! Dynamic programming over the connected sets of leaves, with distribution as a property of each plan. Past
//! a limit it turns greedy (Fegaras, "A New Heuristic for Optimizing Large Queries", 1998).

mod placement;

use damson_plan::logical::JoinKind;
use damson_plan::sliced;
use damson_types::ids::ColumnId;
use damson_types::{Layout, Type};
use foldhash::HashMap;

use super::Leaves;
use super::graph::{Attachment, Graph, Link, members};

use crate::physical::distribution::Distribution;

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
    /// The other side's keys are broadcast to it, and only the `share` of rows that match one move.
    Reduce {
        share: f64,
    },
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
            self.preparations(&pair, inputs)
                .into_iter()
                .flatten()
                .for_each(|inputs| consider(inputs, distribution));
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
}
