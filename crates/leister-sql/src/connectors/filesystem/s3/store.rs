//! A folder in S3, as the sink's store.

use super::super::sink::{Fill, Store};
use super::place::Place;
use leister::s3::{Client, Upload};
use leister::{Error, Result};
use std::io::{self, Write};

/// An object of more than this is uploaded in parts of this size.
const PART_BYTES: usize = 16 << 20;

impl Place {
    fn key_of(&self, name: &str) -> String {
        if self.key.is_empty() { name.to_owned() } else { format!("{}/{name}", self.key) }
    }
}

impl Store for Place {
    fn location(&self) -> String {
        self.url()
    }

    fn list(&self, prefix: &str, visit: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let folder = self.key_of("");
        let mut next = None;
        loop {
            let page = self.client()?.list(&self.key_of(prefix), false, next)?;
            let keys = page.objects.iter().map(|object| &object.key).chain(&page.folders);
            keys.filter_map(|key| key.strip_prefix(&folder)).try_for_each(&mut *visit)?;
            next = page.next;
            if next.is_none() {
                return Ok(());
            }
        }
    }

    fn exists(&self, name: &str) -> Result<bool> {
        Ok(self.client()?.head(&self.key_of(name))?.is_some())
    }

    fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.client()?.get(&self.key_of(name))?.map(Vec::from))
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.client()?.put(&self.key_of(name), bytes)
    }

    fn remove(&self, names: &[String]) -> Result<()> {
        self.client()?.delete(&Vec::from_iter(names.iter().map(|name| self.key_of(name))))
    }

    fn write(&self, name: &str, fill: Fill) -> Result<()> {
        let (client, key) = (self.client()?, &self.key_of(name));
        let mut object = ObjectWriter { client, key, part: Vec::new(), state: State::Small };
        let filled = fill(&mut object);
        match object.state {
            State::Failed(error) => Err(error),
            _ if filled.is_err() => filled,
            State::Small => client.put_if_absent(key, object.part).map(drop),
            State::Uploading(mut upload) => upload.add(object.part).and_then(|()| upload.finish()),
            State::Exists => Ok(()),
        }
    }
}

struct ObjectWriter<'a> {
    client: &'a Client,
    key: &'a str,
    /// The bytes that have not been sent.
    part: Vec<u8>,
    state: State,
}

enum State {
    Small,
    Uploading(Box<Upload>),
    /// An earlier attempt has written the object.
    Exists,
    /// The error is kept here, since a format would report an outage as a failure of its own.
    Failed(Error),
}

impl ObjectWriter<'_> {
    fn send_part(&mut self) -> Result<()> {
        let part = std::mem::take(&mut self.part);
        if matches!(self.state, State::Small) {
            self.state = match self.client.head(self.key)? {
                Some(_) => State::Exists,
                None => State::Uploading(Box::new(self.client.upload(self.key)?)),
            };
        }
        if let State::Uploading(upload) = &mut self.state { upload.add(part) } else { Ok(()) }
    }
}

impl Write for ObjectWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART_BYTES
            && !bytes.is_empty()
            && let Err(error) = self.send_part()
        {
            self.state = State::Failed(error);
            return Err(io::ErrorKind::Other.into());
        }
        let length = bytes.len().min(PART_BYTES - self.part.len());
        self.part.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
