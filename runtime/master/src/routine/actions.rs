//! Runs the statements of a function that leave its flow of control alone.

use damson_sql::Direction;
use damson_types::text::compound::MAX_ELEMENTS;
use damson_types::view_builder::MAX_VALUE_BYTES;
use damson_types::{Error, Result, SqlState, Type, Value};

use super::frame::{ANY_RECORD, Frame, Typed, row_type};
use super::parser::{state_named, state_of_code};
use super::syntax::*;
use crate::query::Rows;
use crate::query::rows::kept_row;
use crate::wire::backend::Severity;

impl<'p> Frame<'p> {
    pub async fn action(&mut self, line: &'p Line) -> Result<()> {
        match &line.statement {
            Statement::ReturnNext(None) => self.add_result(self.outputs()),
            Statement::ReturnNext(Some(value)) => self.add_result(self.evaluate(value).await?),
            Statement::ReturnQuery(query) => {
                self.return_rows(self.start_query(query).await?, usize::MAX).await
            }
            Statement::ReturnRow(sql) => self.return_rows(self.start(sql).await?, 1).await,
            Statement::Run { query, into, strict, may_drop_rows } => {
                self.run_query(query, into, *strict, *may_drop_rows).await
            }
            Statement::Call { sql, arguments } => self.call(sql, arguments).await,
            Statement::Raise(raise) => self.raise(raise).await,
            Statement::Reraise => Err(self.handled_error("RAISE without parameters")?.clone()),
            Statement::Assert { condition, .. } if self.holds(condition).await? => Ok(()),
            Statement::Assert { message: None, .. } => {
                Err(Error::new(SqlState::ASSERT_FAILURE, "assertion failed"))
            }
            Statement::Assert { message: Some(message), .. } => {
                Err(Error::new(SqlState::ASSERT_FAILURE, self.text_of(message).await?))
            }
            Statement::Diagnostics(items) => {
                for (target, item) in items {
                    self.assign(target, self.diagnostic(*item, line)?).await?;
                }
                Ok(())
            }
            Statement::Open { cursor, query } => self.open(*cursor, query).await,
            Statement::Fetch { cursor, direction, into } => self.fetch(*cursor, *direction, into).await,
            Statement::Close(cursor) => self.session.close_cursor(&self.cursor_name(*cursor)?),
            Statement::EndTransaction { commit } => self.session.restart_transaction(*commit).await,
            _ => Err(Error::internal("a statement of control flow is no action")),
        }
    }

    async fn run_query(
        &mut self,
        query: &Query,
        into: &[Target],
        strict: bool,
        may_drop_rows: bool,
    ) -> Result<()> {
        let mut rows = self.start_query(query).await?;
        match (rows.columns.is_some(), into.is_empty()) {
            (true, true) if !may_drop_rows => {
                return Err(Error::new(SqlState::SYNTAX_ERROR, "query has no destination for result data")
                    .hint("If you want to discard the results of a SELECT, use PERFORM instead."));
            }
            (false, false) => {
                return Err(Error::new(
                    SqlState::SYNTAX_ERROR,
                    "INTO used with a command that cannot return data",
                ));
            }
            _ => {}
        }
        let (count, counts_rows) = if into.is_empty() {
            let completion = rows.finish().await?;
            (completion.rows(0).unwrap_or(0), completion.rows(0).is_some())
        } else {
            let must_be_one = strict || matches!(query, Query::Static(sql) if sql.parsed.tag() != "SELECT");
            let (row, ty) = (rows.next_row().await?, row_type(&rows));
            if must_be_one && rows.next(1).await?.is_some() {
                return Err(Error::new(SqlState::TOO_MANY_ROWS, "query returned more than one row"));
            }
            if strict && row.is_none() {
                return Err(Error::new(SqlState::NO_DATA_FOUND, "query returned no rows"));
            }
            let count = row.is_some().into();
            drop(rows);
            self.assign_row(into, row, &ty).await.map(|()| (count, true))?
        };
        self.row_count = count;
        if counts_rows && matches!(query, Query::Static(_)) {
            self.set_found(count > 0);
        }
        Ok(())
    }

