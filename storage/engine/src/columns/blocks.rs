//! From the engine's columns to the arrays and blocks that scans read.

use std::sync::Arc;

use arrow_array::GenericByteViewArray;
use arrow_array::builder::make_view;
use arrow_array::types::{
    BinaryViewType, ByteViewType, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNanoType, StringViewType,
};
use arrow_buffer::{IntervalMonthDayNano, NullBuffer};
use damson_types::scan::{Attribute, Block, Codes};
use damson_types::views::Views;
use damson_types::{ArrayRef, Layout, Type, column, rows, simd};

use super::dictionary::Dictionary;
use super::{Form, Strings, Values};

fn null_buffer(valid: &[bool]) -> Option<NullBuffer> {
    valid.contains(&false).then(|| simd::test(valid, |valid| valid).into())
}

impl Values {
    pub fn into_array(self) -> ArrayRef {
        let (words, nulls) = (self.words, null_buffer(&self.valid));
        match self.form {
            Form::Bool => column::booleans(simd::test(&words, |word| word != 0), nulls),
            Form::Int16 => column::primitive::<Int16Type>(simd::map(&words, |word| word as i16), nulls),
            Form::Int32 => column::primitive::<Int32Type>(simd::map(&words, |word| word as i32), nulls),
            Form::Int64 => column::primitive::<Int64Type>(words, nulls),
            Form::Decimal(scale) => column::decimal64(words, scale, nulls),
            Form::Float32 => {
                column::primitive::<Float32Type>(simd::map(&words, |word| f32::from_bits(word as u32)), nulls)
            }
            Form::Float64 => column::primitive::<Float64Type>(bytemuck::cast_vec::<i64, f64>(words), nulls),
            Form::Interval => column::primitive::<IntervalMonthDayNanoType>(intervals(&self.strings), nulls),
            Form::Text => views::<StringViewType>(self.strings, nulls),
            Form::Bytes => views::<BinaryViewType>(self.strings, nulls),
        }
    }

    /// Keeps text as it is.
    pub fn into_block(self, ty: &Type) -> Block {
        match self
            .range()
            .filter(|_| ty.layout() != Layout::Numeric)
            .and_then(|range| Some((range.0, narrow(&self.words, range)?)))
        {
            Some((base, codes)) => Block::Narrow { base, codes, nulls: null_buffer(&self.valid) },
            None => Block::Plain(self.into_array()),
        }
    }

    /// Gives text a dictionary if it has few values.
    pub fn into_coded_block(self, ty: &Type) -> Block {
        match (self.form == Form::Text && self.len() > 0).then(|| Dictionary::of(&self.strings)).flatten() {
            Some(dictionary) => dictionary.into_block(&self.valid),
            None => self.into_block(ty),
        }
    }
}

impl Dictionary {
    pub fn into_block(self, valid: &[bool]) -> Block {
        let codes = narrow(&self.codes, (0, self.entries.len() as i64 - 1)).expect("a dictionary is small");
        Block::Dictionary {
            codes,
            values: views::<StringViewType>(self.entries, None),
            nulls: null_buffer(valid),
        }
    }
}

/// Each word less `low`, unless that needs more than 32 bits.
pub fn narrow(words: &[i64], (low, high): (i64, i64)) -> Option<Codes> {
    Some(match high.abs_diff(low) {
        0..0x100 => Codes::U8(simd::map(words, move |word| word.wrapping_sub(low) as u8)),
        0x100..0x1_0000 => Codes::U16(simd::map(words, move |word| word.wrapping_sub(low) as u16)),
        0x1_0000..0x1_0000_0000 => Codes::U32(simd::map(words, move |word| word.wrapping_sub(low) as u32)),
        _ => return None,
    })
}

/// The column of rows that were written before it was added.
pub fn missing_block(attribute: &Attribute, rows: usize) -> Block {
    Block::Plain(column::repeat(&rows::column(&attribute.ty, std::slice::from_ref(&attribute.missing)), rows))
}

fn intervals(strings: &Strings) -> Vec<IntervalMonthDayNano> {
    simd::generate(strings.len(), |row| {
        let fields = strings.head(row);
        IntervalMonthDayNano::new(fields as i32, (fields >> 32) as i32, (fields >> 64) as i64)
    })
}

fn views<T: ByteViewType>(strings: Strings, nulls: Option<NullBuffer>) -> ArrayRef {
    let views = simd::generate(strings.len(), |row| match strings.get(row) {
        short if short.len() <= 12 => strings.head(row) << 32 | short.len() as u128,
        long => make_view(long, 0, strings.start(row) as u32),
    });
    let has_long = views.iter().any(|&view| view as u32 > 12);
    let buffers = if has_long { Views::buffers_of(strings.bytes) } else { vec![] };
    // SAFETY: each view lies within the first buffer. Text came from a string array, directly or under a checksum.
    Arc::new(unsafe { GenericByteViewArray::<T>::new_unchecked(views.into(), buffers.into(), nulls) })
}
