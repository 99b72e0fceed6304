//! Windows and groups whose sets or sessions are too large for one row of state.

use crate::{lines, table, topology};
use fastrand::Rng;
use leister::aggregate::{Combiner, SetCombiner, reducer, spilling};
use leister::stored::Inspector;
use leister::testing::{CollectingSink, ManualClock, ScriptedSpout};
use leister::time::{Watermarks, Window, Windows};
use leister::{GroupedStream, Result, Topology};
use leister_acceptance::crashes::run_through_crashes;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::{PATIENCE, sorted};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The start of a day.
const START_MS: i64 = 1_767_225_600_000;
const TTL: &str = "SET 'table.exec.state.ttl' = '1 h';\n";

#[derive(Clone, Serialize, Deserialize)]
struct Event {
    key: u8,
    time_ms: i64,
    number: u32,
    text: String,
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    Tumble,
    Hop,
    Cumulate,
    Session { gap_ms: i64 },
}

const SHAPES: [Shape; 4] =
    [Shape::Tumble, Shape::Hop, Shape::Cumulate, Shape::Session { gap_ms: 1000 }];

fn ms(ms: i64) -> Duration {
    Duration::from_millis(ms as u64)
}

impl Shape {
    fn sql(self) -> String {
        let time = "DESCRIPTOR(t), INTERVAL '2' SECOND";
        match self {
            Self::Tumble => format!("TUMBLE(TABLE e, {time})"),
            Self::Hop => format!("HOP(TABLE e, {time}, INTERVAL '6' SECOND)"),
            Self::Cumulate => format!("CUMULATE(TABLE e, {time}, INTERVAL '6' SECOND)"),
            Self::Session { gap_ms } => format!(
                "SESSION(TABLE e PARTITION BY k, DESCRIPTOR(t), INTERVAL '{}' SECOND)",
                gap_ms / 1000
            ),
        }
    }

    fn windows(self) -> Windows {
        match self {
            Self::Tumble => Windows::tumbling(ms(2000)),
            Self::Hop => Windows::sliding(ms(6000), ms(2000)),
            Self::Cumulate => Windows::cumulating(ms(6000), ms(2000)),
            Self::Session { gap_ms } => Windows::sessions(ms(gap_ms)),
        }
    }

    /// The events of each key and window, in order of time and then of arrival.
    fn naive(self, events: &[Event]) -> BTreeMap<(u8, Window), Vec<&Event>> {
        let mut events = Vec::from_iter(events);
        events.sort_by_key(|event| (event.key, event.time_ms));
        let mut windows = BTreeMap::<_, Vec<&Event>>::new();
        if let Self::Session { gap_ms } = self {
            for session in events.chunk_by(|a, b| a.key == b.key && b.time_ms - a.time_ms <= gap_ms)
            {
                let end = session[session.len() - 1].time_ms + gap_ms;
                let window = Window { start: session[0].time_ms, end };
                windows.insert((session[0].key, window), session.to_vec());
            }
            return windows;
        }
        for event in events {
            let first_end = (event.time_ms / 2000 + 1) * 2000;
            for end in [first_end, first_end + 2000, first_end + 4000] {
                let start = match self {
                    Self::Tumble => end - 2000,
                    Self::Hop => end - 6000,
                    _ => (end - 1) / 6000 * 6000,
                };
                if start <= event.time_ms {
                    windows.entry((event.key, Window { start, end })).or_default().push(event);
                }
            }
        }
        windows
    }
}

/// Events that are up to 1.5 s out of order, with pauses. Most have one key, whose texts outgrow a
/// row within a second. Some texts are short, and a few are too long to be a key.
fn random_events(rng: &mut Rng, count: i64) -> Vec<Event> {
    let event = |index: i64| {
        let id = rng.usize(..400);
        let padding = match id % 100 {
            0 => 40_000,
            1..30 => 0,
            _ => 300,
        };
        Event {
            key: if rng.u8(..10) > 0 { 0 } else { rng.u8(1..4) },
            time_ms: START_MS + index * 10 + index / 250 * 3000 + rng.i64(0..1500),
            number: rng.u32(..300),
            text: format!("v{id:03}{}", "x".repeat(padding)),
        }
    };
    (0..count).map(event).collect()
}

