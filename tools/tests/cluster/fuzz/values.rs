//! Values in their text and binary forms, alone and through `COPY`, and as the arguments of every function.

use bytes::BytesMut;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

use super::{Fuzzer, words};

/// Types, each with ordinary and extreme values that bars separate.
const SAMPLES: [(&str, &str); 30] = [
    ("boolean", "true|off"),
    ("smallint", "1|0|-1|32767|-32768"),
    ("integer", "1|2|0|-1|64|1000|2147483647|-2147483648"),
    ("bigint", "1|0|-1|9223372036854775807|-9223372036854775808"),
    ("real", "1.5|-0|NaN|-Infinity|3.4e38"),
    ("double precision", "0.5|2|0|-1|NaN|Infinity|1.7e308|5e-324"),
    ("numeric", "1.50|0|-2|NaN|-Infinity|1e300|1e-300|99999999999999999999999999999999999999"),
    ("numeric(18,4)", "1.5|0|-99999999999999.9999"),
    (
        "text",
        "a|é語||%_\\|(a*)*\\1$|UTC|day|FMS999G9D9EEEE|YYYY-MM-DD HH24:MI:SS.US TZH|%2$-*s|$.a[*] ? (@ > 1)|hex",
    ),
    ("character", "a|é"),
    ("bytea", "\\x|\\x00ff|a\\001\\\\"),
    ("uuid", "{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"),
    ("date", "2024-02-29|January 8, 1999|J2451187|4713-01-01 BC|5874897-12-31|infinity"),
    ("time without time zone", "04:05:06.789 PM|24:00|000000"),
    (
        "timestamp without time zone",
        "2024-02-29T04:05:06.7|294276-12-31 23:59:59.999999|4713-01-01 BC|-infinity",
    ),
    (
        "timestamp with time zone",
        "2024-03-10 02:30 America/New_York|294276-12-31 23:59:59+00|19990108 040506-08:30|infinity",
    ),
    (
        "interval",
        "1 year 2.5 days ago|0|P1Y2M3DT4H5M6S|-1-2 +3 -4:05:06|178956970 years|-2147483648 days|2562047788 hours|1 us",
    ),
    ("json", "{\"a\": [1, -2.5e3, null], \"a\": \"\\ud83d\\ude00\"}|[]|\"\"|1e400"),
    ("jsonb", "{\"a\": [1, {\"b\": true}], \"\\u00e9\": \"\\n\"}|[[], 1]|null|1e400"),
    ("integer[]", "{1,NULL,2147483647}|{}|{{1,2},{3,4}}|[1:2]={0,-1}"),
    ("text[]", "{a,\"b\\\"\",NULL}|{}|{{a,0},{c,-1}}|{a,-2147483648}"),
    ("numeric[]", "{1.5,NaN}|{{1},{2}}"),
    ("double precision[]", "{0.5,NULL,1}|{}"),
    ("oid", "1259|0|4294967295"),
    ("time with time zone", "04:05:06.789-08:30|24:00-15:59|00:00+15:59"),
    ("inet", "192.168.1.5/24|0.0.0.0/0|255.255.255.255|::ffff:1.2.3.4|ffff::/1"),
    ("cidr", "10.1/16|::/0"),
    ("int4range", "[1,5]|empty|(,)|[-2147483648,2147483647)"),
    ("numrange", "(1.5,NaN]|[-Infinity,)"),
    ("daterange", "(2024-02-29,infinity]|[4713-01-01 BC,5874897-12-31)"),
];

const SPARES: [&str; 16] = [
    "0",
    "9",
    "60",
    "2147483648",
    "9223372036854775807",
    "99999999999999999999",
    "-",
    ".",
    ":",
    "e",
    "é",
    "\\",
    "\"",
    "{",
    " ",
    "BC",
];

/// Bytes that are sent as they are.
#[derive(Debug)]
struct Sent(Vec<u8>, Format);

impl ToSql for Sent {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.1
    }

    to_sql_checked!();
}

