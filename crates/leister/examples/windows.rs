//! A windowed aggregate: each user's page views in each hour of event time.

use leister::aggregate::Count;
use leister::time::{Watermarks, Windows};
use leister::{App, files};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Serialize, Deserialize)]
struct View {
    user_id: u64,
    ts: i64,
}

fn main() -> std::process::ExitCode {
    App::new("windows")
        .about("Counts each user's page views by the hour")
        .arg("INPUT", "JSON Lines with user_id, and ts in epoch milliseconds")
        .arg("OUTPUT", "The folder for rows of window_start_ms,user_id,count")
        .main(|topology, args| {
            topology
                .stream("views", files::read_json_lines::<View>(args.path("INPUT")?))
                .event_time(Watermarks::delayed_by(Duration::from_secs(5)), |view| view.ts)
                .group_by(|view| view.user_id)
                .window("hourly", Windows::tumbling(Duration::from_secs(3600)), Count)
                .map(|(user_id, window, count)| (window.start, user_id, count))
                .sink("counts", files::csv(args.path("OUTPUT")?));
            Ok(())
        })
}
