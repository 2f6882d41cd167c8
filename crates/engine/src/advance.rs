//! One forward pass: from picks to a step, and from its results to events.

use std::ops::Range;
use std::sync::Arc;

use minke_graph::{Bucket, Class, Row, Step};

use crate::answer::{Answer, Next};
use crate::prefix::Origin;
use crate::scheduler::Pick;
use crate::wanted::Wanted;
use crate::{Engine, Error, Event, Finish, Result, SequenceId, Token, Want};

impl Engine {
    pub(crate) async fn advance(&mut self) -> Result<()> {
        if !self.waiting.is_empty() {
            self.recover().await?;
        }
        if !self.broken && self.executor.refresh() {
            self.vision = None;
            self.prefixes.start_over(&self.settings, &self.executor);
            self.mark_origins_mixed();
        }
        while let Some(index) = self.running.iter().position(|own| own.sequence.cancelled) {
            self.finish(index, Finish::Cancelled).await?;
        }
        self.admit().await?;
        if !self.running.is_empty() {
            self.model.files().iter().try_for_each(|file| file.revalidate())?;
        }
        self.look().await;
        let mut picks = self.plan_step().await?;
        if picks.is_empty() {
            return Ok(());
        }
        self.draft(&mut picks).await?;

        let (step, bucket) = self.assemble(&picks);
        let compiled = self.programs.get((None, bucket), &self.model, &mut self.executor).map(drop);
        self.follow_fallbacks();
        compiled?;
        let program = &self.programs[(None, bucket)];
        let (start, running) = (self.costs.now(), &self.running);
        let recent = picks.iter().zip(step.runs()).flat_map(|(pick, run)| {
            run.iter().map(|row| running[pick.index].sequence.recent(row.position, pick.drafted()))
        });
        let inputs = match self.model.inputs(program.graph(), recent) {
            Ok(inputs) => inputs,
            Err(error) => {
                self.fail(picks.iter().map(|pick| running[pick.index].sequence.id).collect(), error.into());
                return Ok(());
            }
        };
        self.model.read_ahead(picks.iter().flat_map(|Pick { index, positions, .. }| {
            let sequence = &running[*index].sequence;
            (positions.end..sequence.tokens.len())
                .take(positions.len())
                .map(|at| sequence.recent(at, std::iter::empty()))
        }));
        let results = self.executor.run(program, &step, inputs).await;
        // What came from a file that has changed meanwhile is neither reported nor cached.
        self.model.files().iter().try_for_each(|file| file.check().and_then(|()| file.revalidate()))?;
        let results = results?;
        let named = program.graph().results.clone();
        if bucket.prompt_rows == 0 {
            self.costs.note_step(start, step.rows.len());
        }
        let undrafted = step.count(Class::Output) - picks.iter().map(|pick| pick.checked).sum::<usize>();

        let (mut rows, mut ends) =
            ((0..).map(|row| Wanted { named: &named, results: &results, row }), Vec::new());
        for (pick, run) in picks.iter().zip(step.runs()) {
            let wanted: Vec<_> =
                run.iter().filter(|row| row.wanted).map(|row| row.position).zip(&mut rows).collect();
            ends.extend(self.verify(pick, &wanted, undrafted).await?.map(|end| (pick.index, end)));
        }
        ends.sort_by_key(|&(index, _)| std::cmp::Reverse(index));
        for (index, end) in ends {
            match end {
                Ok(reason) => self.finish(index, reason).await?,
                Err(error) => {
                    self.events.push((self.running.remove(index).sequence.id, Event::Failed(error.into())))
                }
            }
        }
        Ok(())
    }

    /// Call it after compiling. If a backend has fallen back to another kernel variant, what is computed from now on must not
    /// be cached under the name of the old kernels.
    pub(crate) fn follow_fallbacks(&mut self) {
        if self.prefixes.update_origin(&self.settings, &self.executor) {
            self.mark_origins_mixed();
        }
    }

    /// The sequences that have started go on with other kernels than they began with.
    fn mark_origins_mixed(&mut self) {
        let sequences = self.running.iter_mut().map(|running| &mut running.sequence).chain(&mut self.waiting);
        for origin in sequences.filter_map(|sequence| sequence.origin.as_mut()) {
            *origin = Origin::MIXED;
        }
    }

    /// Ends some running sequences. The model's device is none the worse.
    pub(crate) fn fail(&mut self, ids: Vec<SequenceId>, error: Error) {
        let error = Arc::new(error);
        self.running.retain(|own| !ids.contains(&own.sequence.id));
        self.events.extend(ids.into_iter().map(|id| (id, Event::Failed(error.clone()))));
    }

    /// Tokens between checkpoints, if they are worth taking.
    pub(crate) fn checkpoint_interval(&self) -> Option<usize> {
        self.prefixes.is_on().then_some(self.settings.checkpoint_interval)
    }

