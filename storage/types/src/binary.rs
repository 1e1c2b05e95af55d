//! The binary forms of values in PostgreSQL's protocol and `COPY`.

use crate::range::Range;
use crate::text::compound::{self, MAX_DIMENSIONS};
use crate::text::{self, Context};
use crate::{
    Error, Interval, Layout, Network, Numeric, RecordField, Result, SqlState, Type, Value, calendar,
    zoned_time,
};

const JSONB_VERSION: u8 = 1;
/// The protocol's numbers for the families of addresses.
const IPV4: u8 = 2;
const IPV6: u8 = 3;
/// The flags of a range, for its lower and its upper bound.
const EMPTY: u8 = 1;
const INCLUSIVE: [u8; 2] = [2, 4];
const UNBOUNDED: [u8; 2] = [8, 16];

pub fn read(bytes: &[u8], ty: &Type) -> Result<Value> {
    let mut input = Input(bytes);
    let value = match ty {
        Type::Bool => Value::Bool(input.take::<1>()? != [0]),
        Type::Int2 => Value::Int(i16::from_be_bytes(input.take()?).into()),
        Type::Int4 => Value::Int(input.int32()?.into()),
        Type::Int8 => Value::Int(input.int64()?),
        Type::Oid | Type::Reg(_) => Value::Int(u32::from_be_bytes(input.take()?).into()),
        Type::Float4 => Value::Float(f32::from_be_bytes(input.take()?).into()),
        Type::Float8 => Value::Float(f64::from_be_bytes(input.take()?)),
        Type::Date => match i64::from(input.int32()?) {
            days if calendar::is_finite_date(days) => Value::Int(calendar::checked_date(days)?),
            infinity => Value::Int(infinity),
        },
        Type::Time(digits) => match input.int64()? {
            micros @ 0..=calendar::DAY => Value::Int(calendar::round_seconds(micros, *digits)),
            _ => return Err(calendar::out_of_range("time")),
        },
        Type::TimeTz(digits) => match (input.int64()?, i64::from(input.int32()?) * calendar::SECOND) {
            (time @ 0..=calendar::DAY, behind) if behind.abs() < 16 * calendar::HOUR => {
                Value::Int(zoned_time::pack(calendar::round_seconds(time, *digits), -behind))
            }
            _ => return Err(calendar::out_of_range("time")),
        },
        Type::Inet | Type::Cidr => {
            let [family, prefix, _is_cidr, length] = input.take()?;
            let is_known = matches!((family, length), (IPV4, 4) | (IPV6, 16));
            let network = Network::of_octets(input.bytes(length.into())?, prefix).filter(|_| is_known);
            Value::Bytes(network.ok_or_else(|| invalid("invalid network address"))?.fit(ty)?.encode())
        }
        Type::Timestamp(digits) | Type::TimestampTz(digits) => match input.int64()? {
            infinity if !calendar::is_finite(infinity) => Value::Int(infinity),
            micros => {
                Value::Int(calendar::round_seconds(calendar::checked_timestamp(Some(micros))?, *digits))
            }
        },
        Type::Interval => {
            let (micros, days, months) = (input.int64()?, input.int32()?, input.int32()?);
            Value::Interval(Interval { months, days, micros })
        }
        Type::Uuid => Value::Bytes(input.take::<16>()?.to_vec()),
        Type::Numeric(_) => return text::fit_numeric(Numeric::from_binary(bytes)?, ty).map(Value::Numeric),
        Type::Bytea => return Ok(Value::Bytes(bytes.to_vec())),
        Type::InternalChar if bytes == [0] => return Ok(Value::Text(String::new())),
        Type::Jsonb if input.take()? != [JSONB_VERSION] => {
            return Err(invalid("unsupported jsonb version number"));
        }
        Type::Array(_) | Type::Int2Vector | Type::OidVector => input.array(ty)?,
        Type::Record(fields) => input.record(fields)?,
        _ if let Some(subtype) = ty.subtype() => Range::encode(input.range(subtype)?),
        _ => return text::parse(text::utf8(input.0)?, ty, &Context::default()),
    };
    if input.0.is_empty() { Ok(value) } else { Err(invalid("incorrect binary data format")) }
}

