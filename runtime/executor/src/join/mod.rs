//! Hash joins. With no keys every row has the same key, which makes a nested loop.
//!
//! Each side's batches carry their keys as extra columns at the end. A build side that does not fit memory is
//! cut by key, the probe side likewise, and each pair of parts is joined in the same way.

mod alternatives;
mod bands;
mod null_aware;
mod probe;
mod swap;
mod table;

use std::ops::Range;
use std::rc::Rc;

use arrow_buffer::NullBuffer;
use damson_expr::Expr;
use damson_expr::eval::Program;
use damson_plan::sliced::{Join, JoinKey, JoinKind, Node};
use damson_types::{ArrayRef, Batch, Layout, Result, Type, column};

use self::null_aware::NullsSeen;
use self::probe::Prober;
use crate::context::{Context, Task};
use crate::key_filter::{self, KeyFilter, KeySet, source_column};
use crate::output::{Output, Sink, extended, flow, types};
use crate::scan::is_pure;
use crate::spill::{Collected, Collector, Partitions, RowStore};
use crate::{Flow, Pending};

/// With fewer build rows for each key, searching them costs more than testing them.
const MIN_ROWS_PER_KEY: usize = 16;

pub async fn run(Task { context, node, filters, sink }: Task<'_>, plan: &Join) -> Result<Flow> {
    let key_types = plan.keys.iter().map(shared_type).collect();
    let mut join = Joiner::new(context, node, [&node.inputs[0], &node.inputs[1]], plan, key_types);
    let (probe_filters, build_filters) = split_filters(plan, node, filters);
    let build_keys = context.program(plan.keys.iter().map(|key| &key.build), &node.inputs[1])?;
    let mut nulls_seen = NullsSeen::default();
    let mut collector = join.collector(0);
    let collect = async |batch: Batch| {
        let keys = build_keys.columns(&batch).await?;
        nulls_seen.note(keys.last());
        collector.push(extended(batch, keys)).await
    };
    context.drain(&node.inputs[1], &build_filters, collect).await?;
    let build = collector.finish().await;
    join.nulls_seen = nulls_seen;

    let keys = context.program(plan.keys.iter().map(|key| &key.probe), &node.inputs[0])?;
    let probe = ProbeSide::Input { keys: &keys, filters: probe_filters };
    join.join(build, probe, 0, &mut Output::whole(context, node, sink)).await
}

fn drops_unmatched_probe_rows(kind: &JoinKind) -> bool {
    matches!(
        kind,
        JoinKind::Inner | JoinKind::Semi | JoinKind::Right | JoinKind::RightSemi | JoinKind::RightAnti
    )
}

/// The filters from above that the probe and the build side may apply.
fn split_filters(plan: &Join, node: &Node, filters: &[KeyFilter]) -> (Vec<KeyFilter>, Vec<KeyFilter>) {
    use JoinKind::{Full, Inner, MarkIn, Right, RightAnti, RightSemi};
    let side = |input: usize, allowed: bool| {
        if allowed { key_filter::within(filters, &node.inputs[input]) } else { vec![] }
    };
    let probe = side(0, !matches!(plan.kind, Right | Full | RightSemi | RightAnti));
    let mut build = side(1, matches!(plan.kind, Inner | Right | RightSemi | RightAnti));
    // A build row whose key fails a probe filter could only match rows that will be dropped.
    if !matches!(plan.kind, MarkIn { .. }) {
        build.extend(key_filter::through(&probe, |id| {
            let same = |key: &&JoinKey| {
                source_column(&key.probe) == Some(id) && key.probe.ty.layout() == key.build.ty.layout()
            };
            source_column(&plan.keys.iter().find(same)?.build)
        }));
    }
    (probe, build)
}

