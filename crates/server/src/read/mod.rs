//! From a request's JSON to what it asks for, a file for each API.
//!
//! These readers take the place of `deepseek-recipe`'s, which apply the hosted service's policies: they drop sampling
//! fields, force the temperature, and reject histories that local clients send.

pub mod chat;
pub mod completions;
mod content;
mod fields;
mod history;
mod images;
pub mod messages;
mod offered;
mod reasoning;
pub mod responses;
mod sampler_order;
mod sampling;
mod toolbox;
mod tools;
mod unsupported;

use minke_chat::{Conversation, Message, Reasoning};
use minke_engine::CacheSalt;
use minke_runtime::RawPrompt;

pub(crate) use self::fields::Fields;
pub(crate) use self::images::Seen;
use self::reasoning::Effort;
pub(crate) use self::sampling::Sampled;
pub use self::sampling::{SETTINGS, setting};
use crate::Shared;
use crate::error::{Error, Result};
use crate::reply::Form;

/// A request, in no API's spelling.
pub(crate) struct Ask {
    pub input: Input,
    pub sampled: Sampled,
    pub reasoning_budget: Option<usize>,
    pub stream: bool,
    pub form: Form,
    /// Of its API key and its `cache_salt`.
    pub salt: CacheSalt,
    pub skips_cache: bool,
}

/// What a reader needs beside the request's fields.
pub(crate) struct Context<'a> {
    pub shared: &'a Shared,
    /// The salt of the API key alone.
    pub key: CacheSalt,
    pub salt: CacheSalt,
    pub skips_cache: bool,
}

pub(crate) enum Input {
    Chat(Conversation),
    Raw {
        prompts: Vec<RawPrompt>,
        /// Without messages: only its format counts.
        rules: Conversation,
        echo: bool,
    },
}

/// Reads one API's request.
pub(crate) type Reader = fn(&mut Fields, &Context) -> Result<Ask>;

/// `key` is the salt of the request's API key.
pub(crate) fn request(body: &[u8], reader: Reader, shared: &Shared, key: CacheSalt) -> Result<Ask> {
    let mut fields = Fields::parse(body)?;
    let cache_salt = fields.take::<String>("cache_salt")?.filter(|salt| !salt.is_empty());
    let salt = cache_salt.map_or(key, |salt| key.with("cache_salt", salt.as_bytes()));
    let skips_cache = fields.take("cache_prompt")? == Some(false);
    fields.hoist("options")?;
    let may_call = fields.peek("tool_choice") != "none" && fields.peek("tool_choice")["type"] != "none";
    let has_only_hosted_tools = may_call && tools::are_all_hosted(fields.peek("tools"));
    let ask = reader(&mut fields, &Context { shared, key, salt, skips_cache })?;
    // The client would take an answer from memory for the results of a search.
    if let Input::Chat(Conversation { tools, .. }) = &ask.input
        && has_only_hosted_tools
        && tools.is_empty()
    {
        return Err(fields.bad(
            "tools",
            "has only tools that a hosted service runs, and this server runs none; leave them out",
        ));
    }
    unsupported::check(&fields, &ask, shared)?;
    Ok(ask)
}

/// Completes a conversation with the fields that the three APIs share.
fn conversing(
    mut conversation: Conversation,
    effort: Option<Effort>,
    form: Form,
    fields: &mut Fields,
    context: &Context,
) -> Result<Ask> {
    let defaults = &context.shared.config.defaults;
    let thinking = reasoning::read(fields, effort, matches!(form, Form::Messages), defaults)?;
    conversation.reasoning = if thinking.on { thinking.effort } else { Reasoning::Off };
    if let Some(system) = defaults
        .system
        .clone()
        .filter(|_| !matches!(conversation.messages.first(), Some(Message::System(_) | Message::Offer(..))))
    {
        conversation.messages.insert(0, Message::System(system));
    }
    if thinking.on && !conversation.actions.is_empty() {
        return Err(Error::bad("a message's `task` is answered without reasoning; turn that off"));
    }
    tools::format_elsewhere(fields, &mut conversation)?;
    tools::check(&conversation)?;
    Ok(Ask {
        sampled: sampling::read(fields, context.shared)?,
        input: Input::Chat(conversation),
        reasoning_budget: thinking.budget,
        stream: fields.take("stream")?.unwrap_or(false),
        form,
        salt: context.salt,
        skips_cache: context.skips_cache,
    })
}
