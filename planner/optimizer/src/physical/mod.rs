//! Chooses how and where each operator runs.
//!
//! Each node of the tree gets a few candidates, the cheapest for each useful distribution, and its parent
//! builds on them.

mod aggregate;
mod change;
mod cost;
pub mod distribution;
mod external;
mod join;
mod motion;
mod order;
mod scan;
mod spool;
mod union;

use std::rc::Rc;
use std::sync::Arc;

use damson_catalog::Object;
use damson_expr::{Expr, SortKey};
use damson_plan::explain::ColumnNames;
use damson_plan::logical::{Column, ColumnIds, Source, TableCall};
use damson_plan::sliced::{self, Output, Placement};
use damson_types::Result;
use damson_types::ids::ColumnId;
use foldhash::HashMap;

use self::distribution::{Distribution, Equivalence, Site};
use crate::Context;
use crate::column_set::ColumnSet;
use crate::estimate::{Estimator, Profile, width};
use crate::scalar::{as_integer, hashed_part, is_volatile};
use crate::tree::{Forest, Node, Operator, Scalar, deep};
use crate::verify::Policies;

/// The chosen plans of a forest.
pub struct Chosen {
    /// Runs on the master, unless `output` is empty and it only writes.
    pub main: Candidate,
    pub output: Vec<Column>,
    /// Each reads only earlier ones.
    pub subplans: Vec<Subordinate>,
    pub holders: Vec<Placement>,
    pub names: ColumnNames,
    pub reusable: bool,
    pub policies: Policies,
    /// All column ids are below this.
    pub column_count: usize,
}

/// A plan that runs once, for others to read.
pub struct Subordinate {
    pub plan: Candidate,
    pub role: Role,
}

pub enum Role {
    /// Its rows are kept where they are made. One that writes runs even if nothing reads it.
    Spool { writes: bool },
    /// Its one row gives the values of parameters.
    Scalar { first_parameter: u32, output: Vec<Column> },
}

pub struct Physical {
    pub step: Step,
    pub inputs: Vec<Rc<Physical>>,
    /// Those that it has at hand.
    pub columns: ColumnSet,
    /// Per process.
    pub rows: f64,
}

/// An operator, in a form that does not yet depend on which of its columns are needed.
pub enum Step {
    Operator(sliced::Operator),
    Values {
        columns: Vec<Column>,
        rows: Vec<Vec<Expr>>,
    },
    Source {
        source: Source,
        columns: Vec<Column>,
    },
    /// A column has the same id in the subplan, unless `renamed` gives another.
    ReadSpool {
        subplan: usize,
        renamed: Vec<(ColumnId, ColumnId)>,
    },
    WorkTable {
        work_table: u32,
        columns: Vec<Column>,
    },
    /// `Append` or `Recursive`, with the columns of each input that become `columns`.
    Merge {
        operator: sliced::Operator,
        columns: Vec<Column>,
        inputs: Vec<Vec<Column>>,
    },
    Motion {
        from: Distribution,
        output: Output,
        order: Vec<SortKey>,
    },
}

#[derive(Clone)]
pub struct Candidate {
    pub node: Rc<Physical>,
    pub distribution: Distribution,
    /// In all, counting copies once.
    pub rows: f64,
    pub width: f64,
    pub cost: f64,
    /// The part of `cost` that a join's filter would save if it rejected every row at the scan.
    pub flow: f64,
    /// The order of each process's rows. Its keys are columns.
    pub order: Vec<SortKey>,
}

/// At least one candidate. All have the same rows and columns.
type Candidates = Vec<Candidate>;

enum Sharing {
    Unplanned(Box<Node>),
    Subplan(usize),
}

struct Planner<'a> {
    context: &'a Context<'a>,
    ids: ColumnIds,
    /// How often the tree reads each column.
    reads: Vec<u32>,
    estimator: Estimator,
    equivalence: Equivalence,
    shared: Vec<Sharing>,
    subplans: Vec<Subordinate>,
    holders: Vec<Placement>,
    names: ColumnNames,
    /// How many recursions enclose the node being planned.
    loops: usize,
    /// The tables that a scan reads, by the id of its `Field::Partition`.
    scanned_leaves: HashMap<ColumnId, Vec<Arc<Object>>>,
    /// The keys of the nearest aggregate or window above the node being planned.
    wanted_keys: Vec<ColumnId>,
    policies: Policies,
    client_parameters: u32,
    reusable: bool,
}

