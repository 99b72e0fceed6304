//! An HTTP server on loopback whose replies a test chooses. It stands in for a webhook or a schema
//! registry.

use crate::sandbox::Sandbox;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// A request that the server has got.
#[derive(Clone, Debug)]
pub struct Received {
    /// Such as `POST`.
    pub method: String,
    /// The path, with its query.
    pub path: String,
    /// The headers, with their names in lower case.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: Vec<u8>,
}

impl Received {
    /// The value of the header with this name in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }
}

/// What the server answers.
#[derive(Clone, Debug)]
pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
}

impl Reply {
    /// A reply whose body is said to be JSON.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: "Content-Type: application/json\r\n".into(), body: body.into() }
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}

/// Chooses a request's reply. `None` closes the connection with no reply.
type Handler = dyn Fn(&Received) -> Option<Reply> + Send + Sync;

struct Shared {
    handler: Box<Handler>,
    received: Mutex<Vec<Received>>,
    is_down: AtomicBool,
    is_stopped: AtomicBool,
}

/// A running server. Dropping it stops it.
pub struct MockHttp {
    address: SocketAddr,
    scheme: &'static str,
    shared: Arc<Shared>,
    files: Sandbox,
}

impl MockHttp {
    /// Starts a server. If `handler` returns `None`, the connection is closed with no reply.
    pub fn start(handler: impl Fn(&Received) -> Option<Reply> + Send + Sync + 'static) -> Self {
        Self::new(Box::new(handler), None, Sandbox::default())
    }

    /// Starts a server that demands TLS, with the certificate in the file [`ca`](Self::ca).
    pub fn start_secure(
        handler: impl Fn(&Received) -> Option<Reply> + Send + Sync + 'static,
    ) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let files = Sandbox::default();
        files.write("ca.pem", identity.cert.pem());
        let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
        #[allow(deprecated, reason = "the other provider is a large C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key)
            .unwrap();
        Self::new(Box::new(handler), Some(Arc::new(config)), files)
    }

    fn new(handler: Box<Handler>, tls: Option<Arc<ServerConfig>>, files: Sandbox) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared {
            handler,
            received: Mutex::default(),
            is_down: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
        });
        let scheme = if tls.is_some() { "https" } else { "http" };
        let address = listener.local_addr().unwrap();
        let this = Self { address, scheme, shared: shared.clone(), files };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if shared.is_stopped.load(Ordering::SeqCst) {
                    break;
                }
                let (shared, tls) = (shared.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => {
                        shared.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream))
                    }
                    None => shared.serve(stream),
                });
            }
        });
        this
    }

    /// Its scheme, host and port.
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address)
    }

    /// The file with a secure server's certificate.
    pub fn ca(&self) -> PathBuf {
        self.files.path("ca.pem")
    }

    /// The requests that the handler has been given, in order.
    pub fn received(&self) -> Vec<Received> {
        self.shared.received.lock().unwrap().clone()
    }

    /// Starts or ends an outage, in which connections are closed and the handler is not called.
    pub fn set_down(&self, is_down: bool) {
        self.shared.is_down.store(is_down, Ordering::SeqCst);
    }
}

impl Drop for MockHttp {
    fn drop(&mut self) {
        self.set_down(true);
        self.shared.is_stopped.store(true, Ordering::SeqCst);
        // This wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    /// Answers requests until the connection is to end.
    fn serve(&self, stream: impl Read + Write) -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = read_request(&mut stream)?;
            if self.is_down.load(Ordering::SeqCst) {
                return None;
            }
            self.received.lock().unwrap().push(request.clone());
            let Reply { status, headers, body } = (self.handler)(&request)?;
            let length = body.len();
            let head = format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {length}\r\n\r\n");
            stream.get_mut().write_all(&[head.as_bytes(), &body].concat()).ok()?;
            stream.get_mut().flush().ok()?;
        }
    }
}

fn read_request(stream: &mut impl BufRead) -> Option<Received> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        stream.read_until(b'\n', &mut head).ok().filter(|&bytes| bytes > 0)?;
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).ok()?;
    let header = |header: &httparse::Header| {
        (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into_owned())
    };
    let mut request = Received {
        method: parsed.method?.into(),
        path: parsed.path?.into(),
        headers: parsed.headers.iter().map(header).collect(),
        body: Vec::new(),
    };
    request.body = vec![0; request.header("content-length").unwrap_or("0").parse().ok()?];
    stream.read_exact(&mut request.body).ok()?;
    Some(request)
}
