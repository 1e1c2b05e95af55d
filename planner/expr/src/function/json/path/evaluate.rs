//! Finds the items of a `jsonb` document that a path names.

use std::cell::Cell;

use damson_types::json::{self, Kind, elements, kind, members};
use damson_types::numeric::Rounding;
use damson_types::{Error, Numeric, Result, SqlState, Type, text};

use super::super::{kind_name, member};
use super::syntax::{Node, Step, Test};
use crate::Comparison;
use crate::errors::fail;
use crate::function::pattern;

/// A path that handles more bytes than this for one document fails, since accessors can multiply items.
const MAX_WORK_BYTES: usize = 1 << 30;

pub const NOT_ONE_ITEM: SqlState = SqlState(*b"22038");
const NOT_A_NUMBER: SqlState = SqlState(*b"22036");
const NOT_AN_ARRAY: SqlState = SqlState(*b"22039");
const BAD_SUBSCRIPT: SqlState = SqlState(*b"22033");
const NO_MEMBER: SqlState = SqlState(*b"2203A");
const NOT_A_SIGNED_NUMBER: SqlState = SqlState(*b"2203B");
const NOT_AN_OBJECT: SqlState = SqlState(*b"2203C");

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub strict: bool,
    pub root: &'a str,
    pub variables: &'a str,
    pub current: &'a str,
    pub last: i64,
    pub work: &'a Cell<usize>,
}

/// Turns an error that the document causes into `None`.
pub fn tolerate<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error)
            if error.state.as_str().starts_with("22")
                && error.state != SqlState::INVALID_REGULAR_EXPRESSION =>
        {
            Ok(None)
        }
        _ => outcome.map(Some),
    }
}

fn number(item: &str) -> Option<Numeric> {
    Some(item).filter(|item| kind(item) == Kind::Number).and_then(|item| Numeric::parse(item).ok())
}

