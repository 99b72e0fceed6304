//! Keyed steps: inputs and outputs, timers, tasks, broadcast state and the cache. The states
//! themselves are tested against a model in the library's `backends` suite.

use leister::keyed::{Either, Serializer, StateSpec, TimeDomain};
use leister::testing::{CollectingSink, Fault, Faults, ManualClock, Point, ScriptedSpout};
use leister::time::{Watermarks, Windows};
use leister::{Result, Topology, aggregate::Count};
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::{PATIENCE, expect_error, ms, row_count, sorted, wait_until};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
fn two_inputs_share_state_and_side_outputs_have_their_own_streams() {
    let topology = Topology::new("job");
    let sums = CollectingSink::new();
    let refused = CollectingSink::new();
    let limits = topology
        .stream("limits", ScriptedSpout::from_batches([vec![('a', 5)], vec![], vec![('a', 9)]]));
    let spent = topology.stream(
        "spent",
        ScriptedSpout::from_batches([vec![], vec![('a', 3), ('a', 4), ('b', 1)], vec![('a', 4)]]),
    );
    let mut step = limits
        .group_by(|record| record.0)
        .process_with("budget", &spent.group_by(|record| record.0));
    let limit = step.value_state::<u32>("limit");
    let total = step.value_state::<u32>("total");
    let over = step.side_output();
    let step = step.on_record(move |record, context| match record {
        Either::Left((_, new)) => limit.set(context, new),
        Either::Right((key, amount)) => {
            let sum = total.get(context)?.unwrap_or(&0) + amount;
            if Some(&sum) > limit.get(context)? {
                return context.emit_to(over, (key, amount));
            }
            context.emit(sum);
            total.set(context, sum)
        }
    });
    step.sink("sums", sums.clone());
    step.side_output(over).sink("refused", refused.clone());
    topology
        .query("total")
        .state_query(&step.table(total), |key| key.chars().next().unwrap_or_default())
        .reply();

    let sandbox = Sandbox::default();
    let job = topology.start(sandbox.options().workers(3)).unwrap();
    job.wait().unwrap();
    assert_eq!((sums.records(), sorted(refused.records())), (vec![3, 7], vec![('a', 4), ('b', 1)]));
    assert_eq!(job.call("total", "a").unwrap(), r#"[["a",7]]"#);
}

#[test]
fn a_timer_is_one_for_its_key_namespace_and_time_and_can_be_deleted() {
    let script = [
        (1, 'x', true),
        (1, 'y', true),
        (2, 'x', true),
        (2, 'y', true),
        (1, 'x', true),
        (1, 'y', false),
        (2, 'x', false),
        (3, 'x', false),
    ];
    let sandbox = Sandbox::default();
    let topology = Topology::new("job");
    let fired = CollectingSink::new();
    let mut step = topology
        .stream("script", ScriptedSpout::from_batches(script.map(|call| [call])))
        .event_time(Watermarks::delayed_by(ms(0)), |_| 0)
        .group_by(|call| call.0)
        .process("step");
    step.on_timer(|timer, context| {
        context.emit((*context.key(), context.namespace::<char>()?, timer.time_ms));
        // A timer that keeps setting the next must not keep the job from ending.
        context.set_timer(TimeDomain::Event, timer.time_ms + 5)
    });
    let step = step.on_record(|(key, namespace, sets), context| {
        context.set_namespace(&namespace)?;
        if sets {
            context.set_timer(TimeDomain::Event, if (key, namespace) == (2, 'y') { 0 } else { 10 })
        } else {
            context.delete_timer(TimeDomain::Event, 10)
        }
    });
    step.sink("fired", fired.clone());
    let job = topology.start(sandbox.options().workers(1)).unwrap();
    job.wait().unwrap();
    assert_eq!(fired.records()[..2], [(2, 'y', 0), (2, 'y', 5)]);
    // The last two were set by the last timers that the records called for.
    assert_eq!(
        sorted(fired.records().split_off(2)),
        [(1, 'x', 10), (1, 'x', 15), (2, 'y', 10), (2, 'y', 15)]
    );
    assert_eq!(row_count(&job, "step.timers"), 2);
}

#[test]
fn a_processing_time_timer_commits_with_its_state_and_fires_once_with_no_input() {
    let sandbox = Sandbox::default();
    let topology = Topology::new("job");
    let fired = CollectingSink::new();
    let mut step = topology
        .stream("delays", ScriptedSpout::from_batches([[100, 200, 300]]))
        .group_by(|number: &i64| *number)
        .process("step");
    step.on_timer(|timer, context| {
        context.emit((timer.time_ms, context.processing_time()));
        Ok(())
    });
    step.on_record(|delay, context| {
        context.set_timer(TimeDomain::Processing, context.processing_time() + delay)
    })
    .sink("fired", fired.clone());
    let clock = ManualClock::new();
    let options = sandbox.options().clock(&clock);
    topology.run(options.clone()).unwrap();

    clock.advance(ms(150));
    let faults = Faults::new().at(Point::Prepared, 2, Fault::Crash);
    topology.run(options.clone().faults(&faults)).unwrap_err();
    assert_eq!(fired.records(), []);
    let job = topology.start(options.follow(true).workers(3)).unwrap();
    job.wait_for_commit(2, PATIENCE).unwrap();
    clock.advance(ms(50));
    wait_until("the second fires", || fired.records().len() == 2);
    drop(job);
    assert_eq!(fired.batches(), [(2, vec![(100, 150)]), (3, vec![(200, 200)])]);
}

#[test]
fn a_timer_storm_is_worked_off_in_bounded_batches_that_hold_back_input_and_watermark() {
    const TIMERS: u32 = 30_000;
    let sandbox = Sandbox::default();
    let topology = Topology::new("job");
    let fired = CollectingSink::new();
    let counted = CollectingSink::new();
    let spout = ScriptedSpout::from_batches([
        Vec::from_iter((0..TIMERS).map(|key| (key, 0))),
        vec![(TIMERS, 5000)],
        vec![(TIMERS + 1, 5001)],
    ]);
    let mut step = topology
        .stream("keys", spout)
        .event_time(Watermarks::delayed_by(ms(0)), |record| record.1)
        .group_by(|record| record.0)
        .process("step");
    step.on_timer(|_, context| {
        context.emit(*context.key());
        Ok(())
    });
    let keys = step.on_record(|(_, time), context| context.set_timer(TimeDomain::Event, time + 10));
    keys.sink("fired", fired.clone());
    keys.group_by(|_| ())
        .window("seconds", Windows::tumbling(ms(1000)), Count)
        .map(|(_, window, count)| (window.start, count))
        .sink("counted", counted.clone());

    let options = sandbox.options().memory(1 << 20).max_pending(1);
    topology
        .run(options.clone().faults(&Faults::new().at(Point::Prepared, 5, Fault::Crash)))
        .unwrap_err();
    assert_eq!(topology.run(options.workers(3)).unwrap().records_late, 0);
    assert_eq!(sorted(fired.records()), Vec::from_iter(0..TIMERS + 2));
    assert!(fired.batches().iter().all(|(_, keys)| keys.len() <= 2 * 16 * 256));
    assert_eq!(sorted(counted.records()), [(0, u64::from(TIMERS)), (5000, 2)]);
}

#[test]
fn a_tasks_store_has_ordered_ranges_and_snapshots_and_keeps_its_rows_at_any_worker_count() {
    let sandbox = Sandbox::default();
    let spout = ScriptedSpout::new();
    let seen = CollectingSink::new();
    let job = |tasks: u16| {
        let topology = Topology::new("job");
        let mut step =
            topology.stream("calls", spout.clone()).group_by(|_| ()).tasks("tasks", tasks);
        let store = step.map_state::<char, char>("store");
        let text = |entries: leister::keyed::Entries<char, char>| {
            entries.map(|entry| Ok(entry?.1)).collect::<Result<String>>()
        };
        step.every(ms(1000), move |context| {
            let all = text(store.iter(context)?)?;
            context.emit(format!("tick {all}"));
            Ok(())
        });
        let step = step.on_record(move |call: u8, context| {
            if call == 0 {
                store.put_all(context, ('a'..='z').rev().map(|letter| (letter, letter)))?;
            }
            let snapshot = store.range(context, 'f'..'u')?;
            store.remove(context, &'g')?;
            let before = text(snapshot)?;
            let after = text(store.range(context, 'e'..='h')?)?;
            let backwards = text(store.range(context, 'u'..'f')?)?;
            context.emit(format!("{before} {after} {backwards}"));
            Ok(())
        });
        step.sink("seen", seen.clone());
        topology
    };
    let clock = ManualClock::new();
    let options = sandbox.options().clock(&clock);
    spout.push([0]);
    job(8).run(options.clone().workers(1)).unwrap();
    spout.push([1]);
    clock.advance(ms(2500));
    job(8).run(options.clone().workers(5)).unwrap();
    assert_eq!(
        seen.records(),
        ["fghijklmnopqrst efh ", "fhijklmnopqrst efh ", "tick abcdefhijklmnopqrstuvwxyz"]
    );
    expect_error(job(4).run(options), &["was map state for 8 tasks", "--drop-state store"]);
}

#[test]
fn broadcast_state_is_seen_by_every_key_and_outlasts_a_change_of_workers() {
    let sandbox = Sandbox::default();
    let topology = Topology::new("job");
    let seen = CollectingSink::new();
    let keys = ScriptedSpout::new();
    let rules = ScriptedSpout::new();
    let mut step = topology.stream("keys", keys.clone()).group_by(|key: &u32| *key).process("step");
    let factors =
        step.broadcast_state::<char, u32>("factors", &topology.stream("rules", rules.clone()));
    let step = step.on_record(move |key, context| {
        let all = factors.iter(context)?.count();
        let b = factors.get(context, &'b')?.copied();
        context.emit((key, all, b));
        Ok(())
    });
    step.sink("seen", seen.clone());
    keys.push(0..20);
    rules.push(('a'..='z').map(|rule| (rule, Some(1))));
    topology.run(sandbox.options().workers(2)).unwrap();
    keys.push(20..40);
    rules.push([('a', None), ('b', Some(2))]);
    topology.run(sandbox.options().workers(5)).unwrap();
    let expected =
        (0..40).map(|key| if key < 20 { (key, 26, Some(1)) } else { (key, 25, Some(2)) });
    assert_eq!(sorted(seen.records()), Vec::from_iter(expected));
}

#[derive(Clone, Default)]
struct Counting(Arc<[AtomicUsize; 2]>);

impl Serializer<u8> for Counting {
    fn encode(&self, value: &u8, out: &mut Vec<u8>) -> Result<()> {
        self.0[0].fetch_add(1, SeqCst);
        out.push(*value);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<u8> {
        self.0[1].fetch_add(1, SeqCst);
        Ok(bytes[0])
    }
}

#[test]
fn the_cache_encodes_once_a_commit_and_decodes_only_what_is_used() {
    let sandbox = Sandbox::default();
    let topology = Topology::new("job");
    let spout = ScriptedSpout::new();
    let calls = Counting::default();
    let mut step = topology.stream("entries", spout.clone()).group_by(|_| ()).process::<()>("step");
    let map = step.map_state::<u32, u8>(StateSpec::with_serializer("map", calls.clone()));
    let list = step.list_state(StateSpec::with_serializer("list", calls.clone()));
    step.on_record(move |entry, context| match entry {
        u32::MAX => {
            map.iter(context)?.take(2).try_for_each(|row| row.map(drop)).and(list.push(context, 1))
        }
        _ => map.update(context, &entry, |value| *value = Some(value.unwrap_or(0).wrapping_add(1))),
    });
    let run = |batches: &[Vec<u32>]| {
        batches.iter().for_each(|batch| _ = spout.push(batch.clone()));
        topology.run(sandbox.options()).unwrap();
        calls.0.each_ref().map(|count| count.swap(0, SeqCst))
    };
    assert_eq!(run(&[Vec::from_iter(0..1000)]), [1000, 0]);
    assert_eq!(run(&[vec![7; 500], vec![7; 500], vec![7; 500]]), [3, 1]);
    assert_eq!(run(&[vec![u32::MAX]]), [1, 2]);
    assert_eq!(run(&[vec![u32::MAX]]), [1, 2]);
}

#[test]
fn keys_and_values_past_their_limits_and_misplaced_handles_are_refused() {
    let attempt = |key_bytes: usize, entry_bytes: usize, value_bytes: usize, is_foreign: bool| {
        let sandbox = Sandbox::default();
        let topology = Topology::new("job");
        let keys = topology
            .stream("keys", ScriptedSpout::from_batches([["k".repeat(key_bytes)]]))
            .group_by(String::clone);
        let mut step = keys.process::<()>("step");
        let mut other = keys.process::<()>("other");
        let map =
            if is_foreign { &mut other } else { &mut step }.map_state::<String, String>("map");
        step.on_record(move |_, context| {
            map.put(context, &"e".repeat(entry_bytes), "v".repeat(value_bytes))
        });
        other.on_record(|_, _| Ok(()));
        topology.run(sandbox.options())
    };
    attempt(16_000, 16_000, 1000, false).unwrap();
    expect_error(attempt(19_000, 19_000, 1, false), &["step \"step\"", "over the limit of 36 KiB"]);
    expect_error(attempt(1, 1, 64 << 20, false), &["step \"step\"", "over the limit of 64 MiB"]);
    expect_error(attempt(1, 1, 1, true), &["belongs to the step that declared it"]);

    let topology = Topology::new("job");
    let _begun =
        topology.stream("keys", ScriptedSpout::<u8>::new()).group_by(|_| ()).process::<()>("step");
    expect_error(topology.run(Sandbox::default().options()), &["end it with on_record"]);
}

#[test]
fn a_list_that_is_filled_and_cleared_again_and_again_does_not_slow_to_a_halt() {
    let topology = Topology::new("job");
    let sums = CollectingSink::new();
    let spout =
        ScriptedSpout::from_batches((0..4).map(|batch| batch * 25_000..(batch + 1) * 25_000u64));
    let mut step = topology.stream("numbers", spout).group_by(|_| ()).process("step");
    let list = step.list_state("list");
    let step = step.on_record(move |number, context| {
        list.push(context, number)?;
        if number % 10 == 9 {
            let sum = list.iter(context)?.sum::<Result<u64>>()?;
            context.emit(sum);
            list.clear(context)?;
        }
        Ok(())
    });
    step.sink("sums", sums.clone());
    let sandbox = Sandbox::default();
    topology.start(sandbox.options()).unwrap().wait_timeout(PATIENCE).unwrap().unwrap();
    assert_eq!(sums.records(), Vec::from_iter((0..10_000).map(|number| number * 100 + 45)));
}

#[test]
fn a_cold_cache_finds_its_rows_whether_they_lie_close_together_or_far_apart() {
    let sandbox = Sandbox::default();
    let topology = Topology::new("job");
    let spout = ScriptedSpout::new();
    topology
        .stream("keys", spout.clone())
        .group_by(|key: &u32| *key)
        .persistent_aggregate("counts", Count);
    let mut expected = std::collections::BTreeMap::<u32, u64>::new();
    for keys in [(0..90_000).step_by(2), (0..100_000).step_by(3), (0..90_000).step_by(61)] {
        keys.clone().for_each(|key| *expected.entry(key).or_default() += 1);
        spout.push(keys);
        let job = topology.start(sandbox.options().workers(1)).unwrap();
        job.wait().unwrap();
        assert!(job.rows("counts").unwrap().map(Result::unwrap).eq(expected.clone()));
    }
}
