//! What is read when: first what an op waits for, then what later ones are likely to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use minke_formats::Tensor;
use minke_graph::{Counters, ExpertSlot, ExpertStreamer, Resources, Result, Stage, Step, WAVE};

use crate::FileStreamerFactory;
use crate::expert_cache::ExpertCache;
use crate::reader::{Read, Reader};

/// Experts that are read at once for the op in hand, and as many for later ones.
const IN_FLIGHT: usize = 2 * WAVE;
/// A wrong guess takes the disk from a right one, so guesses count only while this share of them come true.
const MIN_PRECISION: f32 = 0.5;
const FADE: f32 = 0.9;
/// Has a record for each pool: see [`ExpertCache::habits`].
const SHELF: &str = "experts-v1";
const SAVE_ROWS: usize = 1024;

pub(crate) struct FileStreamer {
    streamer: FileStreamerFactory,
    resources: Resources,
    reader: Reader,
    pools: BTreeMap<usize, Pool>,
    /// The pool of the op in hand, its experts that have slots, and the others.
    pool: usize,
    seated: Vec<ExpertSlot>,
    missing: VecDeque<PendingRead>,
    /// For later ops, by pool.
    ahead: Vec<(usize, PendingRead)>,
    counters: Counters,
}

struct Pool {
    expert_cache: ExpertCache,
    /// `[vocabulary, k]`, or empty.
    table: Vec<u32>,
    /// The missing experts that were last guessed at, whether or not they were read.
    guesses: BTreeSet<u32>,
    precision: f32,
    /// Of its record.
    name: String,
    unsaved_rows: usize,
}

struct PendingRead {
    expert: u32,
    read: Option<Read>,
}

impl FileStreamer {
    pub fn new(streamer: FileStreamerFactory, resources: &Resources, device: usize) -> Result<Self> {
        let mut pools = BTreeMap::new();
        for (pool, slots) in resources.slots_on(device) {
            let minke_graph::Pool { experts, table, .. } = resources.pools()[pool];
            // A sample of its weights names it, whatever the model's files are called and whichever drafter it has.
            let plane = &resources.tensors(experts.gate)[0].planes()[0];
            let name = blake3::hash(&plane.slice(0..plane.len().min(4096)).load()?).to_hex()[..32].to_owned();
            let mut expert_cache = ExpertCache::new(experts.gate.count, slots);
            if let Some(store) = &streamer.store {
                expert_cache.recall(&store.read(SHELF, &name, 4 * experts.gate.count).unwrap_or_default());
            }
            let table = table.map_or(Ok(Vec::new()), |table| resources.words(table.id))?;
            pools.insert(
                pool,
                Pool { expert_cache, table, guesses: BTreeSet::new(), precision: 1.0, name, unsaved_rows: 0 },
            );
        }
        Ok(Self {
            streamer,
            resources: resources.clone(),
            reader: Reader::new(pools.keys().map(|&pool| resources.expert_bytes(pool)).fold(0, u64::max))?,
            pools,
            pool: 0,
            seated: Vec::new(),
            missing: VecDeque::new(),
            ahead: Vec::new(),
            counters: Counters::default(),
        })
    }

    fn own(&mut self, pool: usize) -> &mut Pool {
        self.pools.get_mut(&pool).expect("the pool has slots here")
    }

    fn unseated(&self, pool: usize, choices: &[u32]) -> BTreeSet<u32> {
        let all = BTreeSet::from_iter(choices.iter().copied());
        all.into_iter().filter(|&expert| self.pools[&pool].expert_cache.slot_of(expert).is_none()).collect()
    }

    fn wish_ahead(&mut self, pool: usize, experts: BTreeSet<u32>) {
        self.ahead.extend(experts.into_iter().map(|expert| (pool, PendingRead { expert, read: None })));
        self.start_reads();
    }

    fn start_reads(&mut self) {
        let now = self.missing.iter_mut().map(|wish| (self.pool, wish)).take(IN_FLIGHT);
        let later = self.ahead.iter_mut().map(|(pool, wish)| (*pool, wish)).take(IN_FLIGHT);
        for (pool, PendingRead { expert, read }) in now.chain(later) {
            read.get_or_insert_with(|| {
                let matrices = self.resources.pools()[pool].experts.matrices();
                self.reader.start(matrices.map(|matrix| &self.resources.tensors(matrix)[*expert as usize]))
            });
        }
    }

