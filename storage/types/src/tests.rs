//! Properties of every type's forms, and pins on those that are stored.

use arrow_array::cast::AsArray;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::calendar::{self, Civil, DAY};
use crate::numeric::{self, Arithmetic};
use crate::text::{self, Context};
use crate::views::Views;
use crate::{
    ColumnFormatter, Interval, Numeric, RecordField, Type, Value, Zone, binary, column, hash, json, key,
    list, rows,
};

fn named(name: &str) -> Type {
    Type::named(name, &[]).unwrap()
}

fn read(text: &str, ty: &Type) -> Value {
    text::parse(text, ty, &Context::default()).unwrap()
}

fn numerics() -> impl Strategy<Value = Numeric> {
    let short = (-2000..2000i128, 0..4i16).prop_map(|(digits, scale)| Numeric::from_scaled(digits, scale));
    let written =
        "-?[0-9]{1,25}(\\.[0-9]{0,25})?|-?Infinity|NaN".prop_map(|text| Numeric::parse(&text).unwrap());
    prop_oneof![short, written]
}

/// With the values at which a quotient's scale changes, and the divisors that give ties.
fn short_digits() -> impl Strategy<Value = i64> {
    prop_oneof![
        (any::<i64>(), 23..64u32).prop_map(|(bits, fewer)| bits >> fewer),
        (0..13u32, -1..2i64).prop_map(|(power, step)| 10i64.pow(power) + step),
        (0..40u32).prop_map(|power| -1 << power),
    ]
}

fn documents() -> impl Strategy<Value = String> {
    let scalar = r#"null|true|false|-?[1-9](\.[05]0?)?|"(a|b|é|\\n|\\"|\\\\|\]|a long string){0,3}""#
        .prop_map(String::from);
    scalar.prop_recursive(3, 12, 3, |inner| {
        let members = prop::collection::vec(
            ("[ab]{0,2}", inner.clone()).prop_map(|(name, value)| format!("\"{name}\" :{value}")),
            0..3,
        );
        let elements =
            prop::collection::vec(inner, 0..3).prop_map(|elements| format!("[{} ]", elements.join(",")));
        prop_oneof![elements, members.prop_map(|members| format!("{{{}}}", members.join(",\n")))]
    })
}

fn values(ty: &Type) -> BoxedStrategy<Value> {
    let own = ty.clone();
    let present = match ty {
        Type::Bool => any::<bool>().prop_map(Value::Bool).boxed(),
        Type::Date => prop_oneof![calendar::DATES, -20_000..20_000i64].prop_map(Value::Int).boxed(),
        Type::Time(_) => (0..=DAY).prop_map(Value::Int).boxed(),
        Type::Timestamp(_) | Type::TimestampTz(_) => {
            prop_oneof![-2_000_000 * DAY..i64::MAX / 2, -DAY << 15..DAY << 15].prop_map(Value::Int).boxed()
        }
        Type::TimeTz(_) => (0..=DAY, -57_599..57_600i64)
            .prop_map(|(time, seconds)| Value::Int(crate::zoned_time::pack(time, seconds * calendar::SECOND)))
            .boxed(),
        Type::Inet => {
            (prop::collection::vec(prop::sample::select(&[0, 0, 0, 1, 255][..]), 16), any::<bool>(), 0..=32u8)
                .prop_map(|(octets, long, prefix)| {
                    let (length, prefix) = if long { (16, 4 * prefix) } else { (4, prefix) };
                    Value::Bytes(crate::Network::of_octets(&octets[..length], prefix).unwrap().encode())
                })
                .boxed()
        }
        Type::Range(_) => prop::array::uniform2((values(ty.subtype().unwrap()), any::<bool>()))
            .prop_map(move |bounds| {
                crate::range::Range::encode(
                    crate::range::Range::of_bounds(bounds, own.subtype().unwrap()).unwrap_or(None),
                )
            })
            .boxed(),
        Type::Float4 => any::<f32>().prop_map(|float| Value::Float(float.into())).boxed(),
        Type::Float8 => any::<f64>().prop_map(Value::Float).boxed(),
        Type::Numeric(_) => numerics()
            .prop_map(move |number| text::fit_numeric(number, &own).map_or(Value::Null, Value::Numeric))
            .boxed(),
        Type::Interval => (any::<i32>(), -40..40, i64::MIN + 1..)
            .prop_map(|(months, days, micros)| Value::Interval(Interval { months, days, micros }))
            .boxed(),
        Type::Text | Type::Char(_) => {
            "[ab é,\"\\\\{(\u{1}]{0,16}|NULL".prop_map(move |text| read(&text, &own)).boxed()
        }
        Type::Jsonb => documents().prop_map(move |text| read(&text, &own)).boxed(),
        Type::Bytea => prop::collection::vec(0..3u8, 0..16).prop_map(Value::Bytes).boxed(),
        Type::Uuid => any::<[u8; 16]>().prop_map(|bytes| Value::Bytes(bytes.into())).boxed(),
        Type::Array(element) => prop::collection::vec(values(element), 0..4).prop_map(Value::List).boxed(),
        Type::Record(fields) => {
            fields.iter().map(|field| values(&field.ty)).collect::<Vec<_>>().prop_map(Value::List).boxed()
        }
        _ => text::number::integer_range(ty).prop_map(Value::Int).boxed(),
    };
    prop_oneof![1 => Just(Value::Null), 6 => present].boxed()
}

