//! Runs a scheduled batch on the devices: rows in, logits out. It also recovers a lost device.

mod drafts;
mod output;
pub(crate) mod programs;
pub(crate) mod vision;

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use minke_graph::ops::Ranking;
use minke_graph::{
    Backend, Bucket, CacheRange, Counters, DeviceInfo, DeviceKind, Executor, Graph, Home, PendingStep, Phase,
    Readout, Resources, Row, Step,
};
use minke_models::Model;

pub use self::drafts::DraftRunner;
pub(crate) use self::drafts::{DraftInput, DraftOutput};
pub(crate) use self::output::{ModelOutput, RowOutput};
use self::programs::{GraphKind, Programs};
use self::vision::VisionRunner;
use crate::batch::{Batch, ImageUpdate, ScheduledSequence};
use crate::kv_cache::{KvLayout, KvMemory, Origin};
use crate::limits::Limits;
use crate::{Error, ImageToken, Report, Result, Settings, Token};

/// The files of a model up to this size are hashed while it loads, which takes about a second.
pub const QUICKLY_HASHED_BYTES: u64 = 4 << 30;

pub(crate) struct ModelRunner {
    model: Model,
    settings: Settings,
    limits: Limits,
    executor: Executor,
    programs: Programs,
    /// Loaded for the first image.
    vision: Option<VisionRunner>,
    /// Set when a device fails, until the backends have been reopened.
    is_device_lost: bool,
    /// Whether reopened backends get their pipelines ahead of time too.
    is_precompiled: bool,
    restarts: u64,
    /// The rows and the time of the last step, if it only decoded.
    decode_time: Option<(usize, Duration)>,
}

/// A batch in flight.
pub(crate) struct PendingBatch {
    pub batch: Batch,
    output: ModelOutput,
    /// `None` if there is no forward pass to run.
    step: Option<PendingStep>,
    /// Its rows and when it was submitted, if it only decodes and has had the devices to itself.
    timing: Option<(usize, Instant)>,
}

impl ModelRunner {
    pub async fn load(
        model: Model,
        resources: Resources,
        backends: Vec<Box<dyn Backend>>,
        settings: &Settings,
        progress: &dyn Fn(u64),
    ) -> Result<Self> {
        let streams_experts = settings.placement.streams();
        if let Some(encoder) = model.vision_encoder().filter(|_| streams_experts) {
            // Its hash is taken now and kept, since nothing may touch a mapping while experts are streamed.
            encoder.identity();
        }
        let file_bytes: u64 = model.files().iter().map(|file| file.size()).sum();
        if (streams_experts || model.reads_tables()) && file_bytes <= QUICKLY_HASHED_BYTES {
            // These files are read while the model runs. With their digests, one that is damaged and repaired passes again.
            for file in model.files() {
                while file.hash_more(true)? > 0 {}
            }
        }

        let resources = resources.placed(settings.placement.clone());
        let block_bytes =
            backends.iter().map(|backend| backend.info().max_block_bytes).fold(u64::MAX, u64::min);
        let limits = Limits::new(settings, &model, &resources, block_bytes)?;
        let executor = Executor::load(backends, resources, limits.capacity(settings), progress).await?;
        let mut runner = Self {
            model,
            settings: settings.clone(),
            limits,
            executor,
            programs: Programs::default(),
            vision: None,
            is_device_lost: false,
            is_precompiled: false,
            restarts: 0,
            decode_time: None,
        };
        runner.reserve_scratch()?;
        Ok(runner)
    }

    /// Runs one chunk of the batch's image, and prepares a forward pass over its rows.
    pub async fn submit(&mut self, batch: Batch) -> Result<PendingBatch> {
        let mut pending = PendingBatch { batch, output: ModelOutput::default(), step: None, timing: None };
        let PendingBatch { batch, output, .. } = &mut pending;
        if batch.sequences.is_empty() && batch.image.is_none() {
            return Ok(pending);
        }
        self.revalidate_files()?;
        if let Some(image) = &batch.image {
            output.image = self.encode_image_chunk(image).await;
        }
        if batch.sequences.is_empty() {
            return Ok(pending);
        }

        let step = rows_of(batch);
        let bucket = self.bucket_of(batch, &step);
        let program = self.programs.get((None, bucket), &self.model, &mut self.executor)?;
        let start = self.settings.clock.map(|now| now());
        let ngrams = batch.sequences.iter().flat_map(ScheduledSequence::row_ngrams);
        let inputs = match self.model.inputs(program.graph(), ngrams) {
            Ok(inputs) => inputs,
            Err(error) => {
                output.input_error = Some(Error::from(error).into());
                return Ok(pending);
            }
        };
        self.model.read_ahead(batch.sequences.iter().flat_map(ScheduledSequence::upcoming_ngrams));
        pending.step = Some(self.executor.prepare(program, &step, inputs));
        pending.timing = (bucket.prefill_rows == 0).then_some(step.rows.len()).zip(start);
        Ok(pending)
    }

