//! Drives the engine in this process, where counters and single steps can be seen.

use std::path::Path;

use minke_cpu::Cpu;
use minke_engine::{Engine, Event, Generation, Report, Request, SequenceId, Settings, Token};
use minke_formats::{Checkpoint, Rng};
use minke_gpu::{Adapter, Gpu, Kernels, Options, Stress};
use minke_graph::{Backend, CacheType, Phase, Precision};
use minke_models::{Model, Sampling};
use pollster::block_on;

/// The GPU adapter. Each thread gets its own, since lavapipe compiles one kernel at a time for all devices of an adapter.
pub fn adapter() -> &'static Adapter {
    thread_local!(static ADAPTER: &'static Adapter = Box::leak(block_on(Adapter::find(None)).unwrap().into()));
    ADAPTER.with(|adapter| *adapter)
}

/// The GPU adapter, with the kernel variants that suit it.
pub const WGPU: Device = Device::Wgpu(Kernels::Auto);

/// The backend that a test runs on.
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

    /// The flags that choose this device. They skip the first-run kernel check, which has its own tests and would compile
    /// more kernels than most tests do.
    pub fn flags(&self) -> String {
        format!("--no-kernel-check --backend {}", self.name().replace('-', " --kernels "))
    }

    pub fn open(&self) -> Box<dyn Backend> {
        self.open_under(Stress::default())
    }

    /// Opens the backend with injected faults or tight limits. With the baseline kernels it gets only WebGPU's default
    /// limits.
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

/// Engine settings with exact precision, an F32 KV cache and a context of 1024, unless `adjust` changes them.
pub fn settings(adjust: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    settings.precision = Precision::Exact;
    settings.cache_type = CacheType::F32;
    settings.context = Some(1024);
    adjust(&mut settings);
    settings
}

/// An engine for the model at `path`. The context is cut down to what the model allows.
pub fn engine(path: &Path, backends: impl Into<Vec<Box<dyn Backend>>>, settings: &Settings) -> Engine {
    engine_with_vision(path, None, backends, settings)
}

/// An engine as from [`engine`], with the vision encoder of another file if one is given.
pub fn engine_with_vision(
    path: &Path,
    vision_encoder: Option<&Path>,
    backends: impl Into<Vec<Box<dyn Backend>>>,
    settings: &Settings,
) -> Engine {
    let (mut model, resources) = Model::load(&Checkpoint::open(path).unwrap()).unwrap();
    if let Some(vision_encoder) = vision_encoder {
        model.add_vision_encoder(&Checkpoint::open(vision_encoder).unwrap()).unwrap();
    }
    let mut settings = settings.clone();
    settings.context = settings.context.min(Some(model.info().max_context));
    block_on(Engine::new(model, resources, backends.into(), &settings, &|_| {})).unwrap()
}

/// An engine for a model and its drafter, in that order in `files`.
pub fn engine_with_drafter(files: [&Path; 2], device: &Device, settings: &Settings) -> Engine {
    let [checkpoint, drafter] = files.map(|path| Checkpoint::open(path).unwrap());
    let (model, resources) = Model::load(&checkpoint).unwrap();
    let (model, resources) = model.with_drafter(&drafter, &resources).unwrap();
    block_on(Engine::new(model, resources, vec![device.open()], settings, &|_| {})).unwrap()
}

/// Random token ids that are inside every fixture's vocabulary.
pub fn random_tokens(seed: u64, count: usize) -> Vec<u32> {
    let mut rng = Rng::new(seed);
    (0..count).map(|_| rng.below(290) as u32).collect()
}

/// The bit patterns of rows of floats, for exact comparison.
pub fn bits(rows: &[Vec<f32>]) -> Vec<u32> {
    rows.iter().flatten().map(|value| value.to_bits()).collect()
}

/// Generates exactly `count` greedy tokens.
pub fn greedy(count: usize) -> Generation {
    let mut generation = Generation::new(Sampling::GREEDY);
    generation.max_tokens = Some(count);
    generation.ignore_eos = true;
    generation
}

