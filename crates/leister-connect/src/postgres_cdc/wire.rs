//! A replication connection: the socket, the login, and the framing of messages.
//!
//! `tokio-postgres` cannot open such a connection, so this one is built from `postgres-protocol`.

use crate::address::Address;
use crate::database::Database;
use crate::postgres::connection::TEXT_FORMS;
use crate::postgres::errors::refused;
use crate::postgres::login::{password, tls_config};
use bytes::{Buf, BytesMut};
use leister::{Error, Result};
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_postgres::config::{ChannelBinding, Host, SslMode};

/// How long one read waits for the server, and so how soon the reader can attend to anything else.
pub(super) const TICK: Duration = Duration::from_millis(50);
const READ_BYTES: usize = 256 << 10;

trait Socket: Read + Write + Send {}

impl<T: Read + Write + Send> Socket for T {}

pub(super) struct Wire {
    pub address: Arc<Address>,
    socket: Box<dyn Socket>,
    /// The bytes that have arrived, and have not been given out as messages.
    unread: BytesMut,
    scratch: Vec<u8>,
    /// When bytes last arrived.
    pub heard: Instant,
}

/// One message from the server.
pub(super) struct Message {
    pub tag: u8,
    pub body: BytesMut,
}

impl Message {
    /// A field of an error: `C` for its SQLSTATE, or `M` for its text.
    pub fn field(&self, name: u8) -> String {
        let mut fields = self.body[..].split(|&byte| byte == 0);
        let value = fields.find_map(|field| field.strip_prefix(&[name]));
        String::from_utf8_lossy(value.unwrap_or_default()).into()
    }
}

impl Wire {
    /// Connects and logs in, with TLS or without, in the order that `sslmode` gives.
    pub fn connect(database: &Database) -> Result<Self> {
        let Database { address, postgres: settings } = database;
        if settings.config.get_channel_binding() == ChannelBinding::Require {
            return Err(Error::usage(format!(
                "{address}: the log is read without channel binding; unset PGCHANNELBINDING, and \
                 check the server with the SSL mode verify-full"
            )));
        }
        let mut first_error = None;
        for &mode in &settings.modes {
            let mut wire = Self {
                address: address.clone(),
                socket: open_socket(database, mode)?,
                unread: BytesMut::new(),
                scratch: vec![0; READ_BYTES],
                heard: Instant::now(),
            };
            match wire.log_in(database)? {
                None => return Ok(wire),
                // `pg_hba.conf` may allow a login only with TLS, or only without.
                Some(refusal) if refusal.field(b'C') == "28000" => {
                    first_error.get_or_insert(wire.refusal(&refusal));
                }
                Some(refusal) => return Err(wire.refusal(&refusal)),
            }
        }
        Err(first_error.unwrap_or_else(|| address.timed_out()))
    }

    /// Logs in. Returns the server's error if it refuses.
    fn log_in(&mut self, database: &Database) -> Result<Option<Message>> {
        let Database { address, postgres: settings } = database;
        let user = address.user.as_deref().unwrap_or_default();
        // With this timeout, a server that decodes a long transaction still answers in time.
        let timeout_ms = address.timeout.as_millis().min(i32::MAX as u128).to_string();
        let parameters = [
            ("user", user),
            ("database", address.database.as_deref().unwrap_or(user)),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", settings.config.get_application_name().unwrap_or_default()),
            ("wal_sender_timeout", &timeout_ms),
        ];
        self.send(|out| frontend::startup_message(parameters.into_iter().chain(TEXT_FORMS), out))?;

        let password = || password(address, settings).ok_or_else(|| address.refused_login());
        let unproven = |why| Error::usage(format!("{address}: the login has failed: {why}"));
        let mut scram: Option<sasl::ScramSha256> = None;
        loop {
            let message = self.answer()?;
            let (code, data) = match (message.tag, message.body.split_first_chunk()) {
                (b'Z', _) if scram.is_none() => return Ok(None),
                (b'E', _) => return Ok(Some(message)),
                (b'R', Some((code, data))) => (u32::from_be_bytes(*code), data),
                (b'K' | b'N' | b'S', _) => continue,
                _ => return Err(self.unexpected()),
            };
            match (code, &mut scram, data.try_into()) {
                (0, None, _) => {}
                (3, None, _) => {
                    let password = password()?;
                    self.send(|out| frontend::password_message(password.as_bytes(), out))?;
                }
                (5, None, Ok(salt)) => {
                    let hash = md5_hash(user.as_bytes(), password()?.as_bytes(), salt);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (10, None, _) => {
                    let binding = sasl::ChannelBinding::unsupported();
                    let first =
                        scram.insert(sasl::ScramSha256::new(password()?.as_bytes(), binding));
                    let mechanism = sasl::SCRAM_SHA_256;
                    self.send(|out| {
                        frontend::sasl_initial_response(mechanism, first.message(), out)
                    })?;
                }
                (11, Some(exchange), _) => {
                    exchange.update(data).map_err(unproven)?;
                    self.send(|out| frontend::sasl_response(exchange.message(), out))?;
                }
                (12, Some(exchange), _) => {
                    exchange.finish(data).map_err(unproven)?;
                    scram = None;
                }
                _ => {
                    return Err(Error::usage(format!(
                        "{address}: the server asks for a kind of login that is not supported; use \
                         a password or a certificate"
                    )));
                }
            }
        }
    }

    /// Sends the messages that `write` makes.
    pub fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut bytes = BytesMut::new();
        write(&mut bytes).map_err(Error::usage)?;
        let sent = self.socket.write_all(&bytes).and_then(|()| self.socket.flush());
        sent.map_err(|error| self.address.connection_error(error))
    }

