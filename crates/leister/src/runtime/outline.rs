//! A job's graph as its author would draw it. Each *block* stands for one or more of its nodes.

use serde::Serialize;

#[derive(Default)]
pub(crate) struct Outline {
    pub blocks: Vec<Block>,
    /// By node. Those of queries are in none.
    pub block_of: Vec<Option<usize>>,
    /// The blocks of the spouts and of the sinks, by their indexes.
    pub spouts: Vec<usize>,
    pub sinks: Vec<usize>,
}

#[derive(Serialize)]
pub(crate) struct Block {
    /// No two have the same.
    pub name: String,
    pub kind: BlockKind,
    /// The name that its book, or its export, has.
    pub book: String,
    pub inputs: Vec<usize>,
    /// The nodes whose input, added up, is what enters it and what leaves it.
    #[serde(skip)]
    pub entries: Vec<usize>,
    #[serde(skip)]
    pub exits: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BlockKind {
    Spout,
    Step,
    /// A step that keeps state.
    State,
    Sink,
    Export,
}
