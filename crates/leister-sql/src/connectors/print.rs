//! Rows on standard output. They are printed once they have committed, so a crash can lose lines
//! but never repeats one.

use crate::data::types::Type;
use crate::data::{Row, Value, json, text};
use arrow::datatypes::{Field, Fields};
use jiff::tz::TimeZone;
use leister::internal::harmless;
use leister::sink::{Sink, SinkContext};
use leister::{Result, internal};
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use unicode_width::UnicodeWidthStr;

/// Flink's signs for each `Change`.
const SIGNS: [&str; 4] = ["+I", "-U", "+U", "-D"];
/// A longer value sticks out of its column.
const MAX_WIDTH: usize = 60;

enum Style {
    /// As Flink's `print` does, after this prefix.
    Changes(String),
    JsonLines,
    Table,
    Nothing,
}

/// A row that has one value more than there are fields ends in its change.
pub(crate) struct Printer {
    style: Style,
    fields: Fields,
    zone: TimeZone,
    state: Mutex<Printed>,
}

#[derive(Default)]
struct Printed {
    /// A txid with its rows.
    waiting: (u64, Vec<Vec<Row>>),
    /// Of the table's columns, once it has begun.
    widths: Vec<usize>,
    is_closed: bool,
}

impl Printer {
    fn new(style: Style, fields: Fields, zone: &TimeZone) -> Self {
        Self { style, fields, zone: zone.clone(), state: Mutex::default() }
    }

    pub fn changes(prefix: &str, fields: Fields, zone: &TimeZone) -> Self {
        Self::new(Style::Changes(prefix.to_owned()), fields, zone)
    }

    /// A table on a terminal, and JSON Lines in a pipe.
    pub fn results(fields: Fields, zone: &TimeZone) -> Self {
        Self::new(
            if std::io::stdout().is_terminal() { Style::Table } else { Style::JsonLines },
            fields,
            zone,
        )
    }

    pub fn nothing() -> Self {
        Self::new(Style::Nothing, Fields::empty(), &TimeZone::UTC)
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
            Vec::from_iter(
                row.iter()
                    .zip(fields)
                    .map(|(value, it)| harmless(&text::show(value, it.data_type(), &self.zone))),
            )
        };
        match &self.style {
            Style::Nothing => {}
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
        let (out, mut stdout) = (self.render(rows, &mut state.widths)?, std::io::stdout().lock());
        match stdout.write_all(&out).and_then(|()| stdout.flush()) {
            // Its reader, such as `head`, has had enough.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                if !std::mem::replace(&mut state.is_closed, true) {
                    internal::interrupt();
                }
                Ok(())
            }
            written => Ok(written?),
        }
    }
}

/// The header comes first, and again whenever the columns have had to widen.
fn table(fields: &Fields, rows: Vec<Vec<String>>, widths: &mut Vec<usize>) -> String {
    let names = Vec::from_iter(fields.iter().map(|field| harmless(field.name())));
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
        let rows = if matches!(self.style, Style::Nothing) { &[] } else { rows };
        staged.extend_from_slice(rows);
        Ok(2 * size_of_val(rows))
    }

    fn show(&self, rows: Vec<Row>) -> Result<Vec<String>> {
        let text = self.render(&rows, &mut Vec::new())?;
        Ok(String::from_utf8_lossy(&text).lines().map(Into::into).collect())
    }

    fn prepare(&self, staged: Vec<Vec<Row>>, (): &mut (), context: &SinkContext) -> Result<()> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).waiting =
            (context.txid(), staged);
        Ok(())
    }

    fn publish(&self, (): &(), context: &SinkContext) -> Result<()> {
        let (txid, rows) =
            std::mem::take(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner).waiting);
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
            (Vec::new(), |name: &str, n: &str| vec![vec![harmless(name), n.to_owned()]]);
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
