//! Who runs: sequences start in the order of their requests, and when pages run out the youngest steps back.

use std::collections::HashSet;

use crate::limits::PAGE_TOKENS;
use crate::scheduler::{self, Pick};
use crate::sequence::{Running, Sequence};
use crate::{Engine, Event, Result};

impl Engine {
    /// Starts waiting sequences while there are slots and pages. None overtakes another, so none starves.
    pub(crate) async fn admit(&mut self) -> Result<()> {
        for index in 0..self.running.len() {
            if self.running[index].fetch.is_some() {
                self.resume(index).await?;
            }
        }
        let slots = self.executor.capacity().sequences;
        while let Some(slot) = (0..slots).find(|&slot| self.running.iter().all(|own| own.slot != slot))
            && let Some(next) = self.waiting.iter().position(|sequence| !self.awaits_prompt(sequence))
            // The forks before it keep their claim to a slot.
            && self.running.len() + next < slots
            && self.has_pages_for(&self.waiting[next])
        {
            let sequence = self.waiting.remove(next);
            let place = self.running.partition_point(|own| own.sequence.id < sequence.id);
            self.running.insert(
                place,
                Running {
                    sequence,
                    slot,
                    pages: Vec::new(),
                    computed: 0,
                    sound_from: 0,
                    saved: None,
                    hashes: None,
                    fetch: None,
                },
            );
            self.resume(place).await?;
        }
        Ok(())
    }

    async fn resume(&mut self, index: usize) -> Result<()> {
        let running = &mut self.running[index];
        let is_new = running.sequence.origin.is_none();
        self.prefixes.resume(running, &mut self.executor).await?;
        if is_new && running.fetch.is_none() {
            running.sequence.reached = running.computed;
            self.events.push((running.sequence.id, Event::Started { cached: running.computed }));
        }
        Ok(())
    }

    /// A fork starts from the checkpoint that the first of its request to run leaves before the prompt's last token.
    fn awaits_prompt(&self, fork: &Sequence) -> bool {
        let unfinished =
            |own: &Running| own.sequence.family == fork.family && own.computed + 1 < fork.tokens.len();
        fork.origin.is_none() && self.running.iter().any(unfinished)
    }

    /// Whether the pool holds its tokens so far, beside those of the running sequences. Answers are not counted in
    /// advance: most end long before their limit.
    fn has_pages_for(&self, sequence: &Sequence) -> bool {
        let pages = |sequence: &Sequence| sequence.tokens.len().div_ceil(PAGE_TOKENS);
        let held = self.held_pages();
        let due: usize =
            self.running.iter().map(|own| pages(&own.sequence).saturating_sub(own.pages.len())).sum();
        let lacking = (held.len() + due + pages(sequence)).saturating_sub(self.executor.capacity().pages);
        lacking == 0
            || lacking
                <= self
                    .prefixes
                    .pages_for(sequence)
                    .iter()
                    .filter(|page| held.contains(&page.number()))
                    .count()
    }

    /// The numbers of the running sequences' pages.
    pub(crate) fn held_pages(&self) -> HashSet<u32> {
        self.running.iter().flat_map(|own| &own.pages).map(|page| page.number()).collect()
    }

    /// Picks rows and finds pages for them. The oldest sequence always gets its own, since the pool holds a context.
    pub(crate) async fn plan_step(&mut self) -> Result<Vec<Pick>> {
        loop {
            let picks = scheduler::pick(&self.running, &self.limits, self.checkpoint_interval());
            if picks.iter().all(|pick| self.reserve(pick.index, pick.positions.end)) {
                return Ok(picks);
            }
            self.park_youngest().await?;
        }
    }

    /// Whether a running sequence has been given pages for so many tokens.
    pub(crate) fn reserve(&mut self, index: usize, tokens: usize) -> bool {
        let pages = &mut self.running[index].pages;
        while pages.len() * PAGE_TOKENS < tokens {
            let Some(page) = self.prefixes.take_page() else { return false };
            pages.push(page);
        }
        true
    }

    /// Its state becomes a cached prefix. What of that is gone by its next turn is computed again, to the same bits.
    async fn park_youngest(&mut self) -> Result<()> {
        let [_, .., youngest] = &mut self.running[..] else { unreachable!("the pool holds a context") };
        self.prefixes.save(youngest, youngest.computed, true, &mut self.executor).await?;
        let sequence = self.running.remove(self.running.len() - 1).sequence;
        self.waiting.insert(self.waiting.partition_point(|own| own.id < sequence.id), sequence);
        self.parkings += 1;
        Ok(())
    }
}
