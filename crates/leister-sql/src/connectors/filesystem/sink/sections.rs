//! Output that waits to be published: a series of *sections*, each with the encoded rows of one
//! partition. A section is the length of its folder's name (4 bytes), that name, the length of its
//! rows (8 bytes), and the rows. Numbers are little-endian.

use super::super::scratch;
use leister::{Error, Result};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Appends a section, whose rows `fill` appends.
pub(super) fn append(
    out: &mut Vec<u8>,
    folder: &str,
    fill: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.extend((folder.len() as u32).to_le_bytes());
    out.extend(folder.as_bytes());
    out.extend([0; 8]);
    let start = out.len();
    fill(out)?;
    let length = (out.len() - start) as u64;
    out[start - 8..start].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

/// The folder and the rows of each section.
pub(super) fn parse(mut bytes: &[u8]) -> impl Iterator<Item = Result<(&str, &[u8])>> {
    fn first(bytes: &[u8]) -> Option<(&str, &[u8], &[u8])> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (folder, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let (length, rest) = rest.split_first_chunk()?;
        let (rows, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        let folder = str::from_utf8(folder).ok()?;
        let is_partition = |name: &str| name.contains('=');
        folder.split_terminator('/').all(is_partition).then_some((folder, rows, rest))
    }
    std::iter::from_fn(move || {
        let section = first(Some(std::mem::take(&mut bytes)).filter(|all| !all.is_empty())?);
        let section = section.ok_or_else(|| Error::failed("the waiting output is damaged"));
        Some(section.map(|(folder, rows, rest)| {
            bytes = rest;
            (folder, rows)
        }))
    })
}

/// The rows of each folder in some series of sections, in order.
pub(super) fn by_folder(all: &[Vec<u8>]) -> Result<BTreeMap<&str, Vec<&[u8]>>> {
    let mut folders = foldhash::HashMap::<_, Vec<_>>::default();
    for section in all.iter().flat_map(|bytes| parse(bytes)) {
        let (folder, rows) = section?;
        folders.entry(folder).or_default().push(rows);
    }
    Ok(folders.into_iter().collect())
}

/// Sorts any amount of sections by folder, in one temporary file.
///
/// There, the rows of each section follow their length and the offset of the same folder's rows
/// before them. So memory is needed only for each folder.
pub(super) struct Sorter {
    file: BufWriter<File>,
    bytes: u64,
    folders: BTreeMap<String, Chain>,
}

/// One folder's rows in a [`Sorter`].
#[derive(Clone, Copy, Default)]
pub(super) struct Chain {
    /// The offset of the last section's rows, or 0.
    last: u64,
    pub bytes: u64,
}

impl Sorter {
    pub fn new(scratch_folder: Option<&Path>) -> Result<Self> {
        let file = BufWriter::with_capacity(256 << 10, scratch::file(scratch_folder)?);
        Ok(Self { file, bytes: 0, folders: BTreeMap::new() })
    }

    pub fn add(&mut self, sections: &[u8]) -> Result<()> {
        for section in parse(sections) {
            let (folder, rows) = section?;
            let chain = self.folders.entry(folder.to_owned()).or_default();
            let link = [rows.len() as u64, chain.last].map(u64::to_le_bytes);
            let written = self.file.write_all(link.as_flattened());
            written.and_then(|()| self.file.write_all(rows)).map_err(scratch::failure)?;
            *chain = Chain { last: self.bytes + 16, bytes: chain.bytes + rows.len() as u64 };
            self.bytes = chain.last + rows.len() as u64;
        }
        Ok(())
    }

    /// The file, and the folders in order.
    pub fn finish(self) -> Result<(File, Vec<(String, Chain)>)> {
        let file = self.file.into_inner().map_err(|error| scratch::failure(error.into_error()))?;
        Ok((file, self.folders.into_iter().collect()))
    }
}

impl Chain {
    /// A reader of the rows, from the sorter's `file`.
    pub fn read(self, file: &File) -> Result<impl Read> {
        let mut ranges = Vec::new();
        let mut start = self.last;
        while start > 0 {
            let mut link = [[0; 8]; 2];
            file.read_exact_at(link.as_flattened_mut(), start - 16).map_err(scratch::failure)?;
            let [length, before] = link.map(u64::from_le_bytes);
            ranges.push(start..start + length);
            start = before;
        }
        ranges.retain(|range| !range.is_empty());
        Ok(RangeReader { file, ranges })
    }
}

/// Reads ranges of a file, the last one first.
struct RangeReader<'a> {
    file: &'a File,
    ranges: Vec<Range<u64>>,
}

impl Read for RangeReader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(range) = self.ranges.last_mut() else { return Ok(0) };
        let length = (range.end - range.start).min(out.len() as u64) as usize;
        self.file.read_exact_at(&mut out[..length], range.start)?;
        range.start += length as u64;
        self.ranges.pop_if(|range| range.is_empty());
        Ok(length)
    }
}
