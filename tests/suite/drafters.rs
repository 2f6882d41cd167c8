//! DSpark and MTP: their maths against mlx-vlm and llama.cpp, and the files that they come in.

use std::path::Path;
use std::sync::mpsc;

use minke_engine::{Draft, DraftRunner, DraftToken, Drafter, ModelDrafter, Report, Request, Reuse, Token};
use minke_formats::gguf::{Value, Writer};
use minke_formats::{Checkpoint, Entry, Tensor};
use minke_graph::{BoxFuture, Phase};
use minke_models::Sampling;

use crate::references::EXACT;
use crate::support::{
    Device, Driver, Need, Outcome, bits, distance, drafting, fixture, greedy, minke, random_tokens,
    read_json, read_safetensors, reference, rewrite_header, scratch, settings, synth,
};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    for (preset, kind) in [("tiny", "dspark"), ("tiny", "mtp"), ("v41-tiny", "dspark")] {
        suite.on_both(&format!("drafters::fixture/{preset}-{kind}"), &[], move |device| {
            let (folder, name) = (scratch(), format!("{preset}-{kind}.expected.safetensors"));
            let model =
                synth(folder.path(), &format!("--preset {preset} --recipe official --drafter {kind}"));
            let expected = read_safetensors(&fixture(&name));
            compare(
                [&model, &model],
                device,
                &integers(&expected, "tokens"),
                &expected,
                (kind == "dspark").then_some(&expected),
            );
        });
    }
    for (model, drafter) in [("safetensors", "safetensors"), ("gguf/model.gguf", "gguf/dspark.gguf")] {
        suite.on_both(&format!("drafters::v41_tiny/{drafter}"), &[Need::Reference], move |device| {
            let path = |name: &str| reference("reference/v41-tiny").join(name);
            let tokens: Vec<u32> =
                serde_json::from_value(read_json(&path("expected/tokens.json"))["tokens"].take()).unwrap();
            let [logits, confidence] = ["dspark", "dspark_confidence.llama_cpp"]
                .map(|name| read_safetensors(&path(&format!("expected/{name}.safetensors"))));
            compare([&path(model), &path(drafter)], device, &tokens, &logits, Some(&confidence));
        });
    }
    tests!(suite.add([]):
        each_makers_file_gives_the_same_guesses,
        so_do_those_of_mlx,
        a_checkpoint_has_the_drafters_state,
        guesses_depend_on_neither_a_batch_nor_earlier_drafts,
        auto_takes_a_drafter_nearby_if_it_fits,
        a_wrong_drafter_is_named,
    );
}

/// Passes on each draft of the model's own drafter, and the ids that it follows.
struct Witness(mpsc::Sender<(Vec<u32>, Vec<DraftToken>)>);

impl Drafter for Witness {
    fn draft<'a>(&'a mut self, drafts: &'a mut [Draft], passes: DraftRunner<'a>) -> BoxFuture<'a, ()> {
        Box::pin(async {
            ModelDrafter.draft(drafts, passes).await?;
            drafts
                .iter()
                .for_each(|draft| self.0.send((draft.ids().to_vec(), draft.tokens().to_vec())).unwrap());
            Ok(())
        })
    }
}

/// The draft after the token at each anchor. With `reuse`, each starts from the checkpoint of the one before.
fn drafts(
    files: [&Path; 2],
    device: &Device,
    ids: &[u32],
    anchors: &[u32],
    reuse: Reuse,
) -> Vec<Vec<DraftToken>> {
    let settings = settings(|s| (s.drafts, s.reuse, s.chunk) = (true, reuse, 40));
    let (mut engine, (sender, seen)) = (drafting(files, device, &settings), mpsc::channel());
    engine.set_drafter(Box::new(Witness(sender)));
    let draft = |&anchor: &u32| {
        let mut request = Request::answer(&ids[..anchor as usize], greedy(8));
        request.tokens.push(Token::new(ids[anchor as usize], Phase::Decode, Report::Nothing));
        let sequence = engine.start(request);
        let mut events = Vec::new();
        let draft = loop {
            assert!(!engine.is_idle());
            events.extend(engine.steps(1));
            if let Ok((_, draft)) = seen.try_recv() {
                break draft;
            }
        };
        assert_eq!(Outcome::of(sequence, &events).cached > 0, reuse != Reuse::Off && anchor > anchors[0]);
        engine.cancel(sequence);
        engine.drain();
        draft
    };
    anchors.iter().map(draft).collect()
}

