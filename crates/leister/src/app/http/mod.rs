//! The HTTP server: connections, who may use them, and their limits.

mod metrics;
mod page;
mod routes;

use crate::error::{Error, Result};
use crate::runtime::query::{QUERY_TIMEOUT, timed_out};
use crate::runtime::{Job, Launch};
use crate::sync::spawn;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use routes::{Refusal, Reply};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

const TOKEN_VARIABLE: &str = "LEISTER_HTTP_TOKEN";
const MAX_CONNECTIONS: usize = 256;
const MAX_QUERIES: usize = 32;
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: usize = 1 << 20;
/// How long a client may take to send a request's head, or its body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection is closed after this long, so that one which never reads cannot stay for ever.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(300);

/// A job's HTTP server. Dropping it stops it.
#[derive(Debug)]
#[must_use = "the server stops when it is dropped"]
pub struct Server {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// An address that has been taken, so that a mistake in it shows before the job starts.
pub(super) struct Listener {
    socket: TcpListener,
    token: Option<String>,
}

struct Service {
    launch: Arc<Launch>,
    token: Option<String>,
    queries: Arc<Semaphore>,
}

impl Job {
    /// Serves the job's page, metrics, queries and state on `HOST:PORT`, or on a bare port of the loopback
    /// interface. Any other interface needs a bearer token in `LEISTER_HTTP_TOKEN`.
    pub fn serve(&self, address: &str) -> Result<Server> {
        Listener::bind(address)?.serve(self)
    }
}

impl Listener {
    pub fn bind(address: &str) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| Error::usage(format!("--http {address}: {why}"));
        let full = if address.parse::<u16>().is_ok() {
            format!("127.0.0.1:{address}")
        } else {
            address.into()
        };
        let unusable = |error| refuse(&format!("{error}; give a free PORT or HOST:PORT"));
        let sockets: Vec<_> = full.to_socket_addrs().map_err(unusable)?.collect();
        let token = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty());
        if token.is_none() && !sockets.iter().all(|socket| socket.ip().is_loopback()) {
            return Err(refuse(&format!(
                "other machines could read the state; set a bearer token in {TOKEN_VARIABLE}, or \
                 give a bare port"
            )));
        }
        let socket = TcpListener::bind(&sockets[..]).map_err(unusable)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, token })
    }

    pub fn serve(self, job: &Job) -> Result<Server> {
        let (address, (stop, stopped)) = (self.socket.local_addr()?, oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("leister-query")
            .build()?;
        let socket = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(self.socket)?
        };
        job.launch.is_serving.store(true, Ordering::Relaxed);
        let queries = Arc::new(Semaphore::new(MAX_QUERIES));
        runtime.spawn(accept(
            socket,
            Arc::new(Service { launch: job.launch.clone(), token: self.token, queries }),
        ));
        let thread = spawn("leister-http", move || {
            let _hung_up = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok(Server { address, running: Some((stop, thread)) })
    }
}

impl Server {
    /// Where it listens, which tells the port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(socket: tokio::net::TcpListener, service: Arc<Service>) {
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = connections.clone().acquire_owned().await {
        let Ok((stream, _)) = socket.accept().await else {
            // Most likely out of file descriptors.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let service = service.clone();
        tokio::spawn(async move {
            // A connection that breaks concerns only its client.
            let _ = stream.set_nodelay(true);
            let respond = hyper::service::service_fn(|request| service.respond(request));
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(READ_TIMEOUT)
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), respond);
            let mut connection = std::pin::pin!(connection);
            if timeout(MAX_CONNECTION_AGE, connection.as_mut()).await.is_err() {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(READ_TIMEOUT + QUERY_TIMEOUT, connection).await;
            }
            drop(permit);
        });
    }
}

impl Service {
    async fn respond(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let path = Some(request.uri().path()).filter(|_| request.method() == Method::GET);
        let (is_page, is_metrics) = (path == Some("/"), path == Some("/metrics"));
        let reply = match (self.admit(&request), path) {
            (Err(refusal), _) => Err(refusal),
            // These wait for no query.
            (Ok(()), Some("/")) => Ok(String::new()),
            (Ok(()), Some("/healthz")) => routes::health(&self.launch),
            (Ok(()), _) => self.answer(request).await,
        };
        let (mut kind, mut policy) = ("application/json", "default-src 'none'".to_owned());
        let (status, mut body) = match reply {
            Ok(body) => (StatusCode::OK, body),
            Err(refusal) => (refusal.status, refusal.json()),
        };
        // A browser cannot send a token until the page has asked for it.
        if is_page && status != StatusCode::FORBIDDEN {
            (kind, (body, policy)) = ("text/html; charset=utf-8", page::html());
        } else if is_metrics && status.is_success() {
            kind = "text/plain; version=0.0.4; charset=utf-8";
        }
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        for (name, value) in [
            ("content-type", kind),
            ("content-security-policy", &policy),
            ("x-content-type-options", "nosniff"),
            ("cache-control", "no-store"),
        ] {
            HeaderValue::from_str(value)
                .into_iter()
                .for_each(|it| _ = response.headers_mut().insert(name, it));
        }
        Ok(response)
    }

    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let (head, body) = request.into_parts();
        let body = match timeout(READ_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                return Err(Refusal::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "a request's body may be 1 MiB at most",
                ));
            }
            _ => {
                return Err(Refusal::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "the request's body did not arrive",
                ));
            }
        };
        // The permit goes with the work, which may outlast its timeout.
        let permit = self.queries.clone().try_acquire_owned().map_err(|_| {
            Refusal::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("{MAX_QUERIES} queries are running already; try again"),
            )
        })?;
        let launch = self.launch.clone();
        let work =
            tokio::task::spawn_blocking(move || (routes::answer(&launch, &head, &body), permit).0);
        match timeout(QUERY_TIMEOUT, work).await {
            Ok(reply) => reply.map_err(Error::failed)?,
            Err(_) => Err(timed_out().into()),
        }
    }

    fn admit(&self, request: &Request<Incoming>) -> Result<(), Refusal> {
        let header = |name| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
        let Some(token) = &self.token else {
            // A web page can point a name of its own at 127.0.0.1, but must then send that name.
            let authority =
                header(HOST).unwrap_or("localhost").parse::<hyper::http::uri::Authority>();
            let is_loopback = |host: &str| {
                host.eq_ignore_ascii_case("localhost")
                    || host
                        .trim_matches(['[', ']'])
                        .parse::<IpAddr>()
                        .is_ok_and(|ip| ip.is_loopback())
            };
            return match authority.is_ok_and(|authority| is_loopback(authority.host())) {
                true => Ok(()),
                false => Err(Refusal::new(
                    StatusCode::FORBIDDEN,
                    "the Host must be localhost or a loopback address",
                )),
            };
        };
        let given = header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        match given.unwrap_or_default().as_bytes().ct_eq(token.as_bytes()).into() {
            true => Ok(()),
            false => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "send the header Authorization: Bearer TOKEN",
            )),
        }
    }
}
