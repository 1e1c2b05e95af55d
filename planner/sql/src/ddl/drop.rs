//! `DROP`, and what must go with an object.

use std::collections::BTreeSet;
use std::sync::Arc;

use damson_catalog::{Definition, Dependency, DependencyKind, Namespace, Object, TableKind};
use damson_types::ids::{AttributeId, Oid};
use damson_types::{Error, Result, SqlState};

use super::Editor;
use crate::LockMode;
use crate::bind::fail;
use crate::parse::syntax::{RoleName, Target};

/// How many dependents a message lists.
const MAX_LISTED: usize = 100;

/// What is being dropped: whole objects, and perhaps one column.
#[derive(Default)]
struct Doomed {
    objects: BTreeSet<Oid>,
    column: Option<(Oid, AttributeId)>,
}

impl Doomed {
    fn breaks(&self, needed: &Dependency) -> bool {
        self.objects.contains(&needed.object)
            || needed.column.is_some_and(|column| self.column == Some((needed.object, column)))
    }
}

impl Editor<'_, '_> {
    pub(super) fn drop(&mut self, targets: &[Target], if_exists: bool, cascade: bool) -> Result<()> {
        let mut oids = vec![];
        for target in targets {
            let Some(object) = self.find(target, if_exists)? else { continue };
            target.kind.require(&object)?;
            if object.role().is_some() {
                self.drop_role(&object)?;
                continue;
            }
            // A schema's owner may drop anything in it.
            let schema = self
                .catalog
                .get(object.parent)
                .filter(|parent| parent.namespace() == Namespace::Schema && !parent.is_system());
            if !schema.is_some_and(|schema| self.catalog.acts_as(self.context.role, schema.owner)) {
                self.require_owner(&object)?;
            }
            match &object.definition {
                Definition::Database(_) => self.require_other_database(&object)?,
                Definition::Index(index) if index.constraint.is_some() || index.parent.is_some() => {
                    let message = format!(
                        "cannot drop index {} because a constraint or a partitioned index requires it",
                        object.name
                    );
                    return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
                        .hint("You can drop that instead."));
                }
                _ => {}
            }
            oids.push(object.oid);
        }
        let databases = oids.iter().any(|oid| self.get(*oid).database().is_some());
        self.drop_all(&oids, cascade || databases)?;
        if databases {
            self.notices.retain(|notice| notice.detail.is_none());
        }
        Ok(())
    }

    pub fn drop_all(&mut self, oids: &[Oid], cascade: bool) -> Result<()> {
        let Some(first) = oids.first().map(|oid| self.get(*oid)) else { return Ok(()) };
        let doomed = Doomed { objects: oids.iter().copied().collect(), column: None };
        self.drop_doomed(doomed, oids.to_vec(), cascade, &self.describe(&first))
    }

    /// Drops what needs a column, which the caller then removes.
    pub(super) fn drop_dependents(
        &mut self,
        table: &Object,
        column: AttributeId,
        cascade: bool,
    ) -> Result<()> {
        let doomed = Doomed { column: Some((table.oid, column)), ..Doomed::default() };
        self.drop_doomed(doomed, vec![table.oid], cascade, &format!("a column of {}", self.describe(table)))
    }

    fn drop_doomed(
        &mut self,
        mut doomed: Doomed,
        roots: Vec<Oid>,
        cascade: bool,
        subject: &str,
    ) -> Result<()> {
        let (cascaded, trimmed) = self.close(&mut doomed, roots);
        if !cascaded.is_empty() {
            let listed: Vec<String> =
                cascaded.iter().take(MAX_LISTED).map(|oid| self.describe(&self.get(*oid))).collect();
            if !cascade {
                let error = Error::new(
                    SqlState::DEPENDENT_OBJECTS_STILL_EXIST,
                    format!("cannot drop {subject} because other objects depend on it"),
                );
                return Err(error
                    .detail(listed.join("\n"))
                    .hint("Use DROP ... CASCADE to drop the dependent objects too."));
            }
            let message = format!(
                "drop cascades to {}",
                if let [only] = listed.as_slice() {
                    only.clone()
                } else {
                    format!("{} other objects", cascaded.len())
                }
            );
            self.notices.push(Error::new(SqlState::SUCCESSFUL_COMPLETION, message).detail(listed.join("\n")));
        }
        for object in
            doomed.objects.iter().chain(&trimmed).map(|oid| self.get(*oid)).collect::<Vec<Arc<Object>>>()
        {
            let locked = object.index().map_or(object.clone(), |index| self.get(index.table));
            if locked.namespace() == Namespace::Relation {
                let ancestors: Vec<_> = self.catalog.ancestors(locked.oid).cloned().collect();
                ancestors
                    .iter()
                    .chain([&locked])
                    .for_each(|object| self.lock(object, LockMode::AccessExclusive));
            }
        }
        for oid in trimmed {
            self.update_table(oid, |table| {
                table.constraints.retain(|constraint| {
                    !constraint.requirements().iter().any(|needed| doomed.breaks(needed))
                });
                let broken = table
                    .columns
                    .iter_mut()
                    .filter(|column| column.requirements().iter().any(|needed| doomed.breaks(needed)));
                broken.for_each(|column| column.default = None);
            })?;
        }
        doomed.objects.iter().rev().for_each(|oid| self.remove(*oid));
        Ok(())
    }

    /// Adds all that must go. Gives those of them that only `CASCADE` allows, and the tables that stay but lose a
    /// default or a constraint.
    fn close(&self, doomed: &mut Doomed, mut pending: Vec<Oid>) -> (Vec<Oid>, BTreeSet<Oid>) {
        let (mut cascaded, mut trimmed) = (vec![], BTreeSet::new());
        while let Some(oid) = pending.pop() {
            let contents = self.catalog.children(oid).map(|child| (child, true));
            for (dependent, contained) in
                contents.chain(self.catalog.dependents(oid).map(|dependent| (dependent, false)))
            {
                let mut broken = dependent.requirements();
                broken.retain(|needed| doomed.breaks(needed));
                let automatic = broken.iter().any(|needed| needed.kind == DependencyKind::Automatic);
                let survives = !contained
                    && !automatic
                    && dependent
                        .table()
                        .is_some_and(|table| !matches!(table.kind, TableKind::Materialized { .. }));
                if survives {
                    trimmed.extend((!broken.is_empty()).then_some(dependent.oid));
                } else if (contained || !broken.is_empty()) && doomed.objects.insert(dependent.oid) {
                    pending.push(dependent.oid);
                    cascaded.push(dependent.oid);
                }
            }
        }
        trimmed.retain(|oid| !doomed.objects.contains(oid));
        let follows = |oid: &Oid| {
            self.get(*oid)
                .requirements()
                .iter()
                .any(|needed| needed.kind == DependencyKind::Automatic && doomed.breaks(needed))
        };
        cascaded.retain(|oid| !follows(oid));
        cascaded.extend(&trimmed);
        (cascaded, trimmed)
    }

    fn describe(&self, object: &Object) -> String {
        let in_schema = matches!(object.namespace(), Namespace::Relation | Namespace::Function);
        format!(
            "{} {}",
            object.noun(),
            if in_schema { self.catalog.visible_name(object, &self.frame.path) } else { object.name.clone() }
        )
    }

    pub(super) fn drop_owned(&mut self, roles: &[RoleName], cascade: bool) -> Result<()> {
        let (roles, owned) = self.owned_by(roles)?;
        if roles.contains(&damson_catalog::oids::ADMINISTRATOR) {
            return fail(
                SqlState::DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop the objects of the first administrator, which the system requires",
            );
        }
        self.drop_all(
            &owned
                .iter()
                .filter(|object| object.database().is_none())
                .map(|object| object.oid)
                .collect::<Vec<_>>(),
            cascade,
        )?;
        for object in self
            .in_reach()
            .iter()
            .filter(|object| roles.iter().any(|role| super::grant::mentions(object, *role)))
        {
            self.update(object.oid, |object| {
                let keep = |grant: &damson_catalog::Grant| {
                    !roles.contains(&grant.grantee) && !roles.contains(&grant.grantor)
                };
                object.grants.iter_mut().for_each(|grants| grants.retain(keep));
                object.columns_mut().iter_mut().for_each(|column| column.grants.retain(keep));
            })?;
        }
        Ok(())
    }
}
