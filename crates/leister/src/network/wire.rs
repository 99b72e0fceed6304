//! A connection between two members, which one thread may read while another writes.

use crate::codec::value;
use crate::error::{Error, Result};
use crate::sync::lock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockRef, TcpKeepalive};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// A member that says nothing for this long is lost, to the others and to ZooKeeper.
pub(crate) const SILENCE: Duration = Duration::from_secs(4);

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct Wire(Arc<Ends>);

struct Ends {
    socket: TcpStream,
    incoming: Mutex<BufReader<TcpStream>>,
    /// Held while it is written, so that TLS records go out in order.
    outgoing: Mutex<Vec<u8>>,
    /// Never held while the socket is waited for.
    tls: Option<Mutex<rustls::Connection>>,
}

impl Wire {
    pub(super) fn new(socket: TcpStream, tls: Option<rustls::Connection>) -> Result<Self> {
        // So that a peer which is cut off is noticed, whether anything is being sent or not.
        let (options, second) = (SockRef::from(&socket), Duration::from_secs(1));
        options.set_tcp_keepalive(&TcpKeepalive::new().with_time(SILENCE).with_interval(second))?;
        #[cfg(target_os = "linux")]
        options.set_tcp_user_timeout(Some(2 * SILENCE))?;
        socket.set_nodelay(true)?;
        let incoming = Mutex::new(BufReader::with_capacity(BUFFER_BYTES, socket.try_clone()?));
        let tls = tls.map(Mutex::new);
        Ok(Self(Arc::new(Ends { socket, incoming, outgoing: Mutex::default(), tls })))
    }

    /// A new wire gives up after [`SILENCE`]. From here on, it waits until it is cut.
    pub fn be_patient(&self) -> Result<()> {
        self.0.socket.set_read_timeout(None).map_err(Error::unavailable)
    }

    /// Makes every read and write fail, also those under way.
    pub fn cut(&self) {
        // It fails only if it is cut already.
        let _ = self.0.socket.shutdown(Shutdown::Both);
    }

    /// A message is its length in eight bytes, and then MessagePack.
    pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; 8];
        value::write(message, &mut bytes)?;
        let length = bytes.len() as u64 - 8;
        bytes[..8].copy_from_slice(&length.to_le_bytes());
        Ok(bytes)
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        self.write_all(&Self::encode(message)?).map_err(lost)
    }

    /// It passes over empty messages, which only show that the sender is alive.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut length = [0; 8];
        while length == [0; 8] {
            self.read_exact(&mut length).map_err(lost)?;
        }
        let mut bytes = vec![0; u64::from_le_bytes(length).min(1 << 20) as usize];
        self.read_exact(&mut bytes).map_err(lost)?;
        let rest = u64::from_le_bytes(length) - bytes.len() as u64;
        if self.take(rest).read_to_end(&mut bytes).map_err(lost)? as u64 != rest {
            return Err(lost(ErrorKind::UnexpectedEof.into()));
        }
        rmp_serde::from_slice(&bytes).map_err(Error::unavailable)
    }
}

fn lost(error: io::Error) -> Error {
    Error::unavailable(match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "it has fallen silent".into(),
        ErrorKind::UnexpectedEof => "it has hung up".into(),
        _ => error.to_string(),
    })
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let incoming = &mut *lock(&self.0.incoming);
        let Some(tls) = &self.0.tls else { return incoming.read(buffer) };
        loop {
            let read = lock(tls).reader().read(buffer);
            if !matches!(&read, Err(error) if error.kind() == ErrorKind::WouldBlock) {
                return read;
            }
            if incoming.fill_buf()?.is_empty() {
                return Ok(0);
            }
            let mut tls = lock(tls);
            tls.read_tls(incoming)?;
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &self.0.tls else { return (&self.0.socket).write(bytes) };
        let (records, mut tls) = (&mut *lock(&self.0.outgoing), lock(tls));
        let count = tls.writer().write(bytes)?;
        records.clear();
        while tls.wants_write() {
            tls.write_tls(records)?;
        }
        drop(tls);
        (&self.0.socket).write_all(records).map(|()| count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Wires that are cut together, which frees every thread that waits on one.
#[derive(Default)]
pub(crate) struct Wires(Mutex<(Vec<Weak<Ends>>, bool)>);

impl Wires {
    pub fn add(&self, wire: &Wire) {
        let (wires, are_cut) = &mut *lock(&self.0);
        wires.retain(|wire| wire.strong_count() > 0);
        wires.push(Arc::downgrade(&wire.0));
        if *are_cut {
            wire.cut();
        }
    }

    /// Also those that are added later.
    pub fn cut(&self) {
        let (wires, are_cut) = &mut *lock(&self.0);
        *are_cut = true;
        wires.drain(..).filter_map(|wire| wire.upgrade()).for_each(|ends| Wire(ends).cut());
    }
}
