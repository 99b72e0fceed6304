//! The statements of a job, and how they are parsed. `sqlparser` parses the queries inside them.

use super::alter_table::Alteration;
use super::hints::{ByPlace, Hints};
use super::questions::{self, NameFilter, Question};
use super::setting::{self, Setting};
use super::table_definition::{Like, TableDefinition};
use super::table_names::{self, Name};
use super::tokens::{self, Tokens};
use super::words::Words;
use super::{dialect, queries, secrets};
use crate::error::{At, Result, SqlError, refuse};
use sqlparser::ast::{Ident, Query};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token};
use std::collections::BTreeMap;

pub(crate) const MAX_JOB_BYTES: usize = 1 << 20;
const MAX_STATEMENTS: usize = 1000;
const MAX_TOKENS: usize = 20_000;

const FIRST_WORDS: [&str; 11] = [
    "ALTER", "CREATE", "DESCRIBE", "DROP", "EXPLAIN", "INSERT", "RESET", "SELECT", "SET", "SHOW",
    "USE",
];

/// The words that go on with a query, and so show a stray semicolon.
const CLAUSE_WORDS: [&str; 12] = [
    "CROSS", "FROM", "FULL", "GROUP", "HAVING", "INNER", "JOIN", "LEFT", "ORDER", "RIGHT", "UNION",
    "WHERE",
];

/// Statements of Flink's that are refused by name, each with the nearest thing that works.
const REFUSED: [(&str, &str); 11] = [
    ("ALTER", "only ALTER TABLE is, so edit the CREATE statement"),
    ("ANALYZE", "no plan depends on statistics, so remove it"),
    ("CALL", "there are no procedures"),
    ("COMPILE", "a job finds its state by meaning, so it needs no stored plan"),
    ("DELETE", "a keyed table loses the rows that its query no longer gives"),
    ("INSERT OVERWRITE", "write INSERT INTO, and pass --fresh to start anew"),
    ("LOAD", "a Rust program can add functions, with Sql::function"),
    ("MERGE", "INSERT INTO a table with a PRIMARY KEY"),
    ("REPLACE", "write CREATE TABLE … AS, and pass --fresh to start anew"),
    ("TRUNCATE", "empty the table yourself, and pass --fresh"),
    ("UPDATE", "INSERT INTO a table with a PRIMARY KEY"),
];

/// A whole job that has been parsed.
pub(crate) struct Script {
    /// Each statement with its place.
    pub statements: Vec<(Statement, Span)>,
    /// The `OPTIONS` hints, by the place of their table's name.
    pub option_hints: ByPlace,
    /// The names of the hints that only tune Flink.
    pub tuning_hints: Vec<String>,
}

/// One statement of a job.
pub(crate) enum Statement {
    Set(Setting),
    /// `RESET` of one key, or of all.
    Reset(Option<String>),
    Table(Declaration, Box<TableDefinition>, TableBase),
    AlterTable {
        name: Name,
        if_exists: bool,
        alteration: Alteration,
    },
    View(Declaration, View),
    Database(Declaration),
    Catalog(Declaration, Vec<Setting>),
    /// `CREATE FUNCTION`, of which only the name counts.
    Function(Ident),
    Drop {
        kind: Kind,
        name: Name,
        if_exists: bool,
        cascades: bool,
    },
    UseDatabase(Name),
    UseCatalog(Ident),
    AddJar,
    Insert(Insert),
    Select(Box<Query>),
    /// `EXPLAIN` of an `INSERT` or a `SELECT`.
    Explain(Box<Statement>),
    Ask(Question, NameFilter),
}

/// The start of a `CREATE` statement.
pub(crate) struct Declaration {
    pub name: Name,
    pub is_temporary: bool,
    pub if_not_exists: bool,
    pub or_replace: bool,
}

/// Where a table's definition gets more columns from.
pub(crate) enum TableBase {
    None,
    Like(Like),
    /// `CREATE TABLE … AS`, whose query also fills the table.
    Query(Box<Query>),
}

