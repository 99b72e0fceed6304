//! Connecting a job's queries to its outputs: sinks, exports, materialized views and the screen.

use super::builder::Builder;
use super::calc::records::per_row;
use super::final_rows::{self, FinalRows};
use super::operators::{union, upsert_materializer};
use crate::connector::{SinkInput, SinkMode, Upserts, keep_last_rows};
use crate::connectors::print::Printer;
use crate::data::types::{self, Type};
use crate::data::{Change, Row, Value, json};
use crate::identity;
use crate::names::plain_name;
use crate::plan::relation::{Relation, Table};
use crate::plan::states::{NamedState, row_form};
use crate::plan::{Output, Plan, Target};
use arrow::datatypes::{Field, Fields, Schema};
use leister::{Error, Result, Stream, Topology};
use std::sync::Arc;

/// The name of a bare `SELECT` in steps, states and errors.
const SCREEN: &str = "select";

/// Adds every output of `plan` to `topology`, with the operators that it needs.
pub(super) fn build(plan: &Plan, topology: &Topology, is_live: bool) -> Result<FinalRows> {
    let builder = Builder::new(plan, topology, is_live);
    let mut outputs = Outputs { builder };
    let mut final_rows = FinalRows::Nothing;
    let mut written = Vec::new();
    for output in &plan.outputs {
        match &output.target {
            Target::Table(table) if written.contains(&&table.schema.name) => {}
            Target::Table(table) => {
                outputs.add_table(table, &with_same_target(plan, output))?;
                written.push(&table.schema.name);
            }
            Target::View(name) => outputs.add_view(output, name)?,
            Target::Screen => final_rows = outputs.add_screen(output)?,
        }
    }
    for named in &outputs.builder.states.all {
        let NamedState { state, definition, is_output, name, description } = named;
        let identity = identity::to_store(state, definition, &plan.settings.zone, description)?;
        if let Some(sink) = change_log(plan, &outputs.builder, name) {
            topology.identify_logged_result(&sink, &identity);
        }
        topology.identify_state(name, if *is_output { identity.of_output() } else { identity });
    }
    Ok(final_rows)
}

/// The name of the sink that stores, in a format of changes, the result whose rows are the `state`.
fn change_log(plan: &Plan, builder: &Builder, state: &str) -> Option<String> {
    plan.outputs.iter().find_map(|output| {
        let Target::Table(table) = &output.target else { return None };
        let has_format = table.decoding.keys().any(|option| option.ends_with("format"));
        let logs_changes = has_format && table.sink_mode() == Some(SinkMode::Retract);
        let updates = output.relation.change.is_some();
        (logs_changes && updates && builder.states.output_rows(output) == state)
            .then(|| plain_name(&table.schema.name))
    })
}

/// All the outputs that write where `output` does, itself included.
fn with_same_target<'a>(plan: &'a Plan, output: &Output) -> Vec<&'a Output> {
    plan.outputs.iter().filter(|other| other.target.is(&output.target)).collect()
}

/// The names and types of a relation's columns.
fn fields(relation: &Relation) -> Fields {
    relation
        .names
        .iter()
        .zip(&relation.output)
        .map(|(name, &slot)| Field::new(name, relation.slots[slot].ty.clone(), true))
        .collect()
}

/// Adds outputs to a topology.
struct Outputs<'a> {
    builder: Builder<'a>,
}

