//! The registry's REST API. Only a schema that it says it lacks is a bad record: an outage pauses
//! the job, and any other failure stops it.

use super::settings::{Login, SCHEMA_ID, Settings};
use crate::error::{Subject, TableError};
use crate::format::{Container, FormatContext};
use crate::options::Options;
use leister::{Error, ErrorKind, Result};
use leister_connect::http::{Client, Method, Request, Response, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

/// The registry's codes for a subject, a version and a schema that it lacks.
const NOT_FOUND: [u32; 3] = [40401, 40402, 40403];

/// How many schemas one may refer to, directly or not.
const MAX_REFERENCES: usize = 500;

/// How long a replica gets to learn of a new schema, before its messages count as bad.
const REPLICA_LAG: Duration = Duration::from_secs(1);
/// How often that is waited for at most, so that garbage with many ids does not hold the job up.
const BETWEEN_WAITS: Duration = Duration::from_secs(30);

/// A table's registry. It connects at its first request.
pub(crate) struct Registry {
    settings: Settings,
    client: Client,
    /// The index of the URL that has answered last.
    server: AtomicUsize,
    last_wait: Mutex<Option<Instant>>,
}

/// A schema in the registry.
pub(crate) struct Registered {
    pub id: u32,
    pub text: String,
    /// The name and the text of each schema that it needs. Each comes after those that it needs.
    pub references: Vec<(String, String)>,
}

/// A schema to register.
#[derive(Clone, Serialize)]
pub(crate) struct Draft {
    schema: String,
    /// Old registries know only Avro, and refuse this member.
    #[serde(rename = "schemaType", skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    references: Vec<Reference>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct SchemaReply {
    #[serde(default)]
    id: u32,
    schema: String,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct VersionReply {
    id: u32,
    #[cfg(feature = "protobuf")]
    version: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorReply {
    error_code: u32,
    message: String,
}

impl Draft {
    /// A schema of the `kind` `AVRO` or `PROTOBUF`.
    pub fn new(kind: &'static str, schema: String) -> Self {
        Self { schema, kind: Some(kind).filter(|&kind| kind != "AVRO"), references: Vec::new() }
    }

    /// Refers to the schema `name`, which is that version of the subject of the same name.
    #[cfg(feature = "protobuf")]
    pub fn refer_to(&mut self, name: &str, version: i64) {
        self.references.push(Reference { name: name.into(), subject: name.into(), version });
    }
}

impl Registry {
    /// Whether the table's options name a registry.
    #[cfg(feature = "protobuf")]
    pub fn is_given(context: &FormatContext, options: &Options) -> bool {
        options.has(&Settings::url_key(context, options))
    }

    /// Takes the registry's options.
    pub fn open(context: &FormatContext, options: &mut Options) -> Result<Self, TableError> {
        if context.container == Container::Files {
            let message = "a schema registry is for messages; for files, use the format avro, or \
                           protobuf with no url";
            return Err(TableError::new(message).about(Subject::Value("format".into())));
        }
        let settings = Settings::new(context, options)?;
        let client = Client::new(settings.http.clone());
        Ok(Self { settings, client, server: AtomicUsize::new(0), last_wait: Mutex::default() })
    }

    /// The id that the table's options give.
    pub fn schema_id(&self) -> Option<u32> {
        self.settings.schema_id
    }

    /// The option that gives a table the schema `id`.
    pub fn schema_id_option(&self, id: u32) -> (String, String) {
        (format!("{}{SCHEMA_ID}", self.settings.prefix), id.to_string())
    }

    /// Whether the options have a sink write with a schema that is registered already.
    pub fn chooses_schema(&self) -> bool {
        self.settings.uses_latest || self.settings.schema_id.is_some()
    }

    pub fn subject(&self) -> Result<&str> {
        self.settings.subject.as_deref().ok_or_else(|| {
            let prefix = &self.settings.prefix;
            Error::usage(format!("the table needs the option '{prefix}subject' = 'TOPIC-value'"))
        })
    }

    /// The schema that a message names, which must be of this `kind`.
    pub fn of_message(&self, id: u32, kind: &str) -> Result<Registered> {
        let ask = || self.get(&["schemas", "ids", &id.to_string()]);
        let mut reply = ask()?;
        if reply.is_none() && self.may_wait() {
            std::thread::sleep(REPLICA_LAG);
            reply = ask()?;
        }
        let reply = reply.ok_or_else(|| Error::input(format!("{self} has no schema {id}")))?;
        self.complete(SchemaReply { id, ..reply }, kind)
    }

    /// The table's schema: the one with the id in its options, or else its subject's latest.
    pub fn of_table(&self, kind: &str) -> Result<Registered> {
        let found = match self.settings.schema_id {
            Some(id) => self.of_message(id, kind),
            None => {
                let (subject, prefix) = (self.subject()?, &self.settings.prefix);
                self.latest(subject, kind).and_then(|latest| {
                    latest.ok_or_else(|| {
                        Error::usage(format!(
                            "{self} has no subject {subject:?}; name another in \
                             '{prefix}subject', or give '{prefix}schema'"
                        ))
                    })
                })
            }
        };
        // No record is at fault.
        found.map_err(
            |error| if error.kind() == ErrorKind::Input { Error::usage(error) } else { error },
        )
    }

    pub fn latest(&self, subject: &str, kind: &str) -> Result<Option<Registered>> {
        let reply = self.get(&["subjects", subject, "versions", "latest"])?;
        reply.map(|reply| self.complete(reply, kind)).transpose()
    }

    /// The id of a schema in `subject`, to which it is added if it is new and the options allow that.
    pub fn register(&self, subject: &str, draft: &Draft) -> Result<u32> {
        Ok(self.find_or_add(subject, draft)?.id)
    }

    /// As [`register`](Self::register), but returns the schema's version in the subject.
    #[cfg(feature = "protobuf")]
    pub fn register_reference(&self, subject: &str, draft: &Draft) -> Result<i64> {
        let mut version = self.find_or_add(subject, draft)?.version;
        if version.is_none() {
            version = self.find(subject, draft)?.and_then(|found| found.version);
        }
        version.ok_or_else(|| Error::unavailable(format!("{self} does not show {subject:?} yet")))
    }

    /// Looks before it adds, since a login may have the right only to read.
    fn find_or_add(&self, subject: &str, draft: &Draft) -> Result<VersionReply> {
        let mut found = self.find(subject, draft)?;
        if found.is_none() && self.settings.auto_registers {
            found = self.send(&["subjects", subject, "versions"], Some(draft))?;
        }
        found.ok_or_else(|| {
            Error::usage(format!(
                "{self} does not have the table's schema in the subject {subject:?}; register it, \
                 or write with the subject's own, by '{}properties.use.latest.version' = 'true'",
                self.settings.prefix
            ))
        })
    }

    fn find(&self, subject: &str, draft: &Draft) -> Result<Option<VersionReply>> {
        self.send(&["subjects", subject], Some(draft))
    }

    fn may_wait(&self) -> bool {
        let mut last_wait = self.last_wait.lock().unwrap_or_else(PoisonError::into_inner);
        match last_wait.map(|last| last.elapsed()) {
            // Another worker has just met the same schema.
            Some(since) if since < REPLICA_LAG => true,
            Some(since) if since < BETWEEN_WAITS => false,
            _ => {
                *last_wait = Some(Instant::now());
                true
            }
        }
    }

    /// Checks a schema's kind, and fetches what it refers to.
    fn complete(&self, reply: SchemaReply, kind: &str) -> Result<Registered> {
        let SchemaReply { id, schema: text, kind: found, references: direct } = reply;
        let found = found.as_deref().unwrap_or("AVRO");
        if found != kind {
            return Err(Error::input(format!("the schema {id} is {found}, and not {kind}")));
        }
        let mut references = Vec::new();
        self.add_references(direct.unwrap_or_default(), &mut BTreeSet::new(), &mut references)
            .map_err(|error| error.at(format_args!("the schema {id}")))?;
        Ok(Registered { id, text, references })
    }

    fn add_references(
        &self,
        direct: Vec<Reference>,
        seen: &mut BTreeSet<String>,
        all: &mut Vec<(String, String)>,
    ) -> Result<()> {
        for Reference { name, subject, version } in direct {
            if !seen.insert(name.clone()) {
                continue;
            } else if seen.len() > MAX_REFERENCES {
                return Err(Error::usage(format!("it refers to over {MAX_REFERENCES} others")));
            }
            let reply = self.get(&["subjects", &subject, "versions", &version.to_string()])?;
            let reply = reply.ok_or_else(|| {
                Error::usage(format!(
                    "it refers to version {version} of {subject:?}, which {self} lacks; restore that"
                ))
            })?;
            self.add_references(reply.references.unwrap_or_default(), seen, all)?;
            all.push((name, reply.schema));
        }
        Ok(())
    }

    fn get(&self, path: &[&str]) -> Result<Option<SchemaReply>> {
        self.send(path, None)
    }

    /// Sends a request to each server until one answers. `None` says that the registry lacks the thing.
    fn send<T: DeserializeOwned>(&self, path: &[&str], body: Option<&Draft>) -> Result<Option<T>> {
        let urls = &self.settings.urls;
        let mut server = self.server.load(Ordering::Relaxed);
        let mut tries_left = urls.len();
        let response = loop {
            tries_left -= 1;
            match self.client.send(self.request(&urls[server], path, body)?) {
                Err(error) if error.kind() == ErrorKind::Unavailable && tries_left > 0 => {
                    server = (server + 1) % urls.len();
                }
                sent => break sent.map_err(|error| error.at("the schema registry"))?,
            }
        };
        self.server.store(server, Ordering::Relaxed);
        if response.is_success() {
            return serde_json::from_slice(&response.body)
                .map_err(|_| self.not_a_registry(&response));
        }
        let ErrorReply { error_code, message } =
            serde_json::from_slice(&response.body).unwrap_or_default();
        let (status, prefix) = (response.status_line(), &self.settings.prefix);
        let message = String::from_iter(message.chars().filter(|c| !c.is_control()).take(600));
        Err(Error::usage(match (response.status, path) {
            (404, _) if NOT_FOUND.contains(&error_code) => return Ok(None),
            (401 | 403, _) => format!(
                "{self} answers {status} for {}; give a login with that right, in \
                 '{prefix}basic-auth.user-info' or '{prefix}bearer-auth.token'",
                path.join("/")
            ),
            (409, [_, subject, ..]) => format!(
                "{self} refuses the table's schema, which is incompatible with the subject \
                 {subject:?} ({message}); change the columns, or write with the subject's own \
                 schema, by '{prefix}properties.use.latest.version' = 'true'"
            ),
            // The code 404 is for a path that the registry does not serve.
            _ if matches!(error_code, 0 | 404) => return Err(self.not_a_registry(&response)),
            _ => format!("{self} answers {status} for {}: {message}", path.join("/")),
        }))
    }

    fn request(&self, base: &Url, path: &[&str], body: Option<&Draft>) -> Result<Request> {
        let mut url = base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let request = match body {
            None => Request::new(Method::GET, url),
            Some(draft) => Request::new(Method::POST, url)
                .header("Content-Type", CONTENT_TYPE)?
                .body(serde_json::to_vec(draft).map_err(Error::failed)?),
        };
        let request = request.header("Accept", &format!("{CONTENT_TYPE}, application/json"))?;
        match &self.settings.login {
            Login::AsInUrl => Ok(request),
            Login::Basic { user, password } => Ok(request.basic_login(user, password)),
            Login::Bearer(token) => request.bearer_token(token),
        }
    }

    fn not_a_registry(&self, response: &Response) -> Error {
        Error::usage(format!(
            "{self} answers {}, and not as a registry does; check '{}url'",
            response.status_line(),
            self.settings.prefix
        ))
    }
}

/// It shows no login.
impl std::fmt::Display for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let url = &self.settings.urls[self.server.load(Ordering::Relaxed)];
        write!(f, "the schema registry at {}", url.origin().ascii_serialization())
    }
}
