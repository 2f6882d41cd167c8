use std::collections::HashMap;
use std::collections::hash_map::Entry;

use minke_graph::{
    Backend, Bucket, Class, Counters, DeviceInfo, Executor, Program, Resources, Results, Row, Step, Value,
};
use minke_models::{LOGITS, Model, ModelInfo};

use crate::limits::Limits;
use crate::pages::PagePool;
use crate::request::check_tokens;
use crate::scheduler::{self, Pick};
use crate::sequence::{Answer, Sequence};
use crate::{Error, Event, Generation, Result, Settings, Snapshot, Token, Want, check_sampling};

/// An open sequence. Using it after [`Engine::close`] is a bug, and panics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequenceId(usize);

/// A loaded model and its sequences. Queue work with [`generate`](Self::generate) or [`append`](Self::append), then
/// call [`step`](Self::step) until [`is_idle`](Self::is_idle).
pub struct Engine {
    model: Model,
    executor: Executor,
    limits: Limits,
    programs: HashMap<Bucket, Program>,
    pool: PagePool,
    sequences: Vec<Option<Sequence>>,
}

const OPEN: &str = "the sequence is open";

impl Engine {
    /// Loads the weights. `progress` hears of each batch of their bytes.
    pub async fn new(
        model: Model,
        mut resources: Resources,
        backends: Vec<Box<dyn Backend>>,
        settings: &Settings,
        progress: &dyn Fn(u64),
    ) -> Result<Self> {
        assert!(
            backends.len() == settings.cuts.len() + 1 && settings.cuts.is_sorted(),
            "a cut lies between two backends"
        );
        resources.cut_at(&settings.cuts);
        let block_bytes =
            backends.iter().map(|backend| backend.info().max_block_bytes).fold(u64::MAX, u64::min);
        let limits = Limits::new(settings, &model, &resources, block_bytes)?;
        let capacity = limits.capacity(settings);
        let largest: Vec<_> =
            limits.largest_buckets().map(|bucket| model.graph(bucket, &resources)).collect();
        let mut executor = Executor::load(backends, resources, capacity, progress).await?;
        executor.reserve(&largest)?;
        Ok(Self {
            model,
            executor,
            limits,
            programs: HashMap::new(),
            pool: PagePool::new(capacity.pages),
            sequences: (0..capacity.sequences).map(|_| None).collect(),
        })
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

    /// What the backends have done so far.
    pub fn counters(&self) -> Counters {
        self.executor.counters()
    }

    /// Starts an empty sequence.
    pub fn open(&mut self) -> Result<SequenceId> {
        let slot = self
            .sequences
            .iter()
            .position(Option::is_none)
            .ok_or(Error::NoFreeSequence(self.sequences.len()))?;
        self.sequences[slot] = Some(Sequence::new(slot));
        Ok(SequenceId(slot))
    }

    /// Frees a sequence's cache.
    pub fn close(&mut self, id: SequenceId) {
        self.sequences[id.0].take().expect(OPEN);
    }

    /// Drops what a sequence has queued. What is computed stays in its cache.
    pub fn cancel(&mut self, id: SequenceId) {
        self.sequences[id.0].as_mut().expect(OPEN).cancel();
    }

    /// Queues tokens after those that a sequence has.
    pub fn append(&mut self, id: SequenceId, tokens: Vec<Token>) -> Result<()> {
        let sequence = self.sequences[id.0].as_mut().expect(OPEN);
        check_tokens(self.model.info(), self.limits.context, sequence.tokens.len(), &tokens)?;
        sequence.answer = None;
        sequence.tokens.extend(tokens);
        Ok(())
    }

    /// Makes a sequence hold `prompt`, and queues its answer. Returns how many of its tokens the cache already had.
    pub async fn generate(
        &mut self,
        id: SequenceId,
        prompt: &[u32],
        generation: Generation,
    ) -> Result<usize> {
        let mut tokens = Token::prompt(prompt);
        check_tokens(self.model.info(), self.limits.context, 0, &tokens)?;
        check_sampling(&generation.sampling)?;

        let sequence = self.sequences[id.0].as_mut().expect(OPEN);
        // The last token is always computed again, for its logits.
        let known = sequence.tokens[..sequence.computed].iter().zip(&prompt[..prompt.len() - 1]);
        let shared = known.take_while(|(token, id)| token.id == **id && token.embedding.is_none()).count();
        sequence.rewind(shared, &self.pool, &mut self.executor).await?;
        sequence.tokens.extend(tokens.drain(sequence.computed..));
        sequence.answer = Some(Answer { generation, prompt_len: prompt.len() });
        Ok(sequence.computed)
    }

    /// The state after a sequence's first `len` tokens. They must be computed, and reach to within a chunk of its end.
    pub async fn snapshot(&mut self, id: SequenceId, len: usize) -> Result<Snapshot> {
        Snapshot::take(self.sequences[id.0].as_ref().expect(OPEN), len, &self.pool, &mut self.executor).await
    }

    /// Replaces all that a sequence holds.
    pub fn restore(&mut self, id: SequenceId, snapshot: &Snapshot) -> Result<()> {
        snapshot.restore(self.sequences[id.0].as_mut().expect(OPEN), &self.pool, &mut self.executor)
    }

    /// Whether no sequence has work queued.
    pub fn is_idle(&self) -> bool {
        self.sequences.iter().flatten().all(|sequence| sequence.pending().is_empty())
    }

    /// Picks rows, runs them and updates their sequences. After an error no sequence has moved, and the step can be
    /// tried again.
    pub async fn step(&mut self) -> Result<Vec<Event>> {
        // An answer may be over before it starts.
        let mut events = self.finish_exhausted();
        let picks = scheduler::pick(&self.sequences, &self.limits);
        if picks.is_empty() || !events.is_empty() {
            return Ok(events);
        }

        let (step, taps) = self.assemble(&picks)?;
        let bucket = self.limits.bucket(&step, taps);
        let program = match self.programs.entry(bucket) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(self.executor.compile(self.model.graph(bucket, self.executor.resources()))?)
            }
        };
        let results = self.executor.run(program, &step, Results::default()).await?;

