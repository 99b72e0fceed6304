//! Listing the files of a snapshot, and finding the deletes that apply to each.

use super::manifest::{Content, DataFile, Entry, FILE_PATH_ID, Metrics, Status};
use super::manifest_list::Manifest;
use super::metadata::Snapshot;
use super::parallel::in_parallel;
use super::partition::Partition;
use super::table::Table;
use leister::Result;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// The manifests of the snapshot that was listed last, most of which the next one has too.
#[derive(Default)]
pub struct ManifestCache {
    by_path: HashMap<String, Vec<Entry>>,
    drops_metrics: bool,
}

impl ManifestCache {
    /// A cache for readers alone. It leaves out the figures of data files, which are most of a
    /// manifest.
    pub fn without_metrics() -> Self {
        Self { drops_metrics: true, ..Self::default() }
    }

    /// Makes it hold these manifests, and no others.
    pub(super) fn fill(&mut self, table: &Table, manifests: &[Manifest]) -> Result<()> {
        let wanted: HashSet<&String> = manifests.iter().map(|manifest| &manifest.path).collect();
        self.by_path.retain(|path, _| wanted.contains(path));
        let new =
            Vec::from_iter(manifests.iter().filter(|new| !self.by_path.contains_key(&new.path)));
        let read = in_parallel(&new, |manifest| {
            let mut entries = table.entries(manifest)?;
            for entry in entries.iter_mut().filter(|_| self.drops_metrics && !manifest.has_deletes)
            {
                Arc::make_mut(&mut entry.file).metrics = Metrics::default();
            }
            Ok((manifest.path.clone(), entries))
        })?;
        self.by_path.extend(read);
        Ok(())
    }

    /// The entries of a manifest, if it holds that.
    pub(super) fn get(&self, manifest: &Manifest) -> Option<&[Entry]> {
        self.by_path.get(&manifest.path).map(Vec::as_slice)
    }
}

/// Some data files of a table, with their delete files.
#[derive(Default)]
pub struct Listing {
    /// The data files, the oldest first. The order is the same each time.
    pub data: Vec<Entry>,
    /// The position deletes that are for one data file, by its path.
    by_target: HashMap<String, Vec<Entry>>,
    /// The other deletes, by their spec and partition.
    by_partition: HashMap<(i32, Partition), Vec<Entry>>,
    /// The equality deletes that hold in every partition.
    global: Vec<Entry>,
}

impl Listing {
    /// All the files of a snapshot.
    pub fn whole(table: &Table, snapshot: &Snapshot, cache: &mut ManifestCache) -> Result<Self> {
        let manifests = table.manifests(snapshot)?;
        cache.fill(table, &manifests)?;
        let entries = manifests.iter().filter_map(|manifest| cache.get(manifest)).flatten();
        Ok(Self::of(entries.filter(|entry| entry.status != Status::Deleted).cloned()))
    }

    /// The files of the rows that a snapshot has added. It is `None` if the snapshot has also
    /// deleted or changed rows.
    pub fn appended(table: &Table, snapshot: &Snapshot) -> Result<Option<Self>> {
        // A compaction moves rows to other files, and changes none.
        if snapshot.summary.get("operation").is_some_and(|name| name == "replace") {
            return Ok(Some(Self::default()));
        }
        let mut manifests = table.manifests(snapshot)?;
        manifests.retain(|manifest| {
            manifest.added_snapshot_id == snapshot.snapshot_id
                && manifest.files.is_none_or(|[_, added, deleted]| added > 0 || deleted > 0)
        });
        let mut changed = in_parallel(&manifests, |manifest| table.entries(manifest))?.concat();
        changed.retain(|entry| {
            entry.status != Status::Existing && entry.snapshot_id == snapshot.snapshot_id
        });
        let appends =
            |entry: &Entry| entry.status == Status::Added && entry.file.content == Content::Data;
        let says_so = match snapshot.summary.get("operation").map(String::as_str) {
            // A writer need not list the files that it has removed.
            Some("overwrite" | "delete") => {
                snapshot.summary.get("deleted-data-files").is_none_or(|count| count == "0")
            }
            _ => true,
        };
        Ok((says_so && changed.iter().all(appends)).then(|| Self::of(changed.into_iter())))
    }

    fn of(entries: impl Iterator<Item = Entry>) -> Self {
        let mut this = Self::default();
        for entry in entries {
            let file = &entry.file;
            let list = match (file.content, file.target()) {
                (Content::Data, _) => &mut this.data,
                (_, Some(target)) => this.by_target.entry(target.to_owned()).or_default(),
                (Content::EqualityDeletes, _) if file.partition.is_empty() => &mut this.global,
                _ => this.by_partition.entry((file.spec_id, file.partition.clone())).or_default(),
            };
            list.push(entry);
        }
        this.data.sort_by(|a, b| {
            (a.sequence_number, &a.file.path).cmp(&(b.sequence_number, &b.file.path))
        });
        this
    }

    /// The delete files that may delete rows of a data file.
    pub fn deletes_of(&self, data: &Entry) -> Vec<Arc<DataFile>> {
        let file = &data.file;
        let in_partition = self.by_partition.get(&(file.spec_id, file.partition.clone()));
        let all = self.by_target.get(&file.path).into_iter().chain(in_partition).flatten();
        let applying = all.chain(&self.global).filter(|delete| match delete.file.content {
            Content::EqualityDeletes => delete.sequence_number > data.sequence_number,
            _ => {
                let bounds = delete.file.metrics.bounds(FILE_PATH_ID);
                delete.sequence_number >= data.sequence_number
                    && bounds.is_none_or(|(low, high)| (low..=high).contains(&file.path.as_bytes()))
            }
        });
        applying.map(|delete| delete.file.clone()).collect()
    }

    /// The position deletes whose one data file is no longer in the table.
    pub fn dangling_deletes(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        let live: HashSet<&String> = self.data.iter().map(|entry| &entry.file.path).collect();
        let dangling = self.by_target.iter().filter(move |(target, _)| !live.contains(target));
        dangling.flat_map(|(_, deletes)| deletes).map(|delete| &delete.file)
    }
}