fn types() -> Vec<Type> {
    let names = "bool int2 int4 int8 oid float4 float8 numeric text bpchar bytea uuid date time timestamp timestamptz timetz inet numrange tstzrange _daterange interval jsonb _text _numeric";
    let field = |name| RecordField { name: "f".into(), ty: named(name) };
    let modified = [("numeric", &[6, 2][..]), ("numeric", &[30, 5]), ("bpchar", &[16])]
        .map(|(name, modifiers)| Type::named(name, modifiers).unwrap());
    names
        .split(' ')
        .map(named)
        .chain(modified)
        .chain([Type::Record(["text", "_int4"].map(field).into())])
        .collect()
}

fn columns() -> impl Strategy<Value = (Type, Vec<Value>)> {
    prop::sample::select(types())
        .prop_flat_map(|ty| (Just(ty.clone()), prop::collection::vec(values(&ty), 1..6)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn values_survive_columns_text_and_binary((ty, values) in columns()) {
        let context = Context { zone: Zone::named("America/St_Johns")?, now: 0 };
        let column = rows::column(&ty, &values);
        let formatter = ColumnFormatter::new(&column, &ty, &context);
        for (row, value) in values.iter().enumerate() {
            prop_assert_eq!(&rows::get(&column, &ty, row), value);
            if !formatter.is_null(row) {
                let (mut written, mut sent) = (Vec::new(), Vec::new());
                formatter.write_text(row, &mut written);
                formatter.write_binary(row, &mut sent);
                prop_assert_eq!(&text::parse(text::utf8(&written)?, &ty, &context)?, value);
                prop_assert_eq!(&binary::read(&sent, &ty)?, value);
            }
        }
    }

    #[test]
    fn keys_and_hashes_agree_with_comparison((ty, values) in columns()) {
        let column = rows::column(&ty, &values);
        let (keys, buckets) = (key::comparable(&column, &ty), hash::buckets([(&column, &ty)], values.len()));
        let order = |a, b| match (column::integers(&keys), keys.as_boolean_opt()) {
            (Some(integers), _) => i64::cmp(&integers[a], &integers[b]),
            (_, Some(truths)) => truths.value(a).cmp(&truths.value(b)),
            _ => Views::of(&keys).bytes(a).cmp(Views::of(&keys).bytes(b)),
        };
        for (a, value) in values.iter().enumerate() {
            prop_assert_eq!(buckets[a], hash::bucket([(value, &ty)]));
            for (b, other) in values.iter().enumerate().filter(|(_, other)| !value.is_null() && !other.is_null()) {
                prop_assert_eq!(order(a, b), key::compare(value, other, &ty));
            }
        }
    }

    #[test]
    fn a_numeric_keeps_its_key_and_hash_at_any_scale(number in numerics(), more in 1..30) {
        let ty = Type::Numeric(None);
        let [short, long] = [number.clone(), number.rounded(number.scale() + more, numeric::Rounding::Up)].map(Value::Numeric);
        prop_assert_eq!(key::bytes(&short, &ty), key::bytes(&long, &ty));
        prop_assert_eq!(hash::bucket([(&short, &ty)]), hash::bucket([(&long, &ty)]));
    }

    #[test]
    fn short_division_rounds_as_general_division(pairs in prop::collection::vec([short_digits(), short_digits()], 1..4), scales in (0..9i8, 0..9i8)) {
        let (left, right): (Vec<i64>, Vec<i64>) = pairs.iter().map(|&[top, bottom]| (top, if bottom == 0 { 1 << 20 } else { bottom })).unzip();
        let (left, right) = (column::decimal64(left, scales.0, None), column::decimal64(right, scales.1, None));
        let quotients = numeric::divide_columns(&left, &right, pairs.len(), None);
        for row in 0..pairs.len() {
            let expected = numeric::get(&left, row).apply(Arithmetic::Divide, &numeric::get(&right, row))?;
            prop_assert!(quotients.as_ref().is_none_or(|quotients| numeric::get(quotients, row) == expected));
        }
    }

    #[test]
    fn narrow_division_matches_general_division(pairs in prop::collection::vec((any::<i64>(), 0..63u32, any::<i64>(), 0..63u32), 2..5), scales in (0..8i8, 0..8i8)) {
        let (left, right): (Vec<i64>, Vec<i64>) = pairs.iter().map(|(a, less_a, b, less_b)| (a >> less_a, (b >> less_b) | 1i64)).unzip();
        let (left, right) = (column::decimal64(left, scales.0, None), column::decimal64(right, scales.1, None));
        let quotients = numeric::divide_columns(&left, &right, pairs.len(), None);
        for row in 0..pairs.len() {
            let (top, bottom) = (numeric::get(&left, row), numeric::get(&right, row));
            let expected = top.divide(&bottom, numeric::quotient_scale(&top, &bottom), numeric::Rounding::Nearest)?;
            prop_assert_eq!(&top.apply(Arithmetic::Divide, &bottom)?, &expected);
            prop_assert!(quotients.as_ref().is_none_or(|quotients| numeric::get(quotients, row) == expected));
        }
    }

    #[test]
    fn floats_round_to_fifteen_digits(float in prop_oneof![any::<f64>(), -1e6..1e6, (0..1i64 << 52).prop_map(|digits| digits as f64 / 8.0)]) {
        prop_assert_eq!(Numeric::from_f64(float), Numeric::parse(&format!("{float:.14e}"))?.trimmed());
    }

    #[test]
    fn jsonb_keeps_a_document(document in documents()) {
        let mut normal = String::new();
        json::normalize(&document, &mut normal)?;
        prop_assert_eq!(serde_json::from_str::<serde_json::Value>(&normal)?, serde_json::from_str::<serde_json::Value>(&document)?);
    }

    #[test]
    fn no_input_panics(words in "([0-9]{1,11}|[-+:./ ,{}()\"\\\\]|T|P|e|é|jan|day|y|pm|bc|utc|J){0,9}", bytes in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..24)) {
        for ty in types() {
            for value in [text::parse(&words, &ty, &Context::default()), binary::read(&bytes, &ty)].into_iter().flatten() {
                text::format(&value, &ty, &Context::default());
            }
        }
    }
}

#[test]
fn the_calendar_agrees_with_a_library() {
    let epoch = jiff::civil::date(2000, 1, 1);
    for days in (-2_400_000..2_900_000).step_by(173).chain(-800..800) {
        let (ours, theirs) =
            (Civil::of(days), epoch + jiff::SignedDuration::from_hours(24 * i64::from(days)));
        assert_eq!(
            (ours.year as i16, ours.month as i8, ours.day as i8),
            (theirs.year(), theirs.month(), theirs.day())
        );
        assert_eq!(
            (ours.days(), calendar::iso_week(days.into()).1 as i8),
            (days.into(), theirs.iso_week_date().week())
        );
    }
}

fn bucket(name: &str, text: &str) -> u16 {
    hash::bucket([(&read(text, &named(name)), &named(name))])
}

#[test]
fn equal_values_of_different_types_share_a_bucket() {
    let equal = [
        ("int2", "42", "int8", "42"),
        ("int4", "-7", "numeric", "-7.000"),
        ("int4", "3", "float8", "3"),
        ("float4", "0.5", "float8", "0.5"),
        ("float8", "-0", "float8", "0"),
        ("date", "2024-02-29", "timestamp", "2024-02-29 00:00"),
        ("bpchar", "ab  ", "text", "ab"),
        ("interval", "1 mon", "interval", "720 hours"),
        ("jsonb", "[1.0]", "jsonb", "[1.00]"),
    ];
    for (left_type, left, right_type, right) in equal {
        assert_eq!(bucket(left_type, left), bucket(right_type, right), "{left} and {right}");
    }
}

#[test]
fn the_hash_is_pinned() {
    let samples = [
        ("int4", "0"),
        ("int8", "-5000000000"),
        ("numeric", "1.25"),
        ("numeric", "1e40"),
        ("float8", "0.1"),
        ("text", ""),
        ("text", "plum"),
        ("text", "a damson is a small plum"),
        ("date", "2024-02-29"),
        ("interval", "1 day"),
        ("_int4", "{1,NULL}"),
        ("jsonb", r#"{"a": 1}"#),
    ];
    assert_eq!(
        samples.map(|(name, text)| bucket(name, text)),
        [3618, 3694, 1699, 3403, 3970, 2391, 2548, 595, 255, 3035, 3215, 1643]
    );
    assert_eq!(hash::bucket([(&Value::Int(1), &Type::Int4), (&Value::Null, &Type::Text)]), 3501);
}

#[test]
fn regular_keys_spread_evenly() {
    let keys: Vec<Value> = (0..40_000).map(|number| Value::Int(number << 12)).collect();
    let names: Vec<Value> = (0..40_000).map(|number| Value::Text(format!("Customer#{number:09}"))).collect();
    for (ty, values) in [(Type::Int8, keys), (Type::Text, names)] {
        let mut shares = [0; 8];
        hash::buckets([(&rows::column(&ty, &values), &ty)], values.len())
            .into_iter()
            .for_each(|bucket| shares[usize::from(bucket) % 8] += 1);
        assert!(shares.iter().all(|share| (4700..5300).contains(share)), "{shares:?}");
    }
}

#[test]
fn growth_is_even_and_moves_buckets_only_to_new_segments() {
    for count in (1..40).chain([100, 1023]) {
        let (before, after) = (hash::bucket_map(count), hash::bucket_map(count + 1));
        assert!(before.iter().zip(&after).all(|(old, new)| old == new || new.0 == count));
        let mut shares = vec![0; usize::from(count) + 1];
        after.iter().for_each(|segment| shares[usize::from(segment.0)] += 1);
        assert!(shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1, "{count}");
    }
}

#[test]
fn the_bucket_map_is_pinned() {
    let runs: Vec<_> = hash::bucket_map(3).chunk_by(|a, b| a == b).map(|run| (run[0].0, run.len())).collect();
    assert_eq!(runs, [(0, 1366), (2, 682), (1, 1365), (2, 683)]);
}

#[test]
fn stored_forms_are_pinned() {
    let number = read("-1.50", &Type::Numeric(None));
    let mut stored = Vec::new();
    list::encode(
        &[Value::Null, Value::Int(1), Value::List(vec![Value::Text("a".into())]), number.clone()],
        &mut stored,
    );
    assert_eq!(hex::encode(stored), ["00", "0301000000", "0a03080161", "070402006aff"].concat());
    assert_eq!(
        hex::encode(key::bytes(&number, &Type::Numeric(None))),
        format!("3fffff{:016x}ff", !1_500_000_000_000_000_000u64)
    );
}

#[test]
fn types_survive_their_oids_and_modifiers() {
    for ty in types().into_iter().filter(|ty| !matches!(ty, Type::Record(_))).chain([Type::named(
        "numeric",
        &[5, -2],
    )
    .unwrap()])
    {
        assert_eq!(Type::from_oid(ty.oid()).unwrap().with_typmod(ty.typmod()), ty);
    }
}

#[test]
fn binary_arrays_start_at_one() {
    let array = |first: u32| [1, 0, 23, 1, first, 4, 7].map(u32::to_be_bytes).concat();
    assert_eq!(binary::read(&array(1), &named("_int4")).unwrap(), Value::List(vec![Value::Int(7)]));
    assert_eq!(
        binary::read(&array(0), &named("_int4")).unwrap_err().state,
        crate::SqlState::FEATURE_NOT_SUPPORTED
    );
}

#[test]
fn stored_keys_of_nested_arrays_never_change() {
    let ty = named("_bool");
    assert_eq!(key::bytes(&read("{{t},{f}}", &ty), &ty), [1, 1, 1, 0, 1, 1, 0, 0, 0]);
}
