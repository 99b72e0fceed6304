//! One connection to memcached 1.6, speaking the two meta commands that a map needs.
//!
//! It is written here because the well-kept clients each lack one of pipelined CAS, TLS and login.

use crate::address::Address;
use crate::tls;
use leister::outside::Stored;
use leister::{Error, Result};
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;

const MAX_LINE_BYTES: u64 = 1024;
/// The most that a server can be set to allow.
const MAX_VALUE_BYTES: usize = 1 << 30;

trait Transport: Read + Write + Send {}
impl<T: Read + Write + Send> Transport for T {}

pub(super) struct Server {
    address: Arc<Address>,
    stream: BufReader<Box<dyn Transport>>,
    requests: Vec<u8>,
    line: String,
}

pub(super) enum Written {
    Stored {
        cas: u64,
    },
    /// The item is not as it was read.
    Changed,
    /// The item that was read is no longer there.
    Gone,
}

fn open(address: &Address, (host, port): &(String, u16)) -> io::Result<TcpStream> {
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
        let socket = open(&address, &address.servers[at]).map_err(|error| address.down(error))?;
        let transport: Box<dyn Transport> = if address.tls {
            let name = ServerName::try_from(address.servers[at].0.clone()).map_err(Error::usage)?;
            let session = ClientConnection::new(Arc::new(tls::config(&address)?), name);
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

    pub fn ask_get(&mut self, key: &str) {
        for part in ["mg ", key, " v c\r\n"] {
            self.requests.extend_from_slice(part.as_bytes());
        }
    }

    /// With no `cas`, the item must not exist.
    pub fn ask_set(&mut self, key: &str, value: &str, cas: Option<u64>) {
        // Writing to a vector cannot fail.
        let _ = match cas {
            Some(cas) => write!(self.requests, "ms {key} {} c C{cas}\r\n{value}\r\n", value.len()),
            None => write!(self.requests, "ms {key} {} c ME\r\n{value}\r\n", value.len()),
        };
    }

    pub fn flush(&mut self) -> Result<()> {
        let stream = self.stream.get_mut();
        let sent = stream.write_all(&self.requests).and_then(|()| stream.flush());
        self.requests.clear();
        sent.map_err(|error| self.address.broken(error))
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
        self.stream.read_exact(&mut value).map_err(|error| self.address.broken(error))?;
        value.truncate(size);
        Ok(Some(Stored::new(String::from_utf8(value)?).with_version(cas)))
    }

    pub fn read_set(&mut self) -> Result<Written> {
        let line = self.read_line()?;
        match (line.get(..2), line.split_once(" c").and_then(|(_, cas)| cas.parse().ok())) {
            (Some("HD"), Some(cas)) => Ok(Written::Stored { cas }),
            (Some("EX" | "NS"), _) => Ok(Written::Changed),
            (Some("NF"), _) => Ok(Written::Gone),
            _ => Err(self.unexpected()),
        }
    }

    fn read_line(&mut self) -> Result<&str> {
        self.line.clear();
        match self.stream.by_ref().take(MAX_LINE_BYTES).read_line(&mut self.line) {
            Ok(_) if self.line.ends_with('\n') => Ok(self.line.trim_end()),
            Ok(_) => Err(self.address.down("the connection was closed")),
            Err(error) => Err(self.address.broken(error)),
        }
    }

    fn unexpected(&self) -> Error {
        let (address, line) = (&self.address, self.line.trim_end());
        let remedy = match line {
            _ if line.contains("unauthenticated") || line.contains("authentication") => {
                return address.refused_login();
            }
            _ if line.contains("Too many open connections") => return address.down(line),
            // memcached drops the item whose new value it could not store.
            _ if line.contains("out of memory") => {
                "the key's value may be lost: give it more memory with -m, empty it, and pass \
                 --fresh"
            }
            _ if line.contains("too large") => {
                "the key's value may be lost: raise its limit with -I, empty it, and pass --fresh"
            }
            _ => "it must be memcached 1.6.13 or later, with CAS on",
        };
        Error::failed(format!("{address}: the server said {line:?}; {remedy}"))
    }
}