/// What follows the name in `CREATE VIEW`.
pub(crate) struct View {
    pub columns: Vec<Ident>,
    pub is_materialized: bool,
    pub query: Box<Query>,
    /// All of this as it was written.
    pub text: String,
}

pub(crate) struct Insert {
    pub table: Name,
    pub columns: Vec<Ident>,
    pub query: Box<Query>,
}

/// What `DROP` removes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Table,
    View,
    Database,
    Catalog,
}

impl Statement {
    /// Whether the statement gives the job an output.
    pub fn is_output(&self) -> bool {
        match self {
            Self::View(_, view) => view.is_materialized,
            Self::Table(_, _, TableBase::Query(_)) | Self::Insert(_) | Self::Select(_) => true,
            _ => false,
        }
    }

    /// The name of each table or view that the statement reads or inserts into.
    pub fn table_names(&self) -> Vec<Name> {
        match self {
            Self::Table(_, _, TableBase::Query(query))
            | Self::View(_, View { query, .. })
            | Self::Select(query) => table_names::in_query(query),
            Self::Insert(Insert { table, query, .. }) => {
                [vec![table.clone()], table_names::in_query(query)].concat()
            }
            Self::Explain(statement) => statement.table_names(),
            _ => Vec::new(),
        }
    }

    fn query_mut(&mut self) -> Option<&mut Query> {
        match self {
            Self::Table(_, _, TableBase::Query(query))
            | Self::View(_, View { query, .. })
            | Self::Insert(Insert { query, .. })
            | Self::Select(query) => Some(&mut **query),
            Self::Explain(statement) => statement.query_mut(),
            _ => None,
        }
    }
}

/// Parses the files of a job.
pub(crate) fn parse(files: &[&str], variables: &BTreeMap<String, String>) -> Result<Script> {
    if files.iter().map(|text| text.len()).sum::<usize>() > MAX_JOB_BYTES {
        refuse!("a job may be {} MiB long at most", MAX_JOB_BYTES >> 20);
    }
    let Tokens { all, hints, mut secrets } = tokens::tokens(files, variables)?;
    let mut hints = Hints::parse(hints, &mut secrets)?;
    let mut statements = Vec::new();
    let mut is_in_explained_set = false;
    for tokens in all.split(|token| *token == Token::SemiColon).filter(|tokens| !tokens.is_empty())
    {
        let place = tokens[0].span;
        let end = tokens[tokens.len() - 1].span;
        if tokens.len() > MAX_TOKENS || statements.len() == MAX_STATEMENTS {
            let limits = format!(
                "a job may have {MAX_STATEMENTS} statements of {MAX_TOKENS} words and signs at \
                 most"
            );
            return Err(SqlError::new(limits).at(place));
        }
        let mut parser = dialect::parser(super::match_tokens::rewrite(tokens)?);
        let parsed = wrapped_statement(&mut parser, &mut is_in_explained_set);
        let is_at_end = parser.peek_token_ref().token == Token::EOF;
        let parsed = parsed.at(if is_at_end { end } else { place })?;
        if !is_at_end {
            return Err(parser.unexpected("a semicolon"));
        }
        let Some(mut statement) = parsed else { continue };
        if let Some(query) = statement.query_mut() {
            queries::prepare(query).and_then(|()| hints.mark_state_ttls(query)).at(place)?;
        }
        let options = match &mut statement {
            Statement::Table(_, table, _) => &mut table.options[..],
            Statement::AlterTable { alteration: Alteration::Set(options), .. } => options,
            _ => &mut [],
        };
        options.iter_mut().try_for_each(|option| option.take_secrets(&mut secrets))?;
        statements.push((statement, place));
    }
    if let Some(&place) = secrets.keys().next() {
        return Err(secrets::misplaced().at(Span::new(place, place)));
    }
    let names = statements.iter().flat_map(|(statement, _)| statement.table_names());
    hints.expect_placed(&names.map(|name| name.last.span.start).collect())?;
    Ok(Script { statements, option_hints: hints.options, tuning_hints: hints.tuning })
}

