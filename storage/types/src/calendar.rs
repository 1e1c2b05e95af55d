//! The proleptic Gregorian calendar. Days and microseconds count from 2000-01-01, and year 0 is 1 BC.
//! The conversions follow Howard Hinnant's "chrono-Compatible Low-Level Date Algorithms".

use std::ops::Range;

use crate::{Error, Result, SqlState};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The seconds from 1970 to 2000.
pub const UNIX_SECONDS: i64 = 946_684_800;
/// The Julian day number of 2000-01-01.
pub const JULIAN_DAYS: i64 = 2_451_545;

/// The finite values. The infinities are the least and the greatest integer of the type.
pub const DATES: Range<i64> = -JULIAN_DAYS..2_145_031_949;
pub const TIMESTAMPS: Range<i64> = -JULIAN_DAYS * DAY..9_223_371_331_200_000_000;

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const DAY_NAMES: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// The days in 400 years, after which the calendar repeats.
pub const CYCLE_DAYS: i64 = 146_097;
/// Counting from March of this year keeps every date positive, and puts leap days last.
const FIRST_YEAR: i32 = -4800;
const FIRST_YEAR_TO_EPOCH: i64 = 17 * CYCLE_DAYS - 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i32,
    pub month: u32,
    pub day: u32,
}

impl Civil {
    /// Gives nonsense, but does not fail, outside `DATES`.
    #[inline(always)]
    pub fn of(days: i32) -> Civil {
        let days = (days as u32).wrapping_add(FIRST_YEAR_TO_EPOCH as u32);
        let (cycle, day_of_cycle) = (days / CYCLE_DAYS as u32, days % CYCLE_DAYS as u32);
        let century = (4 * day_of_cycle + 3) / CYCLE_DAYS as u32;
        let day_of_century = day_of_cycle - century * 36_524;
        let year = (4 * day_of_century + 3) / 1461;
        let day_of_year = day_of_century - 1461 * year / 4;
        let from_march = (day_of_year * 2141 + 1305) >> 16;
        let next_year = from_march >= 10;
        Civil {
            year: (cycle * 400 + century * 100 + year) as i32 + FIRST_YEAR + i32::from(next_year),
            month: if next_year { from_march - 9 } else { from_march + 3 },
            day: day_of_year - ((979 * from_march + 15) >> 5) + 1,
        }
    }

    /// The date, if the month has that day.
    #[inline]
    pub fn checked(year: i64, month: i64, day: i64) -> Option<Civil> {
        let civil =
            Civil { year: year.try_into().ok()?, month: month.try_into().ok()?, day: day.try_into().ok()? };
        ((1..=12).contains(&month) && day >= 1 && civil.day <= days_in_month(civil.year, civil.month))
            .then_some(civil)
    }

    #[inline(always)]
    pub fn days(self) -> i64 {
        let year = i64::from(self.year) - i64::from(FIRST_YEAR) - i64::from(self.month <= 2);
        let from_march = i64::from(if self.month <= 2 { self.month + 9 } else { self.month - 3 });
        let century = year.div_euclid(100);
        let before_year = 365 * year + (year >> 2) - century + (century >> 2);
        before_year + ((979 * from_march + 15) >> 5) + i64::from(self.day) - 1 - FIRST_YEAR_TO_EPOCH
    }
}

#[inline]
pub fn days_in_month(year: i32, month: u32) -> u32 {
    match month {
        2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        _ => 30 | (month ^ (month >> 3)),
    }
}

#[inline]
pub fn new_year(year: i32) -> i64 {
    Civil { year, month: 1, day: 1 }.days()
}

/// 0 for Sunday.
#[inline]
pub fn weekday(days: i64) -> i64 {
    (days + 6).rem_euclid(7)
}

/// The Monday on or before the day.
#[inline]
pub fn monday(days: i64) -> i64 {
    days - weekday(days - 1)
}

/// The ISO 8601 year and week.
#[inline]
pub fn iso_week(days: i64) -> (i32, i64) {
    let thursday = monday(days) + 3;
    let year = Civil::of(thursday as i32).year;
    (year, (thursday - new_year(year)) / 7 + 1)
}

/// A timestamp's date and time of day.
#[inline]
pub fn split(timestamp: i64) -> (i32, i64) {
    (timestamp.div_euclid(DAY) as i32, timestamp.rem_euclid(DAY))
}

#[inline]
pub fn is_finite_date(days: i64) -> bool {
    days != i64::from(i32::MIN) && days != i64::from(i32::MAX)
}

#[inline]
pub fn is_finite(timestamp: i64) -> bool {
    timestamp != i64::MIN && timestamp != i64::MAX
}

pub fn out_of_range(what: &str) -> Error {
    Error::new(SqlState::DATETIME_FIELD_OVERFLOW, format!("{what} out of range"))
}

#[inline]
pub fn checked_date(days: i64) -> Result<i64> {
    if DATES.contains(&days) { Ok(days) } else { Err(out_of_range("date")) }
}

#[inline]
pub fn checked_timestamp(micros: Option<i64>) -> Result<i64> {
    micros.filter(|micros| TIMESTAMPS.contains(micros)).ok_or_else(|| out_of_range("timestamp"))
}

/// The timestamp at some microseconds past a day's midnight.
#[inline]
pub fn join(days: i64, micros: i64) -> Result<i64> {
    checked_timestamp(days.checked_mul(DAY).and_then(|midnight| midnight.checked_add(micros)))
}

/// A date's midnight. Infinities stay infinite, and a date beyond `TIMESTAMPS` is just short of infinity.
#[inline]
pub fn midnight(days: i64) -> i64 {
    match days {
        _ if is_finite_date(days) => days.saturating_mul(DAY).min(i64::MAX - 1),
        ..0 => i64::MIN,
        _ => i64::MAX,
    }
}

/// Rounds a time or a timestamp to the declared digits of a second.
#[inline]
pub fn round_seconds(micros: i64, digits: Option<u8>) -> i64 {
    match digits {
        Some(digits @ ..6) if TIMESTAMPS.contains(&micros) => {
            let unit = 10i64.pow(6 - u32::from(digits));
            (micros + micros.signum() * (unit / 2)) / unit * unit
        }
        _ => micros,
    }
}

/// The year as it is written, and whether it is BC.
#[inline]
pub fn era_year(year: i32) -> (u32, bool) {
    if year > 0 { (year as u32, false) } else { (year.unsigned_abs() + 1, true) }
}
