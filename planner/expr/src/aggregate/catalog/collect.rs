//! Aggregates that join their inputs into one value.

use damson_types::text::{self, Context};
use damson_types::{ArrayRef, ColumnBuilder, Result, SqlState, Type, Value, list};

use crate::Settings;
use crate::aggregate::{Accumulator, AggregateCall, Groups};
use crate::errors::{check_size, fail};
use crate::eval::Operand;
use crate::function::{Call, Row, arrays, json};

/// Adds a row to a group's bytes, which are `None` until a row counts.
type Append = fn(&Row, &mut Option<Vec<u8>>) -> Result<()>;

struct Collector {
    append: Append,
    /// What ends a finished value.
    closing: &'static str,
    arg_types: Vec<Type>,
    result: Type,
    settings: Settings,
    states: Vec<Option<Vec<u8>>>,
    bytes: usize,
}

fn collector(
    call: &AggregateCall,
    settings: &Settings,
    closing: &'static str,
    append: Append,
) -> Box<dyn Accumulator> {
    let arg_types = call.args.iter().map(|arg| arg.ty.clone()).collect();
    let (result, settings) = (call.ty.clone(), settings.clone());
    Box::new(Collector { append, closing, arg_types, result, settings, states: vec![], bytes: 0 })
}

pub fn strings(call: &AggregateCall, settings: &Settings) -> Box<dyn Accumulator> {
    collector(call, settings, "", |r, state| {
        if !r.is_null(0) {
            if let (Some(joined), false) = (state.as_mut(), r.is_null(1)) {
                joined.extend_from_slice(r.bytes(1));
            }
            state.get_or_insert_default().extend_from_slice(r.bytes(0));
        }
        Ok(())
    })
}

pub fn array(call: &AggregateCall, settings: &Settings) -> Box<dyn Accumulator> {
    collector(call, settings, "", |r, state| {
        let items = state.get_or_insert_default();
        if let Type::Array(element) = r.ty(0) {
            let first = list::items(items).next().map(|first| arrays::dimensions(first.payload, element));
            match () {
                () if r.is_null(0) => {
                    return fail(SqlState::NULL_VALUE_NOT_ALLOWED, "cannot accumulate null arrays");
                }
                () if first.is_some_and(|first| first != arrays::dimensions(r.bytes(0), element)) => {
                    return fail(
                        SqlState::ARRAY_SUBSCRIPT_ERROR,
                        "cannot accumulate arrays of different dimensionality",
                    );
                }
                () if r.bytes(0).is_empty() => {
                    return fail(SqlState::ARRAY_SUBSCRIPT_ERROR, "cannot accumulate empty arrays");
                }
                () => arrays::check_nestable(r.bytes(0), element)?,
            }
        }
        r.push_item(0, items);
        Ok(())
    })
}

pub fn json_array(call: &AggregateCall, settings: &Settings) -> Box<dyn Accumulator> {
    collector(call, settings, "]", |r, state| {
        let is_compound = matches!(r.ty(0), Type::Array(_) | Type::Record(_)) && !r.is_null(0);
        let mut part = String::from(if state.is_none() {
            "["
        } else if is_compound {
            ", \n "
        } else {
            ", "
        });
        json::write_argument(r, 0, &mut part);
        state.get_or_insert_default().extend_from_slice(part.as_bytes());
        Ok(())
    })
}

pub fn json_object(call: &AggregateCall, settings: &Settings) -> Box<dyn Accumulator> {
    collector(call, settings, " }", |r, state| {
        let mut part = String::from(if state.is_none() { "{ " } else { ", " });
        json::write_member(r, 0, &mut part)?;
        state.get_or_insert_default().extend_from_slice(part.as_bytes());
        Ok(())
    })
}

impl Accumulator for Collector {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.states.resize(group_count, None);
        let args: Vec<Operand> = args.iter().cloned().map(Operand::column).collect();
        let call = Call {
            args: &args,
            arg_types: &self.arg_types,
            result: &self.result,
            rows: groups.rows(),
            settings: &self.settings,
        };
        let mut row = Row::new(&call)?;
        for position in 0..call.rows {
            row.position = position;
            let state = &mut self.states[groups.of(position)];
            self.bytes -= state.as_ref().map_or(0, Vec::capacity);
            let outcome = (self.append)(&row, state);
            self.bytes += state.as_ref().map_or(0, Vec::capacity);
            outcome.and(check_size(state.as_ref().map_or(0, Vec::len)))?;
        }
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        self.states.resize(group_count, None);
        let is_text = matches!(self.result, Type::Text | Type::Json | Type::Jsonb);
        let mut builder = ColumnBuilder::new(&self.result, &Context::default(), group_count);
        for state in &self.states {
            match state {
                None => builder.push(&Value::Null),
                Some(bytes) if is_text && self.closing.is_empty() => builder.push_text(text::utf8(bytes)?)?,
                Some(bytes) if is_text => builder.push_text(&[text::utf8(bytes)?, self.closing].concat())?,
                Some(bytes) => builder.push(&Value::Bytes(bytes.clone())),
            }
        }
        Ok(builder.finish())
    }

    fn memory_bytes(&self) -> usize {
        self.bytes + size_of_val(self.states.as_slice())
    }
}
