//! Privileges, and who holds them. Everything is denied unless PostgreSQL 15 allows it by default.

use std::ops::{BitAnd, BitOr, Sub};

use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};

use crate::{Catalog, Column, Definition, Object, oids};

/// A set of privileges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Privileges(u16);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub grantee: Oid,
    pub grantor: Oid,
    pub privileges: Privileges,
    /// Those held `WITH GRANT OPTION`.
    pub grantable: Privileges,
}

/// The kinds of object that differ in their privileges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObjectClass {
    Database,
    Schema,
    Table,
    Sequence,
    Function,
}

/// In the order of their bits, with their letters in an `aclitem`.
const NAMES: [(&str, char); 12] = [
    ("INSERT", 'a'),
    ("SELECT", 'r'),
    ("UPDATE", 'w'),
    ("DELETE", 'd'),
    ("TRUNCATE", 'D'),
    ("REFERENCES", 'x'),
    ("TRIGGER", 't'),
    ("EXECUTE", 'X'),
    ("USAGE", 'U'),
    ("CREATE", 'C'),
    ("TEMPORARY", 'T'),
    ("CONNECT", 'c'),
];

impl Privileges {
    pub const NONE: Privileges = Privileges(0);
    pub const INSERT: Privileges = Privileges(1);
    pub const SELECT: Privileges = Privileges(1 << 1);
    pub const UPDATE: Privileges = Privileges(1 << 2);
    pub const DELETE: Privileges = Privileges(1 << 3);
    pub const TRUNCATE: Privileges = Privileges(1 << 4);
    pub const REFERENCES: Privileges = Privileges(1 << 5);
    pub const TRIGGER: Privileges = Privileges(1 << 6);
    pub const EXECUTE: Privileges = Privileges(1 << 7);
    pub const USAGE: Privileges = Privileges(1 << 8);
    pub const CREATE: Privileges = Privileges(1 << 9);
    pub const TEMPORARY: Privileges = Privileges(1 << 10);
    pub const CONNECT: Privileges = Privileges(1 << 11);

    pub fn named(name: &str) -> Option<Privileges> {
        let name = if name.eq_ignore_ascii_case("temp") { "temporary" } else { name };
        NAMES.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)).map(|bit| Privileges(1 << bit))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, other: Privileges) -> bool {
        self & other == other
    }

    /// Each member with its name and its letter.
    pub fn members(self) -> impl Iterator<Item = (Privileges, &'static str, char)> {
        let all = NAMES.iter().enumerate().map(|(bit, &(name, letter))| (Privileges(1 << bit), name, letter));
        all.filter(move |(member, ..)| self.contains(*member))
    }
}

impl BitOr for Privileges {
    type Output = Privileges;

    fn bitor(self, other: Privileges) -> Privileges {
        Privileges(self.0 | other.0)
    }
}

impl BitAnd for Privileges {
    type Output = Privileges;

    fn bitand(self, other: Privileges) -> Privileges {
        Privileges(self.0 & other.0)
    }
}

impl Sub for Privileges {
    type Output = Privileges;

    fn sub(self, other: Privileges) -> Privileges {
        Privileges(self.0 & !other.0)
    }
}

impl ObjectClass {
    /// What `GRANT ALL` gives.
    pub fn privileges(self) -> Privileges {
        match self {
            ObjectClass::Database => Privileges::CREATE | Privileges::TEMPORARY | Privileges::CONNECT,
            ObjectClass::Schema => Privileges::USAGE | Privileges::CREATE,
            ObjectClass::Table => Privileges(Privileges::EXECUTE.0 - 1),
            ObjectClass::Sequence => Privileges::SELECT | Privileges::UPDATE | Privileges::USAGE,
            ObjectClass::Function => Privileges::EXECUTE,
        }
    }

