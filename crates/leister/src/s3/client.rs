//! The calls to one bucket.

use crate::error::{Error, Result};
use crate::object_calls::{Calls, explain};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Name;
use object_store::{
    Error as Failure, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// S3 lists or removes this many objects in one request.
const OBJECTS_PER_REQUEST: usize = 1000;

/// One bucket. Keys are taken as they are written, and start at the bucket's root. Clones share
/// their connections.
#[derive(Clone)]
pub struct Client {
    bucket: String,
    store: AmazonS3,
    calls: Arc<Calls>,
}

/// What S3 tells of an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    /// Its key.
    pub key: String,
    /// Its length.
    pub bytes: u64,
    /// When it was written, by S3's clock. For an upload in parts, that may be when it began.
    pub modified_ms: i64,
    /// Its `ETag`, which changes with its content.
    pub etag: String,
}

/// One answer to [`Client::list`].
#[derive(Clone, Debug)]
pub struct Page {
    /// Up to 1,000 objects.
    pub objects: Vec<Object>,
    /// The folders, without their last `/`, if the listing does not go into them.
    pub folders: Vec<String>,
    /// What to pass for the next page, if there is one.
    pub next: Option<String>,
}

/// An object that is being written in parts. Nothing of it is visible before
/// [`finish`](Self::finish). Dropping it takes the parts back, if S3 answers.
#[derive(Debug)]
pub struct Upload {
    client: Client,
    name: Name,
    /// It is `None` once the object is whole.
    id: Option<String>,
    parts: Vec<PartId>,
    bytes: u64,
}

impl From<ObjectMeta> for Object {
    fn from(meta: ObjectMeta) -> Self {
        Self {
            key: meta.location.into(),
            bytes: meta.size,
            modified_ms: meta.last_modified.timestamp_millis(),
            etag: meta.e_tag.unwrap_or_default().trim_matches('"').to_owned(),
        }
    }
}

impl Client {
    /// Opens a bucket, without a request. `settings` are those of a changelog's URL, such as
    /// `endpoint`, `region`, `access_key_id`, `secret_access_key`, `session_token` and
    /// `aws_profile`. The `AWS_*` variables and the profile give the rest.
    pub fn open(bucket: &str, settings: Vec<(String, String)>) -> Result<Self> {
        let store = super::connect(bucket, settings)?;
        Ok(Self { bucket: bucket.to_owned(), store, calls: Arc::new(Calls::new()?) })
    }

