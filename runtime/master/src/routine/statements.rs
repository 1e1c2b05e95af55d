//! Parses each kind of PL/pgSQL statement.

use damson_sql::Direction;
use damson_types::{Error, Result, SqlState, Type};

use super::parser::Parser;
use super::scanner::Kind;
use super::syntax::*;
use crate::wire::backend::Severity;

/// Holds the value that a simple `CASE` tests. The space keeps it apart from users' variables.
pub const CASE_VALUE: &str = " case";

impl Parser<'_> {
    /// Up to its semicolon. `None` for `NULL`.
    pub fn statement(&mut self) -> Result<Option<Statement>> {
        let label = self.label()?;
        let keyword = match self.tokens.get(self.at).map(|token| &token.kind) {
            _ if label.is_none() && self.sees_assignment() => return self.assignment().map(Some),
            Some(Kind::Word(word)) => word.clone(),
            _ => String::new(),
        };
        if matches!(keyword.as_str(), "declare" | "begin") {
            return self.block(label).map(Some);
        }
        if matches!(keyword.as_str(), "loop" | "while" | "for" | "foreach") {
            return self.repetition(label).map(Some);
        }
        if label.is_some() || self.at == self.tokens.len() {
            return Err(self.unexpected());
        }
        self.at += 1;
        Ok(Some(match keyword.as_str() {
            "null" => return Ok(None),
            "if" => self.conditional()?,
            "case" => self.case()?,
            "exit" | "continue" => self.leave(keyword == "continue")?,
            "return" => self.return_statement()?,
            "raise" => self.raise()?,
            "assert" => {
                Statement::Assert { condition: self.expression(&[","])?, message: self.optional(",", &[])? }
            }
            "perform" => Statement::Run {
                query: Query::Static(self.expression(&[])?),
                into: vec![],
                strict: false,
                may_drop_rows: true,
            },
            "execute" => self.execute()?,
            "get" => self.diagnostics()?,
            "open" => self.open()?,
            "fetch" | "move" => self.fetch(keyword == "fetch")?,
            "close" => Statement::Close(self.variable()?),
            "commit" | "rollback" if self.sees(";") => {
                Statement::EndTransaction { commit: keyword == "commit" }
            }
            _ => {
                self.at -= 1;
                self.plain_sql(&keyword)?
            }
        }))
    }

    fn sees_assignment(&self) -> bool {
        let next = self.tokens.get(self.at + 1);
        next.is_some_and(|next| {
            [":=", "=", "."].iter().any(|sign| next.is(sign))
                || next.is("[") && self.slot_of(&self.tokens[self.at]).is_some()
        })
    }

    fn assignment(&mut self) -> Result<Statement> {
        let target = self.target()?;
        self.assignment_sign()?;
        Ok(Statement::Assign(target, self.expression(&[])?))
    }

    fn assignment_sign(&mut self) -> Result<()> {
        if self.eat("=") { Ok(()) } else { self.expect(":=") }
    }

    /// An expression, if `keyword` comes next.
    fn optional(&mut self, keyword: &str, stops: &[&str]) -> Result<Option<Sql>> {
        self.eat(keyword).then(|| self.expression(stops)).transpose()
    }

    fn conditional(&mut self) -> Result<Statement> {
        let mut branches = vec![];
        while branches.is_empty() || self.eat("elsif") || self.eat("elseif") {
            let condition = self.expression(&["then"])?;
            self.expect("then")?;
            branches.push((condition, self.lines(&["elsif", "elseif", "else", "end"])?));
        }
        let otherwise = Some(self.otherwise("if")?.unwrap_or_default());
        Ok(Statement::Choose { branches, otherwise })
    }

    fn otherwise(&mut self, closer: &str) -> Result<Option<Vec<Line>>> {
        let lines = self.eat("else").then(|| self.lines(&["end"])).transpose()?;
        self.expect("end").and_then(|()| self.expect(closer)).map(|()| lines)
    }

    fn case(&mut self) -> Result<Statement> {
        let (number, outer) = (self.line(), self.scope.count());
        let tested = (!self.sees("when")).then(|| self.expression(&["when"])).transpose()?;
        let tested = tested.map(|value| (self.declare(CASE_VALUE, None), value));
        let mut branches = vec![];
        while branches.is_empty() || self.sees("when") {
            self.expect("when")?;
            let range = self.until(&["then"])?;
            let text = self.text(range.clone());
            let condition = if tested.is_some() {
                format!("SELECT \"{CASE_VALUE}\" IN ({text})")
            } else {
                format!("SELECT {text}")
            };
            let condition = self.sql(&condition, range)?;
            self.expect("then")?;
            branches.push((condition, self.lines(&["when", "else", "end"])?));
        }
        let statement = Statement::Choose { branches, otherwise: self.otherwise("case")? };
        self.scope.truncate(outer);
        let Some((slot, value)) = tested else { return Ok(statement) };
        let declare = Statement::Declare { slot, ty: TypeName::Known(Type::Unknown), initial: Some(value) };
        let (declarations, body) =
            (vec![Line { number, statement: declare }], vec![Line { number, statement }]);
        Ok(Statement::Block(Block { label: None, declarations, body, handlers: vec![], state: slot }))
    }

    fn repetition(&mut self, label: Option<String>) -> Result<Statement> {
        let outer = self.scope.count();
        let over = if self.eat("while") {
            Iteration::While(self.expression(&["loop"])?)
        } else if self.eat("for") {
            self.for_header(label.as_deref())?
        } else if self.eat("foreach") {
            let (into, mut slice) = (self.separated(",", Parser::target)?, 0);
            if self.eat("slice") {
                slice = self
                    .tokens
                    .get(self.at)
                    .and_then(|token| token.text.parse().ok())
                    .ok_or_else(|| self.unexpected())?;
                self.at += 1;
            }
            self.expect("in").and_then(|()| self.expect("array"))?;
            Iteration::Elements { into, slice, array: self.expression(&["loop"])? }
        } else {
            Iteration::Forever
        };
        self.expect("loop")?;
        self.labels.push((label.clone(), true));
        let body = self.lines(&["end"])?;
        self.expect("end").and_then(|()| self.expect("loop"))?;
        self.close_label()?;
        self.scope.truncate(outer);
        Ok(Statement::Loop { label, over, body })
    }

    /// What comes after `IN` decides whether the loop declares its variable.
    fn for_header(&mut self, label: Option<&str>) -> Result<Iteration> {
        let (targets, name) =
            (self.at, self.tokens.get(self.at).and_then(|token| token.name()).unwrap_or_default().to_owned());
        self.until(&["in"])?;
        self.expect("in")?;
        let source = self.at;
        let cursor = self
            .tokens
            .get(source)
            .and_then(|token| self.slot_of(token))
            .filter(|&slot| self.slots[slot].cursor.is_some());
        self.until(&["..", "loop"])?;
        let is_range = self.sees("..");
        if is_range || cursor.is_some() {
            self.at = source;
        }
        if is_range {
            let (reverse, from) = (self.eat("reverse"), self.expression(&[".."])?);
            self.expect("..")?;
            let (to, step) = (self.expression(&["by", "loop"])?, self.optional("by", &["loop"])?);
            return Ok(Iteration::Range { slot: self.declare(&name, label), from, to, step, reverse });
        }
        if let Some(cursor) = cursor {
            self.at += 1;
            let arguments = self.cursor_arguments(cursor)?;
            return Ok(Iteration::Cursor {
                into: vec![Target::whole(self.declare(&name, label))],
                cursor,
                arguments,
            });
        }
        self.at = targets;
        let into = self.separated(",", Parser::target)?;
        self.expect("in")?;
        Ok(Iteration::Rows { into, query: self.query("loop")? })
    }

    fn query(&mut self, stop: &str) -> Result<Query> {
        if !self.eat("execute") {
            return self.statement_until(&[stop]).map(Query::Static);
        }
        Ok(Query::Dynamic { text: self.expression(&["using", stop])?, arguments: self.using(stop)? })
    }

    fn using(&mut self, stop: &str) -> Result<Vec<Sql>> {
        if self.eat("using") {
            self.separated(",", |parser| parser.expression(&[",", stop]))
        } else {
            Ok(vec![])
        }
    }

    /// `[INTO [STRICT] targets]`
    fn destination(&mut self) -> Result<(bool, Vec<Target>)> {
        if self.eat("into") {
            Ok((self.eat("strict"), self.separated(",", Parser::target)?))
        } else {
            Ok((false, vec![]))
        }
    }

    fn execute(&mut self) -> Result<Statement> {
        let text = self.expression(&["into", "using"])?;
        let (early, arguments) = (self.destination()?, self.using("into")?);
        let (strict, into) = if early.1.is_empty() { self.destination()? } else { early };
        Ok(Statement::Run { query: Query::Dynamic { text, arguments }, into, strict, may_drop_rows: true })
    }

    /// A statement of SQL's own, with an `INTO` clause anywhere in it.
    fn plain_sql(&mut self, keyword: &str) -> Result<Statement> {
        let start = self.at;
        let returns_rows =
            ["select", "with", "insert", "update", "delete", "merge", "show", "values", "explain", ""]
                .contains(&keyword);
        let stops: &[&str] = if returns_rows { &["into"] } else { &[] };
        self.until(stops)?;
        while self.sees("into") && ["insert", "merge"].iter().any(|verb| self.tokens[self.at - 1].is(verb)) {
            self.at += 1;
            self.until(stops)?;
        }
        let before = self.text(start..self.at);
        let (strict, into) = self.destination()?;
        let after = self.until(&[]).map_or("", |range| self.text(range));
        let sql = self.sql(&format!("{before} {after}"), start..self.at)?;
        if keyword == "call" {
            return Ok(Statement::Call { sql, arguments: self.call_arguments(start) });
        }
        Ok(Statement::Run { query: Query::Static(sql), into, strict, may_drop_rows: false })
    }

    /// For each argument of the `CALL` that was just passed over, the variable that it is, if it is just one.
    fn call_arguments(&mut self, start: usize) -> Vec<Option<Slot>> {
        let (end, mut arguments) = (std::mem::replace(&mut self.at, start), vec![]);
        let _ = self.until(&["("]);
        while (self.eat("(") || self.eat(","))
            && let Ok(range) = self.until(&[",", ")"])
        {
            arguments.push(self.slot_of(&self.tokens[range.start]).filter(|_| range.len() == 1));
        }
        self.at = end;
        arguments
    }

    fn leave(&mut self, next: bool) -> Result<Statement> {
        let label = (!self.sees(";") && !self.sees("when")).then(|| self.name()).transpose()?;
        let fits = |(known, is_loop): &(Option<String>, bool)| match label {
            Some(_) => *known == label && (*is_loop || !next),
            None => *is_loop,
        };
        if !self.labels.iter().any(fits) {
            let verb = if next { "CONTINUE" } else { "EXIT" };
            return Err(Error::new(
                SqlState::SYNTAX_ERROR,
                format!("{verb} cannot be used outside the loop or block that it leaves"),
            ));
        }
        Ok(Statement::Leave { next, label, condition: self.optional("when", &[])? })
    }

    fn return_statement(&mut self) -> Result<Statement> {
        let function = self.function;
        let has_outputs = function.arguments.iter().any(|argument| argument.is_output());
        let mismatch = |message: &str| Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
        if self.sees("next") || self.sees("query") {
            return match (function.returns_set, self.name()?.as_str()) {
                (false, _) => mismatch("cannot use RETURN NEXT or RETURN QUERY in a non-SETOF function"),
                (_, "query") => self.query(";").map(Statement::ReturnQuery),
                _ if has_outputs => Ok(Statement::ReturnNext(None)),
                _ => Ok(Statement::ReturnNext(Some(self.expression(&[])?))),
            };
        }
        match (function.returns_set || has_outputs || function.returns == Type::Void, self.sees(";")) {
            (true, true) => Ok(Statement::Return(None)),
            (true, false) => mismatch(
                "RETURN cannot have a parameter in a function that returns void, a set or OUT parameters",
            ),
            (false, _) => Ok(Statement::Return(Some(self.expression(&[])?))),
        }
    }

    fn raise(&mut self) -> Result<Statement> {
        if self.sees(";") {
            return Ok(Statement::Reraise);
        }
        let levels = [Severity::Debug, Severity::Log, Severity::Info, Severity::Notice, Severity::Warning];
        let level = levels.into_iter().find(|level| self.eat(&level.name().to_ascii_lowercase()));
        self.eat("exception");
        let mut raise = Raise {
            severity: level.unwrap_or(Severity::Error),
            condition: None,
            message: vec![],
            options: vec![],
        };
        if let Some(format) =
            self.tokens.get(self.at).filter(|token| token.kind == Kind::String).map(|token| token.text)
        {
            raise.message = self.separated(",", |parser| parser.expression(&[",", "using"]))?;
            let (wanted, given) = (format.replace("%%", "").matches('%').count(), raise.message.len() - 1);
            if wanted != given {
                let how = if given < wanted { "few" } else { "many" };
                return Err(Error::new(
                    SqlState::SYNTAX_ERROR,
                    format!("too {how} parameters specified for RAISE"),
                ));
            }
        } else if !self.sees("using") {
            let state = self.condition()?.ok_or_else(|| self.unexpected())?;
            raise.condition = Some((state, self.tokens[self.at - 1].text.trim_matches('\'').to_owned()));
        }
        if self.eat("using") {
            raise.options = self.separated(",", |parser| {
                let known = [
                    "message",
                    "detail",
                    "hint",
                    "errcode",
                    "column",
                    "constraint",
                    "datatype",
                    "table",
                    "schema",
                ];
                let name =
                    known.into_iter().find(|name| parser.eat(name)).ok_or_else(|| parser.unexpected())?;
                parser.assignment_sign()?;
                Ok((name.into(), parser.expression(&[","])?))
            })?;
        }
        Ok(Statement::Raise(raise))
    }

    fn diagnostics(&mut self) -> Result<Statement> {
        let _ = self.eat("current") || self.eat("stacked");
        self.expect("diagnostics")?;
        let item = |parser: &mut Self| {
            let target = parser.target()?;
            parser.assignment_sign()?;
            let item = match parser.name()?.as_str() {
                "row_count" => Diagnostic::RowCount,
                "pg_context" => Diagnostic::Place,
                "returned_sqlstate" => Diagnostic::State,
                "message_text" => Diagnostic::Message,
                "pg_exception_detail" => Diagnostic::Detail,
                "pg_exception_hint" => Diagnostic::Hint,
                "pg_exception_context" => Diagnostic::ErrorContext,
                other => return Err(Error::unsupported(format!("the diagnostics item {other}"))),
            };
            Ok((target, item))
        };
        self.separated(",", item).map(Statement::Diagnostics)
    }

    fn open(&mut self) -> Result<Statement> {
        let cursor = self.variable()?;
        if self.slots[cursor].cursor.is_some() {
            return Ok(Statement::Open {
                cursor,
                query: CursorQuery::Declared(self.cursor_arguments(cursor)?),
            });
        }
        let _ = (self.eat("no"), self.eat("scroll"));
        self.expect("for")?;
        Ok(Statement::Open { cursor, query: CursorQuery::Given(self.query(";")?) })
    }

    /// In the order of the cursor's parameters, whose names they may give.
    fn cursor_arguments(&mut self, cursor: Slot) -> Result<Vec<Sql>> {
        let mut given = vec![];
        if self.eat("(") {
            given = self.separated(",", |parser| {
                let is_named = parser.tokens.get(parser.at + 1).is_some_and(|next| next.is(":="));
                let name = is_named.then(|| parser.name()).transpose()?;
                parser.eat(":=");
                Ok((name, parser.expression(&[",", ")"])?))
            })?;
            self.expect(")")?;
        }
        let parameters = self.slots[cursor].cursor.as_ref().map_or(&[][..], |cursor| &cursor.parameters);
        let place_of = |name: String| parameters.iter().position(|(slot, _)| self.slots[*slot].name == name);
        let mut placed: Vec<(Option<usize>, Sql)> = (0..)
            .zip(given)
            .map(|(place, (name, value))| (name.map_or(Some(place), place_of), value))
            .collect();
        placed.sort_by_key(|(place, _)| *place);
        if !placed.iter().map(|(place, _)| *place).eq((0..parameters.len()).map(Some)) {
            let message = format!(
                "cursor \"{}\" needs one argument for each of its parameters",
                self.slots[cursor].name
            );
            return Err(Error::new(SqlState::SYNTAX_ERROR, message));
        }
        Ok(placed.into_iter().map(|(_, value)| value).collect())
    }

    /// The direction is SQL's own, so SQL's parser reads it.
    fn fetch(&mut self, has_targets: bool) -> Result<Statement> {
        let range = self.until(&["into"])?;
        let words = self.text(range.start..range.end - 1);
        let direction = match damson_sql::parse(&format!("MOVE {words} c"))?
            .first()
            .and_then(|parsed| parsed.command())
        {
            Some(damson_sql::Command::Fetch { direction, .. }) => *direction,
            _ => Direction::Forward(Some(1)),
        };
        self.at = range.end - 1;
        let (cursor, (_, into)) = (self.variable()?, self.destination()?);
        if into.is_empty() == has_targets {
            Err(self.unexpected())
        } else {
            Ok(Statement::Fetch { cursor, direction, into })
        }
    }
}
