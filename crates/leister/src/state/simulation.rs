//! Seeded simulations of tables, commits, flushes, snapshots and recovery against a naive model.

use super::*;
use crate::changelog::Recovered;
use crate::changelog::ledger::{Catalog, CommitRecord, Item};
use crate::changelog::remote::Shipper;
use crate::changelog::remote::simulated::SimulatedBucket;
use crate::codec::{key, serializer, value};
use crate::disk::Disk;
use crate::disk::simulated::SimulatedDisk;
use crate::error::Result;
use fastrand::Rng;
use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

type Model = BTreeMap<i32, String>;

/// So small that every few commits evict, flush and snapshot.
const BUDGET: Budget = Budget {
    table_bytes: 2000,
    batch_bytes: 0,
    tail_bytes: 1500,
    churning_tail_bytes: 1500 * 2,
    store_cache_bytes: 1 << 20,
    changelog_slack_bytes: 3000,
};

fn catalog() -> Catalog {
    Catalog {
        items: [("rows".into(), Item::State { id: 1, shape: Default::default() })].into(),
        last_state_id: 1,
        ..Catalog::default()
    }
}

fn start(disk: &Disk, root: &Path, backend: Backend) -> Result<Arc<Storage>> {
    let recovered = Recovered::open(disk.clone(), root, "job", false)?;
    Storage::start(recovered, None, &catalog(), &[], backend, BUDGET, |_| Ok(()))
}

fn start_on(bucket: &SimulatedBucket, disk: &Disk) -> Result<Arc<Storage>> {
    let mut recovered = Recovered::open(disk.clone(), Path::new("/state"), "job", false)?;
    let mut shipper = Some(Shipper::take_over(bucket.remote(), &mut recovered, false)?);
    let (seeded, budget) =
        (shipper.take_if(|it| it.has_base()), Budget { changelog_slack_bytes: 400_000, ..BUDGET });
    let storage =
        Storage::start(recovered, seeded, &catalog(), &[], Backend::Memory, budget, |_| Ok(()))?;
    let seed = |shipper| storage.recorder().seed(shipper, storage.view().runs(&catalog())?);
    shipper.map_or(Ok(()), seed).map(|()| storage)
}

fn rows(storage: &Storage) -> Vec<(i32, String)> {
    storage.view().rows(1, |bytes| value::decode(bytes)).unwrap().map(Result::unwrap).collect()
}

fn change_some_rows(
    rng: &mut Rng,
    table: &mut Table<String>,
    view: &View,
    model: &mut Model,
) -> Result<()> {
    let mut row = Vec::new();
    for _ in 0..rng.usize(..30) {
        let key = rng.i32(-40..40);
        key::write_row(&key, &mut row)?;
        let slot = table.slot(&row);
        table.load(view)?;
        assert_eq!(table.get(slot), model.get(&key));
        let value = (rng.u8(..4) > 0).then(|| rng.u64(..).to_string());
        table.change(slot).clone_from(&value);
        match value {
            Some(value) => model.insert(key, value),
            None => model.remove(&key),
        };
    }
    Ok(())
}

/// What the state must be at each txid that may have committed, and the last that surely has.
#[derive(Default)]
struct History {
    models: Vec<Model>,
    acknowledged: usize,
}

impl History {
    /// Checks the state that a start found, and commits up to `batches` more.
    fn resume(&mut self, rng: &mut Rng, storage: &Arc<Storage>, batches: usize) -> Result<()> {
        let txid = storage.view().txid as usize;
        assert!(txid >= self.acknowledged, "txid {} was lost", self.acknowledged);
        self.models.resize(txid + 1, Model::new());
        self.acknowledged = txid;
        let mut model = self.models[txid].clone();
        assert_eq!(rows(storage), Vec::from_iter(model.clone()));

        let mut table = Table::new(
            1,
            serializer::with_serde(),
            false,
            &storage.view(),
            Claim::new(Arc::default(), BUDGET.table_bytes, 1),
        )?;
        let mut sealed = VecDeque::new();
        for txid in (txid as u64 + 1..).take(batches) {
            change_some_rows(rng, &mut table, &storage.view(), &mut model)?;
            sealed.push_back((txid, table.seal(txid, &storage.view())?, model.clone()));
            // The table runs ahead of the commits, and none of that may show.
            while let Some((txid, delta, model)) = sealed.pop_front_if(|_| rng.u8(..3) > 0) {
                self.models.push(model.clone());
                storage.commit(
                    CommitRecord { txid, ..Default::default() },
                    Vec::from_iter(delta),
                    &Default::default(),
                )?;
                self.acknowledged = txid as usize;
                storage.maintain(Pace::Idle)?;
                storage.finish_background_work()?;
                assert_eq!(rows(storage), Vec::from_iter(model));
            }
        }
        Ok(())
    }
}

