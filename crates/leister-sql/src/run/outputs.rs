//! Connecting queries to sinks, exports and views.

use super::Builder;
use super::rivals::Rival;
use super::shape::{Each, Picked};
use crate::connectors::print::Printer;
use crate::connectors::{Connector, Writer};
use crate::data::types::{self, Type};
use crate::data::{Change, Row, Value, json};
use crate::plan::describe::{digest, list, plain_name};
use crate::plan::relation::Relation;
use crate::plan::table::Table;
use crate::plan::{Output, Target};
use arrow::datatypes::{Field, Fields};
use leister::keyed::Process;
use leister::{Data, Job, Result, StateTable, Stream, internal};

const SCREEN: &str = "select";
const PRINTED_ROWS: usize = 10_000;

/// A key with its row, or with none if that is deleted.
type Upserts<R = Row> = Stream<(Value, Option<R>)>;

/// What is printed when the job has ended: the last rows of a bare `SELECT` that updates them.
#[derive(Default)]
pub(crate) struct LastWords(Option<(Kept, Printer)>);

enum Kept {
    ByKey(String),
    Counted(String),
}

impl LastWords {
    pub fn say(&self, job: &Job) -> Result<()> {
        let Some((state, printer)) = &self.0 else { return Ok(()) };
        let copies = |rivals: Vec<Rival>| {
            rivals.into_iter().flat_map(|it| std::iter::repeat_n(it.2, it.1.max(0) as usize))
        };
        let rows: Box<dyn Iterator<Item = Result<Row>>> = match state {
            Kept::ByKey(name) => Box::new(job.rows::<Value, Row>(name)?.map(|row| Ok(row?.1))),
            Kept::Counted(name) => Box::new(job.rows::<Value, Vec<Rival>>(name)?.flat_map(|row| {
                row.map_or_else(
                    |error| vec![Err(error)],
                    |(_, rivals)| copies(rivals).map(Ok).collect(),
                )
            })),
        };
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            printer.print(&rows.by_ref().take(PRINTED_ROWS).collect::<Result<Vec<_>>>()?)?;
        }
        Ok(())
    }
}

fn fields(relation: &Relation) -> Fields {
    relation
        .names
        .iter()
        .zip(&relation.output)
        .map(|(name, &slot)| Field::new(name, relation.slots[slot].ty.clone(), true))
        .collect()
}

/// Keeps each key's last row, in the state `name`.
fn keep<R: Data>(upserts: &Upserts<R>, name: &str, meaning: &str) -> StateTable<Value, R> {
    let mut step: Process<_, _, ()> =
        internal::timeless(upserts.group_by_ref(|(key, _)| key).process(name), meaning);
    let rows = step.value_state::<R>(name);
    step.on_record(move |(_, row), context| rows.update(context, |stored| *stored = row))
        .table(rows)
}

