//! Where a table is in S3, and the options that say how to reach it.

use leister::Result;
use leister::s3::{Client, split_url};
use leister_formats::{Options, Subject, TableError};
use std::sync::{Arc, OnceLock};

/// Each option, by Flink's name where it has one, and the client's setting that it gives.
const SETTINGS: [(&str, &str); 6] = [
    ("s3.endpoint", "endpoint"),
    ("s3.region", "region"),
    ("s3.access-key", "access_key_id"),
    ("s3.secret-key", "secret_access_key"),
    ("s3.session-token", "session_token"),
    ("s3.profile", "aws_profile"),
];

/// A key in a bucket, which may be that of an object, of a folder, or a glob.
#[derive(Clone)]
pub(in super::super) struct Place {
    bucket: String,
    /// It has no `/` at its end, and is empty for the whole bucket.
    pub(super) key: String,
    settings: Vec<(String, String)>,
    client: Arc<OnceLock<Client>>,
}

impl Place {
    /// Parses an `s3://` or `s3a://` path.
    pub fn parse(url: &str) -> Result<Self, TableError> {
        let (bucket, key) = split_url(url).unwrap_or_default();
        let is_name = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        if bucket.is_empty()
            || !bucket.chars().all(is_name)
            || (key.contains('?') && key.contains("aws_"))
        {
            return Err(TableError::new(
                "give s3://BUCKET/FOLDER, and put any keys and endpoint in the options \
                 's3.access-key', 's3.secret-key' and 's3.endpoint'",
            ));
        }
        let key = key.trim_end_matches('/');
        if !key.is_empty() && key.split('/').any(|name| ["", ".", ".."].contains(&name)) {
            return Err(TableError::new("a path in S3 cannot have //, . or .. in it"));
        }
        let (settings, client) = Default::default();
        Ok(Self { bucket: bucket.to_owned(), key: key.to_owned(), settings, client })
    }

    /// Takes the options that start with `s3.`.
    pub fn take_options(&mut self, options: &mut Options) -> Result<(), TableError> {
        let [key, secret] = ["s3.access-key", "s3.secret-key"];
        if options.has(key) != options.has(secret) {
            let given = if options.has(key) { key } else { secret };
            let error = TableError::new(format!("give both '{key}' and '{secret}', or neither"));
            return Err(error.about(Subject::Key(given.into())));
        }
        for (option, setting) in SETTINGS {
            let value = options.get(option, |text| match text {
                _ if setting != "endpoint" => Ok(text.to_owned()),
                _ if text.contains(['@', '?']) => {
                    Err(TableError::new("give only a host and a port, as in https://HOST:9000"))
                }
                _ if text.contains("://") => Ok(text.to_owned()),
                _ => Ok(format!("https://{text}")),
            })?;
            self.settings.extend(value.map(|value| (setting.to_owned(), value)));
        }
        // Requests are always in path style, which every server takes.
        options.flag("s3.path.style.access")?;
        Ok(())
    }

    /// The URL of `key` in the bucket.
    pub(super) fn url_of(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.bucket)
    }

    pub fn url(&self) -> String {
        self.url_of(&self.key).trim_end_matches('/').to_owned()
    }

    /// The client, which is made when it is first needed.
    pub(super) fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = Client::open(&self.bucket, self.settings.clone());
        let client = client.map_err(|error| error.at(self.url()))?;
        Ok(self.client.get_or_init(|| client))
    }
}