pub fn choose(mut forest: Forest, context: &Context) -> Result<Chosen> {
    let mut planner = Planner {
        context,
        reads: forest.count_reads(),
        ids: forest.ids,
        estimator: Estimator::default(),
        equivalence: Equivalence::default(),
        shared: forest
            .shared
            .into_iter()
            .map(|shared| Sharing::Unplanned(Box::new(shared.plan.root)))
            .collect(),
        subplans: vec![],
        holders: vec![],
        names: ColumnNames::new(),
        loops: 0,
        scanned_leaves: HashMap::default(),
        wanted_keys: vec![],
        policies: Policies::default(),
        client_parameters: forest.client_parameters,
        reusable: true,
    };
    for Scalar { plan, first_parameter } in forest.scalars {
        let role = Role::Scalar { first_parameter, output: plan.output };
        let plan = cheapest(planner.plan(plan.root)?).once();
        planner.subplans.push(Subordinate { plan, role });
    }
    let output = forest.main.output;
    let only_writes = output.is_empty() && matches!(forest.main.root.operator, Operator::Change(_));
    let candidates = planner.plan(forest.main.root)?.into_iter();
    let main = cheapest(
        candidates.map(|plan| if only_writes { plan.once() } else { planner.gather(plan, Site::Master) }),
    );
    for shared in 0..planner.shared.len() {
        if matches!(&planner.shared[shared], Sharing::Unplanned(root) if root.changes_tables()) {
            planner.plan_shared(shared)?;
        }
    }
    // Planning each execution costs more than a poor guess can lose on a short query.
    let reusable = planner.reusable && !(planner.estimator.guessed.get() && main.cost > 1e6);
    let Planner { subplans, holders, names, policies, ids, .. } = planner;
    Ok(Chosen { main, output, subplans, holders, names, reusable, policies, column_count: ids.count() })
}

fn cheapest(candidates: impl IntoIterator<Item = Candidate>) -> Candidate {
    candidates.into_iter().min_by(|a, b| a.cost.total_cmp(&b.cost)).expect("every node has a candidate")
}

/// The cheapest for each distribution.
fn best_of_each(mut candidates: Candidates) -> Candidates {
    candidates.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    let mut best: Candidates = vec![];
    for candidate in candidates {
        if best.iter().all(|other| other.distribution != candidate.distribution) {
            best.push(candidate);
        }
    }
    best
}

impl Candidate {
    fn once(self) -> Candidate {
        Candidate { distribution: self.distribution.once(), ..self }
    }

    fn unordered(self) -> Candidate {
        Candidate { order: vec![], ..self }
    }

    /// Keeps work on many rows off the master.
    fn for_work(self) -> Candidate {
        if self.rows > cost::LIGHT_ROWS {
            Candidate { distribution: self.distribution.on_segments(), ..self }
        } else {
            self
        }
    }
}

