//! One pass over a table's objects, a page at a time.

use super::selection::{Selection, Verdict, own_folders};
use leister::Result;
use leister::s3::Object;
use leister::spout::SpoutContext;

pub(super) struct Listing {
    next: Next,
    own_folders: Vec<String>,
    prunes: bool,
    /// Whether a folder has been left out for the job's filter.
    pub has_pruned: bool,
    /// Whether there was any object at all, even one that is no input.
    pub has_objects: bool,
}

/// The next request.
enum Next {
    Start,
    Page(String),
    /// The keys after all those in this folder.
    After(String),
    Done,
}

impl Listing {
    /// If it `prunes`, it leaves out the folders that the job's filter does not want.
    pub fn new(context: &SpoutContext, prunes: bool) -> Self {
        let own_folders = own_folders(context);
        Self { next: Next::Start, own_folders, prunes, has_pruned: false, has_objects: false }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.next, Next::Done)
    }

    /// The input's objects in the next page. Empty ones are left out.
    pub fn next_page(&mut self, selection: &Selection) -> Result<Vec<Object>> {
        let (client, folder) = (selection.place.client()?, &selection.folder);
        let page = match &self.next {
            Next::Start => client.list(folder, true, None)?,
            Next::Page(token) => client.list(folder, true, Some(token.clone()))?,
            Next::After(skipped) => {
                client.list_after(folder, &format!("{skipped}{}", char::MAX))?
            }
            Next::Done => return Ok(Vec::new()),
        };
        let mut objects = page.objects;
        if objects.is_empty()
            && matches!(self.next, Next::Start)
            && let Some(key) = selection.single_key()
        {
            objects.extend(client.head(key)?);
        }
        self.has_objects |= !objects.is_empty();
        let mut skipped = None;
        objects.retain(|object| {
            if skipped.as_ref().is_some_and(|folder| object.key.starts_with(folder)) {
                return false;
            }
            let verdict = selection.judge(&object.key, &self.own_folders, self.prunes);
            self.has_pruned |= matches!(verdict, Verdict::Prune(_));
            skipped = match verdict {
                Verdict::Skip(Some(folder)) | Verdict::Prune(folder) => Some(folder.to_owned()),
                Verdict::Read | Verdict::Skip(None) => None,
            };
            matches!(verdict, Verdict::Read) && object.bytes > 0
        });
        self.next = match (page.next, skipped) {
            (None, _) => Next::Done,
            (Some(_), Some(folder)) if !matches!(&self.next, Next::After(last) if *last == folder) => {
                Next::After(folder)
            }
            (Some(token), _) => Next::Page(token),
        };
        Ok(objects)
    }
}