/// Events of one key, all at one time, each with a value of its own.
fn numbered_events(numbers: std::ops::Range<u32>) -> Vec<Event> {
    let event = |number| Event { key: 0, time_ms: START_MS, number, text: format!("v{number:09}") };
    numbers.map(event).collect()
}

fn append(sandbox: &Sandbox, events: &[Event]) {
    let line =
        |Event { key, time_ms, number, text }: &Event| format!("{key},{time_ms},{number},{text}\n");
    sandbox.append("in", String::from_iter(events.iter().map(line)));
}

/// A job that reads the table `e`, and writes `query` to a table with these `columns`.
fn sql_job(sandbox: &Sandbox, settings: &str, columns: &str, query: &str) -> Topology {
    let input = "k INT, ms BIGINT, v BIGINT, s STRING, t AS TO_TIMESTAMP_LTZ(ms, 3), \
                 WATERMARK FOR t AS t - INTERVAL '2' SECOND";
    let input = table("e", input, "csv", "").replace("'e'", "'${input}'");
    let output = table("o", columns, "csv", "").replace("'o'", "'${output}'");
    topology(sandbox, &format!("{settings}{input}{output}INSERT INTO o {query};")).unwrap()
}

/// The number of rows in the states whose names end with `suffix`, of which there must be one.
pub fn stored_rows(sandbox: &Sandbox, suffix: &str) -> usize {
    let inspector = Inspector::new(sandbox.path("state"));
    let mut list = Vec::new();
    inspector.list(&mut list).unwrap();
    let list = String::from_utf8(list).unwrap();
    let names = list.lines().filter_map(|line| line.split(' ').next());
    let names = Vec::from_iter(names.filter(|name| name.ends_with(suffix)));
    assert!(!names.is_empty(), "{list}");
    let mut rows = Vec::new();
    names.iter().for_each(|name| inspector.export(name, &mut rows).unwrap());
    String::from_utf8(rows).unwrap().lines().count()
}

/// How many bytes `work` adds to the changelog.
pub fn bytes_written(sandbox: &Sandbox, work: impl FnOnce()) -> usize {
    let before = sandbox.contents("state/changelog");
    work();
    let after = sandbox.contents("state/changelog");
    let growth = after
        .iter()
        .map(|(path, bytes)| bytes.len().saturating_sub(before.get(path).map_or(0, Vec::len)));
    growth.sum()
}

fn distinct_texts(events: &[&Event]) -> usize {
    BTreeSet::from_iter(events.iter().map(|event| &event.text)).len()
}

fn distinct_numbers(events: &[&Event]) -> BTreeSet<u32> {
    events.iter().map(|event| event.number).collect()
}

#[test]
fn distinct_aggregates_in_each_shape_of_window_are_exact_through_crashes() {
    for (seed, shape) in (0..8).zip(SHAPES.into_iter().cycle()) {
        let rng = &mut Rng::with_seed(seed);
        let sandbox = Sandbox::default();
        let events = random_events(rng, 600);
        append(&sandbox, &events);
        let query = format!(
            "SELECT k, MIN(ms), COUNT(DISTINCT s), COUNT(*), SUM(DISTINCT v) FROM {} \
             GROUP BY window_start, window_end, k",
            shape.sql()
        );
        let job = sql_job(&sandbox, "", "k INT, a BIGINT, b BIGINT, c BIGINT, d BIGINT", &query);
        run_through_crashes(&job, &sandbox.options().memory(64 << 20), rng, 20);

        let expected = shape.naive(&events).into_iter().map(|((key, _), events)| {
            let sum: u32 = distinct_numbers(&events).iter().sum();
            let first_ms = events[0].time_ms;
            format!("{key},{first_ms},{},{},{sum}", distinct_texts(&events), events.len())
        });
        assert_eq!(lines(&sandbox.output("out")), sorted(expected), "{shape:?}, seed {seed}");
    }
}

