//! A kernel's view of one row of its arguments.

use std::any::Any;
use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, IntervalMonthDayNanoType};
use arrow_array::{Array, BinaryViewArray, StringViewArray};
use arrow_buffer::{IntervalMonthDayNano, NullBuffer};
use arrow_schema::DataType;
use damson_types::numeric::Reader;
use damson_types::text::{self, Context};
use damson_types::{Interval, Layout, Numeric, Result, Type, Value, Zone, column, list, rows, simd};

use super::Call;

/// One argument, in the form that its type is read in. The other forms are empty.
struct Argument<'a> {
    /// All ones for a column, and zero for a constant.
    mask: usize,
    layout: Layout,
    nulls: Option<&'a NullBuffer>,
    integers: Cow<'a, [i64]>,
    floats: Cow<'a, [f64]>,
    intervals: &'a [IntervalMonthDayNano],
    numerics: Option<Reader<'a>>,
    strings: Option<&'a StringViewArray>,
    binaries: Option<&'a BinaryViewArray>,
}

/// What `prepared` last made, and the views of the strings that it was made from.
type Prepared = ([u128; 2], Rc<dyn Any>);

/// The accessors panic if the argument has another type. A NULL reads as any value.
pub struct Row<'a> {
    pub call: &'a Call<'a>,
    pub context: Context,
    pub position: usize,
    args: Vec<Argument<'a>>,
    gave_null: Cell<bool>,
    prepared: RefCell<Option<Prepared>>,
}

pub fn floats(column: &dyn Array) -> Cow<'_, [f64]> {
    match column.data_type() {
        DataType::Float32 => simd::map(column.as_primitive::<Float32Type>().values(), f64::from).into(),
        DataType::Float64 => Cow::Borrowed(column.as_primitive::<Float64Type>().values()),
        _ => Cow::Borrowed(&[]),
    }
}

