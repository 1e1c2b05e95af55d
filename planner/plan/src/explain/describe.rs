//! The title and details of each operator.

use damson_types::ids::SliceId;

use super::Printer;
use crate::sliced::{Aggregate, Join, JoinKind, Node, Operator, Output, Scan, Source, Stage};
use crate::write::ClaimAction;

type Details = Vec<String>;

fn detail(label: &str, text: String) -> Option<String> {
    (!text.is_empty()).then(|| format!("{label}: {text}"))
}

impl Printer<'_> {
    pub(super) fn describe(&self, slice: SliceId, node: &Node) -> (String, Details) {
        let names = &self.names;
        let (title, details) = match &node.operator {
            Operator::Scan(scan) => return self.scan(scan),
            Operator::Join(join) => return self.join(join),
            Operator::Aggregate(aggregate) => return self.aggregate(aggregate),
            Operator::Receive { slice: sender, order } => {
                let (title, key) = self.motion(*sender, slice);
                (title, vec![key, detail("Merge Key", names.order(order))])
            }
            Operator::Values(rows) if rows.len() > 1 => ("Values Scan".into(), vec![]),
            Operator::Values(rows) => {
                ("Result".into(), vec![rows.is_empty().then(|| "One-Time Filter: false".into())])
            }
            Operator::Source(Source::System { .. }) => ("System Scan".into(), vec![]),
            Operator::Source(Source::Copy { table, .. }) => (format!("Copy Scan on {table}"), vec![]),
            Operator::Source(Source::External(scan)) => {
                (format!("External Scan on {}", scan.table.name), vec![])
            }
            Operator::ReadSpool { slice, .. } => (format!("Shared Scan{}", self.slice_note(*slice)), vec![]),
            Operator::Filter(condition) => ("Result".into(), vec![detail("Filter", names.expr(condition))]),
            Operator::Project(_) => ("Result".into(), vec![]),
            Operator::Window(window) => {
                let partition = detail("Partition By", names.exprs(&window.partition));
                ("WindowAgg".into(), vec![partition, detail("Order By", names.order(&window.order))])
            }
            Operator::Leaders(leaders) => {
                let partition = detail("Partition By", names.exprs(&leaders.partition));
                let order = detail("Order By", names.order(std::slice::from_ref(&leaders.order)));
                (format!("Top {} of Each Partition", leaders.count), vec![partition, order])
            }
            Operator::Sort { keys, limit } => (
                "Sort".into(),
                vec![detail("Sort Key", names.order(keys)), detail("Top", names.exprs(limit))],
            ),
            Operator::Limit { .. } => ("Limit".into(), vec![]),
            Operator::Append => ("Append".into(), vec![]),
            Operator::Repeat { variants, .. } => (format!("Repeat {} times", variants.len()), vec![]),
            Operator::Expand { calls, .. } => (
                format!(
                    "Function Scan on {}",
                    names.list(calls.iter().map(|call| call.function.name().into()))
                ),
                vec![],
            ),
            Operator::Number(_) => ("Number Rows".into(), vec![]),
            Operator::Let { first_parameters } => {
                let names: Vec<String> =
                    first_parameters.iter().map(|first| format!("${}", first + 1)).collect();
                (format!("InitPlan (returns {})", names.join(", ")), vec![])
            }
            Operator::Recursive { .. } => ("Recursive Union".into(), vec![]),
            Operator::WorkTable { .. } => ("WorkTable Scan".into(), vec![]),
            Operator::Materialize => ("Materialize".into(), vec![]),
            Operator::Insert(insert) => {
                let title = match &insert.targets[..] {
                    [target] => format!("Insert on {}", target.name),
                    targets => format!("Insert on {} partitions", targets.len()),
                };
                (title, vec![detail("When", names.exprs(&insert.when))])
            }
            Operator::Claim(claim) => {
                let action = if claim.action == ClaimAction::Lock { "LockRows" } else { "Delete" };
                (format!("{action} on {}", claim.name), vec![detail("When", names.exprs(&claim.when))])
            }
        };
        (title, details.into_iter().flatten().collect())
    }

    fn motion(&self, sender: SliceId, receiver: SliceId) -> (String, Option<String>) {
        let (kind, key) = match &self.explain.slice(sender).output {
            Output::Broadcast => ("Broadcast", None),
            Output::Redistribute(placement) => {
                ("Redistribute", detail("Hash Key", self.names.exprs(&placement.keys)))
            }
            Output::Spread => ("Redistribute", None),
            Output::Explicit(_) => ("Explicit Redistribute", None),
            Output::Gather | Output::Client | Output::Spool | Output::Discard => ("Gather", None),
        };
        let (senders, receivers) = (self.explain.members(sender), self.explain.members(receiver));
        (format!("{kind} Motion {senders}:{receivers}{}", self.slice_note(sender)), key)
    }

    fn scan(&self, scan: &Scan) -> (String, Details) {
        let title = match &scan.lookup {
            Some(lookup) => format!("Index Scan using {} on {}", lookup.index.name, scan.label),
            None => format!("Seq Scan on {}", scan.label),
        };
        (
            title,
            Vec::from_iter(detail(
                "Filter",
                self.names.conjunction(scan.filter.iter().map(|term| self.names.expr(term))),
            )),
        )
    }

    fn join(&self, join: &Join) -> (String, Details) {
        let (kind, test) = match &join.kind {
            JoinKind::Inner => ("", None),
            JoinKind::Left => ("Left ", None),
            JoinKind::Right => ("Right ", None),
            JoinKind::Full => ("Full ", None),
            JoinKind::Single => ("Single ", None),
            JoinKind::Semi => ("Semi ", None),
            JoinKind::Anti => ("Anti ", None),
            JoinKind::RightSemi => ("Right Semi ", None),
            JoinKind::RightAnti => ("Right Anti ", None),
            JoinKind::Mark { test, .. } => ("Mark ", test.as_ref()),
            JoinKind::MarkIn { .. } => ("Mark ", None),
        };
        let title = match (join.keys.is_empty(), kind) {
            (true, "") => "Nested Loop".into(),
            (true, _) => format!("Nested Loop {kind}Join"),
            (false, _) => format!("Hash {kind}Join"),
        };
        let names = &self.names;
        let keys = join.keys.iter().map(|key| {
            let operator = if key.nulls_equal { "IS NOT DISTINCT FROM" } else { "=" };
            format!("({} {operator} {})", names.expr(&key.probe), names.expr(&key.build))
        });
        let details = [
            detail("Hash Cond", names.conjunction(keys)),
            detail("Join Filter", names.exprs(&join.residual)),
            detail("Test", names.exprs(test)),
        ];
        (title, details.into_iter().flatten().collect())
    }

    fn aggregate(&self, aggregate: &Aggregate) -> (String, Details) {
        let stage = match aggregate.stage {
            Stage::Whole => "",
            Stage::Partial => "Partial ",
            Stage::Final => "Finalize ",
        };
        let method = if aggregate.keys.is_empty() { "" } else { "Hash" };
        let keys = self.names.exprs(aggregate.keys.iter().map(|(_, key)| key));
        (format!("{stage}{method}Aggregate"), Vec::from_iter(detail("Group Key", keys)))
    }
}
