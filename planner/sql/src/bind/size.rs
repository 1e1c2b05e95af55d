//! The limits on how large views and functions may make a statement.
//!
//! Views of views can multiply its size. The catalog knows what each one reads, so they are counted before they are
//! expanded. A statement that grows large is bound twice: first with its further views left empty, to count them all.

use damson_catalog::{Catalog, Object, Referent};
use damson_types::ids::Oid;
use damson_types::{Result, SqlState};
use foldhash::HashMap;

use super::fail;

/// How many columns a plan may define, its views and functions expanded.
const MAX_COLUMNS: usize = 1_000_000;

/// How many views, function bodies and stored expressions a statement may expand.
const MAX_EXPANSIONS: usize = 200_000;

/// A statement is large once it comes within this factor of a limit.
const LARGE: usize = 20;

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub expansions: usize,
    pub columns: usize,
}

/// The least that a statement's views come to.
#[derive(Default)]
pub struct Forecast {
    total: Size,
    known: HashMap<Oid, Size>,
}

impl Size {
    pub fn check(self) -> Result<()> {
        let excess = match self {
            _ if self.expansions > MAX_EXPANSIONS => {
                format!("uses views and SQL functions more than {MAX_EXPANSIONS} times")
            }
            _ if self.columns > MAX_COLUMNS => {
                format!("has more than {MAX_COLUMNS} columns, counting those of its views")
            }
            _ => return Ok(()),
        };
        fail(SqlState::STATEMENT_TOO_COMPLEX, format!("statement {excess}"))
    }

    fn plus(self, other: Size) -> Size {
        Size {
            expansions: self.expansions.saturating_add(other.expansions),
            columns: self.columns.saturating_add(other.columns),
        }
    }
}

impl Forecast {
    /// Counts a view that the statement itself names.
    pub fn add(&mut self, catalog: &Catalog, view: &Object) -> Result<()> {
        self.total = self.size_of(catalog, view).plus(self.total);
        self.total.check()
    }

    pub fn is_large(&self) -> bool {
        self.total.expansions > MAX_EXPANSIONS / LARGE || self.total.columns > MAX_COLUMNS / LARGE
    }

    fn size_of(&mut self, catalog: &Catalog, relation: &Object) -> Size {
        let mut size = Size { expansions: relation.view().iter().len(), columns: relation.columns().len() };
        let Some(view) = relation.view() else { return size };
        if let Some(known) = self.known.get(&relation.oid) {
            return *known;
        }
        // A view that reads itself is refused when it is expanded.
        self.known.insert(relation.oid, size);
        for reference in &view.query.references {
            if let Referent::Relation { oid, .. } = reference.referent
                && let Some(read) = catalog.get(oid)
            {
                size = size.plus(stacker::maybe_grow(64 << 10, 1 << 20, || self.size_of(catalog, read)));
            }
        }
        self.known.insert(relation.oid, size);
        size
    }
}
