//! Spans of time.

use arrow_buffer::IntervalMonthDayNano;

use crate::calendar::DAY;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub const fn new(months: i32, days: i32, micros: i64) -> Interval {
        Interval { months, days, micros }
    }

    /// The length by which intervals compare: a month has 30 days, and a day 24 hours.
    #[inline]
    pub fn span(self) -> i128 {
        i128::from(i64::from(self.months) * 30 + i64::from(self.days)) * i128::from(DAY)
            + i128::from(self.micros)
    }
}

impl From<IntervalMonthDayNano> for Interval {
    #[inline]
    fn from(held: IntervalMonthDayNano) -> Interval {
        Interval::new(held.months, held.days, held.nanoseconds)
    }
}

impl From<Interval> for IntervalMonthDayNano {
    #[inline]
    fn from(interval: Interval) -> IntervalMonthDayNano {
        IntervalMonthDayNano::new(interval.months, interval.days, interval.micros)
    }
}
