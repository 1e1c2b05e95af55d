//! Checks that each operator of a finished plan has its rows where it needs them.
//!
//! It works out where rows are from the tables' policies and the motions alone, and trusts nothing else that
//! the planner believed. A plan that fails is never run.

use damson_catalog::Policy;
use damson_expr::Expr;
use damson_plan::sliced::{
    Field, Gang, Join, JoinKind, Node, Operator, Output, Placement, Plan, Scan, Slice, Stage,
};
use damson_plan::write::{Insert, Target};
use damson_types::ids::{ColumnId, SliceId, StorageId};
use damson_types::{Error, Result};
use foldhash::HashMap;

use crate::physical::distribution::Equivalence;
use crate::scalar::{hashed_part, is_volatile};
use crate::slice::visit_exprs;
use crate::tree::deep;

/// How each storage that a plan names is spread, and under which map version. One that the plan reads in a
/// way of its own, such as a replicated table copy by copy, has no policy here.
pub type Policies = HashMap<StorageId, Option<(Policy, u32)>>;

#[derive(Clone, Debug, PartialEq)]
enum Rows {
    /// Each member of the gang has them all.
    Whole,
    /// Each row is with one member: the one that this key names, if it is known.
    Divided(Option<Key>),
    /// Each row is where an expression sent it, which only a write or a join with another such input can use.
    Directed,
    Unchecked,
}

#[derive(Clone, Debug, PartialEq)]
struct Key {
    map_version: u32,
    columns: Vec<ColumnId>,
}

pub fn verify(plan: &Plan, policies: &Policies, column_count: usize) -> Result<()> {
    let equal = Equivalence::default();
    let mut verifier = Verifier {
        plan,
        policies,
        equal,
        named: HashMap::default(),
        column_count,
        spools: HashMap::default(),
    };
    for slice in plan.slices.iter().filter(|slice| matches!(slice.output, Output::Client | Output::Discard)) {
        verifier.slice(slice)?;
    }
    Ok(())
}

fn require(holds: bool, fault: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::internal(format!("the plan is wrong: {fault}"))) }
}

struct Verifier<'a> {
    plan: &'a Plan,
    policies: &'a Policies,
    equal: Equivalence,
    /// Ids, from `column_count` up, for the expressions that rows are placed or matched by.
    named: HashMap<&'a Expr, ColumnId>,
    column_count: usize,
    spools: HashMap<SliceId, Rows>,
}

impl<'a> Verifier<'a> {
    fn name(&mut self, expr: &'a Expr) -> ColumnId {
        let (expr, next) = (hashed_part(expr), ColumnId((self.column_count + self.named.len()) as u32));
        expr.as_column().unwrap_or_else(|| *self.named.entry(expr).or_insert(next))
    }

    fn is(&mut self, expr: &'a Expr, column: ColumnId) -> bool {
        let name = self.name(expr);
        self.equal.same(name, column)
    }

    fn equate(&mut self, column: ColumnId, expr: &'a Expr) {
        let name = self.name(expr);
        self.equal.join(name, column);
    }

    fn slice(&mut self, slice: &'a Slice) -> Result<Rows> {
        let rows = self.node(&slice.root, &slice.gang)?;
        require(
            slice.gang != Gang::All || rows != Rows::Whole || slice.output == Output::Spool,
            "each segment sends the same rows",
        )?;
        Ok(rows)
    }

    fn node(&mut self, node: &'a Node, gang: &Gang) -> Result<Rows> {
        let mut inputs =
            deep(|| node.inputs.iter().map(|input| self.node(input, gang)).collect::<Result<Vec<Rows>>>())?;
        let rows = match &node.operator {
            Operator::Scan(scan) => self.scan(scan, gang)?,
            Operator::Source(_) if *gang == Gang::All => Rows::Divided(None),
            Operator::Receive { slice, .. } => self.receive(*slice, gang)?,
            Operator::ReadSpool { slice, positions } => self.read_spool(*slice, positions, node, gang)?,
            Operator::Join(join) => self.join(join, &inputs[0], &inputs[1])?,
            Operator::Append => self.append(node, &inputs)?,
            Operator::Let { .. } | Operator::Recursive { .. } => {
                require(
                    inputs[1..].iter().all(|rows| matches!(rows, Rows::Whole | Rows::Unchecked)),
                    "a member lacks rows that it needs whole",
                )?;
                inputs.swap_remove(0)
            }
            _ => inputs.pop().unwrap_or(Rows::Whole),
        };
        self.check_needs(node, &rows, gang)?;
        Ok(rows)
    }

