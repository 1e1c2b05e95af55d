//! Cuts the chosen plans into slices at their motions, and gives each node only the columns that are needed.

use damson_expr::{Expr, ExprKind, SortKey};
use damson_plan::logical::{Column, Source};
use damson_plan::sliced::{Gang, Node, Operator, Output, Plan, Slice};
use damson_types::ids::{ColumnId, SegmentId, SliceId};
use damson_types::{Error, Result, SqlState, Type};

use crate::column_set::ColumnSet;
use crate::physical::distribution::{Distribution, Site};
use crate::physical::{Candidate, Chosen, Physical, Role, Step, Subordinate};
use crate::tree::{deep, visit_call, visit_window};

const MAX_SLICES: usize = 10_000;
/// Encoding and running a slice recurse through its operators.
const MAX_DEPTH: usize = 600;

pub fn slice(chosen: &Chosen, segments: u16) -> Result<Plan> {
    let uses = chosen.subplans.iter().map(|_| Uses::default()).collect();
    let mut slicer = Slicer { chosen, segments, slices: vec![], uses, in_subplan: false };
    if chosen.main.distribution == Distribution::Single(Site::Master) {
        slicer.add(&chosen.main, Output::Client, &chosen.output)?;
    } else {
        slicer.reserve(Distribution::Single(Site::Master), Output::Client)?;
        slicer.add(&chosen.main, Output::Discard, &[])?;
    }
    slicer.in_subplan = true;
    // Last first, so that all the readers of each are known.
    (0..chosen.subplans.len()).rev().try_for_each(|subplan| slicer.add_subplan(subplan))?;
    Ok(Plan { slices: slicer.slices })
}

struct Slicer<'a> {
    chosen: &'a Chosen,
    segments: u16,
    slices: Vec<Slice>,
    /// For each subplan.
    uses: Vec<Uses>,
    /// Set once the main plan is done.
    in_subplan: bool,
}

#[derive(Default)]
struct Uses {
    /// The slice that is kept for a spool, and the columns that are read from it.
    spool: Option<SliceId>,
    columns: Vec<Column>,
    /// The slices that read a scalar subquery's parameters.
    readers: Vec<SliceId>,
}

/// Where a node is being put.
#[derive(Clone, Copy)]
struct Place {
    slice: SliceId,
    /// Whether a recursion runs it again and again.
    repeated: bool,
    depth: usize,
}

fn leaf(operator: Operator, columns: Vec<Column>, estimated_rows: f64) -> Node {
    Node { operator, inputs: vec![], columns, estimated_rows }
}

/// Columns, each once, in the order in which they were first asked for.
#[derive(Default)]
struct Needed {
    columns: Vec<Column>,
    set: ColumnSet,
}

impl Needed {
    fn add(&mut self, id: ColumnId, ty: &Type) {
        if !self.set.contains(id) {
            self.set.insert(id);
            self.columns.push(Column { id, ty: ty.clone() });
        }
    }

    fn add_reads(&mut self, expr: &Expr) {
        match expr.kind {
            ExprKind::Column(id) => self.add(id, &expr.ty),
            _ => expr.args.iter().for_each(|arg| self.add_reads(arg)),
        }
    }
}

