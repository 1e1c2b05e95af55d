//! Parses a function's body: its blocks, its variables, and the extent of each piece of SQL.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use damson_catalog::{Function, Language};
use damson_sql::{NameConflict, Variable};
use damson_types::{Error, Result, SqlState, Type};

use super::names::{Meaning, Names};
use super::scanner::{Kind, Token, scan};
use super::statements::CASE_VALUE;
use super::syntax::*;

/// How deep blocks, loops and conditions may nest.
const MAX_NESTING: usize = 200;

pub struct Parser<'a> {
    body: &'a str,
    pub function: &'a Function,
    pub tokens: Vec<Token<'a>>,
    pub at: usize,
    pub slots: Vec<SlotInfo>,
    pub scope: Names,
    /// The slot of `FOUND`, which follows those of the arguments.
    found: Slot,
    /// The enclosing blocks and loops, with their labels. True for a loop.
    pub labels: Vec<(Option<String>, bool)>,
    nesting: usize,
}

pub fn parse(name: &str, function: &Function) -> Result<Program> {
    let (body, is_sql) = (function.body.as_str(), function.language == Language::Sql);
    let mut parser = Parser {
        body,
        function,
        tokens: scan(body)?,
        at: 0,
        slots: vec![],
        scope: Names::default(),
        found: 0,
        labels: vec![],
        nesting: 0,
    };
    for argument in function.arguments.iter().filter(|argument| !is_sql || argument.is_input()) {
        parser.declare(argument.name.as_deref().unwrap_or_default(), Some(name));
    }
    parser.found = parser.declare(if is_sql { "" } else { "found" }, Some(name));
    let name_conflict = if is_sql { NameConflict::UseColumn } else { parser.options()? };
    let body = if is_sql { parser.sql_body() } else { parser.outer_block() };
    let body = body.map_err(|mut error| {
        let line = parser.tokens.get(parser.at).or(parser.tokens.last()).map_or(1, |token| token.line);
        error.position = None;
        error.context(format!("compilation of function \"{name}\" near line {line}"))
    })?;
    Ok(Program { body, slots: parser.slots, found: parser.found, is_sql, name_conflict })
}

impl<'a> Parser<'a> {
    fn sql_body(&mut self) -> Result<Vec<Line>> {
        let mut statements = vec![];
        while self.at < self.tokens.len() {
            if !self.eat(";") {
                statements.push((self.line(), self.statement_until(&[";"])?));
            }
        }
        let returns = self.function.returns != Type::Void;
        let last = statements.pop_if(|_| returns).map(|(number, sql)| match self.function.returns_set {
            true => Line { number, statement: Statement::ReturnQuery(Query::Static(sql)) },
            false => Line { number, statement: Statement::ReturnRow(sql) },
        });
        let run = |sql| Statement::Run {
            query: Query::Static(sql),
            into: vec![],
            strict: false,
            may_drop_rows: true,
        };
        Ok(statements
            .into_iter()
            .map(|(number, sql)| Line { number, statement: run(sql) })
            .chain(last)
            .collect())
    }

    /// Those that come before the outermost block.
    fn options(&mut self) -> Result<NameConflict> {
        let mut conflict = NameConflict::Error;
        while self.eat("#") {
            conflict = match (self.name()?.as_str(), self.name()?.as_str()) {
                ("variable_conflict", "error") => NameConflict::Error,
                ("variable_conflict", "use_variable") => NameConflict::UseVariable,
                ("variable_conflict", "use_column") => NameConflict::UseColumn,
                (option, value) => return Err(Error::unsupported(format_args!("#{option} {value}"))),
            };
        }
        Ok(conflict)
    }

    fn outer_block(&mut self) -> Result<Vec<Line>> {
        let (number, label) = (self.line(), self.label()?);
        let statement = self.block(label)?;
        self.eat(";");
        if self.at < self.tokens.len() {
            Err(self.unexpected())
        } else {
            Ok(vec![Line { number, statement }])
        }
    }

