//! Ends an endless answer from another thread, and asks again: `cargo run --release --example cancel -- MODEL`.

use std::time::Duration;

use minke::{Message, Model, Options, Reasoning};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("pass a model's path")?;
    let mut session = Model::open(path)?.load(&Options::default())?;
    let question = [Message::user("Hello!")];

    let mut endless = session.generation();
    endless.ignore_eos = true;
    let mut answer = session.answer(session.prompt(&question, Reasoning::Low)?, endless)?;
    let canceller = answer.canceller();
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(200));
        canceller.cancel();
    });
    answer.text()?;
    println!("{:?} after {} tokens", answer.finish(), answer.usage().answer_tokens);
    drop(answer);

    let prompt = session.prompt(&question, Reasoning::Low)?;
    println!("{}", session.answer(prompt, session.generation())?.text()?);
    Ok(())
}
