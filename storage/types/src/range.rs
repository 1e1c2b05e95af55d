//! The values of the range types.
//!
//! A range is the stretch between two cuts of the line of values. An inclusive and an exclusive bound differ only in
//! the side of the value on which the cut lies, so every question about ranges is a comparison of cuts.

use std::cmp::Ordering;

use crate::text::number::integer_range;
use crate::{Error, Result, SqlState, Type, Value, calendar, key};

#[derive(Clone, Debug)]
pub enum Cut {
    Start,
    Before(Value),
    After(Value),
    End,
}

/// One that is not empty: `lower` comes before `upper`. The empty range is `None`.
#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    pub lower: Cut,
    pub upper: Cut,
}

impl Cut {
    pub fn value(&self) -> Option<&Value> {
        if let Cut::Before(value) | Cut::After(value) = self { Some(value) } else { None }
    }

    /// Between whole numbers or days, a cut is always `Before` the later.
    fn canonical(self, subtype: &Type) -> Result<Cut> {
        match (&self, subtype) {
            (Cut::After(Value::Int(days)), Type::Date) if calendar::is_finite_date(*days) => {
                Ok(Cut::Before(Value::Int(calendar::checked_date(days + 1)?)))
            }
            (Cut::After(Value::Int(last)), _) if subtype.is_integer() => match integer_range(subtype).end()
                > last
            {
                true => Ok(Cut::Before(Value::Int(last + 1))),
                false => {
                    Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("{subtype} out of range")))
                }
            },
            _ => Ok(self),
        }
    }

    /// Which third of the line it is in, its value, and whether it is after that.
    fn items(self) -> [Value; 3] {
        let (part, value, is_after) = match self {
            Cut::Start => (-1, Value::Null, false),
            Cut::Before(value) => (0, value, false),
            Cut::After(value) => (0, value, true),
            Cut::End => (1, Value::Null, false),
        };
        [Value::Int(part), value, Value::Bool(is_after)]
    }

    fn of_items(items: &[Value]) -> Cut {
        match items {
            [Value::Int(0), value, Value::Bool(true)] => Cut::After(value.clone()),
            [Value::Int(0), value, _] => Cut::Before(value.clone()),
            [Value::Int(-1), ..] => Cut::Start,
            _ => Cut::End,
        }
    }
}

impl Ord for Cut {
    fn cmp(&self, other: &Cut) -> Ordering {
        let rank = |cut: &Cut| match cut {
            Cut::Start => 0,
            Cut::Before(_) => 1,
            Cut::After(_) => 2,
            Cut::End => 3,
        };
        let values = self.value().zip(other.value());
        let by_value =
            values.map_or(Ordering::Equal, |(own, other)| key::compare(own, other, &Type::Unknown));
        by_value.then(rank(self).cmp(&rank(other)))
    }
}

impl PartialOrd for Cut {
    fn partial_cmp(&self, other: &Cut) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cut {
    fn eq(&self, other: &Cut) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cut {}

impl Range {
    /// From bounds as SQL gives them: NULL is unbounded, and each has whether it is inclusive.
    pub fn of_bounds([lower, upper]: [(Value, bool); 2], subtype: &Type) -> Result<Option<Range>> {
        if !lower.0.is_null() && key::compare(&lower.0, &upper.0, subtype).is_gt() {
            let message = "range lower bound must be less than or equal to range upper bound";
            return Err(Error::new(SqlState::DATA_EXCEPTION, message));
        }
        let cut = |value: Value, is_after, unbounded| match value {
            Value::Null => unbounded,
            _ if is_after => Cut::After(value),
            _ => Cut::Before(value),
        };
        let Some(range) = Range::between(cut(lower.0, !lower.1, Cut::Start), cut(upper.0, upper.1, Cut::End))
        else {
            return Ok(None);
        };
        Ok(Range::between(range.lower.canonical(subtype)?, range.upper.canonical(subtype)?))
    }

    pub fn between(lower: Cut, upper: Cut) -> Option<Range> {
        (lower < upper).then_some(Range { lower, upper })
    }

    /// The inverse of `of_bounds`.
    pub fn bounds(&self) -> [(Value, bool); 2] {
        let value = |cut: &Cut| cut.value().cloned().unwrap_or(Value::Null);
        [
            (value(&self.lower), matches!(self.lower, Cut::Before(_))),
            (value(&self.upper), matches!(self.upper, Cut::After(_))),
        ]
    }

    /// A list that sorts as PostgreSQL sorts the range. This form is on disk.
    pub fn encode(range: Option<Range>) -> Value {
        Value::List(
            range.into_iter().flat_map(|range| [range.lower, range.upper]).flat_map(Cut::items).collect(),
        )
    }

    pub fn decode(items: &[Value]) -> Option<Range> {
        let (lower, upper) = items.split_at_checked(3)?;
        Some(Range { lower: Cut::of_items(lower), upper: Cut::of_items(upper) })
    }
}