#[test]
fn a_commit_writes_only_the_distinct_values_that_are_new() {
    let windowed = SHAPES.map(|shape| {
        let from = shape.sql();
        let query =
            format!("SELECT k, COUNT(DISTINCT s) FROM {from} GROUP BY window_start, window_end, k");
        ("", "k INT, n BIGINT", query)
    });
    let keyed = "k INT, n BIGINT, PRIMARY KEY (k) NOT ENFORCED";
    let expiring = [
        "SELECT k, COUNT(DISTINCT s) FROM e GROUP BY k",
        "SELECT k, COUNT(DISTINCT s) FROM (SELECT k, v, MAX(s) AS s FROM e GROUP BY k, v) GROUP BY k",
    ];
    let expiring = expiring.map(|query| (TTL, keyed, query.to_owned()));
    for (settings, columns, query) in windowed.into_iter().chain(expiring) {
        let sandbox = Sandbox::default();
        let job = sql_job(&sandbox, settings, columns, &query);
        let add = |numbers| {
            append(&sandbox, &numbered_events(numbers));
            job.run(sandbox.options().keep_open(true)).unwrap();
        };
        add(0..10_000);
        // All the values take over 100 KB, and any commit takes about 4 KB.
        let for_new = bytes_written(&sandbox, || add(10_000..10_010));
        assert!((1..20_000).contains(&for_new), "{for_new} bytes for {query}");
        if !query.contains("MAX") {
            let for_known = bytes_written(&sandbox, || add(0..10_000));
            assert!((1..50_000).contains(&for_known), "{for_known} bytes for {query}");
        }
        job.run(sandbox.options()).unwrap();
        let output = sandbox.output("out");
        assert_eq!(BTreeSet::from_iter(output.lines()), BTreeSet::from(["0,10010"]), "{query}");
    }
}

#[test]
fn groups_of_changes_under_a_time_to_live_are_exact_through_crashes() {
    for seed in 0..3 {
        let rng = &mut Rng::with_seed(seed);
        let sandbox = Sandbox::default();
        let events = random_events(rng, 600);
        append(&sandbox, &events);
        let columns = "k INT, a BIGINT, b STRING, c BIGINT, PRIMARY KEY (k) NOT ENFORCED";
        let query = "SELECT k, COUNT(DISTINCT s), SUBSTRING(MIN(s), 1, 4), MAX(n) \
                     FROM (SELECT k, v, MAX(s) AS s, COUNT(*) AS n FROM e GROUP BY k, v) GROUP BY k";
        run_through_crashes(&sql_job(&sandbox, TTL, columns, query), &sandbox.options(), rng, 20);

        let expected = (0..4).map(|key| {
            let mut groups = BTreeMap::<u32, Vec<&str>>::new();
            for event in events.iter().filter(|event| event.key == key) {
                groups.entry(event.number).or_default().push(&event.text);
            }
            let texts = BTreeSet::from_iter(groups.values().flat_map(|texts| texts.iter().max()));
            let most = groups.values().map(Vec::len).max().unwrap();
            format!("{key},{},{},{most}", texts.len(), &texts.first().unwrap()[..4])
        });
        assert_eq!(lines(&sandbox.output("out")), sorted(expected), "seed {seed}");
        assert!(stored_rows(&sandbox, ".values") > 0);
    }
}

