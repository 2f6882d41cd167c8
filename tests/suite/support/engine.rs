//! Drives the engine in this process, where counters and single steps can be seen.

use std::path::Path;

use minke_cpu::Cpu;
use minke_engine::{Engine, Event, Generation, Report, Request, SequenceId, Settings, Token};
use minke_formats::{Checkpoint, Rng};
use minke_gpu::{Gpu, Kernels, Options, Stress};
use minke_graph::{Backend, CacheType, Phase, Precision};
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

    /// For the command line. The first-run check has tests of its own, and would compile more kernels than most tests do.
    pub fn flags(&self) -> String {
        format!("--no-kernel-check --backend {}", self.name().replace('-', " --kernels "))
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
    (settings.precision, settings.cache_type, settings.context) =
        (Precision::Exact, CacheType::F32, Some(1024));
    adjust(&mut settings);
    settings
}

pub fn engine(path: &Path, backends: impl Into<Vec<Box<dyn Backend>>>, settings: &Settings) -> Engine {
    seeing(path, None, backends, settings)
}

pub fn seeing(
    path: &Path,
    vision_encoder: Option<&Path>,
    backends: impl Into<Vec<Box<dyn Backend>>>,
    settings: &Settings,
) -> Engine {
    let (mut model, resources) = Model::load(&Checkpoint::open(path).unwrap()).unwrap();
    vision_encoder.into_iter().for_each(|vision_encoder| {
        model.add_vision_encoder(&Checkpoint::open(vision_encoder).unwrap()).unwrap()
    });
    let mut settings = settings.clone();
    settings.context = settings.context.min(Some(model.info().max_context));
    block_on(Engine::new(model, resources, backends.into(), &settings, &|_| {})).unwrap()
}

/// Of a model and its drafter.
pub fn drafting(files: [&Path; 2], device: &Device, settings: &Settings) -> Engine {
    let [own, drafter] = files.map(|path| Checkpoint::open(path).unwrap());
    let (model, resources) = Model::load(&own).unwrap();
    let (model, resources) = model.with_drafter(&drafter, &resources).unwrap();
    block_on(Engine::new(model, resources, vec![device.open()], settings, &|_| {})).unwrap()
}

/// Inside every fixture's vocabulary.
pub fn random_tokens(seed: u64, count: usize) -> Vec<u32> {
    let mut rng = Rng::new(seed);
    (0..count).map(|_| rng.below(290) as u32).collect()
}

pub fn bits(rows: &[Vec<f32>]) -> Vec<u32> {
    rows.iter().flatten().map(|value| value.to_bits()).collect()
}

/// So many greedy tokens.
pub fn greedy(count: usize) -> Generation {
    let mut generation = Generation::new(Sampling::GREEDY);
    (generation.max_tokens, generation.ignore_eos) = (Some(count), true);
    generation
}

/// Computes tokens, of which the first `prefill` are a prompt, for the logits from position `from` on.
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
    /// For each step that had any, the guesses that were checked and accepted.
    pub drafts: Vec<[usize; 2]>,
    pub logits: Vec<Vec<f32>>,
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
                Event::Drafted { verified: checked, accepted } => outcome.drafts.push([*checked, *accepted]),
                Event::Logits { logits, .. } => outcome.logits.push(logits.clone()),
                Event::Token { token, .. } => outcome.tokens.push(*token),
                Event::Finished(reason) => outcome.end = Some(Ok(*reason)),
                Event::Failed(error) => outcome.end = Some(Err(error.to_string())),
            }
        }
        outcome
    }
}

pub trait Driver {
    /// Queues a request, and returns its first sequence.
    fn start(&mut self, request: Request) -> SequenceId;
    /// So many steps.
    fn steps(&mut self, count: usize) -> Vec<(SequenceId, Event)>;
    /// Steps until nothing is queued.
    fn drain(&mut self) -> Vec<(SequenceId, Event)>;

    /// A request that must not fail, from start to end.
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

    /// So many greedy tokens.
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
