//! Writes batches to Parquet. A type whose values Parquet cannot all hold is written as its text.

use std::io::Write;
use std::sync::Arc;

use arrow_array::builder::StringViewBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal64Type, Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow_array::{Array, ArrayRef, Decimal128Array, RecordBatch};
use arrow_schema::{Field, Schema, SchemaRef};
use damson_types::text::{self, Context};
use damson_types::{Batch, ColumnFormatter, Digits, Error, Layout, Result, SqlState, Type, column, numeric};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

use super::{EPOCH_DAYS, EPOCH_MICROS, TYPES_KEY};

/// A row group is held in memory until it has this many bytes.
const ROW_GROUP_BYTES: usize = 64 << 20;

pub struct ParquetWriter<W: Write + Send> {
    writer: ArrowWriter<W>,
    schema: SchemaRef,
    types: Vec<Type>,
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(out: W, names: &[String], types: &[Type]) -> Result<Self> {
        let field = |(name, ty): (&String, &Type)| {
            Ok(Field::new(name, convert(&column::nulls(ty, 0), ty)?.data_type().clone(), true))
        };
        let schema = Arc::new(Schema::new(names.iter().zip(types).map(field).collect::<Result<Vec<_>>>()?));
        let declared: Vec<String> = types.iter().map(|ty| format!("{}:{}", ty.oid(), ty.typmod())).collect();
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_key_value_metadata(Some(vec![KeyValue::new(TYPES_KEY.to_owned(), declared.join(","))]));
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(out, schema.clone(), options).map_err(failed)?;
        Ok(ParquetWriter { writer, schema, types: types.to_vec() })
    }

    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        let columns = batch.columns.iter().zip(&self.types).map(|(column, ty)| convert(column, ty));
        self.writer
            .write(&RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?)
            .map_err(failed)?;
        if self.writer.in_progress_size() >= ROW_GROUP_BYTES {
            self.writer.flush().map_err(failed)?;
        }
        Ok(())
    }

    /// About how long the file would be if it ended now.
    pub fn bytes(&self) -> usize {
        self.writer.bytes_written() + self.writer.in_progress_size()
    }

    pub fn finish(self) -> Result<W> {
        self.writer.into_inner().map_err(failed)
    }
}

fn failed(error: parquet::errors::ParquetError) -> Error {
    Error::new(SqlState::IO_ERROR, error.to_string())
}

fn convert(column: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let out_of_range = || {
        Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("Parquet cannot hold this {ty} value"))
            .hint("Cast the column to text.")
    };
    Ok(match ty {
        Type::Bool | Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Bytea => {
            column.clone()
        }
        Type::Numeric(Some(Digits { precision: precision @ ..=38, scale: scale @ 0.. }))
            if *scale as u16 <= *precision =>
        {
            let (precision, scale) = (*precision as u8, *scale as i8);
            if let Some(narrow) =
                column.as_primitive_opt::<Decimal64Type>().filter(|_| ty.layout() != Layout::Numeric)
            {
                return Ok(Arc::new(narrow.clone().with_precision_and_scale(precision, scale)?));
            }
            let digits = |row| {
                let (digits, own_scale) = numeric::get(column, row).to_scaled()?;
                digits.checked_mul(10i128.checked_pow((i16::from(scale) - own_scale).try_into().ok()?)?)
            };
            let rows = (0..column.len())
                .map(|row| column.is_valid(row).then(|| digits(row).ok_or_else(out_of_range)).transpose());
            Arc::new(rows.collect::<Result<Decimal128Array>>()?.with_precision_and_scale(precision, scale)?)
        }
        Type::Date => Arc::new(column.as_primitive::<Int32Type>().unary::<_, Date32Type>(|day| match day {
            i32::MIN => -i32::MAX,
            _ => day.saturating_add(EPOCH_DAYS),
        })),
        Type::Time(_) => {
            Arc::new(column.as_primitive::<Int64Type>().reinterpret_cast::<Time64MicrosecondType>())
        }
        Type::Timestamp(_) | Type::TimestampTz(_) => {
            let times =
                column.as_primitive::<Int64Type>().try_unary::<_, TimestampMicrosecondType, _>(|time| {
                    match time {
                        i64::MAX => Ok(i64::MAX),
                        i64::MIN => Ok(-i64::MAX),
                        _ => time.checked_add(EPOCH_MICROS).ok_or_else(out_of_range),
                    }
                });
            Arc::new(times?.with_timezone_opt(matches!(ty, Type::TimestampTz(_)).then_some("UTC")))
        }
        _ if ty.is_string() => column::flatten(column),
        _ => as_text(column, ty)?,
    })
}

fn as_text(column: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let formatter = ColumnFormatter::new(column, ty, &Context::default());
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(column.len()), Vec::new());
    for row in 0..column.len() {
        if formatter.is_null(row) {
            texts.append_null();
        } else {
            text.clear();
            formatter.write_text(row, &mut text);
            texts.append_value(text::utf8(&text)?);
        }
    }
    Ok(Arc::new(texts.finish()))
}
