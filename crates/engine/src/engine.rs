use std::collections::HashSet;
use std::sync::Arc;

use minke_graph::{Backend, Counters, DeviceInfo, DeviceKind, Executor, Resources};
use minke_models::{Model, ModelInfo};

use crate::answer::Answer;
use crate::draft::{Costs, Record};
use crate::limits::Limits;
use crate::prefix::Prefixes;
use crate::programs::{self, Programs};
use crate::request::{check_length, check_tokens};
use crate::sequence::{Running, Sequence, marks};
use crate::vision::{self, Vision};
use crate::{
    Drafter, Error, Event, Finish, Learned, Lookup, Request, Result, SequenceId, Settings, Store, Token,
    WakeLock, Want, WeightsKey,
};

/// The files of a model up to this size are hashed while it loads, which takes about a second.
pub const QUICKLY_HASHED_BYTES: u64 = 4 << 30;

/// A loaded model and its sequences. [`submit`](Self::submit) requests at any time, and call [`step`](Self::step) until
/// [`is_idle`](Self::is_idle).
pub struct Engine {
    pub(crate) model: Model,
    pub(crate) settings: Settings,
    pub(crate) programs: Programs,
    pub(crate) drafter: Option<Box<dyn Drafter>>,
    pub(crate) costs: Costs,
    /// Set when a device is lost, until the backends have been reopened.
    pub(crate) broken: bool,
    /// Whether reopened backends get their pipelines ahead of time too.
    is_precompiled: bool,
    /// From [`Settings::keep_awake`], while there are sequences.
    wake_lock: Option<WakeLock>,
    next_id: u64,
    rebuilds: u64,
    pub(crate) parkings: u64,
    pub(crate) limits: Limits,
    pub(crate) executor: Executor,
    /// Loaded for the first picture.
    pub(crate) vision: Option<Vision>,
    pub(crate) prefixes: Prefixes,
    /// Both in the order of their ids.
    pub(crate) running: Vec<Running>,
    pub(crate) waiting: Vec<Sequence>,
    pub(crate) events: Vec<(SequenceId, Event)>,
}

/// What the engine holds now, and what it has had to do so far.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Sequences that have a slot.
    pub running: usize,
    /// Sequences that wait for one, parked ones included.
    pub waiting: usize,
    /// Pages that running sequences hold, shared ones counted once.
    pub pages_held: usize,
    /// Times that a sequence gave up its pages for an older one.
    pub parkings: u64,
    /// Checkpoints dropped from memory.
    pub evictions: u64,
    /// Checkpoints read from disk.
    pub disk_hits: u64,
    /// Times that the backends were started anew.
    pub rebuilds: u64,
    /// What they have done since.
    pub counters: Counters,
}

impl Engine {
    /// Loads the weights. `progress` hears of each batch of their bytes.
    pub async fn new(
        model: Model,
        resources: Resources,
        backends: Vec<Box<dyn Backend>>,
        settings: &Settings,
        progress: &dyn Fn(u64),
    ) -> Result<Self> {
        let resources = resources.placed(settings.placement.clone());
        if let Some(tower) = model.tower().filter(|_| settings.placement.streams()) {
            // Later, nothing may touch a mapping.
            tower.identity();
        }
        let file_bytes: u64 = model.files().iter().map(|file| file.size()).sum();
        if (settings.placement.streams() || model.reads_tables()) && file_bytes <= QUICKLY_HASHED_BYTES {
            // These files are read while the model runs. With their digests, one that is damaged and repaired passes again.
            for file in model.files() {
                while file.hash_more(true)? > 0 {}
            }
        }
        let block_bytes =
            backends.iter().map(|backend| backend.info().max_block_bytes).fold(u64::MAX, u64::min);
        let limits = Limits::new(settings, &model, &resources, block_bytes)?;
        let executor = Executor::load(backends, resources, limits.capacity(settings), progress).await?;
        let drafter: Box<dyn Drafter> =
            if model.drafter().is_some() { Box::new(Learned) } else { Box::new(Lookup) };
        let mut engine = Self {
            model,
            settings: settings.clone(),
            programs: Programs::default(),
            drafter: settings.drafts.then_some(drafter),
            costs: Costs::new(settings.clock),
            broken: false,
            is_precompiled: false,
            wake_lock: None,
            next_id: 1,
            rebuilds: 0,
            parkings: 0,
            limits,
            prefixes: Prefixes::new(settings, &executor),
            executor,
            vision: None,
            running: Vec::new(),
            waiting: Vec::new(),
            events: Vec::new(),
        };
        engine.reserve_scratch().map(|()| engine)
    }