fn invalid(message: &str) -> Error {
    Error::new(SqlState::INVALID_BINARY_REPRESENTATION, message)
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        let short = || Error::new(SqlState::PROTOCOL_VIOLATION, "insufficient data left in message");
        self.0.split_off(..count).ok_or_else(short)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N)?.try_into().unwrap_or([0; N]))
    }

    fn int32(&mut self) -> Result<i32> {
        self.take().map(i32::from_be_bytes)
    }

    fn int64(&mut self) -> Result<i64> {
        self.take().map(i64::from_be_bytes)
    }

    fn item(&mut self, ty: &Type) -> Result<Value> {
        match self.int32()? {
            -1 => Ok(Value::Null),
            length => read(self.bytes(length as u32 as usize)?, ty),
        }
    }

    fn array(&mut self, ty: &Type) -> Result<Value> {
        let element = ty.element().unwrap_or(ty);
        let (dimensions, _has_nulls, oid) = (self.int32()? as usize, self.int32()?, self.int32()?);
        if dimensions > MAX_DIMENSIONS {
            return Err(invalid("invalid number of dimensions"));
        }
        compound::check_dimensions(dimensions, element)?;
        if oid as u32 != element.oid() {
            let message = format!("binary data has array element type {oid} instead of {}", element.oid());
            return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
        }
        let mut lengths = Vec::new();
        for _ in 0..dimensions {
            lengths.push(usize::try_from(self.int32()?).map_err(|_| invalid("invalid array length"))?);
            if self.int32()? as u32 != lower_bound(ty) && !lengths.contains(&0) {
                return Err(compound::other_lower_bound());
            }
        }
        if lengths.is_empty() || lengths.contains(&0) {
            Ok(Value::List(vec![]))
        } else {
            compound::check_elements(lengths.iter().fold(1, |count, length| length.saturating_mul(count)))?;
            self.elements(&lengths, element)
        }
    }

    fn elements(&mut self, lengths: &[usize], element: &Type) -> Result<Value> {
        let Some((length, inner)) = lengths.split_first() else { return self.item(element) };
        (0..*length).map(|_| self.elements(inner, element)).collect::<Result<_>>().map(Value::List)
    }

    fn range(&mut self, subtype: &Type) -> Result<Option<Range>> {
        let [flags] = self.take()?;
        if flags & EMPTY != 0 {
            return Ok(None);
        }
        let mut bound = |side: usize| {
            let value = if flags & UNBOUNDED[side] == 0 { self.item(subtype)? } else { Value::Null };
            Ok::<_, Error>((value, flags & INCLUSIVE[side] != 0))
        };
        Range::of_bounds([bound(0)?, bound(1)?], subtype)
    }

    fn record(&mut self, fields: &[RecordField]) -> Result<Value> {
        if self.int32()? as usize != fields.len() {
            return Err(Error::unsupported("input of anonymous composite types"));
        }
        let read_field = |field: &RecordField| match self.int32()? as u32 {
            oid if oid == field.ty.oid() => self.item(&field.ty),
            _ => Err(Error::new(SqlState::DATATYPE_MISMATCH, "wrong data type in a record")),
        };
        fields.iter().map(read_field).collect::<Result<_>>().map(Value::List)
    }
}

