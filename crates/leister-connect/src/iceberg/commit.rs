//! Committing a snapshot: writing its manifests, merging small ones, and telling the catalog.

use super::listing::ManifestCache;
use super::manifest::{self, Content, DataFile, Entry, Status};
use super::manifest_list::{self, Manifest};
use super::parallel::in_parallel;
use super::table::Table;
use leister::Result;
use serde_json::json;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use uuid::Uuid;

/// Iceberg's defaults for `commit.manifest.target-size-bytes` and `min-count-to-merge`.
const MANIFEST_BYTES: u64 = 8 << 20;
const MIN_COUNT_TO_MERGE: u64 = 100;

/// A new snapshot of the main branch.
pub struct Commit<'a> {
    /// Its id.
    pub snapshot_id: i64,
    /// The data files and delete files that it adds.
    pub added: &'a [Arc<DataFile>],
    /// The files that it removes, which must be in the current snapshot.
    pub removed: &'a [Arc<DataFile>],
    /// What to note in its summary.
    pub summary: BTreeMap<String, String>,
    /// The table's properties to set with it.
    pub properties: BTreeMap<String, String>,
}

/// What came of a commit. After an error, it is not known.
pub enum Outcome {
    /// The table has the snapshot.
    Committed,
    /// The catalog says that another commit came first. These manifests were written in vain.
    Conflict(Vec<String>),
}

/// What the files of one manifest have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    has_deletes: bool,
    spec_id: i32,
}

impl Table {
    /// The sequence number that the next snapshot gets.
    pub fn next_sequence_number(&self) -> i64 {
        self.metadata.last_sequence_number + 1
    }

