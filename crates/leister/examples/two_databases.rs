//! Keeps two databases in step: each word's count in one, and in the other, how many words have a
//! count of 0 to 9, of 10 to 19, and so on. The second committer works on what the first emits.

mod file_database;

use file_database::FileDatabase;
use leister::outside::Semantics;
use leister::{App, BatchInfo, BatchOperator, Emitter, Result, files};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Row {
    count: i64,
    previous: i64,
    txid: u64,
}

/// Adds up `(key, amount)` in a database, and emits the rows that the txid changed.
struct Add {
    database: FileDatabase,
    txid: u64,
    amounts: HashMap<String, i64>,
}

fn add_to(database: FileDatabase) -> impl Fn(&BatchInfo) -> Result<Add> {
    move |batch| Ok(Add { database: database.clone(), txid: batch.txid(), amounts: HashMap::new() })
}

impl BatchOperator<(String, i64)> for Add {
    type Output = Row;

    fn execute(&mut self, (key, amount): &(String, i64), _: &mut Emitter<Row>) -> Result<()> {
        *self.amounts.entry(key.clone()).or_default() += amount;
        Ok(())
    }

    fn finish_batch(self, out: &mut Emitter<Row>) -> Result<()> {
        self.database.with_rows(|rows| {
            for (key, amount) in self.amounts {
                let row: &mut Row = rows.entry(key).or_default();
                if row.txid != self.txid {
                    *row = Row { count: row.count + amount, previous: row.count, txid: self.txid };
                }
                // A replay skips the write but emits the same row, for the next database.
                out.emit(row.clone());
            }
        })
    }
}

fn main() -> std::process::ExitCode {
    App::new("two_databases")
        .arg("INPUT", "A text file, a folder or a glob")
        .arg("COUNTS", "The JSON file for each word's count")
        .arg("BUCKETS", "The JSON file for the number of words in each range of counts")
        .main(|topology, args| {
            let counts = FileDatabase::new(args.path("COUNTS")?);
            let buckets = FileDatabase::new(args.path("BUCKETS")?);
            topology
                .stream("lines", files::lines(args.path("INPUT")?))
                .each(|line, out| {
                    out.emit_all(line.split_whitespace().map(|word| (word.to_owned(), 1)))
                })
                .partition_by(|(word, _)| word.clone())
                .committer("counts", Semantics::Transactional, add_to(counts))
                .each(|row, out| {
                    let bucket = |count: i64| (count / 10 * 10).to_string();
                    out.emit((bucket(row.count), 1));
                    if row.previous > 0 {
                        out.emit((bucket(row.previous), -1));
                    }
                })
                .partition_by(|(bucket, _)| bucket.clone())
                .committer("buckets", Semantics::Transactional, add_to(buckets));
            Ok(())
        })
}
