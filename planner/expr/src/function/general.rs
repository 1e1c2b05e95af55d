//! Functions of values of any type, and of none.

use damson_types::{
    ArrayRef, Error, Numeric, ObjectKind, Result, SqlState, Type, Value, builder, column, hash, list,
};

use super::kernel::functions;
use super::{Call, Function, internal};
use crate::errors::{bad_argument, fail, out_of_range};
use crate::eval::{self, Operand};
use crate::resolve::{self, coerce, common_type};
use crate::{Arithmetic, CastKind, Comparison, Expr, ExprKind};

const MAX_SEGMENTS: i64 = hash::BUCKETS as i64;
const MAX_COPIED_NODES: usize = 16;

pub const LIST: &[Function] = functions! {
    "coalesce(...anycompatible) anycompatible" => Syntax(|args| {
        unify("COALESCE", args).map(|(args, ty)| Expr::new(ExprKind::Coalesce, args, ty))
    }),
    "nullif(anycompatible, anycompatible) anycompatible" => Syntax(null_if),
    "nullif(anycompatible, anycompatible) anycompatible" [sees_nulls, internal] => Column(|call| {
        let equal = column::true_rows(&eval::compare(Comparison::Equal, [&call.args[0], &call.args[1]], [call.result; 2], call.rows));
        let rows: Vec<u32> = (0..).zip(&equal).map(|(row, equal)| if equal { column::NO_ROW } else { row }).collect();
        Ok(column::take_or_null(&call.column(0), &rows))
    }),
    "greatest(...anycompatible) anycompatible" => Syntax(|args| extreme_call("greatest", args)),
    "greatest(...anycompatible) anycompatible" [sees_nulls, internal] => Column(|call| extreme(call, Comparison::Greater)),
    "least(...anycompatible) anycompatible" => Syntax(|args| extreme_call("least", args)),
    "least(...anycompatible) anycompatible" [sees_nulls, internal] => Column(|call| extreme(call, Comparison::Less)),
    "pg_typeof(any) regtype" => Syntax(|args| match args.as_slice() {
        [arg] => {
            let ty = Expr::constant(Value::Int(arg.ty.oid().into()), Type::Reg(ObjectKind::Type));
            // The argument still runs: it may return a set, fail, or read a column that is not grouped.
            let is_inert = matches!(arg.kind, ExprKind::Constant(_) | ExprKind::Parameter(_));
            Ok(if is_inert { ty } else { internal("pg_typeof", vec![arg.clone(), ty], Type::Reg(ObjectKind::Type)) })
        }
        _ => fail(SqlState::UNDEFINED_FUNCTION, "function pg_typeof takes one argument"),
    }),
    "pg_typeof(any, regtype) regtype" [sees_nulls, internal] => Column(|call| Ok(call.column(1))),
    // With no domains, a column's true type is its own.
    "_pg_truetypid(record, record) oid" => Rewrite(|mut args| resolve::field(args.swap_remove(0), "atttypid")),
    "_pg_truetypmod(record, record) int4" => Rewrite(|mut args| resolve::field(args.swap_remove(0), "atttypmod")),
    "num_nulls(...any) int4" [sees_nulls] => Int(|r| Ok((0..r.count()).filter(|arg| r.is_null(*arg)).count() as i64)),
    "num_nonnulls(...any) int4" [sees_nulls] => Int(|r| Ok((0..r.count()).filter(|arg| !r.is_null(*arg)).count() as i64)),
    "row(...any) record" [sees_nulls, internal] => Bytes(|r, out| {
        (0..r.count()).for_each(|arg| r.push_item(arg, out));
        Ok(())
    }),
    "counted_from_zero(anyarray) anyarray" [internal] => Bytes(|r, out| {
        if !r.bytes(0).is_empty() {
            out.extend_from_slice(list::Item::NULL.bytes);
            r.push_item(0, out);
        }
        Ok(())
    }),
    "field(record, int8) any" [internal] => Any(|r, out| {
        out.push_item(list::items(r.bytes(0)).nth(r.int(1) as usize).unwrap_or(list::Item::NULL));
        Ok(())
    }),
    "random() float8" [volatile] => Column(|call| {
        let values = rand::random_iter().take(call.rows).collect();
        Ok(builder::float_column(values, call.result.layout(), None))
    }),
    "gen_random_uuid uuid_generate_v4() uuid" [volatile] => Bytes(|_, out| {
        out.extend(uuid::Builder::from_random_bytes(rand::random()).as_uuid().as_bytes());
        Ok(())
    }),
    "damson_hash(...any) int8" [sees_nulls] => Column(hash_rows),
    "damson_segment(int4, ...any) int4" [sees_nulls] => Column(segments),
    "pg_size_bytes(text) int8" => Int(|r| size_in_bytes(r.text(0))),
    "pg_column_size(any) int4" [stable] => Int(|r| {
        let mut bytes = Vec::new();
        damson_types::binary::write(&r.value(0), r.ty(0), &mut bytes);
        Ok(bytes.len() as i64 + if r.ty(0).length() < 0 { 4 } else { 0 })
    }),
};

