//! What only V4.1 has: tables on disk, and shallow steps.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use minke_engine::{Request, Reuse};
use minke_formats::gguf::Writer;
use minke_formats::{Checkpoint, Entry, Format, Rng};

use crate::references::Recorded;
use crate::support::{
    Device, Driver, Need, Outcome, bits, engine, greedy, minke, random_tokens, scoring, scratch, settings,
    synth,
};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): shallow_steps_change_no_bit);
    tests!(suite.add([]):
        only_the_reach_of_logits_and_checkpoints_takes_every_layer,
        a_cancelled_prompt_leaves_no_stale_state,
        tiles_of_scores_change_no_bit,
    );
    // Windows fills holes, and lets no mapped file shrink.
    if cfg!(unix) {
        tests!(suite.add([]): tables_are_read_past_2_to_the_36_in_every_layout, a_table_that_shrinks_fails_only_the_request);
    }
    tests!(suite.add([Need::Reference]): what_convert_writes_gives_the_same_logits, a_last_part_may_have_any_name);
}

/// Two layers follow the last source, each with a window of 24.
const REACH: usize = 2 * 23 + 1;

fn tiny(folder: &Path) -> std::path::PathBuf {
    synth(folder, "--preset v41-tiny")
}

fn shallow_steps_change_no_bit(device: &Device) {
    let (folder, ids) = (scratch(), random_tokens(1, 150));
    let settings = settings(|s| (s.reuse, s.chunk) = (Reuse::Off, 20));
    let mut engine = engine(&tiny(folder.path()), [device.open()], &settings);
    // It leaves NaN in every ring, where the first rows after shallow steps look.
    let mut poisoned = scoring(&ids[..100], 100, 0);
    poisoned.tokens.iter_mut().for_each(|token| token.embedding = Some([f32::NAN; 256].into()));
    assert!(Outcome::of(engine.start(poisoned), &engine.drain()).end.unwrap().is_err());
    let skipping = engine.serve(scoring(&ids, 140, 139)).logits;
    assert_eq!(bits(&skipping), bits(&engine.serve(scoring(&ids, 140, 0)).logits[139..]));
}

/// With one row in a step, the weights that a step reads tell its kind.
fn only_the_reach_of_logits_and_checkpoints_takes_every_layer() {
    let (folder, ids) = (scratch(), random_tokens(2, 300));
    let settings = settings(|s| (s.chunk, s.snapshot_interval) = (1, 200));
    let mut engine = engine(&tiny(folder.path()), [Device::Cpu.open()], &settings);
    engine.start(Request { boundaries: vec![90], ..Request::answer(&ids, greedy(1)) });
    let bytes = Vec::from_iter(ids.iter().map(|_| {
        let before = engine.counters().dense_bytes;
        engine.steps(1);
        engine.counters().dense_bytes - before
    }));
    let deep = (0..ids.len()).filter(|&position| 10 * bytes[position] > 12 * bytes[0]);
    // A message boundary, an interval, and the checkpoint before the last token with that token's logits.
    let expected = (90 - REACH..90).chain(200 - REACH..200).chain(299 - REACH..300);
    assert_eq!(Vec::from_iter(deep), Vec::from_iter(expected));
}

fn a_cancelled_prompt_leaves_no_stale_state() {
    let (folder, ids) = (scratch(), random_tokens(3, 400));
    let settings = settings(|s| (s.chunk, s.snapshot_interval) = (50, 200));
    let open = || engine(&tiny(folder.path()), [Device::Cpu.open()], &settings);
    let (cold, mut engine) = (open().serve(scoring(&ids, 400, 399)).logits, open());
    let first = engine.start(scoring(&ids, 400, 399));
    engine.steps(7);
    engine.cancel(first);
    engine.drain();
    let again = engine.serve(scoring(&ids, 400, 399));
    assert_eq!((again.cached, bits(&again.logits)), (200, bits(&cold)));
}

