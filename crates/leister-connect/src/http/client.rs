//! A blocking HTTP client whose errors tell an outage from a mistake. They name a server only by
//! its host and port, since the rest of a URL may be a secret, as a webhook's path is.

use crate::tls::{self, Check};
use leister::{Error, Result};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode, Url, redirect};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

/// The longest reply. An Iceberg table's metadata can take tens of megabytes.
const MAX_REPLY_BYTES: u64 = 256 << 20;

/// How a [`Client`] connects.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// A PEM file of the certificates to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// The name of the option that sets `ca`, for errors to suggest.
    pub ca_option: String,
    /// A PEM file with the client's own certificates and its private key.
    pub identity: Option<PathBuf>,
    /// How long a server may stay silent before it counts as down.
    pub timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { ca: None, ca_option: "ca".into(), identity: None, timeout: Duration::from_secs(20) }
    }
}

/// Parses an `http://` or `https://` URL. Its error does not repeat the text.
pub fn parse_url(text: &str) -> Result<Url> {
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            Err(Error::usage("the URL must start with http:// or https://"))
        }
        Err(why) => Err(Error::usage(format!("this is not a URL: {why}"))),
    }
}

/// One request. A user and a password in its URL are sent as a basic login.
#[derive(Clone)]
pub struct Request {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Option<Vec<u8>>,
}

impl Request {
    /// A request with no headers and no body.
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: None }
    }

    /// Sets a header. It fails if HTTP does not allow the name or the value.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        let parsed = HeaderName::try_from(name)
            .map_err(|_| Error::usage(format!("{name:?} cannot be the name of a header")))?;
        let mut value = HeaderValue::try_from(value).map_err(|_| {
            Error::usage(format!("the header {name} has a line break or another control character"))
        })?;
        value.set_sensitive(true);
        self.headers.insert(parsed, value);
        Ok(self)
    }

    /// Whether the header has been set.
    pub fn has_header(&self, name: &str) -> bool {
        self.headers.contains_key(name)
    }

    /// Logs in with a user and a password.
    #[must_use]
    pub fn basic_login(mut self, user: &str, password: &str) -> Self {
        // The setters escape everything but `%`. They fail only for a URL with no host.
        let _ = self.url.set_username(&user.replace('%', "%25"));
        let _ = self.url.set_password(Some(&password.replace('%', "%25")));
        self
    }

    /// Logs in with a bearer token.
    pub fn bearer_token(self, token: &str) -> Result<Self> {
        self.header(AUTHORIZATION.as_str(), &format!("Bearer {token}"))
    }

    /// Changes the method.
    #[must_use]
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// Sets the body.
    #[must_use]
    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = Some(body.into());
        self
    }

    /// The scheme, host and port, which are safe to show.
    pub fn server(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.server())
    }
}

/// A server's reply.
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The body.
    pub body: Vec<u8>,
    headers: HeaderMap,
}

impl Response {
    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Whether the status says that the same request may succeed later.
    pub fn is_outage(&self) -> bool {
        matches!(self.status, 408 | 425 | 429 | 500..) && !matches!(self.status, 501 | 505)
    }

    /// The status with its name, such as `404 Not Found`.
    pub fn status_line(&self) -> String {
        StatusCode::from_u16(self.status).map_or(self.status.to_string(), |code| code.to_string())
    }

    /// A header's value, if it is there and is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.status_line())
    }
}

/// A pool of connections, which threads can share. It follows no redirect, since that would send a
/// login to a server that the user has not named, or turn a `POST` into a `GET`.
#[derive(Debug)]
pub struct Client {
    settings: Settings,
    pool: OnceLock<reqwest::blocking::Client>,
}

impl Client {
    /// Makes a client. It reads no file and starts no thread until its first request.
    pub fn new(settings: Settings) -> Self {
        Self { settings, pool: OnceLock::new() }
    }

    /// Sends a request once. If no reply comes, or its status [is an outage](Response::is_outage),
    /// the error is [`Error::unavailable`], and the server may or may not have acted.
    pub fn send(&self, request: Request) -> Result<Response> {
        let server = request.server();
        let response = self.exchange(request)?;
        if response.is_outage() {
            return Err(Error::unavailable(format!("{server} answers {}", response.status_line())));
        }
        Ok(response)
    }

    /// As [`send`](Self::send), but returns a reply of any status.
    pub fn exchange(&self, request: Request) -> Result<Response> {
        let server = request.server();
        let mut sending = self.pool()?.request(request.method, request.url);
        if let Some(body) = request.body {
            sending = sending.body(body);
        }
        let reply = sending.headers(request.headers).send();
        let reply = reply.map_err(|error| self.connection_error(&server, &error.without_url()))?;
        let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
        let mut body = Vec::new();
        let read = reply.take(MAX_REPLY_BYTES + 1).read_to_end(&mut body);
        read.map_err(|_| Error::unavailable(format!("{server}: its reply broke off")))?;
        if body.len() as u64 > MAX_REPLY_BYTES {
            let limit = MAX_REPLY_BYTES >> 20;
            return Err(Error::failed(format!("{server}: its reply is longer than {limit} MiB")));
        }
        Ok(Response { status, body, headers })
    }

    fn pool(&self) -> Result<&reqwest::blocking::Client> {
        if let Some(pool) = self.pool.get() {
            return Ok(pool);
        }
        let pool = reqwest::blocking::Client::builder()
            .tls_backend_preconfigured(self.tls()?)
            .redirect(redirect::Policy::none())
            .timeout(self.settings.timeout)
            .user_agent(concat!("leister/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(Error::failed)?;
        Ok(self.pool.get_or_init(|| pool))
    }

    fn tls(&self) -> Result<rustls::ClientConfig> {
        let ca_pem = self.settings.ca.as_deref().map(read_certificates).transpose()?;
        let builder = tls::config(ca_pem, Check::All)?;
        let Some(path) = &self.settings.identity else { return Ok(builder.with_no_client_auth()) };
        let pem = read_certificates(path)?;
        let key = PrivateKeyDer::from_pem_slice(&pem)
            .map_err(|_| Error::usage("no private key in this file; add one in PEM form"));
        let chain = CertificateDer::pem_slice_iter(&pem).flatten().collect();
        key.and_then(|key| builder.with_client_auth_cert(chain, key).map_err(Error::usage))
            .map_err(|error| error.at(path.display()))
    }

    /// An untrusted certificate is fatal, and anything else is an outage.
    fn connection_error(&self, server: &str, error: &reqwest::Error) -> Error {
        if error.is_timeout() {
            let timeout = self.settings.timeout;
            return Error::unavailable(format!("{server}: no answer in {timeout:?}"));
        }
        let mut cause: &dyn std::error::Error = error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        if cause.to_string().contains("invalid peer certificate") {
            let option = &self.settings.ca_option;
            return Error::usage(format!(
                "{server}: {cause}; name the certificate to trust with '{option}' = 'FILE'"
            ));
        }
        Error::unavailable(format!("{server}: {cause}"))
    }
}

fn read_certificates(path: &Path) -> Result<Vec<u8>> {
    let why = match std::fs::read(path) {
        Ok(pem) if CertificateDer::from_pem_slice(&pem).is_ok() => return Ok(pem),
        Ok(_) => "no certificate in this file; give one in PEM form".into(),
        Err(error) => error.to_string(),
    };
    Err(Error::usage(format!("{}: {why}", path.display())))
}
