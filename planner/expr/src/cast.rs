//! Conversions between types.

use arrow_array::cast::AsArray;
use damson_types::builder::{float_column, integer_column};
use damson_types::calendar::{self, DAY};
use damson_types::numeric::{POWERS_OF_TEN, Reader, Rounding};
use damson_types::text::number::{integer_range, parse_float};
use damson_types::text::{self, compound};
use damson_types::view_builder::ViewBuilder;
use damson_types::{
    ArrayRef, ColumnBuilder, ColumnFormatter, Error, Interval, Layout, Network, Numeric, RecordField, Result,
    Type, Value, column, json, rows, simd,
};

use crate::errors::{bad_argument, float_out_of_range, out_of_range};
use crate::eval::Operand;
use crate::function::{Call, Kernel, Row, all_within, floats, numeric_math, time};
use crate::{CastKind, Settings, Volatility};

/// Converts a flat column. NULL rows hold anything, and must raise no error.
pub fn apply(
    column: &ArrayRef,
    from: &Type,
    to: &Type,
    kind: CastKind,
    settings: &Settings,
) -> Result<ArrayRef> {
    if keeps_values(from, to) {
        return Ok(column.clone());
    }
    if let Some(converted) = convert_quickly(column, from, to).or_else(|| round_floats(column, from, to)) {
        return Ok(converted);
    }
    let (args, arg_types) = (&[Operand::column(column.clone())], std::slice::from_ref(from));
    let call = Call { args, arg_types, result: to, rows: column.len(), settings };
    let is_text = from.is_string() || *from == Type::Unknown;
    call.each_row(match (from, to) {
        (Type::Int4, Type::InternalChar) => Kernel::Text(|r, out| match u8::try_from(r.int(0)) {
            Ok(byte @ ..128) => {
                out.extend((byte != 0).then_some(char::from(byte)));
                Ok(())
            }
            _ => Err(out_of_range(&Type::InternalChar)),
        }),
        (Type::InternalChar, Type::Int4) => {
            Kernel::Int(|r| Ok(r.bytes(0).first().map_or(0, |byte| (*byte as i8).into())))
        }
        (Type::Char(Some(_)), Type::Char(None)) => Kernel::Text(|r, out| {
            r.write(0, out);
            Ok(())
        }),
        // With no cast between them, the value is printed and read, padding and all.
        (Type::Char(Some(_)), _) if !to.is_string() => {
            let padded = apply(column, from, &Type::Char(None), kind, settings)?;
            return apply(&padded, &Type::Text, to, kind, settings);
        }
        _ if to.is_string() || *to == Type::InternalChar => return to_strings(&call, kind),
        (_, Type::Array(element)) if is_text && element.bare() != **element => {
            return apply(&apply(column, from, &to.bare(), kind, settings)?, &to.bare(), to, kind, settings);
        }
        (Type::Json, _) => Kernel::Text(|r, out| json::normalize(r.text(0), out)),
        _ if is_text => Kernel::Any(|r, out| out.push_text(r.text(0))),
        (Type::Jsonb, _) => Kernel::Any(from_jsonb),
        (Type::Record(from), Type::Record(to)) => return records(&call, from, to, kind),
        (_, Type::Array(_)) => return arrays(&call, kind),
        (Type::Inet, _) => Kernel::Any(|r, out| {
            out.push(&Value::Bytes(Network::decode(r.bytes(0)).without_host().encode()));
            Ok(())
        }),
        (Type::TimeTz(_), _) | (_, Type::TimeTz(_)) => Kernel::Int(time::zoned::cast),
        (_, Type::Bool) => Kernel::Bool(|r| Ok(r.int(0) != 0)),
        (_, Type::Float4 | Type::Float8) => Kernel::Float(to_float),
        (_, Type::Numeric(_)) => Kernel::Any(|r, out| {
            text::fit_numeric(to_numeric(r), r.call.result).map(|number| out.push(&Value::Numeric(number)))
        }),
        (_, Type::Interval) => Kernel::Interval(|r| Ok(Interval::new(0, 0, r.int(0)))),
        (_, Type::Date | Type::Time(_) | Type::Timestamp(_) | Type::TimestampTz(_)) => Kernel::Int(to_moment),
        _ => Kernel::Int(to_integer),
    })
}