    /// Runs the oldest batch's forward pass to its end. The others follow it through the devices meanwhile.
    pub async fn finish_oldest(
        &mut self,
        in_flight: &mut VecDeque<PendingBatch>,
    ) -> Result<(Batch, ModelOutput)> {
        if in_flight.len() > 1 {
            for pending in in_flight.iter_mut() {
                pending.timing = None;
            }
        }
        let PendingBatch { batch, mut output, step, timing } =
            in_flight.pop_front().expect("a batch is in flight");
        let Some(step) = step else { return Ok((batch, output)) };
        let program = step.program().clone();
        let mut later = Vec::from_iter(in_flight.iter_mut().filter_map(|pending| pending.step.as_mut()));
        let results = self.executor.finish(step, &mut later).await;
        // What came from a file that has changed meanwhile is neither reported nor cached.
        for file in self.model.files() {
            file.check()?;
            file.revalidate()?;
        }
        output.set_results(program.graph(), results?);
        if let Some((rows, start)) = timing {
            self.decode_time = self.settings.clock.map(|now| (rows, now() - start));
        }
        Ok((batch, output))
    }

    fn bucket_of(&self, batch: &Batch, step: &Step) -> Bucket {
        let mut tokens = batch.sequences.iter().flat_map(|scheduled| &scheduled.tokens);
        let taps = tokens.clone().any(|token| token.report == Report::Taps);
        let only_samples =
            tokens.all(|token| token.phase == Phase::Decode && token.report == Report::Nothing);
        let readout = if only_samples { self.readout_of(batch) } else { Readout::Logits };
        let early_exit = batch.early_exit;
        let hidden_states = !early_exit && batch.sequences.iter().any(|scheduled| scheduled.is_embedded);
        Bucket { taps, hidden_states, readout, early_exit, ..self.limits.bucket(step) }
    }

    /// The least of the logits that will do for all of a batch's sequences. On the CPU nothing is read back, so a shortlist
    /// would only add work.
    fn readout_of(&self, batch: &Batch) -> Readout {
        let is_needed = |readout| batch.sequences.iter().any(|scheduled| scheduled.readout == readout);
        if is_needed(Readout::Logits) {
            Readout::Logits
        } else if !is_needed(Readout::Shortlist) {
            Readout::ArgMax
        } else if self.devices().all(|device| device.kind == DeviceKind::Cpu) {
            Readout::Logits
        } else {
            self.model.sampling_readout()
        }
    }

    /// The rows and the time of the last step that only decoded, once.
    pub fn take_decode_time(&mut self) -> Option<(usize, Duration)> {
        self.decode_time.take()
    }

    /// Runs the vision encoder on one more chunk of an image.
    pub async fn encode_image_chunk(&mut self, image: &ImageToken) -> ImageUpdate {
        let encoder = self.model.vision_encoder().expect("an image has been accepted");
        // After a failure it is loaded anew.
        let mut vision = match self.vision.take() {
            Some(vision) => vision,
            None => VisionRunner::load(encoder, &self.executor, &self.settings).await?,
        };
        let embeddings = vision.encode_chunk(encoder, image).await?;
        self.vision = Some(vision);
        Ok(embeddings)
    }

