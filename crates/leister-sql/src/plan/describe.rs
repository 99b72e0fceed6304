//! Plans in words. States are named after hashes of these words, so they must never change.

use super::node::{Gives, Identity, Method, Node, Side, Union};
use super::relation::{Relation, Slot, Step, slot_of};
use crate::connectors::Schema;
use crate::data::types::{self, Type};
use crate::data::{arrays, text};
use crate::functions::kernel::Kernel;
use crate::functions::over::{Direction, Function, Reach};
use crate::functions::windows::Shape;
use datafusion_expr::{BinaryExpr, Expr, Operator};
use jiff::tz::TimeZone;

const MAX_TEXT_BYTES: usize = 240;
/// Leaves room in a name for a kind and a hash.
const MAX_NAME_BYTES: usize = 40;

pub(crate) fn digest(text: &str) -> String {
    format!("{:08x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()) >> 32)
}

/// Keeps a text that is made of other such texts from growing without end.
pub(super) fn abridge(text: String) -> String {
    match text.len() > MAX_TEXT_BYTES {
        true => {
            format!("{}…{}", &text[..text.floor_char_boundary(MAX_TEXT_BYTES / 2)], digest(&text))
        }
        false => text,
    }
}

/// A name of SQL's as one that a job, a spout, a state or an output can have.
pub(crate) fn plain_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let plain =
        String::from_iter(name.trim_start_matches('-').chars().map(plain).take(MAX_NAME_BYTES));
    if plain == name && !name.is_empty() { plain } else { format!("{plain:.31}_{}", digest(name)) }
}

pub(crate) fn list(texts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(texts).join(", ")
}

