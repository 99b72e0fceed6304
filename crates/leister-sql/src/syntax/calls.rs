//! Turning every operator, literal and function into a call that carries its place.
//!
//! DataFusion then resolves names and builds the relations, while what each expression means is
//! Flink's, and is decided in `functions`.

use crate::mistake::{Mistake, Result, refuse};
use sqlparser::ast::{self, *};
use sqlparser::tokenizer::{Location, Span};

/// Calls that stand for forms of syntax, and that users cannot write.
const FORMS: &str = "AND BETWEEN CASE CAST COLUMN CONDITION EXTRACT FIELD IN INTERVAL ITEM \
                     LITERAL NEGATE ON OR OVER TRY_CAST WHERE WINDOW";

pub(crate) fn is_form(name: &str) -> bool {
    FORMS.split(' ').any(|form| form == name)
}

pub(super) fn string(text: &str) -> Expr {
    Expr::value(ast::Value::SingleQuotedString(text.to_owned()))
}

pub(crate) fn call(name: &str, place: Span, arguments: Vec<Expr>) -> Expr {
    let Location { line, column } = place.start;
    let name = Ident::with_quote_and_span('"', place, format!("{name}@{line}:{column}"));
    let args =
        arguments.into_iter().map(|it| FunctionArg::Unnamed(FunctionArgExpr::Expr(it))).collect();
    Expr::Function(Function {
        name: vec![name].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}

/// The name and the place that `call` was given.
pub(crate) fn site(marked: &str) -> Option<(&str, Span)> {
    let (name, place) = marked.rsplit_once('@')?;
    let (line, column) = place.split_once(':')?;
    let start = Location::new(line.parse().ok()?, column.parse().ok()?);
    Some((name, Span::new(start, start)))
}

/// A function's name in capitals, and whether `call` made it.
pub(super) fn name_of(function: &Function) -> (String, bool) {
    match function.name.0.first().and_then(ObjectNamePart::as_ident) {
        Some(name) if name.quote_style == Some('"') => {
            (site(&name.value).map_or("", |(name, _)| name).to_owned(), true)
        }
        Some(name) if function.name.0.len() == 1 => (name.value.to_uppercase(), false),
        _ => (function.name.to_string(), false),
    }
}

/// Rewrites the top of `expr`, and leaves its operands as they are.
pub(super) fn rewrite(expr: Expr) -> Result<Expr> {
    let place = expr.span();
    rewrite_at(expr, place).map_err(|mistake| mistake.at(place))
}

fn rewrite_at(expr: Expr, place: Span) -> Result<Expr> {
    let of = |name: &str, arguments: Vec<Expr>| call(name, place, arguments);
    let negate = |negated: bool, expr: Expr| if negated { of("NOT", vec![expr]) } else { expr };
    let unsupported = |what: &str| Err(Mistake::unsupported(what));
    Ok(match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => expr,
        Expr::Nested(inner) => rewrite(*inner)?,
        Expr::Value(value) => match value.value {
            ast::Value::SingleQuotedString(_) | ast::Value::Boolean(_) | ast::Value::Null => {
                Expr::Value(value)
            }
            ast::Value::UnicodeStringLiteral(text) => string(&text),
            ast::Value::Number(digits, _) => of("LITERAL", vec![string("NUMBER"), string(&digits)]),
            ast::Value::HexStringLiteral(digits) => {
                of("LITERAL", vec![string("BYTES"), string(&digits)])
            }
            other => return unsupported(&other.to_string()),
        },
        Expr::Function(function) => function_call(function)?,
        Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
            // A long chain becomes one call, so that it does not count as deep.
            let (mut operands, mut rest) = (vec![*right], *left);
            while let Expr::BinaryOp { left, op: next, right } = &mut rest
                && *next == op
            {
                operands.push(std::mem::replace(&mut **right, string("")));
                rest = std::mem::replace(&mut **left, string(""));
            }
            of(&op.to_string(), [rest].into_iter().chain(operands.into_iter().rev()).collect())
        }
        Expr::BinaryOp { left, op, right } => of(&op.to_string(), vec![*left, *right]),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match *expr {
            Expr::Value(ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => {
                of("LITERAL", vec![string("NUMBER"), string(&format!("-{digits}"))])
            }
            other => of("NEGATE", vec![other]),
        },
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => rewrite(*expr)?,
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => of("NOT", vec![*expr]),
        Expr::IsNull(it) | Expr::IsUnknown(it) => of("IS NULL", vec![*it]),
        Expr::IsNotNull(it) | Expr::IsNotUnknown(it) => negate(true, of("IS NULL", vec![*it])),
        Expr::IsTrue(it) => of("IS TRUE", vec![*it]),
        Expr::IsNotTrue(it) => negate(true, of("IS TRUE", vec![*it])),
        Expr::IsFalse(it) => of("IS FALSE", vec![*it]),
        Expr::IsNotFalse(it) => negate(true, of("IS FALSE", vec![*it])),
        Expr::IsDistinctFrom(a, b) => of("IS DISTINCT FROM", vec![*a, *b]),
        Expr::IsNotDistinctFrom(a, b) => negate(true, of("IS DISTINCT FROM", vec![*a, *b])),
        Expr::IsJson { expr, kind: None, unique_keys: None, negated } => {
            negate(negated, of("IS JSON", vec![*expr]))
        }
        Expr::InList { expr, .. } | Expr::InSubquery { expr, .. }
            if matches!(*expr, Expr::Tuple(_)) =>
        {
            refuse!("IN with several columns is not supported; write AND and OR, or EXISTS")
        }
        Expr::InList { expr, list, negated } => {
            negate(negated, of("IN", [vec![*expr], list].concat()))
        }
        Expr::Between { expr, negated, low, high } => {
            negate(negated, of("BETWEEN", vec![*expr, *low, *high]))
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char } => negate(
            negated,
            of("LIKE", [expr, pattern].into_iter().chain(escape_char).map(|it| *it).collect()),
        ),
        Expr::Position { expr, r#in } => of("POSITION", vec![*expr, *r#in]),
        Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
            of("SUBSTRING", [expr, from].into_iter().chain(substring_for).map(|it| *it).collect())
        }
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            let arguments = [expr, overlay_what, overlay_from].into_iter().chain(overlay_for);
            of("OVERLAY", arguments.map(|it| *it).collect())
        }
        Expr::Tuple(fields) => of("ROW", fields),
        Expr::Case { operand, conditions, else_result, .. } => {
            let name = if operand.is_some() { "CASE OF" } else { "CASE" };
            let branches = conditions.into_iter().flat_map(|it| [it.condition, it.result]);
            let otherwise = else_result.map_or(Expr::value(ast::Value::Null), |it| *it);
            of(name, operand.map(|it| *it).into_iter().chain(branches).chain([otherwise]).collect())
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            rewrite(access_chain.into_iter().try_fold(*root, |of, part| access(of, part, place))?)?
        }
        Expr::InSubquery { .. } | Expr::Exists { .. } => expr,
        Expr::Subquery(_) => refuse!("a subquery as a value is not supported; JOIN it"),
        Expr::GroupingSets(_) | Expr::Cube(_) | Expr::Rollup(_) => {
            return unsupported("GROUPING SETS, CUBE or ROLLUP");
        }
        Expr::Cast { .. } => refuse!(":: is not supported; write CAST(value AS type)"),
        Expr::ILike { .. } => refuse!("ILIKE is not supported; write LOWER(text) LIKE pattern"),
        Expr::SimilarTo { .. } => {
            refuse!("SIMILAR TO is not supported; write REGEXP(text, pattern)")
        }
        other => return unsupported(&leister::internal::shorten(&other.to_string())),
    })
}

