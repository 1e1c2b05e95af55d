//! Functions that return rows.

mod series;

use std::sync::LazyLock;

use damson_types::column::BATCH_ROWS;
use damson_types::text::compound;
use damson_types::{ArrayRef, ColumnBuilder, RecordField, Result, SqlState, Type, Value, list};

use crate::errors::fail;
use crate::function::{Call, Row, arrays, json, pattern, strings};
use crate::resolve::{self, Arguments, Registry, ResolvedTable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct TableFunctionId(u16);

/// About `BATCH_ROWS` result rows, in the order of the input rows that made them.
pub struct Expansion {
    pub input_rows: Vec<u32>,
    pub columns: Vec<ArrayRef>,
}

pub type Expansions = Box<dyn Iterator<Item = Result<Expansion>>>;

pub(crate) enum Kernel {
    /// Adds all the rows for one row of arguments, none of them NULL. They are no larger than the arguments.
    Rows(fn(&Row, &mut [ColumnBuilder]) -> Result<()>),
    /// Likewise, but gets NULL arguments too.
    RowsSeeingNulls(fn(&Row, &mut [ColumnBuilder]) -> Result<()>),
    Lazy(fn(&Call) -> Result<Expansions>),
}

#[rustfmt::skip]
static KERNELS: &[(&str, Kernel)] = &[
    ("generate_series($, $) $ for int4 int8; generate_series($, $, $) $ for int4 int8", Kernel::Lazy(series::integers)),
    ("generate_series(numeric, numeric) numeric; generate_series(numeric, numeric, numeric) numeric", Kernel::Lazy(series::values)),
    ("generate_series($, $, interval) $ for timestamp timestamptz", Kernel::Lazy(series::values)),
    ("unnest(anyarray) anyelement; unnest(any, ...any) record", Kernel::RowsSeeingNulls(unnest)),
    ("generate_subscripts(anyarray, int4) int4; generate_subscripts(anyarray, int4, bool) int4", Kernel::Rows(subscripts)),
    ("_pg_expandarray(anyarray) record", Kernel::Rows(expand_array)),
    ("string_to_table(text, text) text; string_to_table(text, text, text) text", Kernel::RowsSeeingNulls(|r, out| {
        if !r.is_null(0) {
            strings::split(r, |part| out[0].push(&part.map_or(Value::Null, |part| Value::Text(part.into()))));
        }
        Ok(())
    })),
    ("regexp_matches(text, text, text = '') text[]", Kernel::Rows(pattern::matches_as_rows)),
    ("regexp_split_to_table(text, text, text = '') text", Kernel::Rows(|r, out| pattern::split(r, &mut |part| out[0].push_text(part)))),
    ("json_array_elements(json) {value: json}; jsonb_array_elements(jsonb) {value: jsonb}", Kernel::Rows(json::element_rows)),
    ("json_array_elements_text(json) {value: text}; jsonb_array_elements_text(jsonb) {value: text}", Kernel::Rows(json::element_rows)),
    ("json_each(json) {key: text, value: json}; jsonb_each(jsonb) {key: text, value: jsonb}", Kernel::Rows(json::member_rows)),
    ("json_each_text(json) {key: text, value: text}; jsonb_each_text(jsonb) {key: text, value: text}", Kernel::Rows(json::member_rows)),
    ("json_object_keys(json) text; jsonb_object_keys(jsonb) text", Kernel::Rows(json::member_rows)),
    ("jsonb_path_query jsonb_path_query_tz(target: jsonb, path: text, vars: jsonb = '{}', silent: bool = false) jsonb", Kernel::Rows(json::path_rows)),
    ("json_to_record(json) record; jsonb_to_record(jsonb) record", Kernel::Rows(json::record_row)),
    ("json_to_recordset(json) record; jsonb_to_recordset(jsonb) record", Kernel::Rows(json::record_rows)),
    ("json_populate_recordset(record, json) record; jsonb_populate_recordset(record, jsonb) record", Kernel::RowsSeeingNulls(json::populated_rows)),
];

pub(crate) static TABLE_FUNCTIONS: LazyLock<Registry<Kernel>> =
    LazyLock::new(|| Registry::new(KERNELS.iter().map(|(declaration, kernel)| (*declaration, kernel))));

pub(crate) fn resolve(name: &str, arguments: Arguments) -> Result<ResolvedTable> {
    let chosen = resolve::choose(name, &TABLE_FUNCTIONS.candidates(name), arguments)?;
    let field = |name: &str, ty: &Type| RecordField { name: name.into(), ty: ty.clone() };
    let elements = || chosen.args.iter().map(|arg| arg.ty.element());
    let columns = match (name, &chosen.result) {
        ("unnest", _) if chosen.args.len() > 1 => match elements().map(|ty| Some(field(name, ty?))).collect()
        {
            Some(columns) => columns,
            None => return fail(SqlState::UNDEFINED_FUNCTION, "the arguments of unnest must be arrays"),
        },
        ("unnest", element) => vec![field("", element)],
        ("_pg_expandarray", _) => {
            elements().flatten().map(|ty| field("x", ty)).chain([field("n", &Type::Int4)]).collect()
        }
        ("json_populate_recordset" | "jsonb_populate_recordset", _) => {
            json::fields_of(&chosen.args[0].ty)?.to_vec()
        }
        (_, Type::Record(fields)) => fields.clone(),
        (_, ty) => vec![field("", ty)],
    };
    Ok(ResolvedTable {
        function: TableFunctionId(TABLE_FUNCTIONS.named(name)[chosen.position]),
        args: chosen.args,
        columns,
    })
}

impl TableFunctionId {
    pub fn name(self) -> &'static str {
        TABLE_FUNCTIONS.get(self.0).name
    }

    /// `call.result` is the type of the first of `columns`.
    pub fn expand(self, call: &Call, columns: &[Type]) -> Result<Expansions> {
        let (kernel, strict) = match TABLE_FUNCTIONS.get(self.0).entry {
            Kernel::Lazy(kernel) => return kernel(call),
            Kernel::Rows(kernel) => (kernel, true),
            Kernel::RowsSeeingNulls(kernel) => (kernel, false),
        };
        let (args, arg_types, settings) =
            (call.args.to_vec(), call.arg_types.to_vec(), call.settings.clone());
        let (columns, rows, mut next) = (columns.to_vec(), call.rows, 0);
        let kernel = *kernel;
        let mut next_batch = move || -> Result<Option<Expansion>> {
            let call =
                Call { args: &args, arg_types: &arg_types, result: &columns[0], rows, settings: &settings };
            let (mut row, mut input_rows) = (Row::new(&call)?, Vec::new());
            let mut builders: Vec<ColumnBuilder> =
                columns.iter().map(|ty| ColumnBuilder::new(ty, &row.context, 0)).collect();
            while next < rows && input_rows.len() < BATCH_ROWS {
                (row.position, next) = (next, next + 1);
                if !strict || !(0..row.count()).any(|arg| row.is_null(arg)) {
                    kernel(&row, &mut builders)?;
                    input_rows.resize(builders[0].rows(), row.position as u32);
                }
            }
            let columns = builders.iter_mut().map(ColumnBuilder::finish).collect();
            Ok((!input_rows.is_empty()).then_some(Expansion { input_rows, columns }))
        };
        Ok(Box::new(std::iter::from_fn(move || next_batch().transpose()).flat_map(in_batches)))
    }
}

