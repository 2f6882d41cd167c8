//! Embeddings in the engine: what is pooled, and that nothing else in the engine changes a bit of it.

use std::path::Path;

use minke_engine::{CacheSalt, Engine, Finish, Request, SequenceId, Settings};
use minke_formats::{Checkpoint, Tensor};
use minke_graph::Placement;
use minke_models::{Model, Pooling};
use minke_testing::placement::SyntheticModel;
use minke_testing::{
    Device, Driver, EXACT, Outcome, bits, distance, engine, fixture, greedy, random_tokens, scoring, settings,
};

const POOLINGS: [Pooling; 3] = [Pooling::Last, Pooling::Mean, Pooling::Cls];

fn load(model: &Path, adjust: impl FnOnce(&mut Settings)) -> Engine {
    engine(model, [Device::Cpu.open()], &settings(adjust))
}

fn submit(engine: &mut Engine, ids: &[u32], pooling: Pooling) -> SequenceId {
    engine.submit_embedding(ids, pooling, CacheSalt::default()).unwrap()
}

/// The embedding by each of `POOLINGS`, all submitted at once.
fn embed(engine: &mut Engine, ids: &[u32]) -> [Vec<f32>; 3] {
    let sequences = POOLINGS.map(|pooling| submit(engine, ids, pooling));
    let events = engine.drain();
    sequences.map(|sequence| {
        let outcome = Outcome::of(sequence, &events);
        assert_eq!((outcome.end, outcome.cached), (Some(Ok(Finish::Stop)), 0));
        outcome.embedding
    })
}

/// The LM head is linear, so it turns a mean of hidden states into the mean of their logits.
#[test]
fn the_lm_head_turns_an_embedding_into_the_pooled_logits() {
    let v41 = SyntheticModel::new("--preset v41-tiny");
    let models = [
        (fixture("llama"), "lm_head.weight"),
        (fixture("v4"), "head.weight"),
        (v41.path.clone(), "output.weight"),
    ];
    for (model, head) in models {
        let head = Checkpoint::open(&model).unwrap().tensor(head).unwrap().to_f32();
        let ids = random_tokens(0, 120);
        let mut engine = load(&model, |s| s.chunk = 16);
        let logits = engine.serve(scoring(&ids, ids.len(), 0)).logits;
        let mean_of = |token| logits.iter().map(|row| row[token]).sum::<f32>() / ids.len() as f32;
        let mean = Vec::from_iter((0..logits[0].len()).map(mean_of));
        for (embedding, expected) in embed(&mut engine, &ids).iter().zip([&logits[119], &mean, &logits[0]]) {
            let dot =
                |row: &[f32]| row.iter().zip(embedding).map(|(weight, value)| weight * value).sum::<f32>();
            let found = Vec::from_iter(head.chunks(embedding.len()).map(dot));
            assert!(distance(&found, expected) < EXACT, "{}", model.display());
        }
    }
}

#[test]
fn neither_chunks_nor_other_sequences_nor_cached_prefixes_change_a_bit() {
    let v41 = SyntheticModel::new("--preset v41-tiny");
    for model in [fixture("llama"), v41.path.clone()] {
        let prompt = random_tokens(1, 100);
        let answer = load(&model, |_| {}).continuation(&prompt, 30).tokens;
        let ids = [&prompt[..], &answer, &random_tokens(2, 20)].concat();
        let alone = embed(&mut load(&model, |_| {}), &ids);

        let mut busy = load(&model, |s| {
            s.chunk = 13;
            s.sequences = 4;
            s.drafts = true;
        });
        // The prefix cache now has the text's start, some of it from the decode kernels.
        busy.continuation(&prompt, 30);
        let talker = busy.start(Request::answer(&prompt, greedy(30)));
        let sequences = POOLINGS.map(|pooling| submit(&mut busy, &ids, pooling));
        let events = busy.drain();
        assert_eq!(bits(&sequences.map(|sequence| Outcome::of(sequence, &events).embedding)), bits(&alone));
        assert_eq!(Outcome::of(talker, &events).tokens, answer);
    }
}