#[test]
fn a_groups_values_last_as_long_as_the_group_and_no_longer() {
    let sandbox = Sandbox::default();
    let clock = ManualClock::new();
    let columns = "k INT, n BIGINT, PRIMARY KEY (k) NOT ENFORCED";
    let job = sql_job(&sandbox, TTL, columns, "SELECT k, COUNT(DISTINCT s) FROM e GROUP BY k");
    let after = |minutes: u64, events: &[Event]| {
        clock.advance(Duration::from_secs(60 * minutes));
        append(&sandbox, events);
        job.run(sandbox.options().memory(64 << 20).clock(&clock)).unwrap();
        (sandbox.output("out").trim().to_owned(), stored_rows(&sandbox, ".distinct"))
    };
    let long = [Event { key: 0, time_ms: START_MS, number: 0, text: "x".repeat(40_000) }];
    assert_eq!(after(0, &numbered_events(0..100)), ("0,100".into(), 0));
    assert_eq!(after(0, &numbered_events(50..2000)), ("0,2000".into(), 2000));
    assert_eq!(after(40, &long), ("0,2001".into(), 2001));
    assert_eq!(after(40, &long), ("0,2001".into(), 2001));
    // These values were last seen two hours ago, but their group has been renewed since.
    assert_eq!(after(40, &numbered_events(0..2000)), ("0,2001".into(), 2001));
    assert_eq!(after(61, &numbered_events(0..1500)), ("0,1500".into(), 1500));
    assert_eq!(after(61, &numbered_events(0..5)), ("0,5".into(), 0));
}

#[test]
fn steps_with_cleanup_timers_resume_after_their_table_loses_its_watermark() {
    let over = "SELECT k, COUNT(*) OVER (PARTITION BY k ORDER BY p \
                ROWS BETWEEN 100 PRECEDING AND CURRENT ROW) FROM e";
    let group = "SELECT k, COUNT(DISTINCT s) FROM e GROUP BY k";
    for (key, query) in [("", over), (", PRIMARY KEY (k) NOT ENFORCED", group)] {
        let sandbox = Sandbox::default();
        let output = table("o", &format!("k INT, n BIGINT{key}"), "csv", "");
        let output = output.replace("'o'", "'${output}'");
        for (watermark, numbers) in [(", WATERMARK FOR t AS t", 0..10), ("", 10..20)] {
            let columns = format!(
                "k INT, ms BIGINT, v BIGINT, s STRING, t AS TO_TIMESTAMP_LTZ(ms, 3), \
                 p AS PROCTIME(){watermark}"
            );
            let input = table("e", &columns, "csv", "").replace("'e'", "'${input}'");
            append(&sandbox, &numbered_events(numbers));
            let sql = format!("{TTL}{input}{output}INSERT INTO o {query};");
            topology(&sandbox, &sql).unwrap().run(sandbox.options()).unwrap();
        }
        assert!(lines(&sandbox.output("out")).contains(&"0,20"), "{query}");
    }
}

#[test]
fn a_group_counts_distinct_values_that_are_too_long_for_a_key() {
    let sandbox = Sandbox::default();
    let columns = "k INT, n BIGINT, PRIMARY KEY (k) NOT ENFORCED";
    let job = sql_job(&sandbox, "", columns, "SELECT k, COUNT(DISTINCT s) FROM e GROUP BY k");
    let event = |length| Event { key: 0, time_ms: START_MS, number: 0, text: "x".repeat(length) };
    for (lengths, expected) in [([5, 20_000, 40_000], "0,3"), ([20_000, 40_000, 40_001], "0,4")] {
        append(&sandbox, &lengths.map(event));
        job.run(sandbox.options()).unwrap();
        assert_eq!(sandbox.output("out").trim(), expected);
    }
}

/// Counts the different numbers of events. It overstates their size, so that 17 of them spill.
struct DistinctNumbers;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Numbers {
    set: BTreeSet<u32>,
    folded: usize,
}

impl Combiner<Event> for DistinctNumbers {
    type Value = Numbers;

    fn zero(&self) -> Numbers {
        Numbers::default()
    }

    fn init(&self, event: &Event) -> Result<Numbers> {
        Ok(Numbers { set: BTreeSet::from([event.number]), folded: 0 })
    }

    fn combine(&self, numbers: &mut Numbers, other: Numbers) -> Result<()> {
        numbers.set.extend(other.set);
        Ok(())
    }
}

impl SetCombiner<Event> for DistinctNumbers {
    type Member = u32;

    fn set_bytes(&self, numbers: &Numbers) -> usize {
        1000 * numbers.set.len()
    }

