//! The scalar and aggregate functions, and the operators. `resolve` turns a call with typed
//! arguments into a DataFusion expression, with Flink's result type and every conversion spelt out.
//!
//! To add a function, add its name and its resolver to `FUNCTIONS` in the file for its subject, and an
//! entry with an example to that in `help`.

pub(crate) mod aggregate_arguments;
pub(crate) mod aggregates;
pub(crate) mod alternatives;
mod arguments;
mod arithmetic;
mod arrays;
mod call;
pub(crate) mod cast;
mod collections;
mod comparisons;
mod compiled;
pub(crate) mod date_patterns;
mod date_text;
mod dates;
mod encodings;
pub(crate) mod group_windows;
pub(crate) mod grouping;
pub(crate) mod help;
mod json;
mod json_path;
mod json_writer;
pub(crate) mod kernel;
mod literals;
pub(crate) mod logic;
mod maps;
mod math;
pub(crate) mod over;
pub(crate) mod own;
pub(crate) mod own_aggregate;
mod printf;
pub(crate) mod quantified;
pub(crate) mod random;
mod regex_syntax;
mod regexes;
mod short_cuts;
mod split;
mod string_columns;
mod strings;
mod urls;
pub(crate) mod windows;
pub(crate) mod zones;

pub(crate) use call::Typed;

use crate::error::{Result, SqlError, refuse};
use call::{Call, Functions};
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use jiff::tz::TimeZone;

/// The limit on an expression's size. Some calls use an argument twice, so a short one can grow
/// large.
const MAX_NODES: usize = 20_000;

const ALL: &[Functions] = &[
    aggregates::FUNCTIONS,
    arithmetic::FUNCTIONS,
    arrays::FUNCTIONS,
    cast::FUNCTIONS,
    collections::FUNCTIONS,
    comparisons::FUNCTIONS,
    date_text::FUNCTIONS,
    dates::FUNCTIONS,
    encodings::FUNCTIONS,
    group_windows::FUNCTIONS,
    grouping::FUNCTIONS,
    json::FUNCTIONS,
    literals::FUNCTIONS,
    logic::FUNCTIONS,
    maps::FUNCTIONS,
    math::FUNCTIONS,
    over::FUNCTIONS,
    quantified::FUNCTIONS,
    random::FUNCTIONS,
    regexes::FUNCTIONS,
    strings::FUNCTIONS,
    urls::FUNCTIONS,
    windows::FUNCTIONS,
];

/// The names of SQL's built-in functions, without the operators.
pub fn names() -> Vec<&'static str> {
    let all = ALL.iter().copied().flatten().flat_map(|(names, _)| names.split('|'));
    let is_word = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    all.filter(|name| is_word(name) && !crate::syntax::calls::is_form(name)).collect()
}

fn is_listed(functions: Functions, name: &str) -> bool {
    functions.iter().any(|(names, _)| names.split('|').any(|known| known == name))
}

/// Resolves a call of the function or operator `name`.
pub(crate) fn resolve(name: &str, args: Vec<Typed>, zone: &TimeZone) -> Result<Typed> {
    let plain = name.trim_end_matches(" FILTER").trim_end_matches(" DISTINCT");
    let lists = if plain == name { ALL } else { &[aggregates::FUNCTIONS] };
    let mut functions = lists.iter().copied().flatten();
    let Some((_, resolve)) =
        functions.find(|(names, _)| *names == plain || names.split('|').any(|name| name == plain))
    else {
        if ["ROW_NUMBER", "RANK", "DENSE_RANK", "LAG", "LEAD"].contains(&plain) {
            refuse!("{plain} needs OVER (PARTITION BY … ORDER BY …)");
        } else if let Some(refusal) = alternatives::refusal(plain) {
            return Err(refusal);
        } else if !plain.starts_with(char::is_alphabetic) {
            return Err(SqlError::unsupported(plain));
        }
        let is_known = |known: &&str| plain == name || is_listed(aggregates::FUNCTIONS, known);
        let kind = if plain == name { "function" } else { "aggregate function" };
        return Err(SqlError::unknown(kind, plain, names().into_iter().filter(is_known)));
    };
    let (typed, mut nodes) = (resolve(Call { name, args, zone })?, 0);
    let counted = typed.expr.apply(|_| {
        nodes += 1;
        Ok(if nodes > MAX_NODES { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    if !matches!(counted, Ok(TreeNodeRecursion::Continue)) {
        refuse!("this expression is too large; break it up with views");
    }
    Ok(typed)
}

impl Call<'_> {
    /// Resolves a call of another function, in the same time zone.
    fn other(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        resolve(name, args, self.zone)
    }
}
