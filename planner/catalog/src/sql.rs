//! Queries and expressions as the catalog keeps them: their text, and what its names meant when it was
//! written. So they survive renames, and their stored form does not follow the planner's types.

use damson_types::ids::{AttributeId, Oid};
use serde::{Deserialize, Serialize};

use crate::{Catalog, Column, Dependency, SearchPath, quote_identifier, quote_literal};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sql {
    pub text: String,
    /// In the order of the text. A name without one is looked up in `pg_catalog`.
    pub references: Vec<Reference>,
    /// The names that a query gives its columns. Its view may have others.
    #[serde(default)]
    pub outputs: Vec<String>,
}

/// The meaning of the bytes `start..end`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub start: usize,
    pub end: usize,
    pub referent: Referent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Referent {
    /// A name in `FROM`.
    Relation {
        oid: Oid,
        /// Its name then, by which the query knows it. `None` if it has an alias.
        name: Option<String>,
        /// Its columns then. The query sees no later ones.
        columns: Vec<(AttributeId, String)>,
        /// Those that the query reads.
        used: Vec<AttributeId>,
    },
    Function(Oid),
    /// A quoted literal that names a relation, as in `nextval('ids')`.
    Regclass(Oid),
    /// A column of the table that the expression belongs to.
    Column(AttributeId),
}

impl Sql {
    /// Text that names only system objects, with their schema unless it is `pg_catalog`.
    pub fn plain(text: impl Into<String>) -> Sql {
        Sql { text: text.into(), references: vec![], outputs: vec![] }
    }

    /// Text that means the same today, under `path`. `own` are the columns of the expression's table.
    pub fn render(&self, catalog: &Catalog, path: &SearchPath, own: &[Column]) -> String {
        let (mut text, mut copied) = (String::new(), 0);
        for Reference { start, end, referent } in &self.references {
            text.push_str(&self.text[copied..*start]);
            let current = referent.render(catalog, path, own, &self.text);
            text.push_str(current.as_deref().unwrap_or(&self.text[*start..*end]));
            copied = *end;
        }
        text + &self.text[copied..]
    }

    /// The columns of its own table that it reads, each once.
    pub fn own_columns(&self) -> Vec<AttributeId> {
        let mut columns = vec![];
        for reference in &self.references {
            if let Referent::Column(id) = reference.referent
                && !columns.contains(&id)
            {
                columns.push(id);
            }
        }
        columns
    }

    /// The same expression for a table that has the same column names under other ids.
    pub fn translated(&self, from: &[Column], to: &[Column]) -> Sql {
        let mut sql = self.clone();
        for reference in &mut sql.references {
            if let Referent::Column(id) = &mut reference.referent
                && let Some(old) = from.iter().find(|column| column.id == *id)
                && let Some(new) = to.iter().find(|column| column.name == old.name)
            {
                *id = new.id;
            }
        }
        sql
    }

    pub(crate) fn add_requirements(&self, needed: &mut Vec<Dependency>) {
        for reference in &self.references {
            match &reference.referent {
                Referent::Relation { oid, used, .. } => {
                    let whole = Dependency::normal(*oid);
                    needed.push(whole);
                    needed.extend(used.iter().map(|id| Dependency { column: Some(*id), ..whole }));
                }
                Referent::Function(oid) | Referent::Regclass(oid) => needed.push(Dependency::normal(*oid)),
                Referent::Column(_) => {}
            }
        }
    }
}

impl Referent {
    fn render(&self, catalog: &Catalog, path: &SearchPath, own: &[Column], whole: &str) -> Option<String> {
        let visible_name = |oid: &Oid| Some(catalog.visible_name(catalog.get(*oid)?, path));
        match self {
            Referent::Function(oid) => visible_name(oid),
            Referent::Regclass(oid) => Some(quote_literal(&visible_name(oid)?)),
            Referent::Column(id) => Some(quote_identifier(&own.iter().find(|column| column.id == *id)?.name)),
            Referent::Relation { oid, name, columns, used } => {
                let relation = catalog.get(*oid)?;
                let mut text = visible_name(oid)?;
                let changed = would_notice(whole, relation.columns(), columns, used, name.is_none());
                if changed {
                    text = format!("(SELECT {} FROM {text})", former_columns(relation.columns(), columns));
                }
                if let Some(name) = name.as_ref().filter(|name| changed || **name != relation.name) {
                    text = format!("{text} {}", quote_identifier(name));
                }
                Some(text)
            }
        }
    }
}

/// Whether a query's text might mean something else, now that a relation has other columns than `then`.
fn would_notice(
    text: &str,
    now: &[Column],
    then: &[(AttributeId, String)],
    used: &[AttributeId],
    aliased: bool,
) -> bool {
    let same = |column: &Column, (id, name): &(AttributeId, String)| (column.id, &column.name) == (*id, name);
    let mut gone = then.iter().filter(|old| !now.iter().any(|column| same(column, old)));
    let mut new = now.iter().filter(|column| !then.iter().any(|old| same(column, old)));
    // An alias may rename columns by position, and a query that reads all of them may do it with `*`.
    let text = text.to_lowercase();
    let takes_all = used.len() == then.len() || text.contains("natural");
    gone.any(|(id, _)| aliased || used.contains(id))
        || new.any(|column| takes_all || text.contains(&column.name.to_lowercase()))
}

/// A select list that gives a relation the columns that it once had.
fn former_columns(now: &[Column], then: &[(AttributeId, String)]) -> String {
    let item = |(id, name): &(AttributeId, String)| match now.iter().find(|column| column.id == *id) {
        Some(column) if column.name == *name => quote_identifier(name),
        Some(column) => format!("{} AS {}", quote_identifier(&column.name), quote_identifier(name)),
        None => format!("NULL AS {}", quote_identifier(name)),
    };
    then.iter().map(item).collect::<Vec<_>>().join(", ")
}