/// Reads a size such as `1.5 GB`.
fn size_in_bytes(written: &str) -> Result<i64> {
    let number =
        written.trim_end_matches(|next: char| next.is_ascii_alphabetic() || next.is_ascii_whitespace());
    let unit = written[number.len()..].trim().to_ascii_lowercase();
    let power =
        ["bytes", "kb", "mb", "gb", "tb", "pb"].iter().position(|known| *known == unit || unit.is_empty());
    let (Ok(number), Some(power)) = (Numeric::parse(number), power) else {
        return bad_argument(format!("invalid size: \"{written}\""));
    };
    number
        .apply(Arithmetic::Multiply, &(1i64 << (10 * power)).into())?
        .to_i64()
        .ok_or_else(|| out_of_range(&Type::Int8))
}

fn unify(construct: &str, args: Vec<Expr>) -> Result<(Vec<Expr>, Type)> {
    let ty = common_type(construct, args.iter().map(|arg| &arg.ty))?;
    Ok((args.into_iter().map(|arg| coerce(arg, &ty, CastKind::Implicit)).collect::<Result<_>>()?, ty))
}

fn null_if(args: Vec<Expr>) -> Result<Expr> {
    let [first, second] = <[Expr; 2]>::try_from(args)
        .map_err(|_| Error::new(SqlState::SYNTAX_ERROR, "NULLIF takes two arguments"))?;
    let test = resolve::operator("=", vec![first.clone(), second.clone()])?;
    // The type that PostgreSQL's operator takes on its left.
    let ty = match (&first.ty, &second.ty) {
        (Type::Unknown, _) => common_type("NULLIF", [&second.ty.bare()])?,
        (own, Type::Numeric(_)) if own.is_integer() => Type::Numeric(None),
        (own, Type::Float4 | Type::Float8) if *own != Type::Float4 => Type::Float8,
        (Type::Varchar(_), Type::Char(_)) => Type::Char(None),
        (Type::Varchar(_), _)
        | (Type::Char(_), Type::Text | Type::Name | Type::InternalChar)
        | (Type::InternalChar, Type::Text | Type::Name | Type::Varchar(_) | Type::Char(_)) => Type::Text,
        (Type::Time(_), other @ (Type::Interval | Type::TimeTz(_))) => other.bare(),
        (own, Type::Oid) if own.is_integer() => Type::Oid,
        (Type::Cidr, _) => Type::Inet,
        (own, _) => own.clone(),
    };
    let first = coerce(first, &ty, CastKind::Implicit)?;
    // A `CASE` would evaluate it twice, and nesting would double its size at each level.
    if first.volatility() == crate::Volatility::Volatile || first.walk().nth(MAX_COPIED_NODES).is_some() {
        let is_plain = test.kind == ExprKind::Compare(Comparison::Equal);
        let (args, common) = unify("NULLIF", if is_plain { test.args } else { vec![first, second] })?;
        return Ok(internal("nullif", args, common).cast(ty, CastKind::Explicit));
    }
    Ok(Expr::new(ExprKind::Case, vec![test, Expr::null(ty.clone()), first], ty))
}

fn extreme_call(name: &str, args: Vec<Expr>) -> Result<Expr> {
    let (args, ty) = unify(&name.to_ascii_uppercase(), args)?;
    if !ty.is_ordered() {
        return fail(
            SqlState::UNDEFINED_FUNCTION,
            format!("could not identify a comparison function for type {ty}"),
        );
    }
    Ok(internal(name, args, ty))
}

/// Takes each later argument where it beats the best so far, or where that is NULL.
fn extreme(call: &Call, beats: Comparison) -> Result<ArrayRef> {
    let mut best = call.column(0);
    for next in &call.args[1..] {
        let wins = column::true_rows(&eval::compare(
            beats,
            [next, &Operand::column(best.clone())],
            [call.result; 2],
            call.rows,
        ));
        let wins = best.nulls().map_or_else(|| wins.clone(), |nulls| &wins | &!nulls.inner());
        let rows = damson_types::simd::generate(call.rows, |row| {
            (if wins.value(row) { call.rows + next.position(row) } else { row }) as u32
        });
        best = column::take(&column::concat(call.result, &[best, next.values.clone()]), &rows);
    }
    Ok(best)
}

/// Hash partitions are stored by it, so it never changes. It is mixed again to be independent of a row's segment.
fn hash_rows(call: &Call) -> Result<ArrayRef> {
    let mut hashes = vec![0i64; call.rows];
    for (arg, ty) in call.arg_types.iter().enumerate() {
        for (hash, next) in hashes.iter_mut().zip(hash::column(&call.column(arg), ty)) {
            *hash = hash.wrapping_mul(31).wrapping_add(next as i64);
        }
    }
    let mixed = hash::column(&builder::integer_column(hashes, call.result.layout(), None), &Type::Int8);
    Ok(builder::integer_column(
        mixed.into_iter().map(|hash| (hash >> 1) as i64).collect(),
        call.result.layout(),
        None,
    ))
}

/// The segment that each row's key has in a cluster with a given number of them.
fn segments(call: &Call) -> Result<ArrayRef> {
    let Some(Value::Int(count @ 1..=MAX_SEGMENTS)) = call.constant(0) else {
        return bad_argument(format!("the number of segments must be a constant from 1 to {MAX_SEGMENTS}"));
    };
    let (map, key) = (
        hash::bucket_map(count as u16),
        (1..call.args.len()).map(|arg| call.column(arg)).collect::<Vec<_>>(),
    );
    let buckets = hash::buckets(key.iter().zip(&call.arg_types[1..]), call.rows);
    let segments = buckets.into_iter().map(|bucket| map[usize::from(bucket)].0.into()).collect();
    Ok(builder::integer_column(segments, call.result.layout(), None))
}
