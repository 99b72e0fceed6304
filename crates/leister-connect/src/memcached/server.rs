//! One connection to memcached 1.6, speaking the few commands that a map needs.
//!
//! It is written here because the well-kept clients each lack one of pipelined CAS, TLS and login.

use crate::address::{Address, Endpoint};
use crate::tls::{self, Check};
use leister::outside::Stored;
use leister::{Error, Result};
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;

const MAX_LINE_BYTES: u64 = 8192;
/// The largest item that a server can be configured to allow.
const MAX_VALUE_BYTES: usize = 1 << 30;

trait Transport: Read + Write + Send {}
impl<T: Read + Write + Send> Transport for T {}

/// A connection to one server. The `queue_*` methods buffer requests, `flush` sends them, and the
/// `read_*` methods take their replies in order.
pub(super) struct Server {
    address: Arc<Address>,
    stream: BufReader<Box<dyn Transport>>,
    requests: Vec<u8>,
    line: String,
}

/// The outcome of a write.
pub(super) enum Written {
    Stored {
        cas: u64,
    },
    /// The item has changed since it was read.
    Changed,
    /// The item that was read is no longer there.
    Gone,
    /// The server had no room for the value, and has dropped the old one. The text says what to do.
    Dropped(&'static str),
}

fn open(address: &Address, Endpoint { host, port }: &Endpoint) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    for socket in (host.as_str(), *port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&socket, address.timeout));
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(address.timeout))?;
    socket.set_write_timeout(Some(address.timeout))?;
    Ok(socket)
}

impl Server {
    pub fn connect(address: Arc<Address>, at: usize) -> Result<Self> {
        let socket =
            open(&address, &address.servers[at]).map_err(|error| address.unavailable(error))?;
        let transport: Box<dyn Transport> = if address.tls {
            let name =
                ServerName::try_from(address.servers[at].host.clone()).map_err(Error::usage)?;
            let config = tls::config(address.ca_pem()?, Check::All)?.with_no_client_auth();
            let session = ClientConnection::new(Arc::new(config), name);
            Box::new(StreamOwned::new(session.map_err(Error::failed)?, socket))
        } else {
            Box::new(socket)
        };
        let stream = BufReader::with_capacity(64 << 10, transport);
        let mut this = Self { address, stream, requests: Vec::new(), line: String::new() };
        if let (Some(user), Some(password)) = (&this.address.user, &this.address.password) {
            // A server started with --auth-file takes its first `set` as the login.
            let login = format!("{user} {password}");
            this.requests = format!("set leister.login 0 -1 {}\r\n{login}\r\n", login.len()).into();
            this.flush()?;
            if this.read_line()? != "STORED" {
                return Err(this.address.refused_login());
            }
        }
        Ok(this)
    }

    pub fn queue_get(&mut self, key: &str) {
        for part in ["mg ", key, " v c\r\n"] {
            self.requests.extend_from_slice(part.as_bytes());
        }
    }

    /// Queues a write. With no `cas`, it succeeds only if the item does not exist.
    pub fn queue_set(&mut self, key: &str, value: &str, cas: Option<u64>) {
        // Writing to a vector cannot fail.
        let _ = match cas {
            Some(cas) => write!(self.requests, "ms {key} {} c C{cas}\r\n{value}\r\n", value.len()),
            None => write!(self.requests, "ms {key} {} c ME\r\n{value}\r\n", value.len()),
        };
    }

    /// Queues the command `stats` or `stats settings`.
    pub fn queue_stats(&mut self, command: &str) {
        self.requests.extend([command, "\r\n"].concat().bytes());
    }

    pub fn read_stats(&mut self) -> Result<BTreeMap<String, String>> {
        let mut stats = BTreeMap::new();
        loop {
            let line = self.read_line()?;
            if line == "END" {
                return Ok(stats);
            }
            let Some(stat) = line.strip_prefix("STAT ") else { return Err(self.unexpected()) };
            stats.extend(stat.split_once(' ').map(|(name, value)| (name.into(), value.into())));
        }
    }

    /// One item, in a round trip of its own.
    pub fn get(&mut self, key: &str) -> Result<Option<Stored>> {
        self.queue_get(key);
        self.flush()?;
        self.read_get()
    }

    /// Writes one item, in a round trip of its own.
    pub fn set(&mut self, key: &str, value: &str, cas: Option<u64>) -> Result<Written> {
        self.queue_set(key, value, cas);
        self.flush()?;
        self.read_set()
    }

    /// Deletes one item, in a round trip of its own.
    pub fn delete(&mut self, key: &str) -> Result<()> {
        self.requests.extend(["md ", key, "\r\n"].concat().bytes());
        self.flush()?;
        self.read_line().map(drop)
    }

    pub fn flush(&mut self) -> Result<()> {
        let stream = self.stream.get_mut();
        let sent = stream.write_all(&self.requests).and_then(|()| stream.flush());
        self.requests.clear();
        sent.map_err(|error| self.address.connection_error(error))
    }

    pub fn read_get(&mut self) -> Result<Option<Stored>> {
        let line = self.read_line()?;
        if line == "EN" {
            return Ok(None);
        }
        let header = line.strip_prefix("VA ").and_then(|rest| rest.split_once(" c"));
        let header =
            header.and_then(|(size, cas)| Some((size.parse::<usize>().ok()?, cas.parse().ok()?)));
        let Some((size, cas)) = header.filter(|&(size, cas)| size <= MAX_VALUE_BYTES && cas != 0)
        else {
            return Err(self.unexpected());
        };
        let mut value = vec![0; size + 2];
        self.stream.read_exact(&mut value).map_err(|error| self.address.connection_error(error))?;
        value.truncate(size);
        Ok(Some(Stored::new(String::from_utf8(value)?).with_version(cas)))
    }

    pub fn read_set(&mut self) -> Result<Written> {
        let line = self.read_line()?;
        match (line.get(..2), line.split_once(" c").and_then(|(_, cas)| cas.parse().ok())) {
            (Some("HD"), Some(cas)) => Ok(Written::Stored { cas }),
            (Some("EX" | "NS"), _) => Ok(Written::Changed),
            (Some("NF"), _) => Ok(Written::Gone),
            _ if line.contains("out of memory") => {
                Ok(Written::Dropped("it is out of memory; give it more with -m"))
            }
            _ if line.contains("too large") => {
                Ok(Written::Dropped("the value is too large; raise its limit with -I"))
            }
            _ => Err(self.unexpected()),
        }
    }

    fn read_line(&mut self) -> Result<&str> {
        self.line.clear();
        match self.stream.by_ref().take(MAX_LINE_BYTES).read_line(&mut self.line) {
            Ok(_) if self.line.ends_with('\n') => Ok(self.line.trim_end()),
            Ok(_) => Err(self.address.unavailable("the connection was closed")),
            Err(error) => Err(self.address.connection_error(error)),
        }
    }

    fn unexpected(&self) -> Error {
        let address = &self.address;
        let line = self.line.trim_end();
        if line.contains("unauthenticated") || line.contains("authentication") {
            address.refused_login()
        } else if line.contains("Too many open connections") || line.contains("out of memory") {
            address.unavailable(line)
        } else {
            Error::failed(format!(
                "{address}: the server said {line:?}; it must be memcached 1.6.13 or later, with \
                 CAS on"
            ))
        }
    }
}
