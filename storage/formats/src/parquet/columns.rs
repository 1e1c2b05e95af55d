//! Gives each Parquet column a SQL type, and converts the arrays that Arrow decodes into that type's layout.
//!
//! A list of plain values is an array. Any other nesting is `jsonb`.

use std::slice::Iter;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowPrimitiveType, Decimal128Type, Decimal256Type, Float16Type, Float32Type, Int8Type, Int16Type,
    Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{Array, ArrayRef, BinaryViewArray, PrimitiveArray, StringViewArray};
use arrow_schema::{DataType, Field, TimeUnit};
use damson_types::calendar::{DATES, DAY, TIMESTAMPS};
use damson_types::text::{self, Context};
use damson_types::{ColumnBuilder, ColumnFormatter, Digits, Error, Layout, Result, SqlState, Type, column};
use parquet::basic::{ConvertedType, LogicalType};
use parquet::schema::types::ColumnDescPtr;

use super::{EPOCH_DAYS, EPOCH_MICROS, bad_file};

#[derive(Clone)]
pub enum Shape {
    Plain(Type),
    List(Box<Shape>),
    Struct(Vec<(String, Shape)>),
    /// Of these keys and values.
    Map(Box<[Shape; 2]>),
}

impl Shape {
    /// Takes from `leaves` the Parquet columns that make up the field.
    pub fn of(field: &Field, leaves: &mut Iter<ColumnDescPtr>) -> Result<Shape> {
        let unsupported =
            || Error::unsupported(format!("the type {} of column \"{}\"", field.data_type(), field.name()));
        Ok(match field.data_type() {
            DataType::List(element) => Shape::List(Box::new(Shape::of(element, leaves)?)),
            DataType::Struct(fields) => {
                let members =
                    fields.iter().map(|field| Ok((field.name().clone(), Shape::of(field, leaves)?)));
                Shape::Struct(members.collect::<Result<_>>()?)
            }
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) if pair.len() == 2 => {
                    Shape::Map(Box::new([Shape::of(&pair[0], leaves)?, Shape::of(&pair[1], leaves)?]))
                }
                _ => return Err(unsupported()),
            },
            plain => {
                Shape::Plain(leaves.next().and_then(|leaf| plain_type(plain, leaf)).ok_or_else(unsupported)?)
            }
        })
    }

    pub fn ty(&self) -> Type {
        match self {
            Shape::Plain(ty) => ty.clone(),
            Shape::List(element) if let Shape::Plain(ty) = element.as_ref() => Type::array_of(ty.clone()),
            _ => Type::Jsonb,
        }
    }

    pub fn convert(&self, array: &ArrayRef) -> Result<ArrayRef> {
        match self {
            Shape::Plain(ty) => convert_plain(array, ty).and_then(|column| refuse_zeros(column, ty)),
            Shape::List(element) if let Shape::Plain(ty) = element.as_ref() => {
                let list = array.as_list::<i32>();
                let quoted =
                    |text: String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
                let elements =
                    texts(list.values(), ty)?.into_iter().map(|text| text.map_or("NULL".to_owned(), quoted));
                let lists = joined(&elements.collect::<Vec<_>>(), list.value_offsets(), ['{', '}']);
                parsed(array, &self.ty(), |row| lists[row].clone())
            }
            _ => {
                let documents = self.json(array)?;
                parsed(array, &Type::Jsonb, |row| documents[row].clone())
            }
        }
    }

    /// Each row as JSON.
    fn json(&self, array: &ArrayRef) -> Result<Vec<String>> {
        let mut rows = match self {
            Shape::Plain(ty) => texts(array, ty)?.into_iter().map(|text| plain_json(text, ty)).collect(),
            Shape::List(element) => {
                let list = array.as_list::<i32>();
                joined(&element.json(list.values())?, list.value_offsets(), ['[', ']'])
            }
            Shape::Struct(members) => {
                let columns = members
                    .iter()
                    .zip(array.as_struct().columns())
                    .map(|((name, shape), column)| Ok((json_string(name), shape.json(column)?)));
                let columns: Vec<(String, Vec<String>)> = columns.collect::<Result<_>>()?;
                let members = |row: usize| {
                    columns.iter().map(|(name, values)| format!("{name}:{}", values[row])).collect::<Vec<_>>()
                };
                (0..array.len()).map(|row| format!("{{{}}}", members(row).join(","))).collect()
            }
            Shape::Map(shapes) => {
                let map = array.as_map();
                let entry = |(key, value): (String, String)| {
                    format!("{}:{value}", if key.starts_with('"') { key } else { json_string(&key) })
                };
                let entries =
                    shapes[0].json(map.keys())?.into_iter().zip(shapes[1].json(map.values())?).map(entry);
                joined(&entries.collect::<Vec<_>>(), map.value_offsets(), ['{', '}'])
            }
        };
        (0..array.len()).filter(|row| array.is_null(*row)).for_each(|row| rows[row] = "null".to_owned());
        Ok(rows)
    }
}

