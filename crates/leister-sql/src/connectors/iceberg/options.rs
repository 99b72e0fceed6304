//! A table's options, under Flink's and Iceberg's names.

use super::address::Address;
use super::spout::ReadOptions;
use leister_connect::http::{self, Method, Request, Url};
use leister_connect::iceberg::{AwsKeys, Catalog, CatalogSettings, Login, TableName};
use leister_formats::{Options, Subject, TableError, TableSchema};
use std::collections::BTreeMap;
use std::time::Duration;

type Result<T> = std::result::Result<T, TableError>;

const FILE_IOS: [&str; 2] =
    ["org.apache.iceberg.aws.s3.S3FileIO", "org.apache.iceberg.io.ResolvingFileIO"];
const S3_OPTIONS: [&str; 6] = [
    "s3.endpoint",
    "s3.region",
    "client.region",
    "s3.access-key-id",
    "s3.secret-access-key",
    "s3.session-token",
];
const MAX_WRITER_ID_LETTERS: usize = 64;

/// Takes the options that say where the table is, and how to log in there.
pub(super) fn address(table: &str, options: &mut Options) -> Result<Address> {
    options.get("catalog-type", |kind| match kind.to_lowercase().as_str() {
        "rest" => Ok(()),
        _ => Err(TableError::new("only a REST catalog is supported; write 'rest'")),
    })?;
    let uri = options.need("uri", "http://localhost:8181", url)?;
    let namespace = options.get("catalog-database", |text| text.split('.').map(name).collect())?;
    let namespace = namespace.unwrap_or(vec!["default_database".into()]);
    let name = options.get("catalog-table", name)?.map_or_else(|| name(table), Ok)?;
    // These name Flink's own objects, or choose between ways that come to the same here.
    options.text("catalog-name");
    options.choice("io-impl", &FILE_IOS)?;
    options.flag("s3.path-style-access")?;

    aws_keys("s3", options.keys().map(|key| (key.to_owned(), String::new())).collect())?;
    let given = |key: &&str| Some((key.to_string(), options.text(key)?));
    let storage = BTreeMap::from_iter(S3_OPTIONS.iter().filter_map(given));
    let mut http = http::Settings::default();
    http.ca_option = "ssl.truststore.location".into();
    http.ca = options.text("ssl.truststore.location").map(Into::into);
    let settings = CatalogSettings {
        warehouse: options.text("warehouse"),
        prefix: options.text("prefix"),
        login: login(&storage, options)?,
        headers: headers(&uri, options)?,
        uri,
        http,
        storage,
    };
    Ok(Address { catalog: Catalog::new(settings).into(), name: TableName { namespace, name } })
}

fn url(text: &str) -> Result<Url> {
    let url = http::parse_url(text).map_err(TableError::new)?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(TableError::new(
            "this URL can have no login and no query; log in with 'token' or 'credential'",
        ));
    }
    Ok(url)
}

/// A name that can be one part of a URL's path.
fn name(text: &str) -> Result<String> {
    if matches!(text, "" | "." | "..") || text.contains(char::is_control) {
        return Err(TableError::new(format!("{text:?} cannot be a name in a catalog")));
    }
    Ok(text.to_owned())
}

/// The keys among `given` whose options start with `prefix`, if there are any.
fn aws_keys(prefix: &str, mut given: BTreeMap<String, String>) -> Result<Option<AwsKeys>> {
    let names = ["access-key-id", "secret-access-key", "session-token"];
    match names.map(|name| given.remove(&format!("{prefix}.{name}"))) {
        [Some(id), Some(secret), session_token] => Ok(Some(AwsKeys { id, secret, session_token })),
        [None, None, None] => Ok(None),
        _ => Err(TableError::new(format!(
            "give both '{prefix}.access-key-id' and '{prefix}.secret-access-key', or neither"
        ))),
    }
}

fn login(storage: &BTreeMap<String, String>, options: &mut Options) -> Result<Login> {
    let kind = options.choice("rest.auth.type", &["none", "oauth2", "sigv4"])?;
    let signs = options.flag("rest.sigv4-enabled")? == Some(true) || kind == Some("sigv4");
    match (signs, options.text("token"), options.text("credential")) {
        (false, None, None) => Ok(Login::None),
        (false, Some(token), None) => Ok(Login::Token(token)),
        (false, None, Some(credential)) => {
            let scope = options.text("scope").unwrap_or("catalog".into());
            let more = ["audience", "resource"].map(|key| Some((key.into(), options.text(key)?)));
            let fields = [("scope".into(), scope)].into_iter().chain(more.into_iter().flatten());
            let server = options.get("oauth2-server-uri", url)?;
            Ok(Login::OAuth { credential, server, fields: fields.collect() })
        }
        (true, None, None) => {
            let keys = ["rest.access-key-id", "rest.secret-access-key", "rest.session-token"];
            let keys = keys.map(|key| Some((key.to_owned(), options.text(key)?)));
            let keys = aws_keys("rest", keys.into_iter().flatten().collect())?;
            let region = storage.get("client.region").or(storage.get("s3.region"));
            Ok(Login::SigV4 {
                keys: keys.or(aws_keys("s3", storage.clone())?),
                region: options.text("rest.signing-region").or(region.cloned()),
                service: options.text("rest.signing-name").unwrap_or("execute-api".into()),
            })
        }
        _ => {
            Err(TableError::new("give only one of 'token', 'credential' and 'rest.sigv4-enabled'"))
        }
    }
}

fn headers(uri: &Url, options: &mut Options) -> Result<Vec<(String, String)>> {
    let names = options.keys().filter_map(|key| key.strip_prefix("header.")).map(String::from);
    let mut headers = Vec::new();
    for name in Vec::from_iter(names) {
        headers.extend(options.get(&format!("header.{name}"), |value| {
            Request::new(Method::GET, uri.clone()).header(&name, value).map_err(TableError::new)?;
            Ok((name.clone(), value.to_owned()))
        })?);
    }
    Ok(headers)
}

/// Takes the options of a table that is read.
pub(super) fn reading(options: &mut Options) -> Result<ReadOptions> {
    Ok(ReadOptions {
        follows: options.flag("streaming")?.unwrap_or(true),
        monitor_interval: options.duration("monitor-interval")?.unwrap_or(Duration::from_secs(1)),
        skips_deletes: options.flag("streaming-skip-delete-snapshots")?.unwrap_or(false),
        skips_overwrites: options.flag("streaming-skip-overwrite-snapshots")?.unwrap_or(false),
    })
}

/// Takes the options of a table that is written, and returns the writer's id.
pub(super) fn writing(table: &TableSchema, options: &mut Options) -> Result<String> {
    const UPSERT: &str = "write.upsert.enabled";
    options.choice("format-version", &["2"])?;
    options.choice("write.format.default", &["parquet"])?;
    if options.flag(UPSERT)?.is_some_and(|upserts| upserts == table.key.is_empty()) {
        let reason = "a table takes upserts if it has a PRIMARY KEY, and only then";
        return Err(TableError::new(reason).about(Subject::Value(UPSERT.into())));
    }
    let id = options.get("sink.writer-id", |id| {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
        if (1..=MAX_WRITER_ID_LETTERS).contains(&id.len()) && id.chars().all(is_plain) {
            return Ok(id.to_owned());
        }
        Err(TableError::new(format!("use up to {MAX_WRITER_ID_LETTERS} letters, digits, - and _")))
    })?;
    Ok(id.unwrap_or("default".into()))
}
