//! Objects written back as SQL.

use damson_catalog::{Catalog, Column, ColumnDefault, Object, SearchPath};

use super::{Relation, Routine};

pub const RELATIONS: &[Relation] = &[];

pub const ROUTINES: &[Routine] = &[];

/// A partition's `FOR VALUES ...` or `DEFAULT`.
pub fn bound_text(_catalog: &Catalog, _partition: &Object) -> Option<String> {
    None
}

/// The expression of a column's default, or of a generated column.
pub fn default_text(catalog: &Catalog, path: &SearchPath, table: &Object, column: &Column) -> Option<String> {
    match column.default.as_ref()? {
        ColumnDefault::Expression { sql, .. } | ColumnDefault::Generated { sql, .. } => {
            Some(sql.render(catalog, path, table.columns()))
        }
        ColumnDefault::Identity { .. } => None,
    }
}