impl Outputs<'_> {
    /// Adds a bare `SELECT`, and returns what is left to print when the job has ended.
    fn add_screen(&mut self, output: &Output) -> Result<FinalRows> {
        let printer = Printer::results(fields(&output.relation), &self.builder.plan.settings.zone);
        if let Some(sort) = final_rows::sort_at_end(&output.relation) {
            FinalRows::add_sorted(&mut self.builder, &output.relation, sort, SCREEN, printer)
        } else if output.relation.change.is_none() || self.builder.is_live {
            self.rows(output, SCREEN)?.sink(SCREEN, printer);
            Ok(FinalRows::Nothing)
        } else if output.key.is_none() {
            let (state, _) = self.materialize(output, SCREEN)?;
            Ok(FinalRows::Counted { state, printer })
        } else {
            let state = self.builder.states.output_rows(output).to_owned();
            keep_last_rows(&self.upserts(output, SCREEN)?, &state);
            Ok(FinalRows::Keyed { state, printer })
        }
    }

    /// The rows of an output, each followed by its change if the output updates.
    fn rows(&mut self, Output { relation, .. }: &Output, owner: &str) -> Result<Stream<Row>> {
        let slots = Vec::from_iter(relation.output.iter().copied().chain(relation.change));
        self.builder.input(relation)?.select_rows(relation, &slots, None, owner)
    }

    /// The rows of an output, as upserts by its key.
    fn upserts(&mut self, output: &Output, owner: &str) -> Result<Upserts> {
        if output.needs_materializer() {
            let (_, upserts) = self.materialize(output, owner)?;
            return Ok(upserts);
        }
        let relation = output.upserts(with_same_target(self.builder.plan, output).len() == 1);
        let key = output.key.as_deref().unwrap_or_default();
        let slots = [relation.change.as_slice(), key, &relation.output].concat();
        let key_len = key.len();
        let updates = relation.change.is_some();
        let records = per_row(move |row| {
            let is_deleted =
                updates && row.next().is_some_and(|change| Change::is_retraction(&change));
            (row.key(key_len), Some(row.row()).filter(|_| !is_deleted))
        });
        self.builder.input(&relation)?.select(&relation, &slots, None, owner, records)
    }

    /// Adds an upsert materializer to an output, and returns its state's name and its upserts.
    fn materialize(&mut self, output: &Output, owner: &str) -> Result<(String, Upserts)> {
        let relation = &output.relation;
        let input = self.builder.input(relation)?;
        let origin = self.builder.nodes.identifying_slots(relation);
        let name = self.builder.states.upsert_candidates(output).to_owned();
        let settings = &self.builder.plan.settings;
        let upserts = upsert_materializer::build(&input, output, &origin, owner, &name, settings)?;
        Ok((name, upserts))
    }

    /// Adds a materialized view: a state whose keys and rows can be read without their SQL types.
    fn add_view(&mut self, output: &Output, name: &str) -> Result<()> {
        let key_slots = output.key.iter().flatten();
        let key_types =
            Vec::from_iter(key_slots.map(|&slot| output.relation.slots[slot].ty.clone()));
        let row_type = Type::Struct(fields(&output.relation));
        let shown = self.upserts(output, name)?.map(move |(key, row)| {
            let key =
                key.key_parts(key_types.len()).iter().zip(&key_types).map(|(part, ty)| match ty {
                    Type::Struct(_) => part.clone(),
                    _ => json::self_describing(part, ty),
                });
            let key = if key_types.is_empty() { Value::Null } else { Value::key(key) };
            (
                key,
                row.map(|row| {
                    json::self_describing(&Value::List(row.into_iter().collect()), &row_type)
                }),
            )
        });
        keep_last_rows(&shown, name);
        self.builder.topology.mark_as_view(name);
        Ok(())
    }

    /// Adds the sink or the export of `table`, which takes the rows of all its `inserts`.
    fn add_table(&mut self, table: &Table, inserts: &[&Output]) -> Result<()> {
        let schema = &table.schema;
        let owner = &schema.name;
        let name = plain_name(owner);
        if self.builder.nodes.tables().any(|read| read.schema.name == *owner) {
            return Err(Error::usage(format!(
                "the job both reads {owner} and inserts into it; insert in one job and read in \
                 another, or put the rows in a view, as in CREATE VIEW v (n) AS VALUES (1), (2)"
            )));
        }
        let sink = table.sink().map_err(Error::usage)?;
        self.builder.topology.also_accept(sink.guarantee());
        if schema.key.is_empty() || sink.mode() == SinkMode::Retract {
            if let [Output { relation, .. }] = inserts {
                let fields = Arc::new(Schema::new(schema.fields()));
                let input = self.builder.input(relation)?;
                if let Some(batches) = input.select_batches(relation, &fields, owner)? {
                    return sink.write(&SinkInput::of_batches(&name, schema, batches));
                }
            }
            let rows = union::build(inserts.iter().map(|insert| self.rows(insert, owner)))?;
            return sink.write(&SinkInput::of_changes(&name, schema, rows));
        }
        let upserts = union::build(inserts.iter().map(|insert| self.upserts(insert, owner)))?;
        let state = self.builder.states.output_rows(inserts[0]);
        if sink.mode() == SinkMode::Snapshot {
            return sink.write(&SinkInput::of_snapshot(
                &name,
                schema,
                keep_last_rows(&upserts, state),
            ));
        }
        // A later run corrects the results of open windows from a copy of the table's rows.
        let is_rewritten = !matches!(inserts, [only] if only.writes_each_key_once());
        let mut upserts = upserts.correct_open_results(state, is_rewritten);
        if let Some(sent) = self.builder.states.sent_rows(inserts[0]) {
            let key = schema.key_columns().into_iter().map(|at| &schema.columns[at]);
            let key_form = Vec::from_iter(key.map(|column| types::name(&column.ty))).join(", ");
            upserts = if sink.takes_repeats() {
                upserts.correct_after_changes(sent, &key_form, &row_form(table))
            } else {
                upserts.correct_and_drop_repeats(sent, &key_form, &row_form(table))
            };
        }
        sink.write(&SinkInput::of_upserts(&name, schema, &upserts))
    }
}
