//! Opens a Parquet file, and chooses how Arrow decodes each column.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use damson_types::column::BATCH_ROWS;
use damson_types::{Batch, Result, Type};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;
use parquet::schema::types::{SchemaDescriptor, Type as Node, TypePtr};

use super::columns::Shape;
use super::{TYPES_KEY, bad_file};

pub struct ParquetReader<F> {
    file: F,
    metadata: ArrowReaderMetadata,
    shapes: Vec<Shape>,
}

impl<F: ChunkReader + 'static> ParquetReader<F> {
    pub fn open(file: F) -> Result<Self> {
        let stored = ParquetMetaDataReader::new().parse_and_finish(&file).map_err(bad_file)?;
        let readable = with_intervals_as_bytes(&stored).map_err(bad_file)?;
        let options = ArrowReaderOptions::new()
            .with_schema(Arc::new(decoded_schema(readable.file_metadata()).map_err(bad_file)?));
        let metadata = ArrowReaderMetadata::try_new(Arc::new(readable), options).map_err(bad_file)?;
        let mut leaves = stored.file_metadata().schema_descr().columns().iter();
        let shapes = metadata
            .schema()
            .fields()
            .iter()
            .map(|field| Shape::of(field, &mut leaves))
            .collect::<Result<_>>()?;
        Ok(ParquetReader { file, metadata, shapes })
    }

    pub fn rows(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows().max(0) as u64
    }

    pub fn names(&self) -> Vec<String> {
        self.metadata.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// The types of the columns in the batches.
    pub fn types(&self) -> Vec<Type> {
        self.shapes.iter().map(Shape::ty).collect()
    }

    /// The types for a table of these rows: in a file of ours, those of the table that it came from.
    pub fn table_types(&self) -> Vec<Type> {
        let declared = || {
            let pairs = self.metadata.metadata().file_metadata().key_value_metadata()?;
            let list = pairs.iter().find(|pair| pair.key == TYPES_KEY)?.value.as_ref()?;
            let ty = |entry: &str| {
                let (oid, typmod) = entry.split_once(':')?;
                Some(Type::from_oid(oid.parse().ok()?)?.with_typmod(typmod.parse().ok()?))
            };
            list.split(',').map(ty).collect::<Option<Vec<Type>>>()
        };
        declared().filter(|types| types.len() == self.shapes.len()).unwrap_or_else(|| self.types())
    }

    /// Reads only `columns`, which are in rising order.
    pub fn batches(self, columns: &[usize]) -> Result<impl Iterator<Item = Result<Batch>> + use<F>> {
        assert!(columns.is_sorted());
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied());
        let shapes: Vec<Shape> = columns.iter().map(|column| self.shapes[*column].clone()).collect();
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file, self.metadata);
        let batches = builder.with_projection(mask).with_batch_size(BATCH_ROWS).build().map_err(bad_file)?;
        Ok(batches.map(move |batch| {
            let batch = batch.map_err(bad_file)?;
            let columns = shapes.iter().zip(batch.columns()).map(|(shape, column)| shape.convert(column));
            Ok(Batch::new(columns.collect::<Result<_>>()?, batch.num_rows()))
        }))
    }
}

/// Parquet's own types, whatever Arrow types the writer had, but for durations, which Parquet lacks.
fn decoded_schema(file: &FileMetaData) -> parquet::errors::Result<Schema> {
    let plain = parquet_to_arrow_schema(file.schema_descr(), None)?;
    let written = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
    let nodes = file.schema_descr().root_schema().get_fields();
    let fields = plain.fields().iter().zip(written.fields()).zip(nodes).map(|((field, written), node)| {
        let decoded = match (field.data_type(), written.data_type()) {
            (_, duration @ DataType::Duration(_)) => duration.clone(),
            (DataType::Utf8, _) => DataType::Utf8View,
            // In nanoseconds, the year 9999 would overflow.
            _ if node.is_primitive() && node.get_physical_type() == Physical::INT96 => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            (other, _) => other.clone(),
        };
        Field::clone(field).with_data_type(decoded)
    });
    Ok(Schema::new(fields.collect::<Vec<_>>()))
}

/// Arrow would drop the months of an interval, so it is not told which columns are intervals.
fn with_intervals_as_bytes(metadata: &ParquetMetaData) -> parquet::errors::Result<ParquetMetaData> {
    let file = metadata.file_metadata();
    let schema = Arc::new(SchemaDescriptor::new(without_intervals(&file.schema_descr().root_schema_ptr())?));
    let (creator, pairs) = (file.created_by().map(str::to_owned), file.key_value_metadata().cloned());
    let file = FileMetaData::new(
        file.version(),
        file.num_rows(),
        creator,
        pairs,
        schema,
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, metadata.row_groups().to_vec()))
}

fn without_intervals(node: &TypePtr) -> parquet::errors::Result<TypePtr> {
    let info = node.get_basic_info();
    Ok(Arc::new(match node.as_ref() {
        Node::GroupType { fields, .. } => Node::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(without_intervals).collect::<Result<_, _>>()?,
        },
        Node::PrimitiveType { physical_type, type_length, .. }
            if info.converted_type() == ConvertedType::INTERVAL =>
        {
            Node::primitive_type_builder(info.name(), *physical_type)
                .with_repetition(info.repetition())
                .with_length(*type_length)
                .build()?
        }
        Node::PrimitiveType { .. } => return Ok(node.clone()),
    }))
}