    fn reserve_scratch(&mut self) -> Result<()> {
        let graphs: Vec<_> = self
            .limits
            .largest_kinds(&self.model)
            .map(|kind| programs::graph(kind, &self.model, self.executor.resources()))
            .collect();
        Ok(self.executor.reserve(&graphs)?)
    }

    /// Keeps checkpoints in a store too, and looks for them there.
    pub fn attach(&mut self, store: Arc<dyn Store>, key: WeightsKey) {
        self.prefixes.attach(store, key, self.model.files(), &self.executor);
    }

    /// Whether it is worth waiting for a model file that has been changed to get its bytes back. Weights that are mapped
    /// could end the process meanwhile, and without a digest nothing shows that the bytes are the same.
    pub fn outlives_changed_files(&self) -> bool {
        self.settings.placement.streams() && self.model.files().iter().all(|file| file.digest().is_some())
    }

    /// Compiles the pipelines of every bucket now, in parallel, so that no request waits for a shader compiler. `progress`
    /// gets the number of pipelines that are done, and the number in all.
    pub fn precompile(&mut self, progress: &dyn Fn(usize, usize)) -> Result<()> {
        self.is_precompiled = true;
        if self.devices().all(|device| device.kind == DeviceKind::Cpu) {
            return Ok(());
        }
        let mut seen = HashSet::new();
        let kinds = self.limits.all_kinds(&self.model).filter(|&kind| seen.insert(kind));
        let graphs =
            Vec::from_iter(kinds.map(|kind| programs::graph(kind, &self.model, self.executor.resources())));
        let compiled = self.executor.precompile(graphs, progress);
        self.follow_fallbacks();
        self.broken |= compiled.as_ref().is_err_and(minke_graph::Error::is_device_lost);
        Ok(compiled?)
    }

    /// Whether a device has failed, and has not been [recovered](Self::recover) yet.
    pub fn is_device_lost(&self) -> bool {
        self.broken
    }

    /// If a device is lost, reopens the backends and loads the weights again. A step does this too when sequences wait.
    pub async fn recover(&mut self) -> Result<()> {
        if !self.broken {
            return Ok(());
        }
        self.programs = Programs::default();
        self.vision = None;
        self.prefixes.clear();
        self.executor.rebuild().await?;
        self.reserve_scratch()?;
        if self.is_precompiled {
            self.precompile(&|_, _| {})?;
        }
        self.broken = false;
        self.rebuilds += 1;
        Ok(())
    }

    /// Builds the plan of every bucket now, so that later steps allocate nothing.
    pub fn compile_all(&mut self) -> Result<()> {
        let Self { model, limits, programs, executor, .. } = self;
        Ok(limits.all_kinds(model).try_for_each(|kind| programs.get(kind, model, executor).map(drop))?)
    }

    /// Drafts with this in place of its own.
    pub fn set_drafter(&mut self, drafter: Box<dyn Drafter>) {
        self.drafter = Some(drafter);
    }

    /// Caches seeded values as the state after `ids`, for checks and benchmarks at depths that take days to compute.
    /// It detaches the store. Panics unless the engine is idle.
    pub async fn seed_cache(&mut self, ids: &[u32], seed: u64) -> Result<()> {
        assert!(self.is_idle());
        let tokens = Token::prompt(ids);
        check_tokens(self.model.info(), self.limits.context, &tokens)?;
        Ok(self.prefixes.seed(&tokens, seed, &mut self.executor).await?)
    }

    /// The model and its weights, as they were loaded.
    pub fn weights(&self) -> (&Model, &Resources) {
        (&self.model, self.executor.resources())
    }

    /// The model's sizes and defaults.
    pub fn model(&self) -> &ModelInfo {
        self.model.info()
    }

    /// Tokens that a sequence may have.
    pub fn context(&self) -> usize {
        self.limits.context
    }

    /// Where it runs.
    pub fn devices(&self) -> impl Iterator<Item = &DeviceInfo> {
        self.executor.devices()
    }