    pub fn block(&mut self, label: Option<String>) -> Result<Statement> {
        let (outer, mut declarations) = (self.scope.count(), vec![]);
        if self.eat("declare") {
            while !self.sees("begin") {
                if !self.eat("declare") {
                    let number = self.line();
                    declarations.extend(
                        self.declaration(label.as_deref())?.map(|statement| Line { number, statement }),
                    );
                    self.expect(";")?;
                }
            }
        }
        self.expect("begin")?;
        self.labels.push((label.clone(), false));
        let (body, state, mut handlers) = (self.lines(&["exception", "end"])?, self.slots.len(), vec![]);
        if self.eat("exception") {
            for name in ["sqlstate", "sqlerrm"] {
                self.declare(name, None);
            }
            while handlers.is_empty() || self.sees("when") {
                self.expect("when")?;
                let conditions = self.separated("or", Parser::condition)?;
                self.expect("then")?;
                handlers.push(Handler { conditions, body: self.lines(&["when", "end"])? });
            }
        }
        self.expect("end")?;
        self.close_label()?;
        self.scope.truncate(outer);
        Ok(Statement::Block(Block { label, declarations, body, handlers, state }))
    }

    /// `None` for an alias, which takes no action.
    fn declaration(&mut self, block: Option<&str>) -> Result<Option<Statement>> {
        let name = self.name()?;
        if self.eat("alias") {
            self.expect("for")?;
            let slot = self.variable()?;
            self.scope.add(&name, block, slot);
            return Ok(None);
        }
        let _ = (self.eat("no"), self.eat("scroll"));
        if self.eat("cursor") {
            let cursor = self.cursor_definition()?;
            let initial = Some(self.sql(&format!("SELECT {}", damson_catalog::quote_literal(&name)), 0..0)?);
            let slot = self.declare(&name, block);
            self.slots[slot].cursor = Some(Rc::new(cursor));
            return Ok(Some(Statement::Declare { slot, ty: TypeName::Known(Type::RefCursor), initial }));
        }
        let (is_constant, ty) =
            (self.eat("constant"), self.type_name(&["collate", "not", ":=", "=", "default", ";"])?);
        if self.sees("collate") {
            return Err(Error::unsupported("COLLATE in the declaration of a variable"));
        }
        let not_null = self.eat("not") && self.expect("null").map(|()| true)?;
        let initial = if self.eat(":=") || self.eat("=") || self.eat("default") {
            Some(self.expression(&[";"])?)
        } else {
            None
        };
        let slot = self.declare(&name, block);
        (self.slots[slot].is_constant, self.slots[slot].not_null) = (is_constant, not_null);
        Ok(Some(Statement::Declare { slot, ty, initial }))
    }

    fn cursor_definition(&mut self) -> Result<Cursor> {
        let (outer, mut parameters) = (self.scope.count(), vec![]);
        if self.eat("(") {
            parameters = self.separated(",", |parser| {
                let name = parser.name()?;
                Ok((parser.declare(&name, None), parser.type_name(&[",", ")"])?))
            })?;
            self.expect(")")?;
        }
        if !self.eat("is") {
            self.expect("for")?;
        }
        let query = self.statement_until(&[";"])?;
        self.scope.truncate(outer);
        Ok(Cursor { parameters, query })
    }

