//! The tables whose rows have moved to other segments, for as long as a snapshot from before is in use.
//!
//! A plan looks for rows where they are now, and such a snapshot sees them where they were.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use damson_catalog::{Catalog, Change, Object, Table};
use damson_plan::logical::{Operator, Query};
use damson_types::ids::{CommitNumber, Oid};
use damson_types::{Error, Result, SqlState};

/// For each table its moves, oldest first: the commit, and the table before it.
#[derive(Default)]
pub struct Moves(RefCell<HashMap<Oid, Vec<(CommitNumber, Table)>>>);

impl Moves {
    /// A truncated table is simply empty, for old snapshots too, as in PostgreSQL.
    pub fn note(&self, changes: &[Change], at: CommitNumber) {
        for change in changes {
            let [before, after] = [&change.before, &change.after].map(|object| object.as_ref()?.table());
            if let Some((before, after)) = before.zip(after)
                && (before.map_version, &before.policy) != (after.map_version, &after.policy)
            {
                self.0.borrow_mut().entry(change.oid).or_default().push((at, before.clone()));
            }
        }
    }

    pub fn forget_until(&self, horizon: CommitNumber) {
        self.0.borrow_mut().retain(|_, moves| {
            moves.retain(|(at, _)| *at > horizon);
            !moves.is_empty()
        });
    }

    pub fn any_after(&self, snapshot: CommitNumber) -> bool {
        self.0.borrow().values().flatten().any(|(at, _)| *at > snapshot)
    }

    /// Makes the query read rows where `snapshot` sees them. Fails if it would change a table that has moved
    /// since, or read one that has changed in more than its segments.
    pub fn look_back(&self, snapshot: CommitNumber, query: &mut Query, catalog: &mut Catalog) -> Result<()> {
        let bodies = query.ctes.iter_mut().map(|cte| &mut cte.body);
        let mut pending: Vec<_> = bodies.chain([&mut query.root]).collect();
        while let Some(node) = pending.pop() {
            pending.extend(&mut node.inputs);
            let (root, is_read) = match &mut node.operator {
                Operator::Scan(scan) => (&mut scan.table, scan.identity.is_none()),
                Operator::Write(write) => (&mut write.table, false),
                _ => continue,
            };
            let partitions: Vec<_> = catalog.partition_tree(root.oid).into_iter().skip(1).cloned().collect();
            for partition in partitions {
                self.earlier(&partition, snapshot, is_read)?
                    .into_iter()
                    .for_each(|earlier| catalog.put(earlier));
            }
            if let Some(earlier) = self.earlier(root, snapshot, is_read)? {
                *root = earlier;
            }
        }
        Ok(())
    }

    /// `None` if the table has not moved since.
    fn earlier(&self, object: &Object, snapshot: CommitNumber, is_read: bool) -> Result<Option<Arc<Object>>> {
        let moves = self.0.borrow();
        let Some((_, then)) = moves.get(&object.oid).into_iter().flatten().find(|(at, _)| *at > snapshot)
        else {
            return Ok(None);
        };
        let mut object = object.clone();
        let shape = |table: &Table| {
            let columns = table.columns.iter().map(|column| (column.id, column.ty.clone()));
            (table.policy.clone(), columns.collect::<Vec<_>>())
        };
        let Some(table) = object.table_mut().filter(|now| is_read && shape(now) == shape(then)) else {
            let message = "could not serialize access due to a concurrent rewrite of a table";
            return Err(Error::new(SqlState::SERIALIZATION_FAILURE, message).hint("Retry the transaction."));
        };
        (table.storage, table.map_version) = (then.storage, then.map_version);
        table
            .columns
            .iter_mut()
            .zip(&then.columns)
            .for_each(|(now, then)| now.missing = then.missing.clone());
        Ok(Some(Arc::new(object)))
    }
}