fn plain_type(decoded: &DataType, leaf: &ColumnDescPtr) -> Option<Type> {
    let numeric = |precision: u8, scale: i8| {
        Type::Numeric(Some(Digits { precision: precision.into(), scale: scale.into() }))
    };
    Some(match decoded {
        DataType::Boolean => Type::Bool,
        DataType::Int8 | DataType::UInt8 | DataType::Int16 => Type::Int2,
        DataType::UInt16 | DataType::Int32 => Type::Int4,
        DataType::UInt32 | DataType::Int64 => Type::Int8,
        DataType::UInt64 => numeric(20, 0),
        DataType::Float16 | DataType::Float32 => Type::Float4,
        DataType::Float64 => Type::Float8,
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            numeric(*precision, *scale)
        }
        DataType::Utf8 | DataType::Utf8View if leaf.converted_type() == ConvertedType::JSON => Type::Json,
        DataType::Utf8 | DataType::Utf8View | DataType::Null => Type::Text,
        DataType::FixedSizeBinary(12) if leaf.converted_type() == ConvertedType::INTERVAL => Type::Interval,
        DataType::FixedSizeBinary(16) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => Type::Uuid,
        DataType::Binary if leaf.converted_type() == ConvertedType::ENUM => Type::Text,
        DataType::Binary | DataType::FixedSizeBinary(_) => Type::Bytea,
        DataType::Date32 => Type::Date,
        DataType::Time32(_) | DataType::Time64(_) => Type::Time(None),
        DataType::Timestamp(_, None) => Type::Timestamp(None),
        DataType::Timestamp(_, Some(_)) => Type::TimestampTz(None),
        DataType::Duration(_) => Type::Interval,
        _ => return None,
    })
}

