//! How the processes of a cluster find and reach each other. Nothing here knows about jobs.

mod link;
mod roster;
mod secret;
mod wire;

pub(crate) use link::Link;
pub(crate) use roster::{Roster, Seat, Seats};
pub(crate) use wire::SILENCE;
pub(crate) use wire::{Wire, Wires};

use crate::error::{Error, Result};
use crate::sync::spawn;
use secret::{SECRET_VARIABLE, Secret};
use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// How many callers may be proving the secret at once.
const MAX_STRANGERS: usize = 256;

/// This process's address, and its way to the others.
pub(crate) struct Network {
    pub address: String,
    listener: TcpListener,
    secret: Secret,
    is_closed: AtomicBool,
}

fn resolve(address: &str, secret: &Secret) -> Result<Vec<SocketAddr>> {
    let sockets = Vec::from_iter(address.to_socket_addrs().map_err(Error::unavailable)?);
    if !secret.is_set() && !sockets.iter().all(|socket| socket.ip().is_loopback()) {
        return Err(Error::usage(format!(
            "without a secret only loopback is allowed; set {SECRET_VARIABLE} on every member"
        )));
    }
    Ok(sockets)
}

impl Network {
    pub fn bind(given: &str) -> Result<Self> {
        let secret = Secret::from_environment()?;
        let full = given.parse().map_or(given.into(), |port: u16| format!("127.0.0.1:{port}"));
        let bind = || {
            let sockets = resolve(&full, &secret)?;
            if sockets.iter().any(|socket| socket.ip().is_unspecified()) {
                return Err(Error::usage(
                    "give the address at which the others reach this machine",
                ));
            }
            let taken = |error| Error::usage(format!("{error}; give a free PORT or HOST:PORT"));
            TcpListener::bind(&sockets[..]).map_err(taken)
        };
        let listener =
            bind().map_err(|error| Error::usage(format!("--listen {given}: {error}")))?;
        let host = full.rsplit_once(':').unwrap_or_default().0;
        let address = format!("{host}:{}", listener.local_addr()?.port());
        Ok(Self { address, listener, secret, is_closed: false.into() })
    }

    /// Has `serve` take each caller that has proved the secret, on a thread of its own.
    pub fn serve(self: &Arc<Self>, serve: impl Fn(Wire) + Send + Sync + 'static) -> Result<()> {
        let (this, serve) = (self.clone(), Arc::new(serve));
        let accept = move || {
            // The callers that have yet to prove the secret. The oldest makes room, so that nobody
            // can keep the members out by calling slowly.
            let mut strangers = VecDeque::<Weak<TcpStream>>::new();
            let is_open = |_: &_| !this.is_closed.load(Ordering::SeqCst);
            for stream in this.listener.incoming().take_while(is_open) {
                let Ok((place, stream)) = stream.and_then(|it| Ok((Arc::new(it.try_clone()?), it)))
                else {
                    std::thread::sleep(Duration::from_millis(10));
                    continue;
                };
                strangers.retain(|stranger| stranger.strong_count() > 0);
                strangers.push_back(Arc::downgrade(&place));
                if strangers.len() > MAX_STRANGERS {
                    let oldest = strangers.pop_front().and_then(|it| it.upgrade());
                    oldest.map(|stream| stream.shutdown(std::net::Shutdown::Both));
                }
                let (this, serve) = (this.clone(), serve.clone());
                // A caller that is not served calls again.
                let _ = spawn("leister-member", move || {
                    let caller = stream.peer_addr().map_or("a caller".into(), |it| it.to_string());
                    let wire = this.secret.answer(stream);
                    drop((place, this));
                    match wire {
                        Ok(wire) => serve(wire),
                        Err(error) if error.is_passing() => {}
                        Err(error) => tracing::warn!("{caller} is refused: {error}"),
                    }
                });
            }
        };
        spawn("leister-listen", accept).map(drop)
    }

    /// Fails as unavailable unless the other side has refused.
    pub fn dial(&self, address: &str) -> Result<Wire> {
        let mut outcome = Err(Error::unavailable("the name has no address"));
        for socket in resolve(address, &self.secret).map_err(|error| error.at(address))? {
            let stream = TcpStream::connect_timeout(&socket, SILENCE).map_err(Error::unavailable);
            outcome = stream.and_then(|stream| self.secret.call(stream));
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map_err(|error| error.at(address))
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        // It wakes the listener, and fails if that has ended.
        let _ = socket2::SockRef::from(&self.listener).shutdown(std::net::Shutdown::Both);
    }
}
