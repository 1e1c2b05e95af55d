//! The operands of PostgreSQL's expressions, read without backtracking. SQL's special forms become plain
//! calls, as `TRIM(LEADING x FROM y)` becomes `pg_catalog.ltrim(y, x)`.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    AccessExpr, Array, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, ObjectName, Subscript, UnaryOperator, Value,
};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token};

use super::dialect::Damson;
use super::tokens::bare_word;
use super::types;
use super::words::Words;

type Step<T> = Result<T, ParserError>;

/// `GROUPING SETS (...)` becomes a call of this function.
pub const GROUPING_SETS: &str = "\0grouping sets";

/// The schema of the calls that only the grammar can write: `row`, `array` and `current_user`.
pub const KEYWORD_CALL: &str = "\0";

/// Above every infix operator.
const SIGN_PRECEDENCE: u8 = 125;

/// The reserved words that are functions without parentheses.
pub fn is_value_keyword(word: &str) -> bool {
    matches!(
        word,
        "current_date"
            | "current_time"
            | "current_timestamp"
            | "localtime"
            | "localtimestamp"
            | "current_user"
            | "current_role"
            | "session_user"
            | "user"
            | "current_catalog"
            | "current_schema"
    )
}

pub fn operand(parser: &mut Parser) -> Step<Expr> {
    let loose = Damson.prec_value(Precedence::PgOther);
    let (op, precedence) = match &parser.peek_token_ref().token {
        Token::Minus => (UnaryOperator::Minus, SIGN_PRECEDENCE),
        Token::Plus => (UnaryOperator::Plus, SIGN_PRECEDENCE),
        Token::Tilde => (UnaryOperator::BitwiseNot, loose),
        Token::AtSign => (UnaryOperator::PGAbs, loose),
        Token::PGSquareRoot => (UnaryOperator::PGSquareRoot, loose),
        Token::PGCubeRoot => (UnaryOperator::PGCubeRoot, loose),
        _ if parser.at("not") => (UnaryOperator::Not, Damson.prec_value(Precedence::UnaryNot)),
        _ => {
            return modified(parser)
                .unwrap_or_else(|| primary(parser).and_then(|base| postfix(parser, base)));
        }
    };
    parser.advance_token();
    Ok(Expr::UnaryOp { op, expr: Box::new(parser.parse_subexpr(precedence)?) })
}

/// `VARIADIC a`, `BETWEEN SYMMETRIC a`, `GROUP BY DISTINCT a` and Greenplum's `WHEN IS NOT DISTINCT FROM a`.
fn modified(parser: &mut Parser) -> Option<Step<Expr>> {
    let precedence = match (parser.word()?, bare_word(&parser.get_current_token().token)) {
        ("variadic", _) | ("distinct", Some("by")) => 0,
        ("is", Some("when")) if parser.at("is not distinct from") => 0,
        ("symmetric" | "asymmetric", Some("between")) => Damson.prec_value(Precedence::Between),
        _ => return None,
    };
    Some(ident(parser).and_then(|prefix| {
        if prefix.value == "is" {
            parser.need("not distinct from")?;
        }
        Ok(Expr::Prefixed { prefix, value: parser.parse_subexpr(precedence)?.into() })
    }))
}

fn primary(parser: &mut Parser) -> Step<Expr> {
    let next = parser.peek_token_ref();
    let span = next.span;
    let value = match &next.token {
        Token::Number(digits, false) => Value::Number(digits.clone(), false),
        Token::SingleQuotedString(string) => Value::SingleQuotedString(string.clone()),
        Token::Placeholder(name) if name.starts_with('$') => Value::Placeholder(name.clone()),
        Token::LParen => return parenthesized(parser),
        Token::Word(_) => match parser.word() {
            Some("null") => Value::Null,
            Some("true") => Value::Boolean(true),
            Some("false") => Value::Boolean(false),
            _ => return worded(parser, span),
        },
        _ => return Err(parser.unexpected()),
    };
    parser.advance_token();
    Ok(Expr::Value(value.with_span(span)))
}