/// Appends a value that is not NULL, without its length.
pub fn write(value: &Value, ty: &Type, out: &mut Vec<u8>) {
    match (value, ty) {
        (Value::Null, _) => {}
        (Value::Bool(truth), _) => out.push((*truth).into()),
        (Value::Int(integer), _) => write_integer(*integer, ty, out),
        (Value::Float(float), Type::Float4) => out.extend((*float as f32).to_be_bytes()),
        (Value::Float(float), _) => out.extend(float.to_be_bytes()),
        (Value::Numeric(number), _) => number.write_binary(out),
        (Value::Interval(interval), _) => {
            out.extend(interval.micros.to_be_bytes());
            out.extend(interval.days.to_be_bytes());
            out.extend(interval.months.to_be_bytes());
        }
        (Value::Text(string), _) => write_string(string, ty, out),
        (Value::Bytes(stored), Type::Inet | Type::Cidr) => {
            let network = Network::decode(stored);
            let family = if network.family() == 4 { IPV4 } else { IPV6 };
            out.extend([family, network.prefix, (*ty == Type::Cidr).into(), network.width / 8]);
            out.extend(network.octets());
        }
        (Value::Bytes(bytes), _) => out.extend_from_slice(bytes),
        (Value::List(values), Type::Record(fields)) => {
            out.extend((values.len() as u32).to_be_bytes());
            for (value, field) in values.iter().zip(fields) {
                out.extend(field.ty.oid().to_be_bytes());
                write_item(value, &field.ty, out);
            }
        }
        (Value::List(items), _) if let Some(subtype) = ty.subtype() => write_range(items, subtype, out),
        (Value::List(values), _) => write_array(values, ty, out),
    }
}

#[inline]
pub(crate) fn write_integer(integer: i64, ty: &Type, out: &mut Vec<u8>) {
    match ty.layout() {
        Layout::Int16 => out.extend((integer as i16).to_be_bytes()),
        Layout::Int64 if matches!(ty, Type::TimeTz(_)) => {
            let (time, offset) = zoned_time::unpack(integer);
            out.extend(time.to_be_bytes());
            out.extend(((-offset / calendar::SECOND) as i32).to_be_bytes());
        }
        Layout::Int64 if !matches!(ty, Type::Oid | Type::Reg(_)) => out.extend(integer.to_be_bytes()),
        _ => out.extend((integer as i32).to_be_bytes()),
    }
}

#[inline]
pub(crate) fn write_string(string: &str, ty: &Type, out: &mut Vec<u8>) {
    match ty {
        Type::Jsonb => out.push(JSONB_VERSION),
        Type::InternalChar if string.is_empty() => out.push(0),
        _ => {}
    }
    text::write_string(string, ty, out);
}

fn write_item(value: &Value, ty: &Type, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend((-1i32).to_be_bytes());
    if !value.is_null() {
        write(value, ty, out);
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
}

fn write_range(items: &[Value], subtype: &Type, out: &mut Vec<u8>) {
    let Some(range) = Range::decode(items) else { return out.push(EMPTY) };
    let flags = out.len();
    out.push(0);
    for (side, (value, is_inclusive)) in range.bounds().into_iter().enumerate() {
        if value.is_null() {
            out[flags] |= UNBOUNDED[side];
        } else {
            out[flags] |= if is_inclusive { INCLUSIVE[side] } else { 0 };
            write_item(&value, subtype, out);
        }
    }
}

/// The catalogs' vectors start at 0.
fn lower_bound(array: &Type) -> u32 {
    matches!(array, Type::Array(_)).into()
}

fn write_array(values: &[Value], ty: &Type, out: &mut Vec<u8>) {
    let element = ty.element().unwrap_or(ty);
    let (values, first) = compound::counted_from_zero(values, element)
        .map_or((values, lower_bound(ty)), |elements| (elements, 0));
    let (lengths, leaves) = (compound::dimensions(values, element), compound::leaves(values, element));
    let header = [lengths.len() as u32, leaves.iter().any(|leaf| leaf.is_null()).into(), element.oid()];
    let bounds = lengths.iter().flat_map(|length| [*length as u32, first]);
    header.into_iter().chain(bounds).for_each(|word| out.extend(word.to_be_bytes()));
    leaves.into_iter().for_each(|leaf| write_item(leaf, element, out));
}
