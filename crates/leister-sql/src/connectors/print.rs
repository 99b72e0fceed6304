//! The connectors `print` and `blackhole`, and the sink that prints rows for a bare `SELECT` too.
//! Rows are printed after their commit, so a crash can lose lines but never repeats one.

use super::Opened;
use crate::connector::{self, Connector, SinkInput, SinkMode, TableContext};
use crate::data::batches::to_rows;
use crate::data::types::Type;
use crate::data::{Row, Value, json, text};
use arrow::datatypes::{Field, Fields};
use jiff::tz::TimeZone;
use leister::Result;
use leister::sink::{Sink, SinkContext};
use leister_formats::Options;
use rustix::process::{Signal, getpid, kill_process};
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use unicode_width::UnicodeWidthStr;

/// What printing adds to a job's guarantee.
pub(crate) const MAY_LOSE_LINES: &str = "a crash may lose printed lines";
/// Flink's signs for each `Change`.
pub(crate) const SIGNS: [&str; 4] = ["+I", "-U", "+U", "-D"];
/// The widest that a table's column gets. A longer value sticks out of it.
const MAX_WIDTH: usize = 60;

/// A table whose rows are printed as Flink's `print` connector does.
struct Print {
    prefix: String,
    fields: Fields,
    zone: TimeZone,
}

/// A table whose rows are discarded.
struct Blackhole;

pub(super) fn open(table: &TableContext, options: &mut Options) -> Opened {
    let prefix = options.text("print-identifier").map_or(String::new(), |name| name + "> ");
    Ok(Box::new(Print { prefix, fields: table.schema.fields(), zone: table.zone.clone() }))
}

pub(super) fn open_blackhole(_: &TableContext, _: &mut Options) -> Opened {
    Ok(Box::new(Blackhole))
}

impl Connector for Print {
    fn describe(&self) -> String {
        "printed".into()
    }

    fn has_partitions(&self) -> bool {
        true
    }

    fn sink(&self) -> Option<&dyn connector::Sink> {
        Some(self)
    }
}

impl connector::Sink for Print {
    fn write(&self, input: &SinkInput) -> Result<()> {
        let rows = input.map(&format!("printing {}", input.name()), |batch, out| {
            for (at, mut row) in to_rows(&batch.rows).enumerate() {
                row.push(batch.change(at).into());
                out.emit(at, row);
            }
            Ok(())
        })?;
        rows.sink(input.name(), Printer::changes(&self.prefix, self.fields.clone(), &self.zone));
        Ok(())
    }

    fn mode(&self) -> SinkMode {
        SinkMode::Retract
    }

    fn caveat(&self) -> Option<&str> {
        Some(MAY_LOSE_LINES)
    }
}

impl Connector for Blackhole {
    fn describe(&self) -> String {
        "discarded".into()
    }

    fn has_partitions(&self) -> bool {
        true
    }

    fn sink(&self) -> Option<&dyn connector::Sink> {
        Some(self)
    }
}

impl connector::Sink for Blackhole {
    fn write(&self, input: &SinkInput) -> Result<()> {
        input.discard()
    }

    fn discards_rows(&self) -> bool {
        true
    }

    fn mode(&self) -> SinkMode {
        SinkMode::Retract
    }
}

enum Style {
    /// As Flink's `print` does, after this prefix.
    Changes(String),
    JsonLines,
    Table,
}

/// The sink. In an updating stream, each row has its `Change` as one more value at its end.
pub(crate) struct Printer {
    style: Style,
    fields: Fields,
    zone: TimeZone,
    state: Mutex<PrinterState>,
}

#[derive(Default)]
struct PrinterState {
    pending: Pending,
    /// The widths of the table's columns, once a row has been printed.
    widths: Vec<usize>,
    /// Whether the reader of standard output has closed the pipe.
    is_closed: bool,
}

/// The rows of a transaction that is prepared but not yet published.
#[derive(Default)]
struct Pending {
    txid: u64,
    rows: Vec<Vec<Row>>,
}

impl Printer {
    fn new(style: Style, fields: Fields, zone: &TimeZone) -> Self {
        Self { style, fields, zone: zone.clone(), state: Mutex::default() }
    }

    /// Prints each row as Flink's `print` connector does.
    fn changes(prefix: &str, fields: Fields, zone: &TimeZone) -> Self {
        Self::new(Style::Changes(prefix.to_owned()), fields, zone)
    }

    /// Prints a table on a terminal, and JSON Lines into a pipe.
    pub fn results(fields: Fields, zone: &TimeZone) -> Self {
        Self::new(
            if std::io::stdout().is_terminal() { Style::Table } else { Style::JsonLines },
            fields,
            zone,
        )
    }

