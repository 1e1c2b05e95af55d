//! The tree that rewrites work on: logical plans, lowered to fewer and plainer operators.
//!
//! Scoping is as in `damson_plan::logical`. Conditions are lists of conjuncts, and aggregates are decomposed.

use std::sync::Arc;

use damson_catalog::Object;
use damson_expr::aggregate::AggregateCall;
use damson_expr::{Expr, SortKey};
use damson_plan::logical::{Column, ColumnIds, JoinKind, Mapping, RowIdentity, Source, TableCall};
pub use damson_plan::partition::table_of;
use damson_plan::window::{FrameBound, Window, WindowFunction};
use damson_plan::write::Check;
use damson_types::Type;
use damson_types::ids::{ColumnId, IndexId};
use foldhash::{HashMap, HashMapExt};

use crate::column_set::ColumnSet;
use crate::scalar;

/// A statement's main tree, and those that it reads.
pub struct Forest {
    pub main: Subplan,
    /// Computed once and read by `ReadShared`s.
    pub shared: Vec<Shared>,
    /// Uncorrelated scalar subqueries. Each reads only the parameters of earlier ones.
    pub scalars: Vec<Scalar>,
    pub ids: ColumnIds,
    /// How many parameters the client has. Later ones belong to `scalars`.
    pub client_parameters: u32,
}

#[derive(Clone, Default)]
pub struct Subplan {
    pub root: Node,
    pub output: Vec<Column>,
}

pub struct Shared {
    pub plan: Subplan,
    /// False if trees that come before it may read it, so that it cannot wait to learn which columns they need.
    pub prunable: bool,
}