impl Scope<'_> {
    /// In lax mode an array stands for its elements.
    fn unwrapped<'i>(&self, item: &'i str) -> Vec<&'i str> {
        if !self.strict && kind(item) == Kind::Array { elements(item).collect() } else { vec![item] }
    }

    fn unwrapped_items(&self, node: &Node) -> Result<Vec<String>> {
        Ok(self.items(node)?.iter().flat_map(|item| self.unwrapped(item)).map(String::from).collect())
    }

    /// Only strict mode minds a document of the wrong shape.
    fn misshapen(&self, state: SqlState, message: &str) -> Result<()> {
        if self.strict { fail(state, message) } else { Ok(()) }
    }

    fn keep(&self, item: &str, out: &mut Vec<String>) -> Result<()> {
        self.work.set(self.work.get() + item.len() + size_of::<String>());
        out.push(item.into());
        if self.work.get() > MAX_WORK_BYTES {
            fail(SqlState::PROGRAM_LIMIT_EXCEEDED, "a JSON path finds too many items")
        } else {
            Ok(())
        }
    }

    fn one_number(&self, node: &Node, state: SqlState) -> Result<Numeric> {
        match self.unwrapped_items(node)?.as_slice() {
            [only] if let Some(number) = number(only) => Ok(number),
            _ => fail(state, "an operand or a subscript in a JSON path is not a single numeric value"),
        }
    }

    pub fn items(&self, node: &Node) -> Result<Vec<String>> {
        let mut out = Vec::new();
        self.find(node, &mut out).map(|()| out)
    }

    /// After an error, `out` has the items that a search in depth finds before it.
    pub fn find(&self, node: &Node, out: &mut Vec<String>) -> Result<()> {
        match node {
            Node::Root => self.keep(self.root, out)?,
            Node::Current => self.keep(self.current, out)?,
            Node::Last => out.push(self.last.to_string()),
            Node::Literal(literal) => out.push(literal.clone()),
            Node::Variable(name) => match member(self.variables, name, &Type::Jsonb) {
                Some(value) => self.keep(value, out)?,
                None => {
                    return fail(
                        SqlState::UNDEFINED_OBJECT,
                        format!("could not find jsonpath variable \"{name}\""),
                    );
                }
            },
            Node::Access(source, step) => {
                // After `.**` the items have all shapes, so even strict mode passes over the wrong ones.
                let lenient = matches!(**source, Node::Access(_, Step::Descendants(..)));
                let mut items = Vec::new();
                let found = self.find(source, &mut items);
                for item in items {
                    let outcome = self.access(&item, step, out);
                    if lenient { tolerate(outcome).map(drop)? } else { outcome? }
                }
                found?
            }
            Node::Sign { negative, operand } => {
                for item in self.unwrapped_items(operand)? {
                    let Some(number) = number(&item) else {
                        return fail(NOT_A_SIGNED_NUMBER, "a sign in a JSON path needs a numeric value");
                    };
                    out.push(if *negative { number.negated() } else { number }.to_string());
                }
            }
            Node::Arithmetic(operation, sides) => {
                out.push(
                    self.one_number(&sides[0], NOT_ONE_ITEM)?
                        .apply(*operation, &self.one_number(&sides[1], NOT_ONE_ITEM)?)?
                        .to_string(),
                );
            }
            Node::Test(test) => out.push(self.test(test)?.map_or("null".into(), |truth| truth.to_string())),
        }
        Ok(())
    }

    fn access(&self, item: &str, step: &Step, out: &mut Vec<String>) -> Result<()> {
        let is_array = kind(item) == Kind::Array;
        match step {
            Step::Descendants(first, last) => self.descend(item, 0, (*first, *last), out),
            Step::AllElements | Step::Elements(_) if !is_array && self.strict => {
                fail(NOT_AN_ARRAY, "jsonpath array accessor can only be applied to an array")
            }
            Step::AllElements if is_array => elements(item).try_for_each(|element| self.keep(element, out)),
            Step::AllElements => self.keep(item, out),
            Step::Elements(ranges) => {
                self.select(&if is_array { elements(item).collect() } else { vec![item] }, ranges, out)
            }
            Step::Method(name) if name == "type" => self.keep(&super::quoted(kind_name(kind(item))), out),
            Step::Method(name) if name == "size" && is_array => {
                self.keep(&elements(item).count().to_string(), out)
            }
            Step::Method(name) if name == "size" => self
                .misshapen(NOT_AN_ARRAY, "jsonpath item method .size() can only be applied to an array")
                .and_then(|()| self.keep("1", out)),
            _ => self.unwrapped(item).into_iter().try_for_each(|item| self.access_one(item, step, out)),
        }
    }

    fn access_one(&self, item: &str, step: &Step, out: &mut Vec<String>) -> Result<()> {
        match step {
            Step::Member(name) => match member(item, name, &Type::Jsonb) {
                Some(found) => self.keep(found, out),
                None => self.misshapen(NO_MEMBER, &format!("JSON object does not contain key \"{name}\"")),
            },
            Step::AllMembers if kind(item) == Kind::Object => {
                members(item).try_for_each(|(_, value)| self.keep(value, out))
            }
            Step::Filter(test) if (Scope { current: item, ..*self }).test(test)? == Some(true) => {
                self.keep(item, out)
            }
            Step::Filter(_) => Ok(()),
            Step::Method(name) => self.keep(&numeric_method(name, item)?.to_string(), out),
            _ => self.misshapen(
                NOT_AN_OBJECT,
                "jsonpath wildcard member accessor can only be applied to an object",
            ),
        }
    }

    fn select(&self, items: &[&str], ranges: &[(Node, Option<Node>)], out: &mut Vec<String>) -> Result<()> {
        let scope = Scope { last: items.len() as i64 - 1, ..*self };
        let position = |node| {
            let whole = scope.one_number(node, BAD_SUBSCRIPT)?.rounded(0, Rounding::TowardZero).to_i64();
            whole
                .filter(|whole| i32::try_from(*whole).is_ok())
                .ok_or_else(|| Error::new(BAD_SUBSCRIPT, "jsonpath array subscript is out of integer range"))
        };
        for (first, last) in ranges {
            let (first, last) = (position(first)?, position(last.as_ref().unwrap_or(first))?);
            if first < 0 || first > last || last > scope.last {
                self.misshapen(BAD_SUBSCRIPT, "jsonpath array subscript is out of bounds")?;
            }
            (first.max(0)..=last.min(scope.last))
                .try_for_each(|place| self.keep(items[place as usize], out))?;
        }
        Ok(())
    }

    /// If the first level is the last, only scalars are taken.
    fn descend(
        &self,
        item: &str,
        level: u32,
        (first, last): (u32, u32),
        out: &mut Vec<String>,
    ) -> Result<()> {
        if level >= first
            || first == u32::MAX && level > 0 && !matches!(kind(item), Kind::Array | Kind::Object)
        {
            self.keep(item, out)?;
        }
        let mut children =
            elements(item).chain(members(item).map(|(_, value)| value)).filter(|_| level < last);
        children.try_for_each(|child| self.descend(child, level + 1, (first, last), out))
    }

    /// `None` is unknown.
    fn test(&self, test: &Test) -> Result<Option<bool>> {
        let string = |item: &str| (kind(item) == Kind::String).then(|| json::string(item).into_owned());
        match test {
            Test::Compare(comparison, left, right) => {
                self.any_pair(left, right, &|left, right| Ok(compare(*comparison, left, right)))
            }
            Test::StartsWith(whole, start) => self.any_pair(whole, start, &|whole, start| {
                Ok(string(whole).zip(string(start)).map(|(whole, start)| whole.starts_with(&start)))
            }),
            Test::Matches { text, pattern, flags } => self.any_pair(text, &Node::Last, &|text, _| {
                string(text).map(|text| pattern::matches_xquery(&text, pattern, flags)).transpose()
            }),
            Test::Exists(node) => Ok(tolerate(self.items(node))?.map(|items| !items.is_empty())),
            Test::Not(inner) => Ok(self.test(inner)?.map(|truth| !truth)),
            Test::IsUnknown(inner) => Ok(Some(self.test(inner)?.is_none())),
            Test::And(sides) | Test::Or(sides) => {
                let decisive = Some(matches!(test, Test::Or(_)));
                match self.test(&sides[0])? {
                    left if left == decisive => Ok(left),
                    left => self
                        .test(&sides[1])
                        .map(|right| if right == decisive { right } else { left.and(right) }),
                }
            }
        }
    }

    /// Whether some pair of items passes. One that cannot be tested makes it unknown, unless lax mode finds another.
    fn any_pair(
        &self,
        left: &Node,
        right: &Node,
        passes: &dyn Fn(&str, &str) -> Result<Option<bool>>,
    ) -> Result<Option<bool>> {
        let (Some(left), Some(right)) =
            (tolerate(self.unwrapped_items(left))?, tolerate(self.unwrapped_items(right))?)
        else {
            return Ok(None);
        };
        let (mut found, mut unknown) = (false, false);
        for (left, right) in left.iter().flat_map(|left| right.iter().map(move |right| (left, right))) {
            let outcome = passes(left, right)?;
            (found, unknown) = (found || outcome == Some(true), unknown || outcome.is_none());
        }
        Ok(if unknown && (self.strict || !found) { None } else { Some(found) })
    }
}