fn access(of: Expr, part: AccessExpr, place: Span) -> Result<Expr> {
    Ok(match (of, part) {
        (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(name))) => {
            Expr::CompoundIdentifier(vec![first, name])
        }
        (Expr::CompoundIdentifier(names), AccessExpr::Dot(Expr::Identifier(name))) => {
            Expr::CompoundIdentifier([names, vec![name]].concat())
        }
        (of, AccessExpr::Dot(Expr::Identifier(name))) => {
            call("FIELD", name.span, vec![of, string(&name.value)])
        }
        (of, AccessExpr::Subscript(Subscript::Index { index })) => {
            call("ITEM", place, vec![of, index])
        }
        (_, other) => return Err(Mistake::unsupported(other)),
    })
}

fn function_call(function: Function) -> Result<Expr> {
    let ((mut name, is_marked), place) = (name_of(&function), function.name.span());
    if is_marked {
        return Ok(Expr::Function(function));
    }
    let Function { args, filter, over, within_group, null_treatment, .. } = function;
    let FunctionArguments::List(FunctionArgumentList { duplicate_treatment, args, clauses }) = args
    else {
        return Ok(Expr::Identifier(Ident::with_span(place, function.name.to_string())));
    };
    if is_form(&name) || !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        refuse!("there is no function {name}");
    } else if !clauses.is_empty() || !within_group.is_empty() || null_treatment.is_some() {
        return Err(Mistake::unsupported(format!("this form of {name}")));
    }
    let is_distinct = duplicate_treatment == Some(DuplicateTreatment::Distinct);
    let arguments = args.into_iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "COUNT" && !is_distinct => {
            Ok(Expr::value(ast::Value::Boolean(true)))
        }
        other => Err(Mistake::unsupported(format!("the argument {other}"))),
    });
    let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
    if is_distinct {
        name += " DISTINCT";
    }
    if let Some(filter) = filter {
        name += " FILTER";
        arguments.push(*filter);
    }
    match over {
        Some(over) => super::over::rewrite(&name, place, arguments, over),
        None => Ok(call(&name, place, arguments)),
    }
}

/// A name with full stops, without the call that has been put around it.
pub(crate) fn bare_column(expr: Expr) -> Expr {
    if let Expr::Function(function @ Function { args: FunctionArguments::List(list), .. }) = &expr
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(name))] = &list.args[..]
        && name_of(function).0 == "COLUMN"
    {
        return name.clone();
    }
    expr
}