/// Reads a statement with any `EXPLAIN`, `EXECUTE` or start of a statement set before it. A set
/// changes nothing by itself, since all of a job's inserts commit together anyway.
fn wrapped_statement(
    parser: &mut Parser,
    is_in_explained_set: &mut bool,
) -> Result<Option<Statement>> {
    let place = parser.place();
    let is_explained = parser.eat("EXPLAIN");
    if is_explained {
        let details =
            ["PLAN FOR", "CHANGELOG_MODE", "ESTIMATED_COST", "JSON_EXECUTION_PLAN", "PLAN_ADVICE"];
        while details.iter().any(|words| parser.eat(words)) || parser.consume_token(&Token::Comma) {
        }
    }
    parser.eat("EXECUTE");
    if parser.eat("STATEMENT SET BEGIN") || parser.eat("BEGIN STATEMENT SET") {
        *is_in_explained_set = is_explained;
    } else if parser.eat("END") {
        *is_in_explained_set = false;
    }
    if parser.peek_token_ref().token == Token::EOF {
        return Ok(None);
    }
    match statement(parser)? {
        statement if !is_explained && !*is_in_explained_set => Ok(Some(statement)),
        statement @ (Statement::Insert(_) | Statement::Select(_)) => {
            Ok(Some(Statement::Explain(Box::new(statement))))
        }
        _ => Err(SqlError::new("EXPLAIN takes a SELECT, an INSERT or a statement set").at(place)),
    }
}

fn statement(parser: &mut Parser) -> Result<Statement> {
    let word = parser.word(0).unwrap_or("SELECT".into());
    let place = parser.place();
    let is_alone = parser.peek_nth_token_ref(1).token == Token::EOF;
    Ok(if ["SELECT", "WITH", "VALUES"].contains(&&*word) {
        Statement::Select(parser.parse_query()?)
    } else if parser.eat("ALTER TABLE") {
        let if_exists = parser.eat("IF EXISTS");
        let name = Name::parse(parser)?;
        Statement::AlterTable { name, if_exists, alteration: Alteration::parse(parser)? }
    } else if let Some((words, instead)) = REFUSED.iter().find(|(words, _)| parser.eat(words)) {
        return Err(SqlError::new(format!("{words} is not supported; {instead}")).at(place));
    } else if parser.eat("INSERT") {
        Statement::Insert(insert(parser)?)
    } else if parser.eat("CREATE") {
        create(parser)?
    } else if parser.eat("DROP") {
        drop_statement(parser)?
    } else if is_alone && parser.eat("SET") {
        Statement::Ask(Question::Settings, NameFilter::default())
    } else if parser.eat("SET") {
        Statement::Set(Setting::parse_to_end(parser)?)
    } else if parser.eat("RESET") {
        Statement::Reset(if is_alone { None } else { Some(setting::key(parser)?.0) })
    } else if parser.eat("USE CATALOG") {
        Statement::UseCatalog(parser.name()?)
    } else if parser.eat("USE") {
        Statement::UseDatabase(Name::parse(parser)?)
    } else if parser.eat("SHOW") {
        let (question, filter) = questions::parse_show(parser)?;
        Statement::Ask(question, filter)
    } else if parser.eat("DESCRIBE") || parser.eat("DESC") {
        Statement::Ask(questions::parse_describe(parser)?, NameFilter::default())
    } else if parser.eat("ADD JAR") {
        parser.string()?;
        Statement::AddJar
    } else if CLAUSE_WORDS.contains(&&*word) {
        let message = format!("no statement starts with {word}; remove the semicolon before it");
        return Err(SqlError::new(message).at(place));
    } else {
        return Err(SqlError::unknown("statement", &word, FIRST_WORDS).at(place));
    })
}

/// Reads a list of names in parentheses, if one comes next.
fn names(parser: &mut Parser) -> Result<Vec<Ident>> {
    if parser.peek_token_ref().token == Token::LParen {
        parser.list(Words::name)
    } else {
        Ok(Vec::new())
    }
}

