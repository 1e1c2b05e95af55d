//! `LIKE`, `SIMILAR TO` and regular expressions.

mod divide;
mod matcher;
mod shape;
mod translate;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use damson_types::{ColumnBuilder, Error, Result, SqlState, Type, Value, list};

use self::matcher::Pattern;
use self::translate::{Flags, like_escape, similar_to};
use super::size::check_copies;
use super::strings::{characters, from_start, put};
use super::{Function, Row, functions};
use crate::errors::{bad_argument, check_size};
use crate::{CastKind, Expr, resolve};

/// The most compiled expressions that a thread keeps. It forgets them all when there would be more.
const CACHED_PATTERNS: usize = 64;
const NO_FLAGS: usize = usize::MAX;

pub const LIST: &[Function] = functions! {
    "~~($, text) bool for text bpchar name; like($, text) bool for text name" => Rewrite(|args| resolve::like(args, false)),
    "~~*($, text) bool for text bpchar name" => Rewrite(|args| resolve::like(args, true)),
    "!~~($, text) bool for text bpchar name" => Rewrite(|args| resolve::like(args, false).map(Expr::negated)),
    "!~~*($, text) bool for text bpchar name" => Rewrite(|args| resolve::like(args, true).map(Expr::negated)),
    "like_escape(text, text) text" => Text(|r, out| like_escape(r.text(0), r.text(1), out)),
    "similar_to_escape(text) text; similar_to_escape similar_escape(text, text) text" => Text(|r, out| similar_to(r.text(0), r.text_or(1, "\\"), out)),

    "~(text, text) bool" => Bool(|r| pattern(r, 1, NO_FLAGS)?.is_match(r.text(0))),
    "~*(text, text) bool" => Bool(|r| r.prepared([1, 1], || compiled(r.text(1), "i"))?.is_match(r.text(0))),
    "~(bpchar, text) bool" => Rewrite(|args| padded("~", args)),
    "~*(bpchar, text) bool" => Rewrite(|args| padded("~*", args)),
    "!~($, text) bool for text bpchar" => Rewrite(|args| resolve::operator("~", args).map(Expr::negated)),
    "!~*($, text) bool for text bpchar" => Rewrite(|args| resolve::operator("~*", args).map(Expr::negated)),
    "regexp_like(text, text, text = '') bool" => Bool(|r| single(r, 2, "regexp_like")?.is_match(r.text(0))),
    "substring(text, text) text" => Part(|r| {
        let pattern = pattern(r, 1, NO_FLAGS)?;
        let found = pattern.search(r.text(0), 0, true)?.and_then(|_| pattern.group(pattern.groups().min(1)));
        r.or_null(found.map(|range| &r.text(0)[range]))
    }),
    "substring(text, text, text) text" => Rewrite(|mut args| {
        let pattern = resolve::function("similar_to_escape", args.split_off(1))?;
        resolve::function("substring", vec![args.remove(0), pattern])
    }),
    "regexp_match(text, text, text = '') text[]" => Bytes(|r, out| {
        let pattern = single(r, 2, "regexp_match")?;
        r.or_null(pattern.search(r.text(0), 0, true)?.map(|_| write_groups(&pattern, r.text(0), out)))
    }),
    "regexp_replace(text, text, text, text = '') text" => Text(|r, out| {
        let pattern = pattern(r, 1, 3)?;
        replace(r, &pattern, 0, usize::from(!pattern.flags.global), out)
    }),
    "regexp_replace(text, text, text, int4, int4 = 1, text = '') text" => Text(|r, out| {
        replace(r, &*pattern(r, 1, 5)?, start(r, 3)?, at_least(r, 4, 0, "n")?, out)
    }),
    "regexp_count(text, text, int4 = 1, text = '') int4" => Int(|r| {
        let pattern = single(r, 3, "regexp_count")?;
        pattern.matches(r.text(0), start(r, 2)?, false).map(|found| found.map(|_| 1)).sum()
    }),
    "regexp_instr(text, text, int4 = 1, int4 = 1, int4 = 0, text = '', int4 = 0) int4" => Int(|r| {
        let at_end @ (0 | 1) = r.int(4) else { return invalid_parameter("endoption", r.int(4)) };
        let found = nth_match(r, &*single(r, 5, "regexp_instr")?, 6)?;
        Ok(found.map_or(0, |range| characters(&r.text(0)[..if at_end == 1 { range.end } else { range.start }]) as i64 + 1))
    }),
    "regexp_substr(text, text, int4 = 1, int4 = 1, text = '', int4 = 0) text" => Part(|r| {
        r.or_null(nth_match(r, &*single(r, 4, "regexp_substr")?, 5)?.map(|range| &r.text(0)[range]))
    }),
    "regexp_split_to_array(text, text, text = '') text[]" => Bytes(|r, out| split(r, &mut |part| {
        list::push_text(part, out);
        Ok(())
    })),
};

/// A regular expression sees the padding of a `char(n)`.
fn padded(operator: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let text = args.remove(0).cast(Type::Char(None), CastKind::Implicit);
    let mut test = resolve::operator(operator, vec![Expr::text(""), args.remove(0)])?;
    test.args[0] = text;
    Ok(test)
}

fn compiled(source: &str, flags: &str) -> Result<Rc<Pattern>> {
    thread_local! {
        static CACHE: RefCell<HashMap<(String, String), Rc<Pattern>>> = RefCell::default();
    }
    CACHE.with_borrow_mut(|cache| {
        let key = (source.to_owned(), flags.to_owned());
        if let Some(known) = cache.get(&key) {
            return Ok(known.clone());
        }
        let pattern = Rc::new(Pattern::new(translate::regex(source, Flags::parse(flags)?)?)?);
        if cache.len() == CACHED_PATTERNS {
            cache.clear();
        }
        Ok(cache.entry(key).or_insert(pattern).clone())
    })
}