/// A request that samples nothing and reports the logits from position `from` on. The first `prefill` tokens are in the
/// prefill phase, and the rest in the decode phase.
pub fn scoring(ids: &[u32], prefill: usize, from: usize) -> Request {
    let token = |(position, &id): (usize, &u32)| {
        let phase = if position < prefill { Phase::Prefill } else { Phase::Decode };
        Token::new(id, phase, if position < from { Report::Nothing } else { Report::Logits })
    };
    Request { tokens: ids.iter().enumerate().map(token).collect(), ..Request::default() }
}

/// What one sequence's events said.
#[derive(Debug, Default)]
pub struct Outcome {
    pub cached: usize,
    pub tokens: Vec<u32>,
    /// For each step with a draft, how many draft tokens were verified and how many accepted.
    pub drafts: Vec<[usize; 2]>,
    pub logits: Vec<Vec<f32>>,
    pub embedding: Vec<f32>,
    pub end: Option<Result<minke_engine::Finish, String>>,
}

impl Outcome {
    pub fn of(sequence: SequenceId, events: &[(SequenceId, Event)]) -> Self {
        let mut outcome = Self::default();
        for (_, event) in events.iter().filter(|(id, _)| *id == sequence) {
            assert!(outcome.end.is_none(), "{event:?} after the end");
            match event {
                Event::Started { cached } => outcome.cached = *cached,
                Event::Prefilled { .. } | Event::StopToken { .. } => {}
                Event::Drafted { verified, accepted } => outcome.drafts.push([*verified, *accepted]),
                Event::Logits { logits, .. } => outcome.logits.push(logits.clone()),
                Event::Embedding(embedding) => outcome.embedding = embedding.clone(),
                Event::Token { token, .. } => outcome.tokens.push(*token),
                Event::Finished(reason) => outcome.end = Some(Ok(*reason)),
                Event::Failed(error) => outcome.end = Some(Err(error.to_string())),
            }
        }
        outcome
    }
}

/// Steps an engine by hand.
pub trait Driver {
    /// Queues a request, and returns its first sequence.
    fn start(&mut self, request: Request) -> SequenceId;
    /// Runs `count` steps, and returns their events.
    fn steps(&mut self, count: usize) -> Vec<(SequenceId, Event)>;
    /// Steps until nothing is queued.
    fn drain(&mut self) -> Vec<(SequenceId, Event)>;

    /// Runs a request to its end, and asserts that it does not fail.
    fn serve(&mut self, request: Request) -> Outcome {
        let outcome = Outcome::of(self.start(request), &self.drain());
        assert!(matches!(outcome.end, Some(Ok(_))), "{:?}", outcome.end);
        outcome
    }

    /// The logits of a new sequence whose first `prefill` tokens are a prompt, and the rest decoded singly.
    fn logits(&mut self, ids: &[u32], prefill: usize) -> Vec<Vec<f32>> {
        let logits = self.serve(Request { one_row_per_step: true, ..scoring(ids, prefill, 0) }).logits;
        assert_eq!(logits.len(), ids.len());
        logits
    }

    /// Generates exactly `count` greedy tokens.
    fn continuation(&mut self, prompt: &[u32], count: usize) -> Outcome {
        self.serve(Request::answer(prompt, greedy(count)))
    }
}

impl Driver for Engine {
    fn start(&mut self, request: Request) -> SequenceId {
        self.submit(request).unwrap()[0]
    }

    fn steps(&mut self, count: usize) -> Vec<(SequenceId, Event)> {
        (0..count).flat_map(|_| block_on(self.step())).collect()
    }

    fn drain(&mut self) -> Vec<(SequenceId, Event)> {
        std::iter::from_fn(|| (!self.is_idle()).then(|| self.steps(1))).flatten().collect()
    }
}

/// The largest absolute difference between two equally long slices, or infinity if there is a NaN.
pub fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter()
        .zip(b)
        .map(|(a, b)| if (a - b).is_nan() { f32::INFINITY } else { (a - b).abs() })
        .fold(0.0, f32::max)
}
