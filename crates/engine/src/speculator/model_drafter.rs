//! Drafting with a model's DSpark or MTP (multi-token prediction) weights.
//!
//! The device gives logits, and the host samples from them with the sequence's own Gumbel noise. So a sampled answer is drafted
//! nearly as well as a greedy one.

use minke_graph::{BoxFuture, Result};
use minke_models::{DSpark, Pass};

use super::{Draft, DraftToken, Drafter};
use crate::limits::PAGE_TOKENS;
use crate::runner::{DraftInput, DraftOutput};
use crate::{DraftRunner, sampler};

/// MTP is trained for one token. Each further one starts from its own hidden state, and is accepted less often.
const MTP_TOKENS: usize = 3;

/// The drafter whose weights the model has.
pub struct ModelDrafter;

impl Drafter for ModelDrafter {
    fn draft<'a>(&'a mut self, drafts: &'a mut [Draft], mut runner: DraftRunner<'a>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let max_rows = runner.max_rows();
            match runner.model().drafter().expect("the model has a drafter") {
                minke_models::Drafter::DSpark(dspark) => {
                    for drafts in drafts.chunks_mut(max_rows / dspark.block) {
                        draft_with_dspark(dspark, drafts, &mut runner).await?;
                    }
                }
                minke_models::Drafter::Mtp(_) => {
                    for drafts in drafts.chunks_mut(max_rows) {
                        draft_with_mtp(drafts, &mut runner).await?;
                    }
                }
            }
            Ok(())
        })
    }
}

/// One pass of DSpark's layers gives logits for a whole block. Its Markov head then adjusts each row's by the token before.
async fn draft_with_dspark(
    dspark: &DSpark,
    drafts: &mut [Draft<'_>],
    runner: &mut DraftRunner<'_>,
) -> Result<()> {
    // At the end of the context, a block may lack pages.
    let fits = |draft: &&mut Draft| {
        draft.last_position() + dspark.block <= draft.page_table.pages.len() * PAGE_TOKENS
    };
    let drafts = Vec::from_iter(drafts.iter_mut().filter(fits));
    let noise = vec![dspark.noise; dspark.block - 1];
    let mut blocks =
        runner.run(Pass::Layers, drafts.iter().map(|draft| draft.input(&noise)).collect()).await?;
    let mut active = Vec::from_iter(drafts.into_iter().zip(blocks.chunks_mut(dspark.block)));
    for row in 0..dspark.block {
        active.retain(|(draft, _)| draft.wants_more());
        let markov =
            runner.run(Pass::Markov, active.iter().map(|(draft, _)| draft.input(&[])).collect()).await?;
        for ((draft, block), markov) in active.iter_mut().zip(markov) {
            let DraftOutput { mut logits, features } = std::mem::take(&mut block[row]);
            for (logit, adjustment) in logits.iter_mut().zip(markov.logits) {
                *logit += adjustment;
            }
            let confidence = dspark.confidence(&features, &markov.features);
            draft.push(DraftToken { token: draft.sample(&logits), confidence, logits });
        }
    }
    Ok(())
}

async fn draft_with_mtp(drafts: &mut [Draft<'_>], runner: &mut DraftRunner<'_>) -> Result<()> {
    let mut active = Vec::from_iter(drafts);
    for _ in 0..MTP_TOKENS {
        active.retain(|draft| draft.wants_more());
        let rows = runner.run(Pass::Layers, active.iter().map(|draft| draft.input(&[])).collect()).await?;
        for (draft, DraftOutput { logits, .. }) in active.iter_mut().zip(rows) {
            let token = draft.sample(&logits);
            draft.push(DraftToken { token, confidence: sampler::probability(&logits, token), logits });
        }
    }
    Ok(())
}

impl Draft<'_> {
    /// The position of the last token, drafted or not.
    fn last_position(&self) -> usize {
        self.ids().len() + self.tokens.len() - 1
    }

    /// The last token, drafted or not, and then `following`.
    fn input(&self, following: &[u32]) -> DraftInput {
        let last = self.tokens.last().map_or(self.ids()[self.ids().len() - 1], |drafted| drafted.token);
        DraftInput {
            first_position: self.last_position(),
            tokens: [&[last], following].concat(),
            page_table: self.page_table.clone(),
        }
    }

    fn sample(&self, logits: &[f32]) -> u32 {
        self.sampling.sample_draft(logits.to_vec(), self.last_position() + 1)
    }
}