/// Subscripts, fields, casts and collations.
fn postfix(parser: &mut Parser, mut expr: Expr) -> Step<Expr> {
    loop {
        let mut access_chain = vec![];
        while let Some(access) = access(parser)? {
            access_chain.push(access);
        }
        if !access_chain.is_empty() {
            expr = Expr::CompoundFieldAccess { root: Box::new(expr), access_chain };
        }
        if parser.consume_token(&Token::DoubleColon) {
            expr = cast(expr, types::type_name(parser)?);
        } else if parser.eat("collate") {
            expr = Expr::Collate { expr: Box::new(expr), collation: parser.parse_object_name(false)? };
        } else {
            return Ok(expr);
        }
    }
}

fn access(parser: &mut Parser) -> Step<Option<AccessExpr>> {
    if parser.consume_token(&Token::Period) {
        let star = parser.consume_token(&Token::Mul);
        let field =
            if star { Expr::Wildcard(AttachedToken::empty()) } else { Expr::Identifier(ident(parser)?) };
        return Ok(Some(AccessExpr::Dot(field)));
    }
    if !parser.consume_token(&Token::LBracket) {
        return Ok(None);
    }
    let bound =
        |parser: &mut Parser, end| if parser.sees(end) { Ok(None) } else { parser.parse_expr().map(Some) };
    let subscript = match (bound(parser, &Token::Colon)?, parser.consume_token(&Token::Colon)) {
        (Some(index), false) => Subscript::Index { index },
        (lower_bound, _) => {
            Subscript::Slice { lower_bound, upper_bound: bound(parser, &Token::RBracket)?, stride: None }
        }
    };
    parser.expect_token(&Token::RBracket)?;
    Ok(Some(AccessExpr::Subscript(subscript)))
}

fn parenthesized(parser: &mut Parser) -> Step<Expr> {
    if at_subquery(parser) {
        return parser.enclosed(Parser::parse_query).map(Expr::Subquery);
    }
    let mut items = parser.tuple0(Parser::parse_expr)?;
    Ok(if items.len() == 1 { Expr::Nested(Box::new(items.remove(0))) } else { Expr::Tuple(items) })
}

/// Whether the next parenthesis holds a query, as `((SELECT 1) UNION ...)` does and `((SELECT 1) + 1)` does not.
fn at_subquery(parser: &Parser) -> bool {
    let token = |ahead: usize| &parser.token_at(parser.index() + ahead).token;
    let opened = (0..).take_while(|ahead| *token(*ahead) == Token::LParen).count();
    match bare_word(token(opened)) {
        Some("select" | "with" | "table") => {}
        Some("values") if *token(opened + 1) == Token::LParen => {}
        _ => return false,
    }
    let (mut depth, mut ahead) = (opened, opened);
    while depth > 1 {
        match token(ahead) {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::EOF => return false,
            _ => {}
        }
        ahead += 1;
    }
    let continues =
        |word| matches!(word, "union" | "except" | "intersect" | "order" | "limit" | "offset" | "fetch");
    opened == 1 || bare_word(token(ahead)).is_some_and(continues)
}

fn worded(parser: &mut Parser, span: Span) -> Step<Expr> {
    let next = &parser.peek_nth_token_ref(1).token;
    let (called, bracketed) = (*next == Token::LParen, *next == Token::LBracket);
    if at_typed_literal(parser) {
        return typed_literal(parser);
    }
    let form: fn(&mut Parser, Span) -> Step<Expr> = match parser.word().unwrap_or_default() {
        "case" => |parser, _| parser.parse_case_expr(),
        "exists" if called => |parser, _| parser.parse_exists_expr(false),
        "array" if bracketed => |parser, _| array(parser, 0),
        "array" => array_subquery,
        "cast" => |parser, _| parser.enclosed(cast_arguments),
        "row" if called => {
            |parser, span| Ok(call(KEYWORD_CALL, "row", span, parser.tuple0(Parser::parse_expr)?))
        }
        "grouping" if parser.at("grouping sets") => grouping_sets,
        "extract" if called => |parser, span| parser.enclosed(|parser| extract(parser, span)),
        "position" if called => |parser, span| parser.enclosed(|parser| position(parser, span)),
        "substring" if called => |parser, span| parser.enclosed(|parser| substring(parser, span)),
        "overlay" if called => |parser, span| parser.enclosed(|parser| overlay(parser, span)),
        "normalize" if called => |parser, span| parser.enclosed(|parser| normalize(parser, span)),
        "trim" if called => |parser, span| parser.enclosed(|parser| trim(parser, span)),
        "default" => return ident(parser).map(Expr::Identifier),
        "left" | "right" if called => return named(parser),
        word if is_value_keyword(word) => {
            let name = parser.label()?;
            let precision = if called { parser.tuple0(Parser::parse_expr)? } else { vec![] };
            return Ok(call(KEYWORD_CALL, &name, span, precision));
        }
        _ if parser.at_identifier() => return named(parser),
        _ => return Err(parser.unexpected()),
    };
    parser.advance_token();
    form(parser, span)
}