pub(crate) fn expression(expr: &Expr, slots: &[Slot]) -> String {
    let show = |expr: &Expr| expression(expr, slots);
    match expr {
        _ if let Some(slot) = slot_of(expr) => slots[slot].text.clone(),
        Expr::Literal(scalar, _) => {
            let (value, ty) = (arrays::of_scalar(scalar), scalar.data_type());
            let shown = text::show(&value, &ty, &TimeZone::UTC);
            match ty {
                _ if value.is_null() || ty.is_numeric() || ty == Type::Boolean => shown.into(),
                Type::Duration(_) => format!("{shown} ms"),
                Type::Interval(_) => format!("{shown} months"),
                _ => format!("'{}'", shown.replace('\'', "''")),
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let sign = match op {
                Operator::Eq => "=",
                Operator::NotEq => "<>",
                Operator::Lt => "<",
                Operator::LtEq => "<=",
                Operator::Gt => ">",
                Operator::GtEq => ">=",
                Operator::And => "AND",
                Operator::Or => "OR",
                _ => "IS DISTINCT FROM",
            };
            format!("({} {sign} {})", show(left), show(right))
        }
        Expr::Not(it) => format!("NOT {}", show(it)),
        Expr::IsNull(it) => format!("({} IS NULL)", show(it)),
        Expr::IsNotNull(it) => format!("({} IS NOT NULL)", show(it)),
        Expr::IsTrue(it) => format!("({} IS TRUE)", show(it)),
        Expr::IsFalse(it) => format!("({} IS FALSE)", show(it)),
        Expr::Like(it) => format!("({} LIKE {})", show(&it.expr), show(&it.pattern)),
        Expr::InList(it) => format!("({} IN ({}))", show(&it.expr), list(it.list.iter().map(show))),
        Expr::Case(case) => {
            let branches = case
                .when_then_expr
                .iter()
                .map(|(when, then)| format!("WHEN {} THEN {} ", show(when), show(then)));
            format!(
                "CASE {}ELSE {} END",
                String::from_iter(branches),
                case.else_expr.as_deref().map_or("NULL".into(), show)
            )
        }
        _ => match Kernel::of(expr).map(|(kernel, args)| (&*kernel.name, &kernel.returns, args)) {
            Some(("NOT NULL", _, [value])) => show(value),
            Some((name @ ("CAST" | "TRY_CAST"), ty, [value])) => {
                format!("{name}({} AS {})", show(value), types::name(ty))
            }
            Some((name, _, [a, b])) if !name.starts_with(char::is_alphabetic) => {
                format!("({} {name} {})", show(a), show(b))
            }
            Some((name, _, [Expr::Literal(none, _)])) if none.is_null() => format!("{name}()"),
            Some((name, _, args)) => format!("{name}({})", list(args.iter().map(show))),
            None => expr.to_string(),
        },
    }
}

pub(crate) fn shape(shape: Shape) -> String {
    let (text, offset_ms) = match shape {
        Shape::Hop { size_ms, slide_ms, offset_ms } if size_ms == slide_ms => {
            (format!("tumbling windows of {size_ms} ms"), offset_ms)
        }
        Shape::Hop { size_ms, slide_ms, offset_ms } => {
            (format!("windows of {size_ms} ms every {slide_ms} ms"), offset_ms)
        }
        Shape::Cumulate { size_ms, step_ms, offset_ms } => {
            (format!("windows of up to {size_ms} ms in steps of {step_ms} ms"), offset_ms)
        }
        Shape::Session { gap_ms } => (format!("sessions with a gap of {gap_ms} ms"), 0),
    };
    if offset_ms == 0 { text } else { format!("{text}, offset by {offset_ms} ms") }
}

pub(super) fn function(function: &Function, arguments: &str) -> String {
    match function {
        Function::RowNumber => "ROW_NUMBER()".into(),
        Function::Lag(offset) => format!("LAG({arguments}) by {offset}"),
        Function::Aggregate(aggregate, reach) => format!(
            "{}({arguments}) of {}",
            aggregate.name,
            match reach {
                Reach::Rows(None) => "all rows".into(),
                Reach::Range(None) => "all times".into(),
                Reach::Rows(Some(rows)) => format!("{rows} more rows"),
                Reach::Range(Some(ms)) => format!("{ms} ms"),
            }
        ),
    }
}

pub(super) fn join(
    sides: &[Side; 2],
    method: &Method,
    gives: Gives,
    condition: Option<&(Relation, Expr)>,
) -> String {
    let side = |Side { input, keys, time, is_kept }: &Side| {
        let columns = match method {
            Method::Interval(..) => input.typed_texts(&input.output),
            _ => if input.change.is_some() { "changes" } else { "rows" }.into(),
        };
        let time = time.map(|slot| format!(" at {}", input.slots[slot].text)).unwrap_or_default();
        format!(
            "{}({columns}) by {}{time}",
            if *is_kept { "all " } else { "" },
            input.typed_texts(keys)
        )
    };
    let method = match method {
        Method::Interval(lower_ms, upper_ms) => format!("from {lower_ms} to {upper_ms} ms"),
        Method::Window => "in one window".into(),
        Method::Regular => "at any time".into(),
        Method::Versions { by_clock: false, .. } => "as of then".into(),
        Method::Versions { .. } => "as of now".into(),
        Method::Lookup(_) => "looked up".into(),
    };
    let gives = ["", ", if matched", ", if unmatched"][gives as usize];
    let condition =
        condition.map(|(pairs, it)| format!(", where {}", expression(it, &pairs.slots)));
    format!("{} {method}{gives}{}", list(sides.iter().map(side)), condition.unwrap_or_default())
}

/// What a step does to the number of rows, if anything.
pub(crate) fn step(step: &Step, slots: &[Slot]) -> Option<String> {
    Some(match step {
        Step::Compute(..) | Step::Rank(..) => return None,
        Step::Filter(condition) => format!("keep if {}", expression(condition, slots)),
        Step::Unnest { of, outer, .. } => {
            format!("unnest {}{}", expression(of, slots), if *outer { ", or keep" } else { "" })
        }
        Step::Window(window) => {
            format!("put in {} on {}", shape(window.shape), slots[window.time].text)
        }
    })
}

impl Relation {
    pub fn texts(&self, slots: &[usize]) -> String {
        list(slots.iter().map(|&slot| self.slots[slot].text.clone()))
    }

    pub fn typed_texts(&self, slots: &[usize]) -> String {
        list(slots.iter().map(|&slot| {
            format!("{} {}", self.slots[slot].text, types::name(&self.slots[slot].ty))
        }))
    }

    pub fn order_text(&self, order: &[(usize, Direction)]) -> String {
        list(order.iter().map(|&(slot, Direction { descends, nulls_first })| {
            let nulls = if nulls_first != descends {
                ""
            } else if descends {
                " NULLS FIRST"
            } else {
                " NULLS LAST"
            };
            format!("{}{}{nulls}", self.slots[slot].text, if descends { " DESC" } else { "" })
        }))
    }

    /// Where its rows come from.
    pub fn source(&self, with_filters: bool) -> String {
        let node = match &*self.node {
            Node::Single(_) => "one row".into(),
            Node::Table(table) => table.schema.name.clone(),
            Node::Union(Union { identity, .. }) => identity.digest(with_filters),
            other => other.identity().map(|it| it.digest(with_filters)).unwrap_or_default(),
        };
        let steps = self.steps.iter().filter(|it| with_filters || !matches!(it, Step::Filter(_)));
        list([node].into_iter().chain(steps.filter_map(|it| step(it, &self.slots))))
    }
}

impl Identity {
    fn digest(&self, with_filters: bool) -> String {
        digest(if with_filters { &self.detail } else { &self.meaning })
    }

    pub(super) fn new(owner: &str, kind: &'static str, does: &str, inputs: &[&Relation]) -> Self {
        let [meaning, detail] = [false, true].map(|with_filters| {
            format!(
                "{does} from {}",
                Vec::from_iter(inputs.iter().map(|it| it.source(with_filters))).join(" and ")
            )
        });
        // An edited filter would take back rows that it never let in.
        let meaning =
            if inputs.iter().any(|it| it.change.is_some()) { detail.clone() } else { meaning };
        Self { owner: owner.to_owned(), kind, meaning, detail }
    }
}

impl Schema {
    /// The state that holds the current rows of a table that updates, if it has a key.
    pub fn rows_state(&self) -> Option<String> {
        let columns =
            list(self.columns.iter().map(|it| format!("{} {}", it.name, types::name(&it.ty))));
        let meaning = digest(&format!("{columns} by {:?}", self.key));
        (!self.key.is_empty()).then(|| format!("{}-rows-{meaning}", plain_name(&self.name)))
    }
}
