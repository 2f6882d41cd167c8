//! The subcommands, used as they should be.

use std::io::Read;
use std::process::Command;

use minke_testing::{Minke, copy_fixture, fixture, read_npy, scratch, synth};

use crate::common::minke;

pub fn run(options: &str) -> Minke {
    minke(&format!("run --backend cpu --ignore-eos -n 24 {options}")).model(&fixture("v4"))
}

#[test]
fn only_the_answer_goes_to_standard_output() {
    let (answer, log) = run("Hi --temp 0 --reasoning off").both();
    assert!(answer.len() > 10 && log.lines().count() == 5 && log.contains("answer: 24 tokens"), "{log}");
    // This model does not end its reasoning so soon.
    let (answer, log) = run("Hi --temp 0").both();
    let reasoning = run("--raw --temp 0 <｜begin▁of▁sentence｜><｜User｜>Hi<｜Assistant｜><think>").stdout();
    let printable =
        |text: &str| text.chars().filter(|c| !c.is_ascii() && !c.is_control()).collect::<String>();
    assert!(!reasoning.trim().is_empty());
    assert_eq!((answer.as_str(), printable(&log)), ("", printable(&reasoning)));
}

#[test]
fn seeds_and_the_checkpoints_defaults_decide_the_sampling() {
    let text = |options: &str| run(&format!("--raw Hi {options}")).stdout();
    assert_eq!(text("--seed 1"), text("--seed 1 --temp 1"));
    assert_ne!(text("--seed 1"), text("--seed 2"));
    for filter in ["--top-k 1", "--top-p 0", "--min-p 1"] {
        assert_eq!(text(filter), text("--temp 0"));
    }

    let folder = scratch();
    copy_fixture("v4", folder.path());
    std::fs::write(
        folder.path().join("generation_config.json"),
        r#"{"do_sample": true, "temperature": 0.5, "top_k": 3}"#,
    )
    .unwrap();
    let with_defaults =
        minke("run --backend cpu --ignore-eos -n 24 --raw Hi --seed 1").model(folder.path()).stdout();
    assert_eq!(with_defaults, text("--seed 1 --temp 0.5 --top-k 3"));
}

#[test]
fn files_work_as_people_save_them() {
    let utf16 =
        |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let expected = run("--raw --temp 0 né").stdout();
    for input in ["né".into(), "\u{feff}né".into(), utf16("né")] {
        assert_eq!(run("--raw --temp 0").stdin(input).stdout(), expected);
    }

    let folder = scratch();
    copy_fixture("v4", folder.path());
    for name in ["config.json", "tokenizer.json"] {
        let text = std::fs::read_to_string(folder.path().join(name)).unwrap();
        std::fs::write(folder.path().join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    let tokens = folder.path().join("tokens.json");
    let out = folder.path().join("out.npy");
    let logits = |saved: Vec<u8>| {
        std::fs::write(&tokens, saved).unwrap();
        minke("logits --backend cpu --tokens")
            .arg(&tokens)
            .arg("--out")
            .arg(&out)
            .model(folder.path())
            .stdout();
        read_npy(&out)
    };
    assert_eq!(logits(utf16("{\"tokens\": [\r\n5,\r\n6.0\r\n]}\r\n")), logits("[5,6]".into()));
}

#[test]
fn synth_follows_its_seed() {
    let folder = scratch();
    let bytes = |options: &str| {
        let path = folder.path().join("written.gguf");
        minke(&format!("synth {options} --out")).arg(&path).stdout();
        std::fs::read(path).unwrap()
    };
    // The other tests write their models in this process, and must get what users get.
    for options in
        ["--skewed --experts 5 --vocab 400 --layers 0,4 --drafter mtp", "--preset v41-tiny --drafter dspark"]
    {
        assert!(bytes(options) == std::fs::read(synth(folder.path(), options)).unwrap(), "{options}");
    }
    assert!(bytes("--seed 1") == bytes("--seed 1") && bytes("--seed 1") != bytes("--seed 2"));
}

#[test]
fn chat_offers_to_drop_the_oldest_turns() {
    let chat = minke("chat --backend cpu --ignore-eos --reasoning off -n 4 -c 24 --logit-bias 30=100")
        .model(&fixture("v4"));
    let (_, log) = chat.stdin(format!("a\nb\nc\nd\nn\ne\ny\n{}\nf\n", "0".repeat(30))).both();
    let kinds = log.lines().filter_map(|line| {
        ["[prompt", "The context is full. Drop the oldest 2 of 3", "error: the prompt has"]
            .iter()
            .position(|start| line.starts_with(start))
    });
    assert_eq!(kinds.collect::<Vec<_>>(), [0, 0, 0, 1, 1, 0, 2, 0], "{log}");
}

/// Without the signal, the answer would run to a million tokens.
#[test]
#[cfg_attr(windows, ignore = "it sends a Unix signal")]
fn ctrl_c_stops_the_answer_and_not_the_chat() {
    let folder = scratch();
    let chat = minke("chat --backend cpu --ignore-eos --reasoning off -c 0").model(&synth(folder.path(), ""));
    let mut child = chat.stdin("Hi\n/help\n").spawn();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 4]).unwrap();
    assert!(
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success()
    );
    let output = child.wait_with_output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && log.contains("; stopped]\nCtrl-C stops an answer"), "{log}");
}

#[test]
fn completions_and_man_pages_have_the_options() {
    assert_eq!(minke("--version").stdout(), format!("minke {}\n", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert!(minke("completions").arg(shell).stdout().contains("reasoning-effort"), "{shell}");
    }
    let folder = scratch();
    minke("man").arg(folder.path().join("man1")).stdout();
    let page = |name: &str| std::fs::read_to_string(folder.path().join("man1").join(name)).unwrap();
    assert!(
        page("minke-serve.1").contains(r"\-\-api\-key")
            && page("minke-kernel-bench.1").contains(r"\-\-watch")
    );
    assert_eq!(minke("man").stdout(), page("minke.1"));
    minke("man").arg(folder.path().join("man1/minke.1")).fails("cannot write to", "another folder");
}
