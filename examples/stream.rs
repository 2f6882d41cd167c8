//! Prints an answer as it is computed: `cargo run --release --example stream -- MODEL`.

use std::io::Write;

use minke::{Message, Model, Options, Piece, Reasoning};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("pass a model's path")?;
    let mut session = Model::open(path)?.load(&Options::default())?;

    let prompt = session.prompt(&[Message::user("Hello!")], Reasoning::Low)?;
    let mut out = std::io::stdout();
    for piece in session.answer(prompt, session.generation())? {
        match piece? {
            Piece::Reasoning(thought) => eprint!("{thought}"),
            Piece::Text(text) => write!(out, "{text}").and_then(|()| out.flush())?,
            _ => {}
        }
    }
    Ok(writeln!(out)?)
}
