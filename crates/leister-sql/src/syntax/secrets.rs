//! Secrets: `${env:NAME}` and `${file:PATH}` in the value of a table's option.
//!
//! A secret stays as it was written until its table's connector is opened, so nothing else that is
//! made from the job's text can hold its value. It is allowed only in the options that connectors
//! neither show nor store.

use crate::error::{Result, SqlError, refuse};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::ops::Range;

const MAX_SECRET_BYTES: usize = 1 << 20;

/// An option can hold secrets if its key has one of these in it, or is a URL's.
const SECRET_KEYS: [&str; 11] = [
    "access-key",
    "api-key",
    "credential",
    "jaas.config",
    "key.pem",
    "password",
    "secret",
    "token",
    "user-info",
    "user.info",
    "username",
];

/// Where the secrets are in a string, each from its `${` to its `}`.
pub(crate) type Secrets = Vec<Range<usize>>;

/// Whether `${name}` is a secret.
pub(super) fn is_secret(name: &str) -> bool {
    name.starts_with("env:") || name.starts_with("file:")
}

/// Whether all of the value of the option or setting `key` can be a secret.
pub(crate) fn may_hold_secrets(key: &str) -> bool {
    ["header.", "headers."].iter().any(|start| key.starts_with(start))
        || SECRET_KEYS.iter().any(|word| key.contains(word))
}

/// Whether the option `key` is a connector's or a format's URL.
fn is_url(key: &str) -> bool {
    key == "url" || key.ends_with(".url")
}

/// The error for a secret anywhere but in a table's option.
pub(super) fn misplaced() -> SqlError {
    SqlError::new(
        "a secret can only be in the quoted value of a table's option, since anything else may be \
         shown or stored; use a variable, with --var",
    )
}

/// Checks that the option `key` can keep the `secrets` in its `value`.
pub(super) fn expect_kept(key: &str, value: &str, secrets: &Secrets) -> Result<()> {
    if is_url(key) {
        let is_kept = |secret| is_whole(value, secret) || is_in_login(value, secret);
        if !secrets.iter().all(is_kept) {
            refuse!(
                "a url's host is shown and stored, so a secret can be its user, its password or \
                 the whole url; use a variable, with --var"
            );
        }
    } else if !secrets.is_empty() && !may_hold_secrets(key) {
        refuse!(
            "the option {key} may be shown or stored, so it cannot hold a secret, as 'password', \
             'username' and 'url' can; use a variable, with --var"
        );
    }
    Ok(())
}

fn is_whole(value: &str, secret: &Range<usize>) -> bool {
    matches!(&value[..secret.start], "" | "jdbc:") && secret.end == value.len()
}

fn is_in_login(url: &str, secret: &Range<usize>) -> bool {
    let (before, after) = (&url[..secret.start], &url[secret.end..]);
    match before.split_once("://") {
        Some((_, rest)) if rest.contains('?') => {
            let parameter = rest.rsplit(['?', '&']).next().unwrap_or_default();
            parameter.starts_with("password=") || parameter.starts_with("user=")
        }
        Some(_) => after.split('?').next().is_some_and(|rest| rest.contains('@')),
        None => false,
    }
}

/// The value of an option with its secrets filled in.
pub(crate) struct Revealed {
    pub value: String,
    /// Each secret's value, and the text that stands for it in the job.
    secrets: Vec<(String, String)>,
}

impl Revealed {
    /// Reads the `secrets` in the `value` of the option `key`. Inside a URL or a JAAS entry, each is
    /// escaped, so that none of its characters has a meaning there.
    pub fn new(key: &str, value: &str, secrets: &Secrets) -> Result<Self> {
        let mut revealed = Self { value: String::new(), secrets: Vec::new() };
        let mut done = 0;
        for place in secrets {
            let written = &value[place.clone()];
            let secret = read(&written["${".len()..written.len() - "}".len()])?;
            let escaped = if is_whole(value, place) {
                secret
            } else if is_url(key) {
                utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string()
            } else if key.ends_with("jaas.config") {
                secret.replace('\\', r"\\").replace('"', r#"\""#).replace('\'', r"\'")
            } else {
                secret
            };
            revealed.value.extend([&value[done..place.start], &escaped]);
            revealed.secrets.push((escaped, written.to_owned()));
            done = place.end;
        }
        revealed.value += &value[done..];
        Ok(revealed)
    }

    /// `message` with the name of each secret in place of its value.
    pub fn hide_in(&self, message: String) -> String {
        let secrets = self.secrets.iter().filter(|(secret, _)| !secret.is_empty());
        secrets.fold(message, |message, (secret, written)| message.replace(secret, written))
    }
}

/// The value of the secret `${name}`.
fn read(name: &str) -> Result<String> {
    if let Some(variable) = name.strip_prefix("env:") {
        return match std::env::var(variable) {
            Ok(value) => Ok(value),
            Err(std::env::VarError::NotPresent) => {
                refuse!("the environment variable {variable} is not set")
            }
            Err(_) => refuse!("the environment variable {variable} is not UTF-8"),
        };
    }
    let path = name.strip_prefix("file:").unwrap_or(name);
    let text = leister::files::read_text(path, MAX_SECRET_BYTES + 1).map_err(SqlError::new)?;
    if text.len() > MAX_SECRET_BYTES {
        refuse!("{path}: a secret may be {} MiB long at most", MAX_SECRET_BYTES >> 20);
    }
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).to_owned())
}
