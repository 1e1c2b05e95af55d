//! Places claims on the segments that hold the old rows, and inserts on those that will hold the new.
//!
//! A replicated table changes on the leader first. The rows that changed there then go to every other
//! segment, which finds its copies by their replica keys.

use std::rc::Rc;
use std::sync::Arc;

use damson_catalog::{Object, Policy};
use damson_expr::{Comparison, Expr, resolve};
use damson_plan::logical::RowIdentity;
use damson_plan::sliced::{self, JoinKey, Output};
use damson_plan::write::{Claim, ClaimAction, Insert, Target};
use damson_types::ids::ColumnId;
use damson_types::{Result, Type, Value};

use super::distribution::{Distribution, Site};
use super::scan::stored_column;
use super::{Candidate, Physical, Planner, Step, cheapest};
use crate::partition::leaves;
use crate::scalar::{as_integer, coalesce, equal, hashed_part, integer};
use crate::tree::{Change, Claims, Field, Node, Scan, Store, table_of};

/// The cost of writing a row. It is the same in every plan.
const ROW_COST: f64 = 100.0;

fn is_false(condition: &Expr) -> bool {
    condition.as_constant() == Some(&Value::Bool(false))
}

fn unless_always(condition: Expr) -> Option<Expr> {
    (condition != Expr::boolean(true)).then_some(condition)
}

