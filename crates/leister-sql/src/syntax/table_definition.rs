//! What a `CREATE TABLE` says of its table, and how that is parsed.

use super::setting::Setting;
use super::table_names::Name;
use super::words::Words;
use super::{queries, type_names};
use crate::data::types::Type;
use crate::error::{Result, SqlError};
use sqlparser::ast::{Expr, Ident};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use std::collections::BTreeMap;

/// A table's columns, constraints and options.
#[derive(Clone, Default)]
pub(crate) struct TableDefinition {
    pub columns: Vec<(Ident, ColumnDefinition)>,
    /// The columns of the primary key.
    pub key: Vec<Ident>,
    /// The event time column, and the expression of its watermark.
    pub watermark: Option<(Ident, Formula)>,
    /// The columns of `PARTITIONED BY`.
    pub partition: Vec<Ident>,
    pub options: Vec<Setting>,
    /// The options that keep its formats to the schemas that it has taken its columns from.
    pub schema_options: Vec<Setting>,
    pub comment: Option<String>,
    /// The comment of each column that has one, by the column's name.
    pub column_comments: BTreeMap<String, String>,
}

/// What follows a column's name in `CREATE TABLE`.
#[derive(Clone)]
pub(crate) enum ColumnDefinition {
    Physical { ty: Type, not_null: bool },
    Metadata { ty: Type, key: String },
    Computed(Formula),
}

/// An expression in a table's definition.
#[derive(Clone)]
pub(crate) struct Formula {
    /// The expression, ready for DataFusion's planner.
    pub expr: Box<Expr>,
    /// The expression as it was written.
    pub text: String,
}

/// The `LIKE` clause of a `CREATE TABLE`.
pub(crate) struct Like {
    pub table: Name,
    /// The strategies that the clause gives, each by its part of a table, or by `ALL`.
    strategies: BTreeMap<&'static str, Strategy>,
}

/// What `LIKE` does with a part of the other table's definition.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Strategy {
    /// Takes it, and refuses a new table that defines the same thing.
    Including,
    Excluding,
    /// Takes what the new table does not define itself.
    Overwriting,
}

impl Like {
    /// Reads what follows `LIKE`.
    pub(super) fn parse(parser: &mut Parser) -> Result<Self> {
        let mut like = Self { table: Name::parse(parser)?, strategies: BTreeMap::new() };
        if parser.consume_token(&Token::LParen) {
            while !parser.consume_token(&Token::RParen) {
                like.add_strategy(parser)?;
                let _ = parser.consume_token(&Token::Comma);
            }
        }
        Ok(like)
    }

    fn add_strategy(&mut self, parser: &mut Parser) -> Result<()> {
        const PARTS: [&str; 8] = [
            "GENERATED",
            "METADATA",
            "OPTIONS",
            "WATERMARKS",
            "ALL",
            "CONSTRAINTS",
            "DISTRIBUTION",
            "PARTITIONS",
        ];
        let place = parser.place();
        let (strategy, parts) = if parser.eat("INCLUDING") {
            (Strategy::Including, &PARTS[..])
        } else if parser.eat("EXCLUDING") {
            (Strategy::Excluding, &PARTS[..])
        } else if parser.eat("OVERWRITING") {
            (Strategy::Overwriting, &PARTS[..4])
        } else {
            return Err(parser.unexpected("INCLUDING, EXCLUDING or OVERWRITING"));
        };
        let Some(&part) = parts.iter().find(|part| parser.eat(part)) else {
            return Err(parser.unexpected(&format!("one of {}", parts.join(", "))));
        };
        match self.strategies.insert(part, strategy) {
            Some(_) => Err(SqlError::new(format!("LIKE names {part} twice")).at(place)),
            None => Ok(()),
        }
    }

    /// The strategy for a `part` of the table, such as `OPTIONS`.
    pub fn strategy(&self, part: &str) -> Strategy {
        let default = if part == "OPTIONS" { Strategy::Overwriting } else { Strategy::Including };
        self.strategies.get(part).or(self.strategies.get("ALL")).copied().unwrap_or(default)
    }
}

impl Formula {
    fn parse(parser: &mut Parser) -> Result<Self> {
        let start = parser.index();
        let mut expr = parser.parse_expr()?;
        queries::prepare(&mut expr)?;
        Ok(Self { expr: Box::new(expr), text: parser.text_since(start) })
    }
}

impl TableDefinition {
    /// Reads from the table's list of columns to its options. Each clause may be missing.
    pub(super) fn parse(parser: &mut Parser) -> Result<Self> {
        let mut table = Self::default();
        if parser.peek_token_ref().token == Token::LParen {
            parser.list(|parser| table.add_element(parser))?;
        }
        table.comment = parser.comment()?;
        if parser.word(0).as_deref() == Some("DISTRIBUTED") {
            let message = "DISTRIBUTED is not supported; in Kafka, a row's key chooses its \
                           partition, so give 'key.fields' or a PRIMARY KEY";
            return Err(SqlError::new(message).at(parser.place()));
        }
        if parser.eat("PARTITIONED BY") {
            table.partition = parser.list(Words::name)?;
        }
        if parser.eat("WITH") {
            table.options = parser.list(Setting::parse)?;
        }
        Ok(table)
    }

    /// Whether the table names a format, whose schema may stand in for its columns.
    pub(super) fn has_format(&self) -> bool {
        self.options.iter().any(|option| ["format", "value.format"].contains(&option.key.as_str()))
    }

    /// Reads one item of the list of columns: a column, the primary key or the watermark.
    pub(super) fn add_element(&mut self, parser: &mut Parser) -> Result<()> {
        let place = parser.place();
        if parser.eat("WATERMARK FOR") {
            let column = parser.name()?;
            parser.need("AS")?;
            return match self.watermark.replace((column, Formula::parse(parser)?)) {
                Some(_) => Err(SqlError::new("a table has one WATERMARK at most").at(place)),
                None => Ok(()),
            };
        }
        if self.add_key(parser, None)? {
            return Ok(());
        }
        let name = parser.name()?;
        let column = if parser.eat("AS") {
            ColumnDefinition::Computed(Formula::parse(parser)?)
        } else {
            let ty = type_names::parse(parser)?;
            let not_null = parser.eat("NOT NULL");
            parser.eat("NULL");
            self.add_key(parser, Some(&name))?;
            if parser.eat("METADATA") {
                let key = if parser.eat("FROM") { parser.string()?.0 } else { name.value.clone() };
                parser.eat("VIRTUAL");
                ColumnDefinition::Metadata { ty, key }
            } else {
                ColumnDefinition::Physical { ty, not_null }
            }
        };
        self.column_comments.extend(parser.comment()?.map(|text| (name.value.clone(), text)));
        self.columns.push((name, column));
        Ok(())
    }

    /// Reads the primary key, of one `column` or with a list, and returns whether it came next.
    fn add_key(&mut self, parser: &mut Parser, column: Option<&Ident>) -> Result<bool> {
        let place = parser.place();
        if parser.eat("CONSTRAINT") {
            parser.name()?;
            parser.need("PRIMARY KEY")?;
        } else if !parser.eat("PRIMARY KEY") {
            return Ok(false);
        }
        if !self.key.is_empty() {
            return Err(SqlError::new("a table has one PRIMARY KEY at most").at(place));
        }
        self.key = match column {
            Some(column) => vec![column.clone()],
            None => parser.list(Words::name)?,
        };
        parser.eat("NOT ENFORCED");
        Ok(true)
    }
}