    /// For operators that leave rows where they are.
    fn check_needs(&mut self, node: &'a Node, rows: &Rows, gang: &Gang) -> Result<()> {
        if *gang == Gang::All && *rows == Rows::Whole {
            let mut differs =
                matches!(node.operator, Operator::Limit { .. } | Operator::Window(_) | Operator::Number(_));
            visit_exprs(&node.operator, &mut |expr| differs |= is_volatile(expr));
            require(!differs, "copies of the same rows may come to differ")?;
        }
        match &node.operator {
            Operator::Project(columns) => columns.iter().for_each(|(id, expr)| self.equate(*id, expr)),
            Operator::Aggregate(aggregate) if aggregate.stage != Stage::Partial => require(
                self.is_grouped(rows, aggregate.keys.iter().map(|(_, key)| key)),
                "a group is on several segments",
            )?,
            Operator::Window(window) => {
                require(self.is_grouped(rows, window.partition.iter()), "a window is on several segments")?
            }
            Operator::Insert(insert) if *gang == Gang::All => self.insert(insert, node, rows)?,
            _ => {}
        }
        Ok(())
    }

    fn is_grouped(&mut self, rows: &Rows, keys: impl Iterator<Item = &'a Expr> + Clone) -> bool {
        match rows {
            Rows::Divided(Some(key)) => {
                key.columns.iter().all(|&column| keys.clone().any(|key| self.is(key, column)))
            }
            other => matches!(other, Rows::Whole | Rows::Unchecked),
        }
    }

    fn scan(&self, scan: &Scan, gang: &Gang) -> Result<Rows> {
        require(*gang != Gang::Master, "the master scans a table")?;
        let Some(Some((policy, map_version))) = self.policies.get(&scan.storage) else {
            return Ok(Rows::Unchecked);
        };
        let field = |attribute| {
            scan.fields
                .iter()
                .find(|(_, field)| matches!(field, Field::Attribute(other) if other.id == attribute))
        };
        match (policy, gang) {
            (Policy::Replicated, _) | (Policy::Hashed(_), Gang::Holder(_)) => Ok(Rows::Whole),
            (Policy::Random, Gang::All) => Ok(Rows::Divided(None)),
            (Policy::Hashed(key), Gang::All) => {
                let columns: Option<Vec<ColumnId>> =
                    key.iter().map(|attribute| Some(field(*attribute)?.0)).collect();
                Ok(Rows::Divided(columns.map(|columns| Key { map_version: *map_version, columns })))
            }
            _ => require(false, "one segment scans a table that is on all").map(|()| Rows::Unchecked),
        }
    }

    fn receive(&mut self, sender: SliceId, gang: &Gang) -> Result<Rows> {
        let sender = &self.plan.slices[usize::from(sender.0)];
        self.slice(sender)?;
        require(sender.output != Output::Gather || *gang != Gang::All, "a gather has several receivers")?;
        Ok(match &sender.output {
            _ if *gang != Gang::All => Rows::Whole,
            Output::Broadcast => Rows::Whole,
            Output::Explicit(_) => Rows::Directed,
            Output::Redistribute(Placement { keys, map_version }) => Rows::Divided(Some(Key {
                map_version: *map_version,
                columns: keys.iter().map(|key| self.name(key)).collect(),
            })),
            _ => Rows::Divided(None),
        })
    }

    fn read_spool(&mut self, id: SliceId, positions: &[u32], node: &Node, gang: &Gang) -> Result<Rows> {
        let spool = &self.plan.slices[usize::from(id.0)];
        if !self.spools.contains_key(&id) {
            let rows = self.slice(spool)?;
            self.spools.insert(id, rows);
        }
        let rows = self.spools[&id].clone();
        let is_on_each_segment =
            spool.gang == Gang::All && matches!(rows, Rows::Whole | Rows::Unchecked) && *gang != Gang::Master;
        require(spool.gang == *gang || is_on_each_segment, "a spool is read where it is not")?;
        let sources = positions.iter().map(|&position| spool.root.columns[position as usize].id).collect();
        Ok(self.merged(&[rows], &[sources], node))
    }

    fn append(&mut self, node: &Node, inputs: &[Rows]) -> Result<Rows> {
        if inputs.contains(&Rows::Unchecked) {
            return Ok(Rows::Unchecked);
        }
        let agrees = |rows: &Rows| (*rows == Rows::Whole) == (inputs[0] == Rows::Whole);
        require(inputs.iter().all(agrees), "a union repeats one input on each segment")?;
        let ids = |input: &Node| input.columns.iter().map(|column| column.id).collect();
        Ok(self.merged(inputs, &node.inputs.iter().map(ids).collect::<Vec<_>>(), node))
    }