    fn type_name(&mut self, stops: &[&str]) -> Result<TypeName> {
        let range = self.until(stops)?;
        let text = |end: usize| self.text(range.start..range.end - end).to_owned();
        Ok(match &self.tokens[range.clone()] {
            [only] if only.is("record") => TypeName::Known(Type::Record(vec![])),
            [_, .., percent, last] if percent.is("%") && last.is("rowtype") => {
                TypeName::OfTable { table: text(2), column: None }
            }
            [_, .., dot, column, percent, last] if dot.is(".") && percent.is("%") && last.is("type") => {
                TypeName::OfTable { table: text(4), column: column.name().map(String::from) }
            }
            [variable, percent, last] if percent.is("%") && last.is("type") => {
                TypeName::OfVariable(self.slot_of(variable).ok_or_else(|| unknown_variable(variable.text))?)
            }
            _ => match damson_sql::parse_type(&text(0)) {
                Err(error) if error.state == SqlState::UNDEFINED_OBJECT => {
                    let row = |end| TypeName::OfTable { table: text(end), column: None };
                    match &self.tokens[range.clone()] {
                        [_, .., open, close] if open.is("[") && close.is("]") => {
                            TypeName::ArrayOf(Box::new(row(2)))
                        }
                        _ => row(0),
                    }
                }
                known => TypeName::Known(known?),
            },
        })
    }

    pub fn condition(&mut self) -> Result<Option<SqlState>> {
        match self.name()?.as_str() {
            "others" => Ok(None),
            "sqlstate" => {
                let code = self
                    .tokens
                    .get(self.at)
                    .filter(|token| token.kind == Kind::String)
                    .ok_or_else(|| self.unexpected())?
                    .text;
                self.at += 1;
                state_of_code(code.trim_matches('\''))
                    .map(Some)
                    .ok_or_else(|| Error::new(SqlState::SYNTAX_ERROR, "invalid SQLSTATE code"))
            }
            name => state_named(name).map(Some),
        }
    }

