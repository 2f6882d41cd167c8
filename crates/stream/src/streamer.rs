//! Schedules expert reads: first the cache misses that the current op waits for, then prefetches for later ops.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use minke_formats::Tensor;
use minke_graph::{Counters, ExpertSlot, ExpertStreamer, Resources, Result, Stage, Step, WAVE};

use crate::FileStreamerFactory;
use crate::expert_cache::ExpertCache;
use crate::reader::{ExpertRead, Reader};

/// The most reads in flight for the current op. As many again may be in flight for prefetches.
const IN_FLIGHT: usize = 2 * WAVE;
/// A wrong prefetch takes disk bandwidth from needed reads, so predictions are prefetched only while this share of them
/// is right.
const MIN_PRECISION: f32 = 0.5;
/// The weight of the past in the moving average of a pool's prediction precision.
const PRECISION_DECAY: f32 = 0.9;
/// The store's namespace for usage statistics, with one record for each expert pool: see [`ExpertCache::save_usage`].
const NAMESPACE: &str = "experts-v1";
/// A pool's usage statistics are saved each time that this many rows have been routed.
const SAVE_ROWS: usize = 1024;

pub(crate) struct FileStreamer {
    factory: FileStreamerFactory,
    resources: Resources,
    reader: Reader,
    pools: BTreeMap<usize, PoolState>,
    /// The expert pool of the current op.
    pool: usize,
    /// The current op's experts that are already resident.
    hits: Vec<ExpertSlot>,
    /// The current op's experts that must be read.
    missing: VecDeque<PendingRead>,
    /// Reads for later ops, each with its expert pool.
    prefetches: Vec<(usize, PendingRead)>,
    counters: Counters,
}

/// The streamer's state for one expert pool.
struct PoolState {
    expert_cache: ExpertCache,
    /// For a layer with hash routing, the experts of each token: `[vocabulary, k]`. Otherwise empty.
    hash_routes: Vec<u32>,
    /// The uncached experts of the latest prediction, whether or not they were prefetched.
    predicted: BTreeSet<u32>,
    /// A moving average of the share of predicted experts that were then needed.
    precision: f32,
    /// The name of the pool's usage record in the store.
    record_name: String,
    unsaved_rows: usize,
}

struct PendingRead {
    expert: u32,
    /// `None` until the read is started.
    read: Option<ExpertRead>,
}

impl FileStreamer {
    pub fn new(factory: FileStreamerFactory, resources: &Resources, device: usize) -> Result<Self> {
        let mut pools = BTreeMap::new();
        for (pool, slots) in resources.slots_on(device) {
            let minke_graph::Pool { experts, table, .. } = resources.pools()[pool];
            // A hash of some of the pool's weights names its record, whatever the model's files are called and
            // whichever drafter it has.
            let plane = &resources.tensors(experts.gate)[0].planes()[0];
            let record_name =
                blake3::hash(&plane.slice(0..plane.len().min(4096)).load()?).to_hex()[..32].to_owned();
            let mut expert_cache = ExpertCache::new(experts.gate.count, slots);
            if let Some(store) = &factory.store {
                expert_cache.restore_usage(
                    &store.read(NAMESPACE, &record_name, 4 * experts.gate.count).unwrap_or_default(),
                );
            }
            let hash_routes = table.map_or(Ok(Vec::new()), |table| resources.words(table.id))?;
            pools.insert(
                pool,
                PoolState {
                    expert_cache,
                    hash_routes,
                    predicted: BTreeSet::new(),
                    precision: 1.0,
                    record_name,
                    unsaved_rows: 0,
                },
            );
        }
        Ok(Self {
            factory,
            resources: resources.clone(),
            reader: Reader::new(pools.keys().map(|&pool| resources.expert_bytes(pool)).fold(0, u64::max))?,
            pools,
            pool: 0,
            hits: Vec::new(),
            missing: VecDeque::new(),
            prefetches: Vec::new(),
            counters: Counters::default(),
        })
    }

    fn pool_mut(&mut self, pool: usize) -> &mut PoolState {
        self.pools.get_mut(&pool).expect("the pool has slots here")
    }

    /// The distinct experts among `choices` that have no slot.
    fn uncached(&self, pool: usize, choices: &[u32]) -> BTreeSet<u32> {
        let all = BTreeSet::from_iter(choices.iter().copied());
        all.into_iter().filter(|&expert| self.pools[&pool].expert_cache.slot_of(expert).is_none()).collect()
    }

    fn queue_prefetch(&mut self, pool: usize, experts: BTreeSet<u32>) {
        self.prefetches.extend(experts.into_iter().map(|expert| (pool, PendingRead { expert, read: None })));
        self.start_reads();
    }

    fn start_reads(&mut self) {
        let now = self.missing.iter_mut().map(|pending| (self.pool, pending)).take(IN_FLIGHT);
        let later = self.prefetches.iter_mut().map(|(pool, pending)| (*pool, pending)).take(IN_FLIGHT);
        for (pool, PendingRead { expert, read }) in now.chain(later) {
            read.get_or_insert_with(|| {
                let matrices = self.resources.pools()[pool].experts.matrices();
                self.reader.start(matrices.map(|matrix| &self.resources.tensors(matrix)[*expert as usize]))
            });
        }
    }

