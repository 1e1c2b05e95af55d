//! The small steps of our grammar, on sqlparser's token stream. A phrase is words with spaces between them.

use std::ops::Range;

use damson_catalog::is_reserved;
use sqlparser::ast;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::syntax::{Fragment, Name};
use super::tokens::{bare_word, byte_range};

type Step<T> = Result<T, ParserError>;

pub trait Words: Sized {
    fn sees(&self, token: &Token) -> bool;

    /// The next token, if it is a word without quotes.
    fn word(&self) -> Option<&str>;

    fn at(&self, phrase: &str) -> bool;

    fn eat(&mut self, phrase: &str) -> bool;

    /// Takes the first of the phrases that comes next.
    fn choose<T: Clone>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.eat(phrase)).map(|(_, meaning)| meaning.clone())
    }

    fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    fn need(&mut self, phrase: &str) -> Step<()>;

    /// A syntax error at the next token.
    fn unexpected(&self) -> ParserError;

    /// Any word.
    fn label(&mut self) -> Step<String>;

    fn at_identifier(&self) -> bool;

    /// A word that is quoted or not reserved.
    fn identifier(&mut self) -> Step<String> {
        if self.at_identifier() { self.label() } else { Err(self.unexpected()) }
    }

    fn name(&mut self) -> Step<Name>;

    fn try_string(&mut self) -> Option<String>;

    fn string(&mut self) -> Step<String> {
        self.try_string().ok_or_else(|| self.unexpected())
    }

    /// A number with its sign, as text.
    fn try_number(&mut self) -> Option<String>;

    fn integer<T: std::str::FromStr>(&mut self) -> Step<T> {
        let error = self.unexpected();
        self.try_number().and_then(|number| number.parse().ok()).ok_or(error)
    }

    /// A word, a string or a number.
    fn value(&mut self) -> Step<String> {
        self.try_string().or_else(|| self.try_number()).map_or_else(|| self.label(), Ok)
    }

    fn list<T, E: From<ParserError>>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<Vec<T>, E>;

    fn enclosed<T, E: From<ParserError>>(
        &mut self,
        inner: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E>;

    /// A list in parentheses.
    fn tuple<T, E: From<ParserError>>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        self.enclosed(|parser| parser.list(item))
    }

    /// A list in parentheses that may be empty.
    fn tuple0<T, E: From<ParserError>>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        self.enclosed(|parser| if parser.sees(&Token::RParen) { Ok(vec![]) } else { parser.list(item) })
    }

    /// Names in parentheses, if a parenthesis comes next.
    fn column_list(&mut self) -> Step<Vec<String>> {
        if self.sees(&Token::LParen) { self.tuple(Self::identifier) } else { Ok(vec![]) }
    }

    /// The byte at which the next token starts.
    fn offset(&self) -> usize;

    /// From `start` to the end of the last token taken.
    fn since(&self, start: usize) -> Range<usize>;

    fn expression(&mut self) -> Step<Fragment<ast::Expr>>;

    fn query(&mut self) -> Step<Fragment<ast::Query>>;

    /// Takes `CASCADE` or `RESTRICT`.
    fn cascade(&mut self) -> bool {
        self.choose(&[("cascade", true), ("restrict", false)]).unwrap_or(false)
    }
}

impl Words for Parser<'_> {
    fn sees(&self, token: &Token) -> bool {
        self.peek_token_ref().token == *token
    }

    fn word(&self) -> Option<&str> {
        bare_word(&self.peek_token_ref().token)
    }

    fn at(&self, phrase: &str) -> bool {
        let mut words = phrase.split(' ').zip(self.index()..);
        words.all(|(word, index)| bare_word(&self.token_at(index).token) == Some(word))
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            phrase.split(' ').for_each(|_| self.advance_token());
        }
        found
    }

    fn need(&mut self, phrase: &str) -> Step<()> {
        if phrase.split(' ').all(|word| self.eat(word)) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> ParserError {
        let next = self.peek_token_ref();
        ParserError::ParserError(if next.token == Token::EOF {
            "EOF".into()
        } else {
            next.span.start.to_string()
        })
    }

    fn label(&mut self) -> Step<String> {
        let Token::Word(word) = &self.peek_token_ref().token else { return Err(self.unexpected()) };
        let label = word.value.clone();
        self.advance_token();
        Ok(label)
    }

    fn at_identifier(&self) -> bool {
        matches!(self.peek_token_ref().token, Token::Word(_)) && !self.word().is_some_and(is_reserved)
    }

    fn name(&mut self) -> Step<Name> {
        let start = self.offset();
        let mut parts = vec![self.identifier()?];
        while self.consume_token(&Token::Period) {
            parts.push(self.label()?);
        }
        Ok(Name { parts, range: self.since(start) })
    }

    fn try_string(&mut self) -> Option<String> {
        let Token::SingleQuotedString(string) = &self.peek_token_ref().token else { return None };
        let string = string.clone();
        self.advance_token();
        Some(string)
    }

    fn try_number(&mut self) -> Option<String> {
        let negative = self.sees(&Token::Minus);
        let signs = usize::from(negative || self.sees(&Token::Plus));
        let Token::Number(digits, _) = &self.peek_nth_token_ref(signs).token else { return None };
        let number = if negative { format!("-{digits}") } else { digits.clone() };
        (0..=signs).for_each(|_| self.advance_token());
        Some(number)
    }

    fn list<T, E: From<ParserError>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        let mut items = vec![item(self)?];
        while self.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn enclosed<T, E: From<ParserError>>(
        &mut self,
        inner: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.expect_token(&Token::LParen)?;
        let result = inner(self)?;
        self.expect_token(&Token::RParen)?;
        Ok(result)
    }

    fn offset(&self) -> usize {
        byte_range(self.peek_token_ref().span).start
    }

    fn since(&self, start: usize) -> Range<usize> {
        // sqlparser may have stepped past the end.
        let last =
            (0..self.index()).rev().map(|index| self.token_at(index)).find(|token| token.token != Token::EOF);
        start..last.map_or(start, |last| byte_range(last.span).end.max(start))
    }

    fn expression(&mut self) -> Step<Fragment<ast::Expr>> {
        let start = self.offset();
        Ok(Fragment { tree: Box::new(self.parse_expr()?), range: self.since(start) })
    }

    fn query(&mut self) -> Step<Fragment<ast::Query>> {
        let start = self.offset();
        Ok(Fragment { tree: self.parse_query()?, range: self.since(start) })
    }
}
