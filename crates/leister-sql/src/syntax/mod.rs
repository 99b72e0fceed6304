//! From the text of a job to its statements, with `sqlparser` taught Flink's dialect.

pub(crate) mod calls;
mod dialect;
mod over;
mod queries;
pub(crate) mod statements;
mod tables;
mod tokens;
pub(crate) mod type_names;

use crate::mistake::{Mistake, Result};
use sqlparser::ast::Ident;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

/// How deeply expressions and queries may nest.
const MAX_DEPTH: usize = 100;

fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&dialect::Flink).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens)
}

/// A parser of text that this crate wrote.
fn own_text(text: &str) -> Result<Parser<'static>> {
    Ok(Parser::new(&dialect::Flink).try_with_sql(text)?)
}

/// Reads by words, since many of Flink's keywords are none to `sqlparser`.
trait Words {
    fn place(&self) -> Span;
    /// The word `ahead` of the next, in capitals, unless it is quoted or no word.
    fn word(&self, ahead: usize) -> Option<String>;
    /// Takes some words if they all come next.
    fn eat(&mut self, words: &str) -> bool;
    fn need(&mut self, words: &str) -> Result<()>;
    fn mistake(&self, expected: &str) -> Mistake;
    fn name(&mut self) -> Result<Ident>;
    fn string(&mut self) -> Result<(String, Span)>;
    /// One or more items between commas and parentheses.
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
        words.split(' ').filter(|_| is_next).for_each(|_| self.advance_token());
        is_next
    }

    fn need(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.mistake(words)) }
    }

    fn mistake(&self, expected: &str) -> Mistake {
        let found = match &self.peek_token_ref().token {
            Token::EOF => "the end".into(),
            // It may be a secret.
            Token::SingleQuotedString(_) => "a string".into(),
            other => leister::internal::shorten(&other.to_string()),
        };
        Mistake::new(format!("expected {expected}, found {found}")).at(self.place())
    }

    fn name(&mut self) -> Result<Ident> {
        match self.peek_token_ref().token {
            Token::Word(_) => Ok(self.parse_identifier()?),
            _ => Err(self.mistake("a name")),
        }
    }

    fn string(&mut self) -> Result<(String, Span)> {
        match self.peek_token().token {
            Token::SingleQuotedString(text) => Ok((text, self.next_token().span)),
            _ => Err(self.mistake("a string in single quotes")),
        }
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        if self.consume_token(&Token::RParen) { Ok(items) } else { Err(self.mistake(", or )")) }
    }
}
