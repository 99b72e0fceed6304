//! Matching a table's columns with a file's by name: which leaves are decoded, and how they are
//! converted.

use super::convert::{Conversion, Member};
use super::file_schema::{FileField, FileSchema, FileType};
use super::scalar;
use crate::data::types::{self, Type};
use crate::error::{TableError, nearest};
use crate::partition_folders;
use crate::table::TableSchema;
use arrow::datatypes::{Field, Fields};
use std::path::Path;

type Result<T> = std::result::Result<T, TableError>;

/// How some columns of a table are read from one file.
#[derive(Default)]
pub(super) struct Projection {
    /// The indexes of the leaves to decode, in rising order.
    pub leaves: Vec<usize>,
    /// Where each column comes from.
    pub members: Vec<Member>,
    /// The columns and fields that the file lacks, such as `address.zip`.
    pub absent: Vec<String>,
    /// The indexes of the other columns that the file lacks, which the names of its folders give.
    pub in_folders: Vec<usize>,
    matching: Matching,
}

/// How closely a file's columns are known to match the table's.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Matching {
    /// A name may be misspelt, and a type may be of another kind.
    #[default]
    Loose,
    /// The names are right.
    Names,
    /// The names are right, and each wanted type is the file's or a wider one. It need not be one
    /// of SQL's.
    Types,
}

impl Projection {
    /// Plans to read `wanted`, which are named as columns of `table` are, from the file at `path`.
    pub fn new(
        file: &FileSchema,
        path: &Path,
        table: &TableSchema,
        wanted: &Fields,
    ) -> Result<Self> {
        let declared = table.fields();
        let names = Names { in_file: &file.columns, declared: &declared, prefix: "" };
        let (in_folders, in_file): (Vec<_>, Vec<_>) = (0..wanted.len()).partition(|&at| {
            let name = wanted[at].name();
            names.matches(name).is_empty() && partition_folders::has_column(path, name)
        });
        let in_file = Fields::from_iter(in_file.into_iter().map(|at| wanted[at].clone()));
        let mut this = Self { in_folders, ..Self::default() };
        this.members = this.plan_members(&names, &in_file)?;
        for &at in &this.in_folders {
            this.members.insert(at, Member::Absent(wanted[at].data_type().clone()));
        }
        this.leaves.sort_unstable();
        for name in &this.absent {
            let is_required =
                table.physical().any(|column| column.name == *name && column.not_null);
            let is_foreign = || declared.iter().all(|field| names.matches(field.name()).is_empty());
            if is_required || is_foreign() {
                let unknown = TableError::unknown("column", name, names.undeclared());
                let reason = if is_required {
                    "the file lacks a column that is NOT NULL"
                } else {
                    "the file has none of the table's columns"
                };
                return Err(TableError::new(format!("{reason}: {unknown}")));
            }
        }
        Ok(this)
    }

    /// Plans to read `wanted` from a file whose fields have been given the table's names.
    pub fn matched(file: &FileSchema, wanted: &Fields, matching: Matching) -> Result<Self> {
        let mut this = Self { matching, ..Self::default() };
        let names = Names { in_file: &file.columns, declared: wanted, prefix: "" };
        this.members = this.plan_members(&names, wanted)?;
        this.leaves.sort_unstable();
        Ok(this)
    }

    /// The columns `wanted` with the types that the file has for them, which hold all its values.
    pub fn fields_in_file(file: &FileSchema, declared: &Fields, wanted: &Fields) -> Fields {
        let names = Names { in_file: &file.columns, declared, prefix: "" };
        let fields = wanted.iter().map(|field| {
            let ty = match names.matches(field.name()).first() {
                Some(&place) => file.columns[place].ty.nearest(field.data_type()),
                None => field.data_type().clone(),
            };
            Field::new(field.name(), ty, true)
        });
        fields.collect()
    }

