//! A stream–table join: each page view with its user's latest zip code.

use leister::time::TableLoad;
use leister::{App, files};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct View {
    user_id: u64,
    url: String,
}

#[derive(Clone, Deserialize)]
struct User {
    user_id: u64,
    /// An empty one deletes the user.
    zip: Option<String>,
}

fn main() -> std::process::ExitCode {
    App::new("zip_codes")
        .about("Adds each user's zip code to their page views")
        .arg("VIEWS", "JSON Lines with user_id and url")
        .arg("USERS", "CSV of user_id,zip; a later row replaces an earlier one")
        .arg("OUTPUT", "The folder for rows of user_id,url,zip")
        .main(|topology, args| {
            let users = topology
                .stream("users", files::read_csv::<User>(args.path("USERS")?))
                .map(|user| (user.user_id, user.zip));
            topology
                .stream("views", files::read_json_lines::<View>(args.path("VIEWS")?))
                .group_by(|view| view.user_id)
                .join_latest("zips", &users, TableLoad::First)
                .map(|(view, zip)| (view.user_id, view.url, zip))
                .sink("located", files::csv(args.path("OUTPUT")?));
            Ok(())
        })
}
