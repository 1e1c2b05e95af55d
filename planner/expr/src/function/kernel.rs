//! The shapes of kernel, and the loops that run them over a batch.
//!
//! Most kernels are plain functions of one row, so each loop here is compiled once for all of them. Those whose
//! work is less than the cost of that call take whole columns.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::IntervalMonthDayNanoType;
use arrow_array::{Array, StringViewArray};
use arrow_buffer::{BooleanBufferBuilder, IntervalMonthDayNano, NullBuffer};
use damson_types::builder::{float_column, integer_column};
use damson_types::text::compound;
use damson_types::text::number::integer_range;
use damson_types::view_builder::{INLINE_BYTES, ViewBuilder, inline_view, long_view};
use damson_types::views::Views;
use damson_types::{ArrayRef, ColumnBuilder, Interval, Numeric, Result, Type, Value, column, numeric, simd};

use super::size::Growth;
use super::{Call, Row};
use crate::errors::{check_sizes, out_of_range};
use crate::resolve::Signature;
use crate::{Expr, Volatility};

#[derive(Clone, Copy)]
pub enum Kernel {
    Bool(fn(&Row) -> Result<bool>),
    /// Also dates, times and timestamps. A result that its type cannot hold is an error.
    Int(fn(&Row) -> Result<i64>),
    Float(fn(&Row) -> Result<f64>),
    Numeric(fn(&Row) -> Result<Numeric>),
    Interval(fn(&Row) -> Result<Interval>),
    /// Writes to a buffer that starts empty.
    Text(fn(&Row, &mut String) -> Result<()>),
    /// Also arrays and records, in their stored form.
    Bytes(fn(&Row, &mut Vec<u8>) -> Result<()>),
    /// Returns a part of the first argument, which is not copied.
    Part(for<'a> fn(&Row<'a>) -> Result<&'a str>),
    /// Adds one value of any type.
    Any(fn(&Row, &mut ColumnBuilder) -> Result<()>),
    Column(fn(&Call) -> Result<ArrayRef>),
    /// Stands for another expression of its arguments.
    Rewrite(fn(Vec<Expr>) -> Result<Expr>),
    /// Likewise, but gets the arguments as they were written.
    Syntax(fn(Vec<Expr>) -> Result<Expr>),
}

pub struct Function {
    pub declaration: &'static str,
    pub kernel: Kernel,
    pub strict: bool,
    pub prints: bool,
    pub(super) growth: Option<Growth>,
    volatility: Option<Volatility>,
    public: bool,
}

impl Kernel {
    /// A strict, immutable function. `Registry::new` describes declarations.
    pub const fn declare(self, declaration: &'static str) -> Function {
        Function {
            declaration,
            kernel: self,
            strict: true,
            prints: false,
            growth: None,
            volatility: Some(Volatility::Immutable),
            public: true,
        }
    }
}

/// A `LIST` of functions, each written `declaration [options] => kernel`.
macro_rules! functions {
    ($($declaration:literal $([$($option:ident $(($value:expr))?),+])? => $shape:ident($kernel:expr),)*) => {
        &[$($crate::function::Kernel::$shape($kernel).declare($declaration)$($(.$option($($value)?))+)?),*]
    };
}
pub(crate) use functions;

impl Function {
    /// The kernel also runs on rows with NULL arguments.
    pub const fn sees_nulls(self) -> Function {
        Function { strict: false, ..self }
    }

    /// It writes its arguments as text. So it is stable, and gets a `regclass` or its kin as a name.
    pub const fn prints(self) -> Function {
        Function { prints: true, ..self.stable() }
    }

    /// It can make far more than it reads. Results that would be too large are refused before any is made.
    pub(super) const fn grows(self, growth: Growth) -> Function {
        Function { growth: Some(growth), ..self }
    }

    pub const fn stable(self) -> Function {
        Function { volatility: Some(Volatility::Stable), ..self }
    }

    pub const fn volatile(self) -> Function {
        Function { volatility: Some(Volatility::Volatile), ..self }
    }

    /// Stable in the overloads that have a `timestamptz`, and otherwise immutable.
    pub const fn zoned(self) -> Function {
        Function { volatility: None, ..self }
    }

    /// Queries cannot call it by name, so its kernel may trust its arguments.
    pub const fn internal(self) -> Function {
        Function { public: false, ..self }
    }

    pub fn is_public(&self) -> bool {
        self.public
    }

    pub(super) fn volatility(&self, signature: &Signature) -> Volatility {
        self.volatility.unwrap_or_else(|| {
            let mut types =
                signature.parameters.iter().map(|parameter| &parameter.accepts).chain([&signature.result]);
            let zoned = types.any(|accepts| matches!(accepts.exact(), Some(Type::TimestampTz(_))));
            if zoned { Volatility::Stable } else { Volatility::Immutable }
        })
    }