    fn plan_members(&mut self, names: &Names, wanted: &Fields) -> Result<Vec<Member>> {
        let places = wanted.iter().map(|field| match self.matching {
            Matching::Loose => names.find(field.name()),
            _ => Ok(names.in_file.iter().position(|own| own.name == *field.name())),
        });
        let places = places.collect::<Result<Vec<_>>>()?;
        // Only the file's fields that are used are decoded, and in the file's order.
        let mut decoded = Vec::from_iter(places.iter().flatten().copied());
        decoded.sort_unstable();
        if let Some(pair) = decoded.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(TableError::new(format!(
                "two of the table's names could stand for {}{}; spell one as the file does",
                names.prefix, names.in_file[pair[0]].name
            )));
        }
        let members = wanted.iter().zip(places).map(|(field, place)| {
            let path = format!("{}{}", names.prefix, field.name());
            let Some(place) = place else {
                self.absent.push(path);
                return Ok(Member::Absent(field.data_type().clone()));
            };
            Ok(Member::Present {
                index: decoded.partition_point(|&other| other < place),
                conversion: self.plan(&names.in_file[place].ty, field.data_type(), &path)?,
            })
        });
        members.collect()
    }

    /// Whether a leaf is converted by the rules of a table format, which widens a float bit by bit.
    fn casts(&self, from: &Type, to: &Type) -> bool {
        match self.matching {
            Matching::Loose => false,
            Matching::Names => (from, to) == (&Type::Float32, &Type::Float64),
            Matching::Types => true,
        }
    }

    /// Plans the conversion of the column or field at `path`.
    fn plan(&mut self, from: &FileType, to: &Type, path: &str) -> Result<Conversion> {
        Ok(match (from, to) {
            (FileType::Leaf(leaf), _) if matches!(leaf.ty, Type::Interval(_)) => {
                return Err(TableError::new(format!(
                    "the column {path} is of Parquet's type INTERVAL, which cannot be read; leave \
                     it out of the table"
                )));
            }
            (FileType::Leaf(leaf), _) if self.casts(&leaf.ty, to) => {
                self.leaves.push(leaf.index);
                Conversion::Cast(to.clone())
            }
            (FileType::Leaf(leaf), _) if scalar::can_convert(leaf, to) => {
                self.leaves.push(leaf.index);
                Conversion::Scalar { leaf: leaf.clone(), to: to.clone() }
            }
            (FileType::Row(in_file), Type::Struct(fields)) => {
                let leaves_before = self.leaves.len();
                let names = Names { in_file, declared: fields, prefix: &format!("{path}.") };
                let members = self.plan_members(&names, fields)?;
                if self.leaves.len() == leaves_before {
                    // Only a leaf shows which of the rows are null.
                    self.plan(from, &from.nearest(to), path)?;
                }
                Conversion::Row { fields: fields.clone(), members }
            }
            (FileType::Array(item), Type::List(field)) => {
                let item = self.plan(item, field.data_type(), path)?.into();
                Conversion::Array { field: field.clone(), item }
            }
            (FileType::Map { key, value }, Type::Map(field, _)) => {
                let parts = types::parts(to);
                Conversion::Map {
                    field: field.clone(),
                    key: self.plan(key, parts[0], path)?.into(),
                    value: self.plan(value, parts[1], path)?.into(),
                }
            }
            _ => {
                let nearest = self.plan(from, &from.nearest(to), path)?.into();
                Conversion::Parse { nearest, to: to.clone() }
            }
        })
    }
}

/// The names on both sides of one level: the columns, or the fields of a row.
struct Names<'a> {
    in_file: &'a [FileField],
    declared: &'a Fields,
    /// What messages put before a name, such as `address.`.
    prefix: &'a str,
}

impl Names<'_> {
    /// The places of the file's fields that are called `name`, or else are so in another case.
    fn matches(&self, name: &str) -> Vec<usize> {
        let places = |is_match: &dyn Fn(&str) -> bool| {
            Vec::from_iter((0..self.in_file.len()).filter(|&at| is_match(&self.in_file[at].name)))
        };
        let exact = places(&|other| other == name);
        if !exact.is_empty() {
            return exact;
        }
        places(&|other| is_same_in_any_case(name, other) && self.declared.find(other).is_none())
    }

    /// The file's names that the table does not declare.
    fn undeclared(&self) -> impl Iterator<Item = &str> {
        let names = self.in_file.iter().map(|field| field.name.as_str());
        names.filter(|name| {
            !self.declared.iter().any(|field| is_same_in_any_case(field.name(), name))
        })
    }

    /// The place of the field `name` in the file, if the file has it.
    fn find(&self, name: &str) -> Result<Option<usize>> {
        let prefix = self.prefix;
        match self.matches(name)[..] {
            [place] => Ok(Some(place)),
            [first, second, ..] => Err(TableError::new(format!(
                "the column {prefix}{name} could be {:?} or {:?}; declare it by a name that the \
                 file has just once",
                self.in_file[first].name, self.in_file[second].name
            ))),
            [] => match self.undeclared().find(|other| is_near_miss(name, other)) {
                Some(near) => Err(TableError::new(format!(
                    "there is no column {prefix}{name}; did you mean {prefix}{near}? If they are \
                     two columns, declare both"
                ))),
                None => Ok(None),
            },
        }
    }
}

fn is_same_in_any_case(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// Whether the names differ by one slip at most, apart from case and punctuation.
fn is_near_miss(name: &str, other: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let name = letters(name);
    let other = letters(other);
    strsim::osa_distance(&name, &other) <= 1 && nearest(&name, &[&other]).is_some()
}
