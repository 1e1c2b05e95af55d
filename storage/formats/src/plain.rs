//! Reads the commonest values straight from a chunk: short unsigned numbers, ISO dates, and strings that fit.
//!
//! A number is read as one word of eight bytes, with whatever follows it masked off, so its length costs no branch.
//! Whatever is not plain is left to the types' own parsers, which also word the errors.

use damson_types::calendar::Civil;
use damson_types::numeric::POWERS_OF_TEN;
use damson_types::text::number::integer_range;
use damson_types::{ColumnBuilder, Layout, Type};

use crate::block::Field;
use crate::spelling::Spelling;

/// One in each byte.
const ONES: u64 = u64::MAX / 255;

#[derive(Clone, Copy)]
pub enum Plain {
    Integer { greatest: i64 },
    Decimal { precision: usize, scale: usize },
    Date,
    String { most_bytes: usize, is_padded: bool },
}

impl Plain {
    pub fn of(ty: &Type, spelling: Option<Spelling>) -> Option<Plain> {
        let string = |length: Option<u32>, is_padded| {
            Some(Plain::String { most_bytes: length.map_or(usize::MAX, |length| length as usize), is_padded })
        };
        match (ty, ty.layout()) {
            (Type::Int2 | Type::Int4 | Type::Int8, _) => {
                Some(Plain::Integer { greatest: *integer_range(ty).end() })
            }
            (_, Layout::Decimal(_)) if matches!(spelling, Some(Spelling::Number(b','))) => None,
            (Type::Numeric(Some(digits)), Layout::Decimal(scale)) => {
                Some(Plain::Decimal { precision: digits.precision.into(), scale: scale as usize })
            }
            (Type::Date, _) => Some(Plain::Date),
            (Type::Text, _) => string(None, false),
            (Type::Varchar(length), _) => string(*length, false),
            (Type::Char(length), _) => string(*length, true),
            _ => None,
        }
    }

    /// Adds the values of every `step`th field up to the first that is not plain, and gives their number. An empty
    /// field is never plain.
    pub fn push(self, builder: &mut ColumnBuilder, chunk: &str, fields: &[Field], step: usize) -> usize {
        let bytes = chunk.as_bytes();
        match self {
            Plain::Integer { greatest } => push_each(builder, fields, step, move |builder, field| {
                let integer = digits(word(bytes, field)?, field.length())?;
                (integer <= greatest).then(|| builder.push_fixed(integer))
            }),
            Plain::Decimal { precision, scale } => push_each(builder, fields, step, move |builder, field| {
                decimal(word(bytes, field)?, field.length(), precision, scale)
                    .map(|digits| builder.push_fixed(digits))
            }),
            Plain::Date => push_each(builder, fields, step, move |builder, field| {
                date(bytes.get(field.start()..)?.get(..field.length())?).map(|days| builder.push_fixed(days))
            }),
            Plain::String { most_bytes, is_padded } => {
                push_each(builder, fields, step, move |builder, field| {
                    let (rest, length) = (chunk.get(field.start()..)?, field.length());
                    let last = *rest.as_bytes().get(length.checked_sub(1)?)?;
                    (length <= most_bytes && !(is_padded && last == b' '))
                        .then(|| builder.push_prefix(rest, length))
                })
            }
        }
    }
}

/// A function of its own for each kind, so that the loop keeps its state in registers.
#[inline(never)]
fn push_each(
    builder: &mut ColumnBuilder,
    fields: &[Field],
    step: usize,
    push: impl Fn(&mut ColumnBuilder, Field) -> Option<()>,
) -> usize {
    let mut at = 0;
    while fields.get(at).and_then(|field| push(builder, *field)).is_some() {
        at += step;
    }
    at / step
}

/// The days of `YYYY-MM-DD`.
#[inline(always)]
fn date(text: &[u8]) -> Option<i64> {
    let &[_, _, _, _, b'-', _, _, b'-', tens, ones] = text else { return None };
    let start = u64::from_le_bytes(*text.first_chunk()?);
    let joined = start & 0xffff_ffff
        | (start >> 8) & 0xffff_0000_0000
        | u64::from(u16::from_le_bytes([tens, ones])) << 48;
    let [century, _, year, _, month, _, day, _] = pairs(joined, 8)?.to_le_bytes().map(i64::from);
    let year = 100 * century + year;
    Civil::checked(year, month, day).filter(|_| year > 0).map(Civil::days)
}