    fn assemble(&self, picks: &[Pick]) -> (Step, Bucket) {
        let (mut step, mut taps, mut greedy) = (Step::default(), false, true);
        let shallow = picks.iter().all(Pick::is_shallow);
        for pick @ Pick { index, positions, .. } in picks {
            let running = &self.running[*index];
            let known = running.sequence.tokens[positions.clone()].iter().cloned();
            let tokens = known.chain(pick.drafted().map(|id| Token::new(id, Class::Output, Want::Nothing)));
            for (position, Token { id: token, embedding, class, want, .. }) in (positions.start..).zip(tokens)
            {
                let (visible, sequence) = (position + 1, step.sequences.len());
                let wanted =
                    !shallow && (position >= positions.end || pick.wants(position, &running.sequence));
                step.rows.push(Row { sequence, position, token, embedding, class, visible, wanted });
                taps |= want == Want::Taps;
                greedy &= class == Class::Output && want == Want::Nothing;
            }
            greedy &= running.sequence.answer.as_ref().is_some_and(Answer::takes_the_likeliest);
            step.sequences.push(running.map());
        }
        let bucket = Bucket { taps, greedy, ..self.limits.bucket(&step) };
        (step, bucket)
    }

    /// Commits a pick, and then each drafted row whose token the answer has just picked. Later rows are left where they lie, to be
    /// overwritten. The step had `undrafted` output rows of its own.
    async fn verify(
        &mut self,
        pick @ Pick { index, positions, checked, .. }: &Pick,
        wanted: &[(usize, Wanted<'_>)],
        undrafted: usize,
    ) -> Result<Option<Result<Finish>>> {
        let ((known, drafted), first_event) = (wanted.split_at(wanted.len() - checked), self.events.len());
        let mut end = self.commit(*index, positions.clone(), known).await?;
        let Some(guesses) = &pick.guesses else { return Ok(end) };
        for (guess, row @ (position, _)) in guesses.iter().zip(drafted) {
            let goes_on =
                |answer: &Answer| answer.ids().get(*position) == Some(&guess.token) && !answer.is_over();
            if end.is_some() || !self.running[*index].sequence.answer.as_ref().is_some_and(goes_on) {
                break;
            }
            end = self.commit(*index, *position..position + 1, std::slice::from_ref(row)).await?;
        }

        let sequence = &mut self.running[*index].sequence;
        let picked = Vec::from_iter(sequence.tokens[positions.end..].iter().map(|token| token.id));
        sequence.record.learn(guesses, &picked, self.costs.price(*checked, undrafted));
        if *checked > 0 {
            let accepted = pick.drafted().zip(picked).take_while(|(guess, token)| guess == token).count();
            self.events.insert(first_event, (sequence.id, Event::Drafted { checked: *checked, accepted }));
        }
        Ok(end)
    }

    /// Moves a sequence past some of its rows, and says how it ends if it does.
    async fn commit(
        &mut self,
        index: usize,
        positions: Range<usize>,
        wanted: &[(usize, Wanted<'_>)],
    ) -> Result<Option<Result<Finish>>> {
        let (interval, running) = (self.checkpoint_interval(), &mut self.running[index]);
        if let (Some(reach), []) = (self.limits.reach, wanted) {
            running.sound_from = positions.end + reach;
        }
        // Until then, rows read what others have left in the rings.
        if !wanted.iter().all(|(position, row)| position + 1 < running.sound_from || row.is_finite()) {
            return Ok(Some(Err(Error::NotFinite)));
        }
        running.computed = positions.end;
        // A picture's embeddings take up to 20 MB.
        let pictured =
            running.sequence.tokens[positions.clone()].iter_mut().filter(|token| token.pictured.is_some());
        pictured.for_each(|token| token.embedding = None);
        for len in positions.start + 1..=positions.end {
            if running.sequence.saves_at(len, interval) {
                self.prefixes.save(running, len, false, &mut self.executor).await?;
            }
        }

        let (sequence, events) = (&mut running.sequence, &mut self.events);
        if sequence.tokens[positions.start].class == Class::Prompt && positions.end > sequence.reached {
            events.push((sequence.id, Event::Prefilled { done: positions.end }));
        }
        for (position, row) in wanted.iter().filter(|(position, _)| sequence.reports(*position)) {
            let taps = if sequence.tokens[*position].want == Want::Taps { row.taps() } else { Vec::new() };
            events.push((
                sequence.id,
                Event::Logits {
                    position: *position,
                    logits: row.logits().unwrap_or_default().to_vec(),
                    taps,
                },
            ));
        }
        sequence.reached = sequence.reached.max(positions.end);
        if positions.end < sequence.tokens.len() {
            return Ok(None);
        }

        let (last, stop_tokens) = (&wanted[wanted.len() - 1].1, &self.model.info().stop_tokens);
        let Some(answer) = &mut sequence.answer else { return Ok(Some(Ok(Finish::Stop))) };
        if let Some(reason) = answer.exhausted(self.limits.context) {
            return Ok(Some(Ok(reason)));
        }
        let (token, logprobs) = match answer.extend(last, stop_tokens) {
            Ok(Next::Token(token, logprobs)) => (token, logprobs),
            Ok(Next::Stop(logprobs)) => {
                events.extend(logprobs.map(|logprobs| (sequence.id, Event::StopToken { logprobs })));
                return Ok(Some(Ok(Finish::Stop)));
            }
            Err(error) => return Ok(Some(Err(error))),
        };
        sequence.tokens.push(Token::new(token, Class::Output, Want::Nothing));
        events.push((sequence.id, Event::Token { token, logprobs }));
        Ok(answer.exhausted(self.limits.context).map(Ok))
    }

    async fn finish(&mut self, index: usize, reason: Finish) -> Result<()> {
        let mut running = self.running.remove(index);
        self.events.push((running.sequence.id, Event::Finished(reason)));
        let len = running.computed;
        if self.prefixes.is_on() {
            self.prefixes.save(&mut running, len, true, &mut self.executor).await?;
        }
        Ok(())
    }
}