impl<'a> Row<'a> {
    pub fn new(call: &'a Call<'a>) -> Result<Row<'a>> {
        let args = call.args.iter().zip(call.arg_types).map(|(operand, ty)| {
            let values = operand.values.as_ref();
            let integers = match values.as_boolean_opt() {
                Some(truths) => truths.values().iter().map(i64::from).collect(),
                None => column::integers(values).unwrap_or_default(),
            };
            Argument {
                mask: if operand.constant { 0 } else { usize::MAX },
                layout: ty.layout(),
                nulls: values.nulls(),
                integers,
                floats: floats(values),
                intervals: values
                    .as_primitive_opt::<IntervalMonthDayNanoType>()
                    .map_or(&[], |spans| spans.values()),
                numerics: matches!(ty, Type::Numeric(_)).then(|| Reader::new(values)),
                strings: values.as_string_view_opt(),
                binaries: values.as_binary_view_opt(),
            }
        });
        let (args, context) = (args.collect(), call.settings.context()?);
        Ok(Row {
            call,
            context,
            position: 0,
            args,
            gave_null: Cell::new(false),
            prepared: RefCell::new(None),
        })
    }

    #[inline(always)]
    fn argument(&self, arg: usize) -> (&Argument<'a>, usize) {
        let argument = &self.args[arg];
        (argument, self.position & argument.mask)
    }

    /// The number of arguments.
    #[inline]
    pub fn count(&self) -> usize {
        self.args.len()
    }

    #[inline]
    pub fn ty(&self, arg: usize) -> &'a Type {
        &self.call.arg_types[arg]
    }

    #[inline]
    pub fn zone(&self) -> &Zone {
        &self.context.zone
    }

    #[inline(always)]
    pub fn is_null(&self, arg: usize) -> bool {
        let (argument, row) = self.argument(arg);
        argument.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// An integer, a date, a time or a timestamp.
    #[inline(always)]
    pub fn int(&self, arg: usize) -> i64 {
        let (argument, row) = self.argument(arg);
        argument.integers[row]
    }

    #[inline]
    pub fn bool(&self, arg: usize) -> bool {
        self.int(arg) != 0
    }

    #[inline]
    pub fn float(&self, arg: usize) -> f64 {
        let (argument, row) = self.argument(arg);
        argument.floats[row]
    }

    #[inline]
    pub fn interval(&self, arg: usize) -> Interval {
        let (argument, row) = self.argument(arg);
        argument.intervals[row].into()
    }

    #[inline]
    pub fn numeric(&self, arg: usize) -> Numeric {
        let (argument, row) = self.argument(arg);
        argument.numerics.expect("the argument is a numeric").get(row)
    }

    #[inline(always)]
    pub fn text(&self, arg: usize) -> &'a str {
        let (argument, row) = self.argument(arg);
        argument.strings.expect("the argument is text").value(row)
    }

    /// Bytes, text, or the stored form of an array or a record.
    #[inline]
    pub fn bytes(&self, arg: usize) -> &'a [u8] {
        let (argument, row) = self.argument(arg);
        argument.binaries.map_or_else(|| self.text(arg).as_bytes(), |binaries| binaries.value(row))
    }

    /// The argument, if the overload has that many.
    #[inline]
    pub fn int_or(&self, arg: usize, default: i64) -> i64 {
        if arg < self.count() { self.int(arg) } else { default }
    }

    #[inline]
    pub fn text_or(&self, arg: usize, default: &'a str) -> &'a str {
        if arg < self.count() { self.text(arg) } else { default }
    }

    pub fn value(&self, arg: usize) -> Value {
        rows::get(&self.call.args[arg].values, self.ty(arg), self.argument(arg).1)
    }

    /// Appends the argument to the stored form of a list.
    #[inline(always)]
    pub fn push_item(&self, arg: usize, out: &mut Vec<u8>) {
        match self.args[arg].layout {
            _ if self.is_null(arg) => out.extend_from_slice(list::Item::NULL.bytes),
            Layout::Int16 | Layout::Int32 | Layout::Int64 => list::push_int(self.int(arg), out),
            Layout::Text => list::push_text(self.text(arg), out),
            Layout::Bytes if !self.ty(arg).is_plain_bytes() => list::push_list(self.bytes(arg), out),
            _ => list::push(&self.value(arg), out),
        }
    }

    /// Appends the text form of an argument that is not NULL.
    #[inline]
    pub fn write(&self, arg: usize, out: &mut String) {
        match self.ty(arg) {
            Type::Text | Type::Varchar(_) => out.push_str(self.text(arg)),
            Type::Int2 | Type::Int4 | Type::Int8 => out.push_str(itoa::Buffer::new().format(self.int(arg))),
            ty => out.push_str(&text::format(&self.value(arg), ty, &self.context)),
        }
    }

    /// Makes the row's result NULL.
    #[inline]
    pub fn null<T: Default>(&self) -> Result<T> {
        self.gave_null.set(true);
        Ok(T::default())
    }

    #[inline]
    pub fn or_null<T: Default>(&self, result: Option<T>) -> Result<T> {
        result.map_or_else(|| self.null(), Ok)
    }

    #[inline]
    pub(super) fn take_null(&self) -> bool {
        self.gave_null.replace(false)
    }

    /// Something that depends only on up to two text arguments, made again only when they change.
    #[inline]
    pub fn prepared<T: 'static>(&self, args: [usize; 2], make: impl FnOnce() -> Result<T>) -> Result<Rc<T>> {
        let view = |arg: usize| Some(self.args.get(arg)?.strings?.views()[self.argument(arg).1]);
        let key = args.map(|arg| view(arg).unwrap_or(0));
        if let Some((last, known)) = &*self.prepared.borrow()
            && *last == key
            && let Ok(known) = known.clone().downcast()
        {
            return Ok(known);
        }
        let made = Rc::new(make()?);
        self.prepared.replace(Some((key, made.clone())));
        Ok(made)
    }
}
