//! The coordinator, tables, commits, snapshots, recovery and clean-up, on disks and a bucket that
//! fail as a seed picks. Then all is healed, and the job must reach the end of its input.
//!
//! One thread takes every step, so a seed always runs the same way. `SEEDS=FROM..TO` runs others.

mod model;
mod process;

use crate::changelog::remote::simulated::SimulatedBucket;
use crate::disk::simulated::{Breakage, SimulatedDisk};
use crate::error::Error;
use fastrand::Rng;
use model::Model;
use process::Process;
use std::sync::Mutex;

const FAULTY_STEPS: usize = 400;
/// What a healthy process may take to read the rest of the input.
const HEALTHY_STEPS: usize = 20_000;
const MAX_OBJECTS_LEFT: usize = 30;

#[derive(Default)]
struct Machine {
    disk: SimulatedDisk,
    process: Option<Process>,
}

struct World {
    rng: Rng,
    /// With a bucket there are several, whose processes may run at once.
    machines: Vec<Machine>,
    bucket: Option<SimulatedBucket>,
    model: Model,
    /// All that has gone wrong, in order.
    errors: Vec<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let bucket = rng.bool().then(|| SimulatedBucket::new(seed));
        let count = if bucket.is_some() { 3 } else { 1 };
        let machines = (0..count).map(|_| Machine::default()).collect();
        Self { model: Model::new(&mut rng), rng, machines, bucket, errors: Vec::new() }
    }

    /// A process may fail only by what was planted.
    fn note(&mut self, error: &Error) {
        let planted = ["free some space", "simulated", "has taken over"];
        assert!(planted.iter().any(|it| error.to_string().contains(it)), "{error}");
        self.errors.push(error.to_string());
    }

    /// Ends a machine's process, and perhaps more than that.
    fn bring_down(&mut self, at: usize) {
        let Machine { disk, process } = &mut self.machines[at];
        *process = None;
        disk.heal();
        match self.rng.u8(..5) {
            0 if self.bucket.is_some() => *disk = SimulatedDisk::default(),
            0..=2 => disk.lose_power(&mut self.rng),
            // What it wrote is still in the page cache.
            _ => {}
        }
    }

    fn start(&mut self, at: usize) -> Result<Process, Error> {
        self.bring_down(at);
        let (rng, disk) = (&mut self.rng, &self.machines[at].disk);
        if let Some(breakage) = Breakage::ALL.get(rng.usize(..5)) {
            disk.break_after(rng.u64(..60), *breakage);
        }
        self.bucket.iter().for_each(|it| it.fail_one_in(rng.choice([0, 0, 80]).unwrap()));
        Process::start(disk, self.bucket.as_ref(), &mut self.model, rng)
    }

    fn take_faulty_step(&mut self) {
        let running = self.machines.iter().enumerate().filter(|(_, it)| it.process.is_some());
        let at = self.rng.choice(Vec::from_iter(running.map(|(at, _)| at)));
        let Some(at) = at.filter(|_| self.rng.u8(..80) > 0) else {
            let at = self.rng.usize(..self.machines.len());
            match self.start(at) {
                Ok(process) => self.machines[at].process = Some(process),
                Err(error) => self.note(&error),
            }
            return;
        };
        let mut process = self.machines[at].process.take().unwrap();
        match process.step(&mut self.model, &mut self.rng, true) {
            Ok(goes_on) => self.machines[at].process = goes_on.then_some(process),
            Err(error) => self.note(&error),
        }
    }

    fn heal_and_finish(&mut self) {
        self.bucket.iter().for_each(|bucket| bucket.fail_one_in(0));
        let at = self.rng.usize(..self.machines.len());
        self.bring_down(at);
        self.model.extend_input(&mut self.rng);
        let (disk, Self { rng, model, bucket, .. }) = (self.machines[at].disk.clone(), self);
        let mut process = Process::start(&disk, bucket.as_ref(), model, rng).unwrap();
        let has_ended = (0..HEALTHY_STEPS).any(|_| !process.step(model, rng, false).unwrap());
        assert!(has_ended && model.is_done(), "the healed job does not finish");
        drop(process);
        disk.lose_power(rng);
        let disk = if bucket.is_some() { SimulatedDisk::default() } else { disk };
        Process::start(&disk, bucket.as_ref(), model, rng).unwrap();
        let objects = bucket.as_ref().map_or(0, SimulatedBucket::count);
        assert!(objects <= MAX_OBJECTS_LEFT, "clean-up has left {objects} objects");
    }
}

/// Where each commit ended in the input, and each error.
fn simulate(seed: u64) -> (Vec<usize>, Vec<String>) {
    let mut world = World::new(seed);
    (0..FAULTY_STEPS).for_each(|_| world.take_faulty_step());
    world.heal_and_finish();
    (world.model.offsets, world.errors)
}

#[test]
fn no_commit_is_lost_torn_or_doubled_and_a_healed_job_finishes() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..300".into());
    let (from, to) = seeds.split_once("..").unwrap();
    let seeds = Mutex::new(from.parse::<u64>().unwrap()..to.parse().unwrap());
    let (failed, totals) = (Mutex::new(Vec::new()), Mutex::new([0; 4]));
    let work = || {
        while let Some(seed) = { seeds.lock().unwrap().next() } {
            let Ok((offsets, errors)) = std::panic::catch_unwind(|| simulate(seed)) else {
                return failed.lock().unwrap().push(seed);
            };
            let count = |phrase| errors.iter().filter(|it| it.contains(phrase)).count();
            let own = [offsets.len(), count("space"), count("simulated"), count("taken over")];
            totals.lock().unwrap().iter_mut().zip(own).for_each(|(total, own)| *total += own);
        }
    };
    // More threads than cores, since the code under test pauses before it tries the bucket again.
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(work))));
    let (failed, totals) = (failed.into_inner().unwrap(), totals.into_inner().unwrap());
    assert!(failed.is_empty(), "the seeds {failed:?} fail");
    println!("commits, full disks, other faults and fenced writers: {totals:?}");
    assert!(!totals.contains(&0), "some kind of fault never came");
}

#[test]
fn a_seed_always_runs_the_same_way() {
    (0..10).for_each(|seed| assert_eq!(simulate(seed), simulate(seed)));
}
