//! Opening a job's state: from the folder alone, or as a copy of its remote changelog.

use super::dataflow::Dataflow;
use super::options::Options;
use super::{catalog, upgrade};
use crate::changelog::Recovered;
use crate::changelog::ledger::Catalog;
use crate::changelog::remote::{Remote, Shipper, Wanted, fetch};
use crate::error::{Error, Result};
use crate::state::{Budget, Storage};
use std::sync::Arc;

pub(super) struct Opened {
    pub storage: Arc<Storage>,
    pub catalog: Catalog,
    /// The writer of a remote changelog that has no state yet.
    pub unseeded: Option<Shipper>,
}

pub(super) fn open(
    dataflow: &Dataflow,
    options: &Options,
    mut recovered: Recovered,
    budget: Budget,
) -> Result<Opened> {
    let parts = &dataflow.parts;
    let shipper = match (&options.changelog, recovered.copy_of()) {
        (None, None) => None,
        (None, Some(location)) => {
            return Err(Error::usage(format!(
                "{}: this folder is only a copy of a changelog; pass --changelog {location}, or to \
                 do without it, use a folder that `leister state restore` has made",
                recovered.root().display()
            )));
        }
        (Some(location), _) => {
            let may_be_new = recovered.copy_of().is_none();
            let remote = Remote::open(location, may_be_new, budget.batch_bytes as u64)?;
            // A process that is running goes on until this one has caught up, and is found fit.
            if !options.fresh {
                fetch(&remote, &mut recovered, &Wanted::Latest)?;
            }
            let (before, now) =
                (recovered.ledger(), catalog::reconcile(parts, recovered.ledger(), options)?);
            upgrade::migrations(parts, &before.catalog, &now)?;
            Some(Shipper::take_over(remote, &mut recovered, options.fresh)?)
        }
    };
    let catalog = catalog::reconcile(parts, recovered.ledger(), options)?;
    let before = recovered.ledger().catalog.clone();
    let migrations = upgrade::migrations(parts, &before, &catalog)?;
    let check = |view: &_| upgrade::check_rows(parts, &before, &catalog, &migrations, view);
    let (shipper, unseeded) = match shipper {
        Some(shipper) if !shipper.has_base() => (None, Some(shipper)),
        seeded => (seeded, None),
    };
    let storage =
        Storage::start(recovered, shipper, &catalog, &migrations, options.backend, budget, check)?;
    Ok(Opened { storage, catalog, unseeded })
}
