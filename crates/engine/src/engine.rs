use std::collections::VecDeque;
use std::sync::Arc;

use minke_graph::{Backend, Counters, DeviceInfo, Resources};
use minke_image::Image;
use minke_models::{Model, ModelInfo, Pooling};

use crate::kv_cache::KvCacheManager;
use crate::pooler::Pooler;
use crate::request::{check_length, check_tokens};
use crate::runner::{ModelRunner, PendingBatch};
use crate::sampler::{Sampler, SamplingState};
use crate::scheduler::Scheduler;
use crate::sequence::Sequence;
use crate::speculator::Speculator;
use crate::{
    CacheSalt, Drafter, Error, Event, Report, Request, Result, SequenceId, Settings, Store, Token, WakeLock,
    WeightsKey, image_token,
};

/// A loaded model and its sequences. [`submit`](Self::submit) requests at any time, and call [`step`](Self::step) until
/// [`is_idle`](Self::is_idle).
pub struct Engine {
    scheduler: Scheduler,
    kv_cache: KvCacheManager,
    speculator: Speculator,
    runner: ModelRunner,
    sampler: Sampler,
    pooler: Pooler,
    /// The batches in flight, oldest first. Any are left between steps only with pipeline parallelism.
    in_flight: VecDeque<PendingBatch>,
    keep_awake: Option<fn() -> WakeLock>,
    /// Held while there are sequences.
    wake_lock: Option<WakeLock>,
}

/// What the engine holds now, and what it has had to do so far.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Sequences in the running queue.
    pub running: usize,
    /// Sequences in the waiting queue, preempted ones included.
    pub waiting: usize,
    /// KV pages that running sequences hold. A shared page counts once.
    pub pages_held: usize,
    /// Times that a sequence was preempted to free KV pages for an older one.
    pub preemptions: u64,
    /// Snapshots evicted from the prefix cache in memory.
    pub evictions: u64,
    /// Snapshots read from the prefix cache on disk.
    pub disk_hits: u64,
    /// Times that the backends were reopened after a lost device.
    pub device_restarts: u64,
    /// What the backends have done since they were last opened.
    pub counters: Counters,
}

impl Engine {
    /// Loads the weights. `progress` gets the size of each batch of bytes that has been loaded.
    pub async fn new(
        model: Model,
        resources: Resources,
        backends: Vec<Box<dyn Backend>>,
        settings: &Settings,
        progress: &dyn Fn(u64),
    ) -> Result<Self> {
        let runner = ModelRunner::load(model, resources, backends, settings, progress).await?;
        let limits = *runner.limits();
        Ok(Self {
            scheduler: Scheduler::new(limits),
            kv_cache: KvCacheManager::new(runner.kv_layout(), settings, runner.origin()),
            speculator: Speculator::new(runner.model(), settings),
            sampler: Sampler::new(runner.model().info().stop_tokens.clone()),
            pooler: Pooler::default(),
            in_flight: VecDeque::new(),
            runner,
            keep_awake: settings.keep_awake,
            wake_lock: None,
        })
    }

    /// Runs one iteration of continuous batching, and returns what happened to each sequence.
    ///
    /// If the device is lost, the running sequences fail, and the next step [recovers](Self::recover) it for those that wait.
    /// A file that cannot be read or a kernel that does not compile fails them too, but the device and its weights stay.
    pub async fn step(&mut self) -> Vec<(SequenceId, Event)> {
        self.begin_step().await;
        if let Err(error) = self.run_batch().await {
            self.fail_running(error);
        }
        self.end_step()
    }

    /// Schedules one batch, or with pipeline parallelism as many as keep the devices busy.
    async fn fill_pipeline(&mut self) -> Result<()> {
        let Self { scheduler, kv_cache, speculator, runner, sampler, in_flight, .. } = self;
        in_flight.retain(|pending| scheduler.is_still_running(&pending.batch));
        loop {
            let next = match &Vec::from_iter(in_flight.iter().map(|pending| &pending.batch))[..] {
                [] => Some(scheduler.schedule(kv_cache)),
                ahead => scheduler.schedule_behind(ahead, kv_cache),
            };
            let Some(mut batch) = next else { return Ok(()) };
            kv_cache.run_copies(runner).await?;
            speculator.propose(&mut batch, sampler, runner).await?;
            sampler.choose_readouts(&mut batch);
            in_flight.push_back(runner.submit(batch).await?);
        }
    }

