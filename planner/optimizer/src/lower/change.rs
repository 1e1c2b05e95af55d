//! Lowers each kind of write to projections and one `Change`.

use std::sync::Arc;

use damson_catalog::{Object, Policy};
use damson_expr::{CastKind, Comparison, Expr, ExprKind};
use damson_plan::logical::{Action, ActionKind, Column, JoinKind, OnConflict, RowIdentity, Upsert, Write};
use damson_plan::write::Check;
use damson_types::{Error, Result, SqlState, Type};

use super::{Lowering, define};
use crate::partition;
use crate::scalar::{case, equal, integer, not_null};
use crate::tree::{Change, Claims, Field, Node, Operator, Store, table_of};

pub fn lock(input: Node, object: Arc<Object>, identity: RowIdentity) -> Node {
    let (delete, replace) = (Expr::boolean(false), Expr::boolean(false));
    let claims = Claims { identity, lock: identity.matched(), delete, replace, repeated: None };
    input.then(Operator::Change(Box::new(Change {
        object,
        claims: Some(claims),
        store: None,
        counted: false,
    })))
}

impl Lowering<'_> {
    pub(super) fn write(&mut self, mut input: Node, mut write: Write) -> Result<Node> {
        let (mut skip_conflicts, mut upsert_key, mut statement) = (vec![], None, "MERGE");
        match write.on_conflict.take() {
            None => {}
            Some(OnConflict::Nothing(indexes)) => skip_conflicts = indexes,
            Some(OnConflict::Update(upsert)) => {
                (upsert_key, statement) = (Some(upsert.key.clone()), "ON CONFLICT DO UPDATE");
                input = self.upsert_as_merge(input, upsert, &mut write)?;
            }
        }
        let key_places = distribution_key(&write.table);
        let keeps_key = updates_keep(&key_places, &write, &input);
        let keeps_partition =
            updates_keep(&partition::all_key_places(self.catalog, &write.table), &write, &input);
        let (input, choice) = self.choose_action(input, &write.actions);
        let claims = write.identity.map(|identity| {
            let message = format!("{statement} command cannot affect row a second time");
            Claims {
                identity,
                lock: Expr::boolean(false),
                delete: choice.is(|kind| matches!(kind, ActionKind::Delete)),
                replace: choice.is(|kind| matches!(kind, ActionKind::Update(_))),
                repeated: write.once_only.then(|| Error::new(SqlState::CARDINALITY_VIOLATION, message)),
            }
        });
        let mut change = Change { object: write.table.clone(), claims, store: None, counted: write.counted };
        if !write.actions.iter().any(|action| stored_values(&action.kind).is_some()) {
            return Ok(input.then(Operator::Change(Box::new(change))));
        }
        let row: Vec<Expr> = write.row.iter().map(Column::expr).collect();
        let computed =
            row.iter().enumerate().map(|(place, column)| choice.value(place, &column.ty)).collect();
        let inserts = write.actions.iter().any(|action| matches!(action.kind, ActionKind::Insert(_)));
        let key = key_places.iter().map(|&place| match &write.actions[0].kind {
            // The old row has the key that was proposed, so both actions go where that says.
            ActionKind::Insert(proposed) if upsert_key.is_some() && keeps_key => proposed[place].clone(),
            _ => row[place].clone(),
        });
        let when = choice.is(|kind| stored_values(kind).is_some());
        let route = (inserts || !keeps_partition)
            .then(|| partition::route(self.catalog, &write.table, &row))
            .transpose()?;
        change.store = Some(Store {
            key: key.collect(),
            stays: keeps_key && !inserts,
            route: route.map(|route| case([(when.clone(), route)], integer(0))),
            checks: self.checks(&write, &row)?,
            when,
            values: row,
            skip_conflicts,
            upsert_key,
        });
        Ok(input.project(define(&write.row, computed)).then(Operator::Change(Box::new(change))))
    }

    /// Joins each proposed row to the one that it conflicts with.
    fn upsert_as_merge(&mut self, input: Node, upsert: Upsert, write: &mut Write) -> Result<Node> {
        let (Some(ActionKind::Insert(proposed)), Some(identity)) =
            (write.actions.pop().map(|action| action.kind), upsert.existing.identity)
        else {
            return Err(Error::internal(
                "ON CONFLICT DO UPDATE needs an insert and the identity of the old row",
            ));
        };
        let existing = self.scan(upsert.existing)?;
        let matches = upsert.key.iter().map(|&place| {
            let old =
                scanned(&existing, identity, place).expect("the binder scans every column of the old row");
            equal(upsert.excluded[place].expr(), Expr::column(old, upsert.excluded[place].ty.clone()))
        });
        let condition = matches.collect();
        let excluded = upsert.excluded.iter().map(Column::expr).collect();
        write.actions = vec![
            Action { when: Some(identity.matched().negated()), kind: ActionKind::Insert(excluded) },
            Action { when: upsert.when, kind: ActionKind::Update(upsert.values) },
        ];
        (write.identity, write.once_only) = (Some(identity), true);
        Ok(input.project(define(&upsert.excluded, proposed)).join(JoinKind::Left, existing, condition))
    }

    /// Finds each row's action, and drops the rows that have none.
    fn choose_action<'a>(&mut self, input: Node, actions: &'a [Action]) -> (Node, Choice<'a>) {
        if let [Action { when, kind }] = actions {
            let condition =
                if matches!(kind, ActionKind::Nothing) { Some(Expr::boolean(false)) } else { when.clone() };
            return (input.filter(Vec::from_iter(condition)), Choice { actions, place: None });
        }
        let arms = actions.iter().enumerate().map(|(place, action)| {
            let chosen = if matches!(action.kind, ActionKind::Nothing) {
                Expr::null(Type::Int4)
            } else {
                integer(place)
            };
            (action.when.clone().unwrap_or(Expr::boolean(true)), chosen)
        });
        let place = self.ids.column(Type::Int4);
        let input = input.project(vec![(place.id, case(arms, Expr::null(Type::Int4)))]);
        (input.filter(vec![not_null(place.expr())]), Choice { actions, place: Some(place.expr()) })
    }

    fn checks(&self, write: &Write, row: &[Expr]) -> Result<Vec<Check>> {
        let name = &write.table.name;
        let mut checks = vec![];
        for (column, value) in
            table_of(&write.table).columns.iter().zip(row).filter(|(column, _)| column.not_null)
        {
            let message = format!(
                "null value in column \"{}\" of relation \"{name}\" violates not-null constraint",
                column.name
            );
            let error = Error::new(SqlState::NOT_NULL_VIOLATION, message);
            checks.push(Check { condition: not_null(value.clone()), error });
        }
        checks.extend_from_slice(&write.checks);
        if let Some(condition) = damson_plan::partition::constraint(self.catalog, &write.table, row)? {
            let message = format!("new row for relation \"{name}\" violates partition constraint");
            checks.push(Check { condition, error: Error::new(SqlState::CHECK_VIOLATION, message) });
        }
        Ok(checks)
    }
}

