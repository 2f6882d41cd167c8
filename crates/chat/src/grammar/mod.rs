//! Formats and calls as grammars for llguidance, in its dialect of Lark.

mod branch;
mod calls;
mod compiler;
mod escapes;
mod exponents;
mod members;
mod pattern;
mod rules;
mod scalars;
mod schema;
mod source;

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use llguidance::api::ParserLimits;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use minke_engine::CacheSalt;
use minke_tokenizer::Tokenizer;

use self::source::{Checker, FORMAT, Source};
use crate::tokens::INLINE;
use crate::{Conversation, Error, Format, Result, Spelling, Tool};

/// An agent sends the same tools with every request.
const KEPT_GRAMMARS: usize = 8;
/// Distinct rules in a grammar. A distinct property name takes one, and a distinct object about four. llguidance holds 65,535
/// symbols, and adds some of its own to each rule.
pub const MAX_RULES: usize = 30_000;
/// The stack that [`Grammars::compile`] needs at most. llguidance recurses along each chain of rules.
pub const COMPILER_STACK_BYTES: usize = 256 << 20;

type Factory =
    LazyLock<Result<ParserFactory, String>, Box<dyn FnOnce() -> Result<ParserFactory, String> + Send>>;

/// Compiles grammars for one vocabulary.
pub struct Grammars {
    factory: Factory,
    spelling: Spelling,
    stop_tokens: Vec<u32>,
    /// By the hashes of their constraints, the latest first.
    kept: Mutex<VecDeque<(blake3::Hash, Arc<Grammar>)>>,
}

/// What a grammar is made from: the tools that an answer may call, and the format of its text.
pub struct Constraints {
    tools: Vec<Tool>,
    format: Format,
    requires_call: bool,
    is_single: bool,
    hash: blake3::Hash,
}

/// What an answer may be.
pub struct Grammar {
    unused: Mutex<Matcher>,
    /// Whether it allows no free text.
    pub binds_all: bool,
    pub(crate) stop_tokens: Vec<u32>,
    /// For each schema that is not strict and not enforced whole, a line that says what is left out.
    pub unenforced: Vec<String>,
}

impl Constraints {
    /// Those on the answer to a conversation, unless that may be anything. Grammars are shared only within one salt, since
    /// the time of a request would show whether another has sent the same tools.
    pub fn of(conversation: &Conversation, salt: CacheSalt) -> Option<Self> {
        let tools = Vec::from_iter(conversation.callable().cloned());
        let (requires_call, is_single) = (conversation.calling.required, conversation.calling.single);
        let format = if requires_call { Format::Text } else { conversation.format.clone() };
        if tools.is_empty() && format == Format::Text {
            return None;
        }
        let hash =
            blake3::hash(format!("{:?}", (salt, &tools, &format, requires_call, is_single)).as_bytes());
        Some(Self { tools, format, requires_call, is_single, hash })
    }

    /// Whether they allow no free text.
    pub fn binds_all(&self) -> bool {
        self.requires_call || self.format != Format::Text
    }

    /// What an error about the whole grammar blames.
    fn subject(&self) -> &'static str {
        if self.tools.is_empty() { FORMAT } else { "the set of `tools`" }
    }
}

impl Grammars {
    /// The vocabulary is indexed when the first grammar needs it.
    pub fn new(
        tokenizer: Arc<Tokenizer>,
        vocabulary: usize,
        stop_tokens: &[u32],
        spelling: Spelling,
    ) -> Self {
        let stop_tokens: Vec<_> =
            stop_tokens.iter().copied().filter(|&id| (id as usize) < vocabulary).collect();
        let ends = stop_tokens.clone();
        let factory: Factory = LazyLock::new(Box::new(move || factory(&tokenizer, vocabulary as u32, &ends)));
        Self { factory, spelling, stop_tokens, kept: Mutex::default() }
    }

    /// The grammar for some constraints, if it has been compiled lately.
    pub fn cached(&self, constraints: &Constraints) -> Option<Arc<Grammar>> {
        let mut kept = self.kept();
        let index = kept.iter().position(|(hash, _)| *hash == constraints.hash)?;
        let entry = kept.remove(index)?;
        kept.push_front(entry.clone());
        Some(entry.1)
    }

