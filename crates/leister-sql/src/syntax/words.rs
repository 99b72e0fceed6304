//! Reading keywords by their spelling, since `sqlparser` does not know many of Flink's.

use super::spelling::{quoted, spell};
use crate::error::{Result, SqlError};
use sqlparser::ast::Ident;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token};

/// More methods for `sqlparser`'s parser.
pub(super) trait Words {
    /// The place of the next token, or of the last one at the end of the statement.
    fn place(&self) -> Span;
    /// The word that is `ahead` tokens past the next, in capitals. `None` if that token is quoted
    /// or is not a word.
    fn word(&self, ahead: usize) -> Option<String>;
    /// Consumes `words`, which spaces separate, if they all come next. Returns whether they did.
    fn eat(&mut self, words: &str) -> bool;
    /// Consumes `words`, or fails.
    fn need(&mut self, words: &str) -> Result<()>;
    /// The error that the next token is not what was `expected`.
    fn unexpected(&self, expected: &str) -> SqlError;
    fn name(&mut self) -> Result<Ident>;
    fn string(&mut self) -> Result<(String, Span)>;
    /// Reads a `COMMENT` clause, if one comes next.
    fn comment(&mut self) -> Result<Option<String>>;
    /// The SQL that has been read since the parser's index was `start`.
    fn text_since(&self, start: usize) -> String;
    /// Reads one or more items, separated by commas, in parentheses.
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>>;
}

impl Words for Parser<'_> {
    fn place(&self) -> Span {
        let next = self.peek_token_ref();
        if next.token == Token::EOF { self.get_current_token().span } else { next.span }
    }

    fn word(&self, ahead: usize) -> Option<String> {
        match &self.peek_nth_token_ref(ahead).token {
            Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_uppercase()),
            _ => None,
        }
    }

    fn eat(&mut self, words: &str) -> bool {
        let mut all = words.split(' ').enumerate();
        let is_next = all.all(|(at, word)| self.word(at).as_deref() == Some(word));
        if is_next {
            words.split(' ').for_each(|_| self.advance_token());
        }
        is_next
    }

    fn need(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.unexpected(words)) }
    }

    fn unexpected(&self, expected: &str) -> SqlError {
        let found = match &self.peek_token_ref().token {
            Token::EOF => "the end".into(),
            // The string may be a secret, so it is not shown.
            Token::SingleQuotedString(_) => "a string".into(),
            other => leister::format::shorten(&other.to_string()),
        };
        SqlError::new(format!("expected {expected}, found {found}")).at(self.place())
    }

    fn name(&mut self) -> Result<Ident> {
        match self.peek_token_ref().token {
            Token::Word(_) => Ok(self.parse_identifier()?),
            _ => Err(self.unexpected("a name")),
        }
    }

    fn string(&mut self) -> Result<(String, Span)> {
        match self.peek_token().token {
            Token::SingleQuotedString(text) => Ok((text, self.next_token().span)),
            _ => Err(self.unexpected("a string in single quotes")),
        }
    }

    fn comment(&mut self) -> Result<Option<String>> {
        self.eat("COMMENT").then(|| self.string().map(|(text, _)| text)).transpose()
    }

    fn text_since(&self, start: usize) -> String {
        let read = (start..self.index()).map(|at| self.token_at(at).clone());
        spell(&Vec::from_iter(read.filter(|token| *token != Token::EOF)), |token| match token {
            Token::SingleQuotedString(text) => quoted(text, '\''),
            Token::Word(word) if word.quote_style.is_some() => quoted(&word.value, '`'),
            other => other.to_string(),
        })
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        if self.consume_token(&Token::RParen) { Ok(items) } else { Err(self.unexpected(", or )")) }
    }
}
