//! Parsing an array as PostgreSQL prints it, such as `{1,NULL}` or `{{"a b",c},{d,e}}`.

use crate::data::Value;
use crate::data::text::{ParseError, malformed};
use crate::data::types::Type;

type ParseItem<'a> = dyn Fn(&str, &Type) -> Result<Value, ParseError> + 'a;

/// The text without the bounds that an array has in front if it does not count from 1: `[0:1]=`.
fn without_bounds(text: &str) -> &str {
    let rest = text.trim_start_matches(|char: char| char.is_ascii_digit() || "[]:-".contains(char));
    rest.strip_prefix('=').unwrap_or(text)
}

/// Whether a text is in PostgreSQL's form, and not an array of JSON.
pub(super) fn is_array(text: &str) -> bool {
    without_bounds(text).starts_with('{')
}

/// Parses an array of the type `ty`, with `parse_item` for each item that is no array.
pub(super) fn parse(text: &str, ty: &Type, parse_item: &ParseItem) -> Result<Value, ParseError> {
    let mut rest = without_bounds(text);
    let array =
        take_array(&mut rest, ty, parse_item).filter(|array| array.is_err() || rest.is_empty());
    array.unwrap_or_else(|| Err(malformed(text, ty, "")))
}

/// Takes an array off the front of `rest`. `None` says that there is none of the type `ty`.
fn take_array(
    rest: &mut &str,
    ty: &Type,
    parse_item: &ParseItem,
) -> Option<Result<Value, ParseError>> {
    let Type::List(field) = ty else { return None };
    *rest = rest.strip_prefix('{')?;
    let mut items = Vec::new();
    while !rest.starts_with('}') {
        if !items.is_empty() {
            *rest = rest.strip_prefix(',')?;
        }
        let item = if rest.starts_with('{') {
            take_array(rest, field.data_type(), parse_item)?
        } else if rest.starts_with('"') {
            parse_item(&take_quoted(rest)?, field.data_type())
        } else {
            let (text, after) = rest.split_at(rest.find([',', '}'])?);
            *rest = after;
            if text == "NULL" { Ok(Value::Null) } else { parse_item(text, field.data_type()) }
        };
        match item {
            Ok(item) => items.push(item),
            error => return Some(error),
        }
    }
    *rest = &rest[1..];
    Some(Ok(Value::List(items.into_iter().collect())))
}

/// Takes an item in double quotes off the front of `rest`.
fn take_quoted(rest: &mut &str) -> Option<String> {
    let mut chars = rest[1..].chars();
    let mut text = String::new();
    loop {
        match chars.next()? {
            '"' => break,
            '\\' => text.push(chars.next()?),
            char => text.push(char),
        }
    }
    *rest = chars.as_str();
    Some(text)
}
