//! The page, and what it asks for each second. Nothing under `/page` is promised to other programs.

mod charts;

use crate::changelog::ledger::Item;
use crate::changelog::shape::RowKind;
use crate::clock::Clock;
use crate::error::Result;
use crate::runtime::{Launch, letters};
use crate::state::Question;
use serde_json::{Value, json};
use std::hash::{BuildHasher, RandomState};

/// The page, which holds nothing of the job, and the policy under which no other script can run in it.
pub(super) fn html() -> (String, String) {
    let nonce = format!("{:016x}", RandomState::new().hash_one(()));
    let scripts = [
        include_str!("dom.js"),
        include_str!("graph.js"),
        include_str!("browse.js"),
        include_str!("live.js"),
    ];
    let own = format!(
        "<style nonce=\"{nonce}\">{}</style><script type=\"module\" nonce=\"{nonce}\">{}</script></head>",
        include_str!("style.css"),
        scripts.concat()
    );
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    (include_str!("index.html").replacen("</head>", &own, 1), policy)
}

pub(super) fn overview(launch: &Launch) -> Result<String> {
    let ((reasons, sighting), shared, mut status) =
        (launch.why(), launch.shared().ok(), Vec::new());
    let mut states = Vec::new();
    if let Some(shared) = &shared {
        shared.inspect(&Question::Status { json: true }, &mut status)?;
        let is_shown = |item: &Item| matches!(item, Item::State { shape, .. } if shape.kind != RowKind::Schedule);
        states.extend(shared.catalog.items.iter().filter(|it| is_shown(it.1)).map(|it| it.0));
        // Those that SQL has named come last.
        states.sort_by_key(|name| (name.contains('.'), name.contains('-')));
    }
    let overview = json!({
        "job": launch.dataflow.job,
        "blocks": launch.dataflow.outline.blocks,
        "reasons": reasons,
        "commits": launch.watch.commits(),
        "retries": sighting.retries,
        "charts": charts::all(&launch.watch.history(), Clock::System.now_ms() / 1000)?,
        "states": states,
        "functions": Vec::from_iter(launch.dataflow.queries.keys()),
        "letters": launch.options.dead_letters.as_deref().map(letters::latest).transpose()?,
        "status": serde_json::from_slice::<Value>(&status).ok(),
    });
    Ok(overview.to_string())
}