fn compare(comparison: Comparison, left: &str, right: &str) -> Option<bool> {
    let order = match (kind(left), kind(right)) {
        (Kind::Null, Kind::Null) | (Kind::Boolean, Kind::Boolean) => left.cmp(right),
        (Kind::Null, _) | (_, Kind::Null) => return Some(comparison == Comparison::NotEqual),
        (Kind::Number, Kind::Number) => number(left)?.compare(&number(right)?),
        (Kind::String, Kind::String) => json::string(left).cmp(&json::string(right)),
        _ => return None,
    };
    Some(comparison.holds(order))
}

fn numeric_method(name: &str, item: &str) -> Result<Numeric> {
    let result = match (name, number(item)) {
        ("double", None) if kind(item) == Kind::String => {
            text::number::parse_float(&json::string(item), &Type::Float8)
                .ok()
                .map(Numeric::from_f64)
                .filter(Numeric::is_finite)
        }
        ("abs", number) => number.map(|number| number.abs()),
        ("floor", number) => number.map(|number| number.rounded(0, Rounding::Down)),
        ("ceiling", number) => number.map(|number| number.rounded(0, Rounding::Up)),
        (_, number) => number.filter(|number| number.to_f64().is_finite()),
    };
    result.ok_or_else(|| {
        Error::new(
            NOT_A_NUMBER,
            format!("jsonpath item method .{name}() can only be applied to a numeric value"),
        )
    })
}
