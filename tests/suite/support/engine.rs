//! Drives the engine in this process, where counters and single steps can be seen.

use std::path::Path;

use minke_cpu::Cpu;
use minke_engine::{Engine, Event, Generation, SequenceId, Settings, Token, Want};
use minke_formats::{Checkpoint, Rng};
use minke_gpu::{Gpu, Kernels, Options, Stress};
use minke_graph::{Backend, Class, Precision};
use minke_models::{Model, Sampling};
use pollster::block_on;

use super::adapter;

pub enum Device {
    Cpu,
    Wgpu(Kernels),
}

impl Device {
    pub fn name(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Wgpu(Kernels::Auto) => "wgpu",
            Self::Wgpu(Kernels::Hardware) => "wgpu-hardware",
            Self::Wgpu(Kernels::Named(_)) => "wgpu-baseline",
        }
    }

    /// For the command line.
    pub fn flags(&self) -> String {
        format!("--backend {}", self.name().replace('-', " --kernels "))
    }

    pub fn open(&self) -> Box<dyn Backend> {
        self.open_under(Stress::default())
    }

    /// The baseline gets only WebGPU's default limits.
    pub fn open_under(&self, stress: Stress) -> Box<dyn Backend> {
        let Self::Wgpu(kernels) = self else { return Box::new(Cpu::new()) };
        let options = Options {
            kernels: kernels.clone(),
            default_limits: matches!(kernels, Kernels::Named(_)),
            stress,
            ..Options::default()
        };
        Box::new(block_on(Gpu::open(adapter(), options)).unwrap())
    }
}

/// Exact, with a context of 1024, unless `adjust` says otherwise.
pub fn settings(adjust: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    (settings.precision, settings.context) = (Precision::Exact, Some(1024));
    adjust(&mut settings);
    settings
}

pub fn engine(path: &Path, backends: impl Into<Vec<Box<dyn Backend>>>, settings: &Settings) -> Engine {
    let (model, resources) = Model::load(&Checkpoint::open(path).unwrap()).unwrap();
    let mut settings = settings.clone();
    settings.context = settings.context.min(Some(model.info().max_context));
    block_on(Engine::new(model, resources, backends.into(), &settings, &|_| {})).unwrap()
}

/// Inside every fixture's vocabulary.
pub fn random_tokens(seed: u64, count: usize) -> Vec<u32> {
    let mut rng = Rng::new(seed);
    (0..count).map(|_| rng.below(290) as u32).collect()
}

pub fn bits(rows: &[Vec<f32>]) -> Vec<u32> {
    rows.iter().flatten().map(|value| value.to_bits()).collect()
}

pub trait Driver {
    /// Steps until nothing is queued.
    fn drain(&mut self) -> Vec<Event>;
    /// Queues tokens that want their logits.
    fn queue(&mut self, sequence: SequenceId, ids: &[u32], class: Class);
    /// The logits of tokens appended to a sequence.
    fn feed(&mut self, sequence: SequenceId, ids: &[u32], class: Class) -> Vec<Vec<f32>>;
    /// The logits of a new sequence whose first `prefill` tokens are a prompt, and the rest decoded singly.
    fn logits(&mut self, ids: &[u32], prefill: usize) -> Vec<Vec<f32>>;
    /// So many greedy tokens, and how much of the prompt was cached.
    fn continuation(&mut self, sequence: SequenceId, prompt: &[u32], count: usize) -> (Vec<u32>, usize);
}

impl Driver for Engine {
    fn drain(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| (!self.is_idle()).then(|| block_on(self.step()).unwrap())).flatten().collect()
    }

    fn queue(&mut self, sequence: SequenceId, ids: &[u32], class: Class) {
        self.append(sequence, ids.iter().map(|&id| Token::new(id, class, Want::Logits)).collect()).unwrap();
    }

    fn feed(&mut self, sequence: SequenceId, ids: &[u32], class: Class) -> Vec<Vec<f32>> {
        self.queue(sequence, ids, class);
        let logits = |event| if let Event::Logits { logits, .. } = event { Some(logits) } else { None };
        let rows: Vec<_> = self.drain().into_iter().filter_map(logits).collect();
        assert_eq!(rows.len(), ids.len());
        rows
    }

    fn logits(&mut self, ids: &[u32], prefill: usize) -> Vec<Vec<f32>> {
        let sequence = self.open().unwrap();
        let mut rows = self.feed(sequence, &ids[..prefill], Class::Prompt);
        rows.extend(ids[prefill..].iter().flat_map(|&id| self.feed(sequence, &[id], Class::Output)));
        self.close(sequence);
        rows
    }

    fn continuation(&mut self, sequence: SequenceId, prompt: &[u32], count: usize) -> (Vec<u32>, usize) {
        let mut generation = Generation::new(Sampling::GREEDY);
        (generation.max_tokens, generation.ignore_eos) = (Some(count), true);
        let cached = block_on(self.generate(sequence, prompt, generation)).unwrap();
        let token = |event| if let Event::Token { token, .. } = event { Some(token) } else { None };
        (self.drain().into_iter().filter_map(token).collect(), cached)
    }
}