/// Returns the last txid.
fn simulate(seed: u64, simulated: &SimulatedDisk) -> usize {
    let (rng, disk, root) = (&mut Rng::with_seed(seed), simulated.disk(), Path::new("/state"));
    let mut history = History::default();
    for round in 0..8 {
        let healthy = round == 7;
        match healthy {
            true => simulated.heal(),
            false => simulated.break_after(rng.u64(..70), ErrorKind::StorageFull),
        }
        let outcome = start(&disk, root, Backend::Memory).and_then(|storage| {
            history.resume(rng, &storage, 12)?;
            storage.recorder().seal()
        });
        if let Err(error) = outcome {
            assert!(
                !healthy && error.to_string().contains("free some space"),
                "seed {seed}: {error}"
            );
        }
        // Otherwise only the process died, and what it wrote is still in the page cache.
        if rng.bool() {
            simulated.lose_power(rng);
        }
    }
    history.acknowledged
}

#[test]
fn no_commit_is_lost_or_torn_by_power_loss_or_a_full_disk() {
    let commits: usize = (0..60).map(|seed| simulate(seed, &SimulatedDisk::default())).sum();
    assert!(commits > 1500, "only {commits} commits");
    assert_eq!(simulate(7, &SimulatedDisk::default()), simulate(7, &SimulatedDisk::default()));
}

#[test]
#[should_panic]
fn the_simulation_notices_a_missing_fsync() {
    for seed in 0..60 {
        let disk = SimulatedDisk::default();
        disk.skip_file_syncs();
        simulate(seed, &disk);
    }
}

#[test]
fn state_stays_whole_across_restarts_backends_and_a_lost_store() {
    let (rng, dir, mut history) =
        (&mut Rng::with_seed(5), tempfile::tempdir().unwrap(), History::default());
    let store = dir.path().join("store");
    for (round, backend) in
        [Backend::Disk, Backend::Disk, Backend::Memory, Backend::Disk, Backend::Disk, Backend::Disk]
            .into_iter()
            .enumerate()
    {
        if round == 5 {
            std::fs::remove_dir_all(&store).unwrap();
        }
        let storage = start(&Disk::default(), dir.path(), backend).unwrap();
        history.resume(rng, &storage, 40).unwrap();
        assert!(storage.changelog().bytes() < 12_000, "snapshots keep the changelog short");
        storage.close();
        assert!(store.exists());
    }
}

/// Machines take over from one another, and those before them wake up and try to commit.
fn simulate_takeovers(seed: u64) -> usize {
    let (rng, bucket) = (&mut Rng::with_seed(seed), SimulatedBucket::new(seed));
    let (mut history, mut machines) =
        (History::default(), [(); 3].map(|()| (SimulatedDisk::default(), None::<Arc<Storage>>)));
    for round in 0..10 {
        let (at, healthy) = (rng.usize(..3), round == 9);
        let (disk, running) = &mut machines[at];
        running.take().inspect(|storage| storage.close());
        match rng.u8(..3) {
            0 => *disk = SimulatedDisk::default(),
            1 => disk.lose_power(rng),
            _ => {}
        }
        disk.heal();
        if !healthy && rng.bool() {
            disk.break_after(rng.u64(..120), ErrorKind::StorageFull);
        }
        bucket.fail_one_in(if healthy { 0 } else { 40 });
        let outcome = start_on(&bucket, &disk.disk()).and_then(|storage| {
            history.resume(rng, running.insert(storage), 14)?;
            running
                .take_if(|_| rng.u8(..4) == 0)
                .map_or(Ok(()), |storage| storage.recorder().seal())
        });
        if let Err(error) = &outcome {
            let is_planted = ["free some space", "simulated outage"]
                .iter()
                .any(|it| error.to_string().contains(it));
            assert!(!healthy && is_planted, "seed {seed}: {error}");
            running.take().inspect(|storage| storage.close());
            continue;
        }
        for (_, (_, paused)) in
            machines.iter_mut().enumerate().filter(|(other, _)| *other != at && rng.bool())
        {
            let Some(paused) = paused.take() else { continue };
            let record = CommitRecord { txid: paused.view().txid + 1, ..Default::default() };
            let refusal = paused.commit(record, Vec::new(), &Default::default()).unwrap_err();
            assert!(refusal.to_string().contains("has taken over"), "seed {seed}: {refusal}");
            paused.close();
        }
    }
    assert!(bucket.count() < 25, "seed {seed}: clean-up has left {} objects", bucket.count());
    history.acknowledged
}

#[test]
fn no_commit_is_lost_to_a_faulty_object_store_a_lost_disk_or_a_writer_that_wakes_up() {
    let commits: usize = (0..40).map(simulate_takeovers).sum();
    assert!(commits > 2000, "only {commits} commits");
}

#[test]
fn a_store_that_ignores_conditions_is_refused() {
    let bucket = SimulatedBucket::new(0);
    bucket.overwrite();
    let refusal = start_on(&bucket, &SimulatedDisk::default().disk()).err().unwrap();
    assert!(refusal.to_string().contains("cannot keep a second writer out"));
}