    /// The URL of `key`, for messages.
    pub fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.bucket)
    }

    /// What is known of an object, or `None` if there is none.
    pub fn head(&self, key: &str) -> Result<Option<Object>> {
        let name = self.name(key)?;
        self.call(key, 0, async { if_found(self.store.head(&name).await) })
            .map(|found| found.map(Object::from))
    }

    /// The content of an object, or `None` if there is none.
    pub fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.get_with(key, GetOptions::default())
    }

    /// Some bytes of an object. It is `None` if there is no object, or none with the `etag`.
    pub fn get_range(
        &self,
        key: &str,
        range: Range<u64>,
        etag: Option<&str>,
    ) -> Result<Option<Bytes>> {
        if range.is_empty() {
            return Ok(Some(Bytes::new()));
        }
        let if_match = etag.filter(|etag| !etag.is_empty()).map(|etag| format!("\"{etag}\""));
        self.get_with(key, GetOptions { range: Some(range.into()), if_match, ..Default::default() })
    }

    fn get_with(&self, key: &str, options: GetOptions) -> Result<Option<Bytes>> {
        let name = self.name(key)?;
        let request = async { if_found(self.store.get_opts(&name, options).await) };
        let Some(found) = self.call(key, 0, request)? else { return Ok(None) };
        self.call(key, found.range.end - found.range.start, found.bytes()).map(Some)
    }

    /// Writes an object, in the place of any that has its key.
    pub fn put(&self, key: &str, content: impl Into<Bytes>) -> Result<()> {
        let (name, content) = (self.name(key)?, content.into());
        self.call(key, content.len() as u64, self.store.put(&name, content.into())).map(drop)
    }

    /// Writes an object unless its key is taken, and says whether it did.
    pub fn put_if_absent(&self, key: &str, content: impl Into<Bytes>) -> Result<bool> {
        let (name, content) = (self.name(key)?, content.into());
        self.call(key, content.len() as u64, async {
            match self.store.put_opts(&name, content.into(), PutMode::Create.into()).await {
                // S3 also refuses a key while another write of it is under way, which may fail.
                Err(Failure::AlreadyExists { .. }) => self.store.head(&name).await.map(|_| false),
                other => other.map(|_| true),
            }
        })
    }

    /// Begins to write an object in parts.
    pub fn upload(&self, key: &str) -> Result<Upload> {
        let name = self.name(key)?;
        let id = self.call(key, 0, self.store.create_multipart(&name))?;
        Ok(Upload { client: self.clone(), name, id: Some(id), parts: Vec::new(), bytes: 0 })
    }

    /// One page of the objects whose keys start with `prefix`, in the order of their keys. Unless
    /// `is_recursive`, keys with a further `/` are left out, and their folders are listed.
    pub fn list(&self, prefix: &str, is_recursive: bool, page: Option<String>) -> Result<Page> {
        let options = PaginatedListOptions {
            delimiter: (!is_recursive).then_some("/".into()),
            page_token: page,
            ..Default::default()
        };
        self.list_with(prefix, options)
    }

    /// As a recursive [`list`](Self::list), from the first key that sorts after `key`.
    pub fn list_after(&self, prefix: &str, key: &str) -> Result<Page> {
        self.list_with(
            prefix,
            PaginatedListOptions { offset: Some(key.into()), ..Default::default() },
        )
    }

    fn list_with(&self, prefix: &str, options: PaginatedListOptions) -> Result<Page> {
        let request = self.store.list_paginated(Some(prefix).filter(|p| !p.is_empty()), options);
        let answer = self.call(prefix, 0, request)?;
        Ok(Page {
            objects: answer.result.objects.into_iter().map(Object::from).collect(),
            folders: answer.result.common_prefixes.into_iter().map(String::from).collect(),
            next: answer.page_token,
        })
    }

    /// Removes objects. One that is not there is no error.
    pub fn delete(&self, keys: &[String]) -> Result<()> {
        keys.chunks(OBJECTS_PER_REQUEST).try_for_each(|keys| {
            let names = keys.iter().map(|key| self.name(key)).collect::<Result<Vec<_>>>()?;
            let removals = self.store.delete_stream(stream::iter(names).map(Ok).boxed());
            let removals = removals.map(|removal| if_found(removal).map(drop));
            self.call(&keys[0], 0, removals.try_collect())
        })
    }

    fn name(&self, key: &str) -> Result<Name> {
        Name::parse(key).map_err(|error| Error::usage(error).at(self.url(key)))
    }

    fn call<T: Send>(
        &self,
        key: &str,
        bytes: u64,
        request: impl Future<Output = Result<T, Failure>> + Send,
    ) -> Result<T> {
        let answer = self.calls.wait(bytes, request).and_then(|answer| answer.map_err(explain));
        answer.map_err(|error| error.at(self.url(key)))
    }
}

/// Turns the answer that an object is missing, or is another one, into `None`.
fn if_found<T>(answer: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match answer {
        Err(failure @ Failure::NotFound { .. }) if failure.to_string().contains("NoSuchBucket") => {
            Err(failure)
        }
        Err(Failure::NotFound { .. } | Failure::Precondition { .. }) => Ok(None),
        other => other.map(Some),
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url(""))
    }
}

impl Upload {
    /// Adds a part. All but the last need 5 MiB or more, and there may be 10,000.
    pub fn add(&mut self, part: impl Into<Bytes>) -> Result<()> {
        let (Self { client, name, .. }, part) = (&*self, part.into());
        let (id, bytes) = (self.id.clone().unwrap_or_default(), part.len() as u64);
        let request = client.store.put_part(name, &id, self.parts.len(), part.into());
        let part = client.call(name.as_ref(), bytes, request)?;
        self.parts.push(part);
        self.bytes += bytes;
        Ok(())
    }

    /// Makes the object visible, in the place of any that has its key. It needs a part.
    pub fn finish(mut self) -> Result<()> {
        let (id, parts) = (self.id.clone().unwrap_or_default(), std::mem::take(&mut self.parts));
        let request = self.client.store.complete_multipart(&self.name, &id, parts);
        self.client.call(self.name.as_ref(), self.bytes, request)?;
        self.id = None;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            // A failure only wastes space.
            let _ = self.client.calls.wait(0, self.client.store.abort_multipart(&self.name, &id));
        }
    }
}
