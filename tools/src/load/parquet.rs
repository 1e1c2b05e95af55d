//! Loads one Parquet file.

use anyhow::{Result, ensure};
use damson_formats::Writer;
use damson_formats::parquet::ParquetReader;
use damson_types::Type;
use damson_types::copy::{CopyFormat, CopyOptions};
use damson_types::text::Context;

use super::input::Input;
use super::{Load, Options, new_names};
use crate::client::Column;

/// The positions and the names of the columns to load.
fn wanted(options: &Options, reader: &ParquetReader) -> (Vec<usize>, Vec<String>) {
    reader.names().into_iter().enumerate().filter(|(_, name)| !options.ignores(name)).unzip()
}

/// The columns of a table made from the file.
pub fn columns(options: &Options, input: &Input) -> Result<Vec<Column>> {
    let reader = input.parquet()?;
    let ((positions, names), types) = (wanted(options, &reader), reader.table_types());
    let names = new_names(&names.iter().map(String::as_str).collect::<Vec<_>>());
    Ok(positions.into_iter().zip(names).map(|(at, name)| Column { name, ty: types[at].clone() }).collect())
}

pub fn load(load: &Load, input: &Input) -> Result<u64> {
    let mut reader = input.parquet()?;
    let (positions, names) = wanted(load.options, &reader);
    let columns = load.map_headings(&names.iter().map(String::as_str).collect::<Vec<_>>(), input)?;
    positions.iter().zip(&columns).for_each(|(at, column)| reader.aim(*at, &column.ty));
    let all_types = reader.types();
    let types: Vec<Type> = positions.iter().map(|at| all_types[*at].clone()).collect();
    for (ty, column) in types.iter().zip(&columns) {
        ensure!(
            (*ty == Type::Bytea) == (column.ty == Type::Bytea),
            "{} is {ty} in the file, and {} in the table",
            column.name,
            column.ty
        );
    }
    // Where types differ, the server converts from the text form.
    let is_alike = |(ty, column): (&Type, &Column)| {
        ty.bare() == column.ty.bare() || (ty.is_string() && column.ty.is_string())
    };
    let (format, word) = if types.iter().zip(&columns).all(is_alike) {
        (CopyFormat::Binary, "binary")
    } else {
        (CopyFormat::Text, "text")
    };
    let writer = Writer::new(&CopyOptions::new(format), &types, &Context::default())?;
    let groups = (0..reader.row_groups()).collect();
    let bytes_per_row = input.bytes.unwrap_or(0) as f64 / reader.rows() as f64;
    load.client.copy_in(&load.copy_statement(&columns, &format!("FORMAT {word}")), |send| {
        let mut data = Vec::new();
        writer.header(&names, &mut data)?;
        for batch in reader.batches(groups, positions) {
            let batch = batch?;
            writer.rows(&batch, &mut data, &mut Vec::new())?;
            let next = Vec::with_capacity(data.len() + data.len() / 8);
            send(std::mem::replace(&mut data, next))?;
            load.progress.inc((batch.rows as f64 * bytes_per_row) as u64);
        }
        writer.trailer(&mut data);
        send(data)
    })
}
