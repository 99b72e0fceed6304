//! A table–table join: each user's profile with that user's settings, kept up to date.
//!
//! Both inputs are changes, such as `{"user_id":7,"row":{"name":"Ada"}}`. A `row` of `null` deletes.

use leister::{App, files};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Change<R> {
    user_id: u64,
    row: Option<R>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Profile {
    name: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Settings {
    language: String,
}

fn main() -> std::process::ExitCode {
    App::new("profiles")
        .about("Joins changes to users' profiles with changes to their settings")
        .arg("PROFILES", "JSON Lines of user_id and a row with name")
        .arg("SETTINGS", "JSON Lines of user_id and a row with language")
        .arg("OUTPUT", "The folder for the changes to the joined table")
        .main(|topology, args| {
            let profiles = topology
                .stream("profiles", files::read_json_lines(args.path("PROFILES")?))
                .map(|change: Change<Profile>| (change.user_id, change.row));
            let settings = topology
                .stream("settings", files::read_json_lines(args.path("SETTINGS")?))
                .map(|change: Change<Settings>| (change.user_id, change.row));
            profiles
                .table_join("users", &settings)
                .map(|(user_id, row)| Change { user_id, row })
                .sink("changes", files::json_lines(args.path("OUTPUT")?));
            Ok(())
        })
}
