//! The connector `http`, which sends each row as a request.

use super::Opened;
use crate::connector::{Connector, Sink, SinkInput, SinkMode, TableContext};
use leister::{Error, Guarantee, Result};
use leister_connect::http::{HttpSink, Message, Method, Request, Settings, parse_url};
use leister_formats::{Container, NamedFormat, Options, TableError};

const HEADER_PREFIX: &str = "headers.";
/// The headers that belong to each request, and not to the table.
const OWN_HEADERS: [&str; 3] = ["content-length", "idempotency-key", "transfer-encoding"];

/// A table whose rows go to a URL.
struct Webhook {
    request: Request,
    settings: Settings,
    accepted_statuses: Vec<u16>,
    format: NamedFormat,
}

pub(super) fn open(table: &TableContext, options: &mut Options) -> Opened {
    let url = options
        .need("url", "https://HOST/PATH", |text| parse_url(text).map_err(TableError::new))?;
    let method = match options.choice("method", &["post", "put", "patch"])? {
        Some("put") => Method::PUT,
        Some("patch") => Method::PATCH,
        _ => Method::POST,
    };
    let format = table.format(Container::Messages, options)?;
    let mut request = Request::new(method, url)
        .header("Content-Type", content_type(&format.name))
        .map_err(TableError::new)?;
    match (options.text("username"), options.text("password")) {
        (Some(user), password) => {
            request = request.basic_login(&user, &password.unwrap_or_default())
        }
        (None, Some(_)) => return Err(TableError::new("a 'password' needs a 'username'")),
        (None, None) => {}
    }
    let keys = options.keys().filter(|key| key.starts_with(HEADER_PREFIX));
    for key in Vec::from_iter(keys.map(str::to_owned)) {
        let with_header = |value: &str| add_header(&request, &key[HEADER_PREFIX.len()..], value);
        request = options.get(&key, with_header)?.unwrap_or(request);
    }

    let mut settings = Settings::default();
    settings.ca_option = "ssl.truststore.location".into();
    settings.ca = options.text(&settings.ca_option).map(Into::into);
    settings.identity = options.text("ssl.keystore.location").map(Into::into);
    settings.timeout = options.duration("timeout")?.unwrap_or(settings.timeout);
    if settings.timeout.is_zero() {
        return Err(TableError::new("the 'timeout' must be longer than 0"));
    }
    let accepted_statuses = options.get("accept-statuses", parse_statuses)?.unwrap_or_default();
    Ok(Box::new(Webhook { request, settings, accepted_statuses, format }))
}

fn content_type(format: &str) -> &'static str {
    match format {
        "json" | "debezium-json" => "application/json",
        "csv" => "text/csv; charset=utf-8",
        "raw" => "text/plain; charset=utf-8",
        _ => "application/octet-stream",
    }
}

fn add_header(request: &Request, name: &str, value: &str) -> Result<Request, TableError> {
    if OWN_HEADERS.iter().any(|own| own.eq_ignore_ascii_case(name)) {
        return Err(TableError::new(format!("Leister sets the header {name}; leave it out")));
    }
    request.clone().header(name, value).map_err(TableError::new)
}

fn parse_statuses(text: &str) -> Result<Vec<u16>, TableError> {
    let parse = |status: &str| status.trim().parse().ok().filter(|code| (200..600).contains(code));
    let statuses: Option<_> = text.split([',', ';']).map(parse).collect();
    statuses.ok_or_else(|| TableError::new("give a list of HTTP statuses, such as '409,422'"))
}

impl Connector for Webhook {
    fn describe(&self) -> String {
        format!("{} to {}", self.format.name, self.request.server())
    }

    fn sink(&self) -> Option<&dyn Sink> {
        Some(self)
    }
}

impl Sink for Webhook {
    fn write(&self, input: &SinkInput) -> Result<()> {
        let encoder = self.format.format.encoder().map_err(Error::usage)?;
        let is_upsert = self.mode() == SinkMode::Upsert;
        let messages = input.map(&format!("encoding {}", input.name()), move |batch, out| {
            let mut row = 0;
            let is_rehearsal = out.is_rehearsal();
            let emit = &mut |body: Option<&[u8]>| {
                let body = body.unwrap_or_default();
                let is_delete = is_upsert && batch.change(row).retracts();
                out.emit(row, if is_delete { Message::delete(body) } else { Message::new(body) });
                row += 1;
            };
            if is_rehearsal { encoder.rehearse(batch, emit) } else { encoder.encode(batch, emit) }
        })?;
        let sink = HttpSink::new(self.request.clone(), self.settings.clone());
        messages.sink(input.name(), sink.accept_statuses(&self.accepted_statuses));
        Ok(())
    }

    fn check(&self) -> Result<(), TableError> {
        self.format.format.encoder().map(drop)
    }

    fn mode(&self) -> SinkMode {
        if self.format.format.has_changes() { SinkMode::Retract } else { SinkMode::Upsert }
    }

    fn takes_repeats(&self) -> bool {
        false
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }
}