    /// What the backends have done since they were started.
    pub fn counters(&self) -> Counters {
        self.executor.counters()
    }

    /// Its state in figures.
    pub fn stats(&self) -> Stats {
        Stats {
            running: self.running.len(),
            waiting: self.waiting.len(),
            pages_held: self.held_pages().len(),
            parkings: self.parkings,
            evictions: self.prefixes.evictions(),
            disk_hits: self.prefixes.disk_hits,
            rebuilds: self.rebuilds,
            counters: self.counters(),
        }
    }

    /// Fails unless the context holds a prompt of so many tokens.
    pub fn check_length(&self, tokens: usize) -> Result<()> {
        check_length(self.model.info(), self.limits.context, tokens)
    }

    /// Queues a request, and returns a sequence for each of its choices.
    pub fn submit(
        &mut self,
        Request { mut tokens, pictures, boundaries, choices, singly, salt, skips_cache }: Request,
    ) -> Result<Vec<SequenceId>> {
        check_tokens(self.model.info(), self.limits.context, &tokens)?;
        vision::place(&mut tokens, pictures, self.model.tower())?;
        choices.iter().try_for_each(|choice| choice.generation.check(self.model.info().vocabulary))?;
        let (count, family) = (choices.len().max(1), SequenceId(self.next_id));
        let places = self.settings.sequences.saturating_add(self.settings.queue);
        if self.running.len() + self.waiting.len() + count > places {
            return Err(Error::QueueFull(self.waiting.len()));
        }

        let ids: Vec<_> = (self.next_id..).take(count).map(SequenceId).collect();
        self.next_id += count as u64;
        let mut answers = choices
            .into_iter()
            .map(|choice| Answer::new(choice, tokens.iter().map(|token| token.id).collect()));
        let reports = tokens.iter().any(|token| token.want != Want::Nothing);
        for &id in &ids {
            let answer = answers.next();
            // An answer may be over before it starts.
            if let Some(reason) =
                answer.as_ref().filter(|_| !reports).and_then(|answer| answer.exhausted(self.limits.context))
            {
                self.events.push((id, Event::Finished(reason)));
                continue;
            }
            let (marks, forked) = (marks(&boundaries, tokens.len()), count > 1);
            let tokens = tokens.clone();
            self.waiting.push(Sequence {
                id,
                family,
                tokens,
                marks,
                forked,
                singly,
                salt,
                skips_cache,
                answer,
                record: Record::new(),
                reached: 0,
                origin: None,
                cancelled: false,
            });
        }
        Ok(ids)
    }

    /// Ends a sequence at the next step, if it has not ended. What is computed of it stays in the prefix cache.
    pub fn cancel(&mut self, id: SequenceId) {
        let all = self.running.iter_mut().map(|own| &mut own.sequence).chain(&mut self.waiting);
        all.filter(|sequence| sequence.id == id).for_each(|sequence| sequence.cancelled = true);
    }

    /// Whether every sequence has had its last event.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty() && self.events.is_empty()
    }

    /// Lets sequences leave and join, runs one forward pass, and says what happened.
    ///
    /// If the device is lost, the running sequences fail, and the next step [recovers](Self::recover) it for those that wait.
    /// A file that cannot be read or a kernel that does not compile fails them too, but the device and its weights stay.
    pub async fn step(&mut self) -> Vec<(SequenceId, Event)> {
        if self.wake_lock.is_none() {
            self.wake_lock = self.settings.keep_awake.map(|acquire| acquire());
        }
        let cancelled = self.waiting.extract_if(.., |sequence| sequence.cancelled);
        self.events.extend(cancelled.map(|sequence| (sequence.id, Event::Finished(Finish::Cancelled))));
        if let Err(error) = self.advance().await.map_err(Arc::new) {
            // If it could not even be started anew, nobody should wait for it.
            let waiting = if self.broken { std::mem::take(&mut self.waiting) } else { Vec::new() };
            let failed = self.running.drain(..).map(|own| own.sequence).chain(waiting);
            self.events.extend(failed.map(|sequence| (sequence.id, Event::Failed(error.clone()))));
            self.broken |= matches!(&*error, Error::Device(cause) if cause.is_device_lost());
        }
        if self.running.is_empty() && self.waiting.is_empty() {
            self.wake_lock = None;
        }
        std::mem::take(&mut self.events)
    }
}
