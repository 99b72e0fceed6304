//! Deriving each plan node's *meaning*: its operator and its inputs, traced back to the job's
//! tables. An edited job finds its stored states by it (see `identity`).

use super::relation::{JoinCondition, JoinKind, Method, Node, NodeMeaning, Relation, Side, Table};
use super::steps::Step;
use super::terms;
use crate::identity::{
    Computation, Input, InputStep, JoinMethod, JoinResult, JoinSide, Meaning, Operator, Source,
    Term,
};
use crate::syntax::setting::Setting;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Whether a meaning includes the `WHERE`s that lead to it. A state's name in format 1 left out those
/// on rows that only append.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Filters {
    Included,
    LeftOut,
}

/// The meaning of `operator` over `inputs`, in the statement of `owner`.
pub(super) fn of_node(owner: &str, operator: Operator, inputs: &[&Relation]) -> NodeMeaning {
    let operator = Rc::new(operator);
    let meaning = |filters| {
        let inputs = inputs.iter().map(|relation| of_input(relation, filters)).collect();
        Meaning::new(Computation { operator: operator.clone(), inputs })
    };
    let with_filters = meaning(Filters::Included);
    let has_updates = inputs.iter().any(|input| input.change.is_some());
    let essential = if has_updates { with_filters.clone() } else { meaning(Filters::LeftOut) };
    NodeMeaning { owner: owner.to_owned(), essential, with_filters }
}

/// Where the rows of `relation` come from.
pub(super) fn of_input(relation: &Relation, filters: Filters) -> Input {
    let source = match (&*relation.node, relation.node.meaning()) {
        (Node::Table(table), _) => of_table(table),
        (_, Some(own)) if filters == Filters::Included => {
            Source::Operator(own.with_filters.clone())
        }
        (_, Some(own)) => Source::Operator(own.essential.clone()),
        (_, None) => Source::OneRow,
    };
    let steps = relation.steps.iter().filter_map(|step| match step {
        Step::Compute(..) | Step::UnlimitedRank { .. } => None,
        Step::Filter(_) if filters == Filters::LeftOut => None,
        Step::Filter(condition) => Some(InputStep::Filter(relation.term_of(condition))),
        Step::Unnest { of, outer, .. } => {
            Some(InputStep::Unnest { of: relation.term_of(of), is_outer: *outer })
        }
        Step::Window(window) => Some(InputStep::Window {
            window: terms::window(window.shape),
            time: relation.slots[window.time].term.clone(),
        }),
    });
    let expiry =
        relation.state_ttl.map(|ttl| InputStep::Expire { after_ms: ttl.as_millis() as u64 });
    let guards = relation.terms(if filters == Filters::Included { &relation.guards } else { &[] });
    Input { source, steps: steps.chain(expiry).collect(), guards }
}

/// What the rows of a table depend on, apart from its records and the forms of its columns.
pub(super) fn of_table(table: &Table) -> Source {
    let key = table.schema.key_columns().into_iter().filter(|_| table.updates());
    let not_null = table.schema.columns.iter().filter(|column| column.not_null);
    Source::Table {
        name: table.schema.name.clone(),
        options: table.decoding.clone(),
        key: key.map(|column| table.schema.columns[column].name.clone()).collect(),
        not_null: not_null.map(|column| column.name.clone()).collect(),
    }
}

/// The event time of the table that `relation` reads, if it reads one that has a watermark.
fn event_time(relation: &Relation) -> Option<Term> {
    let Node::Table(table) = &*relation.node else { return None };
    let time = &table.watermark.as_ref()?.time;
    Some(time.slots[time.output[0]].term.clone())
}

/// Those of a table's options that say how its records become rows: its formats with their options,
/// what `datagen` generates, and which table a lookup asks. None of them is a secret.
pub(super) fn decoding_options(options: &[Setting]) -> BTreeMap<String, String> {
    let is_format = |key: &str| key == "format" || key.ends_with(".format");
    let formats = options.iter().filter(|option| is_format(&option.key));
    let mut prefixes = Vec::from_iter(formats.map(|format| format!("{}.", format.value)));
    prefixes.extend(
        ["key.", "value.", "fields.", "table-name", "key-prefix", "partition.default-name"]
            .map(str::to_owned),
    );
    let decoding = options.iter().filter(|Setting { key, secrets, .. }| {
        // A sequence's end only says how many rows there are so far.
        let is_end = key.starts_with("fields.") && key.ends_with(".end");
        let decodes = is_format(key) || prefixes.iter().any(|own| key.starts_with(own));
        decodes && !is_end && !is_about_registry(key) && secrets.is_empty()
    });
    decoding.map(|option| (option.key.clone(), option.value.clone())).collect()
}

/// Whether a format's option says how to reach its schema registry. It may be a login.
fn is_about_registry(key: &str) -> bool {
    let families = [".basic-auth.", ".bearer-auth.", ".properties.", ".ssl."];
    !key.starts_with("fields.")
        && (key.ends_with(".url")
            || key.ends_with(".subject")
            || families.iter().any(|family| key.contains(family)))
}

/// Whether a table with these [`decoding_options`] may find its columns by their order.
pub(super) fn goes_by_place(decoding: &BTreeMap<String, String>) -> bool {
    decoding
        .iter()
        .any(|(key, value)| key.ends_with("format") && ["avro", "csv"].contains(&&**value))
}

/// What a join does, apart from its inputs.
pub(super) fn of_join(
    sides: &[Side; 2],
    method: &Method,
    kind: JoinKind,
    condition: Option<&JoinCondition>,
) -> Operator {
    let is_interval_join = matches!(method, Method::Interval { .. });
    let is_as_of_event_time = matches!(method, Method::Temporal { is_processing_time: false, .. });
    let side = |Side { input, keys, time, is_outer }: &Side| JoinSide {
        keys: input.typed_terms(keys),
        time: time.map(|slot| input.slots[slot].term.clone()),
        version_time: event_time(input).filter(|_| is_as_of_event_time && time.is_none()),
        is_outer: *is_outer,
        updates: input.change.is_some(),
        columns: is_interval_join.then(|| input.typed_terms(&input.output)),
    };
    Operator::Join {
        sides: sides.each_ref().map(side),
        method: match *method {
            Method::Interval { lower_ms, upper_ms } => JoinMethod::Interval { lower_ms, upper_ms },
            Method::Window => JoinMethod::Window,
            Method::Regular => JoinMethod::Regular,
            Method::Temporal { is_processing_time: false, .. } => JoinMethod::AsOfEventTime,
            Method::Temporal { is_processing_time: true, .. } => JoinMethod::AsOfProcessingTime,
            Method::Lookup(_) => JoinMethod::Lookup,
            Method::LocalLookup => JoinMethod::LocalLookup,
        },
        result: match kind {
            JoinKind::Pairs => JoinResult::Pairs,
            JoinKind::Semi => JoinResult::Semi,
            JoinKind::Anti => JoinResult::Anti,
        },
        condition: condition.map(JoinCondition::term),
    }
}