    /// Where the rows are of a node whose columns come, by position, from one list of `sources` for each input.
    fn merged(&mut self, inputs: &[Rows], sources: &[Vec<ColumnId>], node: &Node) -> Rows {
        // Columns are known by what they equal in every input.
        let signature =
            |place: usize| sources.iter().map(|ids| self.equal.find(ids[place])).collect::<Vec<_>>();
        let signatures: Vec<Vec<ColumnId>> = (0..node.columns.len()).map(signature).collect();
        let keys: Option<Vec<&Key>> = inputs
            .iter()
            .map(|rows| if let Rows::Divided(key) = rows { key.as_ref() } else { None })
            .collect();
        let shape = |key: &Key| (key.map_version, key.columns.len());
        let key = keys.filter(|keys| keys.iter().all(|key| shape(key) == shape(keys[0]))).and_then(|keys| {
            let columns = (0..keys[0].columns.len()).map(|part| {
                let wanted: Vec<ColumnId> =
                    keys.iter().map(|key| self.equal.find(key.columns[part])).collect();
                Some(node.columns[signatures.iter().position(|signature| *signature == wanted)?].id)
            });
            Some(Key { map_version: keys[0].map_version, columns: columns.collect::<Option<_>>()? })
        });
        let mut first_with = HashMap::default();
        for (column, signature) in node.columns.iter().zip(signatures) {
            self.equal.join(column.id, *first_with.entry(signature).or_insert(column.id));
        }
        if matches!(inputs[0], Rows::Whole | Rows::Unchecked) {
            inputs[0].clone()
        } else {
            Rows::Divided(key)
        }
    }

    fn join(&mut self, join: &'a Join, probe: &Rows, build: &Rows) -> Result<Rows> {
        let keeps_build =
            matches!(join.kind, JoinKind::Right | JoinKind::RightSemi | JoinKind::RightAnti | JoinKind::Full);
        let keeps_probe = join.kind == JoinKind::Full || !keeps_build && join.kind != JoinKind::Inner;
        let placing =
            &join.keys[..join.keys.len() - usize::from(matches!(join.kind, JoinKind::MarkIn { .. }))];
        let rows =
            match (probe, build) {
                (Rows::Unchecked, _) | (_, Rows::Unchecked) => Rows::Unchecked,
                (Rows::Whole, Rows::Whole) => Rows::Whole,
                (Rows::Directed, Rows::Directed) => Rows::Divided(None),
                (Rows::Whole, divided) => require(!keeps_probe, "each copy of a row is matched by itself")
                    .map(|()| divided.clone())?,
                (divided, Rows::Whole) => require(!keeps_build, "each copy of a row is matched by itself")
                    .map(|()| divided.clone())?,
                (Rows::Divided(Some(a)), Rows::Divided(Some(b))) => {
                    let mut pairs = a.columns.iter().zip(&b.columns);
                    let linked = pairs.all(|(&a, &b)| {
                        placing.iter().any(|key| self.is(&key.probe, a) && self.is(&key.build, b))
                    });
                    require(
                        linked && a.map_version == b.map_version && a.columns.len() == b.columns.len(),
                        "matching rows are apart",
                    )?;
                    match (keeps_probe, keeps_build) {
                        (true, true) => Rows::Divided(None),
                        (false, true) => build.clone(),
                        _ => probe.clone(),
                    }
                }
                _ => return require(false, "matching rows are apart").map(|()| Rows::Unchecked),
            };
        for key in join.keys.iter().filter(|_| join.kind == JoinKind::Inner) {
            let probe = self.name(&key.probe);
            self.equate(probe, &key.build);
        }
        Ok(rows)
    }

    fn insert(&mut self, insert: &Insert, node: &Node, rows: &Rows) -> Result<()> {
        require(*rows != Rows::Whole, "each segment inserts the same rows")?;
        // After a claim, a row whose key has not changed is in the right place by the old row's placement.
        let follows_claim = node.walk().any(|node| matches!(node.operator, Operator::Claim(_)));
        // An upsert's row is placed by the key that was proposed, which the old row has too.
        let is_checked = |target: &&Target| {
            !follows_claim && *rows != Rows::Unchecked && target.retry_conflicts.is_empty()
        };
        let target = insert.targets.first().filter(is_checked);
        let Some((target, Some(Some((Policy::Hashed(key), map_version))))) =
            target.map(|target| (target, self.policies.get(&target.storage)))
        else {
            return Ok(());
        };
        let value = |attribute| {
            target.attributes.iter().position(|other| other.id == attribute).map(|place| insert.values[place])
        };
        let is_placed = matches!(rows, Rows::Divided(Some(by)) if by.map_version == *map_version && by.columns.len() == key.len()
            && key.iter().zip(&by.columns).all(|(attribute, by)| value(*attribute).is_some_and(|value| self.equal.same(value, *by))));
        require(is_placed, "a row is inserted away from its segment")
    }
}