    /// Compiles and caches a grammar. It gives up soon after `time_limit`, and needs [`COMPILER_STACK_BYTES`] of stack.
    pub fn compile(&self, constraints: &Constraints, time_limit: Duration) -> Result<Arc<Grammar>> {
        let whole = |cause: String| Error::Grammar { what: constraints.subject().to_owned(), cause };
        let factory = self.factory.as_ref().map_err(|cause| whole(cause.clone()))?;
        let checker = Checker::new(factory, time_limit);
        let mut source = Source::new(&checker);
        let start = source.start(constraints, self.spelling);
        // What has been decided after the deadline says nothing of the schemas.
        if checker.is_late() {
            return Err(Error::SlowGrammar(time_limit));
        }
        let (text, count) =
            source.rules.print(start?, checker.deadline).ok_or(Error::SlowGrammar(time_limit))?;
        if count > MAX_RULES {
            return Err(whole(format!("its grammar would have more than {MAX_RULES} distinct rules")));
        }
        // llguidance reports a grammar of too many symbols by a panic, which it catches.
        let explained = |cause: String| {
            if cause.starts_with("panic") { "its grammar is too large".to_owned() } else { cause }
        };
        let matcher = checker.matcher(&text).map_err(explained).map_err(whole)?;
        let grammar = Arc::new(Grammar {
            unused: matcher.into(),
            binds_all: constraints.binds_all(),
            stop_tokens: self.stop_tokens.clone(),
            unenforced: source.unenforced,
        });
        let mut kept = self.kept();
        kept.push_front((constraints.hash, grammar.clone()));
        kept.truncate(KEPT_GRAMMARS);
        Ok(grammar)
    }

    fn kept(&self) -> MutexGuard<'_, VecDeque<(blake3::Hash, Arc<Grammar>)>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Grammar {
    pub(crate) fn start(&self) -> Matcher {
        self.unused.lock().unwrap_or_else(PoisonError::into_inner).deep_clone()
    }

    /// After bytes that the model has written freely, if the grammar allows them.
    pub(crate) fn resume(&self, bytes: &[u8]) -> Option<Matcher> {
        let mut matcher = self.start();
        let tokens = matcher.tok_env().ok()?.tok_trie().greedy_tokenize(bytes);
        matcher.consume_tokens(&tokens).ok().map(|()| matcher)
    }
}

/// Control tokens that stand within messages count as their text, so a grammar is about text alone, as the parser is.
fn factory(tokenizer: &Tokenizer, vocabulary: u32, stop_tokens: &[u32]) -> Result<ParserFactory, String> {
    let inline = INLINE.map(|spelling| tokenizer.control(spelling));
    let word = |id: u32| {
        let is_special =
            stop_tokens.contains(&id) || (tokenizer.is_control(id) && !inline.contains(&Some(id)));
        [is_special.then_some(TokTrie::SPECIAL_TOKEN_MARKER).as_slice(), &tokenizer.bytes(id)].concat()
    };
    let end = *stop_tokens.first().ok_or("the model names no token that ends an answer")?;
    let trie = TokTrie::from(&TokRxInfo::new(vocabulary, end), &Vec::from_iter((0..vocabulary).map(word)));
    let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie.with_eos_tokens(stop_tokens)));
    let mut factory = ParserFactory::new_simple(&tokens).map_err(cause)?;
    // The defaults are too low for a thousand tools, and for long strings of a bounded length.
    *factory.quiet().limits_mut() = ParserLimits {
        max_items_in_row: 20_000,
        initial_lexer_fuel: 10_000_000,
        step_lexer_fuel: 2_000_000,
        step_max_items: 500_000,
        max_lexer_states: 1_000_000,
        max_grammar_size: 4_000_000,
        verbose_errors: false,
        ..ParserLimits::default()
    };
    Ok(factory)
}

/// An error of llguidance in one line, without its place in a source that the user has never seen.
pub(crate) fn cause(error: impl std::fmt::Display) -> String {
    let text = error.to_string();
    let line = text.lines().rfind(|line| line.starts_with("error")).or(text.lines().next()).unwrap_or("");
    let place = line.strip_prefix("at ").and_then(|rest| rest.split_once(": "));
    place.map_or(line, |(_, rest)| rest).trim_start_matches("error: ").chars().take(300).collect()
}