pub struct Scalar {
    pub plan: Subplan,
    pub first_parameter: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub operator: Operator,
    pub inputs: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operator {
    Scan(Scan),
    Source {
        source: Source,
        label: String,
        columns: Vec<Column>,
    },
    Values {
        columns: Vec<Column>,
        rows: Vec<Vec<Expr>>,
    },
    /// Each column comes with the id that it has in the shared plan's output.
    ReadShared {
        shared: usize,
        columns: Vec<(Column, ColumnId)>,
    },
    Filter(Vec<Expr>),
    Project(Vec<(ColumnId, Expr)>),
    /// Never `Right`.
    Join {
        kind: JoinKind,
        condition: Vec<Expr>,
    },
    Aggregate(Aggregate),
    Window(Window),
    Sort(Vec<SortKey>),
    Limit(Limit),
    Union(Mapping),
    Repeat {
        ids: Vec<ColumnId>,
        variants: Vec<Vec<Expr>>,
    },
    Expand {
        calls: Vec<TableCall>,
        ordinality: Option<ColumnId>,
    },
    Recursive {
        work_table: u32,
        distinct: bool,
        mapping: Mapping,
    },
    WorkTable {
        work_table: u32,
        columns: Vec<Column>,
    },
    Number(ColumnId),
    Change(Box<Change>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scan {
    pub object: Arc<Object>,
    pub alias: Option<String>,
    pub fields: Vec<(ColumnId, Field)>,
    pub every_copy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Column(usize),
    RowId,
    SegmentId,
    TableOid,
    /// The place of the row's partition among those that the scan reads.
    Partition,
    ReplicaKey,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aggregate {
    pub keys: Vec<(ColumnId, Expr)>,
    pub calls: Vec<(ColumnId, AggregateCall)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub offset: Option<Expr>,
    pub count: Option<Expr>,
    pub ties: Vec<SortKey>,
}

/// Claims old rows and then stores new ones. It returns all its input but for the rows that it skips.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub object: Arc<Object>,
    pub claims: Option<Claims>,
    pub store: Option<Store>,
    pub counted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claims {
    pub identity: RowIdentity,
    /// The conditions under which a row is only locked, is deleted, and is replaced. False if never.
    pub lock: Expr,
    pub delete: Expr,
    pub replace: Expr,
    pub repeated: Option<damson_types::Error>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    pub when: Expr,
    pub values: Vec<Expr>,
    /// The row's distribution key.
    pub key: Vec<Expr>,
    /// Whether each new row replaces one on the same segment.
    pub stays: bool,
    /// The place of the row's partition among the table's leaves. `None` if it is that of the row that it replaces.
    pub route: Option<Expr>,
    pub checks: Vec<Check>,
    pub skip_conflicts: Vec<IndexId>,
    /// For `ON CONFLICT DO UPDATE`, the places of the unique key's columns.
    pub upsert_key: Option<Vec<usize>>,
}

/// Runs a step of a recursion over a plan, which may be deeper than any fixed stack.
pub fn deep<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 8 << 20, step)
}

impl Scan {
    pub fn field_type(&self, field: Field) -> &Type {
        match field {
            Field::Column(position) => &table_of(&self.object).columns[position].ty,
            Field::RowId => &Type::Int8,
            Field::SegmentId | Field::Partition => &Type::Int4,
            Field::TableOid => &Type::Oid,
            Field::ReplicaKey => &Type::Uuid,
        }
    }

    pub fn id_of(&self, field: Field) -> Option<ColumnId> {
        self.fields.iter().find(|(_, other)| *other == field).map(|(id, _)| *id)
    }
}

/// Defines functions that visit expressions, by shared or by mutable reference.
macro_rules! expression_visitors {
    ($call:ident, $window:ident, $operator:ident $(, $mutable:tt)?) => {
        pub fn $call(call: &$($mutable)? AggregateCall, visit: &mut dyn FnMut(&$($mutable)? Expr)) {
            for arg in &$($mutable)? call.args { visit(arg) }
            if let Some(filter) = &$($mutable)? call.filter { visit(filter) }
            for key in &$($mutable)? call.order { visit(&$($mutable)? key.expr) }
        }

        pub fn $window(window: &$($mutable)? Window, visit: &mut dyn FnMut(&$($mutable)? Expr)) {
            for key in &$($mutable)? window.partition { visit(key) }
            for key in &$($mutable)? window.order { visit(&$($mutable)? key.expr) }
            for (_, call) in &$($mutable)? window.calls {
                for arg in &$($mutable)? call.args { visit(arg) }
                if let WindowFunction::Aggregate(aggregate) = &$($mutable)? call.function {
                    $call(aggregate, visit)
                }
                for bound in [&$($mutable)? call.frame.start, &$($mutable)? call.frame.end] {
                    if let FrameBound::Preceding(offset) | FrameBound::Following(offset) = bound { visit(offset) }
                }
            }
        }

        impl Operator {
            pub fn $operator(&$($mutable)? self, visit: &mut dyn FnMut(&$($mutable)? Expr)) {
                match self {
                    Operator::Scan(_) | Operator::Source { .. } | Operator::ReadShared { .. } => {}
                    Operator::WorkTable { .. } | Operator::Number(_) => {}
                    Operator::Values { rows, .. }
                    | Operator::Repeat { variants: rows, .. }
                    | Operator::Union(Mapping { inputs: rows, .. })
                    | Operator::Recursive { mapping: Mapping { inputs: rows, .. }, .. } => {
                        for row in rows { for expr in row { visit(expr) } }
                    }
                    Operator::Filter(condition) => for term in condition { visit(term) },
                    Operator::Project(columns) => for (_, expr) in columns { visit(expr) },
                    Operator::Join { kind, condition } => {
                        for term in condition { visit(term) }
                        if let JoinKind::Mark { test: Some(test), .. } = kind { visit(test) }
                    }
                    Operator::Aggregate(Aggregate { keys, calls }) => {
                        for (_, key) in keys { visit(key) }
                        for (_, call) in calls { $call(call, visit) }
                    }
                    Operator::Window(window) => $window(window, visit),
                    Operator::Sort(keys) => for key in keys { visit(&$($mutable)? key.expr) },
                    Operator::Limit(Limit { offset, count, ties }) => {
                        for bound in [offset, count].into_iter().flatten() { visit(bound) }
                        for key in ties { visit(&$($mutable)? key.expr) }
                    }
                    Operator::Expand { calls, .. } => {
                        for call in calls { for arg in &$($mutable)? call.args { visit(arg) } }
                    }
                    Operator::Change(change) => {
                        if let Some(Claims { lock, delete, replace, .. }) = &$($mutable)? change.claims {
                            for when in [lock, delete, replace] { visit(when) }
                        }
                        if let Some(Store { when, values, key, route, checks, .. }) = &$($mutable)? change.store {
                            for expr in [when].into_iter().chain(route).chain(values).chain(key) { visit(expr) }
                            for check in checks { visit(&$($mutable)? check.condition) }
                        }
                    }
                }
            }
        }
    };
}
expression_visitors!(visit_call, visit_window, visit_exprs);
expression_visitors!(rewrite_call, rewrite_window, rewrite_exprs, mut);

impl Operator {
    pub fn any_expr(&self, test: &dyn Fn(&Expr) -> bool) -> bool {
        let mut found = false;
        self.visit_exprs(&mut |expr| found = found || test(expr));
        found
    }

    pub fn visit_definitions(&self, visit: &mut dyn FnMut(ColumnId, &Type)) {
        match self {
            Operator::Scan(scan) => {
                scan.fields.iter().for_each(|&(id, field)| visit(id, scan.field_type(field)))
            }
            Operator::Source { columns, .. }
            | Operator::Values { columns, .. }
            | Operator::WorkTable { columns, .. }
            | Operator::Union(Mapping { columns, .. })
            | Operator::Recursive { mapping: Mapping { columns, .. }, .. } => {
                columns.iter().for_each(|column| visit(column.id, &column.ty))
            }
            Operator::ReadShared { columns, .. } => {
                columns.iter().for_each(|(column, _)| visit(column.id, &column.ty))
            }
            Operator::Project(columns) => columns.iter().for_each(|(id, expr)| visit(*id, &expr.ty)),
            Operator::Join { kind: JoinKind::Mark { mark, .. }, .. } => visit(*mark, &Type::Bool),
            Operator::Aggregate(Aggregate { keys, calls }) => {
                keys.iter().for_each(|(id, key)| visit(*id, &key.ty));
                calls.iter().for_each(|(id, call)| visit(*id, &call.ty));
            }
            Operator::Window(window) => window.calls.iter().for_each(|(id, call)| visit(*id, &call.ty)),
            Operator::Repeat { ids, variants } => {
                ids.iter().zip(&variants[0]).for_each(|(id, expr)| visit(*id, &expr.ty))
            }
            Operator::Expand { calls, ordinality } => {
                calls.iter().flat_map(|call| &call.columns).for_each(|column| visit(column.id, &column.ty));
                ordinality.iter().for_each(|id| visit(*id, &Type::Int8));
            }
            Operator::Number(id) => visit(*id, &Type::Int8),
            Operator::Filter(_) | Operator::Join { .. } | Operator::Sort(_) => {}
            Operator::Limit(_) | Operator::Change(_) => {}
        }
    }

    fn rewrite_definitions(&mut self, visit: &mut dyn FnMut(&mut ColumnId)) {
        match self {
            Operator::Scan(scan) => scan.fields.iter_mut().for_each(|(id, _)| visit(id)),
            Operator::Source { columns, .. }
            | Operator::Values { columns, .. }
            | Operator::WorkTable { columns, .. }
            | Operator::Union(Mapping { columns, .. })
            | Operator::Recursive { mapping: Mapping { columns, .. }, .. } => {
                columns.iter_mut().for_each(|column| visit(&mut column.id))
            }
            Operator::ReadShared { columns, .. } => {
                columns.iter_mut().for_each(|(column, _)| visit(&mut column.id))
            }
            Operator::Project(columns) => columns.iter_mut().for_each(|(id, _)| visit(id)),
            Operator::Join { kind: JoinKind::Mark { mark: id, .. }, .. } | Operator::Number(id) => visit(id),
            Operator::Aggregate(Aggregate { keys, calls }) => {
                keys.iter_mut().for_each(|(id, _)| visit(id));
                calls.iter_mut().for_each(|(id, _)| visit(id));
            }
            Operator::Window(window) => window.calls.iter_mut().for_each(|(id, _)| visit(id)),
            Operator::Repeat { ids, .. } => ids.iter_mut().for_each(visit),
            Operator::Expand { calls, ordinality } => {
                calls.iter_mut().flat_map(|call| &mut call.columns).for_each(|column| visit(&mut column.id));
                ordinality.iter_mut().for_each(visit);
            }
            Operator::Filter(_) | Operator::Join { .. } | Operator::Sort(_) => {}
            Operator::Limit(_) | Operator::Change(_) => {}
        }
    }

    /// Whether its rows come in the order of its input's.
    pub fn keeps_order(&self) -> bool {
        use Operator::{Change, Expand, Filter, Limit, Number, Project};
        matches!(self, Filter(_) | Project(_) | Expand { .. } | Limit(_) | Number(_) | Change(_))
    }
}

impl Default for Node {
    fn default() -> Node {
        Node::leaf(Operator::Values { columns: vec![], rows: vec![] })
    }
}

impl Node {
    pub fn leaf(operator: Operator) -> Node {
        Node { operator, inputs: vec![] }
    }

    pub fn unit() -> Node {
        Node::leaf(Operator::Values { columns: vec![], rows: vec![vec![]] })
    }

    pub fn then(self, operator: Operator) -> Node {
        Node { operator, inputs: vec![self] }
    }

    pub fn filter(self, condition: Vec<Expr>) -> Node {
        if condition.is_empty() { self } else { self.then(Operator::Filter(condition)) }
    }

    pub fn project(self, columns: Vec<(ColumnId, Expr)>) -> Node {
        if columns.is_empty() { self } else { self.then(Operator::Project(columns)) }
    }

    pub fn join(self, kind: JoinKind, right: Node, condition: Vec<Expr>) -> Node {
        Node { operator: Operator::Join { kind, condition }, inputs: vec![self, right] }
    }

    pub fn take(&mut self) -> Node {
        std::mem::take(self)
    }

    /// This node and all below it, parents first.
    pub fn walk(&self) -> impl Iterator<Item = &Node> {
        let (mut next, mut pending) = (Some(self), vec![]);
        std::iter::from_fn(move || {
            let node = next.take().or_else(|| pending.pop())?;
            next = node.inputs.first();
            pending.extend(node.inputs.iter().skip(1).rev());
            Some(node)
        })
    }

    /// Rewrites this node and all below it, inputs first.
    pub fn rewrite(&mut self, rule: &mut dyn FnMut(&mut Node)) {
        deep(|| self.inputs.iter_mut().for_each(|input| input.rewrite(rule)));
        rule(self);
    }

    /// The inputs whose columns it has.
    pub fn visible_inputs(&self) -> &[Node] {
        match &self.operator {
            Operator::Aggregate(_) | Operator::Union(_) | Operator::Recursive { .. } => &[],
            Operator::Join { kind: JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { .. }, .. } => {
                &self.inputs[..1]
            }
            _ => &self.inputs,
        }
    }

    fn visit_columns(&self, visit: &mut dyn FnMut(ColumnId, &Type)) {
        deep(|| self.visible_inputs().iter().for_each(|input| input.visit_columns(visit)));
        self.operator.visit_definitions(visit);
    }

    pub fn columns(&self) -> ColumnSet {
        let mut columns = ColumnSet::default();
        self.visit_columns(&mut |id, _| columns.insert(id));
        columns
    }

    pub fn typed_columns(&self) -> Vec<Column> {
        let mut columns = vec![];
        self.visit_columns(&mut |id, ty| columns.push(Column { id, ty: ty.clone() }));
        columns
    }

    pub fn any_expr(&self, test: &dyn Fn(&Expr) -> bool) -> bool {
        self.walk().any(|node| node.operator.any_expr(test))
    }

    pub fn reads_any(&self, columns: &ColumnSet) -> bool {
        self.any_expr(&|expr| columns.read_by(expr))
    }

    /// Whether it can run by itself: it reads no outer column, and no work table of an outer recursion.
    pub fn is_closed(&self) -> bool {
        let (mut defined, mut recursions) = (ColumnSet::default(), vec![]);
        for node in self.walk() {
            node.operator.visit_definitions(&mut |id, _| defined.insert(id));
            match &node.operator {
                Operator::Recursive { work_table, .. } => recursions.push(*work_table),
                Operator::WorkTable { work_table, .. } if !recursions.contains(work_table) => return false,
                _ => {}
            }
        }
        !self.any_expr(&|expr| !defined.covers(expr))
    }

    /// Whether a second run is sure to return the same rows.
    pub fn is_repeatable(&self) -> bool {
        self.walk().all(|node| match &node.operator {
            Operator::Limit(_) | Operator::Window(_) | Operator::Number(_) | Operator::Change(_) => false,
            Operator::Source { .. } | Operator::Recursive { .. } => false,
            Operator::Aggregate(aggregate)
                if !aggregate.calls.iter().all(|(_, call)| scalar::ignores_order(call)) =>
            {
                false
            }
            operator => !operator.any_expr(&scalar::is_volatile),
        })
    }

    /// Whether it only filters and projects one table.
    pub fn only_scans(&self) -> bool {
        self.walk().all(|node| {
            matches!(node.operator, Operator::Scan(_) | Operator::Filter(_) | Operator::Project(_))
        })
    }

    /// Leaves a reader of `Forest::shared[shared]` in its place, and returns the plan to put there.
    pub fn share(&mut self, shared: usize, ids: &mut ColumnIds) -> Shared {
        let (root, renamed) = self.renumbered(ids);
        let output: Vec<Column> = self
            .typed_columns()
            .into_iter()
            .map(|column| Column { id: renamed[&column.id], ..column })
            .collect();
        self.read_instead(shared, &output);
        Shared { plan: Subplan { root, output }, prunable: false }
    }

    /// Becomes a reader of a shared plan that is the same but for its ids.
    pub fn read_instead(&mut self, shared: usize, output: &[Column]) {
        let columns = self.typed_columns().into_iter().zip(output.iter().map(|column| column.id)).collect();
        *self = Node::leaf(Operator::ReadShared { shared, columns });
    }

    pub fn changes_tables(&self) -> bool {
        self.walk().any(|node| matches!(node.operator, Operator::Change(_)))
    }

    /// The order that its rows are known to have.
    pub fn order(&self) -> &[SortKey] {
        match &self.operator {
            Operator::Sort(keys) => keys,
            operator if operator.keeps_order() => self.inputs[0].order(),
            _ => &[],
        }
    }

    /// A copy with fresh ids, and the id that each of its columns has there.
    pub fn renumbered(&self, ids: &mut ColumnIds) -> (Node, HashMap<ColumnId, ColumnId>) {
        let (mut copy, mut renamed) = (self.clone(), HashMap::new());
        copy.rewrite(&mut |node| {
            node.operator
                .rewrite_definitions(&mut |id| *id = *renamed.entry(*id).or_insert_with(|| ids.fresh()));
            node.operator.rewrite_exprs(&mut |expr| rename(expr, &renamed));
        });
        (copy, renamed)
    }
}

pub fn rename(expr: &mut Expr, renamed: &HashMap<ColumnId, ColumnId>) {
    expr.rewrite(&mut |part| {
        if let damson_expr::ExprKind::Column(id) = &mut part.kind {
            *id = renamed.get(id).copied().unwrap_or(*id);
        }
    })
}

impl Forest {
    pub fn subplans(&mut self) -> impl Iterator<Item = &mut Subplan> {
        let shared = self.shared.iter_mut().map(|shared| &mut shared.plan);
        shared.chain(self.scalars.iter_mut().map(|scalar| &mut scalar.plan)).chain([&mut self.main])
    }

    /// How often each column is read, by id.
    pub fn count_reads(&mut self) -> Vec<u32> {
        let mut reads = vec![0; self.ids.count()];
        for plan in self.subplans() {
            plan.output.iter().for_each(|column| reads[column.id.0 as usize] += 1);
            plan.root.visit_reads(&mut |id| reads[id.0 as usize] += 1);
        }
        reads
    }
}

impl Node {
    pub fn visit_reads(&self, visit: &mut dyn FnMut(ColumnId)) {
        for node in self.walk() {
            node.operator.visit_exprs(&mut |expr| expr.columns().for_each(&mut *visit));
        }
    }
}
