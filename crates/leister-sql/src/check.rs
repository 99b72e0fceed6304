//! What `leister check` prints.

use crate::connectors::Connector;
use crate::plan::describe;
use crate::plan::node::{Gives, Method, Node};
use crate::plan::relation::Relation;
use crate::plan::{Plan, Target};
use crate::run::nodes::Nodes;
use leister::internal::Fate;
use std::collections::BTreeSet;
use std::rc::Rc;

struct Report<'a> {
    nodes: Nodes<'a>,
    lines: Vec<String>,
    /// The nodes whose inputs have been shown.
    shown: BTreeSet<*const Node>,
}

impl Report<'_> {
    fn line(&mut self, depth: usize, text: &str) {
        let plain = text
            .chars()
            .map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() });
        self.lines.push("  ".repeat(depth) + &String::from_iter(plain));
    }

    /// Each line gets its rows from those that are indented under it.
    fn relation(&mut self, relation: &Relation, mut depth: usize) {
        for step in
            relation.steps.iter().rev().filter_map(|step| describe::step(step, &relation.slots))
        {
            self.line(depth, &step);
            depth += 1;
        }
        let (node, name) = (&*relation.node, self.nodes.name(&relation.node).unwrap_or_default());
        let text = match node {
            Node::Single(_) => "one row".into(),
            Node::Table(table) => {
                let delay = table.watermark.iter().map(|(_, delay)| {
                    format!(", watermark {} behind", humantime::format_duration(*delay))
                });
                format!(
                    "read {}: {}{}",
                    table.schema.name,
                    table.connector.describe(),
                    String::from_iter(delay)
                )
            }
            Node::Union(_) => "all of".into(),
            Node::Groups(groups) => {
                let (input, first) =
                    (&groups.input, groups.keys + 3 * usize::from(groups.window.is_some()));
                let results = if groups.calls.is_empty() {
                    "one row".into()
                } else {
                    relation.texts(&Vec::from_iter(first..first + groups.calls.len()))
                };
                let keys = (groups.keys > 0)
                    .then(|| format!(" for each {}", input.texts(&input.output[..groups.keys])));
                let window = groups.window.as_ref().map(|it| {
                    format!(" in {} on {}", describe::shape(it.shape), input.slots[it.time].text)
                });
                format!(
                    "{results}{}{} [{name}]",
                    keys.unwrap_or_default(),
                    window.unwrap_or_default()
                )
            }
            Node::Join(join) => {
                let [left, right] = &join.sides;
                let kind = [["inner", "right"], ["left", "full"]][usize::from(left.is_kept)]
                    [usize::from(right.is_kept)];
                let keys = format!(
                    "({}) = ({})",
                    left.input.texts(&left.keys),
                    right.input.texts(&right.keys)
                );
                let kind = match join.gives {
                    Gives::Pairs => kind,
                    Gives::Matched => "semi",
                    Gives::Unmatched => "anti",
                };
                let condition = join
                    .condition
                    .iter()
                    .map(|(pairs, it)| format!(" and {}", describe::expression(it, &pairs.slots)));
                let method = match &join.method {
                    Method::Interval(lower, upper) => {
                        format!(", the second {lower} to {upper} ms after the first [{name}]")
                    }
                    Method::Window => format!(", at the end of each window [{name}]"),
                    Method::Regular => format!(" [{name}]"),
                    Method::Versions { by_clock: true, .. } => {
                        format!(", the second as it is now [{name}]")
                    }
                    Method::Versions { .. } => {
                        format!(", the second as it was at the time of the first [{name}]")
                    }
                    Method::Lookup(table) => {
                        format!(", looked up in {}", table.connector.describe())
                    }
                };
                format!("{kind} join on {keys}{}{method}", String::from_iter(condition))
            }
            Node::Rank(rank) => {
                let (input, ranking) = (&rank.input, &rank.ranking);
                let keys = (!ranking.partition.is_empty())
                    .then(|| format!(" for each {}", input.texts(&ranking.partition)));
                format!(
                    "the first {} by {}{} [{name}]",
                    rank.limit,
                    input.order_text(&ranking.order),
                    keys.unwrap_or_default()
                )
            }
            Node::Over(over) => {
                format!(
                    "{} [{name}]",
                    relation.texts(&Vec::from_iter(over.calls.iter().map(|call| call.2)))
                )
            }
        };
        let is_new = self.shown.insert(node) || node.inputs(None).is_empty();
        self.line(depth, &if is_new { text } else { text + ", as above" });
        node.inputs(None)
            .into_iter()
            .filter(|_| is_new)
            .for_each(|(input, _)| self.relation(input, depth + 1));
    }

    fn section(&mut self, title: &str, lines: Vec<String>) {
        self.lines.push(format!("\n{title}:{}", if lines.is_empty() { " none" } else { "" }));
        lines.iter().for_each(|line| self.line(1, line));
    }

    fn unbounded(&self, plan: &Plan) -> Vec<String> {
        let has_ttl = !plan.settings.state_ttl.is_zero();
        let states = self.nodes.all.iter().filter_map(|node| {
            let each = |input: &Relation, keys: &[usize]| {
                (!keys.is_empty()).then(|| format!("each {}", input.texts(keys)))
            };
            let grows_with = match node {
                Node::Join(join) if let Method::Versions { by_clock, .. } = join.method => {
                    let keys = each(&join.sides[1].input, &join.sides[1].keys)
                        .filter(|_| !(by_clock && has_ttl))?;
                    return Some(format!("{}: the current row for {keys}", self.nodes.name(node)?));
                }
                _ if has_ttl => return None,
                Node::Groups(groups) if groups.keeps_values() => match groups.input.change {
                    None => "each group and each DISTINCT value".into(),
                    Some(_) => "each group and each value that could be taken back".into(),
                },
                Node::Groups(it) if it.window.is_none() => {
                    each(&it.input, &it.input.output[..it.keys])?
                }
                Node::Join(join) if let Method::Regular = join.method => {
                    "each row of both sides".into()
                }
                Node::Rank(rank) if rank.input.change.is_some() => "each row of its input".into(),
                Node::Rank(rank) if rank.window.is_none() => {
                    each(&rank.input, &rank.ranking.partition)?
                }
                Node::Over(over) if over.reach_ms().is_none() => {
                    each(&over.input, &over.partition)?
                }
                _ => return None,
            };
            Some(format!(
                "{}: a row for {grows_with}; use a window, or SET 'table.exec.state.ttl'",
                self.nodes.name(node)?
            ))
        });
        let outputs = plan.outputs.iter().filter_map(|output| {
            let name = match &output.target {
                Target::Table(table) if matches!(table.connector, Connector::Files(..)) => {
                    &table.schema.name
                }
                Target::Table(table) if output.has_rivals() && !has_ttl => &table.schema.name,
                Target::Table(_) => return None,
                Target::View(name) => name,
                Target::Screen => "the SELECT",
            };
            let key = output.key.as_ref().filter(|key| !key.is_empty())?;
            Some(format!("{name}: the current row for each {}", output.relation.texts(key)))
        });
        // A temporal join reads a table's messages, and not its rows.
        let inputs = self.nodes.all.iter().flat_map(|node| {
            let is_temporal =
                matches!(node, Node::Join(it) if matches!(it.method, Method::Versions { .. }));
            node.inputs(None)
                .into_iter()
                .take(if is_temporal { 1 } else { usize::MAX })
                .map(|it| it.0)
        });
        let read = BTreeSet::from_iter(
            inputs.chain(plan.outputs.iter().map(|it| &it.relation)).map(|it| Rc::as_ptr(&it.node)),
        );
        let tables = self.nodes.all.iter().filter_map(|&node| match node {
            Node::Table(table)
                if table.connector.updates() && read.contains(&std::ptr::from_ref(node)) =>
            {
                Some(format!("{}: the current row for each key", table.schema.rows_state()?))
            }
            _ => None,
        });
        tables.chain(states).chain(outputs).collect()
    }
}