/// A column, `table.*` or a call.
fn named(parser: &mut Parser) -> Step<Expr> {
    let mut parts = vec![ident(parser)?];
    while parser.consume_token(&Token::Period) {
        if parser.consume_token(&Token::Mul) {
            return Ok(Expr::QualifiedWildcard(parts.into(), AttachedToken::empty()));
        }
        parts.push(ident(parser)?);
    }
    match parts.len() {
        _ if parser.sees(&Token::LParen) => parser.parse_function(parts.into()),
        1 => Ok(Expr::Identifier(parts.remove(0))),
        _ => Ok(Expr::CompoundIdentifier(parts)),
    }
}

fn ident(parser: &mut Parser) -> Step<Ident> {
    let (span, quote_style) = (parser.peek_token_ref().span, parser.word().is_none().then_some('"'));
    Ok(Ident { value: parser.label()?, quote_style, span })
}

/// Whether a type's name and a string come next.
fn at_typed_literal(parser: &Parser) -> bool {
    let token = |ahead: usize| &parser.token_at(parser.index() + ahead).token;
    let mut ahead = 1;
    loop {
        ahead += match token(ahead) {
            Token::SingleQuotedString(_) => return parser.at_identifier(),
            Token::Period => 2,
            Token::LParen if matches!(token(ahead + 1), Token::Number(..)) => match token(ahead + 2) {
                Token::RParen => 3,
                Token::Comma if *token(ahead + 4) == Token::RParen => 5,
                _ => return false,
            },
            word => match bare_word(word) {
                Some("precision" | "varying" | "char" | "character") => 1,
                Some("with" | "without") if bare_word(token(ahead + 1)) == Some("time") => 3,
                _ => return false,
            },
        };
    }
}

fn typed_literal(parser: &mut Parser) -> Step<Expr> {
    let is_interval = parser.at("interval");
    // Without a length, `char 'abc'` keeps all its characters.
    let unbounded = matches!(parser.peek_nth_token_ref(1).token, Token::SingleQuotedString(_))
        && parser.eat_any(&["char", "character"]);
    let ty = if unbounded { types::named("bpchar", vec![]) } else { types::element_name(parser)? };
    let literal = primary(parser)?;
    let limited = if is_interval { types::interval_with_fields(parser)? } else { None };
    Ok(cast(literal, limited.unwrap_or(ty)))
}

fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, format: None }
}

fn text(value: &str) -> Expr {
    Expr::Value(Value::SingleQuotedString(value.into()).with_empty_span())
}

fn call(schema: &str, name: &str, span: Span, args: Vec<Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect();
    let list = FunctionArgumentList { duplicate_treatment: None, args, clauses: vec![] };
    function(schema, name, span, FunctionArguments::List(list))
}

fn function(schema: &str, name: &str, span: Span, args: FunctionArguments) -> Expr {
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::with_span(span, schema), Ident::with_span(span, name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args,
        within_group: vec![],
        filter: None,
        null_treatment: None,
        over: None,
    })
}

fn cast_arguments(parser: &mut Parser) -> Step<Expr> {
    let expr = parser.parse_expr()?;
    parser.need("as")?;
    Ok(cast(expr, types::type_name(parser)?))
}

