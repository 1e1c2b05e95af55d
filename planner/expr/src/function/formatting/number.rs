//! `to_char` of numbers, and `to_number`, in the C locale.

use damson_types::numeric::Rounding;
use damson_types::{Digits, Error, Numeric, Result, SqlState};

use super::time_template::{Case, take};
use super::{ordinal_suffix, roman, take_literal};
use crate::Arithmetic;
use crate::errors::fail;

const ROMAN_WIDTH: usize = 15;

#[derive(PartialEq)]
enum Piece {
    /// A digit or the decimal point.
    Place,
    Comma,
    /// `MI`, `PL` or `SG`: what is written for a positive number, and for a negative one.
    Sign(char, char),
    Currency,
    Ordinal(bool),
    Roman(bool),
    Literal(String),
}

/// How the sign is shown next to the digits.
#[derive(Clone, Copy, Default, PartialEq)]
enum Sign {
    #[default]
    Minus,
    Before,
    After,
    Brackets,
    /// By a `Piece::Sign` alone.
    Elsewhere,
}

#[derive(Default)]
pub struct NumberTemplate {
    pieces: Vec<Piece>,
    whole: usize,
    has_point: bool,
    fraction: usize,
    /// The first place that shows a leading zero.
    first_zero: Option<usize>,
    /// How many places of the fraction show a trailing zero even with `FM`.
    fraction_zeros: usize,
    /// The places after `V`.
    shift: Option<usize>,
    sign: Sign,
    fill_mode: bool,
    scientific: bool,
}

fn malformed<T>(message: &str) -> Result<T> {
    fail(SqlState::SYNTAX_ERROR, message)
}

impl NumberTemplate {
    pub fn parse(mut text: &str) -> Result<NumberTemplate> {
        const NAMES: &str = "9 0 . D , G EEEE FM PR PL MI SG SP S L TH RN V B C";
        let (rest, mut template, mut places_before_sign) = (&mut text, NumberTemplate::default(), None);
        while !rest.is_empty() {
            match NAMES.split(' ').find_map(|name| Some((name, take(rest, name, false)?))) {
                Some((name, case)) => {
                    template.add(name, case == Case::Upper)?;
                    places_before_sign = places_before_sign.or((name == "S").then_some(template.whole));
                }
                None => template.pieces.push(Piece::Literal(take_literal(rest))),
            }
        }
        if places_before_sign == Some(template.whole) {
            template.sign = Sign::After;
        }
        Ok(template)
    }

    fn add(&mut self, name: &str, upper: bool) -> Result<()> {
        match (name, self.sign) {
            _ if self.scientific => return malformed("\"EEEE\" must be the last pattern used"),
            ("9" | "0", Sign::Brackets) => return malformed("digits must be ahead of \"PR\""),
            ("." | "D", _) if self.has_point => return malformed("multiple decimal points"),
            ("." | "D" | "V", _) if self.has_point || self.shift.is_some() => {
                return malformed("cannot use \"V\" and decimal point together");
            }
            ("S" | "MI" | "PL" | "SG", Sign::Before)
            | ("S" | "PR", Sign::Brackets | Sign::Elsewhere)
            | ("PR", Sign::Before) => {
                return malformed("cannot use more than one of \"S\", \"PR\" and \"PL\", \"MI\" or \"SG\"");
            }
            _ => {}
        }
        match name {
            "9" | "0" if self.has_point => {
                self.fraction += 1;
                self.fraction_zeros = if name == "0" { self.fraction } else { self.fraction_zeros };
            }
            "9" | "0" => {
                self.first_zero = self.first_zero.or((name == "0").then_some(self.whole));
                (self.whole, self.shift) = (self.whole + 1, self.shift.map(|shift| shift + 1));
            }
            "." | "D" => self.has_point = true,
            "V" => self.shift = Some(0),
            "FM" => self.fill_mode = true,
            "EEEE" => self.scientific = true,
            "S" => self.sign = Sign::Before,
            "PR" => self.sign = Sign::Brackets,
            "MI" | "SG" => self.sign = Sign::Elsewhere,
            _ => {}
        }
        self.pieces.extend(match name {
            "9" | "0" | "." | "D" => Some(Piece::Place),
            "," | "G" => Some(Piece::Comma),
            "MI" => Some(Piece::Sign(' ', '-')),
            "PL" => Some(Piece::Sign('+', ' ')),
            "SG" => Some(Piece::Sign('+', '-')),
            "L" => Some(Piece::Currency),
            "TH" => Some(Piece::Ordinal(upper)),
            "RN" => Some(Piece::Roman(upper)),
            _ => None,
        });
        Ok(())
    }

