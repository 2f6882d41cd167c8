//! The memory plan, and weights that the GPU imports from the mapped file without a copy.

use minke_testing::{Minke, scratch, synth};

use crate::common::json::number;
use crate::common::minke;

#[test]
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
    // Two layers cache 640 F16 values for every 4 tokens, and one layer 512 for every 128: 648 bytes a token.
    let spare = 200_000_000
        - number(&tight, "headroom_bytes")
        - number(&tight, "total_bytes")
        - number(&tight, "checkpoint_bytes");
    assert!(number(&tight, "headroom_bytes") == 10_000_000 && spare < 256 * 648, "{tight}");
    assert_eq!(plan(&format!("--memory 200MB -c {}", 2 * context))["fits"], false);
}

#[test]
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

#[test]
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
