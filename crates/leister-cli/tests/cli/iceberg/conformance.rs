//! The conformance test, in both directions.

use super::{Lake, json};
use leister::Result;
use leister_sql::conformance::{
    SinkFixture, SourceFixture, TestRow, check_sink, check_source, check_upsert_sink,
};

impl SourceFixture for Lake {
    fn create(&mut self) -> Result<String> {
        *self = Self::with_table(json!({}));
        Ok(self.options())
    }

    fn append(&mut self, rows: &[TestRow]) -> Result<()> {
        for rows in rows.chunks(14) {
            let rows =
                Vec::from_iter(rows.iter().map(|row| json!({"id": row.id, "note": row.note})));
            self.call("append", json!([rows]));
        }
        Ok(())
    }
}

impl SinkFixture for Lake {
    fn create(&mut self) -> Result<String> {
        *self = Self::new();
        Ok(self.options())
    }

    fn rows(&mut self) -> Result<Vec<TestRow>> {
        let rows = Self::rows(self).into_iter().map(|row| TestRow {
            id: row["id"].as_i64().unwrap(),
            note: row["note"].as_str().unwrap().into(),
        });
        Ok(rows.collect())
    }
}

#[test]
fn the_source_is_exact_through_crashes() {
    check_source(|sql| sql, &mut Lake::new()).unwrap();
}

#[test]
fn appends_are_exact_through_crashes() {
    check_sink(|sql| sql, &mut Lake::new()).unwrap();
}

#[test]
fn upserts_are_exact_through_crashes() {
    check_upsert_sink(|sql| sql, &mut Lake::new()).unwrap();
}