    /// A float shows no more digits than it reliably has.
    pub fn write_float(&self, float: f64, reliable_digits: usize, out: &mut String) -> Result<()> {
        if self.scientific && float.is_finite() {
            return self.write(&Numeric::parse(&format!("{float:.*e}", self.fraction))?, out);
        }
        if !float.is_finite() || self.shift.is_some() {
            return self.write(&Numeric::from_f64(float), out);
        }
        let whole_digits = format!("{:.0}", float.abs()).len();
        let fraction = self.fraction.min(reliable_digits.saturating_sub(whole_digits));
        self.write_rounded(&Numeric::parse(&format!("{float:.fraction$}"))?, float.is_sign_negative(), out);
        Ok(())
    }

    pub fn write(&self, number: &Numeric, out: &mut String) -> Result<()> {
        if self.scientific {
            return self.write_scientific(number, out);
        }
        let shifted = match self.shift {
            Some(shift) => {
                number.apply(Arithmetic::Multiply, &Numeric::from_big(1.into(), -(shift as i32))?)?
            }
            None => number.clone(),
        };
        let rounded = shifted.rounded(self.fraction as i32, Rounding::Nearest);
        self.write_rounded(&rounded, rounded.signum() < 0, out);
        Ok(())
    }

    fn write_scientific(&self, number: &Numeric, out: &mut String) -> Result<()> {
        out.push(if number.signum() < 0 && number.is_finite() { '-' } else { ' ' });
        if !number.is_finite() {
            out.extend(["#".repeat(self.whole), ".".into(), "#".repeat(self.fraction + 4)]);
            return Ok(());
        }
        let (exponent, scale) = (number.exponent(), self.fraction as i32);
        let mantissa = Numeric::from_big(number.abs().digits_at(scale - exponent), scale)?;
        out.push_str(&format!("{mantissa}e{exponent:+03}"));
        Ok(())
    }

    /// What each place shows. A space is a blank, and trailing places that show nothing are left out.
    fn places(&self, digits: &str) -> Vec<u8> {
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let hashes = "#".repeat(if whole.len() > self.whole { self.whole.max(self.fraction) } else { 0 });
        let (whole, fraction) = match whole.len() > self.whole {
            true => (&hashes[..self.whole], &hashes[..self.fraction]),
            false if self.fill_mode => (
                whole,
                &fraction
                    [..fraction.trim_end_matches('0').len().max(self.fraction_zeros).min(fraction.len())],
            ),
            false => (whole, fraction),
        };
        let hides_zero =
            whole == "0" && self.fraction > 0 && self.first_zero.is_none() && !fraction.is_empty();
        let whole = if hides_zero { "" } else { whole };
        let leading =
            |place: usize| if self.first_zero.is_some_and(|first| first <= place) { b'0' } else { b' ' };
        let point = Some(b'.').filter(|_| {
            self.has_point
                && digits != "NaN"
                && (self.fill_mode || self.fraction == 0 || !fraction.is_empty())
        });
        let point = point.filter(|_| self.fraction > 0 || !hashes.is_empty());
        (0..self.whole - whole.len())
            .map(leading)
            .chain(whole.bytes())
            .chain(point)
            .chain(fraction.bytes())
            .collect()
    }