/// Whether `apply` returns its input, as from varchar or `char(n)` to text, or to bare numeric.
pub fn keeps_values(from: &Type, to: &Type) -> bool {
    match (from, to) {
        _ if from == to => true,
        (Type::Char(None), _) | (Type::Char(Some(_)), Type::Char(None)) => false,
        (Type::Char(Some(from)) | Type::Varchar(Some(from)), Type::Varchar(Some(to))) => from <= to,
        (Type::Char(Some(from)), Type::Char(Some(to))) => from <= to,
        (_, Type::Text | Type::Varchar(None) | Type::Char(None)) => from.layout() == Layout::Text,
        (Type::Numeric(Some(narrow)), Type::Numeric(Some(wide))) => {
            narrow.scale == wide.scale && narrow.precision <= wide.precision
        }
        (Type::Oid | Type::Reg(_), Type::Oid | Type::Reg(_) | Type::Int8)
        | (Type::Jsonb, Type::Json)
        | (Type::Cidr, Type::Inet) => true,
        (Type::Record(from), Type::Record(to)) => {
            from.iter().zip(to).all(|(from, to)| keeps_values(&from.ty, &to.ty))
        }
        (_, Type::Array(to)) => from.element().is_some_and(|from| keeps_values(from, to)),
        _ => from.bare() == *to,
    }
}

pub fn volatility(from: &Type, to: &Type) -> Volatility {
    let stable = match (from, to) {
        _ if from.is_like(to) && !matches!(from, Type::Record(_)) => false,
        (Type::Record(_), _) | (_, Type::Record(_)) => true,
        _ if from.element().is_some() || to.element().is_some() => {
            return volatility(from.element().unwrap_or(from), to.element().unwrap_or(to));
        }
        (Type::Range(_), _) | (_, Type::Range(_)) => {
            return volatility(from.subtype().unwrap_or(from), to.subtype().unwrap_or(to));
        }
        (Type::TimestampTz(_), _) | (_, Type::TimestampTz(_) | Type::TimeTz(_)) => true,
        (_, Type::Date | Type::Time(_) | Type::Timestamp(_)) => from.layout() == Layout::Text,
        _ => false,
    };
    if stable { Volatility::Stable } else { Volatility::Immutable }
}

/// Casts among types that are held as integers, when no row, NULL or not, needs a closer look.
fn convert_quickly(column: &ArrayRef, from: &Type, to: &Type) -> Option<ArrayRef> {
    let (values, nulls) = (column::integers(column)?, column.nulls().cloned());
    let scale = match from {
        Type::Int2 | Type::Int4 | Type::Int8 => 0,
        Type::Numeric(_) if let Reader::Narrow(_, scale @ ..=18) = Reader::new(column) => scale,
        Type::Date
            if matches!(to, Type::Timestamp(_)) && all_within(&values, calendar::DATES.start..=1 << 26) =>
        {
            return Some(integer_column(simd::map(&values, |days| days * DAY), to.layout(), nulls));
        }
        Type::Timestamp(_) if *to == Type::Date && all_within(&values, i64::MIN + 1..=i64::MAX - 1) => {
            return Some(integer_column(
                simd::map(&values, |micros| micros.div_euclid(DAY)),
                to.layout(),
                nulls,
            ));
        }
        Type::Timestamp(_) if *to == Type::Time(None) && all_within(&values, i64::MIN + 1..=i64::MAX - 1) => {
            return Some(integer_column(
                simd::map(&values, |micros| micros.rem_euclid(DAY)),
                to.layout(),
                nulls,
            ));
        }
        _ => return None,
    };
    let (new_scale, range) = match (to, to.layout()) {
        (Type::Numeric(None), _) => return Some(column::decimal64(values.into_owned(), scale, nulls)),
        (Type::Float8, _) if scale == 0 => {
            return Some(float_column(simd::map(&values, |value| value as f64), to.layout(), nulls));
        }
        (Type::Float8, _) if all_within(&values, -(1 << 53)..=1 << 53) => {
            let unit = POWERS_OF_TEN[scale as usize] as f64;
            return Some(float_column(simd::map(&values, |digits| digits as f64 / unit), to.layout(), nulls));
        }
        (Type::Int2 | Type::Int4 | Type::Int8, _) => (0, integer_range(to)),
        (Type::Numeric(Some(digits)), _) if (0..=18).contains(&digits.scale) => {
            let most = POWERS_OF_TEN[usize::from(digits.precision.min(18))] as i64 - 1;
            (digits.scale as i8, -most..=most)
        }
        _ => return None,
    };
    let values = if scale == new_scale {
        values.into_owned()
    } else {
        numeric_math::rescale(&values, scale, new_scale, Rounding::Nearest)?
    };
    all_within(&values, range).then(|| match to {
        Type::Numeric(_) => column::decimal64(values, new_scale, nulls),
        _ => integer_column(values, to.layout(), nulls),
    })
}