    /// The grants on an object that no `GRANT` or `REVOKE` has touched.
    pub fn default_grants(self, owner: Oid) -> Vec<Grant> {
        let public = match self {
            ObjectClass::Database => Privileges::TEMPORARY | Privileges::CONNECT,
            ObjectClass::Function => Privileges::EXECUTE,
            ObjectClass::Schema | ObjectClass::Table | ObjectClass::Sequence => Privileges::NONE,
        };
        let grants = [Grant::new(oids::PUBLIC, owner, public), Grant::new(owner, owner, self.privileges())];
        grants.into_iter().filter(|grant| !grant.privileges.is_empty()).collect()
    }
}

impl Grant {
    pub fn new(grantee: Oid, grantor: Oid, privileges: Privileges) -> Grant {
        Grant { grantee, grantor, privileges, grantable: Privileges::NONE }
    }
}

impl Object {
    pub fn class(&self) -> Option<ObjectClass> {
        match self.definition {
            Definition::Database(_) => Some(ObjectClass::Database),
            Definition::Schema => Some(ObjectClass::Schema),
            Definition::Table(_) | Definition::View(_) | Definition::SystemTable(_) => {
                Some(ObjectClass::Table)
            }
            Definition::Sequence(_) => Some(ObjectClass::Sequence),
            Definition::Function(_) => Some(ObjectClass::Function),
            _ => None,
        }
    }

    /// Its grants, or the defaults.
    pub fn effective_grants(&self) -> Vec<Grant> {
        let defaults = || self.class().map(|class| class.default_grants(self.owner)).unwrap_or_default();
        self.grants.clone().unwrap_or_else(defaults)
    }

    /// Gives every role a privilege beside the defaults, as `SELECT` on most system relations.
    pub fn granted_to_public(mut self, privileges: Privileges) -> Object {
        let mut grants = self.effective_grants();
        grants.push(Grant::new(oids::PUBLIC, self.owner, privileges));
        self.grants = Some(grants);
        self
    }
}

impl Catalog {
    /// All that `role` may do to the whole of `object`.
    pub fn privileges(&self, role: Oid, object: &Object) -> Privileges {
        if self.is_superuser(role) {
            return object.class().map_or(Privileges::NONE, ObjectClass::privileges);
        }
        self.held(role, &object.effective_grants(), |grant| grant.privileges)
    }

    /// All that `role` may do to one column, by grants on it or on its table.
    pub fn column_privileges(&self, role: Oid, object: &Object, column: &Column) -> Privileges {
        self.privileges(role, object) | self.held(role, &column.grants, |grant| grant.privileges)
    }

    /// All that `role` may grant to others.
    pub fn grantable_privileges(&self, role: Oid, object: &Object) -> Privileges {
        if self.acts_as(role, object.owner) {
            return object.class().map_or(Privileges::NONE, ObjectClass::privileges);
        }
        self.held(role, &object.effective_grants(), |grant| grant.grantable)
    }

    /// Fails unless `role` holds all of `needed`.
    pub fn require(&self, role: Oid, object: &Object, needed: Privileges) -> Result<()> {
        if self.privileges(role, object).contains(needed) { Ok(()) } else { Err(object.denied()) }
    }

    pub fn require_owner(&self, role: Oid, object: &Object) -> Result<()> {
        if self.acts_as(role, object.owner) {
            return Ok(());
        }
        let message = format!("must be owner of {} {}", object.noun(), object.name);
        Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message))
    }

    fn held(&self, role: Oid, grants: &[Grant], part: fn(&Grant) -> Privileges) -> Privileges {
        let roles = self.roles_of(role, true);
        let applying =
            grants.iter().filter(|grant| grant.grantee == oids::PUBLIC || roles.contains(&grant.grantee));
        applying.map(part).fold(Privileges::NONE, BitOr::bitor)
    }
}

impl Object {
    pub fn denied(&self) -> Error {
        let message = format!("permission denied for {} {}", self.noun(), self.name);
        Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
    }
}
