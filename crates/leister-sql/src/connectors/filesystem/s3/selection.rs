//! Which keys of a bucket are a table's input.

use super::super::partitions::FolderFilter;
use super::place::Place;
use glob::Pattern;
use leister::spout::SpoutContext;
use leister::{Error, Result};
use std::path::Path;

/// The keys that an object's key, a folder or a glob stands for.
pub(super) struct Selection {
    pub place: Place,
    /// The folder that has all the keys: empty, or with a `/` at its end.
    pub folder: String,
    /// The parts of the glob below that folder.
    glob: Vec<Pattern>,
    filter: Option<FolderFilter>,
}

/// Whether a key is part of the input.
pub(super) enum Verdict<'a> {
    Read,
    /// It is left out, and so is all else in this folder, if there is one.
    Skip(Option<&'a str>),
    /// The same, but only because the job's queries want no row of that folder.
    Prune(&'a str),
}

/// Whether `names` start with a match of `glob`.
fn matches(glob: &[Pattern], names: &[&str]) -> bool {
    match (glob, names) {
        ([], _) => true,
        ([any, rest @ ..], [_, below @ ..]) if any.as_str() == "**" => {
            matches(rest, names) || matches(glob, below)
        }
        ([part, rest @ ..], [name, below @ ..]) => part.matches(name) && matches(rest, below),
        (_, []) => false,
    }
}

/// The folders in S3 that the job writes, as URLs that end in `/`.
pub(super) fn own_folders(context: &SpoutContext) -> Vec<String> {
    let folder =
        |url: &String| format!("{}/", url.rsplit_once(" (").map_or(&**url, |(url, _)| url));
    context.own_urls().iter().map(folder).collect()
}

impl Selection {
    pub fn new(place: Place, filter: Option<FolderFilter>) -> Result<Self> {
        let names = Vec::from_iter(place.key.split_terminator('/'));
        let fixed = names.iter().take_while(|name| !name.contains(['*', '?', '['])).count();
        let glob = names[fixed..].iter().map(|part| {
            Pattern::new(part)
                .map_err(|error| Error::usage(format!("not a valid glob: {}", error.msg)))
        });
        let glob = glob.collect::<Result<_>>().map_err(|error| error.at(place.url()))?;
        let folder = names[..fixed].iter().map(|name| format!("{name}/")).collect();
        Ok(Self { place, folder, glob, filter })
    }

    /// The key, if it may be that of one object.
    pub fn single_key(&self) -> Option<&str> {
        Some(&*self.place.key).filter(|key| self.glob.is_empty() && !key.is_empty())
    }

    /// Whether a name is one that writers keep for their own use, as `_SUCCESS` is.
    fn is_hidden(&self, name: &str, is_folder: bool) -> bool {
        let Some(mark) = name.chars().next().filter(|&c| c == '.' || c == '_') else {
            return false;
        };
        let is_partition = mark == '_' && is_folder && name.contains('=');
        let spells_out = |part: &Pattern| part.as_str().starts_with(mark) && part.matches(name);
        !is_partition && !self.glob.iter().any(spells_out)
    }

    /// Judges a key that the listing of the folder has given. Only if it `prunes` does it ask the filter.
    pub fn judge<'a>(&self, key: &'a str, own_folders: &[String], prunes: bool) -> Verdict<'a> {
        let Some(below) = key.strip_prefix(&self.folder) else {
            return if Some(key) == self.single_key() {
                Verdict::Read
            } else {
                Verdict::Skip(None)
            };
        };
        let names = Vec::from_iter(below.split('/'));
        let mut end = self.folder.len();
        for name in &names[..names.len() - 1] {
            end += name.len() + 1;
            let url = self.place.url_of(&key[..end]);
            if self.is_hidden(name, true) || own_folders.contains(&url) {
                return Verdict::Skip(Some(&key[..end]));
            }
            if prunes && self.filter.as_ref().is_some_and(|is_wanted| !is_wanted(Path::new(&url))) {
                return Verdict::Prune(&key[..end]);
            }
        }
        let is_hidden = self.is_hidden(names[names.len() - 1], false);
        if !is_hidden && matches(&self.glob, &names) { Verdict::Read } else { Verdict::Skip(None) }
    }
}
