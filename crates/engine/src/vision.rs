//! Runs the vision tower for sequences that have come to a picture, a chunk of patches in each step.

use std::sync::Arc;

use minke_graph::{
    Bucket, Capacity, Class, Executor, Program, Results, Row, SequenceMap, SlotEnvelope, Step,
};
use minke_image::Picture;
use minke_models::Tower;

use crate::limits::PAGE_TOKENS;
use crate::memory::slot_bytes;
use crate::sequence::Running;
use crate::{Engine, Error, Result, Settings, Token};

/// Patches in a step. That is at most 16 billion multiply-adds, about as much as one token of V4.1.
const CHUNK: usize = 512;

/// One position of a picture's block.
#[derive(Debug)]
pub struct Pictured {
    picture: Picture,
    /// Of the pixels, their plan and the tower: all that decides the embeddings.
    pub(crate) key: [u8; 32],
    index: usize,
}

/// Marks the positions of each picture. Panics unless they lie within the tokens.
pub(crate) fn place(
    tokens: &mut [Token],
    pictures: Vec<(usize, Picture)>,
    tower: Option<&Arc<Tower>>,
) -> Result<()> {
    for (start, picture) in pictures {
        let plan = picture.plan();
        let tower = tower.filter(|tower| tower.geometry() == plan.geometry).ok_or(Error::NoTower)?;
        let sizes = plan.patches.map(|side| (side as u32).to_le_bytes());
        let key =
            blake3::keyed_hash(&tower.identity(), &[&picture.fingerprint(), sizes.as_flattened()].concat())
                .into();
        for (index, token) in tokens[start..][..plan.tokens()].iter_mut().enumerate() {
            token.pictured = Some(Pictured { picture: picture.clone(), key, index }.into());
        }
    }
    Ok(())
}

fn capacity(tower: &Tower, settings: &Settings) -> Capacity {
    let pages = tower.geometry().max_patches().div_ceil(PAGE_TOKENS);
    Capacity { sequences: 1, pages, page_tokens: PAGE_TOKENS, slack: CHUNK, cache_type: settings.cache_type }
}

fn graphs(tower: &Tower, settings: &Settings) -> Vec<minke_graph::Graph> {
    let one = Bucket::one_row(tower.geometry().max_patches());
    let bucket = Bucket {
        prompt_rows: CHUNK,
        output_rows: 0,
        wanted_rows: CHUNK,
        precision: settings.precision,
        ..one
    };
    (0..=tower.passes()).map(|pass| tower.graph(pass, bucket)).collect()
}

/// What a tower takes from the first picture on: weights, caches, slots, and the largest picture's rows on the host.
pub(crate) fn bytes(tower: &Tower, settings: &Settings) -> u64 {
    let (resources, graphs, mut slots) =
        (tower.resources(), graphs(tower, settings), SlotEnvelope::default());
    graphs.iter().flat_map(|graph| &graph.stages).for_each(|stage| slots.cover(stage));
    let held = 2 * tower.geometry().max_patches() * graphs[1].inputs[0].width;
    let caches: u64 = resources.caches().map(|cache| cache.bytes(&capacity(tower, settings))).sum();
    resources.bytes_on(0).iter().sum::<u64>() + caches + slot_bytes(&slots) + 4 * held as u64
}

/// The tower on a backend of its own, so that its caches are in no checkpoint.
pub(crate) struct Vision {
    executor: Executor,
    passes: Vec<Program>,
    job: Option<Job>,
}

/// A picture on its way through the passes.
struct Job {
    of: Arc<Pictured>,
    pass: usize,
    /// Rows of the pass that are computed.
    done: usize,
    input: Vec<f32>,
    output: Vec<f32>,
}

impl Vision {
    async fn load(tower: &Tower, beside: &Executor, settings: &Settings) -> Result<Self> {
        let (backends, graphs) = (vec![beside.another_backend().await?], graphs(tower, settings));
        let mut resources = tower.resources().clone();
        if settings.placement.streams() {
            resources.detach();
        }
        let mut executor = Executor::load(backends, resources, capacity(tower, settings), &|_| {}).await?;
        executor.reserve(&graphs)?;
        let passes = graphs.into_iter().map(|graph| executor.compile(graph)).collect::<Result<_, _>>()?;
        Ok(Self { executor, passes, job: None })
    }