fn array(parser: &mut Parser, depth: usize) -> Step<Expr> {
    const MAX_DIMENSIONS: usize = 6;
    if depth == MAX_DIMENSIONS {
        return Err(parser.unexpected());
    }
    parser.expect_token(&Token::LBracket)?;
    let element = |parser: &mut Parser| {
        if parser.sees(&Token::LBracket) { array(parser, depth + 1) } else { parser.parse_expr() }
    };
    let elem = if parser.sees(&Token::RBracket) { vec![] } else { parser.list(element)? };
    parser.expect_token(&Token::RBracket)?;
    Ok(Expr::Array(Array { elem, named: true }))
}

fn array_subquery(parser: &mut Parser, span: Span) -> Step<Expr> {
    Ok(function(
        KEYWORD_CALL,
        "array",
        span,
        FunctionArguments::Subquery(parser.enclosed(Parser::parse_query)?),
    ))
}

fn grouping_sets(parser: &mut Parser, span: Span) -> Step<Expr> {
    parser.need("sets")?;
    Ok(call(KEYWORD_CALL, GROUPING_SETS, span, parser.tuple(Parser::parse_expr)?))
}

fn extract(parser: &mut Parser, span: Span) -> Step<Expr> {
    let field = text(&parser.value()?);
    parser.need("from")?;
    Ok(call("pg_catalog", "extract", span, vec![field, parser.parse_expr()?]))
}

/// An expression that stops before `IN` and `SIMILAR`.
fn tight(parser: &mut Parser) -> Step<Expr> {
    parser.parse_subexpr(Damson.prec_value(Precedence::Between))
}

fn position(parser: &mut Parser, span: Span) -> Step<Expr> {
    let sought = tight(parser)?;
    parser.need("in")?;
    Ok(call("pg_catalog", "position", span, vec![parser.parse_expr()?, sought]))
}

fn after(parser: &mut Parser, word: &str) -> Step<Option<Expr>> {
    parser.eat(word).then(|| parser.parse_expr()).transpose()
}

fn more_arguments(parser: &mut Parser, args: &mut Vec<Expr>) -> Step<()> {
    while parser.consume_token(&Token::Comma) {
        args.push(parser.parse_expr()?);
    }
    Ok(())
}

fn substring(parser: &mut Parser, span: Span) -> Step<Expr> {
    let mut args = vec![tight(parser)?];
    if let Some(pattern) = after(parser, "similar")? {
        parser.need("escape")?;
        args.extend([pattern, parser.parse_expr()?]);
    } else {
        let (from, count) = (after(parser, "from")?, after(parser, "for")?);
        let from = if from.is_none() { after(parser, "from")? } else { from };
        let one = count.as_ref().map(|_| Expr::Value(Value::Number("1".into(), false).with_span(span)));
        args.extend(from.or(one).into_iter().chain(count));
        more_arguments(parser, &mut args)?;
    }
    Ok(call("pg_catalog", "substring", span, args))
}

fn overlay(parser: &mut Parser, span: Span) -> Step<Expr> {
    let mut args = vec![parser.parse_expr()?];
    if let Some(replacement) = after(parser, "placing")? {
        parser.need("from")?;
        args.extend([replacement, parser.parse_expr()?]);
        args.extend(after(parser, "for")?);
    }
    more_arguments(parser, &mut args)?;
    Ok(call("pg_catalog", "overlay", span, args))
}

fn normalize(parser: &mut Parser, span: Span) -> Step<Expr> {
    let mut args = vec![parser.parse_expr()?];
    if parser.consume_token(&Token::Comma) {
        let form = ["nfc", "nfd", "nfkc", "nfkd"].into_iter().find(|form| parser.eat(form));
        args.push(text(form.ok_or_else(|| parser.unexpected())?));
    }
    Ok(call("pg_catalog", "normalize", span, args))
}

fn trim(parser: &mut Parser, span: Span) -> Step<Expr> {
    let name =
        parser.choose(&[("leading", "ltrim"), ("trailing", "rtrim"), ("both", "btrim")]).unwrap_or("btrim");
    parser.eat("from");
    let mut args = vec![parser.parse_expr()?];
    if let Some(string) = after(parser, "from")? {
        args.insert(0, string);
    }
    more_arguments(parser, &mut args)?;
    Ok(call("pg_catalog", name, span, args))
}
