//! What each operator and function means. A call with typed arguments becomes an expression of
//! DataFusion's, with Flink's result type and every conversion spelt out.

pub(crate) mod aggregates;
mod arithmetic;
pub(crate) mod cast;
mod collections;
pub(crate) mod dates;
mod json;
pub(crate) mod kernel;
mod literals;
pub(crate) mod logic;
mod math;
pub(crate) mod over;
pub(crate) mod own;
mod patterns;
mod regexes;
mod split;
mod strings;
pub(crate) mod windows;

use crate::data::types::{self, Type};
use crate::data::{Value, arrays};
use crate::mistake::{Mistake, Result, refuse};
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::Expr;
use jiff::tz::TimeZone;

/// Some calls use an argument twice, so a short expression can grow large.
const MAX_NODES: usize = 20_000;

type Resolve = fn(Call) -> Result<Typed>;
/// Each function's names, between bars.
type Functions = &'static [(&'static str, Resolve)];

const ALL: [Functions; 13] = [
    aggregates::FUNCTIONS,
    arithmetic::FUNCTIONS,
    cast::FUNCTIONS,
    collections::FUNCTIONS,
    dates::FUNCTIONS,
    json::FUNCTIONS,
    literals::FUNCTIONS,
    logic::FUNCTIONS,
    math::FUNCTIONS,
    over::FUNCTIONS,
    regexes::FUNCTIONS,
    strings::FUNCTIONS,
    windows::FUNCTIONS,
];

/// Flink's functions that Leister lacks, and that are near enough to others to mislead.
const LACKING: &str = "ARRAY_AGG COLLECT FIRST_VALUE JSON_ARRAYAGG JSON_OBJECTAGG LAST_VALUE \
                       LISTAGG PERCENTILE RAND RAND_INTEGER STDDEV STDDEV_POP STDDEV_SAMP UUID \
                       VARIANCE VAR_POP VAR_SAMP";

#[derive(Clone, Debug)]
pub(crate) struct Typed {
    pub expr: Expr,
    pub ty: Type,
}

impl Typed {
    pub fn literal(value: &Value, ty: Type) -> Self {
        Self { expr: Expr::Literal(arrays::to_scalar(value, &ty), None), ty }
    }

    pub fn constant(&self) -> Option<Value> {
        if let Expr::Literal(scalar, _) = &self.expr {
            Some(arrays::of_scalar(scalar))
        } else {
            None
        }
    }
}

pub(crate) struct Call<'a> {
    name: &'a str,
    args: Vec<Typed>,
    zone: &'a TimeZone,
}

pub(crate) fn resolve(name: &str, args: Vec<Typed>, zone: &TimeZone) -> Result<Typed> {
    let plain = name.trim_end_matches(" FILTER").trim_end_matches(" DISTINCT");
    let lists = if plain == name { &ALL[..] } else { &[aggregates::FUNCTIONS] };
    let mut functions = lists.iter().copied().flatten();
    let Some((_, resolve)) =
        functions.find(|(names, _)| *names == plain || names.split('|').any(|it| it == plain))
    else {
        if ["TUMBLE", "HOP", "SESSION"].contains(&plain.split('_').next().unwrap_or_default()) {
            refuse!(
                "{plain} as a function is not supported; write FROM TUMBLE(TABLE name, \
                 DESCRIPTOR(column), INTERVAL …) and GROUP BY window_start, window_end"
            );
        } else if ["ROW_NUMBER", "LAG"].contains(&plain) {
            refuse!("{plain} needs OVER (PARTITION BY … ORDER BY …)");
        } else if LACKING.split(' ').any(|it| it == plain)
            || !plain.starts_with(char::is_alphabetic)
        {
            return Err(Mistake::unsupported(plain));
        }
        let names = lists.iter().copied().flatten().flat_map(|(names, _)| names.split('|'));
        return Err(Mistake::unknown(
            if plain == name { "function" } else { "aggregate function" },
            plain,
            names,
        ));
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
    /// Another function of the same job.
    fn other(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        resolve(name, args, self.zone)
    }

    fn mismatch(&self) -> Mistake {
        let given = Vec::from_iter(self.args.iter().map(|it| types::name(&it.ty)));
        let given = if given.is_empty() { "no arguments".into() } else { given.join(" and ") };
        Mistake::new(format!(
            "{} cannot take {given}; check the arguments, or CAST them",
            self.name
        ))
    }

    /// Checks and converts the arguments by one letter each: `s` a string, `i` an integer, `f` any
    /// number as a double, `b` a boolean, `t` a date or a timestamp, and `.` anything. Those after
    /// a `?` may be left out, and the one before a `*` may repeat.
    fn takes(mut self, signature: &str) -> Result<Self> {
        let letters = Vec::from_iter(signature.chars().filter(|c| !"?*".contains(*c)));
        let most = if signature.ends_with('*') { usize::MAX } else { letters.len() };
        if !(signature.find('?').unwrap_or(letters.len())..=most).contains(&self.args.len()) {
            return Err(self.mismatch());
        }
        let converted = self.args.iter().enumerate().map(|(at, arg)| {
            let to = match (letters[at.min(letters.len() - 1)], &arg.ty) {
                ('.', _) | ('t', Type::Date32 | Type::Timestamp(..)) => return Ok(arg.clone()),
                ('s', Type::Utf8 | Type::Null) => Type::Utf8,
                ('b', Type::Boolean | Type::Null) => Type::Boolean,
                ('t', Type::Utf8 | Type::Null) => types::TIMESTAMP,
                ('i', ty) if ty.is_integer() || ty.is_null() => Type::Int64,
                ('f', ty) if ty.is_numeric() || ty.is_null() => Type::Float64,
                _ => return Err(self.mismatch()),
            };
            cast::to(arg.clone(), &to, self.zone)
        });
        self.args = converted.collect::<Result<_>>()?;
        Ok(self)
    }

    /// Converts the arguments at some places to the type that holds them all, and returns that.
    fn unify(&mut self, places: impl Iterator<Item = usize> + Clone) -> Result<Type> {
        let mut ty = Type::Null;
        for next in places.clone().map(|at| &self.args[at].ty) {
            let Some(both) = types::common(&ty, next) else {
                refuse!(
                    "{} cannot mix {} and {}; CAST one of them",
                    self.name,
                    types::name(&ty),
                    types::name(next)
                );
            };
            ty = both;
        }
        for at in places {
            self.args[at] = cast::to(self.args[at].clone(), &ty, self.zone)?;
        }
        Ok(ty)
    }

    /// An argument that must be known before the job runs.
    fn constant(&self, at: usize) -> Result<Value> {
        let value = self.args.get(at).and_then(Typed::constant).filter(|it| !it.is_null());
        value.ok_or_else(|| {
            Mistake::new(format!("argument {} of {} must be a constant", at + 1, self.name))
        })
    }

    fn constant_text(&self, at: usize) -> Result<String> {
        self.constant(at)?.as_str().map(str::to_owned).ok_or_else(|| self.mismatch())
    }
}