    /// Lends the devices to a drafter.
    pub fn draft_runner(&mut self) -> Result<DraftRunner<'_>> {
        self.revalidate_files()?;
        Ok(DraftRunner::new(&self.model, &self.limits, &mut self.executor, &mut self.programs))
    }

    fn revalidate_files(&self) -> Result<()> {
        for file in self.model.files() {
            file.revalidate()?;
        }
        Ok(())
    }

    /// Identifies the arithmetic of the build, devices, kernels and precision. It changes when a kernel is reloaded or falls
    /// back to another variant. The placement counts only as far as it changes which device computes a layer or its experts.
    pub fn origin(&self) -> Origin {
        let Settings { placement, build, precision, .. } = &self.settings;
        let devices = Vec::from_iter(self.devices().map(|device| &device.arithmetic));
        let mut layers = Vec::from_iter([0].iter().chain(&placement.cuts).zip(&devices));
        layers.dedup_by_key(|(_, arithmetic)| *arithmetic);
        let hosted = (0..placement.homes.len()).filter(|&pool| placement.home(pool) == Home::Host);
        let hosted = Vec::from_iter(hosted.map(|pool| (pool, devices[placement.host()])));
        Origin::of(&format!("{build} {layers:?} {hosted:?} {precision:?}"))
    }

    /// Takes up kernels that have been edited, and returns whether there were any.
    pub fn reload_kernels(&mut self) -> bool {
        let has_reloaded = !self.is_device_lost && self.executor.refresh();
        if has_reloaded {
            self.vision = None;
        }
        has_reloaded
    }

    pub fn note_failure(&mut self, error: &Error) {
        self.is_device_lost |= matches!(error, Error::Device(cause) if cause.is_device_lost());
    }

    /// Reopens the backends and loads the weights again. The KV cache is then empty.
    pub async fn restart(&mut self) -> Result<()> {
        self.programs = Programs::default();
        self.vision = None;
        self.executor.rebuild().await?;
        self.reserve_scratch()?;
        if self.is_precompiled {
            self.precompile(&|_, _| {})?;
        }
        self.is_device_lost = false;
        self.restarts += 1;
        Ok(())
    }

    fn reserve_scratch(&mut self) -> Result<()> {
        let graphs = self.graphs(self.limits.largest_kinds(&self.model));
        Ok(self.executor.reserve(&graphs)?)
    }

    pub fn precompile(&mut self, progress: &dyn Fn(usize, usize)) -> Result<()> {
        self.is_precompiled = true;
        if self.devices().all(|device| device.kind == DeviceKind::Cpu) {
            return Ok(());
        }
        let mut seen = HashSet::new();
        let graphs = self.graphs(self.limits.all_kinds(&self.model).filter(|&kind| seen.insert(kind)));
        let compiled = self.executor.precompile(graphs, progress).map_err(Error::from);
        compiled.inspect_err(|error| self.note_failure(error))
    }

    pub fn compile_all(&mut self) -> Result<()> {
        for kind in self.limits.all_kinds(&self.model) {
            self.programs.get(kind, &self.model, &mut self.executor)?;
        }
        Ok(())
    }

    fn graphs(&self, kinds: impl Iterator<Item = GraphKind>) -> Vec<Graph> {
        kinds.map(|kind| programs::graph(kind, &self.model, self.resources())).collect()
    }

    pub fn kv_layout(&self) -> KvLayout {
        KvLayout { caches: self.resources().caches().collect(), capacity: *self.executor.capacity() }
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn resources(&self) -> &Resources {
        self.executor.resources()
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn devices(&self) -> impl Iterator<Item = &DeviceInfo> {
        self.executor.devices()
    }

    pub fn counters(&self) -> Counters {
        self.executor.counters()
    }

    pub fn is_device_lost(&self) -> bool {
        self.is_device_lost
    }

    pub fn restarts(&self) -> u64 {
        self.restarts
    }
}

impl KvMemory for ModelRunner {
    async fn read(&mut self, ranges: &[CacheRange]) -> Result<Vec<u8>> {
        Ok(self.executor.read_caches(ranges).await?)
    }

    async fn write(&mut self, ranges: &[CacheRange], bytes: &[u8]) -> Result<()> {
        Ok(self.executor.write_caches(ranges, bytes).await?)
    }
}

/// Flattens a batch into the rows of one forward pass. Draft tokens are further decode rows, each with logits.
fn rows_of(batch: &Batch) -> Step {
    let mut step = Step::default();
    for (sequence, scheduled) in batch.sequences.iter().enumerate() {
        let tokens =
            scheduled.tokens.iter().cloned().chain(scheduled.draft.iter().copied().map(Token::generated));
        for (position, token) in (scheduled.positions.start..).zip(tokens) {
            let is_draft = position >= scheduled.positions.end;
            let ranking = (position + 1)
                .checked_sub(scheduled.positions.end)
                .and_then(|index| scheduled.rankings.get(index));
            step.rows.push(Row {
                sequence,
                position,
                token: token.id,
                embedding: token.embedding,
                phase: token.phase,
                visible: position + 1,
                has_output: is_draft || scheduled.output_positions.binary_search(&position).is_ok(),
                ranking: ranking.copied().unwrap_or(Ranking::BY_LOGIT),
            });
        }
        step.sequences.push(scheduled.page_table.clone());
    }
    step
}
