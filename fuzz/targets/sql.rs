//! Any text is planned or refused. Constants are worked out meanwhile, which reaches the parsers
//! of times, numbers, patterns and JSON paths.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = leister_sql::Sql::new(text).add_to(&leister::Topology::new("fuzz"));
});
