//! What each route answers.

use super::{metrics, page};
use crate::changelog::ledger::StateId;
use crate::changelog::shape::RowKind;
use crate::error::{Error, ErrorKind};
use crate::runtime::{Launch, Shared, query};
use crate::state::{Question, UntypedRow};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde::Serialize;
use std::borrow::Cow;
use std::sync::Arc;

const DEFAULT_PAGE_ROWS: usize = 100;
const MAX_PAGE_ROWS: usize = 10_000;
/// A page ends early once its rows are this large as stored.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// JSON, or why there is none.
pub(super) type Reply = Result<String, Refusal>;

pub(super) struct Refusal {
    pub status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// In the shape of Storm's errors, and with its names where it has one.
    pub fn json(&self) -> String {
        let error = match self.status {
            StatusCode::BAD_REQUEST => "FAILED_REQUEST".into(),
            StatusCode::GATEWAY_TIMEOUT => "SERVER_TIMEOUT".into(),
            status => {
                status.canonical_reason().unwrap_or_default().to_uppercase().replace(' ', "_")
            }
        };
        serde_json::json!({"error": error, "errorMessage": self.message}).to_string()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            ErrorKind::Input | ErrorKind::Usage | ErrorKind::Retry => StatusCode::BAD_REQUEST,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

fn decode(part: &str) -> Result<Cow<'_, str>, Refusal> {
    percent_encoding::percent_decode_str(part).decode_utf8().map_err(Refusal::bad_request)
}

fn json(reply: &impl Serialize) -> Reply {
    Ok(serde_json::to_string(reply).map_err(Error::failed)?)
}

pub(super) fn health(launch: &Launch) -> Reply {
    match launch.halt() {
        None => Ok(r#"{"healthy":true}"#.into()),
        Some(reason) => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason.what)),
    }
}

pub(super) fn answer(launch: &Launch, request: &Parts, body: &[u8]) -> Reply {
    // These are answered while a cluster regroups, too.
    match (&request.method, request.uri.path()) {
        (&Method::GET, "/metrics") => Ok(metrics::text(launch)?),
        (&Method::GET, "/why") => json(&launch.why().0),
        (&Method::GET, "/page/overview") => Ok(page::overview(launch)?),
        _ => about_state(&launch.shared()?, request, body),
    }
}

fn about_state(shared: &Arc<Shared>, request: &Parts, body: &[u8]) -> Reply {
    let path: Vec<_> = request.uri.path().splitn(4, '/').skip(1).collect();
    match (&request.method, &path[..]) {
        (&Method::GET, ["drpc", function]) => call(shared, function, ""),
        (&Method::GET, ["drpc", function, args]) => call(shared, function, &decode(args)?),
        (&Method::POST, ["drpc", function]) => {
            call(shared, function, str::from_utf8(body).map_err(Refusal::bad_request)?)
        }
        (&Method::GET, ["state", name] | ["state", name, ""]) => {
            page(shared, state_id(shared, name)?, request.uri.query().unwrap_or_default())
        }
        (&Method::GET, ["state", name, key]) => row(shared, state_id(shared, name)?, &decode(key)?),
        (&Method::GET, ["status"]) => {
            let mut status = Vec::new();
            shared.inspect(&Question::Status { json: true }, &mut status)?;
            Ok(String::from_utf8_lossy(&status).into())
        }
        (_, ["drpc" | "state", _, ..] | ["" | "status" | "why" | "healthz" | "metrics"]) => {
            Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "use GET, or POST /drpc/FUNCTION"))
        }
        _ => Err(Refusal::not_found(
            "the routes are /, /status, /why, /healthz, /metrics, /state/NAME, /state/NAME/KEY and /drpc/FUNCTION/ARGS",
        )),
    }
}

fn call(shared: &Arc<Shared>, function: &str, args: &str) -> Reply {
    Ok(query::find(shared, function).map_err(Refusal::not_found)?.call(args)?)
}

fn state_id(shared: &Shared, name: &str) -> Result<(StateId, RowKind), Refusal> {
    shared.catalog.state(name).map(|(id, shape)| (id, shape.kind)).map_err(Refusal::not_found)
}

fn too_many_rows(key: &impl Serialize) -> Error {
    let (key, limit) = (serde_json::to_string(key).unwrap_or_default(), MAX_PAGE_BYTES >> 20);
    Error::input(format!("the key {key} has over {limit} MiB of rows; use `leister state get`"))
}

/// A plain value is given as it is. A map, a list or several namespaces are given as their rows.
fn row(shared: &Shared, state: (StateId, RowKind), key: &str) -> Reply {
    #[derive(Serialize)]
    struct Found<K, V> {
        key: K,
        value: V,
        txid: u64,
    }
    let (view, mut rows, mut total_bytes) = (shared.whole_view(), Vec::new(), 0);
    let key = view.browse_key(state, key, |row, bytes| {
        if total_bytes >= MAX_PAGE_BYTES {
            return Err(too_many_rows(&row.key));
        }
        total_bytes += bytes;
        rows.push(row);
        Ok(true)
    })?;
    let txid = view.txid;
    match &rows[..] {
        [] => Err(Refusal::not_found(format!("no key {} at txid {txid}", json(&key)?))),
        [row] if state.1 == RowKind::Value && row.namespace.is_none() => {
            json(&Found { key, value: &row.value, txid })
        }
        _ => json(&Found { key, value: rows, txid }),
    }
}

/// A page ends between two keys, so it may hold more than `limit` rows.
fn page(shared: &Shared, state: (StateId, RowKind), parameters: &str) -> Reply {
    #[derive(Serialize)]
    struct Page<K> {
        rows: Vec<UntypedRow>,
        next: Option<K>,
        txid: u64,
    }
    let (mut from, mut to, mut limit) = (None, None, DEFAULT_PAGE_ROWS);
    for (name, value) in
        form_urlencoded::parse(parameters.as_bytes()).filter(|(_, value)| !value.is_empty())
    {
        match &*name {
            "from" => from = Some(value),
            "to" => to = Some(value),
            "limit" => {
                let number = value.parse().ok().filter(|limit| (1..=MAX_PAGE_ROWS).contains(limit));
                limit = number.ok_or_else(|| {
                    Refusal::bad_request(format!("limit must be from 1 to {MAX_PAGE_ROWS}"))
                })?;
            }
            _ => return Err(Refusal::bad_request(format!("{name:?} is not from, to or limit"))),
        }
    }
    let view = shared.whole_view();
    let (mut page, mut page_bytes) = (Page { rows: Vec::new(), next: None, txid: view.txid }, 0);
    view.browse(state, from.as_deref(), to.as_deref(), |row, bytes| {
        let is_same_key = page.rows.last().is_some_and(|last| last.key == row.key);
        if is_same_key && page_bytes >= 2 * MAX_PAGE_BYTES {
            return Err(too_many_rows(&row.key));
        }
        match is_same_key || (page.rows.len() < limit && page_bytes < MAX_PAGE_BYTES) {
            true => page.rows.push(row),
            false => page.next = Some(row.key),
        }
        page_bytes += bytes;
        Ok(page.next.is_none())
    })?;
    json(&page)
}