/// The pool has three pages. An answer grows into its second while the text, which needs two, is half done. The longer answer
/// takes the third too, which evicts the text's snapshot.
#[test]
fn a_preempted_text_counts_each_token_once() {
    let model = SyntheticModel::new("--preset v41-tiny");
    let ids = random_tokens(3, 400);
    let alone = embed(&mut load(&model.path, |_| {}), &ids);
    for answer_tokens in [20, 270] {
        let mut engine = load(&model.path, |s| {
            s.context = Some(3 * 256);
            s.sequences = 2;
            s.chunk = 32;
        });
        let talker = engine.start(Request::answer(&random_tokens(4, 245), greedy(answer_tokens)));
        while Outcome::of(talker, &engine.steps(1)).tokens.is_empty() {}
        let text = submit(&mut engine, &ids, Pooling::Mean);
        assert_eq!(Outcome::of(text, &engine.drain()).embedding, alone[1]);
        assert_eq!((engine.stats().preemptions, engine.stats().evictions > 0), (1, answer_tokens == 270));
    }
}

#[test]
fn a_hidden_state_that_is_not_finite_fails_only_its_text() {
    let mut checkpoint = Checkpoint::open(&fixture("llama")).unwrap();
    let table = checkpoint.tensor("model.embed_tokens.weight").unwrap();
    let mut values = table.to_f32();
    values[5 * table.cols()] = f32::NAN;
    checkpoint.add_tensor(Tensor::from_f32(table.name(), table.shape(), &values));
    let (model, resources) = Model::load(&checkpoint).unwrap();
    let settings = settings(|s| {
        s.context = Some(512);
        s.sequences = 2;
    });
    let mut engine =
        pollster::block_on(Engine::new(model, resources, vec![Device::Cpu.open()], &settings, &|_| {}))
            .unwrap();
    let sequences = [[4, 5, 6], [4, 7, 6]].map(|ids| submit(&mut engine, &ids, Pooling::Last));
    let events = engine.drain();
    let [damaged, intact] = sequences.map(|sequence| Outcome::of(sequence, &events));
    assert!(damaged.embedding.is_empty() && damaged.end.unwrap().unwrap_err().contains("not finite"));
    assert_eq!(intact.embedding.len(), 72);
}

#[test]
fn a_split_model_gives_the_same_bits() {
    let model = SyntheticModel::new("--preset v41-tiny");
    let ids = random_tokens(5, 90);
    let whole = embed(&mut model.engine(vec![Device::Cpu.open()], Placement::default(), |_| {}), &ids);
    let backends = vec![Device::Cpu.open(), model.remote(Device::Cpu.open())];
    let mut split = model.engine(backends, Placement::cut_at(&[2]), |s| {
        s.chunk = 16;
        s.sequences = 3;
    });
    assert_eq!(bits(&embed(&mut split, &ids)), bits(&whole));
}

#[test]
fn a_text_takes_one_step_without_the_lm_head_and_is_not_cached() {
    let ids = random_tokens(6, 200);
    let mut engine = load(&fixture("llama"), |s| s.prefill_logits = 0);
    let text = submit(&mut engine, &ids, Pooling::Mean);
    assert_eq!(Outcome::of(text, &engine.steps(1)).end, Some(Ok(Finish::Stop)));
    assert_eq!(engine.continuation(&[&ids[..], &[7]].concat(), 1).cached, 0);

    let mut bytes_read = |work: &dyn Fn(&mut Engine) -> SequenceId| {
        let before = engine.counters();
        work(&mut engine);
        engine.drain();
        engine.counters().since(before).dense_bytes
    };
    let embedding = bytes_read(&|engine| submit(engine, &[1, 2, 3], Pooling::Last));
    let answering = bytes_read(&|engine| engine.start(Request::answer(&[1, 2, 3], greedy(1))));
    let head = Checkpoint::open(&fixture("llama")).unwrap().tensor("lm_head.weight").unwrap().size();
    assert_eq!(answering - embedding, head);
}