/// Which action each row takes.
struct Choice<'a> {
    actions: &'a [Action],
    /// `None` if there is only one.
    place: Option<Expr>,
}

impl Choice<'_> {
    fn is(&self, wanted: fn(&ActionKind) -> bool) -> Expr {
        let places = (0..self.actions.len()).filter(|&place| wanted(&self.actions[place].kind));
        let others = self
            .actions
            .iter()
            .any(|action| !wanted(&action.kind) && !matches!(action.kind, ActionKind::Nothing));
        match &self.place {
            Some(chosen) if others => Expr::any(places.map(|place| equal(chosen.clone(), integer(place)))),
            _ => Expr::boolean(places.count() > 0),
        }
    }

    /// The value of one column of the new row.
    fn value(&self, column: usize, ty: &Type) -> Expr {
        let mut values = self.actions.iter().enumerate().filter_map(|(place, action)| {
            Some((place, stored_values(&action.kind)?[column].clone().cast(ty.clone(), CastKind::Assignment)))
        });
        let Some(chosen) = &self.place else { return values.next().expect("the one action stores a row").1 };
        let arms = values
            .flat_map(|(place, value)| [chosen.clone().compare(Comparison::Equal, integer(place)), value]);
        Expr::new(ExprKind::Case, arms.chain([Expr::null(ty.clone())]).collect(), ty.clone())
    }
}

fn stored_values(kind: &ActionKind) -> Option<&[Expr]> {
    if let ActionKind::Insert(values) | ActionKind::Update(values) = kind { Some(values) } else { None }
}

fn distribution_key(object: &Object) -> Vec<usize> {
    let table = table_of(object);
    match &table.policy {
        Policy::Hashed(key) => key.iter().filter_map(|id| table.position(*id)).collect(),
        Policy::Random | Policy::Replicated => vec![],
    }
}

/// Whether no update changes these columns.
fn updates_keep(places: &[usize], write: &Write, input: &Node) -> bool {
    write.actions.iter().all(|action| match (&action.kind, write.identity) {
        (ActionKind::Update(values), Some(identity)) => places.iter().all(|&place| {
            values[place].as_column().is_some_and(|new| Some(new) == scanned(input, identity, place))
        }),
        _ => true,
    })
}

/// The id that a column has in the scan with this identity.
fn scanned(input: &Node, identity: RowIdentity, place: usize) -> Option<damson_types::ids::ColumnId> {
    input.walk().find_map(|node| match &node.operator {
        Operator::Scan(scan) if scan.fields.contains(&(identity.row_id, Field::RowId)) => {
            scan.id_of(Field::Column(place))
        }
        _ => None,
    })
}
