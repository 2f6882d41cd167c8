//! `minke eval`: perplexity, and KL divergence against saved logits.

use std::fs;

use minke_testing::{Minke, Recorded, fixture, scratch};

use crate::common::minke;

const TEXT: &str =
    "The minke is the smallest of the great whales.\nIt feeds on krill and herring, and then it dives.\n";

fn eval(options: &str) -> Minke {
    minke(&format!("eval --backend cpu --precision exact {options}"))
}

#[test]
fn perplexity_is_that_of_transformers() {
    let recorded = Recorded::from_fixture(fixture("v4"), "v4");
    let folder = scratch();
    let surprises = recorded.logits.iter().zip(&recorded.tokens[1..]).map(|((_, row), &next)| {
        row.iter().map(|&logit| f64::from(logit - row[next as usize]).exp()).sum::<f64>().ln()
    });
    let expected = (surprises.sum::<f64>() / 299.0).exp();
    let tokens = folder.path().join("tokens.json");
    // The second evaluation window repeats the first, so its perplexity is the same only if it starts with an empty
    // context.
    fs::write(&tokens, serde_json::to_string(&recorded.tokens.repeat(2)).unwrap()).unwrap();
    let report = eval("-c 300 --prefill 280 --tokens").arg(&tokens).model(&fixture("v4")).json();
    assert!(
        report["predicted_tokens"] == 598
            && (report["perplexity"].as_f64().unwrap() / expected - 1.0).abs() < 1e-4,
        "{report}"
    );
}

#[test]
fn saved_logits_measure_a_quant() {
    let folder = scratch();
    let [text, saved, quant] = ["text.txt", "saved.npy", "quant.gguf"].map(|name| folder.path().join(name));
    fs::write(&text, TEXT).unwrap();
    let first = eval("-c 32 --save").arg(&saved).arg(&text).model(&fixture("v4")).json();
    fs::write(&text, format!("\u{feff}{}", TEXT.replace('\n', "\r\n"))).unwrap();
    let against =
        |model: &std::path::Path| eval("-c 32 --against").arg(&saved).arg(&text).model(model).json();
    let same = against(&fixture("v4"));
    assert!(
        same["kl_max"] == 0.0
            && same["top1_agreement"] == 1.0
            && same["saved_perplexity"] == first["perplexity"],
        "{same}"
    );

    let [eight, four] = ["q8_0", "q4_0"].map(|kind| {
        minke(&format!("convert --type {kind} --out")).arg(&quant).model(&fixture("v4")).stdout();
        against(&quant)["kl_divergence"].as_f64().unwrap()
    });
    assert!(0.0 < eight && 4.0 * eight < four, "{eight}, {four}");
}

#[test]
fn logits_of_something_else_are_refused() {
    let folder = scratch();
    let [text, saved] = ["text.txt", "saved.npy"].map(|name| folder.path().join(name));
    let with = |contents: &str, options: &str, model: &str| {
        fs::write(&text, contents).unwrap();
        eval(options).arg(&saved).arg(&text).model(&fixture(model))
    };
    with(TEXT, "-c 16 --save", "v4").stdout();
    with(TEXT, "-c 16 -n 20 --against", "v4").stdout();
    with(TEXT, "--against", "v4").fails("in windows of 16", "-c 16");
    with(&TEXT[4..], "-c 16 --against", "v4").fails("the logits of other tokens", "the same text");
    with(&TEXT.repeat(2), "-c 16 --against", "v4").fails("rows, but the text has", "the same text");
    with(TEXT, "-c 16 --against", "llama").fails("301 logits in a row", "one vocabulary");
    with("a", "--against", "v4").fails("nothing is predicted", "more text");
    fs::write(&saved, &fs::read(&saved).unwrap()[..1000]).unwrap();
    with(TEXT, "-c 16 --against", "v4").fails("is truncated", "--save");
    fs::write(&saved, "text").unwrap();
    with(TEXT, "--against", "v4").fails("not a NumPy matrix", "--save");
}
