//! A client of Iceberg's REST catalog protocol.

use super::login::{Login, Session};
use super::metadata::Metadata;
use super::partition::PartitionSpec;
use super::schema::{Schema, null_as_default};
use super::sigv4::ESCAPED;
use super::storage::{self, Properties, Storage};
use crate::http::{self, Client, Method, Response, Url};
use leister::{Error, Result};
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// How much of a server's message an error repeats.
const MAX_MESSAGE_LETTERS: usize = 500;
/// Some catalogs give new keys in every reply. The old ones, and their connections, are used for this
/// long.
const KEYS_LIFETIME: Duration = Duration::from_secs(60);

/// Where a catalog is, and how it and its tables' files are reached.
#[derive(Clone)]
pub struct CatalogSettings {
    /// The URL before `/v1`.
    pub uri: Url,
    /// The warehouse, which the catalog turns into a prefix.
    pub warehouse: Option<String>,
    /// What follows `/v1/` in requests, unless the catalog says otherwise.
    pub prefix: Option<String>,
    /// Who sends the requests.
    pub login: Login,
    /// Further headers for each request.
    pub headers: Vec<(String, String)>,
    /// How to connect.
    pub http: http::Settings,
    /// The settings of S3 by Iceberg's names, such as `s3.endpoint`.
    pub storage: Properties,
}

/// The name of a table in its catalog.
#[derive(Clone, Debug)]
pub struct TableName {
    /// The levels of its namespace.
    pub namespace: Vec<String>,
    /// Its own name.
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace.join("."), self.name)
    }
}

impl TableName {
    fn tables_path(&self) -> String {
        format!("namespaces/{}/tables", utf8_percent_encode(&self.namespace.join("\x1f"), ESCAPED))
    }

    fn path(&self) -> String {
        format!("{}/{}", self.tables_path(), utf8_percent_encode(&self.name, ESCAPED))
    }
}

/// A REST catalog. It is not connected until its first request.
pub struct Catalog {
    settings: CatalogSettings,
    http: Client,
    session: Session,
    /// What the catalog has said of itself.
    config: OnceLock<Properties>,
    /// The storage that was used last, and when it was set up.
    storage: Mutex<Option<(Arc<Storage>, Instant)>>,
    pub(super) scratch_folder: OnceLock<PathBuf>,
}

/// The reply to a request for a table.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata: Metadata,
    #[serde(default, deserialize_with = "null_as_default")]
    config: Properties,
    #[serde(default, deserialize_with = "null_as_default")]
    storage_credentials: Vec<Credentials>,
}

/// Keys that the catalog gives for the files below a prefix.
#[derive(Deserialize)]
struct Credentials {
    prefix: String,
    config: Properties,
}

/// The URL of `path` below the catalog's `/v1/`.
fn endpoint(uri: &Url, path: &str) -> Url {
    let mut url = uri.clone();
    url.set_path(&format!("{}/v1/{path}", uri.path().trim_end_matches('/')));
    url
}

impl Catalog {
    /// Makes the client.
    pub fn new(settings: CatalogSettings) -> Self {
        Self {
            http: Client::new(settings.http.clone()),
            session: Session::new(settings.login.clone(), endpoint(&settings.uri, "oauth/tokens")),
            settings,
            config: OnceLock::new(),
            storage: Mutex::default(),
            scratch_folder: OnceLock::new(),
        }
    }

    /// Names the folder for temporary copies of its tables' files. The first call counts.
    pub fn set_scratch_folder(&self, folder: &Path) {
        self.scratch_folder.get_or_init(|| folder.to_owned());
    }

    /// A table's metadata and storage, or `None` if there is no such table. Unless `is_whole`, the
    /// catalog may leave out the older snapshots.
    pub(super) fn load(
        &self,
        name: &TableName,
        is_whole: bool,
    ) -> Result<Option<(Metadata, Arc<Storage>)>> {
        #[derive(Deserialize)]
        struct Versioned {
            metadata: Version,
        }
        #[derive(Deserialize)]
        struct Version {
            #[serde(rename = "format-version")]
            number: u32,
        }
        let mut url = self.url(&name.path())?;
        url.set_query((!is_whole).then_some("snapshots=refs"));
        let response = self.send(url, None)?;
        if response.status == 404 {
            return Ok(None);
        }
        let version = self.parse::<Versioned>(&response)?.metadata.number;
        if version > 2 {
            return Err(Error::usage(format!(
                "the table has format version {version}, and only 1 and 2 are supported"
            )));
        }
        let Loaded { metadata, config, mut storage_credentials } = self.parse(&response)?;
        storage_credentials
            .retain(|keys| format!("{}/", metadata.location).starts_with(&keys.prefix));
        let keys = storage_credentials.into_iter().max_by_key(|keys| keys.prefix.len());
        let mut given = self.config()?.clone();
        given.extend(config.into_iter().chain(keys.into_iter().flat_map(|keys| keys.config)));
        let settings = storage::Settings::new(&metadata.location, &self.settings.storage, &given);
        let mut kept = self.storage.lock().unwrap_or_else(PoisonError::into_inner);
        kept.take_if(|(storage, since)| {
            storage.settings != settings && since.elapsed() > KEYS_LIFETIME
        });
        let (storage, _) =
            kept.get_or_insert_with(|| (Storage::new(settings).into(), Instant::now()));
        Ok(Some((metadata, storage.clone())))
    }