impl Slicer<'_> {
    fn add(&mut self, plan: &Candidate, output: Output, columns: &[Column]) -> Result<SliceId> {
        let slice = self.reserve(plan.distribution, output)?;
        self.fill(slice, &plan.node, columns.to_vec())
    }

    /// Adds a slice that returns no rows.
    fn reserve(&mut self, distribution: Distribution, output: Output) -> Result<SliceId> {
        if self.slices.len() >= MAX_SLICES {
            return Err(Error::new(
                SqlState::STATEMENT_TOO_COMPLEX,
                format!("the plan needs more than {MAX_SLICES} slices"),
            ));
        }
        let gang = match distribution {
            Distribution::Single(Site::Master) => Gang::Master,
            Distribution::Single(Site::Leader) => Gang::One(SegmentId(0)),
            Distribution::Single(Site::Holder(place)) => {
                Gang::Holder(self.chosen.holders[place as usize].clone())
            }
            Distribution::Single(_) => Gang::One(SegmentId(self.slices.len() as u16 % self.segments)),
            _ => Gang::All,
        };
        let defers_errors = self.in_subplan || output == Output::Spool;
        self.slices.push(Slice {
            gang,
            root: leaf(Operator::Values(vec![]), vec![], 0.0),
            output,
            defers_errors,
        });
        Ok(SliceId(self.slices.len() as u16 - 1))
    }

    fn fill(&mut self, slice: SliceId, root: &Physical, columns: Vec<Column>) -> Result<SliceId> {
        self.slices[usize::from(slice.0)].root =
            self.node(root, columns, Place { slice, repeated: false, depth: 0 })?;
        Ok(slice)
    }

    fn add_subplan(&mut self, subplan: usize) -> Result<()> {
        let (Subordinate { plan, role }, uses) =
            (&self.chosen.subplans[subplan], std::mem::take(&mut self.uses[subplan]));
        match (role, uses.spool) {
            (Role::Spool { .. }, Some(slice)) => self.fill(slice, &plan.node, uses.columns).map(drop),
            (Role::Spool { writes: true }, None) => self.add(plan, Output::Discard, &[]).map(drop),
            (Role::Spool { writes: false }, None) => Ok(()),
            (Role::Scalar { first_parameter, output }, _) => {
                self.add_scalar(plan, *first_parameter, output, uses.readers)
            }
        }
    }

    /// Sends a scalar subquery's row to each slice that reads it.
    fn add_scalar(
        &mut self,
        plan: &Candidate,
        first_parameter: u32,
        columns: &[Column],
        readers: Vec<SliceId>,
    ) -> Result<()> {
        let spooled = Candidate { distribution: plan.distribution.spooled(), ..plan.clone() };
        let spool = if readers.len() > 1 { Some(self.add(&spooled, Output::Spool, columns)?) } else { None };
        for reader in readers.into_iter().map(|reader| usize::from(reader.0)) {
            let output =
                if self.slices[reader].gang == Gang::All { Output::Broadcast } else { Output::Gather };
            let slice = match spool {
                None => self.add(plan, output, columns)?,
                Some(spool) => {
                    let relay = self.reserve(spooled.distribution, output)?;
                    let read =
                        Operator::ReadSpool { slice: spool, positions: (0..columns.len() as u32).collect() };
                    self.slices[usize::from(relay.0)].root = leaf(read, columns.to_vec(), 1.0);
                    relay
                }
            };
            let receive = leaf(Operator::Receive { slice, order: vec![] }, columns.to_vec(), 1.0);
            bind_parameters(&mut self.slices[reader].root, first_parameter, receive);
        }
        Ok(())
    }

    fn note_parameters(&mut self, expr: &Expr, slice: SliceId) {
        let ExprKind::Parameter(number) = expr.kind else {
            return expr.args.iter().for_each(|arg| self.note_parameters(arg, slice));
        };
        let sets_it = |subplan: &Subordinate| matches!(subplan.role, Role::Scalar { first_parameter, .. } if first_parameter <= number);
        if let Some(subplan) = self.chosen.subplans.iter().rposition(sets_it) {
            let readers = &mut self.uses[subplan].readers;
            readers.extend(Some(slice).filter(|slice| !readers.contains(slice)));
        }
    }

    fn node(&mut self, physical: &Physical, columns: Vec<Column>, place: Place) -> Result<Node> {
        if place.depth >= MAX_DEPTH {
            let message = format!("the plan needs more than {MAX_DEPTH} nested operators in one slice");
            return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message));
        }
        deep(|| self.step(physical, columns, Place { depth: place.depth + 1, ..place }))
    }

    fn step(&mut self, physical: &Physical, columns: Vec<Column>, place: Place) -> Result<Node> {
        let rows = physical.rows;
        let positions = |all: &[Column]| -> Result<Vec<u32>> {
            let position = |wanted: &Column| {
                all.iter().position(|column| column.id == wanted.id).ok_or_else(|| undefined(wanted))
            };
            columns.iter().map(|wanted| Ok(position(wanted)? as u32)).collect()
        };
        Ok(match &physical.step {
            Step::Operator(operator) => self.operator(operator.clone(), physical, columns, place)?,
            Step::Motion { from, output, order } => {
                let receive = self.motion(physical, *from, output, order, columns)?;
                let replayed = |receive: Node| Node {
                    operator: Operator::Materialize,
                    columns: receive.columns.clone(),
                    estimated_rows: rows,
                    inputs: vec![receive],
                };
                if place.repeated { replayed(receive) } else { receive }
            }
            Step::Values { columns: all, rows: values } => {
                let positions = positions(all)?;
                let pick = |row: &Vec<Expr>| {
                    positions.iter().map(|&position| row[position as usize].clone()).collect()
                };
                let values: Vec<Vec<Expr>> = values.iter().map(pick).collect();
                values.iter().flatten().for_each(|value| self.note_parameters(value, place.slice));
                leaf(Operator::Values(values), columns, rows)
            }
            Step::Source { source: Source::System { relation, positions: stored }, columns: all } => {
                let positions = positions(all)?
                    .iter()
                    .map(|&position| stored.get(position as usize).copied().unwrap_or(position))
                    .collect();
                leaf(Operator::Source(Source::System { relation: *relation, positions }), columns, rows)
            }
            Step::Source { source, columns: all } => {
                narrowed(leaf(Operator::Source(source.clone()), all.clone(), rows), columns)
            }
            Step::WorkTable { work_table, columns: all } => leaf(
                Operator::WorkTable { work_table: *work_table, positions: positions(all)? },
                columns,
                rows,
            ),
            Step::ReadSpool { subplan, renamed } => {
                leaf(self.read_spool(*subplan, renamed, &columns)?, columns, rows)
            }
            Step::Merge { operator, columns: all, inputs: lists } => {
                let is_recursive = matches!(operator, Operator::Recursive { .. });
                let positions = if is_recursive { (0..all.len() as u32).collect() } else { positions(all)? };
                let pick = |list: &[Column]| {
                    positions.iter().map(|&position| list[position as usize].clone()).collect::<Vec<_>>()
                };
                let mut inputs = vec![];
                for (input, list) in physical.inputs.iter().zip(lists) {
                    let repeated = place.repeated || is_recursive && !inputs.is_empty();
                    inputs.push(self.node(input, pick(list), Place { repeated, ..place })?);
                }
                narrowed(
                    Node { operator: operator.clone(), inputs, columns: pick(all), estimated_rows: rows },
                    columns,
                )
            }
        })
    }

    fn read_spool(
        &mut self,
        subplan: usize,
        renamed: &[(ColumnId, ColumnId)],
        columns: &[Column],
    ) -> Result<Operator> {
        let slice = match self.uses[subplan].spool {
            Some(slice) => slice,
            None => self.reserve(self.chosen.subplans[subplan].plan.distribution, Output::Spool)?,
        };
        let uses = &mut self.uses[subplan];
        uses.spool = Some(slice);
        let positions = columns.iter().map(|column| {
            let id = renamed.iter().find(|(id, _)| *id == column.id).map_or(column.id, |(_, source)| *source);
            uses.columns.iter().position(|kept| kept.id == id).unwrap_or_else(|| {
                uses.columns.push(Column { id, ty: column.ty.clone() });
                uses.columns.len() - 1
            }) as u32
        });
        Ok(Operator::ReadSpool { slice, positions: positions.collect() })
    }

    fn motion(
        &mut self,
        motion: &Physical,
        from: Distribution,
        output: &Output,
        order: &[SortKey],
        columns: Vec<Column>,
    ) -> Result<Node> {
        let mut sent = Needed::default();
        columns.iter().for_each(|column| sent.add(column.id, &column.ty));
        order.iter().for_each(|key| sent.add_reads(&key.expr));
        match output {
            Output::Redistribute(placement) => placement.keys.iter().for_each(|key| sent.add_reads(key)),
            Output::Explicit(segment) => sent.add(*segment, &Type::Int4),
            _ => {}
        }
        let slice = self.reserve(from, output.clone())?;
        self.fill(slice, &motion.inputs[0], sent.columns.clone())?;
        // One sender's rows need no merging.
        let order = if from.is_divided() { order.to_vec() } else { vec![] };
        Ok(narrowed(leaf(Operator::Receive { slice, order }, sent.columns, motion.rows), columns))
    }

    fn operator(
        &mut self,
        mut operator: Operator,
        physical: &Physical,
        columns: Vec<Column>,
        place: Place,
    ) -> Result<Node> {
        let wanted: ColumnSet = columns.iter().map(|column| column.id).collect();
        if let Operator::Project(definitions) = &mut operator {
            definitions.retain(|(id, expr)| wanted.contains(*id) || crate::scalar::is_volatile(expr));
            if definitions.is_empty() {
                return self.node(&physical.inputs[0], columns, place);
            }
        }
        let mut needed = Needed::default();
        visit_exprs(&operator, &mut |expr| {
            needed.add_reads(expr);
            self.note_parameters(expr, place.slice);
        });
        if !matches!(operator, Operator::Aggregate(_)) {
            columns.iter().for_each(|column| needed.add(column.id, &column.ty));
        }
        match &mut operator {
            Operator::Scan(scan) => {
                scan.fields.retain(|(id, _)| needed.set.contains(*id));
                scan.join_indexes.retain(|index| wanted.contains(index.column));
            }
            Operator::Claim(claim) => needed.add(claim.row_id, &Type::Int8),
            Operator::Insert(insert) => {
                let attributes = insert.targets.iter().take(1).flat_map(|target| &target.attributes);
                insert
                    .values
                    .iter()
                    .zip(attributes)
                    .for_each(|(id, attribute)| needed.add(*id, &attribute.ty));
            }
            _ => {}
        }
        if let Some(missing) = columns.iter().find(|column| !physical.columns.contains(column.id)) {
            return Err(undefined(missing));
        }
        let mut inputs = vec![];
        for input in &physical.inputs {
            let given =
                needed.columns.iter().filter(|column| input.columns.contains(column.id)).cloned().collect();
            inputs.push(self.node(input, given, place)?);
        }
        Ok(Node { operator, inputs, columns, estimated_rows: physical.rows })
    }
}