    pub(super) fn apply(&self, call: &Call) -> Result<ArrayRef> {
        if self.strict && call.args.iter().any(|arg| arg.constant && arg.values.is_null(0)) {
            return Ok(column::nulls(call.result, call.rows));
        }
        let skipped = if self.strict { call.nulls() } else { None };
        if let Some(growth) = self.growth.filter(|growth| growth.may_overflow(call)) {
            let mut total = 0;
            each(call, skipped.clone(), |row, skip| {
                check_sizes(if skip { 0 } else { growth.least_bytes(row) }, &mut total)
            })?;
        }
        self.kernel.run(call, skipped)
    }
}

impl Call<'_> {
    /// The rows in which a column among the arguments is NULL.
    pub(crate) fn nulls(&self) -> Option<NullBuffer> {
        let columns = self.args.iter().filter(|arg| !arg.constant);
        columns
            .fold(None, |nulls, arg| NullBuffer::union(nulls.as_ref(), arg.values.nulls()))
            .filter(|nulls| nulls.null_count() > 0)
    }

    /// Runs a kernel on the rows whose arguments are not NULL. For whole-column kernels to fall back on.
    pub(crate) fn each_row(&self, kernel: Kernel) -> Result<ArrayRef> {
        kernel.run(self, self.nulls())
    }

    /// A function of two integer arguments for every row, NULL or not.
    #[inline(always)]
    pub(crate) fn zip_integers<T>(&self, function: impl Fn(i64, i64) -> T) -> Vec<T> {
        let (first, second) = (self.column(0), self.column(1));
        let [left, right] = [&first, &second].map(|side| column::integers(side).unwrap_or_default());
        let (left, right) = (&left[..self.rows], &right[..self.rows]);
        simd::run(
            #[inline(always)]
            || simd::generate(left.len(), |row| function(left[row], right[row])),
        )
    }

    pub(crate) fn integer_result(&self, values: Vec<i64>) -> Result<ArrayRef> {
        Ok(integer_column(values, self.result.layout(), self.nulls()))
    }

    pub(crate) fn column(&self, arg: usize) -> ArrayRef {
        self.args[arg].to_column(self.rows)
    }

    /// The argument, if it is the same in every row.
    pub(crate) fn constant(&self, arg: usize) -> Option<Value> {
        let operand = self.args.get(arg).filter(|operand| operand.constant)?;
        Some(damson_types::rows::get(&operand.values, &self.arg_types[arg], 0))
    }
}

/// Calls `step` with each row, and with whether it is to be skipped. Returns the rows whose result is NULL.
#[inline(always)]
fn each(
    call: &Call,
    skipped: Option<NullBuffer>,
    mut step: impl FnMut(&Row, bool) -> Result<()>,
) -> Result<Option<NullBuffer>> {
    let (mut row, mut null_results) = (Row::new(call)?, Vec::new());
    for position in 0..call.rows {
        row.position = position;
        step(&row, skipped.as_ref().is_some_and(|nulls| nulls.is_null(position)))?;
        if row.take_null() {
            null_results.push(position);
        }
    }
    Ok(with_nulls(skipped, &null_results, call.rows))
}

fn with_nulls(nulls: Option<NullBuffer>, more: &[usize], rows: usize) -> Option<NullBuffer> {
    if more.is_empty() {
        return nulls;
    }
    let mut valid = BooleanBufferBuilder::new(rows);
    valid.append_n(rows, true);
    more.iter().for_each(|row| valid.set_bit(*row, false));
    NullBuffer::union(nulls.as_ref(), Some(&valid.finish().into()))
}

#[inline(always)]
fn collect<T: Default>(
    call: &Call,
    skipped: Option<NullBuffer>,
    kernel: impl Fn(&Row) -> Result<T>,
) -> Result<(Vec<T>, Option<NullBuffer>)> {
    let mut values = Vec::with_capacity(call.rows);
    let nulls = each(call, skipped, |row, skip| {
        values.push(if skip { T::default() } else { kernel(row)? });
        Ok(())
    })?;
    Ok((values, nulls))
}