    fn take_members(&self, numbers: &mut Numbers) -> Vec<u32> {
        std::mem::take(&mut numbers.set).into_iter().collect()
    }

    fn fold_member(&self, numbers: &mut Numbers, _: u32) -> Result<()> {
        numbers.folded += 1;
        Ok(())
    }
}

fn keyed(job: &Topology, spout: &ScriptedSpout<Event>, delay_ms: i64) -> GroupedStream<u8, Event> {
    job.stream("events", spout.clone())
        .event_time(Watermarks::delayed_by(ms(delay_ms)), |event| event.time_ms)
        .group_by(|event| event.key)
}

/// Adds a window that counts different numbers, and returns its results.
fn count_distinct(
    events: &GroupedStream<u8, Event>,
    windows: Windows,
) -> CollectingSink<(u8, Window, usize)> {
    let counts = CollectingSink::new();
    events
        .window("numbers", windows, spilling(DistinctNumbers))
        .map(|(key, window, numbers)| (key, window, numbers.folded))
        .sink("counts", counts.clone());
    counts
}

fn naive_counts(shape: Shape, events: &[Event]) -> Vec<(u8, Window, usize)> {
    let windows = shape.naive(events).into_iter();
    windows.map(|((key, window), events)| (key, window, distinct_numbers(&events).len())).collect()
}

fn in_batches(events: &[Event], size: usize) -> ScriptedSpout<Event> {
    ScriptedSpout::from_batches(events.chunks(size).map(<[Event]>::to_vec))
}

/// Events of one key in any order. They make hundreds of sessions with a gap of 10 ms, and one long
/// session that forms from many.
fn shuffled_events(rng: &mut Rng) -> Vec<Event> {
    let event = |index| {
        let time_ms = if index % 2 == 0 { rng.i64(0..20_000) } else { rng.i64(9000..9600) };
        Event { key: 0, time_ms: START_MS + time_ms, number: rng.u32(..500), text: String::new() }
    };
    (0..1400).map(event).collect()
}

#[test]
fn many_open_sessions_merge_in_any_order_through_crashes_and_leave_no_state() {
    let shape = Shape::Session { gap_ms: 10 };
    for seed in 0..4 {
        let rng = &mut Rng::with_seed(seed);
        let sandbox = Sandbox::default();
        let events = shuffled_events(rng);
        let job = Topology::new("job");
        let grouped = keyed(&job, &in_batches(&events, 50), 30_000);
        let counts = count_distinct(&grouped, shape.windows());
        let list = reducer(Vec::new(), |numbers: &mut Vec<u32>, event: &Event| {
            numbers.push(event.number);
            Ok(())
        });
        let lists = CollectingSink::new();
        grouped.window("lists", shape.windows(), list).sink("listed", lists.clone());
        run_through_crashes(&job, &sandbox.options().memory(64 << 20), rng, 35);

        assert_eq!(counts.records(), naive_counts(shape, &events), "seed {seed}");
        let expected = shape.naive(&events).into_iter().map(|((key, window), events)| {
            (key, window, Vec::from_iter(events.iter().map(|event| event.number)))
        });
        assert_eq!(lists.records(), Vec::from_iter(expected), "seed {seed}");
        for suffix in ["numbers", "lists", ".earlier", ".spilled"] {
            assert_eq!(stored_rows(&sandbox, suffix), 0, "{suffix}");
        }
    }
}

#[test]
fn a_commit_writes_only_the_sessions_and_the_buffered_records_that_changed() {
    let sandbox = Sandbox::default();
    let job = Topology::new("job");
    let spout = ScriptedSpout::new();
    let count = reducer(0, |count: &mut u32, _: &Event| {
        *count += 1;
        Ok(())
    });
    keyed(&job, &spout, 1_000_000).window("counts", Windows::sessions(ms(10)), count);
    let add = |times: Vec<i64>| {
        let event = |ms| Event { key: 0, time_ms: START_MS + ms, number: 0, text: String::new() };
        spout.push(times.into_iter().map(event));
        job.run(sandbox.options().keep_open(true)).unwrap();
    };
    add((0..5000).map(|index| index * 100).chain([500_000; 5000]).collect());
    let bytes = bytes_written(&sandbox, || add(vec![5, 250_050, 500_001, 600_000]));
    assert!((1..20_000).contains(&bytes), "{bytes} bytes");
}