    async fn run_batch(&mut self) -> Result<()> {
        self.fill_pipeline().await?;
        let Self { scheduler, kv_cache, runner, sampler, pooler, in_flight, .. } = self;
        let (batch, output) = runner.finish_oldest(in_flight).await?;
        let mut updates = sampler.sample(&batch, &output);
        pooler.pool(&batch, &output, &mut updates);
        kv_cache.set_origin(runner.origin());
        scheduler.update(&batch, updates, output.image, kv_cache);
        kv_cache.run_copies(runner).await
    }

    /// Ends cancelled sequences, recovers a lost device for the others, and takes up hot-reloaded kernels.
    async fn begin_step(&mut self) {
        if self.wake_lock.is_none() {
            self.wake_lock = self.keep_awake.map(|acquire| acquire());
        }
        self.scheduler.end_cancelled(&mut self.kv_cache);
        // Their snapshots are copied before any admission, so that a device that is lost meanwhile fails none that waits.
        if let Err(error) = self.kv_cache.run_copies(&mut self.runner).await {
            self.fail_running(error);
        }
        if self.scheduler.waiting() > 0
            && let Err(error) = self.recover().await
        {
            self.scheduler.fail_waiting(&Arc::new(error), &mut self.kv_cache);
        }
        if self.runner.reload_kernels() {
            self.kv_cache.forget_other_kernels();
        }
        self.kv_cache.set_origin(self.runner.origin());
    }

    fn fail_running(&mut self, error: Error) {
        self.runner.note_failure(&error);
        self.scheduler.fail_running(&Arc::new(error), &mut self.kv_cache);
    }

    fn end_step(&mut self) -> Vec<(SequenceId, Event)> {
        let events = self.scheduler.take_events();
        for (id, event) in &events {
            if matches!(event, Event::Finished(_) | Event::Failed(_)) {
                self.sampler.remove(*id);
                self.pooler.remove(*id);
            }
        }
        if self.scheduler.is_idle() {
            self.wake_lock = None;
        }
        events
    }

    /// Queues a request, and returns a sequence for each of its choices. The queue has no bound.
    pub fn submit(&mut self, mut request: Request) -> Result<Vec<SequenceId>> {
        if !self.runner.model().has_lm_head() {
            return Err(Error::NoLmHead);
        }
        let context = self.context();
        check_tokens(self.model(), context, &request.tokens)?;
        let images = std::mem::take(&mut request.images);
        image_token::mark(&mut request.tokens, images, self.runner.model().vision_encoder())?;
        for choice in &request.choices {
            choice.generation.check(self.model().vocabulary)?;
        }

        let reports_logits = request.tokens.iter().any(|token| token.report != Report::Nothing);
        let ids = self.scheduler.new_ids(request.choices.len().max(1));
        let mut choices = std::mem::take(&mut request.choices).into_iter();
        for &id in &ids {
            let mut sequence = Sequence::new(id, &ids, &request);
            if let Some(choice) = choices.next() {
                let state = SamplingState::new(choice, &request.tokens, context);
                // With a limit of no tokens or a full context, only reported logits would be left to compute.
                if let Some(reason) = state.finish_reason().filter(|_| !reports_logits) {
                    self.scheduler.finish_unstarted(id, reason);
                    continue;
                }
                sequence.max_len = Some(state.max_len());
                self.sampler.add(id, state);
            }
            self.scheduler.add(sequence);
        }
        Ok(ids)
    }

    /// Queues a text, whose sequence ends with an [`Event::Embedding`].
    ///
    /// It starts from no cached prefix, which would lack the hidden states for a mean, and might have been decoded, with
    /// other last bits. `salt` keeps the snapshot that a preemption leaves from other users' requests.
    pub fn submit_embedding(&mut self, ids: &[u32], pooling: Pooling, salt: CacheSalt) -> Result<SequenceId> {
        let mut tokens = Token::prompt(ids);
        check_tokens(self.model(), self.context(), &tokens)?;
        let pooled = pooling.positions(ids.len());
        // Attention is causal, so later tokens change nothing.
        tokens.truncate(pooled.end);

        let request = Request { tokens, salt, skips_cache: true, ..Request::default() };
        let id = self.scheduler.new_ids(1)[0];
        let mut sequence = Sequence::new(id, &[id], &request);
        sequence.pooled = pooled.clone();
        self.scheduler.add(sequence);
        self.pooler.add(id, pooled);
        Ok(id)
    }

    /// Ends a sequence at the next step, if it has not ended. What is computed of it stays in the prefix cache.
    pub fn cancel(&mut self, id: SequenceId) {
        self.scheduler.cancel(id);
    }

