//! The profiles in AWS's shared files, `~/.aws/config` and `~/.aws/credentials`, which
//! `object_store` does not read.
//!
//! A profile supplies the keys, the region and the endpoint, where the URL and the environment do
//! not. A profile that gets its keys from a service or a program is refused, so that the job never
//! runs under another identity instead.

use crate::error::{Error, Result};
use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

/// The settings by which a profile gets its keys from a service or a program.
const KEY_SOURCES: [&str; 5] =
    ["role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"];

/// The settings under one heading. One that is indented under another is named `OUTER.INNER`.
type Section = BTreeMap<String, String>;

/// Fills in what `builder` lacks from the profile that is `named` in the URL, or by `AWS_PROFILE`.
/// With no name, and no other keys, that is the default profile.
pub(super) fn apply(builder: AmazonS3Builder, named: Option<String>) -> Result<AmazonS3Builder> {
    let named = named.or_else(|| variable("AWS_PROFILE"));
    let named = named.or_else(|| variable("AWS_DEFAULT_PROFILE"));
    if named.is_none() && (has_keys(&builder) || is_set(&builder, Key::WebIdentityTokenFile)) {
        return Ok(builder);
    }
    let read = |name: &str, default: &str| {
        let in_home = || Some(std::env::home_dir()?.join(".aws").join(default));
        let Some(path) = variable(name).map(PathBuf::from).or_else(in_home) else {
            return Ok(String::new());
        };
        match std::fs::read_to_string(&path) {
            Err(error) if named.is_some() && error.kind() != std::io::ErrorKind::NotFound => {
                Err(Error::usage(format!("{}: {error}; make it readable", path.display())))
            }
            text => Ok(text.unwrap_or_default()),
        }
    };
    let config = read("AWS_CONFIG_FILE", "config")?;
    let credentials = read("AWS_SHARED_CREDENTIALS_FILE", "credentials")?;
    apply_files(builder, named.as_deref(), &config, &credentials)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_set(builder: &AmazonS3Builder, key: Key) -> bool {
    builder.get_config_value(&key).is_some()
}

fn has_keys(builder: &AmazonS3Builder) -> bool {
    is_set(builder, Key::AccessKeyId)
        || builder.get_config_value(&Key::SkipSignature).is_some_and(|skips| skips == "true")
}

fn apply_files(
    mut builder: AmazonS3Builder,
    named: Option<&str>,
    config: &str,
    credentials: &str,
) -> Result<AmazonS3Builder> {
    let name = named.unwrap_or("default");
    let refuse = |why: &str| Error::usage(format!("the AWS profile {name:?} {why}"));
    let parts = [
        section(config, "default").filter(|_| name == "default"),
        section(config, &format!("profile {name}")),
        section(credentials, name),
    ];
    if named.is_some() && parts.iter().all(Option::is_none) {
        return Err(refuse(
            "is in neither the config nor the credentials file; add it, or unset AWS_PROFILE",
        ));
    }
    let profile = Section::from_iter(parts.into_iter().flatten().flatten());
    let get = |setting: &str| profile.get(setting).filter(|value| !value.is_empty()).cloned();

    if !has_keys(&builder) {
        let source = KEY_SOURCES.into_iter().find(|source| profile.contains_key(*source));
        match (source, get("aws_access_key_id"), get("aws_secret_access_key")) {
            (Some(source), ..) => {
                return Err(refuse(&format!(
                    "gets its keys by {source}, which Leister cannot do; first run eval \"$(aws \
                     configure export-credentials --profile {name} --format env)\""
                )));
            }
            (None, Some(key_id), Some(secret_key)) => {
                let keys = AwsCredential { key_id, secret_key, token: get("aws_session_token") };
                builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(keys)));
            }
            (None, None, None) if named.is_none() => return Ok(builder),
            _ => {
                return Err(refuse(
                    "needs aws_access_key_id and aws_secret_access_key; add them, or unset \
                     AWS_PROFILE to use the machine's role",
                ));
            }
        }
    }
    if let Some(region) = get("region").filter(|_| !is_set(&builder, Key::Region)) {
        builder = builder.with_region(region);
    }
    let services = get("services").and_then(|name| section(config, &format!("services {name}")));
    let endpoint = services.and_then(|mut services| services.remove("s3.endpoint_url"));
    if let Some(endpoint) = endpoint.or_else(|| get("endpoint_url"))
        && !is_set(&builder, Key::Endpoint)
    {
        builder = builder.with_endpoint(endpoint);
    }
    Ok(builder)
}

/// The settings of an INI file under `[heading]`, or `None` if it has no such heading.
fn section(file: &str, heading: &str) -> Option<Section> {
    let mut found = None::<Section>;
    let mut is_inside = false;
    // The name and indent of the last setting with no value, under which others may be nested.
    let mut outer: Option<(String, usize)> = None;
    for line in file.lines() {
        let text = line.trim();
        let indent = line.len() - line.trim_start().len();
        if let Some((name, _)) = text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = name.replace('"', "").split_whitespace().eq(heading.split_whitespace());
            outer = None;
            if is_inside {
                found.get_or_insert_default();
            }
        } else if let Some((name, value)) = text.split_once('=')
            && is_inside
            && !text.starts_with(['#', ';'])
        {
            let value = [" #", " ;"].iter().fold(value, |value, mark| {
                value.split_once(mark).map_or(value, |(before, _)| before)
            });
            let mut name = name.trim().to_lowercase();
            let value = value.trim();
            match &outer {
                Some((outer, depth)) if indent > *depth => name = format!("{outer}.{name}"),
                _ => outer = value.is_empty().then(|| (name.clone(), indent)),
            }
            found.get_or_insert_default().insert(name, value.to_owned());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "
[default]
region = us-west-1
[profile local]
s3 =
  region = nested
region = eu-west-1 # Ireland
endpoint_url = http://127.0.0.1:1
[profile split]
services = own
endpoint_url = http://127.0.0.1:1
[services own]
s3 =
  endpoint_url = http://127.0.0.1:2
";

    #[test]
    fn a_profile_gives_the_region_and_the_endpoint_that_nothing_else_does() {
        let place = |builder: AmazonS3Builder, name| {
            let builder = apply_files(builder.with_access_key_id("id"), Some(name), CONFIG, "");
            let builder = builder.unwrap();
            [Key::Region, Key::Endpoint]
                .map(|key| builder.get_config_value(&key).unwrap_or_default())
        };
        let new = AmazonS3Builder::new;
        assert_eq!(place(new(), "local"), ["eu-west-1", "http://127.0.0.1:1"]);
        assert_eq!(place(new(), "split"), ["", "http://127.0.0.1:2"]);
        let own = new().with_region("own").with_endpoint("http://127.0.0.1:3");
        assert_eq!(place(own, "local"), ["own", "http://127.0.0.1:3"]);
    }

    #[test]
    fn a_default_profile_without_keys_is_passed_over_unless_it_is_named() {
        let apply = |named| apply_files(AmazonS3Builder::new(), named, CONFIG, "");
        assert_eq!(apply(None).unwrap().get_config_value(&Key::Region), None);
        assert!(apply(Some("default")).unwrap_err().to_string().contains("aws_access_key_id"));
    }
}