fn convert_plain(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    match (array.data_type(), ty.layout()) {
        (DataType::Null, _) => Ok(column::nulls(ty, array.len())),
        (DataType::Int8, _) => mapped::<Int8Type, Int16Type>(array, |value| Some(value.into())),
        (DataType::UInt8, _) => mapped::<UInt8Type, Int16Type>(array, |value| Some(value.into())),
        (DataType::UInt16, _) => mapped::<UInt16Type, Int32Type>(array, |value| Some(value.into())),
        (DataType::UInt32, _) => mapped::<UInt32Type, Int64Type>(array, |value| Some(value.into())),
        (DataType::Float16, _) => mapped::<Float16Type, Float32Type>(array, |value| Some(value.into())),
        (DataType::UInt64, _) => {
            let values: Vec<i128> =
                array.as_primitive::<UInt64Type>().values().iter().map(|value| i128::from(*value)).collect();
            Ok(column::decimal128(values, 0, array.nulls().cloned()))
        }
        (DataType::Decimal128(..), Layout::Decimal(scale)) => {
            let digits = mapped::<Decimal128Type, Int64Type>(array, |digits| digits.try_into().ok())?;
            Ok(column::decimal64(
                digits.as_primitive::<Int64Type>().values().clone(),
                scale,
                array.nulls().cloned(),
            ))
        }
        (DataType::Decimal128(_, scale), _) => Ok(column::decimal128(
            array.as_primitive::<Decimal128Type>().values().clone(),
            *scale,
            array.nulls().cloned(),
        )),
        (DataType::Decimal256(..), _) => {
            parsed(array, ty, |row| array.as_primitive::<Decimal256Type>().value_as_string(row))
        }
        (DataType::Utf8, _) => Ok(Arc::new(StringViewArray::from(array.as_string::<i32>()))),
        (DataType::Binary, Layout::Text) => {
            Ok(Arc::new(BinaryViewArray::from(array.as_binary::<i32>()).to_string_view().map_err(bad_file)?))
        }
        (DataType::Binary, _) => Ok(Arc::new(BinaryViewArray::from(array.as_binary::<i32>()))),
        (DataType::FixedSizeBinary(_), Layout::Interval) => parsed(array, ty, |row| {
            let [months, days, millis] = [0, 1, 2]
                .map(|at| u32::from_le_bytes(array.as_fixed_size_binary().value(row).as_chunks().0[at]));
            format!("{months} months {days} days {millis} milliseconds")
        }),
        (DataType::FixedSizeBinary(_), _) => {
            Ok(Arc::new(array.as_fixed_size_binary().iter().collect::<BinaryViewArray>()))
        }
        (
            DataType::Date32
            | DataType::Time32(_)
            | DataType::Time64(_)
            | DataType::Timestamp(..)
            | DataType::Duration(_),
            _,
        ) => convert_temporal(array, ty),
        _ => Ok(array.clone()),
    }
}

/// Parquet's strings may hold the character zero, which text cannot.
fn refuse_zeros(column: ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let mut texts =
        column.as_string_view_opt().filter(|_| ty.layout() == Layout::Text).into_iter().flatten().flatten();
    texts.find(|text| text.contains('\0')).map(|text| text::utf8(text.as_bytes())).transpose()?;
    Ok(column)
}

/// The largest values stand for infinity, in files as in columns.
fn convert_temporal(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let as_integers = |integer| {
        Ok::<_, Error>(arrow_array::make_array(array.to_data().into_builder().data_type(integer).build()?))
    };
    let time_of_day = |time, unit| micros(time, unit).filter(|time| (0..=DAY).contains(time));
    match array.data_type() {
        DataType::Time32(unit) => mapped::<Int32Type, Int64Type>(&as_integers(DataType::Int32)?, |time| {
            time_of_day(time.into(), *unit)
        }),
        DataType::Time64(unit) => {
            mapped::<Int64Type, Int64Type>(&as_integers(DataType::Int64)?, |time| time_of_day(time, *unit))
        }
        DataType::Timestamp(unit, _) => {
            mapped::<Int64Type, Int64Type>(&as_integers(DataType::Int64)?, |time| match time {
                i64::MAX => Some(i64::MAX),
                _ if time <= -i64::MAX => Some(i64::MIN),
                _ => micros(time, *unit)?.checked_sub(EPOCH_MICROS).filter(|time| TIMESTAMPS.contains(time)),
            })
        }
        DataType::Duration(unit) => {
            let spans =
                mapped::<Int64Type, Int64Type>(&as_integers(DataType::Int64)?, |span| micros(span, *unit))?;
            parsed(array, ty, |row| format!("{} microseconds", spans.as_primitive::<Int64Type>().value(row)))
        }
        _ => mapped::<Int32Type, Int32Type>(&as_integers(DataType::Int32)?, |day| match day {
            i32::MAX => Some(i32::MAX),
            _ if day <= -i32::MAX => Some(i32::MIN),
            _ => day.checked_sub(EPOCH_DAYS).filter(|day| DATES.contains(&i64::from(*day))),
        }),
    }
}

