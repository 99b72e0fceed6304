//! The sink that sends each record as one request, at least once.

use super::client::{Client, Request, Response, Settings};
use leister::sink::{Sink, SinkContext};
use leister::{BatchInfo, Error, Result};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The longest wait that a server can ask for with `Retry-After`.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// How much of a refused request's body an error shows.
const SHOWN_CHARACTERS: usize = 200;

/// A record of an [`HttpSink`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    #[serde(with = "serde_bytes")]
    body: Vec<u8>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_delete: bool,
}

impl Message {
    /// A message that is sent with the sink's method.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), is_delete: false }
    }

    /// A message that is sent with `DELETE`.
    pub fn delete(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), is_delete: true }
    }
}

/// The position of an [`HttpSink`]: the messages of the last commit, which may not all be sent yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outbox {
    /// A random number. It is not a count, since a job that goes back to a savepoint would give
    /// other messages the keys of earlier ones, and the server would drop them.
    id: [u64; 2],
    messages: Vec<Message>,
}

impl Outbox {
    /// The idempotency key of the message at `index`, as a version 4 UUID.
    fn key(&self, index: usize) -> String {
        let [high, low] = self.id;
        let low = low.wrapping_add(index as u64);
        format!(
            "{:08x}-{:04x}-4{:03x}-8{:03x}-{:012x}",
            high >> 32,
            (high >> 16) & 0xffff,
            high & 0xfff,
            (low >> 48) & 0xfff,
            low & 0xffff_ffff_ffff
        )
    }
}

/// How far this process has come in sending an outbox.
#[derive(Debug, Default)]
struct Progress {
    outbox: [u64; 2],
    sent: usize,
    /// The time before which the server has asked not to be called.
    not_before: Option<Instant>,
}

/// Sends messages in order, each after its commit, and waits through outages.
///
/// A crash or a lost reply makes it send a message again, with the same `Idempotency-Key` header.
/// So a job that has it must [accept](leister::Topology::accept) at-least-once.
#[derive(Debug)]
pub struct HttpSink {
    client: Client,
    request: Request,
    accepted_statuses: Vec<u16>,
    progress: Mutex<Progress>,
}

impl HttpSink {
    /// Makes a sink that sends `request` with the body of each message.
    pub fn new(request: Request, settings: Settings) -> Self {
        Self {
            client: Client::new(settings),
            request,
            accepted_statuses: Vec::new(),
            progress: Mutex::default(),
        }
    }

    /// Lets these statuses count as delivered, as every 2xx does.
    #[must_use]
    pub fn accept_statuses(self, statuses: &[u16]) -> Self {
        Self { accepted_statuses: statuses.to_vec(), ..self }
    }

    fn send(&self, message: &Message, key: &str, progress: &mut Progress) -> Result<()> {
        let server = self.request.server();
        if progress.not_before.is_some_and(|time| Instant::now() < time) {
            return Err(Error::unavailable(format!("{server} has asked for a pause")));
        }
        let mut request = self.request.clone().header("Idempotency-Key", key)?;
        if message.is_delete {
            request = request.method(Method::DELETE);
        }
        let response = self.client.exchange(request.body(message.body.clone()))?;
        // A deletion that is sent again finds nothing.
        let is_gone = message.is_delete && matches!(response.status, 404 | 410);
        if response.is_success() || is_gone || self.accepted_statuses.contains(&response.status) {
            return Ok(());
        }
        // 409 is the usual reply while an earlier request with the same key is still at work.
        if response.is_outage() || response.status == 409 {
            let seconds = response.header("retry-after").and_then(|text| text.parse().ok());
            let pause = seconds.map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER));
            progress.not_before = pause.map(|pause| Instant::now() + pause);
            return Err(Error::unavailable(format!("{server} answers {}", response.status_line())));
        }
        Err(refusal(&server, &response, message))
    }
}

/// The error for a request that would be refused again. It leaves the reply's body out, since that
/// may repeat a secret of the request.
fn refusal(server: &str, response: &Response, message: &Message) -> Error {
    let remedy = match response.status {
        300..=399 => "give the URL that it redirects to".to_owned(),
        401 | 403 => "check the login and the headers".to_owned(),
        404 | 410 => "check the URL".to_owned(),
        405 if !message.is_delete => "check the URL and the method".to_owned(),
        status => {
            format!("mend the server, or give up such requests with 'accept-statuses' = '{status}'")
        }
    };
    let body = String::from_utf8_lossy(&message.body);
    let shown = String::from_iter(body.chars().take(SHOWN_CHARACTERS));
    let kind = if message.is_delete { "DELETE" } else { "request" };
    Error::failed(format!(
        "{server} answers {} to the {kind} with the body {shown:?}; {remedy}. The job keeps the \
         request, and sends it at its next start",
        response.status_line()
    ))
}

impl Sink<Message> for HttpSink {
    type Staged = Vec<Message>;
    type Position = Outbox;

    fn stage(
        &self,
        records: &[Message],
        staged: &mut Vec<Message>,
        _: &BatchInfo,
    ) -> Result<usize> {
        staged.extend_from_slice(records);
        Ok(records.iter().map(|message| size_of_val(message) + message.body.len()).sum())
    }

    fn prepare(
        &self,
        staged: Vec<Vec<Message>>,
        outbox: &mut Outbox,
        _: &SinkContext,
    ) -> Result<()> {
        outbox.messages = staged.into_iter().flatten().collect();
        if !outbox.messages.is_empty() {
            outbox.id = [fastrand::u64(..), fastrand::u64(..)];
        }
        Ok(())
    }

    fn publish(&self, outbox: &Outbox, _: &SinkContext) -> Result<()> {
        let progress = &mut *self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        if progress.outbox != outbox.id {
            *progress = Progress { outbox: outbox.id, ..Progress::default() };
        }
        for (index, message) in outbox.messages.iter().enumerate().skip(progress.sent) {
            self.send(message, &outbox.key(index), progress)?;
            progress.sent += 1;
        }
        Ok(())
    }

    fn show(&self, staged: Vec<Message>) -> Result<Vec<String>> {
        let line = |message: &Message| {
            let method = if message.is_delete { "DELETE " } else { "" };
            format!("{method}{}", String::from_utf8_lossy(&message.body))
        };
        Ok(staged.iter().map(line).collect())
    }

    fn may_repeat(&self) -> bool {
        true
    }
}
