//! `EXPLAIN`, in Greenplum's form.

mod describe;
mod expression;

use std::collections::{HashMap, HashSet};

use damson_types::ids::{ColumnId, SegmentId, SliceId};

use self::expression::Names;
use crate::report::{NodeReport, Report};
use crate::sliced::{Gang, Node, Operator, Output, Plan, Slice};

/// The names of the columns that come from tables.
pub type ColumnNames = HashMap<ColumnId, String>;

#[derive(Clone, Copy)]
pub struct Explain<'a> {
    pub plan: &'a Plan,
    pub names: &'a ColumnNames,
    pub segments: u16,
    /// Shows estimated rows.
    pub costs: bool,
    /// Shows each node's output.
    pub verbose: bool,
    /// For `EXPLAIN ANALYZE`: every run of every slice.
    pub runs: Option<&'a [SliceRun]>,
}

#[derive(Clone, Debug)]
pub struct SliceRun {
    pub slice: SliceId,
    /// `None` for the master.
    pub segment: Option<SegmentId>,
    pub report: Report,
}

impl Explain<'_> {
    /// The caller adds the planning and execution times.
    pub fn lines(&self) -> Vec<String> {
        let mut printer = Printer {
            explain: self,
            names: Names::new(self.plan, self.names),
            lines: vec![],
            shown: HashSet::new(),
        };
        let writers = self.slice_ids().filter(|id| self.slice(*id).output == Output::Discard).rev();
        let top = &self.slice(SliceId(0)).root.operator;
        let only_writes =
            matches!(top, Operator::Values(rows) if rows.is_empty()) && writers.clone().count() > 0;
        if !only_writes {
            printer.slice(SliceId(0), None);
        }
        writers.for_each(|writer| printer.slice(writer, None));
        if self.runs.is_some() {
            printer.lines.extend(self.slice_ids().filter_map(|id| self.memory_line(id)));
        }
        printer.lines
    }

    fn slice_ids(&self) -> impl DoubleEndedIterator<Item = SliceId> + Clone + use<> {
        (0..self.plan.slices.len() as u16).map(SliceId)
    }

    fn slice(&self, id: SliceId) -> &Slice {
        &self.plan.slices[usize::from(id.0)]
    }

    fn members(&self, id: SliceId) -> u16 {
        if self.slice(id).gang == Gang::All { self.segments } else { 1 }
    }

    fn runs_of(&self, id: SliceId) -> impl Iterator<Item = &SliceRun> {
        self.runs.into_iter().flatten().filter(move |run| run.slice == id)
    }

    fn memory_line(&self, id: SliceId) -> Option<String> {
        let most = self.runs_of(id).max_by_key(|run| run.report.peak_memory_bytes)?;
        Some(format!(
            "  (slice{id})    Executor memory: {} ({})",
            size(most.report.peak_memory_bytes),
            process(most)
        ))
    }
}

fn size(bytes: u64) -> String {
    format!("{}kB", bytes.div_ceil(1024))
}

fn process(run: &SliceRun) -> String {
    run.segment.map_or("master".into(), |segment| format!("seg{segment}"))
}

struct Printer<'a> {
    explain: &'a Explain<'a>,
    names: Names<'a>,
    lines: Vec<String>,
    /// A spool is shown in full below its first reader only.
    shown: HashSet<SliceId>,
}

impl<'a> Printer<'a> {
    /// `indent` is that of the arrow before the first node, if it has one.
    fn slice(&mut self, id: SliceId, indent: Option<usize>) {
        if self.shown.insert(id) {
            let mut pending = vec![(&self.explain.slice(id).root, indent)];
            // Counts nodes in the order of `Node::walk`, as reports do.
            for place in 0.. {
                let Some((node, indent)) = pending.pop() else { break };
                let below = self.node(id, node, place, indent);
                pending.extend(node.inputs.iter().rev().map(|input| (input, below)));
            }
        }
    }

    /// Returns the indent of its inputs.
    fn node(&mut self, slice: SliceId, node: &Node, place: usize, indent: Option<usize>) -> Option<usize> {
        let is_top = indent.is_none();
        if matches!(&node.operator, Operator::Project(columns) if columns.is_empty() || !self.explain.verbose)
        {
            return indent;
        }
        let (mut title, mut details) = self.describe(slice, node);
        if is_top && slice != SliceId(0) {
            title += &self.slice_note(slice);
        }
        if self.explain.costs {
            title += &format!("  (rows={:.0})", node.estimated_rows.ceil());
        }
        let reports: Vec<(&SliceRun, &NodeReport)> =
            self.explain.runs_of(slice).filter_map(|run| Some((run, run.report.nodes.get(place)?))).collect();
        if self.explain.runs.is_some() {
            title += &actual(&reports, &mut details);
        }
        if self.explain.verbose {
            details.insert(
                0,
                format!(
                    "Output: {}",
                    self.names.list(node.columns.iter().map(|column| self.names.column(column.id)))
                ),
            );
        }
        let below = indent.map_or(2, |indent| indent + 6);
        self.lines.push(indent.map_or(title.clone(), |indent| format!("{:indent$}->  {title}", "")));
        self.lines.extend(details.iter().map(|detail| format!("{:below$}{detail}", "")));
        if let Operator::Receive { slice, .. } | Operator::ReadSpool { slice, .. } = node.operator {
            self.slice(slice, Some(below));
        }
        Some(below)
    }

    fn slice_note(&self, id: SliceId) -> String {
        match self.explain.slice(id).gang {
            Gang::Master => format!("  (slice{id})"),
            _ => format!("  (slice{id}; segments: {})", self.explain.members(id)),
        }
    }
}

/// What a node did, to follow its title. Rows and time are those of the process that had the most.
fn actual(reports: &[(&SliceRun, &NodeReport)], details: &mut Vec<String>) -> String {
    let most = |figure: fn(&NodeReport) -> u64| reports.iter().max_by_key(|(_, report)| figure(report));
    let total =
        |figure: fn(&NodeReport) -> u64| reports.iter().map(|(_, report)| figure(report)).sum::<u64>();
    let (Some((slowest, timed)), Some((fullest, counted))) =
        (most(|node| node.nanos), most(|node| node.rows))
    else {
        return " (never executed)".into();
    };
    if reports.len() > 1 {
        let (rows, segments) = (total(|node| node.rows), reports.len());
        details.push(format!(
            "Rows: {rows} on {segments} segments, most on {}; slowest: {}",
            process(fullest),
            process(slowest)
        ));
    }
    let counts = [
        ("Segments That Swapped Sides", total(|node| node.swapped_sides.into())),
        ("Join Keys Looked Up", total(|node| node.keys_looked_up)),
    ];
    details.extend(
        counts.iter().filter(|(_, count)| *count > 0).map(|(name, count)| format!("{name}: {count}")),
    );
    let sizes = [
        ("Memory", most(|node| node.peak_memory_bytes).map_or(0, |(_, node)| node.peak_memory_bytes)),
        ("Spilled", total(|node| node.spilled_bytes)),
        ("Moved", total(|node| node.received_bytes)),
    ];
    details.extend(
        sizes.iter().filter(|(_, bytes)| *bytes > 0).map(|(name, bytes)| format!("{name}: {}", size(*bytes))),
    );
    format!(" (actual time={:.3} rows={})", timed.nanos as f64 / 1e6, counted.rows)
}
