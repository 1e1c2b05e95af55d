//! Opens a Parquet file, and chooses how Arrow decodes each column.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice::Iter;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use damson_types::column::BATCH_ROWS;
use damson_types::copy::ColumnRange;
use damson_types::{Batch, Error, Result, Type, Value, rows};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::{Compression, ConvertedType, Type as Physical};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type as Node, TypePtr};

use super::columns::Shape;
use super::fetch::Fetcher;
use super::{TYPES_KEY, bad_file};
use crate::store::{Entry, Store};

pub struct ParquetReader {
    file: Fetcher,
    metadata: ArrowReaderMetadata,
    shapes: Vec<Shape>,
}

impl ParquetReader {
    pub fn open(store: Arc<dyn Store>, file: &Entry) -> Result<ParquetReader> {
        let file = Fetcher::new(
            store,
            &file.path,
            file.bytes.ok_or_else(|| bad_file("the file's size is not known"))?,
        );
        let stored = ParquetMetaDataReader::new().parse_and_finish(&file).map_err(bad_file)?;
        let mut chunks = stored.row_groups().iter().flat_map(|group| group.columns());
        if chunks.any(|chunk| matches!(chunk.compression(), Compression::BROTLI(_) | Compression::LZO)) {
            return Err(Error::unsupported("Parquet compressed with Brotli or LZO")
                .hint("Write it with Snappy, zstd, gzip or LZ4."));
        }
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

    /// Says what type the column is for. Some writers, such as Impala, do not mark their strings as text.
    pub fn aim(&mut self, column: usize, ty: &Type) {
        if ty.is_string() && *self.metadata.schema().field(column).data_type() == DataType::Binary {
            self.shapes[column] = Shape::Plain(Type::Text);
        }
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

    pub fn row_groups(&self) -> usize {
        self.metadata.metadata().num_row_groups()
    }

    /// For each row group, whether its statistics allow a value of the column in the range.
    pub fn groups_within(&self, column: usize, range: &ColumnRange) -> Result<Vec<bool>> {
        let (shape, groups) = (&self.shapes[column], self.metadata.metadata().row_groups());
        let (ty, node) = (shape.ty(), &self.metadata.parquet_schema().root_schema().get_fields()[column]);
        // Writers differ over NaN, and over the order of other types.
        let is_trusted = ty.is_integer()
            || matches!(ty, Type::Numeric(_) | Type::Date | Type::Timestamp(_) | Type::TimestampTz(_))
            || (ty == Type::Text && *self.metadata.schema().field(column).data_type() == DataType::Utf8View);
        if !is_trusted || !node.is_primitive() || node.get_physical_type() == Physical::INT96 {
            return Ok(vec![true; groups.len()]);
        }
        let (schema, orders) =
            (self.metadata.schema(), self.metadata.metadata().file_metadata().column_orders());
        let statistics =
            StatisticsConverter::try_new(schema.field(column).name(), schema, self.metadata.parquet_schema());
        let statistics = statistics.map_err(bad_file)?.with_column_orders(orders.map(Vec::as_slice));
        let least = shape.convert(&statistics.row_group_mins(groups).map_err(bad_file)?)?;
        let most = shape.convert(&statistics.row_group_maxes(groups).map_err(bad_file)?)?;
        let is_below = |a: Option<&Value>, b: Option<&Value>| match a.zip(b) {
            Some((Value::Int(a), Value::Int(b))) => a < b,
            Some((Value::Text(a), Value::Text(b))) => a < b,
            Some((Value::Numeric(a), Value::Numeric(b))) => a.compare(b).is_lt(),
            _ => false,
        };
        let is_possible = |group| {
            let [least, most] = [&least, &most].map(|ends| rows::get(ends, &ty, group));
            !is_below(Some(&most), range.low.as_ref()) && !is_below(range.high.as_ref(), Some(&least))
        };
        Ok((0..groups.len()).map(is_possible).collect())
    }

    /// Reads these columns, in this order, with one row group in memory at a time.
    pub fn batches(
        self,
        groups: Vec<usize>,
        columns: Vec<usize>,
    ) -> impl Iterator<Item = Result<Batch>> + Send {
        let (mut groups, mut current) = (groups.into_iter(), None);
        let mut stored = columns.clone();
        stored.sort();
        stored.dedup();
        let mut next = move || loop {
            let Some(batch) = current.as_mut().and_then(Iterator::next) else {
                let Some(group) = groups.next() else { return Ok(None) };
                current = Some(self.open_group(group, &stored).map_err(bad_file)?);
                continue;
            };
            let batch: RecordBatch = batch.map_err(bad_file)?;
            let convert = |column: &usize| {
                self.shapes[*column].convert(batch.column(stored.partition_point(|at| at < column)))
            };
            return Ok(Some(Batch::new(
                columns.iter().map(convert).collect::<Result<_>>()?,
                batch.num_rows(),
            )));
        };
        // The decoder panics on some damaged files.
        std::iter::from_fn(move || {
            catch_unwind(AssertUnwindSafe(&mut next))
                .unwrap_or_else(|_| Err(bad_file("the file is damaged")))
                .transpose()
        })
    }

    fn open_group(
        &self,
        group: usize,
        columns: &[usize],
    ) -> parquet::errors::Result<ParquetRecordBatchReader> {
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied());
        let chunks = self.metadata.metadata().row_group(group).columns().iter().enumerate();
        let ranges =
            chunks.filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, chunk)| chunk.byte_range());
        let file = self.file.holding(ranges.map(|(start, length)| start..start.saturating_add(length)))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone());
        builder.with_row_groups(vec![group]).with_projection(mask).with_batch_size(BATCH_ROWS).build()
    }
}

/// Parquet's own types, whatever Arrow types the writer had, but for durations, which Parquet lacks.
fn decoded_schema(file: &FileMetaData) -> parquet::errors::Result<Schema> {
    let plain = parquet_to_arrow_schema(file.schema_descr(), None)?;
    let written = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
    let mut leaves = file.schema_descr().columns().iter();
    let fields = plain.fields().iter().zip(written.fields());
    Ok(Schema::new(
        fields.map(|(field, written)| decoded_field(field, written, &mut leaves)).collect::<Fields>(),
    ))
}

/// Takes from `leaves` the Parquet columns that make up the field.
fn decoded_field(plain: &Field, written: &Field, leaves: &mut Iter<ColumnDescPtr>) -> FieldRef {
    use DataType::*;
    let decoded = match (plain.data_type(), written.data_type()) {
        (
            List(element),
            List(written)
            | LargeList(written)
            | FixedSizeList(written, _)
            | ListView(written)
            | LargeListView(written),
        ) => List(decoded_field(element, written, leaves)),
        (Map(entries, is_sorted), Map(written, _)) => {
            Map(decoded_field(entries, written, leaves), *is_sorted)
        }
        (Struct(members), Struct(written)) => Struct(
            members
                .iter()
                .zip(written)
                .map(|(member, written)| decoded_field(member, written, leaves))
                .collect(),
        ),
        (List(_) | Map(..) | Struct(_), _) => return decoded_field(plain, plain, leaves),
        (plain, written) => match (leaves.next().map(|leaf| leaf.physical_type()), plain, written) {
            // In nanoseconds, the year 9999 would overflow.
            (Some(Physical::INT96), ..) => Timestamp(TimeUnit::Microsecond, None),
            (_, _, Duration(_)) => written.clone(),
            (_, Utf8, _) => Utf8View,
            _ => plain.clone(),
        },
    };
    Arc::new(plain.clone().with_data_type(decoded))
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