impl Planner<'_> {
    pub(super) fn change(&mut self, input: Node, mut change: Change) -> Result<Candidate> {
        let inputs = self.plan(input)?;
        let order = inputs[0].order.clone();
        let is_replicated = table_of(&change.object).policy == Policy::Replicated;
        if let (true, Some(store)) = (is_replicated, &mut change.store) {
            store.values.push(resolve::function("gen_random_uuid", vec![])?);
        }
        let placed = inputs.into_iter().map(|input| match (&change.claims, &change.store) {
            _ if is_replicated => self.gather(input, Site::Leader),
            (Some(claims), _) => self.send_home(input, claims.identity),
            (None, Some(store)) => self.send_to_new_home(input, &change.object, store),
            (None, None) => input,
        });
        let mut plan = cheapest(placed);
        if let Some(claims) = &change.claims {
            plan = self.claim(plan, &change, claims, claims.identity.row_id, None);
            if let (false, Some(store)) = (
                is_replicated,
                change.store.as_ref().filter(|store| !store.stays || self.claimed_leaves(&change).is_empty()),
            ) {
                plan = self.send_to_new_home(plan, &change.object, store);
            }
        }
        if let Some(store) = &mut change.store {
            plan = self.compute(plan.unordered(), &mut store.values);
            let store = store.clone();
            plan = self.insert(plan, &change, store, change.counted)?;
        }
        let only_locks = change.claims.as_ref().is_some_and(|claims| !is_false(&claims.lock));
        if is_replicated && !only_locks && self.context.segments > 1 {
            plan = self.follow(plan, change)?;
        }
        Ok(if only_locks && plan.order != order { self.sort(plan, order, None) } else { plan })
    }

    fn send_home(&mut self, input: Candidate, identity: RowIdentity) -> Candidate {
        if self.context.segments == 1 {
            return self.gather(input, Site::AnySegment);
        }
        if is_scanned_here(&input.node, identity.row_id) {
            return input;
        }
        self.send_to(input, coalesce(Expr::column(identity.segment, Type::Int4), integer(0)))
    }

    fn send_to_new_home(&mut self, input: Candidate, object: &Arc<Object>, store: &Store) -> Candidate {
        let map_version = leaves(self.context.catalog, object)
            .first()
            .map_or(self.context.map_version, |leaf| table_of(leaf).map_version);
        if self.context.segments == 1 {
            return self.gather(input, Site::AnySegment);
        }
        if store.key.is_empty() {
            return if input.distribution.is_divided() {
                input
            } else {
                self.motion(input, Output::Spread, Distribution::Scattered)
            };
        }
        if store.key.iter().all(|key| self.is_known_at_dispatch(key)) {
            let site = self.holder(&store.key.iter().collect::<Vec<_>>(), map_version);
            return self.gather(input, site);
        }
        if let Distribution::Hashed(hashed) = input.distribution {
            let same = |(key, hashed): (&Expr, &ColumnId)| {
                hashed_part(key).as_column().is_some_and(|key| self.equivalence.same(key, *hashed))
            };
            let columns = hashed.columns();
            if hashed.map_version == map_version
                && columns.len() == store.key.len()
                && store.key.iter().zip(columns).all(same)
            {
                return input;
            }
        }
        self.redistribute(input, store.key.clone(), map_version)
    }

    /// A follower claims only where `follower` is true, and counts nothing.
    fn claim(
        &self,
        mut plan: Candidate,
        change: &Change,
        claims: &Claims,
        row_id: ColumnId,
        follower: Option<&Expr>,
    ) -> Candidate {
        let storages: Vec<_> =
            self.claimed_leaves(change).iter().map(|leaf| table_of(leaf).storage).collect();
        let route = (storages.len() > 1).then(|| Expr::column(claims.identity.partition, Type::Int4));
        // A replaced row is counted when it is stored.
        let kinds = [
            (&claims.lock, ClaimAction::Lock, false),
            (&claims.delete, ClaimAction::Delete, true),
            (&claims.replace, ClaimAction::Delete, false),
        ];
        for (when, action, counted) in
            kinds.into_iter().filter(|(when, ..)| !is_false(when) && !storages.is_empty())
        {
            let claim = Claim {
                action,
                storages: storages.clone(),
                name: change.object.name.clone(),
                route: route.clone(),
                row_id,
                when: unless_always(Expr::all(
                    follower.cloned().into_iter().chain(unless_always(when.clone())),
                )),
                repeated: claims.repeated.clone(),
                counted: counted && change.counted && follower.is_none(),
            };
            plan = self.add(plan, sliced::Operator::Claim(claim), [], 1.0, ROW_COST);
        }
        plan
    }

    /// None if the scan was found to have no rows.
    fn claimed_leaves(&self, change: &Change) -> &[Arc<Object>] {
        let partition = change.claims.as_ref().map(|claims| claims.identity.partition);
        partition.and_then(|partition| self.scanned_leaves.get(&partition)).map_or(&[], Vec::as_slice)
    }

    /// The values must be columns.
    fn insert(&mut self, plan: Candidate, change: &Change, store: Store, counted: bool) -> Result<Candidate> {
        let object = &change.object;
        let all = || leaves(self.context.catalog, object).into_iter().cloned();
        let (mut leaves, route): (Vec<Arc<Object>>, _) = match (&store.route, &change.claims) {
            (Some(route), _) => match as_integer(route) {
                Some(place) => (all().skip(place as usize).take(1).collect(), None),
                None => (all().collect(), Some(route.clone())),
            },
            (None, claims) => {
                let leaves = self.claimed_leaves(change).to_vec();
                let claims = claims.as_ref().filter(|_| leaves.len() > 1);
                (leaves, claims.map(|claims| Expr::column(claims.identity.partition, Type::Int4)))
            }
        };
        if leaves.is_empty() {
            // No row gets past its route to be stored here.
            leaves.push(object.clone());
        }
        leaves.iter().for_each(|leaf| self.note_policy(leaf, false));
        let targets = leaves.iter().map(|leaf| self.target(object, leaf, &store)).collect::<Result<_>>()?;
        let Store { skip_conflicts, mut checks, .. } = store;
        checks.retain(|check| check.condition != Expr::boolean(true));
        let values = store.values.iter().filter_map(Expr::as_column).collect();
        let insert = Insert {
            targets,
            route,
            values,
            when: unless_always(store.when),
            checks,
            skip_conflicts,
            counted,
        };
        Ok(self.add(plan, sliced::Operator::Insert(insert), [], 1.0, ROW_COST))
    }

    fn target(&self, root: &Object, leaf: &Object, store: &Store) -> Result<Target> {
        let (columns, table) = (&table_of(root).columns, table_of(leaf));
        let attributes = (0..columns.len())
            .map(|place| stored_column(root, leaf, place).attribute())
            .chain(table.replica_key());
        let indexes = self.context.catalog.stored_indexes(leaf.oid);
        let is_arbiter = |index: &&damson_types::scan::Index| {
            let has = |place: &usize| index.key_names.contains(&columns[*place].name);
            index.unique
                && store
                    .upsert_key
                    .as_ref()
                    .is_some_and(|key| key.len() == index.key.len() && key.iter().all(has))
        };
        let retry_conflicts = indexes.iter().filter(is_arbiter).map(|index| index.id).collect();
        let external = super::external::describe(leaf)?.map(Box::new);
        Ok(Target {
            storage: table.storage,
            name: leaf.name.clone(),
            attributes: attributes.collect(),
            indexes,
            retry_conflicts,
            external,
        })
    }

    /// Repeats on the other segments what the leader did. Each row returns to the leader too, to be passed on.
    fn follow(&mut self, plan: Candidate, change: Change) -> Result<Candidate> {
        let segment = self.ids.column(Type::Int4);
        let variants = (0..self.context.segments.into()).map(|segment| vec![integer(segment)]).collect();
        let plan = self.repeat(plan, vec![segment.id], variants);
        let mut plan = self.send_to(plan, segment.expr());
        let follower = segment.expr().compare(Comparison::NotEqual, integer(0));
        if let Some(claims) = &change.claims {
            let (row_id, key) = (self.ids.fresh(), self.ids.column(Type::Uuid));
            let fields = vec![(row_id, Field::RowId), (key.id, Field::ReplicaKey)];
            let copies = self.scan(
                Scan { object: change.object.clone(), alias: None, fields, every_copy: true },
                vec![],
            )?;
            let keys = vec![JoinKey {
                probe: key.expr(),
                build: Expr::column(claims.identity.copy_key, Type::Uuid),
                nulls_equal: false,
            }];
            let step = Step::Operator(sliced::Operator::Join(sliced::Join {
                kind: sliced::JoinKind::Right,
                keys,
                residual: None,
            }));
            let mut columns = copies.node.columns.clone();
            columns.add_all(&plan.node.columns);
            plan.node = Rc::new(Physical {
                step,
                rows: plan.node.rows,
                inputs: vec![copies.node, plan.node],
                columns,
            });
            plan = self.claim(plan, &change, claims, row_id, Some(&follower));
        }
        if let Some(store) = change.store.clone() {
            let when = Expr::all([follower].into_iter().chain(unless_always(store.when)));
            let store = Store { when, checks: vec![], skip_conflicts: vec![], upsert_key: None, ..store };
            plan = self.insert(plan, &change, store, false)?;
        }
        let share = 1.0 / f64::from(self.context.segments);
        Ok(self.filter(plan, vec![equal(segment.expr(), integer(0))], share))
    }
}

/// Whether the scan that defines a column is in the same slice as the node.
fn is_scanned_here(node: &Physical, column: ColumnId) -> bool {
    match &node.step {
        Step::Operator(sliced::Operator::Scan(_)) => true,
        Step::Motion { .. } => false,
        _ => node
            .inputs
            .iter()
            .find(|input| input.columns.contains(column))
            .is_some_and(|input| is_scanned_here(input, column)),
    }
}
