//! Checks that hold for every function. The SQL cases compare their answers with PostgreSQL's.

use std::collections::HashSet;

use damson_types::ids::ColumnId;
use damson_types::text::{self, Context};
use damson_types::{ArrayRef, Result, Type, Value, column, rows};

use crate::aggregate::{AggregateCall, Groups};
use crate::eval::{self, Operand};
use crate::function::Call;
use crate::resolve::{self, Accepts, FunctionKind, Signature};
use crate::{CastKind, Expr, ExprKind, Settings, Volatility, cast};

/// Ordinary values first, then those at the edges.
fn samples(ty: &Type) -> Vec<Value> {
    let texts = match ty {
        Type::Bool => "t|f",
        Type::Int2 => "3|-2|0|32767|-32768",
        Type::Int4 => "2|1|0|-3|14|-2147483648",
        Type::Int8 => "3|-2|0|9223372036854775807|-9223372036854775808",
        Type::Float4 | Type::Float8 => "2.5|0.125|-1|0|1e30|NaN|-Infinity",
        Type::Numeric(_) => "2.50|0.12|-1.00|0|1e40|1e-30|NaN|-Infinity",
        Type::Date => "2024-01-31|1999-03-01|4714-11-24 BC|5874897-12-31|infinity",
        Type::Time(_) => "10:11:12.5|00:00|24:00",
        Type::TimeTz(_) => "10:11:12.5+02|00:00-15:59|24:00+15:59",
        Type::Range(_) => "[1,5)|(2,9]|empty|(,)|[2024-01-01,2024-02-01]|(2024-01-15,)",
        Type::Inet | Type::Cidr => "10.1.2.3|10.1.0.0/16|255.255.255.255|::/0|2001:db8::1/64",
        Type::Timestamp(_) | Type::TimestampTz(_) => {
            "2024-03-31 01:30|1999-12-31|4713-01-01 BC|294276-12-30|-infinity"
        }
        Type::Interval => "1 mon 2 days 03:00|-90 min|0|178956970 years|-2147483648 days",
        Type::Json | Type::Jsonb => r#"{"a": [1, null], "year": "é"}|[1, "a"]|"a"|null|{}"#,
        Type::Array(_) => "{1,2}|{0,NULL}|{}|{{1,2},{3,4}}",
        _ => "year|a long string, with a comma|,|é, żółw and a longer tail||UTC|$.a[*]|(a)|99D9|YYYY-MM|%s",
    };
    texts
        .split('|')
        .filter_map(|sample| text::parse(sample, ty, &Context::default()).ok())
        .chain([Value::Null])
        .collect()
}

fn settings() -> Settings {
    Settings { time_zone: "Europe/London".into(), ..Settings::default() }
}

fn argument_types(signature: &Signature) -> Vec<Type> {
    let concrete = |accepts: &Accepts| match accepts {
        Accepts::Type(ty) => ty.clone(),
        Accepts::Array | Accepts::CompatibleArray => Type::array_of(Type::Int4),
        _ => Type::Int4,
    };
    signature.parameters.iter().map(|parameter| concrete(&parameter.accepts)).collect()
}

fn columns(types: &[Type]) -> Vec<Expr> {
    (0..).zip(types).map(|(id, ty)| Expr::column(ColumnId(id), ty.clone())).collect()
}

/// Rows of samples, which stride through each argument's samples at a different rate.
fn sample_rows(types: &[Type]) -> Vec<Vec<Value>> {
    let all: Vec<Vec<Value>> = types.iter().map(samples).collect();
    let row = |number: usize| {
        (0..)
            .zip(&all)
            .map(|(arg, values)| values[(number + arg * (number / 5)) % values.len()].clone())
            .collect()
    };
    (0..if types.len() > 1 { 45 } else { 13 }).map(row).collect()
}

/// A kernel must give the same answers whichever of its paths the shape of a batch leads it to.
fn check_paths(
    name: &str,
    types: &[Type],
    result: &Type,
    apply: &dyn Fn(&[Operand], usize) -> Result<ArrayRef>,
) {
    let one = |value: &Value, ty: &Type| rows::column(ty, std::slice::from_ref(value));
    let mut answered = Vec::new();
    for row in sample_rows(types) {
        let answer = |constant: &dyn Fn(usize) -> bool| {
            let args = row
                .iter()
                .zip(types)
                .enumerate()
                .map(|(arg, (value, ty))| Operand { values: one(value, ty), constant: constant(arg) });
            apply(&args.collect::<Vec<_>>(), 1)
                .map(|column| rows::get(&column, result, 0))
                .map_err(|error| error.state)
        };
        let general = answer(&|_| false);
        for fixed in 0..types.len() {
            assert_eq!(answer(&|arg| arg == fixed), general, "{name}{row:?} with argument {fixed} constant");
        }
        answered.extend(general.map(|value| (row, value)));
    }
    let column = |(arg, ty)| {
        Operand::column(rows::column(
            ty,
            &answered.iter().map(|(row, _)| Value::clone(&row[arg])).collect::<Vec<_>>(),
        ))
    };
    let together =
        apply(&(0..types.len()).zip(types).map(column).collect::<Vec<_>>(), answered.len()).unwrap();
    for (position, (row, expected)) in answered.iter().enumerate() {
        assert_eq!(&rows::get(&together, result, position), expected, "{name}{row:?} in a batch");
    }
}