/// Casts from `float8` to an integer or a `Layout::Decimal`, if all rows fit.
fn round_floats(column: &ArrayRef, from: &Type, to: &Type) -> Option<ArrayRef> {
    /// Below this, rounding to 15 digits first moves a value by less than `NEAR_A_TIE`.
    const MAX_DIGITS: i64 = 100_000_000_000;
    const NEAR_A_TIE: f64 = 0.499;
    let (unit, most) = match (from, to, to.layout()) {
        (Type::Float8, Type::Numeric(Some(digits)), Layout::Decimal(scale)) => (
            POWERS_OF_TEN[scale as usize] as f64,
            MAX_DIGITS.min(POWERS_OF_TEN[usize::from(digits.precision)] as i64 - 1),
        ),
        (Type::Float8, Type::Int2 | Type::Int4 | Type::Int8, _) => (1.0, *integer_range(to).end() - 1),
        _ => return None,
    };
    let values = floats(column);
    let mut digits =
        simd::map(&values, |x| if x.is_nan() { i64::MAX } else { (x * unit).round_ties_even() as i64 });
    if !all_within(&digits, -most..=most) {
        return None;
    }
    if let Type::Numeric(Some(declared)) = to {
        for row in simd::test(&values, |x| (x * unit - (x * unit).round_ties_even()).abs() > NEAR_A_TIE)
            .set_indices()
        {
            digits[row] = Numeric::from_f64(values[row]).fit_decimal(*declared).ok()?;
        }
    }
    Some(integer_column(digits, to.layout(), column.nulls().cloned()))
}

#[inline]
fn to_integer(r: &Row) -> Result<i64> {
    let to = r.call.result;
    match (r.ty(0), to) {
        (Type::Float4 | Type::Float8, _) => match r.float(0).round_ties_even() {
            whole if (i64::MIN as f64..i64::MAX as f64).contains(&whole) => Ok(whole as i64),
            _ => Err(out_of_range(to)),
        },
        (Type::Numeric(_), _) => match r.numeric(0) {
            number if number.is_finite() => number.to_i64().ok_or_else(|| out_of_range(to)),
            number => {
                let what = if number.is_nan() { "NaN" } else { "infinity" };
                Err(Error::new(
                    damson_types::SqlState::FEATURE_NOT_SUPPORTED,
                    format!("cannot convert {what} to {to}"),
                ))
            }
        },
        (Type::Int2 | Type::Int4, Type::Oid | Type::Reg(_)) => Ok((r.int(0) as u32).into()),
        (Type::Oid | Type::Reg(_), Type::Int4) => Ok((r.int(0) as i32).into()),
        _ => Ok(r.int(0)),
    }
}

fn to_float(r: &Row) -> Result<f64> {
    match (r.ty(0), r.call.result) {
        (Type::Float4, _) => Ok(r.float(0)),
        (Type::Float8, _) => match (r.float(0), r.float(0) as f32) {
            (wide, narrow) if narrow.is_infinite() && wide.is_finite() => Err(float_out_of_range("overflow")),
            (wide, narrow) if narrow == 0.0 && wide != 0.0 => Err(float_out_of_range("underflow")),
            (_, narrow) => Ok(narrow.into()),
        },
        (Type::Numeric(_), to) => match r.numeric(0) {
            number if *to == Type::Float8 && number.to_scaled().is_some_and(|(_, scale)| scale < 300) => {
                Ok(number.to_f64())
            }
            number => parse_float(&number.to_string(), to),
        },
        (_, Type::Float4) => Ok((r.int(0) as f32).into()),
        _ => Ok(r.int(0) as f64),
    }
}

fn to_numeric(r: &Row) -> Numeric {
    match r.ty(0) {
        Type::Numeric(_) => r.numeric(0),
        Type::Float4 => Numeric::from_float(r.float(0), f32::DIGITS as usize),
        Type::Float8 => Numeric::from_f64(r.float(0)),
        _ => r.int(0).into(),
    }
}

fn to_moment(r: &Row) -> Result<i64> {
    let (from, to) = (r.ty(0), r.call.result);
    let given = if *from == Type::Interval { r.interval(0).micros } else { time::timestamp(r, 0)? };
    let moved = match (from, to) {
        (Type::TimestampTz(_), Type::TimestampTz(_)) => given,
        (Type::TimestampTz(_), _) => r.zone().to_local(given),
        (_, Type::TimestampTz(_)) => r.zone().to_instant(given)?,
        _ => given,
    };
    match to {
        Type::Time(digits) if from.is_like(to) => Ok(calendar::round_seconds(moved, *digits)),
        Type::Time(_) if !calendar::is_finite(moved) => r.null(),
        Type::Time(digits) => Ok(calendar::round_seconds(moved.rem_euclid(DAY), *digits)),
        Type::Timestamp(digits) | Type::TimestampTz(digits) => Ok(calendar::round_seconds(moved, *digits)),
        _ => Ok(if calendar::is_finite(moved) { moved.div_euclid(DAY) } else { moved >> 32 }),
    }
}