impl Planner<'_> {
    fn plan(&mut self, node: Node) -> Result<Candidates> {
        deep(|| self.plan_node(node))
    }

    fn plan_node(&mut self, node: Node) -> Result<Candidates> {
        if join::is_join_tree(&node) {
            return self.join_tree(node);
        }
        let Node { operator, mut inputs } = node;
        Ok(match operator {
            Operator::Scan(scan) => vec![self.scan(scan, vec![])?],
            Operator::Filter(condition) => match inputs.remove(0) {
                Node { operator: Operator::Scan(scan), .. } => vec![self.scan(scan, condition)?],
                Node { operator: Operator::Window(window), mut inputs } => {
                    let input = self.window(inputs.remove(0), window, &condition)?;
                    self.filter_all(input, condition)
                }
                input => {
                    let input = self.plan(input)?;
                    self.filter_all(input, condition)
                }
            },
            Operator::Source { source, label, columns } => vec![self.source(source, &label, columns)],
            Operator::Values { columns, rows } => vec![self.values(columns, rows)],
            Operator::ReadShared { shared, columns } => vec![self.read_shared(shared, columns)?],
            Operator::WorkTable { work_table, columns } => vec![self.work_table(work_table, columns)],
            Operator::Project(columns) => {
                let input = self.plan(inputs.remove(0))?;
                input.into_iter().map(|input| self.project(input, columns.clone())).collect()
            }
            Operator::Aggregate(aggregate) => self.aggregate(inputs.remove(0), aggregate)?,
            Operator::Window(window) => self.window(inputs.remove(0), window, &[])?,
            Operator::Sort(keys) => {
                let input = self.plan(inputs.remove(0))?;
                input.into_iter().map(|input| self.sort(input, keys.clone(), None)).collect()
            }
            Operator::Limit(limit) => self.limit(inputs.remove(0), limit)?,
            Operator::Union(mapping) => vec![self.union(inputs, mapping)?],
            Operator::Recursive { work_table, distinct, mapping } => {
                vec![self.recursive(inputs, sliced::Operator::Recursive { work_table, distinct }, mapping)?]
            }
            Operator::Repeat { ids, variants } => {
                let input = self.plan(inputs.remove(0))?;
                input.into_iter().map(|input| self.repeat(input, ids.clone(), variants.clone())).collect()
            }
            Operator::Expand { calls, ordinality } => {
                let input = self.plan(inputs.remove(0))?;
                input.into_iter().map(|input| self.expand(input, calls.clone(), ordinality)).collect()
            }
            Operator::Number(id) => {
                let input = self.plan(inputs.remove(0))?;
                let number =
                    |input: Candidate| self.add(input.once(), sliced::Operator::Number(id), [id], 1.0, 1.0);
                input.into_iter().map(number).collect()
            }
            Operator::Change(change) => vec![self.change(inputs.remove(0), *change)?],
            Operator::Join { .. } => unreachable!("a join is a join tree"),
        })
    }

    /// How many processes divide the rows between them.
    fn shares(&self, distribution: Distribution) -> f64 {
        if distribution.is_divided() { self.context.segments.into() } else { 1.0 }
    }

    fn local_rows(&self, plan: &Candidate) -> f64 {
        plan.rows / self.shares(plan.distribution)
    }

    fn leaf(&self, step: Step, columns: &[Column], distribution: Distribution, rows: f64) -> Candidate {
        let local = rows / self.shares(distribution);
        let node = Physical {
            step,
            inputs: vec![],
            columns: columns.iter().map(|column| column.id).collect(),
            rows: local,
        };
        let width: f64 = columns.iter().map(|column| width(&column.ty)).sum();
        let cost = local * width * cost::COPY;
        Candidate { node: Rc::new(node), distribution, rows, width, cost, flow: 0.0, order: vec![] }
    }

    /// Adds an operator that keeps its input's columns, place and order, and returns `factor` times its rows.
    fn add(
        &self,
        input: Candidate,
        operator: sliced::Operator,
        defined: impl IntoIterator<Item = ColumnId>,
        factor: f64,
        cost_per_row: f64,
    ) -> Candidate {
        let (mut columns, mut width) = (input.node.columns.clone(), input.width);
        for id in defined {
            columns.insert(id);
            width += 1.0;
        }
        let (rows, cost) = ((input.rows * factor).clamp(1.0, 1e30), self.local_rows(&input) * cost_per_row);
        let local = rows / self.shares(input.distribution);
        let node = Rc::new(Physical {
            step: Step::Operator(operator),
            inputs: vec![input.node],
            columns,
            rows: local,
        });
        Candidate { node, rows, width, cost: input.cost + cost, flow: input.flow + cost, ..input }
    }

    /// Volatile expressions must not run once for each copy. On sorted rows they run in that order.
    fn ready_for<'e>(&mut self, input: Candidate, exprs: impl IntoIterator<Item = &'e Expr>) -> Candidate {
        match exprs.into_iter().any(is_volatile) {
            false => input,
            true if input.order.is_empty() => input.once(),
            true => self.gather(input, Site::Free).for_work(),
        }
    }

    fn filter_all(&mut self, inputs: Candidates, condition: Vec<Expr>) -> Candidates {
        if condition.is_empty() {
            return inputs;
        }
        let share = self.estimator.restrict(&condition, inputs[0].rows);
        inputs.into_iter().map(|input| self.filter(input, condition.clone(), share)).collect()
    }

    fn filter(&mut self, input: Candidate, condition: Vec<Expr>, share: f64) -> Candidate {
        let input = self.ready_for(input, &condition);
        let cost = 2.0 * condition.len() as f64;
        self.add(input, sliced::Operator::Filter(Expr::all(condition)), [], share, cost)
    }

    fn project(&mut self, input: Candidate, columns: Vec<(ColumnId, Expr)>) -> Candidate {
        if columns.is_empty() {
            return input;
        }
        let input = self.ready_for(input, columns.iter().map(|(_, expr)| expr));
        for (id, expr) in &columns {
            self.estimator.define(*id, expr);
            if let Some(source) = hashed_part(expr).as_column() {
                self.equivalence.join(*id, source);
            }
        }
        let ids: Vec<ColumnId> = columns.iter().map(|(id, _)| *id).collect();
        let cost = columns.iter().filter(|(_, expr)| expr.as_column().is_none()).count() as f64;
        self.add(input, sliced::Operator::Project(columns), ids, 1.0, cost)
    }

    /// Replaces each expression that is not a column by one that it adds to the plan.
    fn compute<'e>(&mut self, input: Candidate, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Candidate {
        let columns = self.name_all(exprs);
        self.project(input, columns)
    }

    /// Replaces each expression that is not a column by a new one, and returns their definitions.
    fn name_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Vec<(ColumnId, Expr)> {
        let mut columns = vec![];
        for expr in exprs.into_iter().filter(|expr| expr.as_column().is_none()) {
            let column = self.ids.column(expr.ty.clone());
            columns.push((column.id, std::mem::replace(expr, column.expr())));
        }
        columns
    }

    fn source(&mut self, source: Source, label: &str, columns: Vec<Column>) -> Candidate {
        let (distribution, rows) = match source {
            Source::System { .. } => (Distribution::Single(Site::Master), 300.0),
            _ => (self.scattered(), 1e6),
        };
        for (column, place) in columns.iter().zip(1..) {
            if self.reads.get(column.id.0 as usize) != Some(&0) {
                self.names.entry(column.id).or_insert_with(|| format!("{label}.column{place}"));
            }
        }
        self.leaf(Step::Source { source, columns: columns.clone() }, &columns, distribution, rows)
    }

    fn scattered(&self) -> Distribution {
        if self.context.segments == 1 {
            Distribution::Single(Site::AnySegment)
        } else {
            Distribution::Scattered
        }
    }

    fn values(&mut self, columns: Vec<Column>, rows: Vec<Vec<Expr>>) -> Candidate {
        let (volatile, count) = (rows.iter().flatten().any(is_volatile), rows.len().max(1) as f64);
        for column in &columns {
            self.estimator.set(column.id, Profile::new(None, columns[0].id, count).with_domain(count));
        }
        // Rows cost less to send in a motion than in the plan, which every segment would decode.
        const MOST_ROWS_IN_PLAN: usize = 256;
        let place = if rows.len() > MOST_ROWS_IN_PLAN {
            Distribution::Single(Site::Master)
        } else {
            Distribution::Anywhere
        };
        let plan = self.leaf(Step::Values { columns: columns.clone(), rows }, &columns, place, count);
        if volatile { plan.once() } else { plan }
    }

    fn repeat(&mut self, input: Candidate, ids: Vec<ColumnId>, variants: Vec<Vec<Expr>>) -> Candidate {
        let input = self.ready_for(input.unordered(), variants.iter().flatten());
        for (place, id) in ids.iter().enumerate() {
            let values = variants.iter().map(|variant| self.estimator.values(&variant[place], input.rows));
            let domain = values.fold(variants.len() as f64, f64::max);
            self.estimator.set(*id, Profile::default().with_domain(domain));
        }
        let factor = variants.len() as f64;
        self.add(input, sliced::Operator::Repeat { ids: ids.clone(), variants }, ids, factor, factor)
    }

    fn expand(&mut self, input: Candidate, calls: Vec<TableCall>, ordinality: Option<ColumnId>) -> Candidate {
        let input = self.ready_for(input, calls.iter().flat_map(|call| &call.args));
        let factor = calls.iter().map(expansion).fold(1.0, f64::max);
        let ids: Vec<ColumnId> =
            calls.iter().flat_map(|call| &call.columns).map(|column| column.id).chain(ordinality).collect();
        for call in calls.iter().filter(|call| call.args.iter().all(crate::scalar::is_fixed)) {
            self.estimator.set(call.columns[0].id, Profile::default().with_domain(factor));
        }
        self.add(input, sliced::Operator::Expand { calls, ordinality }, ids, factor, 2.0 * factor).for_work()
    }

    fn work_table(&mut self, work_table: u32, columns: Vec<Column>) -> Candidate {
        let step = Step::WorkTable { work_table, columns: columns.clone() };
        self.leaf(step, &columns, Distribution::Single(Site::Loop), 10.0)
    }
}

/// How many rows a call returns.
fn expansion(call: &TableCall) -> f64 {
    let bounds: Option<Vec<f64>> =
        call.args.iter().map(|arg| as_integer(arg).map(|bound| bound as f64)).collect();
    match (call.function.name(), bounds.as_deref()) {
        ("generate_series", Some([low, high])) => high - low + 1.0,
        ("generate_series", Some([low, high, step])) if *step != 0.0 => (high - low) / step + 1.0,
        ("generate_series", _) if call.args.iter().all(crate::scalar::is_fixed) => 2.0 * cost::LIGHT_ROWS,
        _ => 10.0,
    }
}