    fn render(&self, rows: &[Row], widths: &mut Vec<usize>) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        let sign = |row: &Row| {
            row.get(self.fields.len()).and_then(Value::as_int).map(|change| SIGNS[change as usize])
        };
        let has_signs = rows.first().is_some_and(|row| sign(row).is_some());
        let op = has_signs.then(|| Field::new("op", Type::Utf8, false).into());
        let fields = Fields::from_iter(op.into_iter().chain(self.fields.iter().cloned()));
        let signed = |row: &Row| {
            Row::from_iter(sign(row).map(Value::text).into_iter().chain(row.iter().cloned()))
        };
        let cells = |row: &Row, fields: &Fields| {
            Vec::from_iter(row.iter().zip(fields).map(|(value, field)| {
                escape_controls(&text::show(value, field.data_type(), &self.zone))
            }))
        };
        match &self.style {
            Style::Changes(prefix) => {
                rows.iter().try_for_each(|row| {
                    writeln!(
                        out,
                        "{prefix}{}[{}]",
                        sign(row).unwrap_or(SIGNS[0]),
                        cells(row, &self.fields).join(", ")
                    )
                })?;
            }
            Style::JsonLines => rows.iter().for_each(|row| {
                json::write_row(&signed(row), &fields, false, &mut out);
                out.push(b'\n');
            }),
            Style::Table => {
                out = table(
                    &fields,
                    rows.iter().map(|row| cells(&signed(row), &fields)).collect(),
                    widths,
                )
                .into()
            }
        }
        Ok(out)
    }

    pub fn print(&self, rows: &[Row]) -> Result<()> {
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let out = self.render(rows, &mut state.widths)?;
        let mut stdout = std::io::stdout().lock();
        match stdout.write_all(&out).and_then(|()| stdout.flush()) {
            // The reader, such as `head`, has closed the pipe, so the job stops.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                if !std::mem::replace(&mut state.is_closed, true) {
                    interrupt();
                }
                Ok(())
            }
            written => Ok(written?),
        }
    }
}

/// Stops the job as Ctrl-C would.
fn interrupt() {
    if let Err(error) = kill_process(getpid(), Signal::INT) {
        tracing::warn!("cannot stop the job: {error}");
    }
}

/// Escapes the characters that could move a terminal's cursor or start a line.
fn escape_controls(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    if text.contains(char::is_control) { text.chars().map(escape).collect() } else { text.into() }
}

/// Formats rows as a table. The header comes first, and again whenever the columns have had to
/// widen.
fn table(fields: &Fields, rows: Vec<Vec<String>>, widths: &mut Vec<usize>) -> String {
    let names = Vec::from_iter(fields.iter().map(|field| escape_controls(field.name())));
    let widest = |at: usize| {
        rows.iter()
            .chain([&names])
            .map(|row| row[at].width().min(MAX_WIDTH))
            .chain(widths.get(at).copied())
            .max()
    };
    let wanted = Vec::from_iter((0..names.len()).filter_map(widest));
    let rule = Vec::from_iter(wanted.iter().map(|&width| "─".repeat(width)));
    let header = (std::mem::replace(widths, wanted) != *widths).then_some([names, rule]);
    let line = |row: Vec<String>| {
        let padded = row.iter().zip(fields).zip(&*widths).map(|((cell, field), width)| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if field.data_type().is_numeric() { padding + cell } else { format!("{cell}{padding}") }
        });
        Vec::from_iter(padded).join("  ").trim_end().to_owned() + "\n"
    };
    header.into_iter().flatten().chain(rows).map(line).collect()
}

impl Sink<Row> for Printer {
    type Staged = Vec<Row>;
    type Position = ();

    fn stage(&self, rows: &[Row], staged: &mut Vec<Row>, _: &leister::BatchInfo) -> Result<usize> {
        staged.extend_from_slice(rows);
        Ok(2 * size_of_val(rows))
    }

    fn show(&self, rows: Vec<Row>) -> Result<Vec<String>> {
        let text = self.render(&rows, &mut Vec::new())?;
        Ok(String::from_utf8_lossy(&text).lines().map(Into::into).collect())
    }

    fn prepare(&self, staged: Vec<Vec<Row>>, (): &mut (), context: &SinkContext) -> Result<()> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).pending =
            Pending { txid: context.txid(), rows: staged };
        Ok(())
    }

    fn publish(&self, (): &(), context: &SinkContext) -> Result<()> {
        let Pending { txid, rows } =
            std::mem::take(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner).pending);
        if rows.is_empty() || txid > context.txid() { Ok(()) } else { self.print(&rows.concat()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_lines_up_and_repeats_its_header_only_when_it_widens() {
        let fields = Fields::from(vec![
            Field::new("name", Type::Utf8, true),
            Field::new("n", Type::Int64, true),
        ]);
        let (mut widths, row) =
            (Vec::new(), |name: &str, n: &str| vec![vec![escape_controls(name), n.to_owned()]]);
        assert_eq!(
            table(&fields, row("日本", "10"), &mut widths),
            "name   n\n────  ──\n日本  10\n"
        );
        assert_eq!(table(&fields, row("a", "7"), &mut widths), "a      7\n");
        assert_eq!(
            table(&fields, row("\x1b[2J", "7"), &mut widths),
            "name        n\n─────────  ──\n\\u{1b}[2J   7\n"
        );
    }
}
