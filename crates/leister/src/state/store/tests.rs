use super::{Backend, Mark, Store, open};
use crate::changelog::cursor::Row;
use crate::changelog::run::Run;
use std::path::Path;
use std::sync::Arc;

/// Makes its one row hold `txid`.
fn replace(store: &dyn Store, txid: u8) {
    let mut run = Run::default();
    run.push(Row { key: b"\0\0key", value: Some(&[txid]) });
    let mark = Mark { copy_id: 0, history: 0, txid: txid.into() };
    assert!(store.replace(vec![(1, Arc::new(run).range(&[], None))], mark).unwrap());
}

/// How many files there are under `dir`, and how many of those or of removed ones are open.
fn files(dir: &Path) -> (usize, usize) {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let open = descriptors.flat_map(|it| std::fs::read_link(it.path()));
    (walkdir::WalkDir::new(dir).into_iter().count(), open.filter(|it| it.starts_with(dir)).count())
}

#[test]
fn writing_the_store_anew_leaves_nothing_behind_once_its_readers_have_gone() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(Backend::Disk, dir.path(), 1 << 20).unwrap();
    replace(&*store, 0);
    let mut oldest = store.reader().range(1, &[], None).unwrap();
    let at_first = files(dir.path());
    for txid in 1..20 {
        replace(&*store, txid);
        store.compact().unwrap();
    }
    assert_eq!(oldest.row().unwrap().value, Some(&[0][..]));
    oldest.advance().unwrap();
    drop(oldest);
    assert_eq!(store.reader().range(1, &[], None).unwrap().row().unwrap().value, Some(&[19][..]));
    assert!(at_first.1 > 0);
    // fjall's own thread may be between two versions of its records.
    let now = files(dir.path());
    assert!(now.0 <= at_first.0 + 3 && now.1 <= at_first.1 + 3, "{at_first:?}, then {now:?}");
}

#[test]
fn the_last_whole_copy_is_the_store_after_a_crash() {
    let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let folder = |name: &str| dir.path().join("store").join(name);
    let store = open(Backend::Disk, dir.path(), 1 << 20).unwrap();
    [1, 2].into_iter().for_each(|txid| replace(&*store, txid));
    drop(store);
    replace(&*open(Backend::Disk, other.path(), 1 << 20).unwrap(), 1);
    std::fs::rename(other.path().join("store/0"), folder("0")).unwrap();
    ["2", "7.old"].into_iter().for_each(|name| std::fs::create_dir(folder(name)).unwrap());

    let store = open(Backend::Disk, dir.path(), 1 << 20).unwrap();
    assert_eq!(store.mark().unwrap().unwrap().txid, 2);
    assert_eq!(std::fs::read_dir(folder("")).unwrap().count(), 1);
}