impl Fuzzer {
    fn sample(&mut self, values: &'static str) -> &'static str {
        self.choose::<&str>(&values.split('|').collect::<Vec<_>>())
    }
}

#[test]
fn damaged_values_are_refused_or_can_be_stored_and_printed() {
    let mut fuzzer = Fuzzer::start();
    for (ty, values) in SAMPLES {
        fuzzer.session.query(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (value {ty})"));
        fuzzer.session.query("SET TIME ZONE 'America/St_Johns'");
        let sql = format!("SELECT $1::{ty}::text, ARRAY[$1::{ty}]::text, to_jsonb($1::{ty})::text");
        let [print, store] = [&sql, "INSERT INTO t VALUES ($1)"]
            .map(|sql| fuzzer.session.wait(fuzzer.session.client.prepare(sql)).unwrap());
        for text in values.split('|') {
            // After the header, the count of columns and the length, and before the trailer.
            let copied =
                fuzzer.session.copy_out(&format!("COPY (SELECT '{text}'::{ty}) TO STDOUT (FORMAT binary)"));
            for attempt in 0..4 * fuzzer.rounds {
                let sent = match attempt % 2 {
                    0 => Sent(fuzzer.damage(&words(text), &SPARES).concat().into(), Format::Text),
                    _ => Sent(fuzzer.damage_bytes(&copied[25..copied.len() - 2]), Format::Binary),
                };
                for statement in [&print, &store].into_iter().take(if attempt % 16 < 2 { 2 } else { 1 }) {
                    let outcome = fuzzer.session.wait(fuzzer.session.client.query(statement, &[&sent]));
                    fuzzer.judge(outcome, &format!("{ty} in {:?}: {}", sent.1, sent.0.escape_ascii()));
                }
            }
        }
        fuzzer.run("SELECT value::text, count(*) FROM t GROUP BY 1");
    }
    fuzzer.finish();
}

#[test]
fn damaged_copy_data_loads_or_is_refused() {
    let mut fuzzer = Fuzzer::start();
    for _ in 0..4 * fuzzer.rounds {
        let columns = [(); 3].map(|()| *fuzzer.choose(&SAMPLES));
        let [a, b, c] = columns.map(|(ty, _)| ty);
        fuzzer.session.query(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (a {a}, b {b}, c {c}); INSERT INTO t DEFAULT VALUES"
        ));
        for _ in 0..4 {
            let row = columns.map(|(_, values)| fuzzer.sample(values)).join("', '");
            fuzzer.session.query(&format!("INSERT INTO t VALUES ('{row}')"));
        }
        let formats =
            ["text", "csv, HEADER", "csv, ESCAPE '\\', NULL 'a'", "text, ENCODING 'LATIN1'", "binary"];
        let copies = formats.map(|format| {
            let written = format.replace("LATIN1", "UTF8");
            (format, fuzzer.session.copy_out(&format!("COPY t TO STDOUT (FORMAT {written})")))
        });
        for _ in 0..25 {
            let (format, data) = fuzzer.choose(&copies);
            let (damaged, rejects) =
                (fuzzer.damage_bytes(data), *fuzzer.choose(&["", "LOG ERRORS SEGMENT REJECT LIMIT 9"]));
            let sql = format!("COPY t FROM STDIN (FORMAT {format}) {rejects}");
            let outcome = fuzzer.session.copy_in(&sql, &damaged);
            fuzzer.judge(outcome, &format!("{sql} of {a}, {b}, {c}: {}", damaged.escape_ascii()));
        }
        fuzzer.run("SELECT * FROM t");
    }
    fuzzer.finish();
}

#[test]
fn functions_survive_extreme_arguments() {
    let mut fuzzer = Fuzzer::start();
    // Those that are left out act on the session or the cluster.
    let signatures = fuzzer.session.try_query(
        "SELECT proname, pg_get_function_identity_arguments(oid) FROM pg_proc
         WHERE pronargs > 0 AND proname !~ '^(pg_|gp_|damson_|set|lo_)' AND pronamespace = 11 ORDER BY 1, 2",
    );
    let signatures = signatures.unwrap().rows;
    let operators = [
        "+",
        "-",
        "*",
        "/",
        "%",
        "^",
        "||",
        "<",
        "=",
        "->",
        "#>",
        "#-",
        "@>",
        "<<",
        "~",
        "LIKE",
        "AT TIME ZONE",
    ];
    for _ in 0..300 * fuzzer.rounds {
        let [name, types] = &fuzzer.choose(&signatures)[..] else { unreachable!() };
        let (operator, cast) = (*fuzzer.choose(&operators), fuzzer.choose(&SAMPLES).0);
        let arguments: Vec<String> = types.split(", ").map(|ty| argument(&mut fuzzer, ty)).collect();
        let names: Vec<String> = (0..arguments.len()).map(|at| format!("a{at}")).collect();
        let apply = |operands: &[String]| {
            let (first, last) = (&operands[0], &operands[operands.len() - 1]);
            [
                format!("\"{name}\"({})", operands.join(", ")),
                format!("{first} {operator} {last}"),
                format!("{first}::{cast}"),
            ]
        };
        // Constants and columns have kernels of their own.
        let (row, kind) = (arguments.join(", "), *fuzzer.choose(&[0, 0, 0, 1, 2]));
        fuzzer.run(&format!("SELECT length(({})::text) LIMIT 9", apply(&arguments)[kind]));
        let rows = format!("(VALUES ({row}), ({row})) v ({})", names.join(", "));
        fuzzer.run(&format!("SELECT length(({})::text) FROM {rows} LIMIT 9", apply(&names)[kind]));
    }
    fuzzer.finish();
}

/// For a type that has no samples, such as `anyelement`, a value of any type.
fn argument(fuzzer: &mut Fuzzer, wanted: &str) -> String {
    let fits = |ty: &str| {
        ty.starts_with(wanted) && !ty.ends_with("[]")
            || ty == wanted
            || (wanted.ends_with("array") && ty.ends_with("[]"))
    };
    let fitting: Vec<_> = SAMPLES.into_iter().filter(|(ty, _)| fits(ty)).collect();
    let (ty, values) = *fuzzer.choose(if fitting.is_empty() { &SAMPLES } else { &fitting[..] });
    format!("'{}'::{ty}", fuzzer.sample(values))
}