enum ProbeSide<'a> {
    Input { keys: &'a Program<'a>, filters: Vec<KeyFilter> },
    Spilled(&'a RowStore),
    Held(&'a Batch),
}

/// The build side's values of each key that a scan could test or look up.
type KeySets = Vec<Option<Rc<KeySet>>>;

/// The type as which both sides of a key are compared.
fn shared_type(key: &JoinKey) -> Type {
    match (key.probe.ty.layout(), key.build.ty.layout()) {
        (probe @ (Layout::Decimal(_) | Layout::Numeric), build) if probe != build => Type::Numeric(None),
        _ if key.build.ty == Type::Char(None) => key.build.ty.clone(),
        _ => key.probe.ty.clone(),
    }
}

/// Whether it reads only that side of a join, and may be computed for all its rows.
fn is_of(expr: &Expr, side: &Node) -> bool {
    let has = |id| side.columns.iter().any(|column| column.id == id);
    is_pure(expr) && expr.columns().next().is_some() && expr.columns().all(has)
}

/// What stays the same for all the parts of one join.
struct Joiner<'a> {
    context: &'a Context<'a>,
    node: &'a Node,
    /// The probe and the build side.
    inputs: [&'a Node; 2],
    plan: &'a Join,
    key_types: Vec<Type>,
    /// Of the probe and the build batches, keys included.
    side_types: [Vec<Type>; 2],
    nulls_seen: NullsSeen,
}

impl<'a> Joiner<'a> {
    fn new(
        context: &'a Context<'a>,
        node: &'a Node,
        inputs: [&'a Node; 2],
        plan: &'a Join,
        key_types: Vec<Type>,
    ) -> Joiner<'a> {
        let side_types = inputs.map(|side| [types(side), key_types.clone()].concat());
        Joiner { context, node, inputs, plan, key_types, side_types, nulls_seen: NullsSeen::default() }
    }

    fn keys<'b>(&self, batch: &'b Batch) -> &'b [ArrayRef] {
        &batch.columns[batch.columns.len() - self.key_types.len()..]
    }

    /// Whether a probe row's first match settles all that the join returns for it.
    fn needs_one_match(&self) -> bool {
        use JoinKind::{Anti, Mark, MarkIn, Semi};
        matches!(self.plan.kind, Semi | Anti | Mark { .. } | MarkIn { .. })
    }

    /// The rows whose keys can match.
    fn usable(&self, keys: &[ArrayRef]) -> Option<NullBuffer> {
        let strict = keys.iter().zip(&self.plan.keys).filter(|(_, key)| !key.nulls_equal);
        strict.fold(None, |usable, (key, _)| NullBuffer::union(usable.as_ref(), key.nulls()))
    }

    /// The columns to cut a side by. `IN` with several keys needs all the rows that match the first ones.
    fn partition_key(&self, side: usize) -> Range<usize> {
        let keeps_last_together =
            matches!(self.plan.kind, JoinKind::MarkIn { .. }) && self.plan.keys.len() > 1;
        self.inputs[side].columns.len()..self.side_types[side].len() - usize::from(keeps_last_together)
    }

    fn collector(&self, level: u32) -> Collector<'_> {
        Collector::new(self.context, self.node, &self.side_types[1], self.partition_key(1), level)
    }

    fn join<'j>(
        &'j self,
        build: Collected,
        probe: ProbeSide<'j>,
        level: u32,
        output: &'j mut Output<'_>,
    ) -> Pending<'j, Flow> {
        Box::pin(async move {
            match build {
                Collected::Whole(rows, _reserved) => self.join_in_memory(rows, probe, output).await,
                Collected::Parts(parts) => self.join_parts(parts, probe, level, output).await,
            }
        })
    }

    async fn join_in_memory(
        &self,
        build: Batch,
        mut probe: ProbeSide<'_>,
        output: &mut Output<'_>,
    ) -> Result<Flow> {
        if build.rows == 0 && drops_unmatched_probe_rows(&self.plan.kind) {
            if let ProbeSide::Input { .. } = probe {
                self.context.skip(self.inputs[0]).await?;
            }
            return Ok(Flow::More);
        }
        let sets = self.key_sets(&build).await;
        if let (ProbeSide::Input { filters, .. }, true) =
            (&mut probe, drops_unmatched_probe_rows(&self.plan.kind))
        {
            let keys = self.plan.keys.iter().zip(&sets);
            filters.extend(keys.filter_map(|(key, set)| {
                Some(KeyFilter { column: source_column(&key.probe)?, set: set.clone()? })
            }));
        }
        if matches!(probe, ProbeSide::Input { .. })
            && swap::pays(build.rows, self.inputs[0].estimated_rows as usize)
            && let Some(mirrored) = swap::mirrored(self.plan)
        {
            return self.join_warily(&mirrored, (build, sets), probe, output).await;
        }
        let mut prober = Prober::new(self, build, &sets).await?;
        flow!(self.read_probe(probe, &mut async |batch| prober.probe(batch, output).await).await);
        prober.finish(output).await
    }

    async fn key_sets(&self, build: &Batch) -> KeySets {
        let probe_rows = self.inputs[0].walk().map(|node| node.estimated_rows).fold(0.0, f64::max);
        let is_used = self.plan.keys.len() == 1 || drops_unmatched_probe_rows(&self.plan.kind);
        let mut sets = vec![];
        for ((values, ty), key) in self.keys(build).iter().zip(&self.key_types).zip(&self.plan.keys) {
            let is_usable = is_used && !(key.nulls_equal && values.null_count() > 0);
            sets.push(if is_usable {
                KeySet::of(self.context, values, ty, probe_rows).await.map(Rc::new)
            } else {
                None
            });
        }
        sets
    }

    async fn read_probe(&self, probe: ProbeSide<'_>, sink: &mut dyn Sink) -> Result<Flow> {
        match probe {
            ProbeSide::Spilled(rows) => rows.replay(sink).await,
            ProbeSide::Held(rows) => {
                for batch in rows.chunks(column::BATCH_ROWS) {
                    flow!(sink.push(batch).await);
                    self.context.pause().await;
                }
                Ok(Flow::More)
            }
            ProbeSide::Input { keys, filters } => {
                let mut add_keys = async |batch: Batch| {
                    let keys = keys.columns(&batch).await?;
                    sink.push(extended(batch, keys)).await
                };
                self.context.run(self.inputs[0], &filters, &mut add_keys).await
            }
        }
    }

    async fn join_parts(
        &self,
        build_parts: Vec<RowStore>,
        probe: ProbeSide<'_>,
        level: u32,
        output: &mut Output<'_>,
    ) -> Result<Flow> {
        let mut partitions = Partitions::new(self.context, &self.side_types[0], self.partition_key(0), level);
        let mut cut =
            async |batch| partitions.push(self.context, self.node, batch).await.map(|()| Flow::More);
        let _ = self.read_probe(probe, &mut cut).await?;
        let mirrored = swap::mirrored(self.plan);
        for (build, probe) in build_parts.into_iter().zip(partitions.parts) {
            flow!(match mirrored.as_ref().filter(|_| swap::pays(build.rows(), probe.rows())) {
                Some(mirrored) => self.swapped(mirrored).join_part(probe, build, level + 1, output).await,
                None => self.join_part(build, probe, level + 1, output).await,
            });
        }
        Ok(Flow::More)
    }

    async fn join_part(
        &self,
        build: RowStore,
        probe: RowStore,
        level: u32,
        output: &mut Output<'_>,
    ) -> Result<Flow> {
        let mut collector = self.collector(level);
        build.drain(async |batch| collector.push(batch).await).await?;
        drop(build);
        self.join(collector.finish().await, ProbeSide::Spilled(&probe), level, output).await
    }
}
