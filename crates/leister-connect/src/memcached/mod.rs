//! memcached. A state's rows are the items `NAME:KEY`, spread over the servers by a hash of the
//! key. A write checks the CAS token that its value was read with. On every server,
//! `leister.owner:NAME` holds the state's owner and the server's place in the list.

mod server;

use crate::address::Address;
use crate::{digest, overtaken};
use leister::outside::{BackingMap, Put, StateContext, Stored};
use leister::{Error, Result};
use server::{Server, Written};
use std::sync::Arc;

const MAX_KEY_BYTES: usize = 250;
/// A server stops reading while its replies are unread. So before we read, either those replies or
/// our requests must fit in the socket's buffers: this many short replies to puts,
const WINDOW: usize = 4096;
/// or gets of this size in all.
const GET_WINDOW_BYTES: usize = 32 << 10;

pub(crate) struct Memcached {
    address: Arc<Address>,
    servers: Vec<Server>,
    /// Whether this connection has seen the job's marker on every server.
    owned: bool,
}

/// Replaces `item` with the item's key. One that memcached cannot take becomes `NAME#DIGEST`.
fn item_key(item: &mut String, key: &str, context: &StateContext) {
    let fits = context.name().len() + 1 + key.len() <= MAX_KEY_BYTES;
    item.clear();
    match fits && key.bytes().all(|byte| byte > b' ' && byte != 0x7f) {
        true => item.extend([context.name(), ":", key]),
        false => item.extend([context.name(), "#", &digest(key)]),
    }
}

impl Memcached {
    pub fn connect(address: Arc<Address>) -> Result<Self> {
        let servers = (0..address.servers.len()).map(|at| Server::connect(address.clone(), at));
        Ok(Self { servers: servers.collect::<Result<_>>()?, address, owned: false })
    }

    /// XXH3-64 of the key, modulo the number of servers.
    fn server_for(&mut self, key: &str) -> &mut Server {
        let at = xxhash_rust::xxh3::xxh3_64(key.as_bytes()) % self.servers.len() as u64;
        &mut self.servers[at as usize]
    }

    fn flush(&mut self) -> Result<()> {
        self.servers.iter_mut().try_for_each(Server::flush)
    }

    /// What the owner item of the server at `at` holds after the job id.
    fn place(&self, at: usize) -> String {
        format!(" {}/{}", at + 1, self.servers.len())
    }
}

fn owner_key(context: &StateContext) -> String {
    format!("leister.owner:{}", context.name())
}

impl BackingMap for Memcached {
    fn multi_get(&mut self, keys: &[&str], context: &StateContext) -> Result<Vec<Option<Stored>>> {
        let (mut values, mut item) = (Vec::with_capacity(keys.len()), String::new());
        while values.len() < keys.len() {
            let (mut end, mut bytes) = (values.len(), 0);
            while end < keys.len() && bytes < GET_WINDOW_BYTES {
                item_key(&mut item, keys[end], context);
                self.server_for(keys[end]).ask_get(&item);
                (end, bytes) = (end + 1, bytes + item.len() + "mg  v c\r\n".len());
            }
            self.flush()?;
            for key in &keys[values.len()..end] {
                values.push(self.server_for(key).read_get()?);
            }
        }
        // Emptying a server leaves its connections open, and every key would look new.
        if self.owned && values.contains(&None) && self.owner(context)?.is_none() {
            return Err(Error::retry(format!("{}: the job's marker has gone", self.address)));
        }
        Ok(values)
    }

    fn multi_put(&mut self, puts: &mut [Put], context: &StateContext) -> Result<()> {
        let mut item = String::new();
        for puts in puts.chunks_mut(WINDOW) {
            for put in &*puts {
                item_key(&mut item, put.key(), context);
                self.server_for(put.key()).ask_set(&item, put.value(), put.version());
            }
            self.flush()?;
            for put in puts {
                match self.server_for(put.key()).read_set()? {
                    Written::Stored { cas } => put.set_version(cas),
                    Written::Changed => return Err(overtaken(&self.address)),
                    Written::Gone => {
                        return Err(Error::failed(format!(
                            "{}: the key {:?} was evicted or deleted, and its value is lost; run \
                             memcached with -M and more memory, empty it, and pass --fresh",
                            self.address,
                            put.key()
                        )));
                    }
                }
            }
        }
        Ok(())
    }

    fn owner(&mut self, context: &StateContext) -> Result<Option<u64>> {
        let mut owners = Vec::new();
        for at in 0..self.servers.len() {
            self.servers[at].ask_get(&owner_key(context));
            self.servers[at].flush()?;
            let Some(item) = self.servers[at].read_get()? else {
                owners.push(None);
                continue;
            };
            let owner = item.value().strip_suffix(&self.place(at)).and_then(|id| id.parse().ok());
            owners.push(Some(owner.ok_or_else(|| {
                Error::usage(format!(
                    "{}: this state was written to another list of servers; give the same ones in \
                     the same order",
                    self.address
                ))
            })?));
        }
        let other = owners.iter().flatten().copied().find(|&owner| owner != context.job_id());
        self.owned = other.is_none() && !owners.contains(&None);
        Ok(other.or(self.owned.then(|| context.job_id())))
    }

    fn claim(&mut self, context: &StateContext) -> Result<()> {
        for at in 0..self.servers.len() {
            let value = format!("{}{}", context.job_id(), self.place(at));
            self.servers[at].ask_set(&owner_key(context), &value, None);
            self.servers[at].flush()?;
            self.servers[at].read_set()?;
        }
        Ok(())
    }
}
