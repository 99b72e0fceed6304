//! Cutting a job into tokens, with its variables filled in. A variable's value never becomes SQL:
//! it stays inside its string, or is one number or one name.
//!
//! The lines of a job's files are numbered as one text, so a place also says which file it is in.

use super::dialect::Flink;
use super::secrets::{self, Secrets};
use crate::error::{At, Result, SqlError, refuse};
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, Whitespace};
use std::collections::{BTreeMap, BTreeSet};

/// A job's tokens, and what goes with them.
#[derive(Default)]
pub(super) struct Tokens {
    /// The tokens, without spaces and comments. A semicolon ends each file.
    pub all: Vec<TokenWithSpan>,
    /// The tokens inside each `/*+ … */`, by the place of the token before it.
    pub hints: BTreeMap<Location, Vec<TokenWithSpan>>,
    /// The secrets of each string that has some, by its place.
    pub secrets: BTreeMap<Location, Secrets>,
}

/// Whether `${name}` in a string is a variable.
pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

/// How many line numbers a file takes.
pub(crate) fn line_count(text: &str) -> u64 {
    memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64 + 1
}

/// The tokens of a job's `files`. A variable that is missing or unused is an error.
pub(super) fn tokens(files: &[&str], variables: &BTreeMap<String, String>) -> Result<Tokens> {
    let mut reader = Reader { variables, used: BTreeSet::new(), tokens: Tokens::default() };
    let mut start = Location::new(1, 1);
    for text in files {
        let tokens = reader.read(text, start)?;
        reader.tokens.all.extend(tokens);
        reader.tokens.all.push(TokenWithSpan::wrap(Token::SemiColon));
        start.line += line_count(text);
    }
    if let Some(unused) = variables.keys().find(|name| !reader.used.contains(*name)) {
        refuse!("--var {unused}: the job has no ${{{unused}}}");
    }
    Ok(reader.tokens)
}

/// The tokens of `text`, which begins at `start` of the job.
fn tokenize(text: &str, start: Location) -> Result<Vec<TokenWithSpan>> {
    let in_job = |Location { line, column }| match line {
        0 | 1 => Location::new(start.line, column + start.column - 1),
        _ => Location::new(line + start.line - 1, column),
    };
    let mut all = Tokenizer::new(&Flink, text).tokenize_with_location().map_err(|mut error| {
        error.location = in_job(error.location);
        ParserError::from(error)
    })?;
    for token in &mut all {
        token.span = Span::new(in_job(token.span.start), in_job(token.span.end));
    }
    Ok(all)
}

struct Reader<'a> {
    variables: &'a BTreeMap<String, String>,
    /// The variables that the text so far has named.
    used: BTreeSet<String>,
    tokens: Tokens,
}

impl<'a> Reader<'a> {
    /// Returns the tokens of a file or a hint, and notes the hints and secrets among them.
    fn read(&mut self, text: &str, start: Location) -> Result<Vec<TokenWithSpan>> {
        let mut tokens = Vec::<TokenWithSpan>::new();
        let mut all = tokenize(text, start)?.into_iter().peekable();
        while let Some(TokenWithSpan { mut token, mut span }) = all.next() {
            match &mut token {
                Token::Whitespace(Whitespace::MultiLineComment(comment))
                    if comment.starts_with('+') =>
                {
                    let inside = Location::new(span.start.line, span.start.column + 3);
                    let hint = self.read(&comment[1..], inside)?;
                    let before = tokens.last().map_or(span.start, |token| token.span.start);
                    self.tokens.hints.entry(before).or_default().extend(hint);
                    continue;
                }
                Token::Whitespace(_) => continue,
                Token::SingleQuotedString(text) => {
                    let (filled, secrets) = self.fill(text).at(span)?;
                    *text = filled;
                    if !secrets.is_empty() {
                        self.tokens.secrets.insert(span.start, secrets);
                    }
                }
                Token::Word(word) if word.quote_style.is_some() => {
                    let (filled, secrets) = self.fill(&word.value).at(span)?;
                    word.value = filled;
                    if !secrets.is_empty() {
                        return Err(secrets::misplaced().at(span));
                    }
                }
                Token::DoubleQuotedString(_) => {
                    let advice = "write a string in 'single quotes', and a name in `backticks`";
                    return Err(SqlError::new(advice).at(span));
                }
                Token::Placeholder(dollar)
                    if dollar == "$" && all.next_if(|token| *token == Token::LBrace).is_some() =>
                {
                    let mut name = String::new();
                    while let Some(part) = all.next_if(|token| *token != Token::RBrace) {
                        name += &part.to_string();
                    }
                    span.end = all.next().map_or(span.end, |brace| brace.span.end);
                    if secrets::is_secret(&name) {
                        return Err(secrets::misplaced().at(span));
                    }
                    let value = self.value_of(&name).at(span)?;
                    let digits = value.strip_prefix('-').unwrap_or(value);
                    let is_number = !digits.is_empty()
                        && digits.chars().all(|c| c.is_ascii_digit() || c == '.');
                    if is_number && digits.len() < value.len() {
                        tokens.push(TokenWithSpan::new(Token::Minus, span));
                    }
                    token = if is_number {
                        Token::Number(digits.to_owned(), false)
                    } else {
                        Token::make_word(value, Some('`'))
                    };
                }
                _ => {}
            }
            tokens.push(TokenWithSpan::new(token, span));
        }
        Ok(tokens)
    }

    fn value_of(&mut self, name: &str) -> Result<&'a str> {
        self.used.insert(name.to_owned());
        self.variables.get(name).map(String::as_str).ok_or_else(|| {
            SqlError::new(format!("the variable {name} has no value; pass --var {name}=VALUE"))
        })
    }

    /// Replaces each variable in a string or a quoted name, and finds its secrets.
    fn fill(&mut self, mut text: &str) -> Result<(String, Secrets)> {
        let mut filled = String::new();
        let mut secrets = Secrets::new();
        while let Some((before, rest)) = text.split_once("${") {
            filled += before;
            text = match rest.split_once('}') {
                Some((name, after)) if is_variable_name(name) => {
                    filled += self.value_of(name)?;
                    after
                }
                Some((name, after)) if secrets::is_secret(name) => {
                    let start = filled.len();
                    filled.extend(["${", name, "}"]);
                    secrets.push(start..filled.len());
                    after
                }
                _ => {
                    filled += "${";
                    rest
                }
            };
        }
        Ok((filled + text, secrets))
    }
}