impl Kernel {
    fn run(self, call: &Call, skipped: Option<NullBuffer>) -> Result<ArrayRef> {
        let layout = call.result.layout();
        Ok(match self {
            Kernel::Bool(kernel) => {
                let (truths, nulls) = collect(call, skipped, kernel)?;
                column::booleans(simd::test(&truths, |truth| truth), nulls)
            }
            Kernel::Int(kernel) => {
                let (values, nulls) = collect(call, skipped, kernel)?;
                if !all_within(&values, integer_range(call.result)) {
                    return Err(out_of_range(call.result));
                }
                integer_column(values, layout, nulls)
            }
            Kernel::Float(kernel) => {
                collect(call, skipped, kernel).map(|(values, nulls)| float_column(values, layout, nulls))?
            }
            Kernel::Numeric(kernel) => {
                numeric::column(&collect(call, skipped, |row| kernel(row).map(Some))?.0)
            }
            Kernel::Interval(kernel) => {
                let (values, nulls) =
                    collect(call, skipped, |row| kernel(row).map(IntervalMonthDayNano::from))?;
                column::primitive::<IntervalMonthDayNanoType>(values, nulls)
            }
            Kernel::Text(kernel) => texts(call, skipped, kernel)?,
            Kernel::Bytes(kernel) => binaries(call, skipped, kernel)?,
            Kernel::Part(kernel) => parts(call, skipped, kernel)?,
            Kernel::Any(kernel) => {
                let mut builder = ColumnBuilder::new(call.result, &call.settings.context()?, call.rows);
                each(call, skipped, |row, skip| {
                    if skip {
                        builder.push_null()
                    } else {
                        kernel(row, &mut builder)?
                    }
                    Ok(())
                })?;
                builder.finish()
            }
            Kernel::Column(kernel) => kernel(call)?,
            Kernel::Rewrite(_) | Kernel::Syntax(_) => unreachable!("resolution replaces these"),
        })
    }
}

fn texts(
    call: &Call,
    skipped: Option<NullBuffer>,
    kernel: fn(&Row, &mut String) -> Result<()>,
) -> Result<ArrayRef> {
    let (mut views, mut text, mut total) = (ViewBuilder::with_capacity(call.rows), String::new(), 0);
    let nulls = each(call, skipped, |row, skip| {
        text.clear();
        if !skip {
            kernel(row, &mut text)?;
        }
        check_sizes(text.len(), &mut total).map(|()| views.push(text.as_bytes()))
    })?;
    // SAFETY: every value came from a `String`.
    Ok(unsafe { views.take_text(nulls) })
}

fn binaries(
    call: &Call,
    skipped: Option<NullBuffer>,
    kernel: fn(&Row, &mut Vec<u8>) -> Result<()>,
) -> Result<ArrayRef> {
    let (mut views, mut bytes, mut total) = (ViewBuilder::with_capacity(call.rows), Vec::new(), 0);
    let nulls = each(call, skipped, |row, skip| {
        bytes.clear();
        if !skip {
            kernel(row, &mut bytes)?;
        }
        // An element takes at least a byte.
        if bytes.len() > compound::MAX_ELEMENTS
            && let Type::Array(element) = call.result
        {
            compound::check_elements(super::arrays::dimensions(&bytes, element).iter().product())?;
        }
        check_sizes(bytes.len(), &mut total).map(|()| views.push(&bytes))
    })?;
    Ok(views.take_bytes(nulls))
}

fn parts(
    call: &Call,
    skipped: Option<NullBuffer>,
    kernel: for<'a> fn(&Row<'a>) -> Result<&'a str>,
) -> Result<ArrayRef> {
    let source = call.args[0].values.as_string_view();
    let (views, nulls) = collect(call, skipped, |row| {
        Ok(part_view(source, call.args[0].position(row.position), kernel(row)?))
    })?;
    // SAFETY: `part_view` gives the view of a string within the source's buffers.
    Ok(Arc::new(unsafe {
        StringViewArray::new_unchecked(views.into(), source.data_buffers().clone(), nulls)
    }))
}

/// The view of a part of a row's string, in the same buffers.
#[inline(always)]
pub(super) fn part_view(source: &StringViewArray, row: usize, part: &str) -> u128 {
    if part.len() <= INLINE_BYTES {
        return inline_view(part.as_bytes());
    }
    let (whole, view) = (source.value(row), source.views()[row]);
    let start = (part.as_ptr() as usize).wrapping_sub(whole.as_ptr() as usize);
    assert!(start <= whole.len() && part.len() <= whole.len() - start, "a part lies outside its string");
    long_view(part.as_bytes(), Views::buffer(view) as u32, (Views::offset(view) + start) as u32)
}

/// Whether every value, in NULL rows too, lies in the range. A kernel that finds so needs no check for each row.
pub(crate) fn all_within(values: &[i64], range: std::ops::RangeInclusive<i64>) -> bool {
    let (low, high) = range.into_inner();
    simd::run(
        #[inline(always)]
        || values.iter().fold(true, |all, value| all & (low <= *value) & (*value <= high)),
    )
}
