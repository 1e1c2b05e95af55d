//! `EXPLAIN (FORMAT JSON)`. It is made from the lines of the text form, so that the two always say the same.

use std::iter::Peekable;
use std::slice::Iter;

use damson_types::json::write_string;

/// Each name, and its value as JSON.
type Members = Vec<(String, String)>;

/// `times` are names and numbers of milliseconds.
pub fn document(lines: &[String], times: impl Iterator<Item = (String, String)>) -> String {
    let (memory, nodes): (Vec<String>, Vec<String>) =
        lines.iter().cloned().partition(|line| line.starts_with("  (slice"));
    let (mut lines, mut plans) = (nodes.iter().peekable(), vec![]);
    while let Some(top) = lines.next() {
        plans.push(vec![("Plan".to_owned(), node(top, &mut lines, 2))]);
    }
    if let Some(first) = plans.first_mut() {
        let slices: Vec<String> = memory.iter().map(|line| string(line.trim())).collect();
        first.extend((!slices.is_empty()).then(|| ("Slices".into(), enclosed("[]", slices, 2))));
        first.extend(times);
    }
    enclosed("[]", plans.into_iter().map(|members| object(members, 1)).collect(), 0)
}

/// Takes the lines that are indented below `line`.
fn node(line: &str, lines: &mut Peekable<Iter<String>>, depth: usize) -> String {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let (mut members, mut inputs) = (title(line.trim_start().trim_start_matches("->  ")), vec![]);
    while let Some(below) = lines.next_if(|below| indent(below) > indent(line)) {
        match below.trim_start() {
            input if input.starts_with("->  ") => {
                inputs.push(stacker::maybe_grow(64 << 10, 1 << 20, || node(below, lines, depth + 2)))
            }
            detail => {
                let (name, value) = detail.split_once(": ").unwrap_or((detail, ""));
                members.push((name.into(), string(value)));
            }
        }
    }
    members.extend((!inputs.is_empty()).then(|| ("Plans".into(), enclosed("[]", inputs, depth + 1))));
    object(members, depth)
}

/// Takes apart a title such as `Seq Scan on t  (rows=5) (actual time=0.1 rows=4)`, from its end.
fn title(mut title: &str) -> Members {
    let mut note = |opening: &str| {
        let (rest, note) = title.strip_suffix(')')?.rsplit_once(opening)?;
        note.bytes().all(|byte| b"0123456789.;:= emgnorstw".contains(&byte)).then(|| {
            title = rest;
            note
        })
    };
    let (skipped, actual) = (note(" (never executed"), note(" (actual time="));
    let (rows, slice) = (note("  (rows="), note("  (slice"));
    let (time, actual_rows) = actual.and_then(|actual| actual.split_once(" rows=")).unzip();
    let (slice, segments) =
        slice.map(|slice| slice.split_once("; segments: ").unwrap_or((slice, "1"))).unzip();
    let (kind, relation) =
        title.split_once(" on ").map_or((title, None), |(kind, relation)| (kind, Some(relation)));
    let (kind, index) = kind.split_once(" using ").map_or((kind, None), |(kind, index)| (kind, Some(index)));
    let texts = [("Node Type", Some(kind)), ("Relation Name", relation), ("Index Name", index)];
    let numbers = [
        ("Slice", slice),
        ("Segments", segments),
        ("Plan Rows", rows),
        ("Actual Total Time", time),
        ("Actual Rows", actual_rows),
        ("Actual Loops", actual.map(|_| "1").or(skipped.map(|_| "0"))),
    ];
    let texts = texts.into_iter().filter_map(|(name, text)| Some((name.into(), string(text?))));
    texts
        .chain(numbers.into_iter().filter_map(|(name, number)| Some((name.into(), number?.into()))))
        .collect()
}

fn string(text: &str) -> String {
    let mut out = String::new();
    write_string(text, &mut out);
    out
}

fn object(members: Members, depth: usize) -> String {
    enclosed(
        "{}",
        members.into_iter().map(|(name, value)| format!("{}: {value}", string(&name))).collect(),
        depth,
    )
}

fn enclosed(brackets: &str, items: Vec<String>, depth: usize) -> String {
    let (margin, (open, close)) = ("  ".repeat(depth), brackets.split_at(1));
    format!("{open}\n{margin}  {}\n{margin}{close}", items.join(&format!(",\n{margin}  ")))
}
