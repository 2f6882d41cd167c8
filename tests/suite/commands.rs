//! The subcommands, used as they should be.

use minke_testing::{Device, fixture};

use crate::common::minke;
use crate::support::{Need, SMOLLM2};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): a_full_context_ends_the_answer_cleanly, bench_reports_json);
    tests!(suite.add([Need::SmolLm2]): chat_remembers_and_keeps_its_cache);
}

fn a_full_context_ends_the_answer_cleanly(device: &Device) {
    for (context, answer) in [(12, 10), (2, 0)] {
        let (_, log) = minke(&format!("run --raw ?! --ignore-eos -c {context} {}", device.flags()))
            .model(&fixture("v4"))
            .both();
        assert!(
            log.contains(&format!("answer: {answer} tokens")) && log.contains("the context is full"),
            "{log}"
        );
    }
}

fn bench_reports_json(device: &Device) {
    let output = minke(&format!("bench -p 8 -n 4 -d 5,300 --parallel 4 -r 2 --json {}", device.flags()))
        .model(&fixture("v4"))
        .stdout();
    let report: serde_json::Value = serde_json::from_str(&output).unwrap();
    assert!(report["layers"] == 4 && report["depths"][1]["depth"] == 300);
    for key in ["prefill_tok_s", "decode_tok_s", "dispatches_per_token", "parallel_ratio"] {
        assert!(report[key].as_f64().unwrap() > 0.0, "{key}");
    }
}

fn chat_remembers_and_keeps_its_cache() {
    let (answers, log) = minke(&format!("chat -m {SMOLLM2} --offline --backend cpu -n 24"))
        .stdin("My name is Ishmael.\r\nWhat is my name?\n/clear\nHi\n")
        .both();
    assert!(answers.lines().nth(1).unwrap().contains("Ishmael"), "{answers}");
    // Each summary starts "[prompt: N tokens (M cached)".
    let number = |line: &str, word: usize| {
        line.split(' ').nth(word).unwrap().trim_start_matches('(').parse().unwrap_or(0)
    };
    let turns: Vec<[usize; 2]> = log
        .lines()
        .filter(|line| line.starts_with("[prompt"))
        .map(|line| [number(line, 1), number(line, 3)])
        .collect();
    assert!(turns[0][1] == 0 && turns[1][1] > turns[0][0] && turns[2][0] < turns[0][0], "{log}");
}