#[test]
fn windows_that_fire_again_give_the_same_results_with_spilled_sets() {
    let shapes = [Shape::Tumble, Shape::Hop, Shape::Cumulate, Shape::Session { gap_ms: 10 }];
    for (shape, purges) in shapes.into_iter().flat_map(|shape| [(shape, false), (shape, true)]) {
        let sandbox = Sandbox::default();
        let events = shuffled_events(&mut Rng::with_seed(1));
        let windows = shape.windows().allowed_lateness(ms(60_000));
        let windows = if purges { windows.purge_on_fire() } else { windows };
        let job = Topology::new("job");
        let grouped = keyed(&job, &in_batches(&events, 350), 0);
        let counts = count_distinct(&grouped, windows.clone());
        let plain = CollectingSink::new();
        grouped
            .window("plain", windows, DistinctNumbers)
            .map(|(key, window, numbers)| (key, window, numbers.set.len()))
            .sink("plain-counts", plain.clone());
        let options = sandbox.options().max_pending(1);
        let following = job.start(options.clone().follow(true)).unwrap();
        following.wait_for_commit(4, PATIENCE).unwrap();
        following.stop();
        following.wait().unwrap();
        drop(following);
        job.run(options).unwrap();

        let fired = sorted(counts.records());
        assert_eq!(fired, sorted(plain.records()), "{shape:?}");
        let expected = naive_counts(shape, &events);
        assert!(fired.len() > expected.len(), "{shape:?}");
        assert!(purges || expected.iter().all(|last| fired.contains(last)), "{shape:?}");
        assert_eq!(stored_rows(&sandbox, "numbers.spilled"), 0, "{shape:?}");
    }
}

#[test]
fn sets_that_were_stored_in_their_rows_move_out_when_they_are_next_touched() {
    for shape in SHAPES {
        let sandbox = Sandbox::default();
        let spout = ScriptedSpout::from_batches([numbered_events(0..1000)]);
        let before = Topology::new("job");
        keyed(&before, &spout, 2000).window("numbers", shape.windows(), DistinctNumbers);
        before.run(sandbox.options().keep_open(true)).unwrap();

        let job = Topology::new("job");
        let counts = count_distinct(&keyed(&job, &spout, 2000), shape.windows());
        spout.push(numbered_events(990..1010));
        job.run(sandbox.options().keep_open(true)).unwrap();
        assert!(stored_rows(&sandbox, ".spilled") >= 1010, "{shape:?}");
        job.run(sandbox.options()).unwrap();
        assert_eq!(counts.records(), naive_counts(shape, &numbered_events(0..1010)), "{shape:?}");
        assert_eq!(stored_rows(&sandbox, ".spilled"), 0, "{shape:?}");
    }
}

#[test]
fn a_key_just_under_the_limit_can_have_a_large_set_in_any_window() {
    for shape in SHAPES {
        let sandbox = Sandbox::default();
        let row = |n: u32| format!("k,2026-01-01 00:00:01,{n:0120}\n");
        sandbox.write("in", String::from_iter((0..200).map(row)));
        let columns =
            "s STRING, t TIMESTAMP(3), v STRING, k AS REPEAT(s, 32700), WATERMARK FOR t AS t";
        let sql = table("e", columns, "csv", "").replace("'e'", "'${input}'")
            + &table("o", "n BIGINT", "csv", "").replace("'o'", "'${output}'")
            + "INSERT INTO o SELECT COUNT(DISTINCT v) FROM "
            + &shape.sql()
            + " GROUP BY k, window_start, window_end";
        topology(&sandbox, &sql).unwrap().run(sandbox.options()).unwrap();
        assert_eq!(BTreeSet::from_iter(sandbox.output("out").lines()), ["200"].into(), "{shape:?}");
    }
}
