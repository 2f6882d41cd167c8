//! The memory plan, and weights that are used where they lie.

use minke_gpu::{Kernels, Stress};
use serde_json::Value;

use crate::support::{
    Device, Driver, Minke, Need, bits, engine, minke, random_tokens, rewrite_header, scratch, settings, synth,
};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]): the_context_takes_what_is_left, a_refusal_names_a_setting_that_fits, inspect_prints_the_plan_and_the_graph);
    tests!(suite.add([Need::Adapter]): the_plan_is_what_gets_allocated);
    tests!(suite.add([Need::Import]): importing_changes_no_bit, a_faulty_import_falls_back_to_copying);
}

const WGPU: Device = Device::Wgpu(Kernels::Auto);

fn number(json: &Value, key: &str) -> u64 {
    json[key].as_u64().unwrap()
}

fn the_context_takes_what_is_left() {
    let folder = scratch();
    let model = synth(folder.path(), "");
    let plan = |options: &str| {
        minke(&format!("inspect --backend cpu {options}")).model(&model).json()["plan"].clone()
    };
    assert_eq!(plan("--memory 2GB")["context"], 1 << 20);

    let tight = plan("--memory 200MB");
    let context = number(&tight, "context");
    assert!(tight["fits"] == true && (1 << 17..1 << 20).contains(&context), "{tight}");
    // Two layers keep 640 halves for every 4 tokens, and one 512 for every 128.
    let spare = 200_000_000
        - number(&tight, "headroom_bytes")
        - number(&tight, "total_bytes")
        - number(&tight, "checkpoint_bytes");
    assert!(number(&tight, "headroom_bytes") == 10_000_000 && spare < 256 * 648, "{tight}");
    assert_eq!(plan(&format!("--memory 200MB -c {}", 2 * context))["fits"], false);
}

fn a_refusal_names_a_setting_that_fits() {
    let folder = scratch();
    let model = synth(folder.path(), "");
    let chat = |options: &str| -> Minke { minke(&format!("chat --backend cpu {options}")).model(&model) };
    let advice = |options: &str, start: &str| {
        chat(options).fails("but the budget is", start);
        let error = chat(options).error();
        error[error.rfind(start).unwrap() + start.len()..].split(',').next().unwrap().to_owned()
    };
    chat(&format!("--memory 200MB {}", advice("--memory 200MB -c 0", "pass "))).stdout();
    let smaller = advice("--memory 30MB", "pass ");
    assert!(smaller.contains("--chunk"), "{smaller}");
    chat(&format!("--memory 30MB {smaller}")).stdout();
    chat(&format!("--memory {}", advice("--memory 1MiB", "raise --memory to "))).stdout();
}

fn inspect_prints_the_plan_and_the_graph() {
    let folder = scratch();
    let inspect =
        |options: &str| minke(&format!("inspect --backend cpu {options}")).arg(synth(folder.path(), ""));
    let text = inspect("--memory 1MB --revision april").stdout();
    for line in ["revision  april, by --revision", "IQ2_XXS 61%, Q2_K 39%", "It does not fit: raise --memory"]
    {
        assert!(text.contains(line), "{text}");
    }
    let report = inspect("--bandwidth 100").json();
    let read = report["speed_ceiling"][0]["decode_tok_s"].as_f64().unwrap()
        * number(&report, "bytes_per_token") as f64;
    assert!((read / 100e9 - 1.0).abs() < 1e-9);
    assert!(inspect("--graph").stdout().contains("\n  submit embed to head: "));
}

/// Whole chunks, at the plan's greatest depth.
fn the_plan_is_what_gets_allocated() {
    let folder = scratch();
    let model = synth(folder.path(), "--experts 64");
    for options in ["", "--copy-weights"] {
        let report = minke(&format!("bench -d 600 -p 256 --chunk 256 -n 1 -r 1 --backend wgpu {options}"))
            .model(&model)
            .json();
        let used = number(&report, "allocated_bytes") + number(&report, "imported_bytes");
        assert!((0.95..1.05).contains(&(used as f64 / number(&report, "planned_bytes") as f64)), "{report}");
        assert!(options.is_empty() || report["imported_bytes"] == 0);
    }
}

/// The logits, and the share of the weights that was imported.
fn run(model: &std::path::Path, stress: Stress) -> (Vec<u32>, f64) {
    let mut engine = engine(model, [WGPU.open_under(stress)], &settings(|_| {}));
    let weights = number(&minke("inspect --backend cpu").model(model).json(), "weight_bytes");
    (bits(&engine.logits(&random_tokens(0, 7), 5)), engine.counters().imported_bytes as f64 / weights as f64)
}

fn importing_changes_no_bit() {
    // Of a file at odd offsets, only the experts are imported.
    for (recipe, skew, share) in
        [("q2", None, 0.95..1.1), ("official", Some(8), 0.4..1.1), ("mlx-2bit-dq", Some(3), 0.4..1.1)]
    {
        let folder = scratch();
        let model = synth(folder.path(), &format!("--recipe {recipe}"));
        skew.inspect(|&skew| rewrite_header(&model.join("model.safetensors"), skew, |_| {}));
        let (copied, whole) =
            (run(&model, Stress { shuffle: Some(1), ..Stress::default() }), run(&model, Stress::default()));
        assert!(copied.1 == 0.0 && share.contains(&whole.1), "{recipe}: {}", whole.1);
        assert!(whole.0 == copied.0, "{recipe}");
        // More windows are other kernels to compile, so only the oddest file gets them.
        if skew == Some(3) {
            assert!(run(&model, Stress { window_bytes: Some(256 << 10), ..Stress::default() }).0 == copied.0);
        }
    }
}

fn a_faulty_import_falls_back_to_copying() {
    let folder = scratch();
    let model = synth(folder.path(), "");
    assert!(
        run(&model, Stress { blank_imports: true, ..Stress::default() })
            == (run(&model, Stress::default()).0, 0.0)
    );
}