    /// Commits a snapshot, unless the table has got another one since it was loaded.
    pub fn commit(&self, commit: &Commit, cache: &mut ManifestCache) -> Result<Outcome> {
        let parent = self.metadata.current_snapshot();
        let parent_id = parent.map(|parent| parent.snapshot_id);
        let mut manifests = parent.map_or(Ok(Vec::new()), |parent| self.manifests(parent))?;
        manifests.retain(|manifest| !matches!(manifest.files, Some([0, 0, _])));
        if !commit.removed.is_empty() {
            cache.fill(self, &manifests)?;
        }
        let (new, kept) = self.write_manifests(commit, manifests, cache)?;
        let mut written = Vec::from_iter(new.iter().map(|manifest| manifest.path.clone()));
        let sequence_number = self.next_sequence_number();
        let notes = [
            ("snapshot-id", commit.snapshot_id.to_string()),
            ("parent-snapshot-id", json!(parent_id).to_string()),
            ("sequence-number", sequence_number.to_string()),
            ("format-version", "2".into()),
        ];
        let list_url = format!(
            "{}/snap-{}-1-{}.avro",
            self.folder("metadata"),
            commit.snapshot_id,
            Uuid::new_v4()
        );
        self.storage.put(&list_url, manifest_list::write(&[new, kept].concat(), &notes)?)?;
        let mut snapshot = json!({
            "snapshot-id": commit.snapshot_id,
            "sequence-number": sequence_number,
            "timestamp-ms": jiff::Timestamp::now().as_millisecond().max(self.metadata.last_updated_ms),
            "manifest-list": list_url,
            "summary": self.summary(commit),
            "schema-id": self.metadata.schema()?.schema_id,
        });
        if let Some(id) = parent_id {
            snapshot["parent-snapshot-id"] = id.into();
        }
        let requirements = json!([
            {"type": "assert-table-uuid", "uuid": self.metadata.table_uuid},
            {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": parent_id},
        ]);
        let mut main = self.metadata.main_retention();
        main.extend([
            ("action".to_owned(), json!("set-snapshot-ref")),
            ("ref-name".to_owned(), json!("main")),
            ("type".to_owned(), json!("branch")),
            ("snapshot-id".to_owned(), json!(commit.snapshot_id)),
        ]);
        let updates = json!([
            {"action": "add-snapshot", "snapshot": snapshot},
            main,
            {"action": "set-properties", "updates": commit.properties},
        ]);
        if self.catalog.commit(&self.name, requirements, updates)? {
            return Ok(Outcome::Committed);
        }
        written.push(list_url);
        Ok(Outcome::Conflict(written))
    }

    /// Writes the manifests that the snapshot needs. Returns those, and the old ones that it keeps.
    fn write_manifests(
        &self,
        commit: &Commit,
        old: Vec<Manifest>,
        cache: &ManifestCache,
    ) -> Result<(Vec<Manifest>, Vec<Manifest>)> {
        let sequence_number = self.next_sequence_number();
        let mut added = BTreeMap::<Kind, Vec<Entry>>::new();
        for file in commit.added {
            let kind = Kind { has_deletes: file.content != Content::Data, spec_id: file.spec_id };
            added.entry(kind).or_default().push(Entry {
                status: Status::Added,
                snapshot_id: commit.snapshot_id,
                sequence_number,
                file_sequence_number: Some(sequence_number),
                file: file.clone(),
            });
        }
        let added = Vec::from_iter(added);
        let mut new =
            in_parallel(&added, |(kind, entries)| self.write_manifest(*kind, entries, commit))?;

        let removed: HashSet<&String> = commit.removed.iter().map(|file| &file.path).collect();
        let is_removed =
            |entry: &Entry| entry.status != Status::Deleted && removed.contains(&entry.file.path);
        let mut kept = Vec::new();
        for (kind, bin) in self.bins(old) {
            if let [only] = &bin[..]
                && only.files.is_some()
                && !cache.get(only).is_some_and(|entries| entries.iter().any(is_removed))
            {
                kept.extend(bin);
                continue;
            }
            let read = |old: &Manifest| {
                cache.get(old).map_or_else(|| self.entries(old), |all| Ok(all.to_vec()))
            };
            let mut entries = in_parallel(&bin, read)?.concat();
            entries.retain(|entry| entry.status != Status::Deleted);
            for entry in &mut entries {
                if is_removed(entry) {
                    (entry.status, entry.snapshot_id) = (Status::Deleted, commit.snapshot_id);
                } else {
                    entry.status = Status::Existing;
                }
            }
            new.push(self.write_manifest(kind, &entries, commit)?);
        }
        Ok((new, kept))
    }

    /// Sorts manifests into bins, each of which becomes one. A manifest is alone in its bin, unless
    /// it is small and there are too many of its kind.
    fn bins(&self, manifests: Vec<Manifest>) -> Vec<(Kind, Vec<Manifest>)> {
        let table = &self.metadata;
        let target = table.number("commit.manifest.target-size-bytes").unwrap_or(MANIFEST_BYTES);
        let most = table.number("commit.manifest.min-count-to-merge").unwrap_or(MIN_COUNT_TO_MERGE);
        let merges = table.properties.get("commit.manifest-merge.enabled");
        let merges = merges.is_none_or(|flag| !flag.eq_ignore_ascii_case("false"));
        let mut small = BTreeMap::<Kind, Vec<Manifest>>::new();
        let mut bins = Vec::new();
        for manifest in manifests {
            let kind = Kind { has_deletes: manifest.has_deletes, spec_id: manifest.spec_id };
            if merges && manifest.bytes < target / 2 {
                small.entry(kind).or_default().push(manifest);
            } else {
                bins.push((kind, vec![manifest]));
            }
        }
        for (kind, manifests) in small {
            let capacity = if manifests.len() as u64 >= most { target } else { 0 };
            let mut room = 0;
            for manifest in manifests {
                let bytes = manifest.bytes;
                match bins.last_mut().filter(|_| bytes < room) {
                    Some((_, bin)) => bin.push(manifest),
                    None => {
                        bins.push((kind, vec![manifest]));
                        room = capacity;
                    }
                }
                room = room.saturating_sub(bytes);
            }
        }
        bins
    }

    fn write_manifest(&self, kind: Kind, entries: &[Entry], commit: &Commit) -> Result<Manifest> {
        let mut manifest = Manifest {
            path: format!("{}/{}-m0.avro", self.folder("metadata"), Uuid::new_v4()),
            spec_id: kind.spec_id,
            has_deletes: kind.has_deletes,
            sequence_number: self.next_sequence_number(),
            added_snapshot_id: commit.snapshot_id,
            ..Manifest::default()
        };
        let file = manifest::write(entries, &mut manifest, &self.metadata)?;
        self.storage.put(&manifest.path, file)?;
        Ok(manifest)
    }

    /// The snapshot's operation and counts, by the names that other engines go by.
    fn summary(&self, commit: &Commit) -> BTreeMap<String, String> {
        type Count = fn(&DataFile) -> u64;
        fn rows_of(file: &DataFile, content: Content) -> u64 {
            if file.content == content { file.rows } else { 0 }
        }
        let counts: [(&str, &str, Count); 6] = [
            ("data-files", "deleted", |file| (file.content == Content::Data).into()),
            ("records", "deleted", |file| rows_of(file, Content::Data)),
            ("delete-files", "removed", |file| (file.content != Content::Data).into()),
            ("position-deletes", "removed", |file| rows_of(file, Content::PositionDeletes)),
            ("equality-deletes", "removed", |file| rows_of(file, Content::EqualityDeletes)),
            ("files-size", "removed", |file| file.bytes),
        ];
        let mut summary = commit.summary.clone();
        for (name, removal, count) in counts {
            let [added, removed] = [commit.added, commit.removed]
                .map(|files| files.iter().map(|file| count(file)).sum::<u64>());
            let total = format!("total-{name}");
            let before = self
                .metadata
                .current_snapshot()
                .map_or(Some(0), |parent| parent.summary.get(&total)?.parse::<u64>().ok());
            let after = before.and_then(|before| before.checked_add(added)?.checked_sub(removed));
            let changes =
                [(format!("added-{name}"), added), (format!("{removal}-{name}"), removed)];
            let changes = changes.into_iter().filter(|(_, count)| *count > 0);
            let figures = changes.chain(after.map(|after| (total, after)));
            summary.extend(figures.map(|(name, count)| (name, count.to_string())));
        }
        let data_files = commit.added.iter().filter(|file| file.content == Content::Data).count();
        let operation = match data_files {
            _ if data_files == commit.added.len() && commit.removed.is_empty() => "append",
            0 => "delete",
            _ => "overwrite",
        };
        summary.insert("operation".into(), operation.into());
        summary
    }
}
