//! The library and its examples.

use minke::{
    Backend, ErrorKind, Finish, Message, Model, Options, Piece, PromptOptions, Reasoning, ResponseFormat,
    Session, Tool, ToolChoice, Update,
};
use minke_testing::fixture;
use minke_testing::text::GREETING;
use serde_json::{Value, json};

use crate::commands::run;

#[test]
fn the_library_streams_what_the_program_prints() {
    let mut options = Options::default();
    options.backend = Backend::Cpu;
    let mut session = Model::open(fixture("v4")).unwrap().load(&options).unwrap();
    // A session can move to a thread of its own.
    let text = std::thread::spawn(move || {
        let mut generation = session.generation();
        generation.seed = 3;
        generation.max_tokens = Some(24);
        generation.ignore_eos = true;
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

#[test]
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

fn on_cpu(model: &str, adjust: impl FnOnce(&mut Options)) -> minke::Result<Session> {
    let mut options = Options::default();
    options.backend = Backend::Cpu;
    adjust(&mut options);
    Model::open(fixture(model))?.load(&options)
}

#[test]
fn a_batch_gives_each_answer_as_it_is_alone() {
    let mut session = on_cpu("v4", |options| options.parallel = 3).unwrap();
    let mut generation = session.generation();
    generation.max_tokens = Some(12);
    generation.ignore_eos = true;
    let questions = ["a", "b", "c", "d", "e"];
    let prompt =
        |session: &Session, question| session.prompt(&[Message::user(question)], Reasoning::Off).unwrap();

    let mut batch = session.batch();
    for question in questions {
        batch.submit(prompt(batch.session(), question), generation.clone()).unwrap();
    }
    batch.canceller(4).cancel();
    let is_answered = |(_, update): &(usize, Update)| matches!(update, Update::Finished(Finish::MaxTokens));
    batch.find(is_answered).unwrap();
    let has_begun = [0, 1, 2, 3].map(|index| batch.reply(index).usage.answer_tokens > 0);
    assert_eq!(has_begun, [true, true, true, false], "three run at once");
    assert_eq!(batch.take_reply(4).finish, Some(Finish::Cancelled));
    let replies = Vec::from_iter(batch.replies().into_iter().map(Result::unwrap));
    assert_eq!(replies[4].finish, None);
    for (question, reply) in questions.into_iter().zip(&replies[..4]) {
        let mut alone = on_cpu("v4", |_| {}).unwrap();
        assert_eq!(
            alone.answer(prompt(&alone, question), generation.clone()).unwrap().text().unwrap(),
            reply.text
        );
    }
}

#[test]
fn tools_and_formats_are_enforced() {
    let mut session = on_cpu("trained", |_| {}).unwrap();
    let mut ask = |options: &PromptOptions| {
        let prompt = session.prompt_with(&[Message::user("Hello!")], options).unwrap();
        session.answer(prompt, session.generation()).unwrap().reply().unwrap()
    };
    let schema = json!({ "type": "object", "properties": { "on": { "enum": [1, 2] } }, "required": ["on"], "additionalProperties": false });
    let admits = |text: &str| jsonschema::is_valid(&schema, &serde_json::from_str::<Value>(text).unwrap());

    let mut formatted = PromptOptions::new(Reasoning::Off);
    formatted.format = ResponseFormat::JsonSchema(schema.clone());
    assert!(admits(&ask(&formatted).text));

    let mut calling = PromptOptions::new(Reasoning::Off);
    calling.tools.push(Tool::new("switch", "Turns it on.", schema.clone()).strict());
    calling.tool_choice = ToolChoice::Named("switch".to_owned());
    let reply = ask(&calling);
    assert_eq!((reply.finish, &*reply.calls[0].name), (Some(Finish::ToolCalls), "switch"));
    assert!(admits(&reply.calls[0].arguments));
}

#[test]
fn errors_have_kinds_and_name_no_flag() {
    let mut session = on_cpu("trained", |options| options.context = Some(16)).unwrap();
    let long = session.raw_prompt(&"? ".repeat(40)).unwrap();
    let tokens = long.tokens().len();
    let too_long = session.answer(long, session.generation()).unwrap_err();
    assert!(
        matches!(too_long.kind(), ErrorKind::PromptTooLong { tokens: found, context: 16, .. } if found == tokens)
    );
    let too_large = on_cpu("trained", |options| options.memory = Some(1000)).unwrap_err();
    assert!(matches!(too_large.kind(), ErrorKind::DoesNotFit { needed: 1001.., budget: 1000, .. }));
    let mut quoted = PromptOptions::new(Reasoning::Off);
    quoted.tools.push(Tool::new("a\"b", "", json!({})));
    let others = [
        (on_cpu("absent", |_| {}).unwrap_err(), ErrorKind::ModelFile, "absent"),
        (
            on_cpu("trained", |options| options.parallel = 0).unwrap_err(),
            ErrorKind::InvalidOptions,
            "Options::parallel",
        ),
        (
            session.prompt_with(&[Message::user("Hi")], &quoted).unwrap_err(),
            ErrorKind::InvalidRequest,
            "quotes",
        ),
        (session.image(*b"GIF89a").unwrap_err(), ErrorKind::InvalidRequest, "only text"),
        (too_long.clone(), too_long.kind(), "raise Options::context"),
        (too_large.clone(), too_large.kind(), "raise Options::memory"),
    ];
    for (error, kind, words) in others {
        let message = error.to_string();
        assert!(error.kind() == kind && message.contains(words) && !message.contains(" --"), "{message}");
    }
}