fn integers(file: &Checkpoint, name: &str) -> Vec<u32> {
    file.tensor(name).unwrap().to_i64().unwrap().into_iter().map(|id| id as u32).collect()
}

fn compare(
    files: [&Path; 2],
    device: &Device,
    ids: &[u32],
    expected: &Checkpoint,
    of_confidence: Option<&Checkpoint>,
) {
    let found = drafts(files, device, ids, &integers(expected, "anchor_positions"), Reuse::All).concat();
    let logits = Vec::from_iter(found.iter().flat_map(|guess| guess.logits.clone()));
    let worst = distance(&logits, &expected.tensor("draft_logits").unwrap().to_f32());
    assert!(worst < EXACT, "{worst}");
    assert_eq!(Vec::from_iter(found.iter().map(|guess| guess.token)), integers(expected, "draft_tokens"));
    if let Some(file) = of_confidence {
        let confidences = Vec::from_iter(found.iter().map(|guess| guess.confidence));
        let worst = distance(&confidences, &file.tensor("confidence").unwrap().to_f32());
        assert!(worst < EXACT, "{worst}");
    }
}

/// Every logit and confidence of a few drafts.
fn fingerprint(files: [&Path; 2], reuse: Reuse) -> Vec<u32> {
    let found = drafts(files, &Device::Cpu, &random_tokens(0, 131), &[20, 21, 130], reuse).concat();
    assert!(found.len() >= 9);
    bits(&Vec::from_iter(found.into_iter().flat_map(|guess| [guess.logits, vec![guess.confidence]])))
}

fn a_checkpoint_has_the_drafters_state() {
    for options in ["--drafter mtp", "--drafter dspark", "--drafter dspark --preset v41-tiny"] {
        let folder = scratch();
        let model = synth(folder.path(), options);
        assert!(fingerprint([&model; 2], Reuse::Strict) == fingerprint([&model; 2], Reuse::Off));
    }
}

/// A drafter whose state went stale would change no answer, only its speed. At this temperature most guesses are right.
fn guesses_depend_on_neither_a_batch_nor_earlier_drafts() {
    for options in ["--drafter mtp", "--drafter dspark", "--drafter dspark --preset v41-tiny"] {
        let folder = scratch();
        let model = synth(folder.path(), options);
        let settings = settings(|s| (s.drafts, s.reuse, s.sequences, s.pool) = (true, Reuse::Off, 3, 1024));
        let (mut engine, (sender, seen)) = (drafting([&model; 2], &Device::Cpu, &settings), mpsc::channel());
        engine.set_drafter(Box::new(Witness(sender)));
        let mut generation = greedy(30);
        generation.sampling = Sampling::at(8.0);
        let prompts = [5, 40, 120].map(|len| random_tokens(len as u64, len));
        let started = prompts.each_ref().map(|ids| engine.start(Request::answer(ids, generation.clone())));
        let events = engine.drain();
        let counts = Vec::from_iter(started.iter().flat_map(|&own| Outcome::of(own, &events).drafts));
        assert!(
            counts.iter().any(|own| own[1] > 1) && counts.iter().any(|own| own[1] < own[0]),
            "{counts:?}"
        );

        for (ids, tokens) in seen.try_iter() {
            let cold = drafts([&model; 2], &Device::Cpu, &ids, &[ids.len() as u32 - 1], Reuse::Off);
            assert!(distance(&cold[0][0].logits, &tokens[0].logits) < EXACT, "{options} after {}", ids.len());
        }
    }
}

