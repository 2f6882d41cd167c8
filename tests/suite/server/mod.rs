//! The server, through its socket.

mod agents;
mod clients;
mod completions;
mod connections;
mod definitions;
mod drafts;
mod fields;
mod grammars;
mod histories;
mod images;
mod isolation;
mod lifetime;
mod prompts;
mod recovery;
mod safety;
mod settings;
mod v41;

use crate::Suite;

pub fn register(suite: &mut Suite) {
    agents::register(suite);
    clients::register(suite);
    completions::register(suite);
    connections::register(suite);
    definitions::register(suite);
    drafts::register(suite);
    fields::register(suite);
    grammars::register(suite);
    histories::register(suite);
    images::register(suite);
    isolation::register(suite);
    lifetime::register(suite);
    prompts::register(suite);
    recovery::register(suite);
    safety::register(suite);
    settings::register(suite);
    v41::register(suite);
}