    /// Puts a procedure's outputs in the variables that stand at their places.
    async fn call(&mut self, sql: &Sql, arguments: &[Option<Slot>]) -> Result<()> {
        let (prepared, parameters) = self.prepare(sql);
        let procedure = self.session.procedure_of(&prepared).await?;
        let mut rows = Box::pin(self.session.start(&prepared, parameters, false)).await?;
        let declared =
            procedure.iter().filter_map(|object| object.function()).flat_map(|function| &function.arguments);
        let outputs = declared.enumerate().filter(|(_, argument)| argument.is_output());
        let target = |(place, _)| arguments.get(place).copied().flatten().map(Target::whole);
        let not_writable = || {
            Error::new(
                SqlState::SYNTAX_ERROR,
                "the argument for a procedure's output parameter must be a variable",
            )
        };
        let targets = outputs.map(target).collect::<Option<Vec<_>>>().ok_or_else(not_writable)?;
        self.assign_row(&targets, rows.next_row().await?, &row_type(&rows)).await
    }

    /// The function's output arguments, as its result.
    pub fn outputs(&self) -> Typed {
        let arguments = self.object.function().into_iter().flat_map(|function| &function.arguments);
        let mut outputs: Vec<_> = arguments
            .zip(&self.variables)
            .filter(|(argument, _)| argument.is_output())
            .map(|(_, output)| output.clone())
            .collect();
        if outputs.len() == 1 && !matches!(self.result_type, Type::Record(_)) {
            return outputs.remove(0);
        }
        let fields = outputs
            .iter()
            .map(|output| damson_types::RecordField { name: String::new(), ty: output.ty.clone() })
            .collect();
        Typed {
            ty: Type::Record(fields),
            value: Value::List(outputs.into_iter().map(|output| output.value).collect()),
        }
    }

