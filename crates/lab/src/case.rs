use std::convert::identity;
use std::sync::Arc;

use minke_cpu::{Cpu, Vectors};
use minke_gpu::{Abilities, Adapter, Gpu, Kernel, Kernels, Options, Stress};
use minke_graph::{CacheType, Phase, Precision, Storage};
use pollster::block_on;

use crate::prepared::Prepared;
use crate::setup::{MIXED, Run, Setup, Weights};

/// Where a backend parts from the twins, or why it could not run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Mismatch {
    #[error("{what}, row {row}, column {column}: the twin has {expected:e}, and this has {found:e}")]
    Value { what: String, row: usize, column: usize, expected: f32, found: f32 },
    #[error("{what}, row {row}: its bits depend on {on}")]
    NotRepeatable { what: String, row: usize, on: &'static str },
    #[error("{what}, row {row}, column {column}: it is {together:e} among other rows, and {alone:e} alone")]
    NotBatchInvariant { what: String, row: usize, column: usize, together: f32, alone: f32 },
    #[error("{}", .0.cause())]
    Device(#[from] minke_graph::Error),
}

/// A few ops on seeded inputs.
#[derive(Clone)]
pub struct Case {
    name: String,
    runs: Vec<Run>,
    cache_type: CacheType,
    precision: Precision,
    build: Arc<dyn Fn(&mut Setup) + Send + Sync>,
}

impl Case {
    pub(crate) fn new(name: impl Into<String>, build: impl Fn(&mut Setup) + Send + Sync + 'static) -> Self {
        Self {
            name: name.into(),
            runs: MIXED.to_vec(),
            cache_type: CacheType::F32,
            precision: Precision::Exact,
            build: Arc::new(build),
        }
    }

    pub(crate) fn on(self, runs: &[Run]) -> Self {
        Self { runs: runs.to_vec(), ..self }
    }

    /// With only the rows of one class, if it has any.
    pub(crate) fn only(mut self, phase: Phase) -> Option<Self> {
        self.runs.retain(|(own, _)| *own == phase);
        (!self.runs.is_empty()).then_some(self)
    }

    pub(crate) fn with_half_cache(self) -> Self {
        Self { cache_type: CacheType::F16, ..self }
    }

    pub(crate) fn with_cache(self, cache_type: CacheType) -> Self {
        Self { cache_type, ..self }
    }

    /// The same ops with operands rounded as far as `precision` allows.
    pub fn at(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The same, but `adjust` sees the ingredients before the ops are added.
    pub(crate) fn after(self, adjust: impl Fn(&mut Setup) + Send + Sync + 'static) -> Self {
        let inner = self.build.clone();
        let build = move |setup: &mut Setup| {
            adjust(setup);
            inner(setup);
        };
        Self { build: Arc::new(build), ..self }
    }

    pub(crate) fn packed(self, storage: Storage) -> Self {
        self.with_cache(CacheType::Packed).after(move |setup| setup.packed = storage)
    }

    /// The op, and what is special about the case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of each op in it.
    pub fn ops(&self) -> Vec<&'static str> {
        self.prepare().graph.stages[0].nodes().map(|node| node.op.name()).collect()
    }

    /// The kernels that it launches with some options, on a device that can run every variant. This needs no adapter.
    pub fn kernels(&self, options: &Options) -> Result<Vec<Arc<Kernel>>, String> {
        self.kernels_on(&Abilities::every_feature(), options)
    }

    /// The same on a device with these abilities.
    pub fn kernels_on(&self, abilities: &Abilities, options: &Options) -> Result<Vec<Arc<Kernel>>, String> {
        let Prepared { graph, resources, capacity, stress, .. } = self.prepare_with(Weights::Blank);
        let options = Options { stress, ..options.clone() };
        minke_gpu::shaders_of(&graph.stages[0], &resources, &capacity, &options, abilities)
    }

    /// Holds a variant to the twins, between guard values. `baseline` gets only WebGPU's default limits.
    pub fn check(&self, adapter: &Adapter, variant: &str) -> Result<(), Mismatch> {
        let kernels = Kernels::Named(variant.to_owned());
        self.check_with(
            adapter,
            Options { kernels, default_limits: variant == "baseline", ..Options::default() },
        )
    }

    /// Holds the kernels that these options choose to the twins, between guard values.
    pub fn check_with(&self, adapter: &Adapter, options: Options) -> Result<(), Mismatch> {
        let mut prepared = self.prepare();
        let Stress { import_page, allows_barrier_hazards, .. } = options.stress;
        let options =
            Options { stress: Stress { import_page, allows_barrier_hazards, ..prepared.stress }, ..options };
        if self.precision != Precision::Exact {
            prepared.allow_f16_operands(&self.kernels_on(&adapter.abilities(), &options).unwrap_or_default());
        }
        let mut executor = prepared.load(Box::new(block_on(Gpu::open(adapter, options))?))?;
        prepared.compare(&mut executor, true, identity).map(drop)
    }

    /// Holds the CPU backend's fast paths to the twins, with one kind of vectors.
    pub fn check_cpu(&self, vectors: Vectors) -> Result<(), Mismatch> {
        let prepared = self.prepare();
        let mut executor = prepared.load(Box::new(Cpu::on(vectors)))?;
        prepared.compare(&mut executor, false, identity).map(drop)
    }

    pub(crate) fn prepare(&self) -> Prepared {
        self.prepare_with(Weights::Random)
    }

    pub(crate) fn prepare_with(&self, weights: Weights) -> Prepared {
        let mut setup = Setup::new(&self.runs, self.cache_type, self.precision);
        setup.weights = weights;
        (self.build)(&mut setup);
        setup.finish()
    }
}