    /// One more chunk of a picture. After the last, it gives the block's embeddings.
    async fn advance(&mut self, tower: &Tower, of: &Arc<Pictured>) -> Result<Option<Vec<Arc<[f32]>>>> {
        let start =
            || Job { of: of.clone(), pass: 0, done: 0, input: of.picture.patches(), output: Vec::new() };
        let mut job = self.job.take().filter(|job| job.of.key == of.key).unwrap_or_else(start);
        let (program, plan) = (&self.passes[job.pass], of.picture.plan());
        let (x, y) = (program.graph().inputs[0], program.graph().results[0].1);
        let count = job.input.len() / x.width;
        let rows = job.done..count.min(job.done + CHUNK);

        let row = |position| Row {
            sequence: 0,
            position,
            token: 0,
            embedding: None,
            class: Class::Prompt,
            visible: count,
            wanted: true,
        };
        let step = Step {
            rows: rows.clone().map(row).collect(),
            sequences: vec![SequenceMap {
                slot: 0,
                pages: (0..count.div_ceil(PAGE_TOKENS) as u32).collect(),
            }],
            picture_width: Some(plan.patches[1]),
        };
        let mut inputs = Results::default();
        inputs.insert(x, job.input[rows.start * x.width..rows.end * x.width].to_vec());
        let results = self.executor.run(program, &step, inputs).await?;
        (0..rows.len()).for_each(|row| job.output.extend_from_slice(results.row(y, row)));

        job.done = rows.end;
        if job.done == count {
            (job.pass, job.done, job.input) = (job.pass + 1, 0, std::mem::take(&mut job.output));
            if job.pass == tower.passes() {
                job.input = tower.merge(plan, &job.input);
            } else if job.pass == self.passes.len() {
                return Ok(Some(tower.block(plan, &job.input)));
            }
        }
        self.job = Some(job);
        Ok(None)
    }
}

impl Running {
    /// The picture without which it cannot go on.
    fn awaited(&self) -> Option<&Arc<Pictured>> {
        let next =
            self.sequence.tokens.get(self.computed).filter(|token| !token.is_ready() && self.fetch.is_none());
        next?.pictured.as_ref()
    }
}

impl Engine {
    /// The embeddings of a picture's block, for holding the tower to a reference.
    pub async fn embed(&mut self, picture: Picture) -> Result<Vec<Arc<[f32]>>> {
        let mut tokens = Token::prompt(&vec![0; picture.plan().tokens()]);
        place(&mut tokens, vec![(0, picture)], self.model.tower())?;
        let of = tokens[0].pictured.as_ref().expect("it has been placed");
        loop {
            if let Some(block) = self.advance_vision(of).await? {
                return Ok(block);
            }
        }
    }

    /// Works on the picture in hand, or else on the oldest sequence's. A failure ends only those that wait for it.
    pub(crate) async fn look(&mut self) {
        let in_hand = self.vision.as_ref().and_then(|vision| Some(vision.job.as_ref()?.of.key));
        let awaited =
            self.running.iter().filter_map(Running::awaited).min_by_key(|of| Some(of.key) != in_hand);
        let Some(of) = awaited.cloned() else { return };
        let waits = |own: &Running| own.awaited().is_some_and(|own| own.key == of.key);
        match self.advance_vision(&of).await {
            Ok(None) => {}
            Ok(Some(block)) => {
                for own in self.running.iter_mut().filter(|own| waits(own)) {
                    let first = own.awaited().map_or(0, |own| own.index);
                    let places = own.sequence.tokens[own.computed..].iter_mut().zip(&block[first..]);
                    places.for_each(|(token, embedding)| token.embedding = Some(embedding.clone()));
                }
            }
            Err(error) => {
                self.vision = None;
                self.fail(
                    Vec::from_iter(self.running.iter().filter(|own| waits(own)).map(|own| own.sequence.id)),
                    error,
                );
            }
        }
    }

    async fn advance_vision(&mut self, of: &Arc<Pictured>) -> Result<Option<Vec<Arc<[f32]>>>> {
        let tower = self.model.tower().expect("a picture has been placed");
        let vision = match &mut self.vision {
            Some(vision) => vision,
            none => none.insert(Vision::load(tower, &self.executor, &self.settings).await?),
        };
        vision.advance(tower, of).await
    }
}
