//! The library and its examples.

use minke::{Backend, Finish, Message, Model, Options, Piece, Reasoning};

use crate::commands::run;
use crate::support::{Need, example, fixture, program};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]): the_library_streams_what_the_program_prints, a_cancelled_answer_ends_and_leaves_its_prompt_cached);
    tests!(suite.add([Need::Examples]): the_examples_run);
}

fn the_library_streams_what_the_program_prints() {
    let mut options = Options::default();
    options.backend = Backend::Cpu;
    let mut session = Model::open(fixture("v4")).unwrap().load(&options).unwrap();
    // A session can move to a thread of its own.
    let text = std::thread::spawn(move || {
        let mut generation = session.generation();
        (generation.seed, generation.max_tokens, generation.ignore_eos) = (3, Some(24), true);
        let prompt =
            |session: &minke::Session| session.prompt(&[Message::user("Hi")], Reasoning::Off).unwrap();
        // An answer that is dropped leaves no trace in the next.
        session.answer(prompt(&session), generation.clone()).unwrap().nth(2).unwrap().unwrap();
        let mut answer = session.answer(prompt(&session), generation).unwrap();
        let text: String = answer
            .by_ref()
            .map(|piece| if let Ok(Piece::Text(text)) = piece { text } else { panic!() })
            .collect();
        assert_eq!((answer.finish(), answer.usage().answer_tokens), (Some(Finish::MaxTokens), 24));
        text
    });
    assert_eq!(text.join().unwrap().trim_end(), run("Hi --reasoning off --seed 3").stdout().trim_end());
}

fn a_cancelled_answer_ends_and_leaves_its_prompt_cached() {
    let mut session = Model::open(fixture("trained")).unwrap().load(&Options::default()).unwrap();
    let prompt =
        |session: &minke::Session| session.prompt(&[Message::user("Hello!")], Reasoning::Low).unwrap();
    let mut answer = session.answer(prompt(&session), session.generation()).unwrap();
    let canceller = answer.canceller();
    assert!(matches!(answer.next(), Some(Ok(Piece::Reasoning(_)))));
    let tokens = answer.usage().answer_tokens;
    std::thread::scope(|scope| scope.spawn(|| canceller.cancel()).join()).unwrap();
    assert_eq!(answer.text().unwrap(), "");
    assert_eq!((answer.finish(), answer.usage().answer_tokens), (Some(Finish::Cancelled), tokens));
    drop(answer);

    let mut answer = session.answer(prompt(&session), session.generation()).unwrap();
    canceller.cancel();
    assert_eq!(answer.text().unwrap(), GREETING);
    assert_eq!(answer.usage().cached_tokens, answer.usage().prompt_tokens - 1);
}

const GREETING: &str = "Hello! I am a very small whale. 🐋";

fn the_examples_run() {
    let output = |name| program(example(name)).arg(fixture("trained")).stdout();
    assert_eq!(output("stream"), format!("{GREETING}\n"));
    let (generated, cancelled) = (output("generate"), output("cancel"));
    assert!(
        generated.contains("Krill and herring, mostly.") && generated.matches("[0 tokens").count() == 1,
        "{generated}"
    );
    assert!(cancelled.starts_with("Some(Cancelled)") && cancelled.contains(GREETING), "{cancelled}");
}
