//! Signing a request with AWS's Signature Version 4.

use crate::http::{Method, Url};
use hmac::{Hmac, KeyInit, Mac};
use leister::{Error, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

/// What is escaped in one part of a URL.
pub(super) const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

/// The keys of an AWS identity.
#[derive(Clone, PartialEq)]
pub struct AwsKeys {
    /// The access key's id.
    pub id: String,
    /// The secret access key.
    pub secret: String,
    /// The token of a temporary identity.
    pub session_token: Option<String>,
}

impl AwsKeys {
    /// The keys in the usual environment variables.
    pub(super) fn from_environment() -> Option<Self> {
        let variable = |name| std::env::var(name).ok();
        Some(Self {
            id: variable("AWS_ACCESS_KEY_ID")?,
            secret: variable("AWS_SECRET_ACCESS_KEY")?,
            session_token: variable("AWS_SESSION_TOKEN"),
        })
    }

    /// The headers that sign a request. Its query is escaped already, and has one parameter at most.
    pub(super) fn sign(
        &self,
        (region, service): (&str, &str),
        method: &Method,
        url: &Url,
        body: &[u8],
    ) -> Result<Vec<(&'static str, String)>> {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let body_hash = hex::encode(Sha256::digest(body));
        let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
        let mut headers = vec![
            ("host", host.to_owned()),
            ("x-amz-content-sha256", body_hash.clone()),
            ("x-amz-date", time.clone()),
        ];
        headers.extend(self.session_token.clone().map(|token| ("x-amz-security-token", token)));
        let lines =
            String::from_iter(headers.iter().map(|(name, text)| format!("{name}:{text}\n")));
        let names = Vec::from_iter(headers.iter().map(|(name, _)| *name)).join(";");
        // Every service but S3 escapes the path a second time.
        let path = match service {
            "s3" => url.path().to_owned(),
            _ => utf8_percent_encode(url.path(), ESCAPED_IN_PATH).to_string(),
        };
        let query = url.query().unwrap_or_default();
        let request = format!("{method}\n{path}\n{query}\n{lines}\n{names}\n{body_hash}");
        let scope = [&time[..8], region, service, "aws4_request"];
        let credential = scope.join("/");
        let request_hash = hex::encode(Sha256::digest(request));
        let signed = format!("AWS4-HMAC-SHA256\n{time}\n{credential}\n{request_hash}");
        let mut key = format!("AWS4{}", self.secret).into_bytes();
        for part in scope.into_iter().chain([signed.as_str()]) {
            let mac = Hmac::<Sha256>::new_from_slice(&key).map_err(Error::failed)?;
            key = mac.chain_update(part).finalize().into_bytes().to_vec();
        }
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={}/{credential}, SignedHeaders={names}, Signature={}",
            self.id,
            hex::encode(key)
        );
        headers.push(("authorization", authorization));
        Ok(headers)
    }
}