fn from_jsonb(r: &Row, out: &mut ColumnBuilder) -> Result<()> {
    match (json::kind(r.text(0)), r.call.result) {
        (json::Kind::Boolean, Type::Bool) => out.push_text(r.text(0)),
        (json::Kind::Number, to) if to.is_integer() => {
            let integer =
                Numeric::parse(r.text(0))?.to_i64().filter(|integer| integer_range(to).contains(integer));
            integer.map(|integer| out.push(&Value::Int(integer))).ok_or_else(|| out_of_range(to))
        }
        (json::Kind::Number, to) if *to != Type::Bool => out.push_text(r.text(0)),
        (kind, to) => {
            let kind =
                if kind == json::Kind::Number { "numeric" } else { crate::function::json::kind_name(kind) };
            bad_argument(format!("cannot cast jsonb {kind} to type {}", to.name()))
        }
    }
}

fn to_strings(call: &Call, kind: CastKind) -> Result<ArrayRef> {
    let (column, from, to) = (&call.args[0].values, &call.arg_types[0], call.result);
    // Unlike its output, the cast of an `inet` always shows the prefix. That to `name` is its output.
    let formatter = ColumnFormatter::new(
        column,
        if *from == Type::Inet && *to != Type::Name { &Type::Cidr } else { from },
        &call.settings.context()?,
    );
    let (strings, unbounded) = (column.as_string_view_opt(), matches!(to, Type::Text | Type::Varchar(None)));
    let (mut views, mut written) = (ViewBuilder::with_capacity(call.rows), Vec::new());
    for row in 0..call.rows {
        let text = match (from, strings) {
            _ if formatter.is_null(row) => "",
            (Type::Bool, _) => {
                if column.as_boolean().value(row) {
                    "true"
                } else {
                    "false"
                }
            }
            (Type::Char(None), Some(strings)) if to.is_string() => text::trim_padding(strings.value(row)),
            (_, Some(strings)) => strings.value(row),
            _ if unbounded => {
                views.write(|out| formatter.write_text(row, out));
                continue;
            }
            _ => {
                written.clear();
                formatter.write_text(row, &mut written);
                text::utf8(&written)?
            }
        };
        views.push(text::fit_string(text, to, kind == CastKind::Explicit)?.as_bytes());
    }
    // SAFETY: each value is a string, or a text form, which is UTF-8.
    Ok(unsafe { views.take_text(column.nulls().cloned()) })
}

fn lists(call: &Call) -> Vec<Value> {
    (0..call.rows).map(|row| rows::get(&call.args[0].values, &call.arg_types[0], row)).collect()
}

/// Converts values where they lie.
fn convert_all(
    values: Vec<&mut Value>,
    from: &Type,
    to: &Type,
    kind: CastKind,
    settings: &Settings,
) -> Result<()> {
    let mut builder = ColumnBuilder::new(from, &text::Context::default(), values.len());
    values.iter().for_each(|value| builder.push(value));
    let converted = apply(&builder.finish(), from, to, kind, settings)?;
    values.into_iter().enumerate().for_each(|(row, value)| *value = rows::get(&converted, to, row));
    Ok(())
}

fn arrays(call: &Call, kind: CastKind) -> Result<ArrayRef> {
    fn gather<'a>(value: &'a mut Value, is_array: bool, nests: bool, leaves: &mut Vec<&'a mut Value>) {
        match (value, is_array) {
            (Value::List(items), true) => {
                items.iter_mut().for_each(|item| gather(item, nests, nests, leaves))
            }
            (Value::Null, _) => {}
            (leaf, _) => leaves.push(leaf),
        }
    }
    let [from, to] = [&call.arg_types[0], call.result].map(|ty| ty.element().unwrap_or(ty));
    let (mut values, mut leaves) = (lists(call), Vec::new());
    values.iter_mut().for_each(|array| gather(array, true, compound::nests(from), &mut leaves));
    convert_all(leaves, from, to, kind, call.settings)?;
    Ok(rows::column(call.result, &values))
}

fn records(call: &Call, from: &[RecordField], to: &[RecordField], kind: CastKind) -> Result<ArrayRef> {
    let mut values = lists(call);
    for (position, (from, to)) in from.iter().zip(to).enumerate() {
        let fields = values.iter_mut().filter_map(|record| match record {
            Value::List(fields) => fields.get_mut(position),
            _ => None,
        });
        convert_all(fields.collect(), &from.ty, &to.ty, kind, call.settings)?;
    }
    Ok(rows::column(call.result, &values))
}