impl Builder<'_> {
    pub(super) fn outputs(&mut self) -> Result<LastWords> {
        let (mut last_words, mut written, zone) =
            (LastWords::default(), Vec::new(), &self.plan.settings.zone);
        for output in &self.plan.outputs {
            match &output.target {
                Target::Table(table) if written.contains(&&table.schema.name) => {}
                Target::Table(table) => {
                    let inserts =
                        self.plan.outputs.iter().filter(|it| it.target.is(&output.target));
                    self.table_output(table, &Vec::from_iter(inserts))?;
                    written.push(&table.schema.name);
                }
                Target::View(name) => self.view(output, name)?,
                Target::Screen => {
                    let printer = Printer::results(fields(&output.relation), zone);
                    if output.relation.change.is_none() || self.is_live {
                        self.rows(output, SCREEN)?.sink(SCREEN, printer);
                    } else if output.key.is_none() {
                        last_words.0 =
                            Some((Kept::Counted(self.settle(output, SCREEN)?.0), printer));
                    } else {
                        let name = self.rows_name(SCREEN, &[output]);
                        keep(&self.upserts(output, SCREEN)?, &name, "");
                        last_words.0 = Some((Kept::ByKey(name), printer));
                    }
                }
            }
        }
        Ok(last_words)
    }

    /// Whether any output or later state needs the rows that the updates of a state take back.
    pub(super) fn needs_before(&self, state: &str) -> bool {
        let is_own = |input: &Relation| self.nodes.name(&input.node).is_some_and(|it| it == state);
        if self
            .nodes
            .all
            .iter()
            .any(|node| node.inputs(None).iter().any(|(input, _)| is_own(input)))
        {
            return true;
        }
        let mut fed = self.plan.outputs.iter().filter(|output| self.feeder(output) == state);
        fed.any(|it| !it.only_replaces() || (self.is_live && matches!(it.target, Target::Screen)))
    }

    /// Each row, followed by its change if it has one.
    fn rows(&mut self, Output { relation, .. }: &Output, owner: &str) -> Result<Stream<Row>> {
        self.select_rows(
            relation,
            &Vec::from_iter(relation.output.iter().copied().chain(relation.change)),
            None,
            owner,
        )
    }

    fn upserts(&mut self, output: &Output, owner: &str) -> Result<Upserts> {
        if output.has_rivals() {
            return Ok(self.settle(output, owner)?.1);
        }
        let (relation, key) = (
            output.upserts(
                self.plan.outputs.iter().filter(|it| it.target.is(&output.target)).count() == 1,
            ),
            output.key.as_deref().unwrap_or_default(),
        );
        let (slots, keys, updates) = (
            [relation.change.as_slice(), key, &relation.output].concat(),
            key.len(),
            relation.change.is_some(),
        );
        self.select(
            &relation,
            &slots,
            None,
            owner,
            Each(move |row: &mut Picked| {
                let is_deleted = updates && row.next().is_some_and(|it| Change::takes_back(&it));
                (row.key(keys), Some(row.row()).filter(|_| !is_deleted))
            }),
        )
    }

    /// The state that an updating result comes from. Rows that another one gave would never be
    /// brought up to date.
    pub(super) fn feeder(&self, Output { relation, .. }: &Output) -> String {
        relation.change.map(|_| self.nodes.lineage(&relation.node)).unwrap_or_default()
    }

    fn rows_name(&self, owner: &str, outputs: &[&Output]) -> String {
        let Output { relation, target, .. } = outputs[0];
        let types = list(relation.output.iter().map(|&slot| types::name(&relation.slots[slot].ty)));
        let key = if let Target::Table(table) = target { &table.schema.key[..] } else { &[] };
        let feeders =
            list(std::collections::BTreeSet::from_iter(outputs.iter().map(|it| self.feeder(it))));
        format!("{owner}-rows-{}", digest(&format!("{types} by {key:?} from {feeders}")))
    }

    fn view(&mut self, output: &Output, name: &str) -> Result<()> {
        let slots = output.key.iter().flatten().map(|&slot| output.relation.slots[slot].ty.clone());
        let (key_types, row_type) = (Vec::from_iter(slots), Type::Struct(fields(&output.relation)));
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
        let feeder = self.nodes.lineage(&output.relation.node);
        keep(&shown, name, &format!("a view of {feeder}"));
        internal::note_view(self.topology, name);
        Ok(())
    }

    fn table_output(&mut self, table: &Table, inserts: &[&Output]) -> Result<()> {
        fn merged<T: Data>(
            mut parts: impl Iterator<Item = Result<Stream<T>>>,
        ) -> Result<Stream<T>> {
            let first = parts.next().expect("only a table with an insert is written")?;
            parts.try_fold(first, |all, part| part.map(|part| all.merge(&part)))
        }
        let (owner, schema, zone) = (&table.schema.name, &table.schema, &self.plan.settings.zone);
        let name = plain_name(owner);
        if self.nodes.tables().any(|read| read.schema.name == *owner) {
            return Err(leister::Error::usage(format!(
                "the job both reads {owner} and inserts into it; use two tables"
            )));
        }
        if let Connector::Database(target) = &table.connector {
            target.write(&name, &merged(inserts.iter().map(|it| self.upserts(it, owner)))?);
        } else if let Connector::Kafka(topic) = &table.connector
            && topic.is_upsert()
        {
            topic.write_upserts(
                &name,
                schema,
                &merged(inserts.iter().map(|it| self.upserts(it, owner)))?,
            );
        } else if let (Connector::Files(folder, format), false) =
            (&table.connector, schema.key.is_empty())
        {
            let rows = keep(
                &merged(inserts.iter().map(|it| self.upserts(it, owner)))?,
                &self.rows_name(&name, inserts),
                "",
            );
            rows.export(&name, internal::output(folder, Writer::new(schema, format)));
        } else {
            let rows = merged(inserts.iter().map(|it| self.rows(it, owner)))?;
            match &table.connector {
                Connector::Files(folder, format) => {
                    rows.sink(&name, internal::output(folder, Writer::new(schema, format)))
                }
                Connector::Kafka(topic) => topic.write(&name, schema, &rows),
                Connector::Print { prefix } => {
                    rows.sink(&name, Printer::changes(prefix, schema.fields(), zone))
                }
                _ => rows.sink(&name, Printer::nothing()),
            }
        }
        Ok(())
    }
}