    pub fn add_result(&mut self, result: Typed) -> Result<()> {
        if *self.result_type == ANY_RECORD {
            return Err(Error::unsupported("a function that returns a record with no declared columns"));
        }
        self.result_bytes += payload_bytes(&result.value);
        if self.results.len() == MAX_ELEMENTS || self.result_bytes > MAX_VALUE_BYTES {
            return Err(Error::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                format!("a function may return at most {MAX_ELEMENTS} rows, and 1 GB"),
            ));
        }
        self.results.push(self.convert(result, self.result_type)?);
        Ok(())
    }

    async fn return_rows(&mut self, mut rows: Rows, limit: usize) -> Result<()> {
        let (types, ty, first) = (rows.types(), row_type(&rows), self.results.len());
        let is_whole = matches!((&types[..], self.result_type), ([Type::Record(_)], Type::Record(_)))
            || !matches!(self.result_type, Type::Record(_));
        let wanted =
            if let (Type::Record(fields), false) = (self.result_type, is_whole) { fields.len() } else { 1 };
        if types.len() != wanted {
            return Err(Error::new(
                SqlState::DATATYPE_MISMATCH,
                "structure of query does not match function result type",
            )
            .detail(format!("The query returns {} columns, and the function {wanted}.", types.len())));
        }
        while self.results.len() - first < limit
            && let Some(batch) = rows.next(limit).await?
        {
            for row in 0..batch.rows {
                let row = Typed { value: Value::List(kept_row(&batch, &types, row)?), ty: ty.clone() };
                self.add_result(if is_whole { row.into_fields().remove(0) } else { row })?;
            }
        }
        self.count_rows((self.results.len() - first) as u64);
        Ok(())
    }

    async fn text_of(&self, sql: &Sql) -> Result<String> {
        let typed = self.evaluate(sql).await?;
        if typed.value.is_null() { Ok("<NULL>".into()) } else { self.format(&typed) }
    }

    async fn raise(&mut self, raise: &Raise) -> Result<()> {
        let usual = match raise.severity {
            Severity::Error => SqlState::RAISE_EXCEPTION,
            Severity::Warning => SqlState::WARNING,
            _ => SqlState::SUCCESSFUL_COMPLETION,
        };
        let (state, name) = raise.condition.clone().unwrap_or((usual, String::new()));
        let (mut error, mut parts) = (Error::new(state, name), vec![]);
        for part in &raise.message {
            parts.push(self.text_of(part).await?);
        }
        if let Some((format, arguments)) = parts.split_first() {
            error.message = substitute(format, arguments);
        }
        for (name, value) in &raise.options {
            let value = self.text_of(value).await?;
            match name.as_str() {
                "message" => error.message = value,
                "detail" => error.detail = Some(value),
                "hint" => error.hint = Some(value),
                "errcode" => error.state = state_of_code(&value).map_or_else(|| state_named(&value), Ok)?,
                _ => {}
            }
        }
        if error.message.is_empty() && parts.is_empty() {
            error.message = error.state.as_str().into();
        }
        if raise.severity == Severity::Error {
            return Err(error);
        }
        self.session.notify(raise.severity, &error);
        self.session.drain_notices().await
    }

    fn handled_error(&self, action: &str) -> Result<&Error> {
        self.caught.last().ok_or_else(|| {
            Error::new(SqlState(*b"0Z002"), format!("{action} cannot be used outside an exception handler"))
        })
    }

    fn diagnostic(&self, item: Diagnostic, line: &Line) -> Result<Typed> {
        let error = || self.handled_error("GET STACKED DIAGNOSTICS");
        Ok(Typed::text(match item {
            Diagnostic::RowCount => {
                return Ok(Typed { value: Value::Int(self.row_count as i64), ty: Type::Int8 });
            }
            Diagnostic::Place => return Ok(Typed::text(&self.place(line))),
            Diagnostic::State => error()?.state.as_str(),
            Diagnostic::Message => &error()?.message,
            Diagnostic::Detail => error()?.detail.as_deref().unwrap_or_default(),
            Diagnostic::Hint => error()?.hint.as_deref().unwrap_or_default(),
            Diagnostic::ErrorContext => error()?.context.as_deref().unwrap_or_default(),
        }))
    }

    /// Sets a declared cursor's parameters, and returns its query.
    pub async fn cursor_query(&mut self, cursor: Slot, arguments: &[Sql]) -> Result<&'p Sql> {
        let cursor = self.program.slots[cursor].cursor.as_ref().expect("the parser found it declared");
        for ((slot, ty), argument) in cursor.parameters.iter().zip(arguments) {
            self.declare(*slot, self.resolve(ty)?);
            self.set(*slot, self.evaluate(argument).await?)?;
        }
        Ok(&cursor.query)
    }

    async fn open(&mut self, cursor: Slot, query: &CursorQuery) -> Result<()> {
        if self.variables[cursor].value.is_null() {
            self.set(cursor, Typed::text(&format!("<unnamed portal {}>", self.session.master.ids.query())))?;
        }
        let (prepared, parameters) = match query {
            CursorQuery::Given(query) => self.prepare_query(query).await?,
            CursorQuery::Declared(arguments) => {
                let query = self.cursor_query(cursor, arguments).await?;
                self.prepare(query)
            }
        };
        self.session.declare(&self.cursor_name(cursor)?, &prepared, parameters, false, false).await
    }

    async fn fetch(&mut self, cursor: Slot, direction: Direction, into: &[Target]) -> Result<()> {
        let mut rows = self.session.fetch(&self.cursor_name(cursor)?, direction, into.is_empty()).await?;
        let row = rows.next_row().await?;
        self.count_rows(rows.finish().await?.rows(0).unwrap_or(0));
        self.assign_row(into, row, &row_type(&rows)).await
    }

    fn cursor_name(&self, cursor: Slot) -> Result<String> {
        match &self.variables[cursor].value {
            Value::Text(name) => Ok(name.clone()),
            _ => Err(Error::new(
                SqlState::NULL_VALUE_NOT_ALLOWED,
                format!("cursor variable \"{}\" is null", self.program.slots[cursor].name),
            )),
        }
    }
}

/// Each `%` takes the next argument, and `%%` is one `%`.
fn substitute(format: &str, arguments: &[String]) -> String {
    let mut arguments = arguments.iter();
    let mut fill = |part: &str| {
        let mut pieces = part.split('%');
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |text, piece| text + arguments.next().map_or("", String::as_str) + piece)
    };
    format.split("%%").map(&mut fill).collect::<Vec<_>>().join("%")
}

/// About what the value takes in a column.
fn payload_bytes(value: &Value) -> usize {
    match value {
        Value::Text(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::List(values) => values.iter().map(payload_bytes).sum(),
        _ => 8,
    }
}
