//! Reading the rows that a table already has, while its log is read too.
//!
//! The table is read in *chunks*, in the order of a key, each in a short transaction. A chunk joins
//! the first batch whose round has every transaction that the chunk has seen. A change then counts if
//! its row is in an earlier chunk, or is in this one and the chunk has not seen its transaction. So
//! after each batch, the job has all rows up to some key as of the end of the round.

use super::changes::Logged;
use super::layout::Layout;
use super::position::Snapshot;
use super::receiver::Limits;
use super::slot::log_end;
use super::table::CdcTable;
use crate::postgres::Postgres;
use crate::postgres::catalog::{column_list, literal_list};
use crate::postgres::connection::begin_with_text_forms;
use crate::postgres::rows::{Cell, Lsn, bytes_of, texts_of};
use leister::{Error, Result};
use std::time::{Duration, Instant};
use tokio_postgres::SimpleQueryRow;

/// How many rows a chunk has before their size is known, and at most.
const FIRST_CHUNK_ROWS: u64 = 1024;
const MAX_CHUNK_ROWS: u64 = 200_000;
/// How many keys one statement compares.
const COMPARED_KEYS: usize = 10_000;

/// Which transactions a query sees.
struct Visibility {
    /// The first id that it does not see.
    next: u32,
    /// The earlier ones that it does not see.
    running: Vec<u32>,
}

impl Visibility {
    const SELECT: &str = "SELECT pg_current_snapshot()";

    /// Parses `xmin:xmax:xip,…`. The log has only the low 32 bits of an id.
    fn parse(text: &str) -> Result<Self> {
        let xid = |text: &str| text.parse::<u64>().ok().map(|xid| xid as u32);
        let parse = || {
            let (next, running) = text.split_once(':')?.1.split_once(':')?;
            let running = running.split_terminator(',').map(xid).collect::<Option<_>>()?;
            Some(Self { next: xid(next)?, running })
        };
        parse().ok_or_else(|| Error::failed(format!("{text:?} is no snapshot of PostgreSQL's")))
    }

    fn sees(&self, xid: u32) -> bool {
        (xid.wrapping_sub(self.next) as i32) < 0 && !self.running.contains(&xid)
    }
}

/// Some rows of a table, as one query has seen them.
pub(super) struct Chunk {
    /// The rows that the job has before it, and with it.
    pub from: Snapshot,
    pub to: Snapshot,
    pub rows: Vec<SimpleQueryRow>,
    /// What a row weighs on average.
    pub row_bytes: Option<u64>,
    /// A place in the log that is after every transaction that it has seen.
    pub until: Lsn,
    visibility: Visibility,
}

/// How large a chunk may be.
pub(super) struct ChunkSize {
    pub max_rows: u64,
    pub max_bytes: u64,
    /// What a row of the last chunk weighed.
    pub row_bytes: Option<u64>,
    /// For a table with no key, which is one chunk.
    pub limits: Limits,
}

impl Chunk {
    /// Reads the rows that follow those of `from`.
    pub fn read(
        server: &Postgres,
        table: &CdcTable,
        layout: &Layout,
        from: &Snapshot,
        size: &ChunkSize,
    ) -> Result<Self> {
        let fitting = size.row_bytes.map_or(FIRST_CHUNK_ROWS, |each| size.max_bytes / each + 1);
        let wanted = fitting.min(size.max_rows).min(MAX_CHUNK_ROWS);
        let is_ordered = !layout.order.is_empty();
        let order = column_list(layout.columns_at(&layout.order));
        let mut select =
            format!("SELECT {} FROM {}", column_list(&layout.columns), layout.only_name());
        if let Snapshot::UpTo(key) = from {
            select += &format!(" WHERE ({order}) > ({})", literal_list(key));
        }
        if is_ordered {
            select += &format!(" ORDER BY {order} LIMIT {wanted}");
        }
        // The lock comes first, since a snapshot from before a rewrite would see no rows. The log has
        // all rows, so a policy that hides some must fail the query.
        let limit = server.address.timeout;
        let statements = format!(
            "{} SET LOCAL row_security = off; LOCK {} IN ACCESS SHARE MODE; {}; {select}; COMMIT",
            begin_with_text_forms("REPEATABLE READ READ ONLY", limit),
            layout.only_name(),
            Visibility::SELECT
        );
        let (mut visibility, mut rows, mut bytes, mut is_cut) = (None, Vec::new(), 0, false);
        server.each_row(&statements, limit, |row| {
            if visibility.is_none() {
                visibility = Some(texts_of(&row).flatten().collect::<String>());
            } else if is_ordered && bytes > 2 * size.max_bytes {
                is_cut = true;
            } else if is_ordered || size.limits.fits(rows.len(), bytes as usize) {
                bytes += bytes_of(&row);
                rows.push(row);
            } else {
                return Err(table.refusal(
                    "has no unique key, so its rows must all be read in one commit, and they do not \
                     fit; give it a primary key, or raise --memory",
                ));
            }
            Ok(())
        })?;
        let has_more = is_ordered && (is_cut || rows.len() as u64 == wanted);
        let to = rows.last().filter(|_| has_more).map_or(Snapshot::Done, |last| {
            let text =
                |&at: &usize| texts_of(last).nth(at).flatten().unwrap_or_default().to_owned();
            Snapshot::UpTo(layout.order.iter().map(text).collect())
        });
        Ok(Self {
            from: from.clone(),
            to,
            row_bytes: bytes.checked_div(rows.len() as u64),
            rows,
            until: log_end(server)?,
            visibility: Visibility::parse(&visibility.unwrap_or_default())?,
        })
    }