fn micros(count: i64, unit: TimeUnit) -> Option<i64> {
    match unit {
        TimeUnit::Second => count.checked_mul(1_000_000),
        TimeUnit::Millisecond => count.checked_mul(1_000),
        TimeUnit::Microsecond => Some(count),
        TimeUnit::Nanosecond => Some(count.div_euclid(1_000) + i64::from(count.rem_euclid(1_000) >= 500)),
    }
}

fn mapped<From: ArrowPrimitiveType, To: ArrowPrimitiveType>(
    array: &ArrayRef,
    map: impl Fn(From::Native) -> Option<To::Native>,
) -> Result<ArrayRef> {
    let out_of_range =
        || Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "a value in the file is out of its type's range");
    let mapped: PrimitiveArray<To> =
        array.as_primitive::<From>().try_unary(|value| map(value).ok_or_else(out_of_range))?;
    Ok(Arc::new(mapped))
}

/// A column with the NULLs of `array`, from the text of its other rows.
fn parsed(array: &ArrayRef, ty: &Type, text_of: impl Fn(usize) -> String) -> Result<ArrayRef> {
    let mut builder = ColumnBuilder::new(ty, &Context::default(), array.len());
    for row in 0..array.len() {
        if array.is_null(row) {
            builder.push_null()
        } else {
            builder.push_text(text::utf8(text_of(row).as_bytes())?)?
        }
    }
    Ok(builder.finish())
}

fn texts(array: &ArrayRef, ty: &Type) -> Result<Vec<Option<String>>> {
    let formatter = ColumnFormatter::new(&convert_plain(array, ty)?, ty, &Context::default());
    let text = |row| {
        let mut text = Vec::new();
        formatter.write_text(row, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    };
    Ok((0..array.len()).map(|row| (!formatter.is_null(row)).then(|| text(row))).collect())
}

/// The items between each pair of offsets, in brackets.
fn joined(items: &[String], offsets: &[i32], [open, close]: [char; 2]) -> Vec<String> {
    offsets
        .windows(2)
        .map(|range| format!("{open}{}{close}", items[range[0] as usize..range[1] as usize].join(",")))
        .collect()
}

fn plain_json(text: Option<String>, ty: &Type) -> String {
    let is_number = ty.is_integer() || matches!(ty, Type::Float4 | Type::Float8 | Type::Numeric(_));
    match text {
        None => "null".to_owned(),
        Some(text) if *ty == Type::Bool => (text == "t").to_string(),
        Some(text)
            if *ty == Type::Json || (is_number && text.ends_with(|last: char| last.is_ascii_digit())) =>
        {
            text
        }
        Some(text) => json_string(&text),
    }
}

fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use arrow_array::{Date32Array, StringArray, Time32MillisecondArray, TimestampMicrosecondArray};

    use super::*;

    #[test]
    fn values_that_parquet_holds_and_sql_cannot_are_refused() {
        let outcome =
            |ty, array: ArrayRef| Shape::Plain(ty).convert(&array).map(drop).map_err(|error| error.state);
        let out_of_range = Err(SqlState::NUMERIC_VALUE_OUT_OF_RANGE);
        assert_eq!(outcome(Type::Date, Arc::new(Date32Array::from(vec![-2_000_000, i32::MAX]))), Ok(()));
        assert_eq!(outcome(Type::Date, Arc::new(Date32Array::from(vec![-3_000_000]))), out_of_range);
        assert_eq!(outcome(Type::Time(None), Arc::new(Time32MillisecondArray::from(vec![-1]))), out_of_range);
        let ancient = TimestampMicrosecondArray::from(vec![i64::MIN / 2]);
        assert_eq!(outcome(Type::Timestamp(None), Arc::new(ancient)), out_of_range);
        let zero = StringArray::from(vec![None, Some("a"), Some("a\0b")]);
        assert_eq!(outcome(Type::Text, Arc::new(zero)), Err(SqlState::CHARACTER_NOT_IN_REPERTOIRE));
    }
}