    /// Whether every sequence has had its last event.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle()
    }

    /// Whether a device has failed, and has not been [recovered](Self::recover) yet.
    pub fn is_device_lost(&self) -> bool {
        self.runner.is_device_lost()
    }

    /// If a device is lost, reopens the backends and loads the weights again. A step does this too when sequences wait.
    pub async fn recover(&mut self) -> Result<()> {
        if self.runner.is_device_lost() {
            self.kv_cache.clear();
            self.runner.restart().await?;
        }
        Ok(())
    }

    /// Keeps the prefix cache in a store too, under the key of the model's weights.
    pub fn attach(&mut self, store: Arc<dyn Store>, key: WeightsKey) {
        self.kv_cache.attach(store, key, self.runner.model().files());
    }

    /// Whether it is worth waiting for a model file that has been changed to get its bytes back. Weights that are mapped
    /// could end the process meanwhile, and without a digest nothing shows that the bytes are the same.
    pub fn outlives_changed_files(&self) -> bool {
        let (model, resources) = self.weights();
        resources.placement().streams() && model.files().iter().all(|file| file.digest().is_some())
    }

    /// Compiles the pipelines of every bucket now, in parallel, so that no request waits for a shader compiler. `progress`
    /// gets the number of pipelines that are done, and the number in all.
    pub fn precompile(&mut self, progress: &dyn Fn(usize, usize)) -> Result<()> {
        self.runner.precompile(progress)
    }

    /// Builds the plan of every bucket now, so that later steps allocate nothing.
    pub fn compile_all(&mut self) -> Result<()> {
        self.runner.compile_all()
    }

    /// Replaces the drafter of speculative decoding. Panics unless [`Settings::drafts`] has turned that on.
    pub fn set_drafter(&mut self, drafter: Box<dyn Drafter>) {
        assert!(self.runner.limits().drafts);
        self.speculator.set_drafter(drafter);
    }

    /// Caches seeded values as the KV cache after `ids`, for checks and benchmarks at depths that take days to compute.
    /// It detaches the store. Panics unless the engine is idle.
    pub async fn seed_cache(&mut self, ids: &[u32], seed: u64) -> Result<()> {
        assert!(self.is_idle());
        let tokens = Token::prompt(ids);
        check_tokens(self.model(), self.context(), &tokens)?;
        self.kv_cache.set_origin(self.runner.origin());
        self.kv_cache.seed(&tokens, seed, &mut self.runner).await
    }

    /// The vision encoder's embeddings for an image, to compare with a reference implementation.
    pub async fn embed(&mut self, image: Image) -> Result<Vec<Arc<[f32]>>> {
        let mut tokens = Token::prompt(&vec![0; image.plan().tokens()]);
        image_token::mark(&mut tokens, vec![(0, image)], self.runner.model().vision_encoder())?;
        let first = tokens[0].image_token.as_ref().expect("it has been marked");
        loop {
            if let Some(embeddings) = self.runner.encode_image_chunk(first).await? {
                return Ok(embeddings);
            }
        }
    }

    /// The model and its weights, as they were loaded.
    pub fn weights(&self) -> (&Model, &Resources) {
        (self.runner.model(), self.runner.resources())
    }

    /// The model's sizes and defaults.
    pub fn model(&self) -> &ModelInfo {
        self.runner.model().info()
    }

    /// The most tokens that a sequence may have.
    pub fn context(&self) -> usize {
        self.runner.limits().context
    }

    /// The most sequences that run at once.
    pub fn max_running(&self) -> usize {
        self.runner.limits().sequences
    }

    /// The devices that the model runs on.
    pub fn devices(&self) -> impl Iterator<Item = &DeviceInfo> {
        self.runner.devices()
    }

    /// What the backends have done since they were last opened.
    pub fn counters(&self) -> Counters {
        self.runner.counters()
    }

    /// The engine's state in figures.
    pub fn stats(&self) -> Stats {
        Stats {
            running: self.scheduler.running(),
            waiting: self.scheduler.waiting(),
            pages_held: self.kv_cache.held_pages().len(),
            preemptions: self.scheduler.preemptions(),
            evictions: self.kv_cache.evictions(),
            disk_hits: self.kv_cache.disk_hits(),
            device_restarts: self.runner.restarts(),
            counters: self.counters(),
        }
    }

    /// Fails unless the context holds a prompt of so many tokens.
    pub fn check_length(&self, tokens: usize) -> Result<(), Error> {
        check_length(self.model(), self.context(), tokens)
    }
}