/// The eight bytes at the start of a field that has from one to eight.
#[inline(always)]
fn word(chunk: &[u8], field: Field) -> Option<u64> {
    let bytes = chunk.get(field.start()..)?.first_chunk()?;
    (1..=8).contains(&field.length()).then(|| u64::from_le_bytes(*bytes))
}

/// The word's first bytes, if all are digits, as four numbers of two digits in 16 bits each. `length` is from 1 to 8.
#[inline(always)]
fn pairs(word: u64, length: usize) -> Option<u64> {
    let digits = (word ^ (ONES * u64::from(b'0'))) << (64 - 8 * length);
    let are_below_ten = (digits.wrapping_add(ONES * (0x80 - 10)) | digits) & (ONES * 0x80) == 0;
    are_below_ten.then_some((digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff)
}

/// The number that they spell.
#[inline(always)]
fn digits(word: u64, length: usize) -> Option<i64> {
    let fours = (pairs(word, length)?.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64)
}

/// The digits of a `Layout::Decimal` value that needs no rounding.
#[inline(always)]
fn decimal(word: u64, length: usize, precision: usize, scale: usize) -> Option<i64> {
    let zeros = word ^ (ONES * u64::from(b'.'));
    let point =
        ((zeros.wrapping_sub(ONES) & !zeros & (ONES * 0x80)).trailing_zeros() as usize / 8).min(length);
    let whole = u64::MAX.unbounded_shr(64 - 8 * point as u32);
    let count = length - usize::from(point < length);
    let missing = scale.checked_sub(count - point).filter(|_| count > 0)?;
    let value = digits(word & whole | (word >> 8) & !whole, count)?;
    (value < POWERS_OF_TEN[precision.checked_sub(missing)?] as i64)
        .then(|| value * POWERS_OF_TEN[missing] as i64)
}

#[cfg(test)]
mod tests {
    use damson_types::Digits;
    use damson_types::text::Context;
    use proptest::prelude::*;

    use super::*;

    /// Whether the value is plain. If so, it must be read as its type reads it.
    fn is_plain(ty: &Type, value: &str, after: &str) -> bool {
        let [mut quick, mut general] = [(); 2].map(|()| ColumnBuilder::new(ty, &Context::default(), 1));
        let fields = [Field::new(1..1 + value.len())];
        let pushed = Plain::of(ty, None).unwrap().push(&mut quick, &format!("7{value}{after}"), &fields, 1);
        if pushed == 1 {
            general.push_text(value).unwrap();
        }
        assert_eq!(&quick.finish(), &general.finish(), "{value:?} as {ty}");
        pushed == 1
    }

    fn numeric(precision: u16, scale: i16) -> Type {
        Type::Numeric(Some(Digits { precision, scale }))
    }

    #[test]
    fn usual_values_are_plain() {
        let usual =
            [(Type::Int4, "12345678"), (numeric(9, 2), "0.5"), (Type::Date, "2024-02-29"), (Type::Text, "é")];
        assert!(usual.iter().all(|(ty, value)| is_plain(ty, value, ",1.5,,,,,")));
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn a_plain_value_is_read_as_its_type_reads_it(
            values in prop::collection::vec("[0-9]{0,9}|[0-9]{0,5}\\.[0-9]{0,4}|[0-9./: é-]{0,9}|[aé ]{0,40}|202[0-4]-[01][0-3]-[0-3][019]", 20),
            after in "[0-9.,é]{0,80}",
        ) {
            let numbers = [Type::Int2, Type::Int8, numeric(5, 2), numeric(18, 18), numeric(2, 4), numeric(18, 0)];
            let others = [Type::Date, Type::Text, Type::Varchar(Some(14)), Type::Char(Some(5))];
            for (ty, value) in numbers.iter().chain(&others).flat_map(|ty| values.iter().map(move |value| (ty, value))) {
                is_plain(ty, value, &after);
            }
        }
    }
}
