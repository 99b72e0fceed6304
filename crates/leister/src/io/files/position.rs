//! How far a file has been read, and how it is known again under any name.

use super::decoder::Layout;
use super::framing::Framing;
use super::listing::{FileId, Seen, show};
use crate::codec::value::Blob;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// A file is known by this many bytes from its start, and as many before the position.
pub(super) const SAMPLE_BYTES: u64 = 512;

/// A path as its bytes, since it need not be UTF-8.
pub(super) mod path_bytes {
    use serde::{Deserialize, Deserializer, Serializer};
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;
    use std::path::{Path, PathBuf};

    pub fn serialize<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
        match path.to_str() {
            Some(text) => out.serialize_str(text),
            None => out.serialize_bytes(path.as_os_str().as_encoded_bytes()),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        Ok(OsString::from_vec(super::Blob::deserialize(from)?.into_vec()).into())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FilePosition {
    #[serde(with = "path_bytes")]
    pub(super) path: PathBuf,
    pub(super) id: FileId,
    pub(super) offset: u64,
    pub(super) head: Blob,
    pub(super) tail_hash: u64,
    /// The last line read had no newline.
    pub(super) open_line: bool,
    /// The file's length and time when the position last moved.
    pub(super) len: u64,
    pub(super) modified_ns: u64,
    /// Another file has taken its name, so it will soon stop growing.
    pub(super) rotated: bool,
    /// When it was first missed. It is remembered for a while in case it comes back.
    pub(super) gone_ns: Option<u64>,
    /// Known from its first record on.
    #[serde(default, skip_serializing_if = "is_plain")]
    pub(super) layout: Arc<Layout>,
    /// For a file that is unpacked as it is read. The fields above then only tell which it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) unpacked: Option<Progress>,
}

pub(super) fn is_plain(layout: &Arc<Layout>) -> bool {
    **layout == Layout::default()
}

/// How far a file's unpacked bytes have been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub offset: u64,
    /// How many newlines come before that.
    pub lines: u64,
    pub open_line: bool,
    pub is_done: bool,
}

impl FilePosition {
    pub(super) fn start_of(file: &Seen) -> Self {
        Self {
            path: file.path.clone(),
            id: file.id,
            offset: 0,
            head: Blob::new(),
            tail_hash: xxh3_64(&[]),
            open_line: false,
            len: file.len,
            modified_ns: file.modified_ns,
            rotated: false,
            gone_ns: None,
            layout: Arc::default(),
            unpacked: None,
        }
    }

    /// Whether what has been read is a JSON array without its end.
    pub(super) fn leaves_array_open(&self) -> Result<bool> {
        let first =
            self.head.get(self.layout.start as usize..).and_then(|it| it.trim_ascii().first());
        let tail =
            || Bytes::open(&self.path)?.read(self.offset.saturating_sub(SAMPLE_BYTES), self.offset);
        Ok(self.layout.framing == Framing::Json
            && first == Some(&b'[')
            && !tail()?.trim_ascii().ends_with(b"]"))
    }

    /// Whether a file of `len` bytes has input left.
    pub(super) fn is_short_of(&self, len: u64) -> bool {
        len > self.offset || self.unpacked.is_some_and(|it| !it.is_done)
    }

    pub(super) fn move_to(&mut self, offset: u64, file: &Seen, bytes: &Bytes) -> Result<()> {
        let tail = bytes.read(offset.saturating_sub(SAMPLE_BYTES), offset)?;
        self.head = bytes.read(0, offset.min(SAMPLE_BYTES))?.into();
        (self.offset, self.tail_hash) = (offset, xxh3_64(&tail));
        self.open_line = self.layout.framing != Framing::Json
            && self.unpacked.is_none()
            && tail.last().is_some_and(|&byte| byte != b'\n');
        (self.len, self.modified_ns) = (file.len, file.modified_ns);
        Ok(())
    }

    /// Whether `file` holds what has been read, as far as the two samples tell.
    pub(super) fn continues_in(&self, file: &Seen) -> Result<bool> {
        if (file.id, file.len, file.modified_ns) == (self.id, self.len, self.modified_ns) {
            return Ok(true);
        }
        Ok(file.len >= self.offset && self.is_in(&Bytes::open(&file.path)?)?)
    }

    pub(super) fn is_in(&self, bytes: &Bytes) -> Result<bool> {
        let tail = bytes.read(self.offset.saturating_sub(SAMPLE_BYTES), self.offset)?;
        Ok(xxh3_64(&tail) == self.tail_hash && bytes.read(0, self.head.len() as u64)? == *self.head)
    }

    /// Whether `file` begins as this one did, for as many bytes as both can show, and at least one.
    pub(super) fn begins_like(&self, file: &Seen) -> Result<bool> {
        let shared = file.len.min(self.head.len() as u64);
        Ok(shared > 0 && Bytes::open(&file.path)?.read(0, shared)? == self.head[..shared as usize])
    }
}

/// An open file. Finding it gone or shorter than it was listed fails the batch, not the job.
pub(super) struct Bytes<'a> {
    file: File,
    path: &'a Path,
}

pub(super) fn changed(path: &Path) -> Error {
    Error::stale_input(format!(
        "{}: the file changed while it was being read; if this goes on, put it back as it was",
        show(path)
    ))
}

fn failure(path: &Path, error: &io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::UnexpectedEof => changed(path),
        _ => Error::io("read", path, error),
    }
}

impl<'a> Bytes<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        Ok(Self { file: File::open(path).map_err(|error| failure(path, &error))?, path })
    }

    pub fn read(&self, from: u64, to: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (to - from) as usize];
        self.file.read_exact_at(&mut bytes, from).map_err(|error| failure(self.path, &error))?;
        Ok(bytes)
    }

    /// As `read`, without first clearing the memory.
    pub fn into_bytes(mut self, from: u64, to: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity((to - from) as usize);
        let sought = self.file.seek(SeekFrom::Start(from));
        match sought.and_then(|_| self.file.take(to - from).read_to_end(&mut bytes)) {
            Ok(count) if count as u64 == to - from => Ok(bytes),
            read => Err(failure(self.path, &read.err().unwrap_or(ErrorKind::UnexpectedEof.into()))),
        }
    }

    pub fn into_file(self) -> File {
        self.file
    }

    /// The number, from 1, of the line that `offset` is in.
    pub fn line_at(&self, offset: u64) -> Result<u64> {
        self.line_from((0, 1), offset)
    }

    /// As `line_at`, counting on from an earlier offset and its line.
    pub fn line_from(&self, (start, mut line): (u64, u64), offset: u64) -> Result<u64> {
        const BLOCK: u64 = 1 << 20;
        for from in (start..offset).step_by(BLOCK as usize) {
            let block = self.read(from, offset.min(from + BLOCK))?;
            line += memchr::memchr_iter(b'\n', &block).count() as u64;
        }
        Ok(line)
    }
}