    fn write_rounded(&self, number: &Numeric, negative: bool, out: &mut String) {
        let digits = number.abs().to_string();
        let blank = if self.fill_mode { "" } else { " " };
        let (before, after) = match (self.sign, negative) {
            (Sign::Minus, _) => (if negative { "-" } else { blank }, ""),
            (Sign::Before, _) => (if negative { "-" } else { "+" }, ""),
            (Sign::After, _) => ("", if negative { "-" } else { "+" }),
            (Sign::Brackets, true) => ("<", ">"),
            (Sign::Brackets, false) => (blank, blank),
            (Sign::Elsewhere, _) => ("", ""),
        };
        let places = self.places(&digits);
        let (first, is_roman) = (
            places.iter().position(|place| *place != b' '),
            self.pieces.iter().any(|piece| matches!(piece, Piece::Roman(_))),
        );
        let mut next = 0;
        for piece in &self.pieces {
            match piece {
                Piece::Place if is_roman || next == places.len() => {}
                Piece::Place => {
                    out.push_str(if Some(next) == first { before } else { "" });
                    if places[next] == b' ' {
                        out.push_str(blank)
                    } else {
                        out.push(places[next].into())
                    }
                    next += 1;
                    out.push_str(if next == places.len() { after } else { "" });
                }
                Piece::Comma => out.push_str(if next > 0 && !matches!(places[next - 1], b' ' | b'.') {
                    ","
                } else {
                    blank
                }),
                Piece::Sign(plus, minus) => out.extend(
                    Some(if negative { minus } else { plus }).filter(|sign| **sign != ' ' || !self.fill_mode),
                ),
                Piece::Currency => out.push(' '),
                Piece::Ordinal(_)
                    if negative || self.has_point || is_roman || places.first() == Some(&b'#') => {}
                Piece::Ordinal(upper) => out.push_str(ordinal_suffix(&digits, *upper)),
                Piece::Roman(upper) => {
                    let value = number.to_i64().filter(|value| (1..4000).contains(value));
                    let numeral = value.map_or("#".repeat(ROMAN_WIDTH), |value| roman(value as u64));
                    out.push_str(&blank.repeat(ROMAN_WIDTH - numeral.len()));
                    out.push_str(&if *upper { numeral } else { numeral.to_ascii_lowercase() });
                }
                Piece::Literal(text) => out.push_str(text),
            }
        }
    }

    pub fn read(&self, text: &str) -> Result<Numeric> {
        if self.scientific || self.pieces.iter().any(|piece| matches!(piece, Piece::Roman(_))) {
            return Err(Error::unsupported("\"EEEE\" or \"RN\" for input"));
        }
        let (mut rest, mut digits, mut negative) = (text.chars().peekable(), String::new(), false);
        let is_data = |next: &char| matches!(next, '0'..='9' | '.' | ',' | '+' | '-');
        for piece in &self.pieces {
            match piece {
                Piece::Place => {
                    rest.next_if_eq(&' ');
                    let is_sign = |next: &char| {
                        matches!(next, '+' | '-') || *next == '<' && self.sign == Sign::Brackets
                    };
                    negative |= rest
                        .next_if(|next| digits.is_empty() && is_sign(next))
                        .is_some_and(|sign| sign != '+');
                    match (rest.next(), digits.split_once('.')) {
                        (Some('0'..='9'), Some((_, fraction))) if fraction.len() == self.fraction => {}
                        (Some(digit @ '0'..='9'), _) => digits.push(digit),
                        (Some('.'), None) if self.has_point => digits.push('.'),
                        (Some('-'), _) => negative |= self.sign != Sign::Minus,
                        _ => {}
                    }
                    negative |= self.sign == Sign::After && rest.peek() == Some(&'-');
                }
                Piece::Comma => _ = rest.next_if_eq(&','),
                Piece::Sign(plus, minus) => {
                    negative |=
                        rest.next_if(|next| next == plus || next == minus || !is_data(next)) == Some('-')
                }
                Piece::Currency => _ = rest.next_if(|next| !is_data(next)),
                Piece::Ordinal(_) => (0..2).for_each(|_| _ = rest.next_if(|next| !is_data(next))),
                Piece::Literal(text) => text.chars().for_each(|_| _ = rest.next()),
                Piece::Roman(_) => {}
            }
        }
        let number = Numeric::parse(&format!("{}{digits}", if negative { '-' } else { ' ' }))?;
        let number = number.fit(Digits {
            precision: (self.whole + number.scale() as usize).min(u16::MAX.into()) as u16,
            scale: number.scale() as i16,
        })?;
        self.shift.map_or(Ok(number.clone()), |shift| {
            number.apply(
                Arithmetic::Multiply,
                &Numeric::from_big(1.into(), shift as i32)?.rounded(16, Rounding::Nearest),
            )
        })
    }
}
