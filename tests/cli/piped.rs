//! What `run` and `chat` take from standard input.

use std::io::Write;

use minke_testing::{Minke, fixture};

use crate::common::minke;

fn run(options: &str) -> Minke {
    minke(&format!("run --backend cpu --temp 0 -n 8 {options}")).model(&fixture("v4"))
}

#[test]
fn piped_text_comes_before_the_argument() {
    let prompt_and_answer = |run: Minke| {
        let (answer, log) = run.arg("--reasoning=off").both();
        (log.split("[prompt: ").nth(1).unwrap().split(' ').next().unwrap().to_owned(), answer)
    };
    let expected = prompt_and_answer(run("").arg("It is on Friday.\n\nWhen?"));
    assert_eq!(prompt_and_answer(run("When?").stdin("\u{feff}It is on Friday.\r\n")), expected);
    assert_eq!(
        prompt_and_answer(run("When? --stdin-timeout 0").stdin("Unread.")),
        prompt_and_answer(run("When?"))
    );
}

#[test]
fn an_input_that_stays_open_and_empty_is_given_up_on() {
    let mut child = run("When? --stdin-timeout 1").spawn_with_open_input();
    let input = child.stdin.take();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("--stdin-timeout"));
    drop(input);

    // Text that comes too late is not dropped in silence. The answer cannot end while nobody reads it.
    let long = minke("run When? --stdin-timeout 1 --backend cpu --raw --ignore-eos -n 4000 --logprobs 20");
    let mut child = long.model(&fixture("trained")).spawn_with_open_input();
    let mut log = std::io::BufReader::new(child.stderr.take().unwrap());
    std::io::BufRead::read_line(&mut log, &mut String::new()).unwrap();
    child.stdin.take().unwrap().write_all(b"It is on Friday.").unwrap();
    let rest = std::io::read_to_string(log).unwrap();
    assert!(child.wait().unwrap().code() == Some(1) && rest.contains("is not in the prompt"));
}

#[test]
fn a_huge_input_is_refused_by_an_estimate() {
    run("").stdin("word ".repeat(3 << 20)).fails("but the context holds 2048", "shorten it");
}

#[test]
fn chat_draws_a_seed_for_each_answer() {
    let seeds = |options: &str| {
        let chat = minke(&format!("chat --backend cpu -n 1 {options}")).model(&fixture("v4"));
        let log = chat.stdin("Hi\n/clear\nHi\n").both().1;
        Vec::from_iter(
            log.split(", seed ").skip(1).map(|rest| rest.split([';', ']']).next().unwrap().to_owned()),
        )
    };
    assert!(matches!(&seeds("")[..], [first, second] if first != second));
    assert_eq!(seeds("--seed 7"), ["7", "7"]);
}
