//! A blocking client of S3, for connectors. It finds its keys as `--changelog s3://…` does.
//!
//! A call that gets no answer, or an answer such as `SlowDown`, fails as
//! [unavailable](Error::unavailable), and may yet have had its effect. No error shows a secret.

mod client;
mod profile;

pub use bytes::Bytes;
pub use client::{Client, Object, Page, Upload};

use crate::error::{Error, Result};
use crate::object_calls::TIMEOUT;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{ClientConfigKey, RetryConfig};

/// The bucket and the key of `s3://BUCKET/KEY` or `s3a://BUCKET/KEY`, or `None` for other text.
pub fn split_url(url: &str) -> Option<(&str, &str)> {
    let rest = url.strip_prefix("s3://").or_else(|| url.strip_prefix("s3a://"))?;
    Some(rest.split_once('/').unwrap_or((rest, ""))).filter(|(bucket, _)| !bucket.is_empty())
}

/// Sets up a bucket from `settings`, the environment and the profile, in that order of rank.
pub(crate) fn connect(bucket: &str, settings: Vec<(String, String)>) -> Result<AmazonS3> {
    // A program that has installed its own TLS provider keeps it.
    #[allow(deprecated, reason = "the other provider takes minutes to compile")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let retry = RetryConfig { max_retries: 3, retry_timeout: TIMEOUT, ..Default::default() };
    let mut builder = from_environment(&settings)
        .with_bucket_name(bucket)
        .with_retry(retry)
        // `wait` sets the real timeout, by the size of the transfer.
        .with_config(Key::Client(ClientConfigKey::Timeout), "1day");
    let mut named = None;
    for (key, value) in settings {
        if key == "aws_profile" {
            named = Some(value);
            continue;
        }
        let unknown = |_| Error::usage(format!("S3 has no setting {key:?}"));
        builder = builder.with_config(key.parse().map_err(unknown)?, value);
    }
    builder = profile::apply(builder, named)?;
    let endpoints = [Key::Endpoint, Key::S3Endpoint].map(|key| builder.get_config_value(&key));
    let is_plain = endpoints.iter().flatten().any(|url| url.starts_with("http://"));
    builder.with_allow_http(is_plain).build().map_err(Error::usage)
}

/// A builder with the `AWS_*` variables, less those that would outrank or spoil the `settings`.
fn from_environment(settings: &[(String, String)]) -> AmazonS3Builder {
    let is_given = |key| settings.iter().any(|(name, _)| name.parse().ok() == Some(key));
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"))?;
        Some((name.to_ascii_lowercase().parse().ok()?, value.into_string().ok()?))
    });
    variables.fold(AmazonS3Builder::new(), |builder, (key, value)| match key {
        Key::Token if is_given(Key::AccessKeyId) => builder,
        Key::S3Endpoint if is_given(Key::Endpoint) => builder,
        _ => builder.with_config(key, value),
    })
}
