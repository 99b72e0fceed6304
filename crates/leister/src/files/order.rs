//! The order in which files were written, for an input whose files are read one after another.

use super::matches::Match;
use super::names::{is_surely_rotated_name, rotated_logs};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// Sorts files by their paths, in which numbers count by their value. The rotations of a log come
/// just before that log, the oldest first.
pub(super) fn sort_as_written(files: &mut [Match]) {
    let paths = HashSet::<PathBuf>::from_iter(files.iter().map(|found| found.file.path.clone()));
    files.sort_by_cached_key(|Match { file, .. }| {
        let is_its_log =
            |log: &PathBuf| paths.contains(log) && is_surely_rotated_name(log, &file.path);
        match rotated_logs(&file.path).into_iter().find(is_its_log) {
            Some(log) => (natural_key(&log), file.modified_ns),
            None => (natural_key(&file.path), u64::MAX),
        }
    });
}

/// The key by which a [sequential](super::Input::sequential) input sorts a path, in which 9 comes
/// before 10: its runs of other bytes, and of digits, each with its length without leading zeros.
pub fn natural_key(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let runs = bytes.chunk_by(|first, second| first.is_ascii_digit() == second.is_ascii_digit());
    let key = |run: &[u8]| {
        let zeros = run.iter().take_while(|&&byte| byte == b'0').count();
        let digits = if run[0].is_ascii_digit() { run.len() - zeros } else { 0 };
        (digits, run[zeros..].to_vec())
    };
    runs.map(key).collect()
}
