//! Giving a file's fields the names that a table now has for their ids.

use super::file_schema::{FileField, FileType};
use leister::{Error, Result};

/// How a column, or a part of one, is found in the files of a table format.
#[derive(Clone, Debug)]
pub struct FieldId {
    /// Its id in the files.
    pub id: i32,
    /// The name by which it is wanted.
    pub name: String,
    /// Its names in files that have no ids.
    pub aliases: Vec<String>,
    /// The wanted fields of a row, the item of an array, or the key and the value of a map.
    pub parts: Vec<FieldId>,
}

/// Renames the fields that are `wanted`. The others get names that no table has.
pub(super) fn rename(fields: &mut [FileField], wanted: &[FieldId]) -> Result<()> {
    let mut taken = Vec::new();
    for (at, field) in fields.iter_mut().enumerate() {
        let mut matches = wanted.iter().filter(|wanted| match field.id {
            Some(id) => id == wanted.id,
            None => wanted.aliases.contains(&field.name),
        });
        let Some(found) = matches.next() else {
            field.name = format!("\0{at}");
            continue;
        };
        if matches.next().is_some() || taken.contains(&found.id) {
            return Err(Error::input(format!(
                "it is not clear which of the table's columns its {:?} is; correct the table's \
                 mapping of names to ids",
                field.name
            ))
            .fatal());
        }
        taken.push(found.id);
        field.name.clone_from(&found.name);
        rename_parts(&mut field.ty, &found.parts)?;
    }
    Ok(())
}

fn rename_parts(ty: &mut FileType, parts: &[FieldId]) -> Result<()> {
    match (ty, parts) {
        (FileType::Row(fields), _) => rename(fields, parts),
        (FileType::Array(item), [wanted]) => rename_parts(item, &wanted.parts),
        (FileType::Map { key, value }, [wanted_key, wanted_value]) => {
            rename_parts(key, &wanted_key.parts)?;
            rename_parts(value, &wanted_value.parts)
        }
        _ => Ok(()),
    }
}