/// One input row may give many batches of rows.
fn in_batches(whole: Result<Expansion>) -> Vec<Result<Expansion>> {
    match whole {
        Ok(Expansion { input_rows, columns }) if input_rows.len() > 2 * BATCH_ROWS => {
            let part = |(number, rows): (usize, &[u32])| {
                let columns =
                    columns.iter().map(|column| column.slice(number * BATCH_ROWS, rows.len())).collect();
                Ok(Expansion { input_rows: rows.to_vec(), columns })
            };
            input_rows.chunks(BATCH_ROWS).enumerate().map(part).collect()
        }
        small => vec![small],
    }
}

/// Shorter arrays are padded with NULL.
fn unnest(r: &Row, out: &mut [ColumnBuilder]) -> Result<()> {
    for (arg, column) in out.iter_mut().enumerate().filter(|(arg, _)| !r.is_null(*arg)) {
        for item in list::items(r.bytes(arg)) {
            match item.is_list() && r.ty(arg).element().is_some_and(compound::nests) {
                true => arrays::each_leaf(item.payload, true, &mut |leaf| column.push_item(leaf)),
                false => column.push_item(item),
            }
        }
    }
    let longest = out.iter().map(ColumnBuilder::rows).max().unwrap_or(0);
    out.iter_mut().for_each(|column| (column.rows()..longest).for_each(|_| column.push_null()));
    Ok(())
}

fn subscripts(r: &Row, out: &mut [ColumnBuilder]) -> Result<()> {
    let (first, length) = (arrays::lower_bound(r.ty(0)), arrays::length(r).unwrap_or(0));
    for step in 0..length {
        out[0].push(&Value::Int(first + if r.int_or(2, 0) == 0 { step } else { length - 1 - step }));
    }
    Ok(())
}

/// Each element and its number from 1. JDBC reads index columns with it.
fn expand_array(r: &Row, out: &mut [ColumnBuilder]) -> Result<()> {
    let nests = r.ty(0).element().is_some_and(compound::nests);
    for (number, item) in (1..).zip(list::items(r.bytes(0))) {
        out[0].push_item(if nests && item.is_list() { list::Item::NULL } else { item });
        out[1].push(&Value::Int(number));
    }
    Ok(())
}
