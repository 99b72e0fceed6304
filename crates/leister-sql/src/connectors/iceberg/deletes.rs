//! Finding the rows of a data file that its delete files have deleted.

use super::data_file::{OpenFile, as_stored};
use super::row_set::RowSet;
use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use leister::{Error, Result};
use leister_connect::iceberg::{
    Content, DataFile, FILE_PATH_ID, Field, POSITION_ID, Table, Type, in_parallel,
};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

/// How many keys of equality deletes are kept for the next data file. Each takes 16 bytes.
const MAX_CACHED_KEYS: usize = 4 << 20;

/// The columns of a file of position deletes.
pub(super) fn position_fields() -> [Field; 2] {
    [(FILE_PATH_ID, "file_path", Type::String), (POSITION_ID, "pos", Type::Long)]
        .map(|(id, name, ty)| Field { id, name: name.into(), required: true, ty })
}

/// Adds to `deleted` the rows of `data` that the position deletes among `deletes` name.
pub(super) fn apply_positions(
    table: &Table,
    data: &DataFile,
    deletes: &[Arc<DataFile>],
    deleted: &mut RowSet,
) -> Result<()> {
    let wanted = as_stored(&table.metadata, &position_fields());
    let deleted = Mutex::new(deleted);
    let deletes = deletes.iter().filter(|file| file.content == Content::PositionDeletes);
    in_parallel(&Vec::from_iter(deletes), |file| {
        let all = 0..file.rows;
        OpenFile::open(table, file, &wanted)?.read_stored(&[all], |rows| {
            let paths = rows.column(0).as_string::<i32>();
            let mut deleted = deleted.lock().unwrap_or_else(PoisonError::into_inner);
            for pair in paths.iter().zip(rows.column(1).as_primitive::<Int64Type>()) {
                let (Some(path), Some(row)) = pair else {
                    return Err(Error::input(
                        "a delete lacks its file or its row; restore the file",
                    )
                    .fatal());
                };
                if path == data.path && (0..data.rows as i64).contains(&row) {
                    deleted.insert(row as u64);
                }
            }
            Ok(())
        })
    })
    .map(drop)
}

/// The hashes of the keys in the files of equality deletes that were read last. Each has its path,
/// and the schema whose types it was read with.
#[derive(Default)]
pub(super) struct EqualityDeletes(Mutex<HashMap<(String, i32), Hashes>>);

type Hashes = Arc<Vec<u128>>;

impl EqualityDeletes {
    /// Adds to `deleted` the rows of `data` that the equality deletes among `deletes` match.
    pub fn apply(
        &self,
        table: &Table,
        data: &DataFile,
        deletes: &[Arc<DataFile>],
        deleted: &mut RowSet,
    ) -> Result<()> {
        let mut by_columns = BTreeMap::<&[i32], Vec<&DataFile>>::new();
        for file in deletes.iter().filter(|file| file.content == Content::EqualityDeletes) {
            by_columns.entry(&file.equality_ids).or_default().push(file);
        }
        for (ids, files) in by_columns {
            let fields =
                ids.iter().map(|&id| column(table, id).map_err(|error| error.at(&files[0].path)));
            let wanted = as_stored(&table.metadata, &fields.collect::<Result<Vec<_>>>()?);
            let mut rows = OpenFile::open(table, data, &wanted)?.key_entries()?;
            rows.sort_unstable();
            let deleted = Mutex::new(&mut *deleted);
            in_parallel(&files, |file| {
                let hashes = self
                    .hashes((file.path.clone(), table.metadata.schema()?.schema_id), || {
                        OpenFile::open(table, file, &wanted)
                    })?;
                let mut deleted = deleted.lock().unwrap_or_else(PoisonError::into_inner);
                for &hash in hashes.iter() {
                    let from = &rows[rows.partition_point(|row| row.hash() < hash)..];
                    let matches = from.iter().take_while(|row| row.hash() == hash);
                    matches.for_each(|row| deleted.insert(row.row()));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn hashes(&self, name: (String, i32), open: impl Fn() -> Result<OpenFile>) -> Result<Hashes> {
        let cache = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(hashes) = cache().get(&name) {
            return Ok(hashes.clone());
        }
        let hashes = Arc::new(Vec::from_iter(open()?.key_entries()?.iter().map(|key| key.hash())));
        let mut cache = cache();
        if cache.values().map(|kept| kept.len()).sum::<usize>() + hashes.len() > MAX_CACHED_KEYS {
            cache.clear();
        }
        cache.insert(name, hashes.clone());
        Ok(hashes)
    }

    pub fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

/// The column with this id, even if it has been dropped. It is named by its id, since a later
/// column may have its name.
fn column(table: &Table, id: i32) -> Result<Field> {
    let mut columns = table.metadata.schemas.iter().flat_map(|schema| &schema.fields);
    if !columns.any(|column| column.id == id) {
        return Err(Error::usage(
            "it deletes by a field of a struct, which is not supported; compact the table",
        ));
    }
    Ok(Field { name: id.to_string(), ..table.metadata.field(id)?.clone() })
}
