//! DSpark and MTP: their maths against mlx-vlm and llama.cpp, and the files that they come in.

use std::sync::mpsc;

use minke_engine::{Request, Reuse};
use minke_models::Sampling;
use minke_testing::drafters::{DraftRecorder, drafts, fingerprint};
use minke_testing::{
    Device, Driver, EXACT, Outcome, distance, engine_with_drafter, greedy, random_tokens, rewrite_header,
    scratch, settings, synth,
};

#[test]
fn a_snapshot_has_the_drafters_state() {
    for options in ["--drafter mtp", "--drafter dspark", "--drafter dspark --preset v41-tiny"] {
        let folder = scratch();
        let model = synth(folder.path(), options);
        assert!(fingerprint([&model; 2], Reuse::Strict) == fingerprint([&model; 2], Reuse::Off));
    }
}

/// Stale state in a drafter would change no answer, only its speed. At this temperature most draft tokens are accepted.
#[test]
fn draft_tokens_depend_on_neither_the_batch_nor_earlier_drafts() {
    for options in ["--drafter mtp", "--drafter dspark", "--drafter dspark --preset v41-tiny"] {
        let folder = scratch();
        let model = synth(folder.path(), options);
        let settings = settings(|s| {
            s.drafts = true;
            s.reuse = Reuse::Off;
            s.sequences = 3;
            s.pool = 1024;
        });
        let mut engine = engine_with_drafter([&model; 2], &Device::Cpu, &settings);
        let (sender, seen) = mpsc::channel();
        engine.set_drafter(Box::new(DraftRecorder(sender)));
        let mut generation = greedy(30);
        generation.sampling = Sampling::at(8.0);
        let prompts = [5, 40, 120].map(|len| random_tokens(len as u64, len));
        let started = prompts.each_ref().map(|ids| engine.start(Request::answer(ids, generation.clone())));
        let events = engine.drain();
        let counts =
            Vec::from_iter(started.iter().flat_map(|&sequence| Outcome::of(sequence, &events).drafts));
        assert!(
            counts.iter().any(|&[_, accepted]| accepted > 1)
                && counts.iter().any(|&[verified, accepted]| accepted < verified),
            "{counts:?}"
        );

        let recorded = Vec::from_iter(seen.try_iter());
        assert!(!recorded.is_empty());
        for (ids, tokens) in recorded {
            let cold = drafts([&model; 2], &Device::Cpu, &ids, &[ids.len() as u32 - 1], Reuse::Off);
            assert!(distance(&cold[0][0].logits, &tokens[0].logits) < EXACT, "{options} after {}", ids.len());
        }
    }
}

/// oMLX puts the layer itself under `block`.
#[test]
fn mlx_tensor_names_give_the_same_draft_tokens() {
    let folder = scratch();
    let model = synth(folder.path(), "--drafter mtp --recipe mlx-4bit");
    let expected = fingerprint([&model; 2], Reuse::All);
    rewrite_header(&model.join("model.safetensors"), 0, |header| {
        let wrap = |name: String| {
            name.replace("model.mtp.0.attn", "mtp.0.block.attn").replace("model.mtp.0.ffn", "mtp.0.block.ffn")
        };
        *header = std::mem::take(header).into_iter().map(|(name, tensor)| (wrap(name), tensor)).collect();
        assert!(header.contains_key("mtp.0.block.ffn.switch_mlp.up_proj.scales"));
    });
    assert!(fingerprint([&model; 2], Reuse::All) == expected);
}
