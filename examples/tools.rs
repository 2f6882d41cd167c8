//! Lets the model call a tool, and gives it the results: `cargo run --release --example tools -- MODEL`.

use minke::serde_json::{self, Value, json};
use minke::{Message, Model, Options, PromptOptions, Reasoning, Tool};

/// A model that keeps calling tools is stopped after so many answers.
const MAX_ROUNDS: usize = 8;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("pass a model's path")?;
    let mut session = Model::open(path)?.load(&Options::default())?;

    let parameters = json!({
        "type": "object",
        "properties": { "city": { "type": "string" }, "days": { "type": "integer" } },
        "required": ["city"],
    });
    let mut options = PromptOptions::new(Reasoning::Low);
    options.tools.push(Tool::new("get_weather", "The weather in a city.", parameters));

    let mut messages = vec![Message::user("What is the weather in Oslo and in Lima?")];
    for _ in 0..MAX_ROUNDS {
        let prompt = session.prompt_with(&messages, &options)?;
        let reply = session.answer(prompt, session.generation())?.reply()?;
        println!("{}", reply.text);
        if reply.calls.is_empty() {
            break;
        }
        messages.push(reply.message());
        for call in &reply.calls {
            // A grammar has held the arguments to the schema.
            let arguments: Value = serde_json::from_str(&call.arguments)?;
            let weather = if arguments["city"] == "Oslo" { "snow" } else { "sun" };
            println!("{}({}) -> {weather}", call.name, call.arguments);
            messages.push(Message::tool_result(weather));
        }
    }
    Ok(())
}
