//! The `'key' = 'value'` pairs of `SET`, of a table's `WITH` clause and of hints.

use super::secrets::{self, Secrets};
use super::spelling::spell;
use super::words::Words;
use crate::error::{At, Result};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Span, Token};
use std::collections::BTreeMap;

/// A key with its value.
#[derive(Clone)]
pub(crate) struct Setting {
    pub key: String,
    /// The value, with its secrets as they were written.
    pub value: String,
    pub secrets: Secrets,
    pub key_place: Span,
    pub value_place: Span,
}

impl Setting {
    /// Reads a pair in a list, whose key needs no quotes.
    pub(super) fn parse(parser: &mut Parser) -> Result<Self> {
        Self::parse_with(parser, Words::string)
    }

    /// Reads what follows `SET`, where the value needs no quotes either.
    pub(super) fn parse_to_end(parser: &mut Parser) -> Result<Self> {
        Self::parse_with(parser, |parser| text(parser, |_| false))
    }

    fn parse_with<'a>(
        parser: &mut Parser<'a>,
        value: impl FnOnce(&mut Parser<'a>) -> Result<(String, Span)>,
    ) -> Result<Self> {
        let (key, key_place) = key(parser)?;
        parser.expect_token(&Token::Eq)?;
        let (value, value_place) = value(parser)?;
        Ok(Self { key, value, secrets: Secrets::new(), key_place, value_place })
    }

    /// Takes the secrets of a table's option out of those of the job.
    pub(super) fn take_secrets(&mut self, all: &mut BTreeMap<Location, Secrets>) -> Result<()> {
        self.secrets = all.remove(&self.value_place.start).unwrap_or_default();
        secrets::expect_kept(&self.key, &self.value, &self.secrets).at(self.value_place)
    }
}

/// Reads a key, such as `'pipeline.name'` or `pipeline.name`.
pub(super) fn key(parser: &mut Parser) -> Result<(String, Span)> {
    text(parser, |token| matches!(token, Token::Eq | Token::Comma | Token::RParen))
}

/// Reads a string, or else all the tokens up to the first that `ends` the text.
fn text(parser: &mut Parser, ends: fn(&Token) -> bool) -> Result<(String, Span)> {
    let mut tokens = Vec::new();
    loop {
        match &parser.peek_token_ref().token {
            Token::EOF | Token::SingleQuotedString(_) => break,
            token if ends(token) => break,
            _ => tokens.push(parser.next_token()),
        }
    }
    let bare = |token: &Token| match token {
        Token::Word(word) => word.value.clone(),
        other => other.to_string(),
    };
    match tokens.first() {
        Some(first) => Ok((spell(&tokens, bare), first.span)),
        None => parser.string(),
    }
}