/// Makes a slice take parameters from `row`, before those that it takes already.
fn bind_parameters(root: &mut Node, first_parameter: u32, row: Node) {
    if let Operator::Let { first_parameters } = &mut root.operator {
        first_parameters.insert(0, first_parameter);
        return root.inputs.insert(1, row);
    }
    let operator = Operator::Let { first_parameters: vec![first_parameter] };
    let main = std::mem::replace(root, leaf(operator, root.columns.clone(), root.estimated_rows));
    root.inputs = vec![main, row];
}

fn undefined(column: &Column) -> Error {
    Error::internal(format!("the plan reads column {}, which nothing below defines", column.id))
}

/// Picks from the columns of a node that defines them by position.
fn narrowed(node: Node, columns: Vec<Column>) -> Node {
    if node.columns.iter().map(|column| column.id).eq(columns.iter().map(|column| column.id)) {
        return node;
    }
    Node {
        operator: Operator::Project(vec![]),
        estimated_rows: node.estimated_rows,
        inputs: vec![node],
        columns,
    }
}

/// Visits the expressions that an operator evaluates.
pub fn visit_exprs(operator: &Operator, visit: &mut dyn FnMut(&Expr)) {
    match operator {
        Operator::Scan(scan) => scan.filter.iter().for_each(visit),
        Operator::Values(rows) | Operator::Repeat { variants: rows, .. } => {
            rows.iter().flatten().for_each(visit)
        }
        Operator::Filter(condition) => visit(condition),
        Operator::Project(columns) => columns.iter().for_each(|(_, expr)| visit(expr)),
        Operator::Join(join) => {
            let test = if let damson_plan::sliced::JoinKind::Mark { test, .. } = &join.kind {
                test.as_ref()
            } else {
                None
            };
            join.keys
                .iter()
                .flat_map(|key| [&key.probe, &key.build])
                .chain(&join.residual)
                .chain(test)
                .for_each(visit)
        }
        Operator::Aggregate(aggregate) => {
            aggregate.keys.iter().for_each(|(_, key)| visit(key));
            aggregate.calls.iter().for_each(|(_, call)| visit_call(call, visit));
        }
        Operator::Window(window) => visit_window(window, visit),
        Operator::Leaders(leaders) => leaders.partition.iter().chain([&leaders.order.expr]).for_each(visit),
        Operator::Sort { keys, limit } => keys.iter().map(|key| &key.expr).chain(limit).for_each(visit),
        Operator::Limit { offset, count, ties } => {
            ties.iter().map(|key| &key.expr).chain(offset).chain(count).for_each(visit)
        }
        Operator::Receive { order, .. } => order.iter().for_each(|key| visit(&key.expr)),
        Operator::Expand { calls, .. } => calls.iter().flat_map(|call| &call.args).for_each(visit),
        Operator::Insert(insert) => insert
            .checks
            .iter()
            .map(|check| &check.condition)
            .chain(&insert.route)
            .chain(&insert.when)
            .for_each(visit),
        Operator::Claim(claim) => claim.route.iter().chain(&claim.when).for_each(visit),
        Operator::Source(_) | Operator::ReadSpool { .. } | Operator::Append | Operator::Number(_) => {}
        Operator::Let { .. }
        | Operator::Recursive { .. }
        | Operator::WorkTable { .. }
        | Operator::Materialize => {}
    }
}
