//! Streams the answer to one question: `cargo run --release --example answer -- MODEL "QUESTION"`.

use std::io::Write;
use std::process::ExitCode;

use minke::{Message, Model, Options, Piece, Reasoning};

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match &arguments[..] {
        [model, question] => answer(model, question),
        _ => Err("pass a model's path and a question".into()),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn answer(model: &str, question: &str) -> Result<(), Box<dyn std::error::Error>> {
    let mut session = Model::open(model)?.load(&Options::default())?;
    let prompt = session.prompt(&[Message::user(question)], Reasoning::Off)?;
    let mut generation = session.generation();
    generation.max_tokens = Some(256);

    let (mut answer, mut out) = (session.answer(prompt, generation)?, std::io::stdout());
    for piece in &mut answer {
        if let Piece::Text(text) = piece? {
            write!(out, "{text}")?;
            out.flush()?;
        }
    }
    Ok(writeln!(out, "\n[{} tokens]", answer.usage().answer_tokens)?)
}