/// Writes a model's drafter as a GGUF of its own. Each pair replaces part of a name.
fn extract(model: &Path, out: &Path, keys: Vec<(&str, Value)>, renames: &[(&str, &str)]) {
    let source = Checkpoint::open(model).unwrap();
    let rename = |name: &str| renames.iter().fold(name.to_owned(), |name, (old, new)| name.replace(old, new));
    let mut tensors = Vec::new();
    for name in source.names().filter(|name| name.starts_with("mtp.")) {
        let tensor = source.tensor(name).unwrap();
        let mut entry = Entry { name: rename(name), format: tensor.format(), shape: tensor.shape().to_vec() };
        let mut bytes = tensor.planes()[0].to_vec();
        if entry.name.ends_with("eh_proj.weight") {
            let halves = ["e", "h"].map(|half| source.tensor(&format!("mtp.0.{half}_proj.weight")).unwrap());
            let row =
                |row| halves.map(|half: &Tensor| half.slice_rows(row..row + 1).planes()[0].to_vec()).concat();
            (bytes, entry.shape[1]) = ((0..tensor.rows()).flat_map(row).collect(), 2 * tensor.cols());
        }
        if tensors.iter().all(|(known, _): &(Entry, _)| known.name != entry.name) {
            tensors.push((entry, bytes));
        }
    }
    let (entries, data): (Vec<_>, Vec<_>) = tensors.into_iter().unzip();
    let keys = Vec::from_iter(keys.into_iter().map(|(key, value)| (key.to_owned(), value)));
    let mut writer = Writer::new(std::fs::File::create(out).unwrap(), &keys, &entries).unwrap();
    data.iter().for_each(|bytes| writer.write(bytes).unwrap());
    writer.finish().unwrap();
}

fn architecture(name: &str) -> (&'static str, Value) {
    ("general.architecture", Value::String(name.to_owned()))
}

fn ds4_dspark(block: u32, layers: &[u32]) -> Vec<(&'static str, Value)> {
    let counts = [("dspark.block_size", block), ("dspark.markov_rank", 256), ("dspark.noise_token_id", 383)];
    let others =
        [architecture("deepseek4-dspark"), ("dspark.target_layer_ids", Value::U32s(layers.to_vec()))];
    counts.map(|(key, count)| (key, Value::U32(count))).into_iter().chain(others).collect()
}

/// The names and keys are those in ds4's and llama.cpp's converters.
fn each_makers_file_gives_the_same_guesses() {
    let dflash = vec![
        architecture("dflash"),
        ("dflash.block_size", Value::U32(5)),
        ("dflash.target_layers", Value::U32s(vec![2, 3, 4])),
        ("tokenizer.ggml.mask_token_id", Value::U32(383)),
    ];
    let as_dflash = [
        ("mtp.0.main_proj", "fc"),
        ("mtp.0.main_norm", "enc.output_norm"),
        ("mtp.2.markov_head.", ""),
        ("mtp.2.confidence_head.proj", "conf_proj"),
        ("mtp.2.norm", "output_norm"),
        ("mtp.2.hc_head", "output_hc"),
        ("mtp.", "blk."),
    ];
    let as_nextn = [
        ("0.e_proj", "0.nextn.eh_proj"),
        ("0.h_proj", "0.nextn.eh_proj"),
        ("0.enorm", "0.nextn.enorm"),
        ("0.hnorm", "0.nextn.hnorm"),
        ("0.norm", "0.nextn.shared_head_norm"),
        ("mtp.0.hc_head", "output_hc"),
        ("mtp.0.", "blk.4."),
    ];
    for (kind, keys, renames) in [
        ("dspark", ds4_dspark(5, &[1, 2, 3]), &[][..]),
        ("dspark", dflash, &as_dflash),
        ("mtp", vec![architecture("deepseek4_mtp_support")], &[]),
        ("mtp", vec![architecture("deepseek4")], &as_nextn),
    ] {
        let folder = scratch();
        let (model, apart) =
            (synth(folder.path(), &format!("--drafter {kind}")), folder.path().join("apart.gguf"));
        extract(&model, &apart, keys, renames);
        assert!(fingerprint([&model, &apart], Reuse::All) == fingerprint([&model; 2], Reuse::All));
        minke("run hi").model(&apart).fails("only a drafter", "with --draft");
    }
}

