//! Running a job to its end through crashes that a seed picks.

use crate::process::local_points;
use fastrand::Rng;
use leister::testing::{Fault, Faults};
use leister::{ErrorKind, Job, Options, Topology};

/// Crashes the job up to three times within its first `txids`, with another worker count and batch
/// size for each run, and returns it once it has ended.
pub fn run_through_crashes(
    topology: &Topology,
    options: &Options,
    rng: &mut Rng,
    txids: u64,
) -> Job {
    let points = Vec::from_iter(local_points());
    let faults = (0..rng.u8(..4)).fold(Faults::new(), |faults, _| {
        faults.at(points[rng.usize(..points.len())], rng.u64(1..=txids), Fault::Crash)
    });
    loop {
        let batch_size = rng.choice([2, 7, 30, 100_000]).unwrap();
        let options =
            options.clone().faults(&faults).workers(rng.usize(1..5)).batch_size(batch_size);
        let job = topology.start(options).unwrap();
        match job.wait_timeout(crate::PATIENCE).expect("the job ends") {
            Ok(_) => return job,
            Err(error) => assert_eq!(error.kind(), ErrorKind::Crashed, "{error}"),
        }
    }
}