    /// Statements, up to one of these keywords.
    pub fn lines(&mut self, stops: &[&str]) -> Result<Vec<Line>> {
        if self.nesting == MAX_NESTING {
            let message = format!("a function's statements may nest only {MAX_NESTING} deep");
            return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message));
        }
        self.nesting += 1;
        let mut lines = vec![];
        while !stops.iter().any(|stop| self.sees(stop)) {
            let number = self.line();
            lines.extend(self.statement()?.map(|statement| Line { number, statement }));
            self.expect(";")?;
        }
        self.nesting -= 1;
        Ok(lines)
    }

    pub fn label(&mut self) -> Result<Option<String>> {
        if !self.eat("<<") {
            return Ok(None);
        }
        let label = self.name()?;
        self.expect(">>").map(|()| Some(label))
    }

    /// Leaves the innermost block or loop, whose label may be repeated here.
    pub fn close_label(&mut self) -> Result<()> {
        let opened = self.labels.pop().and_then(|(label, _)| label);
        match self.tokens.get(self.at).and_then(Token::name) {
            Some(name) if Some(name) == opened.as_deref() => self.at += 1,
            Some(_) => return Err(self.unexpected()),
            None => {}
        }
        Ok(())
    }

    pub fn declare(&mut self, name: &str, block: Option<&str>) -> Slot {
        self.scope.add(name, block, self.slots.len());
        self.slots.push(SlotInfo { name: name.into(), ..SlotInfo::default() });
        self.slots.len() - 1
    }

    pub fn slot_of(&self, token: &Token) -> Option<Slot> {
        match token.kind {
            Kind::Parameter(number) => number.checked_sub(1).filter(|&slot| slot < self.found),
            _ => Some(self.scope.meanings(token.name()?).last()?.slot),
        }
    }

    /// A variable's name, perhaps after its block's label.
    pub fn variable(&mut self) -> Result<Slot> {
        if let [block, dot, name, ..] = &self.tokens[self.at..]
            && let Some(block) = block.name().filter(|_| dot.is("."))
            && let Some(name) = name.name()
            && let Some(known) =
                self.scope.meanings(name).iter().rfind(|known| known.block.as_deref() == Some(block))
        {
            self.at += 3;
            return Ok(known.slot);
        }
        let token = self.tokens.get(self.at).ok_or_else(|| self.unexpected())?;
        let slot = self.slot_of(token).ok_or_else(|| unknown_variable(token.text))?;
        self.at += 1;
        Ok(slot)
    }

    pub fn target(&mut self) -> Result<Target> {
        let mut target = Target::whole(self.variable()?);
        if let SlotInfo { name, is_constant: true, .. } = &self.slots[target.slot] {
            return Err(Error::new(SqlState(*b"22005"), format!("variable \"{name}\" is declared CONSTANT")));
        }
        loop {
            if self.eat(".") {
                target.path.push(Selector::Field(self.name()?));
            } else if self.sees("[") {
                target.path.push(Selector::Subscripts(self.subscripts()?));
            } else {
                return Ok(target);
            }
        }
    }

    fn subscripts(&mut self) -> Result<Vec<Sql>> {
        let mut subscripts = vec![];
        while self.eat("[") {
            if !self.sees(":") {
                subscripts.push(self.expression(&["]", ":"])?);
            }
            if self.sees(":") {
                return Err(Error::unsupported("assigning to a slice of an array"));
            }
            self.expect("]")?;
        }
        Ok(subscripts)
    }

    pub fn expression(&mut self, stops: &[&str]) -> Result<Sql> {
        let range = self.until(stops)?;
        self.sql(&format!("SELECT {}", self.text(range.clone())), range)
    }

    pub fn statement_until(&mut self, stops: &[&str]) -> Result<Sql> {
        let range = self.until(stops)?;
        self.sql(self.text(range.clone()), range)
    }

    /// `text` may name the variables that the tokens in `range` name, and those that have no name of a user's.
    pub fn sql(&self, text: &str, range: Range<usize>) -> Result<Sql> {
        let tokens = &self.tokens[range];
        let (mut slots, mut variables) = (self.numbered_slots(tokens)?, vec![]);
        let names: BTreeSet<&str> = tokens.iter().filter_map(Token::name).chain([CASE_VALUE]).collect();
        for name in names {
            for Meaning { block, slot } in self.scope.meanings(name) {
                variables.push(Variable {
                    block: block.clone(),
                    name: name.into(),
                    parameter: slots.len() as u32,
                });
                slots.push(*slot);
            }
        }
        let parsed = damson_sql::parse(text)?.pop().ok_or_else(|| self.unexpected())?;
        Ok(Sql { parsed, variables: variables.into(), slots, prepared: Default::default() })
    }

    /// The slots of `$1` and so on, up to the highest among the tokens. `FOUND` fills the gaps: it is cheap to copy.
    fn numbered_slots(&self, tokens: &[Token]) -> Result<Vec<Slot>> {
        let has_its_own = tokens.first().is_some_and(|first| first.is("prepare") || first.is("create"));
        let mut slots = vec![];
        for token in tokens.iter().filter(|token| matches!(token.kind, Kind::Parameter(_))) {
            match self.slot_of(token) {
                Some(slot) => {
                    slots.resize(slots.len().max(slot + 1), self.found);
                    slots[slot] = slot;
                }
                None if has_its_own => {}
                None => {
                    let message = format!("there is no parameter {}", token.text);
                    return Err(Error::new(SqlState::UNDEFINED_PARAMETER, message));
                }
            }
        }
        Ok(slots)
    }

    /// Passes over at least one token, up to a `;` or one of `stops` outside brackets and `CASE`.
    pub fn until(&mut self, stops: &[&str]) -> Result<Range<usize>> {
        let (start, mut brackets, mut cases) = (self.at, 0, 0);
        while let Some(token) = self.tokens.get(self.at) {
            let follows_dot = self.at > start && self.tokens[self.at - 1].is(".");
            if token.is(";")
                || brackets + cases == 0 && !follows_dot && stops.iter().any(|stop| token.is(stop))
            {
                break;
            }
            brackets += i32::from(token.is("(") || token.is("[")) - i32::from(token.is(")") || token.is("]"));
            cases += i32::from(token.is("case")) - i32::from(token.is("end") && cases > 0);
            self.at += 1;
        }
        if self.at == start { Err(self.unexpected()) } else { Ok(start..self.at) }
    }

    pub fn text(&self, tokens: Range<usize>) -> &'a str {
        if tokens.is_empty() {
            ""
        } else {
            &self.body[self.tokens[tokens.start].start..self.tokens[tokens.end - 1].end()]
        }
    }

    pub fn separated<T>(&mut self, separator: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn name(&mut self) -> Result<String> {
        let name =
            self.tokens.get(self.at).and_then(Token::name).ok_or_else(|| self.unexpected())?.to_owned();
        self.at += 1;
        Ok(name)
    }

    pub fn line(&self) -> usize {
        self.tokens.get(self.at).map_or(0, |token| token.line)
    }

    pub fn sees(&self, wanted: &str) -> bool {
        self.tokens.get(self.at).is_some_and(|token| token.is(wanted))
    }

    pub fn eat(&mut self, wanted: &str) -> bool {
        let is_there = self.sees(wanted);
        self.at += usize::from(is_there);
        is_there
    }

    pub fn expect(&mut self, wanted: &str) -> Result<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn unexpected(&self) -> Error {
        let place = self
            .tokens
            .get(self.at)
            .map_or("end of input".into(), |token| format!("or near \"{}\"", token.text));
        Error::new(SqlState::SYNTAX_ERROR, format!("syntax error at {place}"))
    }
}