    fn save(&mut self, pool: usize) {
        let Some(store) = self.factory.store.clone() else { return };
        let state = self.pool_mut(pool);
        if std::mem::take(&mut state.unsaved_rows) > 0 {
            store.write(NAMESPACE, &state.record_name, state.expert_cache.save_usage());
        }
    }
}

impl ExpertStreamer for FileStreamer {
    fn start(&mut self, stage: &Stage, step: &Step) {
        // A step that failed may have left pending reads.
        self.missing.clear();
        self.prefetches.clear();
        // Hash routing depends only on the token ids, so those layers' experts can be prefetched at once.
        for (op, fetch) in stage.submissions.iter().filter_map(|submission| submission.nodes[0].fetch()) {
            let hash_routes = &self.pools[&fetch.pool].hash_routes;
            let k = op.choices.width;
            let rows = step
                .rows
                .iter()
                .flat_map(|row| hash_routes.get(row.token as usize * k..(row.token as usize + 1) * k));
            let choices = Vec::from_iter(rows.flatten().copied());
            self.queue_prefetch(fetch.pool, self.uncached(fetch.pool, &choices));
        }
    }

    fn begin(&mut self, pool: usize, choices: &[u32]) {
        let rows = choices.len() / self.resources.pools()[pool].k;
        let mut missing = self.uncached(pool, choices);
        let state = self.pool_mut(pool);
        state.expert_cache.record_routing(choices, rows);
        state.unsaved_rows += rows;
        let predicted = std::mem::take(&mut state.predicted);
        if !predicted.is_empty() {
            let share = predicted.intersection(&missing).count() as f32 / predicted.len() as f32;
            state.precision = PRECISION_DECAY * state.precision + (1.0 - PRECISION_DECAY) * share;
        }
        let to_slot = |&expert: &u32| {
            Some(ExpertSlot { expert, slot: state.expert_cache.slot_of(expert)?, arrival: None })
        };
        self.hits = BTreeSet::from_iter(choices).into_iter().filter_map(to_slot).collect();
        self.counters.expert_uses += (self.hits.len() + missing.len()) as u64;
        self.counters.expert_misses += missing.len() as u64;

        let prefetched =
            self.prefetches.extract_if(.., |(other, _)| *other == pool).map(|(_, pending)| pending);
        self.pool = pool;
        self.missing = prefetched.filter(|pending| missing.remove(&pending.expert)).collect();
        self.counters.experts_foreseen +=
            self.missing.iter().filter(|pending| pending.read.is_some()).count() as u64;
        self.missing.extend(missing.into_iter().map(|expert| PendingRead { expert, read: None }));
        self.start_reads();
        if self.pools[&pool].unsaved_rows >= SAVE_ROWS {
            self.save(pool);
        }
    }

    fn begin_warm(&mut self, pool: usize) {
        let most_used = self.pools[&pool].expert_cache.most_used().into_iter();
        self.pool = pool;
        self.missing = most_used.map(|expert| PendingRead { expert, read: None }).collect();
        self.start_reads();
    }

    fn prefetch(&mut self, pool: usize, choices: &[u32]) {
        let predicted = self.uncached(pool, choices);
        if self.pools[&pool].precision >= MIN_PRECISION {
            self.queue_prefetch(pool, predicted.clone());
        }
        self.pool_mut(pool).predicted = predicted;
    }

    fn next_wave(&mut self) -> Result<Vec<ExpertSlot>> {
        if !self.hits.is_empty() {
            return Ok(std::mem::take(&mut self.hits));
        }
        let count = self.missing.len().min(WAVE).min(self.pools[&self.pool].expert_cache.slots());
        let wait = |pending: PendingRead| {
            Ok((pending.expert, pending.read.expect("the first reads are under way").wait()?))
        };
        // Every read must succeed before any expert takes a slot, or an error would leave a slot assigned but never
        // filled.
        let arrivals: Vec<(u32, [Tensor; 3])> =
            self.missing.drain(..count).map(wait).collect::<Result<_>>()?;
        self.start_reads();
        let expert_cache = &mut self.pool_mut(self.pool).expert_cache;
        let mut taken = Vec::new();
        let to_slot = |(expert, arrival)| {
            let slot = expert_cache.admit(expert, &taken);
            taken.push(slot);
            ExpertSlot { expert, slot, arrival: Some(arrival) }
        };
        Ok(arrivals.into_iter().map(to_slot).collect())
    }

    fn counters(&self) -> Counters {
        Counters { streamed_bytes: self.reader.bytes(), ..self.counters }
    }
}

impl Drop for FileStreamer {
    fn drop(&mut self) {
        for pool in Vec::from_iter(self.pools.keys().copied()) {
            self.save(pool);
        }
    }
}
