//! Counts lines into a database by hand: a batch operator for the partial counts, and a committer
//! that stamps the total with its txid.

mod file_database;

use file_database::FileDatabase;
use leister::outside::Semantics;
use leister::{App, BatchOperator, Emitter, Result, files};
use serde::{Deserialize, Serialize};

struct PartialCount(u64);

impl BatchOperator<String> for PartialCount {
    type Output = u64;

    fn execute(&mut self, _: &String, _: &mut Emitter<u64>) -> Result<()> {
        self.0 += 1;
        Ok(())
    }

    fn finish_batch(self, out: &mut Emitter<u64>) -> Result<()> {
        out.emit(self.0);
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Total {
    count: u64,
    txid: u64,
}

struct UpdateTotal {
    database: FileDatabase,
    txid: u64,
    sum: u64,
}

impl BatchOperator<u64> for UpdateTotal {
    type Output = (u64, u64);

    fn execute(&mut self, partial: &u64, _: &mut Emitter<(u64, u64)>) -> Result<()> {
        self.sum += partial;
        Ok(())
    }

    fn finish_batch(self, out: &mut Emitter<(u64, u64)>) -> Result<()> {
        self.database.with_rows(|rows| {
            let total: &mut Total = rows.entry("lines".into()).or_default();
            // The same txid means that an earlier attempt got this far.
            if total.txid != self.txid {
                *total = Total { count: total.count + self.sum, txid: self.txid };
            }
            out.emit((total.txid, total.count));
        })
    }
}

fn main() -> std::process::ExitCode {
    App::new("global_count")
        .arg("INPUT", "A text file, a folder or a glob")
        .arg("DATABASE", "The JSON file that holds the total")
        .arg("OUTPUT", "The folder for the total after each txid")
        .main(|topology, args| {
            let database = FileDatabase::new(args.path("DATABASE")?);
            topology
                .stream("lines", files::lines(args.path("INPUT")?))
                .batch_operator(|_| Ok(PartialCount(0)))
                .global()
                .committer("total", Semantics::Transactional, move |batch| {
                    Ok(UpdateTotal { database: database.clone(), txid: batch.txid(), sum: 0 })
                })
                .sink("history", files::csv(args.path("OUTPUT")?));
            Ok(())
        })
}