pub fn state_of_code(code: &str) -> Option<SqlState> {
    let code: [u8; 5] = code.as_bytes().try_into().ok()?;
    code.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase()).then_some(SqlState(code))
}

pub fn state_named(name: &str) -> Result<SqlState> {
    let unknown =
        || Error::new(SqlState::UNDEFINED_OBJECT, format!("unrecognized exception condition \"{name}\""));
    SqlState::named(name).ok_or_else(unknown)
}

fn unknown_variable(name: &str) -> Error {
    Error::new(SqlState::SYNTAX_ERROR, format!("\"{name}\" is not a known variable"))
}

#[cfg(test)]
mod tests {
    use damson_catalog::Volatility;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const BODY: &str = "<< top >> DECLARE n int := 1 ; r record ; c CURSOR ( a int ) FOR SELECT a ; BEGIN \
        FOR i IN REVERSE 9 .. 1 BY 2 LOOP EXIT top WHEN i = n ; END LOOP ; OPEN c ( 1 ) ; FETCH c INTO r ; \
        CASE n WHEN 1 , 2 THEN SELECT $q$ ; $q$ INTO STRICT top . n ; ELSE RAISE 'é %' , n USING HINT = E'\\'' ; \
        END CASE ; EXCEPTION WHEN SQLSTATE '22012' OR others THEN /* /* */ */ RETURN ; END top";

    fn parse_body(body: String) -> Result<Program> {
        parse(
            "f",
            &Function {
                body,
                language: Language::PlPgSql,
                ..Function::internal(&[], Type::Void, Volatility::Volatile)
            },
        )
    }

    #[test]
    fn a_damaged_body_is_an_error_and_never_a_panic() {
        assert_eq!(parse_body(BODY.into()).err(), None);
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        let words: Vec<_> = BODY.split(' ').collect();
        for length in 0..words.len() - 1 {
            assert!(parse_body(words[..length].join(" ")).is_err());
        }
        for _ in 0..2000 {
            let mut damaged = words.clone();
            damaged[random.random_range(0..words.len())] = words[random.random_range(0..words.len())];
            let _ = parse_body(damaged.join(" "));
        }
    }

    #[test]
    fn nesting_is_bounded() {
        let thread = std::thread::Builder::new().stack_size(damson_reactor::CORE_STACK_BYTES);
        let parse = || parse_body("BEGIN ".repeat(100_000)).err().unwrap();
        let error = thread.spawn(parse).unwrap().join().unwrap();
        assert_eq!(error.state, SqlState::STATEMENT_TOO_COMPLEX);
    }
}