fn insert(parser: &mut Parser) -> Result<Insert> {
    parser.need("INTO")?;
    let table = Name::parse(parser)?;
    if parser.word(0).as_deref() == Some("PARTITION") {
        let message = "INSERT … PARTITION is not supported; select those values as columns";
        return Err(SqlError::new(message).at(parser.place()));
    }
    let is_query = matches!(parser.word(1).as_deref(), Some("SELECT" | "WITH" | "VALUES"))
        || parser.peek_nth_token_ref(1).token == Token::LParen;
    let columns = if is_query { Vec::new() } else { names(parser)? };
    Ok(Insert { table, columns, query: parser.parse_query()? })
}

/// Reads the one of `kinds` that comes next, in the statement that starts with `verb`.
fn kind(parser: &mut Parser, verb: &str, kinds: &[&'static str]) -> Result<&'static str> {
    kinds.iter().copied().find(|kind| parser.eat(kind)).ok_or_else(|| {
        let known = Vec::from_iter(kinds.iter().map(|kind| format!("{verb} {kind}")));
        let given = format!("{verb} {}", parser.word(0).unwrap_or_default());
        SqlError::unknown("statement", &given, known.iter().map(String::as_str)).at(parser.place())
    })
}

fn create(parser: &mut Parser) -> Result<Statement> {
    let place = parser.get_current_token().span;
    let or_replace = parser.eat("OR REPLACE");
    let is_temporary = parser.eat("TEMPORARY SYSTEM") || parser.eat("TEMPORARY");
    let kinds = ["TABLE", "VIEW", "MATERIALIZED VIEW", "DATABASE", "CATALOG", "FUNCTION"];
    let kind = kind(parser, "CREATE", &kinds)?;
    if or_replace && !kind.ends_with("VIEW") {
        let message = format!(
            "CREATE OR REPLACE {kind} is not supported; write CREATE {kind}, and pass --fresh to \
             start anew"
        );
        return Err(SqlError::new(message).at(place));
    }
    let if_not_exists = parser.eat("IF NOT EXISTS");
    let name = Name::parse(parser)?;
    let declaration = Declaration { name, is_temporary, if_not_exists, or_replace };
    Ok(match kind {
        "TABLE" => {
            let table = Box::new(TableDefinition::parse(parser)?);
            let base = if parser.eat("LIKE") {
                TableBase::Like(Like::parse(parser)?)
            } else if parser.eat("AS") {
                TableBase::Query(parser.parse_query()?)
            } else if table.columns.is_empty() && !table.has_format() {
                return Err(parser.unexpected("columns before WITH, or LIKE or AS after it"));
            } else {
                TableBase::None
            };
            Statement::Table(declaration, table, base)
        }
        "DATABASE" | "CATALOG" => {
            parser.comment()?;
            let options =
                if parser.eat("WITH") { parser.list(Setting::parse)? } else { Vec::new() };
            if kind == "CATALOG" {
                Statement::Catalog(declaration, options)
            } else {
                Statement::Database(declaration)
            }
        }
        "FUNCTION" => {
            parser.need("AS")?;
            while parser.next_token().token != Token::EOF {}
            Statement::Function(declaration.name.last)
        }
        _ => {
            let start = parser.index();
            let columns = names(parser)?;
            parser.comment()?;
            parser.need("AS")?;
            let query = parser.parse_query()?;
            let text = parser.text_since(start);
            Statement::View(
                declaration,
                View { columns, is_materialized: kind != "VIEW", query, text },
            )
        }
    })
}

fn drop_statement(parser: &mut Parser) -> Result<Statement> {
    parser.eat("TEMPORARY");
    let kinds = ["TABLE", "VIEW", "MATERIALIZED VIEW", "DATABASE", "CATALOG"];
    let kind = match kind(parser, "DROP", &kinds)? {
        "TABLE" => Kind::Table,
        "DATABASE" => Kind::Database,
        "CATALOG" => Kind::Catalog,
        _ => Kind::View,
    };
    let if_exists = parser.eat("IF EXISTS");
    let name = Name::parse(parser)?;
    let cascades = kind == Kind::Database && !parser.eat("RESTRICT") && parser.eat("CASCADE");
    Ok(Statement::Drop { kind, name, if_exists, cascades })
}
