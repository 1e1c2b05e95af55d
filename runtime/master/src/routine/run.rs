//! A function's flow of control: blocks, handlers, conditions and loops.

use damson_types::text::compound;
use damson_types::{Error, Result, SqlState, Type, Value};
use futures::future::LocalBoxFuture;

use super::Nested;
use super::frame::{ANY_RECORD, Frame, Typed, row_type};
use super::syntax::*;
use crate::query::Rows;

/// Where control goes after a statement.
#[derive(PartialEq)]
pub enum Flow<'p> {
    Onward,
    Leave { next: bool, label: Option<&'p str> },
    Return,
}

impl<'p> Frame<'p> {
    pub fn run<'a>(&'a mut self, lines: &'p [Line]) -> LocalBoxFuture<'a, Result<Flow<'p>>> {
        Box::pin(async move {
            // Even an empty loop can be cancelled.
            damson_reactor::yield_if_needed().await;
            for line in lines {
                match self.statement(line).await.map_err(|error| self.locate(error, line))? {
                    Flow::Onward => {}
                    flow => return Ok(flow),
                }
            }
            Ok(Flow::Onward)
        })
    }

    pub fn place(&self, line: &Line) -> String {
        let language = if self.program.is_sql { "SQL" } else { "PL/pgSQL" };
        format!("{language} function {} line {}", self.object.name, line.number)
    }

    /// Only the innermost statement of each function is named.
    fn locate(&self, mut error: Error, line: &Line) -> Error {
        let place = self.place(line);
        let function = place.trim_end_matches(|c: char| c.is_ascii_digit());
        error.position = None;
        match &mut error.context {
            Some(context) if context.lines().next_back().is_some_and(|last| last.starts_with(function)) => {}
            Some(context) => *context = format!("{context}\n{place}"),
            None => error.context = Some(place),
        }
        error
    }

    async fn statement(&mut self, line: &'p Line) -> Result<Flow<'p>> {
        match &line.statement {
            Statement::Block(block) => return self.block(block).await,
            Statement::Choose { branches, otherwise } => {
                for (condition, body) in branches {
                    if self.holds(condition).await? {
                        return self.run(body).await;
                    }
                }
                return self
                    .run(
                        otherwise
                            .as_ref()
                            .ok_or_else(|| Error::new(SqlState::CASE_NOT_FOUND, "case not found"))?,
                    )
                    .await;
            }
            Statement::Loop { label, over, body } => {
                return Box::pin(self.repeat(label.as_deref(), over, body)).await;
            }
            Statement::Leave { condition: Some(condition), .. } if !self.holds(condition).await? => {}
            Statement::Leave { next, label, .. } => {
                return Ok(Flow::Leave { next: *next, label: label.as_deref() });
            }
            Statement::Return(value) => {
                if let Some(value) = value {
                    self.add_result(self.evaluate(value).await?)?;
                }
                return Ok(Flow::Return);
            }
            Statement::Assign(target, value) => {
                if !self.append_in_place(target, value).await? {
                    self.assign(target, self.evaluate(value).await?).await?
                }
            }
            Statement::Declare { slot, ty, initial } => {
                self.declare(*slot, self.resolve(ty)?);
                if let Some(initial) = initial {
                    self.set(*slot, self.evaluate(initial).await?)?;
                }
            }
            _ => Box::pin(self.action(line)).await?,
        }
        Ok(Flow::Onward)
    }

    async fn block(&mut self, block: &'p Block) -> Result<Flow<'p>> {
        self.run(&block.declarations).await?;
        let flow = if block.handlers.is_empty() {
            self.run(&block.body).await?
        } else {
            Box::pin(self.guarded(block)).await?
        };
        Ok(match flow {
            Flow::Leave { label: label @ Some(_), .. } if label == block.label.as_deref() => Flow::Onward,
            flow => flow,
        })
    }

    /// An error undoes the block's changes to the database, but not to variables.
    async fn guarded(&mut self, block: &'p Block) -> Result<Flow<'p>> {
        let (mark, atomic) = (self.session.mark(), Nested::enter(self.session, false)?);
        let outcome = self.run(&block.body).await;
        drop(atomic);
        let Err(error) = outcome else { return outcome };
        let catches = |condition: &Option<SqlState>| match condition {
            None => ![SqlState::QUERY_CANCELED, SqlState::ASSERT_FAILURE].contains(&error.state),
            Some(state) => {
                *state == error.state || state.0[2..] == *b"000" && state.0[..2] == error.state.0[..2]
            }
        };
        let Some(handler) = block.handlers.iter().find(|handler| handler.conditions.iter().any(catches))
        else {
            return Err(error);
        };
        self.session.roll_back_to(&mark);
        self.variables[block.state] = Typed::text(error.state.as_str());
        self.variables[block.state + 1] = Typed::text(&error.message);
        self.caught.push(error);
        let flow = self.run(&handler.body).await;
        self.caught.pop();
        flow
    }

    async fn repeat(
        &mut self,
        label: Option<&str>,
        over: &'p Iteration,
        body: &'p [Line],
    ) -> Result<Flow<'p>> {
        let (mut source, mut has_run) = (self.source(over).await?, false);
        let flow = loop {
            let has_next = match (&mut source, over) {
                (_, Iteration::While(condition)) => self.holds(condition).await?,
                (Source::Values(values), Iteration::Range { slot, .. }) => {
                    values.next().map(|next| self.variables[*slot] = next).is_some()
                }
                (Source::Values(values), Iteration::Elements { into, .. }) => match values.next() {
                    Some(Typed { value: Value::List(fields), ty: ty @ Type::Record(_) }) => {
                        self.assign_row(into, Some(fields), &ty).await.map(|()| true)?
                    }
                    Some(element) if into.len() == 1 => {
                        self.assign(&into[0], element).await.map(|()| true)?
                    }
                    Some(_) => self.assign_row(into, None, &ANY_RECORD).await.map(|()| true)?,
                    None => false,
                },
                (Source::Rows(rows, ty), Iteration::Rows { into, .. } | Iteration::Cursor { into, .. }) => {
                    match rows.next_row().await? {
                        None => false,
                        row => self.assign_row(into, row, ty).await.map(|()| true)?,
                    }
                }
                _ => true,
            };
            if !has_next {
                break Flow::Onward;
            }
            has_run = true;
            match self.run(body).await? {
                Flow::Onward => {}
                Flow::Leave { next: true, label: named } if named.is_none() || named == label => {}
                Flow::Leave { label: named, .. } if named.is_none() || named == label => break Flow::Onward,
                flow => break flow,
            }
        };
        if !matches!(source, Source::None) {
            self.set_found(has_run);
        }
        Ok(flow)
    }

    /// A query is read to its end first, so the loop's body may change or drop its tables, or commit.
    async fn source(&mut self, over: &Iteration) -> Result<Source> {
        let rows = match over {
            Iteration::Forever | Iteration::While(_) => return Ok(Source::None),
            Iteration::Range { slot, from, to, step, reverse } => {
                let (from, to) = (self.bound(from).await?, self.bound(to).await?);
                let step = if let Some(step) = step { self.bound(step).await? } else { 1 };
                if step <= 0 {
                    return Err(Error::new(
                        SqlState::INVALID_PARAMETER_VALUE,
                        "BY value of FOR loop must be greater than zero",
                    ));
                }
                self.declare(*slot, Type::Int4);
                let sign = if *reverse { -1 } else { 1 };
                let numbers = (sign * from..=sign * to).step_by(step as usize);
                return Ok(Source::Values(Box::new(
                    numbers.map(move |number| Typed { value: Value::Int(sign * number), ty: Type::Int4 }),
                )));
            }
            Iteration::Elements { into, slice, array } => {
                let parts = slices(self.evaluate(array).await?, *slice)?;
                if into.len() > 1 && parts.iter().any(|part| !matches!(part.ty, Type::Record(_))) {
                    return Err(Error::new(
                        SqlState::DATATYPE_MISMATCH,
                        "cannot assign non-composite value to a row variable",
                    ));
                }
                return Ok(Source::Values(Box::new(parts.into_iter())));
            }
            Iteration::Rows { query, .. } => self.start_query(query).await?,
            Iteration::Cursor { into, cursor, arguments } => {
                self.declare(into[0].slot, ANY_RECORD);
                let query = self.cursor_query(*cursor, arguments).await?;
                self.start(query).await?
            }
        };
        let ty = row_type(&rows);
        Ok(Source::Rows(self.session.materialize(rows).await?, ty))
    }

    async fn bound(&self, sql: &Sql) -> Result<i64> {
        match self.evaluate_as(sql, &Type::Int4).await? {
            Value::Int(bound) => Ok(bound),
            _ => Err(Error::new(SqlState::NULL_VALUE_NOT_ALLOWED, "bound of FOR loop cannot be null")),
        }
    }

    pub fn set_found(&mut self, found: bool) {
        self.variables[self.program.found].value = Value::Bool(found);
    }

    pub fn count_rows(&mut self, count: u64) {
        self.row_count = count;
        self.set_found(count > 0);
    }
}

/// The parts of an array that have this many dimensions. Its elements have none.
fn slices(Typed { value, ty }: Typed, dimensions: usize) -> Result<Vec<Typed>> {
    let (mut parts, element) = match (value, ty.element()) {
        (Value::List(items), Some(element)) => (items, element),
        (Value::Null, _) => {
            return Err(Error::new(SqlState::NULL_VALUE_NOT_ALLOWED, "FOREACH expression must not be null"));
        }
        _ => {
            let message = format!("FOREACH expression must yield an array, not type {ty}");
            return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
        }
    };
    let all = compound::dimensions(&parts, element).len();
    if dimensions > all {
        let message = format!("slice dimension ({dimensions}) is out of the valid range 0..{all}");
        return Err(Error::new(SqlState::ARRAY_SUBSCRIPT_ERROR, message));
    }
    if dimensions == all && all > 0 {
        parts = vec![Value::List(parts)];
    }
    for _ in dimensions + 1..all {
        parts = parts
            .into_iter()
            .flat_map(|part| if let Value::List(items) = part { items } else { vec![] })
            .collect();
    }
    let ty = if dimensions == 0 { element } else { &ty };
    Ok(parts.into_iter().map(|value| Typed { value, ty: ty.clone() }).collect())
}

/// What a loop goes through.
enum Source {
    None,
    Values(Box<dyn Iterator<Item = Typed>>),
    Rows(Rows, Type),
}
