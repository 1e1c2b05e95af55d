//! An external table as plans carry it: where its files are, and how they are laid out.

use super::{CopyDirection, CopyOptions, OptionValue, RejectLimit};
use crate::ids::Oid;
use crate::{Error, Result, SqlState, Type, Value};

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct ExternalTable {
    pub oid: Oid,
    pub name: String,
    pub column_names: Vec<String>,
    pub types: Vec<Type>,
    pub locations: Vec<String>,
    /// `None` for Parquet.
    pub options: Option<CopyOptions>,
}

/// Each segment reads its share of the files, so rows are on any segment, once.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct ExternalScan {
    pub table: ExternalTable,
    /// The table's columns that the scan returns, in the order of its output.
    pub positions: Vec<u32>,
    /// Rows outside these may be skipped. The plan must still filter.
    pub ranges: Vec<ColumnRange>,
}

/// Both ends are inclusive, not NULL, and values of the column's type.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct ColumnRange {
    pub position: u32,
    pub low: Option<Value>,
    pub high: Option<Value>,
}

impl ExternalTable {
    /// Checks a table's `FORMAT`, with options named as `CopyOptions::parse` has them, and gives `options`.
    /// A list of columns is given with commas between the names.
    pub fn format(
        format: &str,
        options: &[(String, String)],
        reject_limit: Option<RejectLimit>,
        is_writable: bool,
        columns: &[String],
    ) -> Result<Option<CopyOptions>> {
        if format == "parquet" {
            let has_options = reject_limit.is_some() || options.iter().any(|(name, _)| name != "encoding");
            return if has_options {
                Err(Error::unsupported("Parquet with options or a reject limit"))
            } else {
                Ok(None)
            };
        }
        if !["text", "csv"].contains(&format) {
            return Err(Error::unsupported(format!("the external format \"{format}\"")));
        }
        let value = |name: &str, text: &str| match name {
            "force_quote" | "force_not_null" | "force_null" if text == "*" => OptionValue::Star,
            "force_quote" | "force_not_null" | "force_null" => {
                OptionValue::Columns(text.split(',').map(str::to_owned).collect())
            }
            "header" | "fill_missing_fields" | "skip_blank_lines" if text.is_empty() => OptionValue::Absent,
            _ => OptionValue::Text(text.to_owned()),
        };
        let mut list: Vec<_> = options.iter().map(|(name, text)| (name.clone(), value(name, text))).collect();
        list.push(("format".to_owned(), OptionValue::Text(format.to_owned())));
        let direction = if is_writable { CopyDirection::To } else { CopyDirection::From };
        Ok(Some(CopyOptions { reject_limit, ..CopyOptions::parse(&list, direction, columns)? }))
    }

    pub fn check_locations(locations: &[String], is_writable: bool) -> Result<()> {
        if is_writable && locations.len() > 1 {
            return Err(Error::unsupported("a writable external table with several locations"));
        }
        locations.iter().try_for_each(|location| match location.split_once("://") {
            Some(("file" | "s3", _)) => Ok(()),
            Some(("http" | "https" | "gpfdist", _)) if !is_writable => Ok(()),
            Some((scheme, _)) => Err(Error::unsupported(format!(
                "{} {scheme}://",
                if is_writable { "writing to" } else { "reading from" }
            ))),
            None => Err(Error::new(SqlState::SYNTAX_ERROR, format!("invalid URI '{location}'"))
                .hint("Write it like file:///path or s3://bucket/prefix.")),
        })
    }
}