/// oMLX puts the layer itself under `block`.
fn so_do_those_of_mlx() {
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

fn auto_takes_a_drafter_nearby_if_it_fits() {
    let [folder, other] = [scratch(), scratch()];
    synth(folder.path(), "");
    let drafter = folder.path().join("Tiny-DSpark-support.gguf");
    extract(&synth(other.path(), "--drafter dspark"), &drafter, ds4_dspark(5, &[1, 2, 3]), &[]);
    let inspect =
        |options: &str| minke(&format!("inspect --backend cpu -c 4096 {options}")).model(folder.path());
    let [auto, lookup, off] = ["", "--draft lookup", "--draft off"].map(|options| inspect(options).json());
    assert!(auto["drafts"].as_str().unwrap().contains("Tiny-DSpark-support.gguf"), "{auto}");
    assert_eq!((lookup["drafts"].as_str(), off["drafts"].as_str()), (Some("by lookup"), None));

    let tight = format!("--cache-ram 0 --memory {}", auto["plan"]["total_bytes"]);
    let report = inspect(&tight).json();
    assert!(
        report["drafts"].as_str().unwrap().starts_with("by lookup, since there is no room for the DSpark")
    );
    assert_eq!(report["plan"]["fits"], true);
    let named = inspect(&tight).arg("--draft").arg(folder.path()).json();
    assert!(named["plan"]["refusal"].as_str().unwrap().ends_with("or pass --draft lookup"), "{named}");

    let run = |draft: &str| {
        minke(&format!("run hi --backend cpu -n 30 --seed 1 --reasoning off --draft {draft}"))
            .model(folder.path())
            .both()
    };
    let [(drafted, log), (plain, _)] = ["auto", "off"].map(run);
    assert!(drafted == plain && log.contains("drafts: by the DSpark in"), "{log}");
}

fn a_wrong_drafter_is_named() {
    let [folder, other, third] = [scratch(), scratch(), scratch()];
    let (model, apart) = (synth(folder.path(), "--drafter dspark"), other.path().join("apart.gguf"));
    let run = |model: &Path, drafter: &Path| minke("run hi --backend cpu --draft").arg(drafter).model(model);
    run(&model, Path::new("of")).fails("--draft of is no file", "auto, lookup, off");
    run(&model, &fixture("v4")).fails("has no drafter", "published with the model");
    run(&fixture("llama"), &model).fails("only DeepSeek-V4 and V4.1", "--draft lookup");
    run(&synth(other.path(), "--vocab 400"), &model)
        .fails("does not suit the model", "published with the model");
    for (keys, cause) in
        [(ds4_dspark(8, &[1, 2, 3]), "from 1 to 7"), (ds4_dspark(5, &[40, 41, 42]), "layers, up to 3")]
    {
        extract(&model, &apart, keys, &[]);
        assert!(run(&model, &apart).error().contains(cause));
    }

    // The model itself is sound, so it still answers.
    let damaged = synth(third.path(), "--drafter mtp --recipe official");
    rewrite_header(&damaged.join("model.safetensors"), 0, |header| {
        let tensor = header.remove("mtp.0.hnorm.weight").unwrap();
        header.insert("stray".to_owned(), tensor);
    });
    let (_, log) = minke("run hi --backend cpu -n 1").model(&damaged).both();
    assert!(
        log.contains("by lookup, since the model's drafter cannot be used") && log.contains("hnorm"),
        "{log}"
    );
}
