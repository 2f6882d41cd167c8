//! Holds a conversation of two turns: `cargo run --release --example generate -- MODEL`.

use minke::{Message, Model, Options, Reasoning};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("pass a model's path")?;
    let mut options = Options::default();
    options.context = Some(4096);
    let mut session = Model::open(path)?.load(&options)?;

    let mut generation = session.generation();
    generation.max_tokens = Some(256);
    let mut messages = Vec::new();
    for question in ["Hello!", "What do you eat?"] {
        messages.push(Message::user(question));
        let prompt = session.prompt(&messages, Reasoning::Low)?;
        let mut answer = session.answer(prompt, generation.clone())?;
        let text = answer.text()?;
        println!("> {question}\n{text}\n[{} tokens came from the cache]", answer.usage().cached_tokens);
        messages.push(Message::assistant(text));
    }
    Ok(())
}
