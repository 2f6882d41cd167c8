//! Speculative decoding. A drafter proposes a sequence's next tokens, and the forward pass computes them as further rows.
//!
//! The sampler's `verify_draft` then samples from those rows one by one, as it would have in as many steps, and goes on only while
//! it samples what was drafted. So a drafter changes how long an answer takes, and never the answer.

mod draft_length;
mod lookup;
mod model_drafter;

use std::collections::HashMap;

use minke_graph::{BoxFuture, PageTable, Phase};
use minke_models::Model;

use self::draft_length::{AcceptanceStats, DraftLengthPolicy};
pub use self::lookup::Lookup;
pub use self::model_drafter::ModelDrafter;
use crate::batch::Batch;
use crate::runner::ModelRunner;
use crate::sampler::{Sampler, SamplingState};
use crate::{DraftRunner, Result, SequenceId, Settings};

/// Proposes how sequences go on.
pub trait Drafter: Send {
    /// Adds tokens to each draft, for as long as it [wants more](Draft::wants_more).
    fn draft<'a>(&'a mut self, drafts: &'a mut [Draft], runner: DraftRunner<'a>) -> BoxFuture<'a, ()>;
}

/// One token of a draft.
#[derive(Clone, Debug)]
pub struct DraftToken {
    /// Its id, inside the vocabulary.
    pub token: u32,
    /// The drafter's estimate, from 0 to 1, that it is accepted if those before it are. The engine calibrates this.
    pub confidence: f32,
    /// The drafter's logits at its position, if it has any.
    pub logits: Vec<f32>,
}

/// The draft tokens of one sequence in one step.
pub struct Draft<'a> {
    sampling: &'a SamplingState,
    stats: &'a AcceptanceStats,
    page_table: &'a PageTable,
    max_tokens: usize,
    /// A token that is less likely to be accepted is not worth its row.
    min_probability: f32,
    tokens: Vec<DraftToken>,
}

impl Draft<'_> {
    /// The prompt and the answer so far. The last id is not in the KV cache yet.
    pub fn ids(&self) -> &[u32] {
        self.sampling.ids()
    }

    /// The draft tokens so far.
    pub fn tokens(&self) -> &[DraftToken] {
        &self.tokens
    }

    /// Whether one more token could be of use.
    pub fn wants_more(&self) -> bool {
        let probability = self.stats.acceptance_probabilities(&self.tokens).last();
        self.tokens.len() < self.max_tokens
            && probability.is_none_or(|probability| probability >= self.min_probability)
    }

    /// Adds a token.
    pub fn push(&mut self, token: DraftToken) {
        assert!(self.tokens.len() < self.max_tokens);
        self.tokens.push(token);
    }
}

pub(crate) struct Speculator {
    drafter: Box<dyn Drafter>,
    policy: DraftLengthPolicy,
    stats: HashMap<SequenceId, AcceptanceStats>,
    /// The drafts of the last step, to be compared with what was sampled.
    proposals: Vec<Proposal>,
}

struct Proposal {
    id: SequenceId,
    /// The position of the first draft token.
    position: usize,
    tokens: Vec<DraftToken>,
    /// How many of the tokens were verified.
    verified: usize,
    /// The step's decode rows without any draft tokens.
    decode_rows: usize,
}

impl Speculator {
    pub fn new(model: &Model, settings: &Settings) -> Self {
        Self {
            drafter: if model.drafter().is_some() { Box::new(ModelDrafter) } else { Box::new(Lookup) },
            policy: DraftLengthPolicy::new(settings.clock),
            stats: HashMap::new(),
            proposals: Vec::new(),
        }
    }

    pub fn set_drafter(&mut self, drafter: Box<dyn Drafter>) {
        self.drafter = drafter;
    }

    /// Adds draft tokens to the batch's decoding sequences: as many as are worth verifying.
    pub async fn propose(
        &mut self,
        batch: &mut Batch,
        sampler: &Sampler,
        runner: &mut ModelRunner,
    ) -> Result<()> {
        self.learn_from_last_step(sampler, runner);
        let decoding = batch.sequences.iter().filter(|scheduled| scheduled.phase() == Phase::Decode);
        let decode_rows = decoding.map(|scheduled| scheduled.positions.len()).sum();
        let mut drafting = Vec::new();
        for scheduled in batch.sequences.iter_mut().filter(|scheduled| scheduled.max_draft_tokens > 0) {
            if self.stats.entry(scheduled.id).or_insert_with(AcceptanceStats::new).may_draft() {
                drafting.push(scheduled);
            }
        }
        if drafting.is_empty() {
            return Ok(());
        }

        let mut drafts = Vec::from_iter(drafting.iter().map(|scheduled| Draft {
            sampling: sampler.state(scheduled.id).expect("only a sequence that samples may draft"),
            stats: &self.stats[&scheduled.id],
            page_table: &scheduled.page_table,
            max_tokens: scheduled.max_draft_tokens,
            min_probability: self.policy.row_cost(),
            tokens: Vec::new(),
        }));
        let start = self.policy.now();
        self.drafter.draft(&mut drafts, runner.draft_runner()?).await?;
        self.policy.note_drafting(start, drafts.len());

        let probabilities = |draft: &Draft| draft.stats.acceptance_probabilities(&draft.tokens).collect();
        let probabilities = Vec::from_iter(drafts.iter().map(probabilities));
        let lengths = self.policy.lengths(&probabilities, decode_rows, batch.spare_rows);
        let drafts = Vec::from_iter(drafts.into_iter().map(|draft| draft.tokens));
        for ((scheduled, tokens), verified) in drafting.into_iter().zip(drafts).zip(lengths) {
            // Kernels use ids as indices, unchecked.
            assert!(tokens.iter().all(|drafted| (drafted.token as usize) < runner.model().info().vocabulary));
            scheduled.draft = tokens[..verified].iter().map(|drafted| drafted.token).collect();
            let position = scheduled.positions.end;
            // A batch that was dropped in flight has left a proposal that will never be verified.
            self.proposals.retain(|proposal| proposal.id != scheduled.id);
            self.proposals.push(Proposal { id: scheduled.id, position, tokens, verified, decode_rows });
        }
        Ok(())
    }

    fn learn_from_last_step(&mut self, sampler: &Sampler, runner: &mut ModelRunner) {
        match runner.take_decode_time() {
            Some((rows, time)) => self.policy.note_step(rows, time.as_secs_f32()),
            None => self.policy.note_untimed_step(),
        }
        self.stats.retain(|&id, _| sampler.state(id).is_some());
        // With pipeline parallelism, a proposal's batch may still be in flight.
        let is_verified = |proposal: &mut Proposal| {
            sampler.state(proposal.id).is_none_or(|sampling| sampling.ids().len() > proposal.position)
        };
        for Proposal { id, position, tokens, verified, decode_rows } in
            self.proposals.extract_if(.., is_verified)
        {
            if let Some((stats, sampling)) = self.stats.get_mut(&id).zip(sampler.state(id)) {
                stats.learn(&tokens, &sampling.ids()[position..], self.policy.price(verified, decode_rows));
            }
        }
    }
}
