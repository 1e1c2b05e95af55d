//! The templates of `to_char`, `to_date` and `to_timestamp`.

use super::take_literal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Century,
    /// With this many of its last digits, or all if 4.
    Year(usize),
    YearWithComma,
    IsoYear(usize),
    Quarter,
    Month,
    WeekOfYear,
    IsoWeek,
    WeekOfMonth,
    DayOfYear,
    IsoDayOfYear,
    Day,
    Weekday,
    IsoWeekday,
    Julian,
    Hour12,
    Hour24,
    Minute,
    Second,
    SecondOfDay,
    /// Of a second, with this many digits.
    Fraction(usize),
    ZoneHours,
    ZoneMinutes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Month { short: bool },
    Weekday { short: bool },
    RomanMonth,
    Meridiem { dots: bool },
    Era { dots: bool },
    Zone,
    Offset,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Upper,
    Title,
    Lower,
}

pub enum Piece {
    Literal(String),
    /// `ordinal` says whether an ending such as `th` follows, and whether in capitals.
    Number {
        number: Number,
        padded: bool,
        ordinal: Option<bool>,
        name: &'static str,
    },
    Word {
        word: Word,
        padded: bool,
        case: Case,
        name: &'static str,
    },
    /// `FX`.
    Exact,
}

/// A name comes before those that it starts with.
#[rustfmt::skip]
const NUMBERS: &[(&str, Number)] = &[
    ("CC", Number::Century), ("Y,YYY", Number::YearWithComma), ("YYYY", Number::Year(4)), ("YYY", Number::Year(3)),
    ("YY", Number::Year(2)), ("Y", Number::Year(1)), ("IYYY", Number::IsoYear(4)), ("IYY", Number::IsoYear(3)),
    ("IY", Number::IsoYear(2)), ("IDDD", Number::IsoDayOfYear), ("ID", Number::IsoWeekday), ("IW", Number::IsoWeek),
    ("I", Number::IsoYear(1)), ("Q", Number::Quarter), ("MM", Number::Month), ("WW", Number::WeekOfYear),
    ("W", Number::WeekOfMonth), ("DDD", Number::DayOfYear), ("DD", Number::Day), ("D", Number::Weekday),
    ("J", Number::Julian), ("HH24", Number::Hour24), ("HH12", Number::Hour12), ("HH", Number::Hour12),
    ("MI", Number::Minute), ("SSSSS", Number::SecondOfDay), ("SSSS", Number::SecondOfDay), ("SS", Number::Second),
    ("MS", Number::Fraction(3)), ("US", Number::Fraction(6)), ("FF1", Number::Fraction(1)), ("FF2", Number::Fraction(2)),
    ("FF3", Number::Fraction(3)), ("FF4", Number::Fraction(4)), ("FF5", Number::Fraction(5)), ("FF6", Number::Fraction(6)),
    ("TZH", Number::ZoneHours), ("TZM", Number::ZoneMinutes),
];

#[rustfmt::skip]
const WORDS: &[(&str, Word)] = &[
    ("MONTH", Word::Month { short: false }), ("MON", Word::Month { short: true }), ("DAY", Word::Weekday { short: false }),
    ("DY", Word::Weekday { short: true }), ("RM", Word::RomanMonth), ("AM", Word::Meridiem { dots: false }),
    ("PM", Word::Meridiem { dots: false }), ("A.M.", Word::Meridiem { dots: true }), ("P.M.", Word::Meridiem { dots: true }),
    ("AD", Word::Era { dots: false }), ("BC", Word::Era { dots: false }), ("A.D.", Word::Era { dots: true }),
    ("B.C.", Word::Era { dots: true }), ("TZ", Word::Zone), ("OF", Word::Offset),
];

impl Number {
    /// The digits that it is padded to.
    pub fn width(self) -> usize {
        match self {
            Number::Year(digits) | Number::IsoYear(digits) | Number::Fraction(digits) => digits,
            Number::DayOfYear | Number::IsoDayOfYear => 3,
            Number::Quarter | Number::WeekOfMonth | Number::Weekday | Number::IsoWeekday => 1,
            Number::Julian | Number::SecondOfDay | Number::YearWithComma => 1,
            _ => 2,
        }
    }
}

/// Takes the name from the start of the template, if it is there in one of the cases.
pub fn take(template: &mut &str, name: &str, may_be_title: bool) -> Option<Case> {
    let (written, rest) =
        template.split_at_checked(name.len()).filter(|(written, _)| written.eq_ignore_ascii_case(name))?;
    let case = match written.rfind(|letter: char| letter.is_ascii_uppercase()) {
        _ if written == name => Case::Upper,
        None => Case::Lower,
        Some(0) if may_be_title => Case::Title,
        _ => return None,
    };
    *template = rest;
    Some(case)
}

pub fn parse(mut template: &str) -> Vec<Piece> {
    let (rest, mut pieces) = (&mut template, Vec::new());
    while !rest.is_empty() {
        let (fill_mode, translated) = (take(rest, "FM", false).is_some(), take(rest, "TM", false).is_some());
        let zone_part = rest
            .get(..3)
            .is_some_and(|start| ["tzh", "tzm"].iter().any(|name| start.eq_ignore_ascii_case(name)));
        let word = WORDS.iter().filter(|_| !zone_part).find_map(|&(name, word)| {
            let case = take(rest, name, matches!(word, Word::Month { .. } | Word::Weekday { .. }))?;
            Some(Piece::Word { word, padded: !fill_mode && !translated, case, name })
        });
        let number = |rest: &mut &str| {
            let &(name, number) = NUMBERS.iter().find(|(name, _)| take(rest, name, false).is_some())?;
            let ordinal = take(rest, "TH", false).map(|case| case == Case::Upper);
            Some(Piece::Number { number, padded: !fill_mode, ordinal, name })
        };
        let field = word.or_else(|| number(rest)).or_else(|| take(rest, "FX", false).map(|_| Piece::Exact));
        pieces.push(field.unwrap_or_else(|| Piece::Literal(take_literal(rest))));
    }
    pieces
}
