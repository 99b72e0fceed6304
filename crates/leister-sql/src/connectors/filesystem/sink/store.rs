//! What the sink needs of the folder or the bucket that it writes to.

use leister::Result;
use std::io::Write;
use std::path::PathBuf;

/// What writes the content of a file.
pub(in super::super) type Fill<'a> = &'a dyn Fn(&mut (dyn Write + Send)) -> Result<()>;

/// The folder of a table. Names are relative to it, and every change is durable.
pub(in super::super) trait Store: Send + Sync + 'static {
    /// Its path or URL, with no `/` at the end.
    fn location(&self) -> String;

    /// Its path, if it is on the local disk.
    fn folder(&self) -> Option<PathBuf> {
        None
    }

    /// Gives `visit` the names of the files and folders at the top that start with `prefix`.
    fn list(&self, prefix: &str, visit: &mut dyn FnMut(&str) -> Result<()>) -> Result<()>;

    fn exists(&self, name: &str) -> Result<bool>;

    fn get(&self, name: &str) -> Result<Option<Vec<u8>>>;

    /// Writes a file in one step, in the place of any that has its name.
    fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()>;

    /// Removes those of the files that exist.
    fn remove(&self, names: &[String]) -> Result<()>;

    /// Whether it can [rename](Self::rename).
    fn can_rename(&self) -> bool {
        false
    }

    /// Writes a file of any size. If the store cannot rename, the file appears in one step, and one
    /// that has the name already stays.
    fn write(&self, name: &str, fill: Fill) -> Result<()>;

    /// Renames the file `from` at the top, if it exists.
    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let _ = (from, to);
        Ok(())
    }
}
