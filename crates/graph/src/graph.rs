//! A forward pass as data: a graph has stages, a stage has submissions, and a submission has nodes.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ops::{Experts, Fetch, Op};
use crate::{Bucket, Cache, Precision, Rows, Value};

/// An op with its results.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// The part of the model that added it, such as `layers.3.attn`.
    pub scope: String,
    /// What it computes.
    pub op: Op,
    /// Its results, side by side in one activation block.
    pub results: Vec<Value>,
    /// How far its products may round.
    pub precision: Precision,
}

impl Node {
    /// Its multiply-adds in the largest step of a bucket.
    pub fn work(&self, bucket: &Bucket) -> u64 {
        let rows = bucket.rows(self.results.first().map_or(Rows::All, |value| value.rows));
        self.op.signature().work(bucket) as u64 * rows as u64
    }

    /// The op and what it fetches, if it runs streamed experts.
    pub fn fetch(&self) -> Option<(&Experts, Fetch)> {
        if let Op::Experts(op) = &self.op { op.fetch.map(|fetch| (op, fetch)) } else { None }
    }
}

/// One command buffer on one device. Its work is bounded, so that the driver's watchdog does not end it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    /// Run in order.
    pub nodes: Vec<Node>,
    /// Blocks that it reads and does not write.
    pub inputs: Vec<Value>,
    /// Blocks that it writes and that are read after it.
    pub outputs: Vec<Value>,
}

impl Submission {
    /// Names it by the scopes of its first and last nodes.
    pub fn name(&self) -> String {
        let first = &self.nodes[0].scope;
        let last = &self.nodes[self.nodes.len() - 1].scope;
        if first == last { first.clone() } else { format!("{first} to {last}") }
    }
}

/// Submissions that follow each other on one device: a pipeline stage. Within it, the host does nothing but stream
/// experts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    /// The bucket of its graph.
    pub bucket: Bucket,
    /// An index into the executor's backends.
    pub device: usize,
    /// Run in order.
    pub submissions: Vec<Submission>,
    /// Blocks that the host hands in.
    pub inputs: Vec<Value>,
    /// Blocks that the host reads back.
    pub outputs: Vec<Value>,
    /// Caches whose new entries the host copies to later devices.
    pub mirrored: Vec<Cache>,
}

impl Stage {
    pub(crate) fn new(bucket: Bucket, device: usize) -> Self {
        Self { bucket, device, submissions: vec![], inputs: vec![], outputs: vec![], mirrored: vec![] }
    }

    /// Every node, in order.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.submissions.iter().flat_map(|submission| &submission.nodes)
    }
}

/// A forward pass for one bucket of steps. Printing it shows every stage, submission and op.
#[derive(Clone, Debug)]
pub struct Graph {
    /// Run in order.
    pub stages: Vec<Stage>,
    /// The blocks that the caller supplies.
    pub inputs: Vec<Value>,
    /// What the caller gets, by name.
    pub results: Vec<(String, Value)>,
}

/// The blocks that `nodes` read from outside, and those that they write for later. `needed` has the blocks that are
/// read afterwards. It gains the inputs, so callers go from the last nodes to the first.
pub(crate) fn edges<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    needed: &mut HashSet<usize>,
) -> [Vec<Value>; 2] {
    let mut inputs = Vec::new();
    let mut outputs = Vec::new();
    let mut known = HashSet::new();
    for node in nodes {
        inputs.extend(node.op.inputs().filter(|value| known.insert(value.block)).map(Value::whole));
        if let Some(result) = node.results.first() {
            known.insert(result.block);
            outputs.extend(needed.contains(&result.block).then(|| result.whole()));
        }
    }
    needed.extend(inputs.iter().map(|value| value.block));
    [inputs, outputs]
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list(values: impl IntoIterator<Item = impl ToString>) -> String {
            format!("({})", values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(", "))
        }
        for Stage { device, submissions, inputs, outputs, mirrored, .. } in &self.stages {
            writeln!(f, "host writes {} to device {device}", list(inputs))?;
            for submission @ Submission { nodes, inputs, outputs } in submissions {
                if let Some((op, Fetch { pool, .. })) = nodes[0].fetch() {
                    writeln!(f, "  host reads {}, and supplies pool {pool}", op.choices)?;
                }
                writeln!(f, "  submit {}: {} -> {}", submission.name(), list(inputs), list(outputs))?;
                for Node { scope, op, results, .. } in nodes {
                    writeln!(f, "    {scope:<16} {} {} -> {}", op.name(), list(op.inputs()), list(results))?;
                }
            }
            writeln!(f, "host reads {} from device {device}", list(outputs))?;
            if !mirrored.is_empty() {
                writeln!(
                    f,
                    "host mirrors the new entries of caches {}",
                    list(mirrored.iter().map(|cache| cache.id))
                )?;
            }
        }
        Ok(())
    }
}
