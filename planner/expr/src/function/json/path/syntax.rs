//! The grammar of SQL/JSON paths.

use damson_types::json::checked_string;
use damson_types::{Error, Numeric, Result, SqlState};

use crate::{Arithmetic, Comparison};

/// The most operators, accessors and brackets in a path, which bounds its depth too.
const MAX_NODES: usize = 200;

pub struct Path {
    pub strict: bool,
    pub root: Node,
}

pub enum Node {
    Root,
    Current,
    Last,
    Variable(String),
    /// In `jsonb`'s form.
    Literal(String),
    Access(Box<Node>, Step),
    Sign {
        negative: bool,
        operand: Box<Node>,
    },
    Arithmetic(Arithmetic, Box<[Node; 2]>),
    Test(Box<Test>),
}

pub enum Step {
    Member(String),
    AllMembers,
    /// Ranges of subscripts, each with its start and perhaps its end.
    Elements(Vec<(Node, Option<Node>)>),
    AllElements,
    /// The first and the last level.
    Descendants(u32, u32),
    Filter(Box<Test>),
    Method(String),
}

pub enum Test {
    Compare(Comparison, Node, Node),
    StartsWith(Node, Node),
    Matches { text: Node, pattern: String, flags: String },
    Exists(Node),
    And(Box<[Test; 2]>),
    Or(Box<[Test; 2]>),
    Not(Box<Test>),
    IsUnknown(Box<Test>),
}

struct Parser<'a> {
    rest: &'a str,
    nodes: usize,
    filters: usize,
    subscripts: usize,
}

