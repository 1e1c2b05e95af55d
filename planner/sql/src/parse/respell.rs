//! Rewrites the clauses that sqlparser lacks into ones that it has, token by token. Some use names that hold
//! [`MARKER`], which SQL text cannot.

use damson_catalog::is_reserved;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Word};

use super::tokens::{bare_word, byte_range};

/// Alone, a name that stands for none. A window's frame exclusion follows it in the name of the window that it
/// builds on, which may be empty.
pub const MARKER: char = '\0';

/// `ROWS FROM (f(), g())` becomes a call of this function.
pub const ROWS_FROM: &str = "\0rows from";

pub struct Output<'a> {
    pub text: &'a str,
    pub tokens: Vec<TokenWithSpan>,
    /// Where the parentheses that are still open are.
    open: Vec<usize>,
    /// Where each unfinished `FETCH FIRST` is.
    fetches: Vec<usize>,
    /// Where a `MERGE` starts, until its first `WHEN`.
    merge: Option<usize>,
    brackets: usize,
    /// The nesting of the `SET` list that is being read, and where its last item starts until that has its `=`.
    assignments: Option<(usize, Option<usize>)>,
}

impl<'a> Output<'a> {
    pub fn new(text: &'a str) -> Output<'a> {
        Output {
            text,
            tokens: vec![],
            open: vec![],
            fetches: vec![],
            merge: None,
            brackets: 0,
            assignments: None,
        }
    }

    pub fn push(&mut self, token: Token, span: Span) {
        self.follow_assignments(&token, span);
        if token == Token::LParen || matches!(bare_word(&token), Some("with" | "values" | "table")) {
            self.respell_insert_source(span);
        }
        if matches!(token, Token::Word(_)) {
            self.name_definition_list(span);
        }
        match &token {
            Token::LParen => {
                self.respell_rows_from();
                self.open.push(self.tokens.len());
            }
            Token::RParen => {
                if let Some(open) = self.open.pop() {
                    self.respell_exclusion(open);
                    self.enclose_quantified(open, span);
                }
            }
            Token::DoubleColon => self.enclose_whole_row(span),
            Token::Comma if self.respell_lock_list() => return,
            Token::SingleQuotedString(more) if self.continue_string(more, span) => return,
            Token::Word(Word { value, quote_style: None, .. }) => match value.as_str() {
                "isnull" if !self.ends_with(&["as"]) => {
                    self.tokens
                        .extend([keyword("is", Keyword::IS, span), keyword("null", Keyword::NULL, span)]);
                    return;
                }
                "all" if self.ends_with(&["group", "by"]) => return,
                "table" => self.respell_insert_table(span),
                "values" if self.ends_with(&["then", "insert", "default"]) => {
                    return self.respell_merge_defaults(span);
                }
                "first" | "next" if self.ends_with(&["fetch"]) => self.fetches.push(self.tokens.len() - 1),
                "only"
                    if (self.ends_with(&["row"]) || self.ends_with(&["rows"])) && self.respell_fetch(1) =>
                {
                    // The `LIMIT` says it all, and an `OFFSET` may follow.
                    return self.tokens.truncate(self.tokens.len() - 4);
                }
                "ties" if self.ends_with(&["row", "with"]) || self.ends_with(&["rows", "with"]) => {
                    _ = self.respell_fetch(2)
                }
                "into" if self.ends_with(&["merge"]) => self.merge = Some(self.tokens.len()),
                "matched" if self.ends_with(&["when"]) || self.ends_with(&["when", "not"]) => {
                    self.enclose_merge_source()
                }
                "join" if self.ends_with(&["cross"]) => self.announce_join(),
                "join" | "inner" | "left" | "right" | "full" if self.ends_with(&["natural"]) => {
                    self.announce_join()
                }
                "only" if self.ends_with(&["for", "read"]) => {
                    return self.tokens.truncate(self.tokens.len() - 2);
                }
                "update" if self.ends_with(&["for", "no", "key"]) => {
                    self.tokens.truncate(self.tokens.len() - 2)
                }
                "share" if self.ends_with(&["for", "key"]) => self.tokens.truncate(self.tokens.len() - 1),
                "any" | "all" | "some" => {
                    self.respell_like();
                    self.respell_qualified_operator();
                }
                _ => {}
            },
            _ => {}
        }
        self.tokens.push(TokenWithSpan::new(token, span));
    }

    fn ends_with(&self, words: &[&str]) -> bool {
        let mut last = self.tokens.iter().rev();
        words.iter().rev().all(|word| last.next().is_some_and(|token| bare_word(&token.token) == Some(word)))
    }

    /// `SET a[1] = value` becomes `SET marker = a[1], a = value`.
    fn follow_assignments(&mut self, token: &Token, span: Span) {
        let (nesting, next) = (self.open.len() + self.brackets, self.tokens.len() + 1);
        let is_update = |token: &TokenWithSpan| bare_word(&token.token) == Some("update");
        match token {
            Token::LBracket => self.brackets += 1,
            Token::RBracket => self.brackets = self.brackets.saturating_sub(1),
            _ if bare_word(token) == Some("set") && self.tokens.iter().rev().take(10).any(is_update) => {
                self.assignments = Some((nesting, Some(next)))
            }
            _ => {}
        }
        let Some((_, item)) = self.assignments.as_mut().filter(|(list, _)| *list == nesting) else { return };
        match token {
            Token::Comma => *item = Some(next),
            Token::Eq => {
                if let Some(start) = item.take()
                    && let Some([column, bracket]) = self.tokens.get(start..start + 2)
                    && bracket.token == Token::LBracket
                {
                    self.tokens.extend([TokenWithSpan::new(Token::Comma, span), column.clone()]);
                    self.tokens.splice(start..start, placed([marker(MARKER.into()), Token::Eq], span));
                }
            }
            Token::RParen | Token::SemiColon => self.assignments = None,
            _ if bare_word(token) == Some("returning") => self.assignments = None,
            _ => {}
        }
    }

    /// In a list, sqlparser ends an item at the star of `table.*::type`.
    fn enclose_whole_row(&mut self, span: Span) {
        if let [.., before, _, period, star] = self.tokens.as_slice()
            && (&period.token, &star.token) == (&Token::Period, &Token::Mul)
            && before.token != Token::Period
        {
            self.tokens.insert(self.tokens.len() - 3, TokenWithSpan::new(Token::LParen, span));
            self.tokens.push(TokenWithSpan::new(Token::RParen, span));
        }
    }

    /// Strings with a line break between them are one.
    fn continue_string(&mut self, more: &str, span: Span) -> bool {
        let Some(TokenWithSpan { token: Token::SingleQuotedString(string), span: last }) =
            self.tokens.last_mut()
        else {
            return false;
        };
        let between = &self.text[byte_range(*last).end..byte_range(span).start];
        let continues = between.contains('\n') && !between.trim_start().starts_with("/*");
        if continues {
            string.push_str(more);
            last.end = span.end;
        }
        continues
    }

    /// `LIKE ALL (...)` and its kin take the operator's symbol.
    fn respell_like(&mut self) {
        let spellings: [(&[&str], Token); 4] = [
            (&["not", "like"], Token::ExclamationMarkDoubleTilde),
            (&["not", "ilike"], Token::ExclamationMarkDoubleTildeAsterisk),
            (&["like"], Token::DoubleTilde),
            (&["ilike"], Token::DoubleTildeAsterisk),
        ];
        if let Some((words, operator)) = spellings.into_iter().find(|(words, _)| self.ends_with(words)) {
            self.replace_last(words.len(), operator);
        }
    }

    /// So does `OPERATOR(pg_catalog.=) ANY (...)`.
    fn respell_qualified_operator(&mut self) {
        let [before @ .., symbol, TokenWithSpan { token: Token::RParen, .. }] = self.tokens.as_slice() else {
            return;
        };
        let before = match before {
            [rest @ .., schema, dot]
                if dot.token == Token::Period && bare_word(&schema.token) == Some("pg_catalog") =>
            {
                rest
            }
            unqualified => unqualified,
        };
        if let [.., word, TokenWithSpan { token: Token::LParen, .. }] = before
            && bare_word(&word.token) == Some("operator")
        {
            self.replace_last(self.tokens.len() - before.len() + 2, symbol.token.clone());
        }
    }

    /// sqlparser takes a parenthesis after `INSERT INTO name` for a list of columns unless `SELECT` follows. So
    /// before any other query it gets a list that holds only the marker.
    fn respell_insert_source(&mut self, span: Span) {
        if let [before @ .., TokenWithSpan { token: Token::LParen, .. }] = self.tokens.as_slice()
            && ends_with_insert_target(before)
        {
            self.open.pop();
            self.tokens.extend(placed([marker(MARKER.into()), Token::RParen, Token::LParen], span));
            self.open.push(self.tokens.len() - 1);
        }
    }

    /// Likewise, it takes the `TABLE` of `INSERT INTO name TABLE other` for an alias.
    fn respell_insert_table(&mut self, span: Span) {
        if ends_with_insert_target(&self.tokens) && !self.ends_with(&["into"]) {
            self.tokens.extend(placed([Token::LParen, marker(MARKER.into()), Token::RParen], span));
        }
    }

    /// In `MERGE`, `INSERT DEFAULT VALUES` is `INSERT VALUES (DEFAULT)`.
    fn respell_merge_defaults(&mut self, span: Span) {
        let default = self.tokens.pop().map(|default| default.token);
        self.tokens.push(keyword("values", Keyword::VALUES, span));
        self.tokens.extend(placed([Token::LParen].into_iter().chain(default).chain([Token::RParen]), span));
    }

    /// sqlparser's `FETCH FIRST` takes only a literal. Any other count goes in a `LIMIT`, and the marker takes
    /// its place. `after` words have followed the count. Says whether it moved.
    fn respell_fetch(&mut self, after: usize) -> bool {
        let (Some(start), end) = (self.fetches.pop(), self.tokens.len() - after) else { return false };
        match self.tokens.get(start + 2..end) {
            None | Some([] | [TokenWithSpan { token: Token::Number(..) | Token::Placeholder(_), .. }]) => {
                false
            }
            Some(_) => {
                let span = self.tokens[start].span;
                let mut clause: Vec<_> =
                    self.tokens.splice(start..start + 2, [keyword("limit", Keyword::LIMIT, span)]).collect();
                clause.extend(placed([Token::Placeholder(MARKER.into())], span));
                self.tokens.splice(end - 1..end - 1, clause);
                true
            }
        }
    }

    /// A join that is the source of a `MERGE` gets parentheses. It ends at the last `ON`.
    fn enclose_merge_source(&mut self) {
        let Some(start) = self.merge.take() else { return };
        let mut depth = 0;
        let outermost = (start..self.tokens.len()).filter_map(|at| {
            let token = &self.tokens[at].token;
            depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
            Some((bare_word(token).filter(|_| depth == 0 && self.tokens[at - 1].token != Token::Period)?, at))
        });
        let words: Vec<(&str, usize)> = outermost.collect();
        let last = |sought| words.iter().rfind(|(word, _)| *word == sought).map(|(_, at)| *at);
        if let Some(&(_, using)) = words.iter().find(|(word, _)| *word == "using")
            && let (Some(join), Some(on)) = (last("join"), last("on"))
            && (using..on).contains(&join)
        {
            for (at, token) in [(on, Token::RParen), (using + 1, Token::LParen)] {
                self.tokens.insert(at, TokenWithSpan::new(token, self.tokens[at].span));
            }
        }
    }

    /// sqlparser does not see that the `CROSS` or `NATURAL` of `a JOIN b CROSS JOIN c ON ...` starts an inner
    /// join. So a join to the marker, which the binder skips, comes before each.
    fn announce_join(&mut self) {
        let [.., before, word] = self.tokens.as_slice() else { return };
        if before.token != Token::Period && bare_word(&before.token) != Some("as") {
            let (span, at) = (word.span, self.tokens.len() - 1);
            let join = [
                keyword("join", Keyword::JOIN, span),
                TokenWithSpan::new(marker(MARKER.into()), span),
                keyword("on", Keyword::ON, span),
                keyword("true", Keyword::TRUE, span),
            ];
            self.tokens.splice(at..at, join);
        }
    }

    /// Gives `f() AS (column type` the marker as its alias.
    fn name_definition_list(&mut self, span: Span) {
        let [.., close, before, open, first] = self.tokens.as_slice() else { return };
        let starts_query =
            |word| is_reserved(word) || matches!(word, "insert" | "update" | "delete" | "merge" | "values");
        if (&close.token, &open.token) == (&Token::RParen, &Token::LParen)
            && bare_word(&before.token) == Some("as")
            && matches!(first.token, Token::Word(_))
            && !bare_word(&first.token).is_some_and(starts_query)
        {
            self.tokens.insert(self.tokens.len() - 2, TokenWithSpan::new(marker(MARKER.into()), span));
            self.open.last_mut().into_iter().for_each(|open| *open += 1);
        }
    }

    /// `FOR UPDATE OF a, b` is `FOR UPDATE OF a FOR UPDATE OF b`.
    fn respell_lock_list(&mut self) -> bool {
        let Some(start) = self.tokens.len().checked_sub(4) else { return false };
        let word = |at: usize| bare_word(&self.tokens[start + at].token);
        let listed =
            matches!([word(0), word(1), word(2)], [Some("for"), Some("update" | "share"), Some("of")]);
        if listed {
            self.tokens.extend_from_within(start..start + 3);
        }
        listed
    }

    /// Runs at the parenthesis of the first call, since `SELECT a, rows FROM (SELECT ...)` starts alike.
    fn respell_rows_from(&mut self) {
        let Some(open) = self.open.last().copied().filter(|open| (3..self.tokens.len()).contains(open))
        else {
            return;
        };
        let word = |at: usize| self.tokens.get(at).and_then(|token| bare_word(&token.token));
        let in_from = self.tokens[open - 3].token == Token::Comma
            || matches!(word(open - 3), Some("from" | "join" | "lateral"));
        let called = matches!(self.tokens.len() - open, 2 | 4)
            && word(open + 1).is_some_and(|name| name != "values" && !is_reserved(name));
        if in_from && called && [word(open - 2), word(open - 1)] == [Some("rows"), Some("from")] {
            self.tokens[open - 2].token = marker(ROWS_FROM.into());
            self.tokens.remove(open - 1);
            self.open.pop();
            self.open.push(open - 1);
        }
    }

    fn replace_last(&mut self, count: usize, token: Token) {
        let first = self.tokens.len() - count;
        self.tokens.truncate(first + 1);
        self.tokens[first].token = token;
    }

    /// After `ANY` or `ALL`, sqlparser knows a query only by `SELECT`. An operand may be any query.
    fn enclose_quantified(&mut self, open: usize, span: Span) {
        let [.., operator, quantifier] = &self.tokens[..open] else { return };
        let first = self.tokens.get(open + 1).map(|first| &first.token);
        if matches!(bare_word(&quantifier.token), Some("any" | "all" | "some"))
            && !matches!(operator.token, Token::Word(_))
            && first.is_some_and(|first| {
                *first == Token::LParen || matches!(bare_word(first), Some("values" | "table"))
            })
        {
            self.tokens.insert(open, self.tokens[open].clone());
            self.tokens.push(TokenWithSpan::new(Token::RParen, span));
        }
    }

    fn respell_exclusion(&mut self, open: usize) {
        let clauses: [&[&str]; 4] = [
            &["exclude", "current", "row"],
            &["exclude", "group"],
            &["exclude", "ties"],
            &["exclude", "no", "others"],
        ];
        let Some(clause) = clauses.into_iter().find(|clause| self.ends_with(clause)) else { return };
        let frame_end = self.tokens.len() - clause.len();
        if !matches!(bare_word(&self.tokens[frame_end - 1].token), Some("row" | "preceding" | "following")) {
            return;
        }
        self.tokens.truncate(frame_end);
        let suffix = format!("{MARKER}{}", clause[1]);
        let first = &mut self.tokens[open + 1];
        let starts_clause =
            matches!(bare_word(&first.token), Some("partition" | "order" | "rows" | "range" | "groups"));
        match &mut first.token {
            Token::Word(window) if !starts_clause => window.value.push_str(&suffix),
            _ => {
                let name = TokenWithSpan::new(marker(suffix), first.span);
                self.tokens.insert(open + 1, name);
            }
        }
    }
}

/// Whether the last tokens are `INSERT INTO`, a name and perhaps an alias.
fn ends_with_insert_target(tokens: &[TokenWithSpan]) -> bool {
    let target =
        tokens.iter().rev().take(8).take_while(|token| matches!(token.token, Token::Word(_) | Token::Period));
    let words: Vec<Option<&str>> = target.map(|token| bare_word(&token.token)).collect();
    let starts_source = |word: &&str| matches!(*word, "values" | "select" | "with" | "value" | "table");
    let length = words.windows(2).position(|pair| pair == [Some("into"), Some("insert")]);
    length.is_some_and(|length| !words[..length].iter().flatten().any(starts_source))
}

fn placed(tokens: impl IntoIterator<Item = Token>, span: Span) -> impl Iterator<Item = TokenWithSpan> {
    tokens.into_iter().map(move |token| TokenWithSpan::new(token, span))
}

fn marker(value: String) -> Token {
    Token::Word(Word { value, quote_style: Some('"'), keyword: Keyword::NoKeyword })
}

fn keyword(value: &str, keyword: Keyword, span: Span) -> TokenWithSpan {
    TokenWithSpan::new(Token::Word(Word { value: value.into(), quote_style: None, keyword }), span)
}
