//! Tables whose path is `s3://BUCKET/KEY`.

// The layers, from the top. Each imports only from those below it.
mod spout;
mod store;

mod planner;

mod listing;
mod reading;

mod download;
mod positions;
mod selection;

mod place;

pub(super) use place::Place;
pub(super) use spout::ObjectSpout;