    /// Creates a table of format version 2, and its namespace, unless they exist.
    pub fn create(&self, name: &TableName, schema: &Schema, spec: &PartitionSpec) -> Result<()> {
        let levels = utf8_percent_encode(&name.namespace.join("\x1f"), ESCAPED).to_string();
        // A login may be allowed to create tables and not namespaces.
        if self.send(self.url(&format!("namespaces/{levels}"))?, None)?.status == 404 {
            for depth in 1..=name.namespace.len() {
                let request = json!({"namespace": name.namespace[..depth], "properties": {}});
                self.create_unless_there("namespaces", &request)?;
            }
        }
        let properties = json!({
            "format-version": "2",
            "write.metadata.delete-after-commit.enabled": "true",
        });
        let request = json!({
            "name": name.name, "schema": schema, "partition-spec": spec, "properties": properties,
        });
        self.create_unless_there(&name.tables_path(), &request)
    }

    fn create_unless_there(&self, path: &str, request: &Json) -> Result<()> {
        let response = self.send(self.url(path)?, Some(request))?;
        if response.is_success() || response.status == 409 {
            Ok(())
        } else {
            Err(self.refusal(&response))
        }
    }

    /// Sends a commit. It returns `false` if another commit has come first.
    pub(super) fn commit(
        &self,
        name: &TableName,
        requirements: Json,
        updates: Json,
    ) -> Result<bool> {
        let identifier = json!({"namespace": name.namespace, "name": name.name});
        let request =
            json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        let response = self.send(self.url(&name.path())?, Some(&request))?;
        match response.status {
            200..300 => Ok(true),
            409 => Ok(false),
            // A commit to another branch has taken the number.
            400 if self.message(&response).contains("sequence number") => Ok(false),
            _ => Err(self.refusal(&response)),
        }
    }

    fn config(&self) -> Result<&Properties> {
        #[derive(Deserialize)]
        struct Config {
            #[serde(default, deserialize_with = "null_as_default")]
            defaults: Properties,
            #[serde(default, deserialize_with = "null_as_default")]
            overrides: Properties,
        }
        if let Some(config) = self.config.get() {
            return Ok(config);
        }
        let mut url = endpoint(&self.settings.uri, "config");
        let warehouse = self.settings.warehouse.as_ref();
        let query =
            warehouse.map(|name| format!("warehouse={}", utf8_percent_encode(name, ESCAPED)));
        url.set_query(query.as_deref());
        let Config { defaults: mut config, overrides } = self.parse(&self.send(url, None)?)?;
        config.extend(self.settings.prefix.clone().map(|prefix| ("prefix".to_owned(), prefix)));
        config.extend(overrides);
        Ok(self.config.get_or_init(|| config))
    }

    fn url(&self, path: &str) -> Result<Url> {
        let prefix = self.config()?.get("prefix").map_or("", |prefix| prefix.trim_matches('/'));
        Ok(endpoint(&self.settings.uri, format!("{prefix}/{path}").trim_start_matches('/')))
    }

    /// Sends a `GET`, or a `POST` of `body`. A token that has expired is renewed once.
    fn send(&self, url: Url, body: Option<&Json>) -> Result<Response> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let body = body.map(Json::to_string).unwrap_or_default();
        let exchange = || {
            let mut request = self
                .session
                .request(&self.http, method.clone(), url.clone(), body.as_bytes())?
                .header("content-type", "application/json")?
                .header("x-iceberg-access-delegation", "vended-credentials")?;
            for (name, value) in &self.settings.headers {
                request = request.header(name, value)?;
            }
            self.http.exchange(if body.is_empty() { request } else { request.body(body.as_str()) })
        };
        let response = exchange()?;
        if matches!(response.status, 401 | 419) && self.session.forget_token() {
            return exchange();
        }
        Ok(response)
    }

    fn parse<T: DeserializeOwned>(&self, response: &Response) -> Result<T> {
        if !response.is_success() {
            return Err(self.refusal(response));
        }
        serde_json::from_slice(&response.body).map_err(|error| {
            Error::usage(format!(
                "the reply is not that of an Iceberg catalog ({error}); check 'uri'"
            ))
        })
    }

    /// The reason that the catalog gives for an error.
    fn message(&self, response: &Response) -> String {
        let reply: Json = serde_json::from_slice(&response.body).unwrap_or_default();
        let message = reply["error"]["message"].as_str().or(reply["message"].as_str());
        let mut message = self.session.without_secrets(message.unwrap_or("no reason given"));
        for (_, value) in self.settings.headers.iter().filter(|(_, value)| value.len() >= 8) {
            message = message.replace(value, "***");
        }
        message.replace(char::is_control, " ").chars().take(MAX_MESSAGE_LETTERS).collect()
    }

    fn refusal(&self, response: &Response) -> Error {
        let said =
            format!("the catalog answers {} ({})", response.status_line(), self.message(response));
        match response.status {
            _ if response.is_outage() => Error::unavailable(said),
            401 | 403 | 419 => Error::usage(format!(
                "{said}; check the login ('token', 'credential' or 'rest.sigv4-enabled') and its \
                 rights"
            )),
            404 => Error::usage(format!("{said}; check 'uri' and 'warehouse'")),
            _ => Error::usage(said),
        }
    }
}

/// It shows the warehouse and the URL, without any login.
impl fmt::Display for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let CatalogSettings { uri, warehouse, prefix, .. } = &self.settings;
        write!(f, "{}{}", uri.origin().ascii_serialization(), uri.path().trim_end_matches('/'))?;
        warehouse.iter().chain(prefix).try_for_each(|name| write!(f, " ({name})"))
    }
}