    fn save(&mut self, pool: usize) {
        let Some(store) = self.streamer.store.clone() else { return };
        let own = self.own(pool);
        if std::mem::take(&mut own.unsaved_rows) > 0 {
            store.write(SHELF, &own.name, own.expert_cache.habits());
        }
    }
}

impl ExpertStreamer for FileStreamer {
    fn start(&mut self, stage: &Stage, step: &Step) {
        // A step that failed may have left some.
        self.missing.clear();
        self.ahead.clear();
        for (op, fetch) in stage.submissions.iter().filter_map(|own| own.nodes[0].fetch()) {
            let (table, k) = (&self.pools[&fetch.pool].table, op.choices.width);
            let rows = step
                .rows
                .iter()
                .flat_map(|row| table.get(row.token as usize * k..(row.token as usize + 1) * k));
            self.wish_ahead(fetch.pool, self.unseated(fetch.pool, &Vec::from_iter(rows.flatten().copied())));
        }
    }

    fn begin(&mut self, pool: usize, choices: &[u32]) {
        let (rows, mut missing) =
            (choices.len() / self.resources.pools()[pool].k, self.unseated(pool, choices));
        let own = self.own(pool);
        own.expert_cache.note(choices, rows);
        own.unsaved_rows += rows;
        let guesses = std::mem::take(&mut own.guesses);
        if !guesses.is_empty() {
            let share = guesses.intersection(&missing).count() as f32 / guesses.len() as f32;
            own.precision = FADE * own.precision + (1.0 - FADE) * share;
        }
        let seat = |&expert: &u32| {
            Some(ExpertSlot { expert, slot: own.expert_cache.slot_of(expert)?, arrival: None })
        };
        self.seated = BTreeSet::from_iter(choices).into_iter().filter_map(seat).collect();
        self.counters.expert_uses += (self.seated.len() + missing.len()) as u64;
        self.counters.expert_misses += missing.len() as u64;

        let predicted = self.ahead.extract_if(.., |(own, _)| *own == pool).map(|(_, wish)| wish);
        (self.pool, self.missing) = (pool, predicted.filter(|wish| missing.remove(&wish.expert)).collect());
        self.counters.experts_foreseen +=
            self.missing.iter().filter(|wish| wish.read.is_some()).count() as u64;
        self.missing.extend(missing.into_iter().map(|expert| PendingRead { expert, read: None }));
        self.start_reads();
        if self.pools[&pool].unsaved_rows >= SAVE_ROWS {
            self.save(pool);
        }
    }

    fn begin_warm(&mut self, pool: usize) {
        let favourites = self.pools[&pool].expert_cache.favourites().into_iter();
        (self.pool, self.missing) =
            (pool, favourites.map(|expert| PendingRead { expert, read: None }).collect());
        self.start_reads();
    }

    fn prefetch(&mut self, pool: usize, choices: &[u32]) {
        let guesses = self.unseated(pool, choices);
        if self.pools[&pool].precision >= MIN_PRECISION {
            self.wish_ahead(pool, guesses.clone());
        }
        self.own(pool).guesses = guesses;
    }

    fn next_wave(&mut self) -> Result<Vec<ExpertSlot>> {
        if !self.seated.is_empty() {
            return Ok(std::mem::take(&mut self.seated));
        }
        let count = self.missing.len().min(WAVE).min(self.pools[&self.pool].expert_cache.slots());
        let wait =
            |wish: PendingRead| Ok((wish.expert, wish.read.expect("the first reads are under way").wait()?));
        // All must have come before any takes a slot, or an error would leave one that was never filled.
        let arrivals: Vec<(u32, [Tensor; 3])> =
            self.missing.drain(..count).map(wait).collect::<Result<_>>()?;
        self.start_reads();
        let (expert_cache, mut taken) = (&mut self.own(self.pool).expert_cache, Vec::new());
        let seat = |(expert, arrival)| {
            let slot = expert_cache.admit(expert, &taken);
            taken.push(slot);
            ExpertSlot { expert, slot, arrival: Some(arrival) }
        };
        Ok(arrivals.into_iter().map(seat).collect())
    }

    fn counters(&self) -> Counters {
        Counters { streamed_bytes: self.reader.bytes(), ..self.counters }
    }
}

impl Drop for FileStreamer {
    fn drop(&mut self) {
        Vec::from_iter(self.pools.keys().copied()).into_iter().for_each(|pool| self.save(pool));
    }
}