pub fn parse(text: &str) -> Result<Path> {
    let mut parser = Parser { rest: text, nodes: 0, filters: 0, subscripts: 0 };
    let strict = !parser.keyword("lax") && parser.keyword("strict");
    let root = parser.disjunction()?;
    if parser.rest.trim().is_empty() { Ok(Path { strict, root }) } else { Err(parser.unexpected()) }
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

impl<'a> Parser<'a> {
    fn unexpected(&self) -> Error {
        let place =
            self.rest.split_whitespace().next().map_or("end".into(), |next| format!("or near \"{next}\""));
        Error::new(SqlState::SYNTAX_ERROR, format!("syntax error at {place} of jsonpath input"))
    }

    fn symbol(&mut self, symbol: &str) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn take_while(&mut self, keep: fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|next| !keep(next)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let before = self.rest;
        self.rest = before.trim_start();
        let found = self.take_while(is_word).eq_ignore_ascii_case(keyword);
        self.rest = if found { self.rest } else { before };
        found
    }

    fn count_node(&mut self) -> Result<()> {
        self.nodes += 1;
        match self.nodes {
            ..=MAX_NODES => Ok(()),
            _ => Err(Error::new(
                SqlState::STATEMENT_TOO_COMPLEX,
                format!("a JSON path has more than {MAX_NODES} parts"),
            )),
        }
    }

    fn string(&mut self) -> Result<String> {
        let (quoted, mut escaped) = (self.rest.trim_start(), false);
        let closes = |next: char| {
            let literal = escaped;
            escaped = next == '\\' && !literal;
            next == '"' && !literal
        };
        let end =
            quoted.strip_prefix('"').and_then(|inner| inner.find(closes)).ok_or_else(|| self.unexpected())?
                + 2;
        self.rest = &quoted[end..];
        checked_string(&quoted[..end]).map(String::from).map_err(|_| self.unexpected())
    }

    fn name(&mut self) -> Result<String> {
        self.rest = self.rest.trim_start();
        match self.take_while(is_word) {
            "" => self.string(),
            word => Ok(word.into()),
        }
    }

    fn as_test(&self, node: Node) -> Result<Test> {
        if let Node::Test(test) = node { Ok(*test) } else { Err(self.unexpected()) }
    }

    fn bracketed(&mut self) -> Result<Node> {
        self.expect("(")?;
        let inner = self.disjunction()?;
        self.expect(")").map(|()| inner)
    }

    fn connected(
        &mut self,
        symbol: &str,
        part: fn(&mut Self) -> Result<Node>,
        join: fn(Box<[Test; 2]>) -> Test,
    ) -> Result<Node> {
        let mut left = part(self)?;
        while self.symbol(symbol) {
            let right = part(self)?;
            left = Node::Test(Box::new(join(Box::new([self.as_test(left)?, self.as_test(right)?]))));
        }
        Ok(left)
    }

    fn disjunction(&mut self) -> Result<Node> {
        self.connected("||", |parser| parser.connected("&&", Parser::comparison, Test::And), Test::Or)
    }

    fn comparison(&mut self) -> Result<Node> {
        use Comparison::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
        let left = self.sum()?;
        let operators = [
            ("==", Equal),
            ("!=", NotEqual),
            ("<>", NotEqual),
            ("<=", LessOrEqual),
            (">=", GreaterOrEqual),
            ("<", Less),
            (">", Greater),
        ];
        let test =
            if let Some((_, comparison)) = operators.into_iter().find(|(symbol, _)| self.symbol(symbol)) {
                Test::Compare(comparison, left, self.sum()?)
            } else if self.keyword("starts") && self.keyword("with") {
                Test::StartsWith(left, self.primary()?)
            } else if self.keyword("like_regex") {
                let pattern = self.string()?;
                Test::Matches {
                    text: left,
                    pattern,
                    flags: if self.keyword("flag") { self.string()? } else { String::new() },
                }
            } else if self.keyword("is") && self.keyword("unknown") {
                Test::IsUnknown(Box::new(self.as_test(left)?))
            } else {
                return Ok(left);
            };
        Ok(Node::Test(Box::new(test)))
    }

    fn chain(
        &mut self,
        operators: &[(&str, Arithmetic)],
        part: fn(&mut Self) -> Result<Node>,
    ) -> Result<Node> {
        let mut left = part(self)?;
        while let Some((_, operation)) = operators.iter().find(|(symbol, _)| self.symbol(symbol)) {
            left = Node::Arithmetic(*operation, Box::new([left, part(self)?]));
        }
        Ok(left)
    }

    fn sum(&mut self) -> Result<Node> {
        self.chain(&[("+", Arithmetic::Add), ("-", Arithmetic::Subtract)], |parser| {
            parser.chain(
                &[("*", Arithmetic::Multiply), ("/", Arithmetic::Divide), ("%", Arithmetic::Remainder)],
                Parser::operand,
            )
        })
    }

    fn operand(&mut self) -> Result<Node> {
        self.count_node()?;
        let negative = self.symbol("-");
        if negative || self.symbol("+") {
            return Ok(Node::Sign { negative, operand: Box::new(self.operand()?) });
        }
        let mut node = self.primary()?;
        while let Some(step) = self.step()? {
            self.count_node()?;
            node = Node::Access(Box::new(node), step);
        }
        Ok(node)
    }

    fn primary(&mut self) -> Result<Node> {
        self.rest = self.rest.trim_start();
        Ok(match self.rest.chars().next() {
            Some('(') => self.bracketed()?,
            Some('"') => Node::Literal(super::quoted(&self.string()?)),
            Some('0'..='9' | '.') => Node::Literal(self.number()?.to_string()),
            _ if self.symbol("$") => match self.rest.starts_with(|next| next == '"' || is_word(next)) {
                true => Node::Variable(self.name()?),
                false => Node::Root,
            },
            _ if self.filters > 0 && self.symbol("@") => Node::Current,
            _ if self.subscripts > 0 && self.keyword("last") => Node::Last,
            _ if self.keyword("exists") => Node::Test(Box::new(Test::Exists(self.bracketed()?))),
            _ if self.symbol("!") => {
                let operand = self.operand()?;
                Node::Test(Box::new(Test::Not(Box::new(self.as_test(operand)?))))
            }
            _ => Node::Literal(
                ["true", "false", "null"]
                    .into_iter()
                    .find(|word| self.symbol(word))
                    .ok_or_else(|| self.unexpected())?
                    .into(),
            ),
        })
    }

    fn number(&mut self) -> Result<Numeric> {
        let start = self.rest;
        self.take_while(|next| next.is_ascii_digit() || next == '.');
        if let Some(exponent) = self.rest.strip_prefix(['e', 'E']) {
            self.rest = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
            self.take_while(|next| next.is_ascii_digit());
        }
        Numeric::parse(&start[..start.len() - self.rest.len()]).map_err(|_| self.unexpected())
    }

    fn step(&mut self) -> Result<Option<Step>> {
        Ok(Some(if self.symbol("?") {
            self.filters += 1;
            let condition = self.bracketed()?;
            self.filters -= 1;
            Step::Filter(Box::new(self.as_test(condition)?))
        } else if self.symbol("[") {
            let step = if self.symbol("*") { Step::AllElements } else { self.subscript_list()? };
            self.expect("]").map(|()| step)?
        } else if !self.symbol(".") {
            return Ok(None);
        } else if self.symbol("**") {
            self.levels()?
        } else if self.symbol("*") {
            Step::AllMembers
        } else {
            let name = self.name()?;
            if self.symbol("(") { self.method(name)? } else { Step::Member(name) }
        }))
    }

    fn method(&mut self, name: String) -> Result<Step> {
        match name.as_str() {
            "type" | "size" | "double" | "abs" | "floor" | "ceiling" => {
                self.expect(")").map(|()| Step::Method(name))
            }
            "datetime" | "keyvalue" => Err(Error::unsupported(format_args!("the JSON path method {name}()"))),
            _ => Err(self.unexpected()),
        }
    }

    fn subscript_list(&mut self) -> Result<Step> {
        let mut ranges = Vec::new();
        self.subscripts += 1;
        while ranges.is_empty() || self.symbol(",") {
            ranges.push((self.sum()?, if self.keyword("to") { Some(self.sum()?) } else { None }));
        }
        self.subscripts -= 1;
        Ok(Step::Elements(ranges))
    }

    fn levels(&mut self) -> Result<Step> {
        if !self.symbol("{") {
            return Ok(Step::Descendants(0, u32::MAX));
        }
        let level = |parser: &mut Self| {
            if parser.keyword("last") {
                Ok(u32::MAX)
            } else {
                parser.name()?.parse().map_err(|_| parser.unexpected())
            }
        };
        let first = level(self)?;
        let last = if self.keyword("to") { level(self)? } else { first };
        self.expect("}").map(|()| Step::Descendants(first, last))
    }
}
