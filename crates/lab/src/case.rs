use std::sync::Arc;

use half::f16;
use minke_cpu::Cpu;
use minke_gpu::{Adapter, Gpu, Kernel, Kernels, Options, Stress};
use minke_graph::{Backend, Executor, Precision, Results};
use pollster::block_on;

use crate::compare::{SUMS, Tolerance, worst};
use crate::setup::{MIXED, Prepared, Run, Setup};

/// Where a backend parts from the twins, or why it could not run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Mismatch {
    #[error("{what}, row {row}, column {column}: the twin has {expected:e}, and this has {found:e}")]
    Value { what: String, row: usize, column: usize, expected: f32, found: f32 },
    #[error(transparent)]
    Device(#[from] minke_graph::Error),
}

/// A few ops on seeded inputs.
#[derive(Clone)]
pub struct Case {
    name: String,
    runs: Vec<Run>,
    precision: Precision,
    build: Arc<dyn Fn(&mut Setup) + Send + Sync>,
}

impl Case {
    pub(crate) fn new(name: impl Into<String>, build: impl Fn(&mut Setup) + Send + Sync + 'static) -> Self {
        Self { name: name.into(), runs: MIXED.to_vec(), precision: Precision::Exact, build: Arc::new(build) }
    }

    pub(crate) fn on(self, runs: &[Run]) -> Self {
        Self { runs: runs.to_vec(), ..self }
    }

    pub(crate) fn with_half_cache(self) -> Self {
        Self { precision: Precision::Fast, ..self }
    }

    /// The op, and what is special about the case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of each op in it.
    pub fn ops(&self) -> Vec<&'static str> {
        self.prepare().graph.stages[0].nodes().map(|node| node.op.name()).collect()
    }

    /// The kernels that it launches, with `baseline` in place of any that lack the variant. This needs no adapter.
    pub fn kernels(&self, variant: &str) -> Result<Vec<Arc<Kernel>>, String> {
        let Prepared { graph, resources, capacity, window_bytes, .. } = self.prepare();
        minke_gpu::shaders_of(
            &graph.stages[0],
            &resources,
            &capacity,
            Kernels::Named(variant.to_owned()),
            window_bytes,
        )
    }

    /// Holds a variant to the twins, between guard values. `baseline` gets only WebGPU's default limits.
    pub fn check(&self, adapter: &Adapter, variant: &str) -> Result<(), Mismatch> {
        let prepared = self.prepare();
        let window_bytes = prepared.window_bytes;
        let options = Options {
            kernels: Kernels::Named(variant.to_owned()),
            default_limits: variant == "baseline",
            stress: Stress { guards: true, window_bytes, shuffle: window_bytes, ..Stress::default() },
            ..Options::default()
        };
        prepared.compare(Box::new(block_on(Gpu::open(adapter, options))?), true)
    }

    /// Holds the CPU backend's fast paths to the twins.
    pub fn check_cpu(&self) -> Result<(), Mismatch> {
        self.prepare().compare(Box::new(Cpu::new()), false)
    }

    fn prepare(&self) -> Prepared {
        let mut setup = Setup::new(&self.runs, self.precision);
        (self.build)(&mut setup);
        setup.finish()
    }
}

impl Prepared {
    /// The results, and every cache's values.
    async fn run(&self, backend: Box<dyn Backend>) -> minke_graph::Result<(Results, Vec<Vec<f32>>)> {
        let mut executor =
            Executor::load(vec![backend], self.resources.clone(), self.capacity, &|_| {}).await?;
        for (range, bytes) in &self.caches {
            executor.write_caches(std::slice::from_ref(range), bytes)?;
        }
        let program = executor.compile(self.graph.clone())?;
        let results = executor.run(&program, &self.step, self.inputs.clone()).await?;
        let mut caches = Vec::new();
        for (range, _) in &self.caches {
            let bytes = executor.read_caches(std::slice::from_ref(range)).await?;
            caches.push(if range.cache.is_half(&self.capacity) {
                bytes.as_chunks().0.iter().map(|half| f16::from_le_bytes(*half).to_f32()).collect()
            } else {
                bytemuck::pod_collect_to_vec(&bytes)
            });
        }
        Ok((results, caches))
    }

    fn compare(&self, backend: Box<dyn Backend>, guarded: bool) -> Result<(), Mismatch> {
        let (expected, expected_caches) = block_on(self.run(Box::new(Cpu::twins())))?;
        let (found, found_caches) = block_on(self.run(backend))?;
        let compare = |what: &str, row, expected: &[f32], found: &[f32], tolerance| {
            worst(expected, found, tolerance, guarded).map_or(Ok(()), |column| {
                Err(Mismatch::Value {
                    what: what.to_owned(),
                    row,
                    column,
                    expected: expected[column],
                    found: found[column],
                })
            })
        };
        for ((name, value), &tolerance) in self.graph.results.iter().zip(&self.tolerances) {
            let rows = 0..self.step.live(value.rows);
            let written = rows.clone().flat_map(|row| expected.row(*value, row)).any(|value| !value.is_nan());
            assert!(written, "the twin leaves {name} empty, so the case would compare nothing");
            for row in rows {
                compare(name, row, expected.row(*value, row), found.row(*value, row), tolerance)?;
            }
        }
        for (cache, (expected, found)) in
            self.resources.caches().zip(expected_caches.iter().zip(&found_caches))
        {
            let tolerance =
                if cache.is_half(&self.capacity) { Tolerance::Half(SUMS) } else { Tolerance::OfRow(SUMS) };
            for (row, (expected, found)) in
                expected.chunks(cache.width).zip(found.chunks(cache.width)).enumerate()
            {
                compare(&format!("cache {}", cache.id), row, expected, found, tolerance)?;
            }
        }
        Ok(())
    }
}
