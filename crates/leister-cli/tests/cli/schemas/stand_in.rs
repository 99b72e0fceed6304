//! A stand-in for Confluent's schema registry, with the part of its REST API that clients use.

use leister_acceptance::kafka::Broker;
use leister_acceptance::{MockHttp, Received, Reply};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Default)]
pub struct Contents {
    /// Each schema as it was registered. Its id is its index and 1.
    pub schemas: Vec<Json>,
    /// The id of each version of each subject.
    pub subjects: BTreeMap<String, Vec<usize>>,
    /// The header `Authorization` that requests must have.
    pub login: Option<&'static str>,
    /// Whether each new version of a subject is incompatible.
    pub refuses_changes: bool,
    /// The status that each request gets, in place of its answer.
    pub failure: Option<u16>,
    /// A path whose requests get the status 503.
    pub failing_path: Option<String>,
}

pub struct Registry {
    pub server: MockHttp,
    contents: Arc<Mutex<Contents>>,
}

impl Registry {
    pub fn start() -> Self {
        let contents = Arc::<Mutex<Contents>>::default();
        let shared = contents.clone();
        Self {
            server: MockHttp::start(move |request| Some(shared.lock().unwrap().answer(request))),
            contents,
        }
    }

    pub fn start_secure() -> Self {
        let contents = Arc::<Mutex<Contents>>::default();
        let shared = contents.clone();
        Self {
            server: MockHttp::start_secure(move |request| {
                Some(shared.lock().unwrap().answer(request))
            }),
            contents,
        }
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    /// Adds an Avro schema to a subject, and returns its id.
    pub fn add(&self, subject: &str, schema: &Json) -> u32 {
        self.contents().add(subject, json!({"schema": schema.to_string()})) as u32
    }

    /// Adds the text of a `.proto` file to a subject, and returns its id.
    pub fn add_proto(&self, subject: &str, text: &str) -> u32 {
        self.contents().add(subject, json!({"schema": text, "schemaType": "PROTOBUF"})) as u32
    }

    /// The options of a table whose values have `format` and this registry.
    pub fn options(&self, format: &str) -> String {
        format!("'connector' = 'kafka', 'format' = '{format}', '{format}.url' = '{}'", self.url())
    }

    /// A table with those options and `more`, in a topic that exists. `columns` may be empty.
    pub fn table(
        &self,
        broker: &Broker,
        topic: &str,
        [name, columns, format, more]: [&str; 4],
    ) -> String {
        let options = self.options(format) + more;
        super::without_empty_list(crate::kafka::table_in(broker, topic, name, columns, &options))
    }
}

fn error(status: u16, code: u32, message: &str) -> Reply {
    Reply::new(status, json!({"error_code": code, "message": message}).to_string())
}

impl Contents {
    fn add(&mut self, subject: &str, schema: Json) -> usize {
        if !self.schemas.contains(&schema) {
            self.schemas.push(schema.clone());
        }
        let id = self.schemas.iter().position(|known| *known == schema).unwrap() + 1;
        let versions = self.subjects.entry(subject.into()).or_default();
        versions.extend(Some(id).filter(|id| !versions.contains(id)));
        id
    }

    /// The first version of a subject that is `wanted`, by its number and its schema.
    fn version(&self, subject: &str, wanted: impl Fn(usize, &Json) -> bool) -> Option<Reply> {
        let mut versions = (1..).zip(self.subjects.get(subject)?);
        let (version, id) =
            versions.find(|&(version, id)| wanted(version, &self.schemas[id - 1]))?;
        let mut reply = self.schemas[id - 1].clone();
        (reply["subject"], reply["version"], reply["id"]) =
            (json!(subject), json!(version), json!(id));
        Some(Reply::new(200, reply.to_string()))
    }

    fn answer(&mut self, request: &Received) -> Reply {
        let fails = self.failing_path.as_ref() == Some(&request.path);
        if let Some(status) = self.failure.or(fails.then_some(503)) {
            return Reply::new(status, "<html>Come back later</html>");
        } else if self.login.is_some() && request.header("authorization") != self.login {
            return error(401, 401, "Unauthorized");
        }
        let path = request.path.split('?').next().unwrap().split('/').skip(1);
        let path = Vec::from_iter(path.map(|part| part.replace("%2F", "/").replace("%20", " ")));
        let mut sent: Json = serde_json::from_slice(&request.body).unwrap_or_default();
        if let Some(members) = sent.as_object_mut() {
            members.retain(|_, value| ![json!("AVRO"), json!([]), json!(null)].contains(value));
        }
        let no_subject = || error(404, 40401, "Subject not found.");
        match (request.method.as_str(), &Vec::from_iter(path.iter().map(String::as_str))[..]) {
            ("GET", ["schemas", "ids", id]) => {
                let found = self.schemas.get(id.parse::<usize>().unwrap().wrapping_sub(1));
                found.map_or(error(404, 40403, "Schema not found"), |found| {
                    Reply::new(200, found.to_string())
                })
            }
            ("GET", ["subjects", subject, "versions", version]) => {
                let number = version.parse().ok().or(self.subjects.get(*subject).map(Vec::len));
                self.version(subject, |version, _| Some(version) == number)
                    .unwrap_or_else(no_subject)
            }
            ("POST", ["subjects", subject]) => {
                self.version(subject, |_, known| *known == sent).unwrap_or_else(no_subject)
            }
            ("POST", ["subjects", subject, "versions"]) => {
                if self.refuses_changes && self.subjects.contains_key(*subject) {
                    return error(409, 409, "READER_FIELD_MISSING_DEFAULT_VALUE");
                }
                Reply::new(200, json!({"id": self.add(subject, sent)}).to_string())
            }
            _ => error(404, 404, "HTTP 404 Not Found"),
        }
    }
}
