//! Writing tokens, names and strings as SQL text.

use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Tokens as SQL again, with a space wherever there was a gap between two.
pub(super) fn spell(tokens: &[TokenWithSpan], show: fn(&Token) -> String) -> String {
    let mut text = String::new();
    for (at, token) in tokens.iter().enumerate() {
        if at > 0 && tokens[at - 1].span.end < token.span.start {
            text.push(' ');
        }
        text += &show(&token.token);
    }
    text
}

/// `text` as a string or a name in SQL, between two of `quote`.
pub(crate) fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")))
}
