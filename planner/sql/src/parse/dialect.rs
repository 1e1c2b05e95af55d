//! sqlparser's PostgreSQL dialect, with PostgreSQL's own precedence and reserved words.

use std::any::TypeId;

use damson_catalog::is_reserved;
use sqlparser::ast::Expr;
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::tokens::bare_word;
use super::words::Words;

#[derive(Debug)]
pub struct Damson;

const POSTGRESQL: PostgreSqlDialect = PostgreSqlDialect {};

macro_rules! supported {
    ($($feature:ident)*) => {
        $(fn $feature(&self) -> bool {
            true
        })*
    };
}

impl Dialect for Damson {
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    supported! {
        supports_bitwise_shift_operators supports_cte_materialization supports_empty_projections
        supports_filter_during_aggregation supports_geometric_types supports_insert_table_alias
        supports_named_fn_args_with_assignment_operator supports_named_fn_args_with_expr_name
        supports_nested_comments supports_notnull_operator supports_order_by_using_operator
        supports_string_escape_constant supports_table_inheritance_markers supports_tilde_like_match_operator
        supports_select_wildcard_with_alias supports_unicode_string_literal supports_array_typedef_with_brackets
    }

    fn supports_left_associative_joins_without_parens(&self) -> bool {
        false
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '"'
    }

    fn is_identifier_start(&self, character: char) -> bool {
        POSTGRESQL.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        POSTGRESQL.is_identifier_part(character)
    }

    fn is_custom_operator_part(&self, character: char) -> bool {
        POSTGRESQL.is_custom_operator_part(character)
    }

    fn ordered_bind_placeholder_style(&self) -> Option<sqlparser::dialect::BindPlaceholderStyle> {
        POSTGRESQL.ordered_bind_placeholder_style()
    }

    fn supports_string_literal_column_alias(&self, _explicit: bool) -> bool {
        false
    }

    fn supports_string_literal_table_alias(&self, _explicit: bool) -> bool {
        false
    }

    fn is_column_alias(&self, _keyword: &Keyword, parser: &mut Parser) -> bool {
        const NEED_AS: &str = "array as create except fetch for from grant group having intersect into limit offset on \
            order returning to union where window with";
        let ends_item = parser.sees(&Token::Comma) || parser.at("from");
        let word = bare_word(&parser.get_current_token().token);
        follows_name(parser) || ends_item && !NEED_AS.split(' ').any(|known| Some(known) == word)
    }

    fn is_table_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        *keyword != Keyword::SET && follows_name(parser)
    }

    fn is_table_factor(&self, _keyword: &Keyword, parser: &mut Parser) -> bool {
        let word = bare_word(&parser.get_current_token().token);
        word.is_some_and(super::primary::is_value_keyword) || follows_name(parser)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRESQL.prec_value(precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let precedence = match &parser.peek_token_ref().token {
            Token::Word(word) => match word.keyword {
                Keyword::OPERATOR if parser.peek_nth_token_ref(1).token == Token::LParen => {
                    Precedence::PgOther
                }
                Keyword::OPERATOR | Keyword::NoKeyword => return Some(Ok(0)),
                Keyword::NOT if parser.at("not null") => return Some(Ok(0)),
                _ => return None,
            },
            Token::Eq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => Precedence::Eq,
            Token::Plus | Token::Minus => Precedence::PlusMinus,
            Token::Mul | Token::Div | Token::Mod => Precedence::MulDivModOp,
            Token::Caret => Precedence::Caret,
            token if is_other_operator(token) => Precedence::PgOther,
            _ => return Some(Ok(0)),
        };
        Some(Ok(self.prec_value(precedence)))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        Some(super::primary::operand(parser))
    }
}

/// Whether the word that was just read is not reserved.
fn follows_name(parser: &Parser) -> bool {
    !bare_word(&parser.get_current_token().token).is_some_and(is_reserved)
}

/// The operators that have no precedence of their own.
fn is_other_operator(token: &Token) -> bool {
    use Token::*;
    #[rustfmt::skip]
    const OPERATORS: &[Token] = &[
        StringConcat, Ampersand, Pipe, Sharp, Tilde, TildeAsterisk, ExclamationMarkTilde,
        ExclamationMarkTildeAsterisk, DoubleTilde, DoubleTildeAsterisk, ExclamationMarkDoubleTilde,
        ExclamationMarkDoubleTildeAsterisk, ShiftLeft, ShiftRight, Overlap, AtSign, CaretAt, Arrow, LongArrow,
        HashArrow, HashLongArrow, AtArrow, ArrowAt, HashMinus, AtQuestion, AtAt, Question, QuestionAnd,
        QuestionPipe, TwoWayArrow, Spaceship, AmpersandLeftAngleBracket, AmpersandRightAngleBracket,
    ];
    !matches!(token, Comma | RParen)
        && (matches!(token, CustomBinaryOperator(_)) || OPERATORS.contains(token))
}
