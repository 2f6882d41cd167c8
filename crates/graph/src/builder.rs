//! Builds a [`Graph`] from a model's ops: assigns them to devices, and cuts them into stages and submissions.

use std::collections::HashSet;

use crate::graph::edges;
use crate::ops::{Gather, Op, Project};
use crate::{Bucket, Graph, Matrix, Node, Precision, Resources, Rows, Stage, Submission, Value};

/// The most multiply-adds in a submission: about one V4-Flash layer for 512 rows. A larger op gets a submission to
/// itself, or if it runs resident experts on a GPU, several.
pub const MAX_WORK: u64 = 1 << 37;
/// The most ops in a submission, so that the device starts while the host still records.
const MAX_NODES: usize = 96;

/// Collects a model's ops, and cuts them into submissions.
#[derive(Debug)]
pub struct Builder {
    bucket: Bucket,
    scope: String,
    pub(crate) nodes: Vec<Node>,
    blocks: usize,
    inputs: Vec<Value>,
    results: Vec<(String, Value)>,
}

/// The results of [`Builder::project_all`], indexed by their matrix.
#[derive(Debug)]
pub struct Projections(Vec<(Matrix, Value)>);

impl std::ops::Index<Matrix> for Projections {
    type Output = Value;

    fn index(&self, matrix: Matrix) -> &Value {
        &self.0.iter().find(|(projected, _)| *projected == matrix).expect("the matrix was projected").1
    }
}

impl Builder {
    /// An empty graph.
    pub fn new(bucket: Bucket) -> Self {
        Self {
            bucket,
            scope: String::new(),
            nodes: Vec::new(),
            blocks: 0,
            inputs: Vec::new(),
            results: Vec::new(),
        }
    }

    /// The steps that the graph must serve.
    pub fn bucket(&self) -> Bucket {
        self.bucket
    }

    /// Sets the [`Node::scope`] of the ops that follow.
    pub fn scope(&mut self, name: impl Into<String>) {
        self.scope = name.into();
    }

    /// Declares an activation block that the graph's caller supplies, as values of these widths.
    pub fn input(&mut self, widths: &[usize]) -> Vec<Value> {
        let values = self.block(Rows::All, widths);
        self.inputs.push(values[0].whole());
        values
    }

    /// Adds an op that has `N` results.
    pub fn add<const N: usize>(&mut self, op: impl Into<Op>) -> [Value; N] {
        self.add_any(op).try_into().expect("the op has as many results as its caller takes")
    }

    /// Adds an op with any number of results.
    pub fn add_any(&mut self, op: impl Into<Op>) -> Vec<Value> {
        let op = op.into();
        let rows = op.inputs().next().map_or(Rows::All, |value| value.rows);
        assert!(op.inputs().all(|value| value.rows == rows));
        let rows = if matches!(op, Op::Gather(_)) { Rows::Output } else { rows };
        let results = self.block(rows, &op.signature().widths());
        let scope = self.scope.clone();
        let precision = self.bucket.precision;
        self.nodes.push(Node { scope, op, results: results.clone(), precision });
        results
    }

    /// Adds `matrix · x`.
    pub fn project(&mut self, x: Value, matrix: Matrix) -> Value {
        self.project_all(x, [matrix])[matrix]
    }

    /// Adds `matrix · x` at [`Precision::Exact`], whatever the bucket allows.
    pub fn project_exactly(&mut self, x: Value, matrix: Matrix) -> Value {
        let y = self.project(x, matrix);
        self.nodes.last_mut().expect("an op was added").precision = Precision::Exact;
        y
    }

    /// Adds `matrix · x` for several matrices as one op.
    pub fn project_all(&mut self, x: Value, matrices: impl IntoIterator<Item = Matrix>) -> Projections {
        let matrices = Vec::from_iter(matrices);
        let results = self.add_any(Project { x, matrices: matrices.clone(), groups: 1 });
        Projections(matrices.into_iter().zip(results).collect())
    }

    /// Makes a value a result of the graph.
    pub fn result(&mut self, name: impl Into<String>, value: Value) {
        self.results.push((name.into(), value));
    }

    /// Makes the output rows of a hidden state a result, if [`Bucket::taps`] asks for that.
    pub fn tap(&mut self, name: impl Into<String>, x: Value) {
        if self.bucket.taps && self.bucket.output_rows > 0 {
            let [output_rows] = self.add(Gather { x });
            self.result(name, output_rows);
        }
    }

    fn block(&mut self, rows: Rows, widths: &[usize]) -> Vec<Value> {
        self.blocks += 1;
        Value::side_by_side(self.blocks - 1, rows, widths)
    }

    /// Starts a stage wherever the device changes, and a submission wherever one is full.
    pub fn finish(mut self, resources: &Resources) -> Graph {
        self.narrow_cuts(resources);
        self.offload(resources);
        let Self { bucket, nodes, inputs, results, .. } = self;
        let mut stages: Vec<Stage> = Vec::new();
        let mut work = 0;
        let mut layer_device = 0;
        for node in nodes {
            let signature = node.op.signature();
            // Where its resources allow, an op stays on the device of the layer before it.
            let holders = Vec::from_iter(
                signature.operands().into_iter().filter_map(|operand| resources.holders(operand)),
            );
            let device = holders
                .iter()
                .fold(layer_device, |device, all| usize::clamp(device, *all.start(), *all.end()));
            assert!(holders.iter().all(|all| all.contains(&device)), "an op's resources are on one device");
            layer_device = if device < resources.placement().host() { device } else { layer_device };
            if stages.last().is_none_or(|stage| stage.device != device) {
                stages.push(Stage::new(bucket, device));
            }
            let stage = stages.last_mut().expect("a stage is open");
            stage
                .mirrored
                .extend(node.op.appends_to().filter(|&cache| resources.cache_holders(cache).count() > 1));

            let cost = node.work(&bucket);
            work += cost;
            let has_room = |open: &Submission| work <= MAX_WORK && open.nodes.len() < MAX_NODES;
            match stage.submissions.last_mut() {
                Some(open) if has_room(open) && open.nodes[0].fetch().or(node.fetch()).is_none() => {
                    open.nodes.push(node);
                }
                _ => {
                    stage.submissions.push(Submission { nodes: vec![node], inputs: vec![], outputs: vec![] });
                    work = cost;
                }
            }
        }

        let mut needed: HashSet<_> = results.iter().map(|(_, value)| value.block).collect();
        for stage in stages.iter_mut().rev() {
            [stage.inputs, stage.outputs] = edges(stage.nodes(), &mut needed.clone());
            for submission in stage.submissions.iter_mut().rev() {
                [submission.inputs, submission.outputs] = edges(submission.nodes.iter(), &mut needed);
            }
        }
        Graph { stages, inputs, results }
    }
}
