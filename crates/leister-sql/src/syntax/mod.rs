//! Parsing: from the text of a job to its statements, ready for DataFusion's planner.
//!
//! `tokens` fills in the variables, `statements` parses with `sqlparser` and Flink's `dialect`, and
//! `queries` then rewrites each query, with the help of `tables` and `expressions`. `hints`, `secrets`
//! and `table_names` have what the planner resolves later.

mod aggregates;
pub(crate) mod alter_table;
mod builders;
pub(crate) mod calls;
mod dialect;
mod expressions;
mod forms;
mod grouping_sets;
pub(crate) mod hints;
pub(crate) mod match_clause;
mod match_tokens;
pub(crate) mod option_variables;
mod order_by;
mod over;
mod qualify;
mod quantified;
mod queries;
pub(crate) mod questions;
pub(crate) mod secrets;
pub(crate) mod set_operations;
pub(crate) mod setting;
pub(crate) mod spelling;
pub(crate) mod statements;
pub(crate) mod table_definition;
mod table_functions;
pub(crate) mod table_names;
mod tables;
pub(crate) mod tokens;
mod type_names;
pub(crate) mod using;
mod words;

pub(crate) use dialect::parse_type;
pub(crate) use table_functions::TABLE_FUNCTION;
