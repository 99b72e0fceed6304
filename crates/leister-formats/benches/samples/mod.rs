//! The tables that the benchmarks of JSON and Avro read, with rows in JSON.

use fastrand::Rng;
use leister_formats::Column;
use leister_formats::data::types::{self, Type};

/// A table's name and columns, and what makes one of its rows.
pub struct Sample {
    pub name: &'static str,
    pub columns: Vec<Column>,
    pub record: fn(&mut Rng) -> String,
}

impl Sample {
    fn new(name: &'static str, columns: &[(&str, Type)], record: fn(&mut Rng) -> String) -> Self {
        let columns = columns.iter().map(|(name, ty)| Column::plain(name, ty.clone())).collect();
        Self { name, columns, record }
    }
}

fn word(rng: &mut Rng) -> String {
    (0..rng.usize(3..12)).map(|_| rng.lowercase()).collect()
}

pub fn flat() -> Sample {
    let columns = [
        ("ts", Type::Int64),
        ("user", Type::Utf8),
        ("url", Type::Utf8),
        ("status", Type::Int32),
        ("bytes", Type::Int64),
    ];
    Sample::new("flat", &columns, |rng| {
        format!(
            r#"{{"ts":{},"user":"{}","url":"/{}/{}","status":{},"bytes":{}}}"#,
            1_760_000_000_000 + rng.u64(..1 << 30),
            word(rng),
            word(rng),
            word(rng),
            rng.u32(200..504),
            rng.u32(..100_000)
        )
    })
}

pub fn flat_with_many_types() -> Sample {
    let columns = [
        ("at", types::TIMESTAMP),
        ("price", Type::Float64),
        ("change", Type::Int32),
        ("paid", Type::Boolean),
        ("note", Type::Utf8),
    ];
    Sample::new("mixed", &columns, |rng| {
        let note = if rng.bool() { format!(r#""\"{}\"""#, word(rng)) } else { "null".into() };
        format!(
            r#"{{"at":"2026-03-{} 15:09:{}.{}","price":{}.{},"change":{},"paid":{},"note":{note}}}"#,
            rng.u32(10..29),
            rng.u32(10..60),
            rng.u32(100..1000),
            rng.u32(..5000),
            rng.u32(10..100),
            rng.i32(-500..500),
            rng.bool()
        )
    })
}

pub fn nested() -> Sample {
    let pair = |text: &str, number: &str| {
        types::row([(text.to_owned(), Type::Utf8), (number.to_owned(), Type::Int64)])
    };
    let columns = [
        ("id", Type::Int64),
        ("buyer", pair("name", "age")),
        ("items", types::array(pair("sku", "count"))),
    ];
    Sample::new("nested", &columns, |rng| {
        let items = (0..rng.usize(1..5))
            .map(|_| format!(r#"{{"sku":"{}","count":{}}}"#, word(rng), rng.u32(1..20)));
        let items = Vec::from_iter(items).join(",");
        format!(
            r#"{{"id":{},"buyer":{{"name":"{}","age":{}}},"items":[{items}]}}"#,
            rng.u32(..),
            word(rng),
            rng.u32(18..90)
        )
    })
}
