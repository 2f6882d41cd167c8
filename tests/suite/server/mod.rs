//! The server, through its socket.

mod agents;
mod clients;
mod completions;
mod definitions;
mod drafts;
mod fields;
mod grammars;
mod images;
mod lifetime;
mod prompts;
mod recovery;
mod safety;
mod v41;

use crate::Suite;

pub fn register(suite: &mut Suite) {
    agents::register(suite);
    clients::register(suite);
    completions::register(suite);
    definitions::register(suite);
    drafts::register(suite);
    fields::register(suite);
    grammars::register(suite);
    images::register(suite);
    lifetime::register(suite);
    prompts::register(suite);
    recovery::register(suite);
    safety::register(suite);
    v41::register(suite);
}