    /// Whether it has seen all of `changes`.
    pub fn has_seen(&self, changes: &[Logged]) -> bool {
        changes.iter().all(|logged| self.visibility.sees(logged.xid))
    }
}

/// Keeps those of `changes` that count for a job which has the rows `read`, and now gets `chunk`.
pub(super) fn keep_relevant(
    changes: &mut Vec<Logged>,
    server: &Postgres,
    layout: &Layout,
    is_keyed: bool,
    read: &Snapshot,
    chunk: Option<&Chunk>,
) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    wait_until_visible(server, changes)?;
    let rows = changes.iter().flat_map(|logged| [&logged.change.before, &logged.change.after]);
    let rows = Vec::from_iter(rows.flatten().map(Vec::as_slice));
    let is_read = are_among(server, layout, &rows, read)?;
    let is_in_chunk =
        are_among(server, layout, &rows, chunk.map_or(&Snapshot::NotBegun, |own| &own.to))?;
    let mut places = is_read.into_iter().zip(is_in_chunk);
    changes.retain_mut(|Logged { xid, change }| {
        let is_unseen = chunk.is_some_and(|chunk| !chunk.visibility.sees(*xid));
        let mut counts = |row: &Option<_>| {
            let place = row.as_ref().and_then(|_| places.next());
            place.is_some_and(|(is_read, is_in_chunk)| is_read || (is_in_chunk && is_unseen))
        };
        let (has_before, has_after) = (counts(&change.before), counts(&change.after));
        // An old key that the job lacks does no harm, and shows that the row has moved.
        change.before.take_if(|_| !(has_before || (is_keyed && has_after)));
        change.after.take_if(|_| !has_after);
        has_before || has_after
    });
    Ok(())
}

/// Waits until queries see `changes`, so that a later chunk has those that do not count now. A commit
/// is in the log a moment before that, or for as long as it waits for a synchronous standby.
fn wait_until_visible(server: &Postgres, changes: &[Logged]) -> Result<()> {
    let started = Instant::now();
    while started.elapsed() < server.address.timeout {
        let [text] = server.texts(Visibility::SELECT)?.pop().unwrap_or_default();
        let visibility = Visibility::parse(&text)?;
        if changes.iter().all(|logged| visibility.sees(logged.xid)) {
            return Ok(());
        }
        std::thread::sleep(started.elapsed().min(Duration::from_millis(200)));
    }
    Err(server.address.unavailable("a commit is waiting, perhaps for a synchronous standby"))
}

/// For each of `rows`, whether its key is among those of `snapshot`. The server compares the keys,
/// since only it knows their types and collations.
fn are_among(
    server: &Postgres,
    layout: &Layout,
    rows: &[&[Cell]],
    snapshot: &Snapshot,
) -> Result<Vec<bool>> {
    let Snapshot::UpTo(last) = snapshot else {
        return Ok(vec![*snapshot == Snapshot::Done; rows.len()]);
    };
    let mut answers = Vec::new();
    for rows in rows.chunks(COMPARED_KEYS) {
        let (mut arrays, mut names, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for &at in &layout.order {
            let texts = Vec::from_iter(rows.iter().map(|row| text_of(&row[at])));
            arrays.push(format!("ARRAY[{}]::text[]", literal_list(&texts)));
            names.push(format!("part{at}"));
            values.push(format!("part{at}::{}", layout.columns[at].type_clause));
        }
        let [arrays, names, values] = [arrays, names, values].map(|list| list.join(", "));
        let select = format!(
            "SELECT ({values}) <= ({}) FROM unnest({arrays}) WITH ORDINALITY AS keys ({names}, n)
             ORDER BY n",
            literal_list(last)
        );
        answers.extend(server.texts(&select)?.into_iter().map(|[answer]| answer == "t"));
    }
    Ok(answers)
}

/// The text of a cell of a key.
pub(super) fn text_of(cell: &Cell) -> String {
    match cell {
        Cell::Text(text) => String::from_utf8_lossy(text).into(),
        _ => String::new(),
    }
}