    /// The next message, or `None` if the server has been silent for a [`TICK`].
    pub fn next(&mut self) -> Result<Option<Message>> {
        loop {
            if let Some(&[tag, a, b, c, d]) = self.unread.first_chunk() {
                let len = (u32::from_be_bytes([a, b, c, d]) as usize).checked_sub(4);
                let len = len.ok_or_else(|| self.unexpected())?;
                if self.unread.len() >= 5 + len {
                    self.unread.advance(5);
                    return Ok(Some(Message { tag, body: self.unread.split_to(len) }));
                }
            }
            match self.socket.read(&mut self.scratch) {
                Ok(0) => return Err(self.address.unavailable("the connection was closed")),
                Ok(len) => self.unread.extend_from_slice(&self.scratch[..len]),
                Err(error) if is_silence(&error) => return Ok(None),
                Err(error) => return Err(self.address.connection_error(error)),
            }
            self.heard = Instant::now();
        }
    }

    /// The next message, which must come within the timeout.
    fn answer(&mut self) -> Result<Message> {
        let asked = Instant::now();
        while asked.elapsed() < self.address.timeout {
            if let Some(message) = self.next()? {
                return Ok(message);
            }
        }
        Err(self.address.timed_out())
    }

    /// Runs a command, until it has ended or begun to stream. Returns the server's error if it
    /// refuses.
    pub fn run(&mut self, command: &str) -> Result<Option<Message>> {
        self.send(|out| frontend::query(command, out))?;
        let mut refusal = None;
        loop {
            match self.answer() {
                Ok(message) if message.tag == b'E' => refusal = Some(message),
                Ok(message) if !matches!(message.tag, b'Z' | b'W') => {}
                Err(error) if refusal.is_none() => return Err(error),
                _ => return Ok(refusal),
            }
        }
    }

    /// The error for the server's `refusal`.
    pub fn refusal(&self, refusal: &Message) -> Error {
        refused(&self.address, &refusal.field(b'C'), &refusal.field(b'M'))
    }

    pub fn unexpected(&self) -> Error {
        self.address.unavailable("the answer is not in PostgreSQL's replication protocol")
    }
}

fn is_silence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

/// Connects to the database's one server, and starts TLS if `mode` asks for it.
fn open_socket(database: &Database, mode: SslMode) -> Result<Box<dyn Socket>> {
    let Database { address, postgres: settings } = database;
    let failed = |error: io::Error| address.connection_error(error);
    let server = &address.servers[0];
    if let Some(Host::Unix(folder)) = settings.config.get_hosts().first() {
        let path = folder.join(format!(".s.PGSQL.{}", server.port));
        let socket = UnixStream::connect(path).map_err(failed)?;
        socket.set_read_timeout(Some(TICK)).map_err(failed)?;
        socket.set_write_timeout(Some(address.timeout)).map_err(failed)?;
        return Ok(Box::new(socket));
    }
    let mut socket = connect_tcp(database).map_err(failed)?;
    if mode == SslMode::Disable || !asks_for_tls(&mut socket).map_err(failed)? {
        if mode == SslMode::Require {
            return Err(Error::usage(format!(
                "{address}: the server has no TLS; turn it on there"
            )));
        }
        socket.set_read_timeout(Some(TICK)).map_err(failed)?;
        return Ok(Box::new(socket));
    }
    let name = ServerName::try_from(server.host.clone()).map_err(Error::usage)?;
    let config = Arc::new(tls_config(address, settings)?);
    let mut tls = ClientConnection::new(config, name).map_err(Error::usage)?;
    while tls.is_handshaking() {
        tls.complete_io(&mut socket).map_err(failed)?;
    }
    socket.set_read_timeout(Some(TICK)).map_err(failed)?;
    Ok(Box::new(StreamOwned::new(tls, socket)))
}

fn connect_tcp(Database { address, postgres: settings }: &Database) -> io::Result<TcpStream> {
    let server = &address.servers[0];
    let candidates = match settings.config.get_hostaddrs().first() {
        Some(&ip) => vec![SocketAddr::new(ip, server.port)],
        None => (server.host.as_str(), server.port).to_socket_addrs()?.collect(),
    };
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for candidate in candidates {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, address.timeout));
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(address.timeout))?;
    socket.set_write_timeout(Some(address.timeout))?;
    Ok(socket)
}

/// Asks the server for TLS, and says whether it agrees.
fn asks_for_tls(socket: &mut TcpStream) -> io::Result<bool> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request)?;
    let mut answer = [0];
    socket.read_exact(&mut answer)?;
    Ok(answer == *b"S")
}