#[test]
fn functions_agree_on_constants_rows_and_batches() {
    let mut checked = 0;
    for (name, _, signature) in resolve::built_in().filter(|(_, kind, _)| *kind == FunctionKind::Scalar) {
        let mut types = argument_types(signature);
        if name.starts_with("_pg_truetyp") {
            continue;
        }
        if name.ends_with("populate_record") {
            types[0] = Type::Record(vec![damson_types::RecordField { name: "a".into(), ty: Type::Text }]);
        }
        let call = resolve::function(name, columns(&types)).unwrap_or_else(|error| panic!("{name}: {error}"));
        let ExprKind::Call(function) = call.kind else { continue };
        if function.volatility() != Volatility::Volatile && name != "damson_segment" {
            let (arg_types, settings) =
                (&call.args.iter().map(|arg| arg.ty.clone()).collect::<Vec<_>>(), &settings());
            check_paths(name, arg_types, &call.ty, &|args, rows| {
                function.apply(&Call { args, arg_types, result: &call.ty, rows, settings })
            });
            checked += 1;
        }
    }
    assert!(checked > 400, "only {checked} functions were checked");
}

#[test]
fn casts_agree_on_rows_and_batches() {
    let modified = [
        ("numeric", &[5, 1][..]),
        ("numeric", &[30, 2]),
        ("varchar", &[3]),
        ("bpchar", &[4]),
        ("timestamp", &[0]),
        ("_text", &[]),
    ];
    let types: Vec<Type> =
        Type::all().chain(modified.map(|(name, modifiers)| Type::named(name, modifiers).unwrap())).collect();
    for (from, to) in types.iter().flat_map(|from| types.iter().map(move |to| (from, to))) {
        if resolve::can_cast(from, to, CastKind::Explicit) {
            check_paths(&format!("{from} to {to}"), std::slice::from_ref(from), to, &|args, _| {
                cast::apply(&args[0].values, from, to, CastKind::Explicit, &settings())
            });
        }
    }
}

#[test]
fn no_overload_is_declared_twice() {
    let mut seen = HashSet::new();
    for (name, _, signature) in resolve::built_in() {
        let accepts: Vec<&Accepts> =
            signature.parameters.iter().map(|parameter| &parameter.accepts).collect();
        assert!(seen.insert(format!("{name}{accepts:?}")), "{name}{accepts:?}");
    }
}

fn accumulate(call: &AggregateCall, args: &[ArrayRef]) -> ArrayRef {
    let mut accumulator = call.accumulator(&settings()).unwrap();
    accumulator.update(args, Groups::One(args[0].len()), 1).unwrap();
    accumulator.finish(1).unwrap()
}

/// The aggregate of an `int8` column, worked out over `pieces` parts of it.
fn in_stages(name: &str, values: &[Value], pieces: usize) -> Value {
    let whole = resolve::aggregate(name, columns(&[Type::Int8])).unwrap();
    let finished = whole.decompose(&mut |part| {
        let partials = values
            .chunks(values.len().div_ceil(pieces))
            .map(|piece| accumulate(&part, &[rows::column(&Type::Int8, piece)]));
        let merger = part.combine(Expr::column(ColumnId(0), part.ty.clone())).unwrap();
        let merged = accumulate(&merger, &[column::concat(&part.ty, &partials.collect::<Vec<_>>())]);
        Expr::constant(rows::get(&merged, &part.ty, 0), part.ty)
    });
    eval::constant(&finished, &settings(), &[]).unwrap()
}

#[test]
fn aggregates_merge_to_the_same_answer() {
    let values: Vec<Value> = (0..3000)
        .map(|number| if number % 7 == 0 { Value::Null } else { Value::Int(number * number % 1009 - 300) })
        .collect();
    for name in ["count", "sum", "avg", "min", "bit_xor", "stddev", "var_pop", "approx_count_distinct"] {
        assert_eq!(in_stages(name, &values, 1), in_stages(name, &values, 40), "{name}");
    }
}

#[test]
fn approximate_counts_are_close() {
    for (count, slack) in [(1, 0), (256, 0), (300, 6), (20_000, 500), (200_000, 5000)] {
        let values: Vec<Value> = (0..count).chain(0..count / 2).map(Value::Int).collect();
        let Value::Int(estimate) = in_stages("approx_count_distinct", &values, 3) else {
            panic!("a count is an integer")
        };
        assert!((estimate - count).abs() <= slack, "{estimate} for {count}");
    }
}

#[test]
fn comparisons_leave_the_column_uncast() {
    let moment = Expr::constant(Value::Int(1), Type::Timestamp(None));
    let literal = Expr::constant(Value::Text("a ".into()), Type::Unknown);
    let cases = [
        (Type::Int2, resolve::number("7").unwrap(), true),
        (Type::Int2, resolve::number("70000").unwrap(), false),
        (Type::Int4, resolve::number("1.5").unwrap(), false),
        (Type::named("numeric", &[9, 2]).unwrap(), resolve::number("7").unwrap(), true),
        (Type::Date, moment, true),
        (Type::Char(Some(3)), literal.clone(), true),
        (Type::Varchar(Some(3)), literal, true),
    ];
    for (ty, other, stays) in cases {
        let test = resolve::operator("<", vec![Expr::column(ColumnId(0), ty.clone()), other]).unwrap();
        assert_eq!(test.args[0].as_column().is_some(), stays, "{ty}");
    }
}
