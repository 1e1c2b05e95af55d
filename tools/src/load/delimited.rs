//! Loads one CSV or TSV file.

use anyhow::{Result, anyhow};
use damson_formats::Spelling;
use damson_formats::saved::Rewriter;
use damson_types::copy::DateOrder;
use damson_types::text::quote_literal;

use super::input::Input;
use super::layout::Layout;
use super::{Load, Order, TextOptions};
use crate::client::Column;
use crate::names::column_list;
use crate::start::counted;

pub fn load(load: &Load, input: &Input) -> Result<u64> {
    let options = &load.options.text;
    let mut text = input.text(options.encoding, &load.progress)?;
    // A table made from a file is matched to it as it was made.
    let table = if load.options.create { &[] } else { &load.columns[..] };
    let Some(layout) = Layout::read(load.options, table, &mut text)? else { return Ok(0) };
    let columns = match &layout.headings {
        Some(headings) => {
            load.map_headings(&headings.iter().map(String::as_str).collect::<Vec<_>>(), input)?
        }
        None => load.columns.clone(),
    };
    let statement = load.copy_statement(&columns, &options.for_copy(&layout, &columns));
    let mut rewriter = Rewriter::new(layout.dialect, layout.uses, options.keep_empty_rows);
    let rows = load.client.copy_in(&statement, |send| {
        // A header that stands for all the lines before the data keeps the server's count of lines right.
        if layout.lines_before > 0 {
            send(format!("\"{}\"\n", "\n".repeat(layout.lines_before as usize - 1)).into_bytes())?;
        }
        let mut line = layout.lines_before + 1;
        loop {
            let mut rows = Vec::with_capacity(text.buffer.len() + 1);
            let length = rewriter.rewrite(&text.buffer, text.is_complete, &mut rows);
            line += memchr::memchr_iter(b'\n', &rows).count() as u64;
            text.buffer.drain(..length.map_err(|error| quote_fault(error, line))?);
            send(rows)?;
            if text.is_complete {
                return Ok(());
            }
            text.read_more()?;
        }
    })?;
    if rewriter.emptied_rows > 0 {
        let skipped = counted(rewriter.emptied_rows as usize, "row");
        load.note(
            input,
            &format!("has {skipped} of only delimiters, which --keep-empty-rows would load as NULLs"),
        );
    }
    Ok(rows)
}

pub fn quote_fault(error: damson_types::Error, line: u64) -> anyhow::Error {
    let advice = match error.message.contains("quote") {
        true => ": --no-quotes reads quotes as text, and --escape '\\' reads \\\" as a quote",
        false => "",
    };
    anyhow!("line {line}: {error}{advice}")
}

impl TextOptions {
    fn for_copy(&self, layout: &Layout, columns: &[Column]) -> String {
        let literal = |byte: u8| quote_literal(&char::from(byte).to_string());
        let (order, _) = DateOrder::NAMES
            .into_iter()
            .find(|(_, order)| *order == self.date_order())
            .expect("each order has a name");
        let mut options = format!(
            "FORMAT csv, DELIMITER {}, HEADER {}, DATE_ORDER '{order}'",
            literal(layout.dialect.delimiter),
            layout.lines_before > 0
        );
        // With one column, an empty line is a NULL.
        options += &format!(", SKIP_BLANK_LINES {}", columns.len() > 1);
        options.extend(self.null.as_ref().map(|null| format!(", NULL {}", quote_literal(null))));
        options.extend(
            self.decimal_separator().map(|separator| format!(", DECIMAL_SEPARATOR {}", literal(separator))),
        );
        // Some programs quote every field, even a missing number.
        let not_text =
            column_list(columns.iter().filter(|column| !column.ty.is_string()).map(|column| &column.name));
        options.extend((!not_text.is_empty()).then(|| format!(", FORCE_NULL ({not_text})")));
        options
    }

    fn date_order(&self) -> DateOrder {
        match self.date_order {
            Some(Order::Dmy) => DateOrder::DayMonthYear,
            Some(Order::Mdy) => DateOrder::MonthDayYear,
            Some(Order::Ymd) => DateOrder::YearMonthDay,
            None => DateOrder::Unknown,
        }
    }

    fn decimal_separator(&self) -> Option<u8> {
        self.decimal_comma.then_some(b',').or(self.thousands_commas.then_some(b'.'))
    }

    /// The spellings of dates and of numbers that the options give.
    pub fn spellings(&self) -> [Option<Spelling>; 2] {
        [
            self.date_order.map(|_| Spelling::Date(self.date_order())),
            self.decimal_separator().map(Spelling::Number),
        ]
    }
}