        let mut wanted = Wanted { named: &program.graph().results, results: &results, next: 0 };
        for pick in picks {
            let sequence = self.sequences[pick.slot].as_mut().expect(OPEN);
            let ends_prompt = sequence.answer.is_some_and(|answer| answer.prompt_len == pick.positions.end);
            commit(sequence, &pick, &mut wanted, &self.model.info().stop_tokens, &mut events);
            if ends_prompt && self.executor.resources().has_rings() {
                // Without it the next turn is only slower; a device that failed here fails the next step too.
                sequence.turn =
                    Snapshot::take(sequence, pick.positions.end - 1, &self.pool, &mut self.executor)
                        .await
                        .ok();
            }
        }
        events.extend(self.finish_exhausted());
        Ok(events)
    }

    /// The step, and whether any of its rows wants taps.
    fn assemble(&mut self, picks: &[Pick]) -> Result<(Step, bool)> {
        let (mut step, mut taps) = (Step::default(), false);
        for Pick { slot, positions } in picks {
            let sequence = self.sequences[*slot].as_mut().expect(OPEN);
            sequence.reserve(positions.end, &self.pool, &self.executor)?;
            for position in positions.clone() {
                let Token { id, embedding, class, want } = sequence.tokens[position].clone();
                taps |= want == Want::Taps;
                let (visible, wanted) = (position + 1, sequence.wants(position));
                step.rows.push(Row {
                    sequence: step.sequences.len(),
                    position,
                    token: id,
                    embedding,
                    class,
                    visible,
                    wanted,
                });
            }
            step.sequences.push(sequence.map());
        }
        Ok((step, taps))
    }

    fn finish_exhausted(&mut self) -> Vec<Event> {
        let finish = |sequence: &mut Sequence| {
            let reason = sequence.exhausted(self.limits.context)?;
            sequence.cancel();
            Some(Event::Finished { sequence: SequenceId(sequence.slot), reason })
        };
        self.sequences.iter_mut().flatten().filter_map(finish).collect()
    }
}

/// Walks through the results of a step's wanted rows.
struct Wanted<'a> {
    named: &'a [(String, Value)],
    results: &'a Results,
    next: usize,
}

fn commit(
    sequence: &mut Sequence,
    pick: &Pick,
    wanted: &mut Wanted,
    stop_tokens: &[u32],
    events: &mut Vec<Event>,
) {
    let id = SequenceId(pick.slot);
    sequence.computed = pick.positions.end;
    if sequence.tokens[pick.positions.start].class == Class::Prompt {
        events.push(Event::Prefilled { sequence: id, done: sequence.computed });
    }
    for position in pick.positions.clone() {
        if !sequence.wants(position) {
            continue;
        }
        let rows = wanted.named.iter().map(|(name, value)| (name, wanted.results.row(*value, wanted.next)));
        let (logits, taps): (Vec<_>, Vec<_>) = rows.partition(|(name, _)| *name == LOGITS);
        let (logits, want) = (logits[0].1, sequence.tokens[position].want);
        wanted.next += 1;

        if want != Want::Nothing {
            let taps = taps
                .into_iter()
                .filter(|_| want == Want::Taps)
                .map(|(name, row)| (name.clone(), row.to_vec()));
            events.push(Event::Logits {
                sequence: id,
                position,
                logits: logits.to_vec(),
                taps: taps.collect(),
            });
        } else if let Some(Answer { generation, .. }) = sequence.answer {
            events.push(match sequence.extend(&generation, logits, stop_tokens) {
                Ok(token) => Event::Token { sequence: id, token },
                Err(reason) => {
                    sequence.cancel();
                    Event::Finished { sequence: id, reason }
                }
            });
        }
    }
}