#[inline]
fn pattern(r: &Row, source: usize, flags: usize) -> Result<Rc<Pattern>> {
    r.prepared([source, flags], || compiled(r.text(source), r.text_or(flags, "")))
        .map(|pattern| Rc::clone(&*pattern))
}

/// The second argument, for a function that has no use for the flag `g`.
#[inline]
fn single(r: &Row, flags: usize, function: &str) -> Result<Rc<Pattern>> {
    match pattern(r, 1, flags)? {
        pattern if pattern.flags.global => Err(Error::new(
            SqlState::INVALID_PARAMETER_VALUE,
            format!("{function}() does not support the \"global\" option"),
        )),
        pattern => Ok(pattern),
    }
}

/// The groups of the last match as an array, or the whole match if there are none.
fn write_groups(pattern: &Pattern, text: &str, out: &mut Vec<u8>) {
    for number in pattern.groups().min(1)..=pattern.groups() {
        match pattern.group(number) {
            Some(range) => list::push_text(&text[range], out),
            None => list::push(&Value::Null, out),
        }
    }
}

fn invalid_parameter<T>(name: &str, value: i64) -> Result<T> {
    bad_argument(format!("invalid value for parameter \"{name}\": {value}"))
}

fn at_least(r: &Row, arg: usize, least: i64, name: &str) -> Result<usize> {
    if r.int(arg) < least { invalid_parameter(name, r.int(arg)) } else { Ok(r.int(arg) as usize) }
}

/// The byte at which to start searching, which may be past the end.
fn start(r: &Row, arg: usize) -> Result<usize> {
    let skipped = at_least(r, arg, 1, "start")? - 1;
    Ok(if skipped == 0 || skipped <= characters(r.text(0)) {
        from_start(r.text(0), skipped)
    } else {
        usize::MAX
    })
}

fn nth_match(r: &Row, pattern: &Pattern, group_arg: usize) -> Result<Option<Range<usize>>> {
    let (start, number, group) =
        (start(r, 2)?, at_least(r, 3, 1, "n")?, at_least(r, group_arg, 0, "subexpr")?);
    let found = pattern
        .matches(r.text(0), start, group > 0)
        .take(number)
        .collect::<Result<Vec<_>>>()?
        .get(number - 1)
        .cloned();
    Ok(if group == 0 || group == 1 && pattern.groups() == 0 {
        found
    } else {
        found.and_then(|_| pattern.group(group))
    })
}

/// Replaces the match with this number, or all if it is 0.
fn replace(r: &Row, pattern: &Pattern, start: usize, which: usize, out: &mut String) -> Result<()> {
    let (text, template, mut done) = (r.text(0), r.text(2), 0);
    let escapes = template.bytes().filter(|&byte| byte == b'\\').count();
    let (has_escapes, literal_bytes) = (escapes > 0, template.len().saturating_sub(2 * escapes));
    if which == 0 {
        check_copies(literal_bytes, text.len() + 1, || pattern.matches(text, start, false).count())?;
    }
    let matches = pattern.matches(text, start, has_escapes);
    for (number, found) in (1..=if which == 0 { usize::MAX } else { which }).zip(matches) {
        let found = found?;
        if number < which {
            continue;
        }
        out.push_str(&text[done..found.start]);
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('\\').filter(|_| has_escapes) {
            let (inserted, used) = match after.as_bytes().first() {
                Some(digit @ b'1'..=b'9') => {
                    (pattern.group((digit - b'0').into()).map_or("", |range| &text[range]), 1)
                }
                Some(b'&') => (&text[found.clone()], 1),
                next => ("\\", usize::from(next == Some(&b'\\'))),
            };
            out.extend([before, inserted]);
            check_size(out.len())?;
            rest = &after[used..];
        }
        out.push_str(rest);
        check_size(out.len())?;
        done = found.end;
    }
    put(&text[done..], out)
}

pub fn matches_as_rows(r: &Row, out: &mut [ColumnBuilder]) -> Result<()> {
    let pattern = pattern(r, 1, 2)?;
    for found in pattern.matches(r.text(0), 0, true).take(if pattern.flags.global { usize::MAX } else { 1 }) {
        let mut groups = Vec::new();
        found.map(|_| write_groups(&pattern, r.text(0), &mut groups))?;
        out[0].push(&Value::Bytes(groups));
    }
    Ok(())
}

/// An empty match at either end, or right after another match, does not split.
pub fn split(r: &Row, each: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
    let (text, pattern, mut done) = (r.text(0), single(r, 2, "regexp_split")?, 0);
    for found in pattern.matches(text, 0, false) {
        let found = found?;
        if found.start < text.len() && found.end > done {
            each(&text[done..found.start])?;
            done = found.end;
        }
    }
    each(&text[done..])
}

/// For `like_regex` in a JSON path. In XQuery's flags, `s` lets `.` match a newline, and `m` anchors at lines.
pub fn matches_xquery(text: &str, source: &str, flags: &str) -> Result<bool> {
    let newlines =
        [["p", "n"], ["s", "w"]][usize::from(flags.contains('s'))][usize::from(flags.contains('m'))];
    compiled(source, &(flags.replace(['s', 'm'], "") + newlines))?.is_match(text)
}