fn tiles_of_scores_change_no_bit() {
    let (folder, ids) = (scratch(), random_tokens(4, 200));
    let logits = |score_budget| {
        let settings = settings(|s| (s.chunk, s.score_budget) = (16, score_budget));
        bits(&engine(&tiny(folder.path()), [Device::Cpu.open()], &settings).logits(&ids, 190))
    };
    assert_eq!(logits(16 * 23), logits(1 << 20));
}

/// Writes sparse GGUFs whose last row is the only one with values.
fn tables_are_read_past_2_to_the_36_in_every_layout() {
    const ROWS: usize = 384_006_168;
    let row = Rng::new(5).tensor("row", Format::MXFP8, &[1, 256], 1.0);
    let [values, scales] = row.planes() else { unreachable!() };
    let blocks = Vec::from_iter(
        scales.chunks(1).zip(values.chunks(32)).flat_map(|(scale, own)| [scale, own].concat()),
    );
    let unscaled =
        minke_formats::Tensor::new("row", Format::MXFP8, &[1, 256], [values.clone(), vec![127; 8].into()]);
    for (id, cols, bytes, expected) in [
        (43u32, 256, values.to_vec(), unscaled.unwrap().to_f32()),
        (43, 256, blocks, row.to_f32()),
        (24, 264, [&values[..], scales].concat(), row.to_f32()),
    ] {
        let mut header = Vec::new();
        let entry = Entry { name: "table".to_owned(), format: Format::BF16, shape: vec![ROWS, cols] };
        Writer::new(&mut header, &[], &[entry]).unwrap();
        // The type follows the counts, the name and the shape.
        header[24 + 13 + 20..][..4].copy_from_slice(&id.to_le_bytes());
        let folder = scratch();
        let mut file = File::create(folder.path().join("table.gguf")).unwrap();
        file.write_all(&header).unwrap();
        assert!(file.seek(SeekFrom::Current(((ROWS - 1) * bytes.len()) as i64)).unwrap() > 1 << 36);
        file.write_all(&bytes).unwrap();
        let table = Checkpoint::open(folder.path()).unwrap().table("table", 256).unwrap();
        assert_eq!(table.read(ROWS - 2..ROWS).unwrap().to_f32(), [vec![0.0; 256], expected].concat());
    }
}

fn a_table_that_shrinks_fails_only_the_request() {
    let folder = scratch();
    let model = tiny(folder.path());
    let (bytes, table) = (std::fs::read(&model).unwrap(), "per_layer_token_embd.weight");
    let kept = bytes.len() - Checkpoint::open(&model).unwrap().tensor(table).unwrap().size() as usize;
    let mut engine = engine(&model, [Device::Cpu.open()], &settings(|_| {}));
    let mut file = File::options().append(true).open(&model).unwrap();
    file.set_len(kept as u64).unwrap();
    let failed = Outcome::of(engine.start(Request::answer(&[9, 8], greedy(1))), &engine.drain());
    assert!(failed.end.unwrap().unwrap_err().contains("any more: it has shrunk"));

    file.write_all(&bytes[kept..]).unwrap();
    assert_eq!((engine.continuation(&[9, 8], 1).tokens.len(), engine.stats().device_restarts), (1, 0));
}

fn what_convert_writes_gives_the_same_logits() {
    let (folder, mut recorded) = (scratch(), Recorded::v41_tiny("safetensors"));
    let out = folder.path().join("converted.gguf");
    minke("convert --type bf16 --out").arg(&out).model(&recorded.model).stdout();
    recorded.model = out;
    recorded.assert_exact(&recorded.compute("--backend cpu --precision exact"));
}

fn a_last_part_may_have_any_name() {
    let (folder, mut recorded) = (scratch(), Recorded::v41_tiny("gguf-split-mxfp8"));
    for part in 1..=3 {
        let name = format!("model-0000{part}-of-00003.gguf");
        let copy = folder.path().join(if part == 3 { "engram.gguf" } else { &name });
        std::fs::copy(recorded.model.join(&name), copy).unwrap();
    }
    recorded.model = folder.path().to_owned();
    recorded.assert_exact(&recorded.compute("--backend cpu --precision exact"));
}
