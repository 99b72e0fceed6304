//! From the graph to stages: steps with no exchange between them are fused.

use super::{Graph, Kind, NodeId};
use crate::dataflow::Dataflow;
use crate::dataflow::exchange_message::Port;
use crate::dataflow::stage::{Source, Stage, StepSpec, Width};
use crate::error::{Error, Result};
use std::collections::BTreeMap;

impl Graph {
    /// Checks the graph, and turns it into the stages that the runtime runs.
    pub fn lower(&self, is_cluster: bool) -> Result<Dataflow> {
        if let Some(error) = &self.first_error {
            return Err(error.clone());
        }
        if let Some(name) = self.unfinished.first() {
            return Err(Error::usage(format!(
                "the step {name:?} is not complete; end it with on_record"
            )));
        }
        if self.parts.spouts.is_empty() && self.replies.is_empty() {
            return Err(Error::usage("the job has no input; add a stream to its topology"));
        }
        self.check_guarantee()?;
        let mut queries = BTreeMap::new();
        for (id, node) in self.nodes.iter().enumerate() {
            if let Kind::Query(function) = &node.kind {
                if !self.replies.contains(&id) {
                    return Err(Error::usage(format!(
                        "the query {function:?} gives no answer; end its stream with reply()"
                    )));
                }
                queries.insert(function.clone(), self.stages(Some(id), is_cluster));
            }
        }
        let external_writers = self.effects.iter().filter(|effect| effect.semantics.is_some());
        let mut parts = self.parts.clone();
        self.final_steps().into_iter().for_each(|step| parts.timed_steps[step].is_final = true);
        for (sink, &node) in self.parts.sinks.iter().zip(&self.parts.sink_nodes) {
            parts.sink_times.insert(sink.name.clone(), self.time_before(&sink.name, [node]));
        }
        Ok(Dataflow {
            job: self.job.clone(),
            stages: self.stages(None, is_cluster),
            inputs: self.nodes.iter().map(|node| node.inputs().to_vec()).collect(),
            recipe: self.recipe,
            shadows: None,
            text_planner: self.text_planner.clone(),
            queries,
            parts,
            job_graph: self.job_graph(),
            external_writers: external_writers.map(|effect| effect.name.clone()).collect(),
        })
    }

    /// The stages of one query, or with `None`, those that batches go through.
    fn stages(&self, query: Option<NodeId>, is_cluster: bool) -> Vec<Stage> {
        let is_root = |&id: &NodeId| self.nodes[id].query == query && self.root_of(id) == id;
        let roots: Vec<_> = (0..self.nodes.len()).filter(is_root).collect();
        let stage_of = |node| roots.partition_point(|&root| root < self.root_of(node));

        let mut stages = Vec::<Stage>::new();
        for &root in &roots {
            let (source, width) = match &self.nodes[root].kind {
                Kind::Exchange { senders, width, gated, decode } => {
                    let from: Vec<_> = senders.iter().map(|&sender| stage_of(sender)).collect();
                    let first = match stages[from[0]].width {
                        // A partition's external state, and its cache, must stay on one worker.
                        Width::Rotating if *gated => Width::AtMost(1),
                        width => width,
                    };
                    let inherited =
                        if from.iter().all(|&at| stages[at].width == stages[from[0]].width) {
                            first
                        } else {
                            Width::ALL
                        };
                    (
                        Source::Exchange { from, gated: *gated, decode: decode.clone() },
                        width.unwrap_or(inherited),
                    )
                }
                &Kind::Spout(spout) => (Source::Spout(spout), Width::ALL),
                Kind::Query(_) | Kind::Step { .. } => (Source::Query, Width::AtMost(1)),
            };
            // In a cluster a stage with state keeps its full width, since a key group's rows are on
            // one member only, whichever step they belong to.
            let may_narrow = !(is_cluster && self.nodes[root].keeps_state);
            let width = match (width, self.nodes[root].parallelism.filter(|_| may_narrow)) {
                (Width::AtMost(limit), Some(hint)) => Width::AtMost(limit.min(hint)),
                _ => width,
            };
            stages.push(Stage {
                name: self.nodes[root].name.clone(),
                node: root,
                source,
                width,
                steps: self.steps_after(root, &stage_of),
            });
        }
        stages
    }

    /// The steps that read the output of `node`, each with those that follow it in the stage.
    fn steps_after(&self, node: NodeId, stage_of: &dyn Fn(NodeId) -> usize) -> Vec<StepSpec> {
        let port_of = |node| {
            self.nodes.iter().enumerate().find_map(|(id, receiver)| match &receiver.kind {
                Kind::Exchange { senders, .. } => {
                    let sender = senders.iter().position(|&sender| sender == node)?;
                    Some(Port { stage: stage_of(id), sender })
                }
                _ => None,
            })
        };
        let steps = self.nodes.iter().enumerate().filter_map(|(id, step)| match &step.kind {
            Kind::Step { input, outlet, make } if *input == node => Some(StepSpec {
                name: step.name.clone(),
                node: id,
                make: make.clone(),
                next: self.steps_after(id, stage_of),
                outlet: *outlet,
                target: port_of(id),
                is_shadow: false,
            }),
            _ => None,
        });
        steps.collect()
    }
}
