//! Records which experts a model's routers choose, and which were predicted, while it answers questions.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use minke_cpu::Cpu;
use minke_engine::{Engine, Generation, Request, Settings};
use minke_formats::Checkpoint;
use minke_graph::{Counters, ExpertSlot, ExpertStreamer, Home, Resources, Stage, StreamerFactory};
use minke_models::{Model, Sampling};
use minke_stream::FileStreamerFactory;
use minke_testing::Driver;
use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// One on each line.
const QUESTIONS: &str = include_str!("questions.txt");
const MAX_TOKENS: usize = 200;

#[derive(Serialize, Deserialize)]
pub struct Trace {
    pub experts: usize,
    /// Experts for each token.
    pub k: usize,
    /// The steps of each MoE layer, in order.
    pub layers: Vec<Vec<Step>>,
}

/// One layer's routing in one forward pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub rows: usize,
    /// `[rows, k]`.
    pub choices: Vec<u32>,
    /// What this layer's router chose for the input of the layer before, `[rows, k]`. Empty in the first layer.
    pub predicted: Vec<u32>,
}

impl Step {
    pub fn experts(&self) -> BTreeSet<u32> {
        self.choices.iter().copied().collect()
    }
}

fn minke(arguments: &[&str]) -> Result<String> {
    let output =
        Command::new(env!("CARGO_BIN_EXE_minke")).args(arguments).stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("minke {} failed", arguments[0]).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

impl Trace {
    /// The trace of a model on disk or on Hugging Face. It is recorded unless an earlier run has left it.
    pub fn of(model: &str) -> Result<Self> {
        let name = format!("routing-{}.json", model.replace(['/', '\\', ':'], "-"));
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        if !file.exists() {
            std::fs::write(&file, serde_json::to_vec(&Self::record(model)?)?)?;
        }
        Ok(serde_json::from_slice(&std::fs::read(file)?)?)
    }

    fn record(name: &str) -> Result<Self> {
        let path = if Path::new(name).exists() { name.to_owned() } else { minke(&["pull", name])? };
        let (model, resources) = Model::load(&Checkpoint::open(Path::new(path.trim_end()))?)?;
        let (k, experts) = model.info().experts.ok_or("the model has no experts")?;
        let pools = resources.pools().len();
        let layers = Arc::new(Mutex::new(vec![Vec::new(); pools]));
        let mut settings = Settings::default();
        settings.context = Some(2048);
        settings.placement.homes = vec![Home::Slots(experts); pools];
        settings.placement.streamer_factory = Some(Arc::new(RecorderFactory { k, layers: layers.clone() }));
        let backends: Vec<Box<dyn minke_graph::Backend>> = vec![Box::new(Cpu::new())];
        let mut engine = pollster::block_on(Engine::new(model, resources, backends, &settings, &|_| {}))?;

        for question in QUESTIONS.lines() {
            eprintln!("{question}");
            // A template's default system message may state today's date.
            let prompt = minke(&["tokenize", "-m", name, "--chat", "--system", "Be helpful.", question])?;
            let mut generation = Generation::new(Sampling::at(0.7));
            generation.seed = 1;
            generation.max_tokens = Some(MAX_TOKENS);
            engine.serve(Request::answer(&serde_json::from_str::<Vec<u32>>(&prompt)?, generation));
        }
        let layers = std::mem::take(&mut *layers.lock().unwrap());
        Ok(Self { experts, k, layers })
    }
}

#[derive(Clone, Debug)]
struct RecorderFactory {
    k: usize,
    layers: Arc<Mutex<Vec<Vec<Step>>>>,
}

impl StreamerFactory for RecorderFactory {
    fn open(&self, resources: &Resources, device: usize) -> minke_graph::Result<Box<dyn ExpertStreamer>> {
        let streamer = FileStreamerFactory::default().open(resources, device)?;
        Ok(Box::new(Recorder { streamer, factory: self.clone(), predicted: Vec::new() }))
    }
}

/// An expert streamer that notes what it is asked for.
struct Recorder {
    streamer: Box<dyn ExpertStreamer>,
    factory: RecorderFactory,
    /// The predictions that wait for their layer, each with its expert pool.
    predicted: Vec<(usize, Vec<u32>)>,
}

impl ExpertStreamer for Recorder {
    fn start(&mut self, stage: &Stage, step: &minke_graph::Step) {
        self.streamer.start(stage, step);
    }

    fn begin(&mut self, pool: usize, choices: &[u32]) {
        let predicted =
            self.predicted.extract_if(.., |(other, _)| *other == pool).flat_map(|(_, ids)| ids).collect();
        let step = Step { rows: choices.len() / self.factory.k, choices: choices.to_vec(), predicted };
        self.factory.layers.lock().unwrap()[pool].push(step);
        self.streamer.begin(pool, choices);
    }

    fn begin_warm(&mut self, pool: usize) {
        self.streamer.begin_warm(pool);
    }

    fn prefetch(&mut self, pool: usize, choices: &[u32]) {
        self.predicted.push((pool, choices.to_vec()));
    }

    fn next_wave(&mut self) -> minke_graph::Result<Vec<ExpertSlot>> {
        self.streamer.next_wave()
    }

    fn counters(&self) -> Counters {
        self.streamer.counters()
    }
}
