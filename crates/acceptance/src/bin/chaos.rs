//! Runs the job `clustered` on real servers while input keeps coming, and then checks every result.
//!
//! - `chaos kills N [SEED]` kills it N times, and now and then takes its state folder, crashes Redis
//!   or MinIO, or starts a second process on its changelog.
//! - `chaos soak MINUTES` leaves it alone, and fails if what it uses has grown.

use fastrand::Rng;
use leister_acceptance::http::Client;
use leister_acceptance::process::Process;
use leister_acceptance::s3::S3;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::servers::{Kind, Server};
use leister_acceptance::traffic::Traffic;
use leister_acceptance::{ms, wait_until};
use std::process::ExitCode;
use std::time::Instant;

struct Rig {
    redis: Server,
    s3: S3,
}

fn has_failed(job: &Process) -> bool {
    job.said().contains("clustered: error: ")
}

impl Rig {
    fn start(&self, sandbox: &Sandbox, options: &str) -> Process {
        let program = std::env::current_exe().unwrap().with_file_name("clustered");
        let (store, changelog) = (self.redis.url(), self.s3.url("job"));
        let args = format!("--store {store} --changelog {changelog} --memory 4MiB {options}");
        Process::start(sandbox, program.to_str().unwrap(), &args)
    }

    fn kill_often(&mut self, sandbox: &Sandbox, kills: u64, rng: &mut Rng) {
        let mut others = [0; 4];
        for _ in 0..kills {
            let options = format!("--follow --roll-interval 100ms --workers {}", rng.u8(1..5));
            let job = self.start(sandbox, &options);
            let has_started = || job.said().contains("guarantee") || has_failed(&job);
            // One kill in five lands in the start, or in a restore.
            let trouble = rng.usize(..100);
            if trouble < 80 {
                wait_until("it has started", has_started);
            }
            std::thread::sleep(ms(rng.u64(..200)));
            let rival = (trouble < 3).then(|| self.start(sandbox, "--follow --state rival"));
            match trouble {
                _ if let Some(rival) = &rival => {
                    wait_until("one gives way", || has_failed(&job) || has_failed(rival));
                    assert!(!has_failed(rival), "the newer writer must win: {}", rival.said());
                }
                3..6 => self.redis.restart(),
                6 => self.s3.restart(),
                _ => {}
            }
            std::thread::sleep(ms(rng.u64(..100)));
            for ended in [Some(job), rival].into_iter().flatten().map(Process::kill) {
                assert!(
                    ended.code.is_none() || ended.said.contains("has taken over"),
                    "{}",
                    ended.said
                );
            }
            let is_lost =
                rng.u8(..10) == 0 && std::fs::remove_dir_all(sandbox.path(".leister")).is_ok();
            let happened = [is_lost, trouble < 3, (3..6).contains(&trouble), trouble == 6];
            others.iter_mut().zip(happened).for_each(|(count, it)| *count += u64::from(it));
        }
        let [lost, rivals, redis, minio] = others;
        println!(
            "{kills} kills, {lost} lost folders, {rivals} second writers, {redis} crashes of Redis and {minio} of MinIO"
        );
    }

    fn soak(&self, sandbox: &Sandbox, minutes: u64) {
        let job = self.start(sandbox, "--follow --http 0");
        let own = |name: &str| format!("/proc/{}/{name}", job.id());
        let (mut samples, mut before) = (Vec::new(), [0.0; 2]);
        println!("memory, MiB | state folder, MiB | bucket, MiB | open files | mean commit, ms");
        for _ in 0..minutes * 6 {
            std::thread::sleep(ms(10_000));
            let metrics = Client::connect_to(&job).get("/metrics").1;
            let number = |text: &str, name: &str| -> f64 {
                text.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
            };
            let now =
                ["sum", "count"].map(|it| number(&metrics, &format!("duration_seconds_{it}")));
            let sample = [
                number(&std::fs::read_to_string(own("status")).unwrap(), "VmRSS:") / 1024.0,
                sandbox.disk_bytes(".leister") as f64 / 1048576.0,
                self.s3.disk_bytes() as f64 / 1048576.0,
                std::fs::read_dir(own("fd")).unwrap().count() as f64,
                1000.0 * (now[0] - before[0]) / (now[1] - before[1]),
            ];
            before = now;
            samples.push(sample);
        }
        // Disk use rises and falls with each snapshot, so whole quarters of the run are compared.
        let mean = |part: &[[f64; 5]]| -> [f64; 5] {
            std::array::from_fn(|at| part.iter().map(|it| it[at]).sum::<f64>() / part.len() as f64)
        };
        let quarters = Vec::from_iter(samples.chunks_exact(samples.len() / 4).map(mean));
        quarters.iter().for_each(|it| println!("{}", it.map(|it| format!("{it:.1}")).join(" | ")));
        let is_flat =
            |at: usize| quarters[3][at] <= 1.25 * quarters[0][at].max(quarters[1][at]) + 1.0;
        assert!((0..5).all(is_flat), "something has grown");
    }
}

fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args().skip(1));
    let number = |at: usize| args.get(at)?.parse::<u64>().ok();
    let (Some(mode @ ("kills" | "soak")), Some(count @ 1..)) =
        (args.first().map(|it| &**it), number(1))
    else {
        eprintln!("chaos kills N [SEED], or chaos soak MINUTES");
        return ExitCode::from(2);
    };
    let (mut rig, sandbox) =
        (Rig { redis: Server::start(Kind::Redis), s3: S3::start() }, Sandbox::default());
    let started = Instant::now();
    let traffic = Traffic::during(&sandbox, ms(40), || match mode {
        "kills" => rig.kill_often(&sandbox, count, &mut Rng::with_seed(number(2).unwrap_or(0))),
        _ => rig.soak(&sandbox, count),
    });
    // A job that is killed so often falls behind, and gets as long as the input took to catch up.
    let (mut last, deadline) = (rig.start(&sandbox, ""), Instant::now() + started.elapsed());
    while !last.has_ended() && Instant::now() < deadline {
        std::thread::sleep(ms(50));
    }
    let ended = last.wait();
    ended.expect(0, &[" 0 late"]);
    println!("{}", ended.said.lines().last().unwrap_or_default());
    println!("every result of {} views is exact", traffic.check(&sandbox, &rig.redis));
    ExitCode::SUCCESS
}