/// `fates` are those of a state folder, if one was given.
pub(crate) fn report(
    plan: &Plan,
    guarantee: &str,
    fates: Option<&[(&str, String, Fate)]>,
) -> String {
    let mut report =
        Report { nodes: Nodes::of(plan), lines: vec!["Plan:".into()], shown: BTreeSet::new() };
    for output in &plan.outputs {
        let (relation, verb) =
            (&output.relation, if output.key.is_some() { "update" } else { "append to" });
        let target = match &output.target {
            Target::Table(table) => {
                format!("{verb} {}: {}", table.schema.name, table.connector.describe())
            }
            Target::View(name) => format!("keep the view {name}"),
            Target::Screen => "print".into(),
        };
        report.line(1, &target);
        report.line(2, &format!("select {}", relation.texts(&relation.output)));
        report.relation(relation, 3);
    }
    report.lines.push(format!("\nGuarantee: {guarantee}"));
    report.section("State that grows without bound", report.unbounded(plan));
    let fate = |(kind, name, fate): &(&str, String, Fate)| match fate {
        Fate::Kept => format!("keeps the {kind} {name}"),
        Fate::New if *kind == "spout" => {
            format!("adds the spout {name}, which reads from the start")
        }
        Fate::New => {
            format!("adds the {kind} {name}, which gets only the input that is still unread")
        }
        Fate::Dropped => format!("drops the {kind} {name}; run with --drop-state {name} to agree"),
        Fate::Refused(why) => format!("is refused: {why}"),
    };
    fates.inspect(|fates| {
        report.section("Against the state, the job", fates.iter().map(fate).collect())
    });
    report.lines.join("\n") + "\n"
}
