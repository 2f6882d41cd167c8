//! Showing an answer as it is computed.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::terminal::{note, print, tame, tokens_bar};
use crate::{Answer, Finish, Generation, Piece};

/// Streams an answer until it ends or `stop` is set, then prints its speeds. Returns its text, without the reasoning.
pub fn show(answer: &mut Answer, generation: &Generation, stop: &AtomicBool) -> Result<String> {
    let bar = tokens_bar("reading the prompt", answer.usage().prompt_tokens);
    let (mut text, mut reasoning_open) = (String::new(), false);
    let mut outcome = Ok(());
    while !answer.over && !stop.load(Ordering::Relaxed) {
        outcome = answer.advance();
        bar.set_position(answer.prefilled as u64);
        if answer.prefilled == answer.usage().prompt_tokens || answer.over {
            bar.finish_and_clear();
        }
        for piece in answer.ready.drain(..) {
            match piece {
                Piece::Reasoning(thought) => {
                    reasoning_open = true;
                    let _ = write!(io::stderr(), "{}", console::style(tame(&thought)).for_stderr().dim());
                }
                Piece::Text(said) => {
                    if std::mem::take(&mut reasoning_open) {
                        note("\n");
                    }
                    print(&said)?;
                    text += &said;
                }
            }
        }
    }
    bar.finish_and_clear();
    if reasoning_open {
        note("");
    }
    if !text.is_empty() && !text.ends_with('\n') {
        print("\n")?;
    }
    outcome?;
    note(summary(answer, generation));
    Ok(text)
}

fn summary(answer: &Answer, generation: &Generation) -> String {
    let usage = answer.usage();
    let speed = |tokens: usize, time: std::time::Duration| match tokens {
        0 => String::new(),
        _ => format!(" at {:.1}/s", tokens as f64 / time.as_secs_f64()),
    };
    let cached =
        if usage.cached_tokens > 0 { format!(" ({} cached)", usage.cached_tokens) } else { String::new() };
    let drafts = match usage.drafted_tokens {
        0 => String::new(),
        drafted => format!(" ({} of {drafted} drafts accepted)", usage.accepted_tokens),
    };
    let seed = if generation.sampling.temperature > 0.0 {
        format!(", seed {}", generation.seed)
    } else {
        String::new()
    };
    let ending = match answer.finish() {
        None => "; stopped",
        Some(Finish::MaxTokens) => "; cut off by --max-tokens",
        Some(Finish::ContextFull) => "; the context is full, raise --ctx-size to go further",
        Some(Finish::Repetition) => {
            "; cut off because it kept repeating itself, which --no-loop-guard allows"
        }
        Some(_) => "",
    };
    let (prefill, decode) = (
        speed(answer.prefilled - usage.cached_tokens, usage.prefill_time),
        speed(usage.decoded_tokens, usage.decode_time),
    );
    format!(
        "[prompt: {} tokens{cached}{prefill}; answer: {} tokens{decode}{drafts}{seed}{ending}]",
        usage.prompt_tokens, usage.answer_tokens
    )
}
