//! Answers several prompts at once: `cargo run --release --example batch -- MODEL`.

use minke::{ErrorKind, Message, Model, Options, Reasoning};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("pass a model's path")?;
    let mut options = Options::default();
    options.context = Some(1024);
    options.parallel = 4;
    let mut session = Model::open(path)?.load(&options)?;
    let mut generation = session.generation();
    generation.max_tokens = Some(256);

    let mut batch = session.batch();
    for question in ["Hello!", &"Why? ".repeat(2000), "Show me some Markdown."] {
        let prompt = batch.session().prompt(&[Message::user(question)], Reasoning::Low)?;
        if let Err(error) = batch.submit(prompt, generation.clone()) {
            match error.kind() {
                ErrorKind::PromptTooLong { tokens, .. } => println!("[skipped a prompt of {tokens} tokens]"),
                _ => return Err(error.into()),
            }
        }
    }
    // To stream them, iterate over the batch instead.
    for reply in batch.replies() {
        println!("{}", reply?.text);
    }
    Ok(())
}
