//! The Nexmark queries in `bench/nexmark`, and their events.

use nexmark::config::NexmarkConfig;
use nexmark::event::Event;
use serde_json::json;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

/// The numbers of the queries.
pub const QUERIES: std::ops::RangeInclusive<u32> = 0..=22;
/// Its windows go by the machine's clock, so no two runs give the same rows.
pub const BY_CLOCK: u32 = 12;
/// The folder of the queries.
pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bench/nexmark");

/// Writes `count` events at `rate` a second, dealt out to `files` files for each table.
pub fn write_events(folder: &Path, count: usize, rate: usize, files: usize) {
    let mut writers = ["person", "auction", "bid", "side"].map(|table| {
        fs::create_dir_all(folder.join(table)).unwrap();
        let file = |number| File::create(folder.join(format!("{table}/part-{number}.jsonl")));
        (Vec::from_iter((0..files).map(|number| BufWriter::new(file(number).unwrap()))), 0)
    });
    let mut write = |table: usize, row: serde_json::Value| {
        let (writers, written) = &mut writers[table];
        writeln!(writers[*written % files], "{row}").unwrap();
        *written += 1;
    };
    let time = |ms: u64| {
        jiff::Timestamp::from_millisecond(ms as i64).unwrap().strftime("%F %T%.3f").to_string()
    };
    // Half a minute before 2026 begins.
    let (base_time, defaults) = (1_767_225_570_000, NexmarkConfig::default());
    let config = NexmarkConfig { base_time, first_rate: rate, next_rate: rate, ..defaults };
    for event in nexmark::EventGenerator::new(config).take(count) {
        match event {
            Event::Person(it) => write(
                0,
                json!({
                    "id": it.id, "name": it.name, "email": it.email_address, "card": it.credit_card,
                    "city": it.city, "state": it.state, "ts": time(it.date_time), "extra": it.extra,
                }),
            ),
            Event::Auction(it) => write(
                1,
                json!({
                    "id": it.id, "item": it.item_name, "description": it.description,
                    "opening": it.initial_bid, "reserve": it.reserve, "ts": time(it.date_time),
                    "expires": time(it.expires), "seller": it.seller, "category": it.category,
                    "extra": it.extra,
                }),
            ),
            Event::Bid(it) => write(
                2,
                json!({
                    "auction": it.auction, "bidder": it.bidder, "price": it.price,
                    "channel": it.channel, "url": it.url, "ts": time(it.date_time), "extra": it.extra,
                }),
            ),
        }
    }
    (0..count.min(10_000)).for_each(|id| write(3, json!({"id": id, "label": id.to_string()})));
    writers.into_iter().flat_map(|it| it.0).for_each(|mut writer| writer.flush().unwrap());
}

/// The job for either engine, into the connector `sink`.
pub fn job(query: u32, input: &Path, sink: &str, workers: usize) -> String {
    let read = |name: &str| fs::read_to_string(format!("{FOLDER}/{name}.sql")).unwrap();
    format!(
        "SET 'parallelism.default' = '{workers}';\n{}{}",
        read("tables"),
        read(&format!("q{query}"))
    )
    .replace("${input}", &input.display().to_string())
    .replace("${sink}", &format!("'connector' = '{sink}'"))
}

/// The command that runs a file on Flink.
pub fn flink(job: &Path) -> Command {
    let mut command = Command::new(format!("{FOLDER}/../bench.py"));
    command.arg("sql").arg(job);
    command
}

/// The rows that are left after the changes that `print` has shown, in order. Each time is in
/// milliseconds, however it was spelt.
pub fn last_rows(printed: &str) -> Vec<String> {
    let plain = |cell: &str| match cell.parse::<jiff::civil::DateTime>() {
        Ok(time) if cell.contains(':') => time.strftime("%F %T%.3f").to_string(),
        _ => cell.to_owned(),
    };
    // For q9, Flink shows only the new side of each update, which replaces the row with its id.
    let are_upserts = !printed.contains("-U[");
    let mut counts = BTreeMap::<String, i64>::new();
    for (sign, row) in printed.lines().filter_map(|line| line.strip_suffix(']')?.split_once('[')) {
        let row = Vec::from_iter(row.split(", ").map(plain)).join(", ");
        if are_upserts && sign == "+U" {
            let id = row.split_inclusive(", ").next().unwrap();
            counts.retain(|old, _| !old.starts_with(id));
        }
        *counts.entry(row).or_default() += if sign.starts_with('+') { 1 } else { -1 };
    }
    let copies =
        |(row, count)| vec![row; usize::try_from(count).expect("no row is taken back twice")];
    counts.into_iter().flat_map(copies).collect()
}
