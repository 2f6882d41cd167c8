//! Structured outputs: compiles response formats and tool schemas into grammars for llguidance, in its dialect of Lark.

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

pub(crate) use self::branch::Types;
use self::source::{Checker, FORMAT, Source};
use crate::calls::ParameterTypes;
use crate::tokens::INLINE;
use crate::{AnswerParser, CallFormat, Conversation, Error, Format, Result, Tool};

/// The number of compiled grammars that are cached. An agent sends the same tools with every request.
const CACHED_GRAMMARS: usize = 8;
/// The most distinct rules in a grammar. A distinct property name takes one, and a distinct object about four. llguidance
/// holds 65,535 symbols, and adds some of its own to each rule.
pub const MAX_RULES: usize = 30_000;
/// The stack that [`Grammars::compile`] needs at most. llguidance recurses along each chain of rules.
pub const COMPILER_STACK_BYTES: usize = 256 << 20;

type Factory =
    LazyLock<Result<ParserFactory, String>, Box<dyn FnOnce() -> Result<ParserFactory, String> + Send>>;

/// Compiles grammars for one vocabulary.
pub struct Grammars {
    factory: Factory,
    call_format: CallFormat,
    stop_tokens: Vec<u32>,
    /// Compiled grammars by the hashes of their constraints, the most recently used first.
    cache: Mutex<VecDeque<(blake3::Hash, Arc<Grammar>)>>,
}

/// What a grammar is made from: the tools that an answer may call, and the format of its text.
pub struct Constraints {
    tools: Vec<Tool>,
    format: Format,
    requires_call: bool,
    is_single: bool,
    /// Whether line breaks may come before the text, as models write them after their reasoning.
    allows_line_breaks: bool,
    hash: blake3::Hash,
}

/// A compiled grammar: the text and tool calls that an answer may consist of.
pub struct Grammar {
    /// A matcher that has consumed nothing. Each answer gets a clone.
    initial_matcher: Mutex<Matcher>,
    /// Whether the grammar constrains the whole answer, and not only its tool calls.
    pub constrains_whole_answer: bool,
    pub(crate) stop_tokens: Vec<u32>,
    pub(crate) parameter_types: Arc<ParameterTypes>,
    /// For each schema that is not strict and not enforced whole, a line that says what is left out.
    pub unenforced: Vec<String>,
}

impl Constraints {
    /// The constraints on a conversation's next answer, which `parser` will read, or `None` if it has none. Grammars are
    /// shared only within one salt, since a request's timing would reveal whether another client has sent the same tools.
    pub fn of(conversation: &Conversation, parser: &AnswerParser, salt: CacheSalt) -> Option<Self> {
        let tools = Vec::from_iter(conversation.callable().cloned());
        let requires_call = conversation.calling.required;
        let is_single = conversation.calling.single;
        let format = if requires_call { Format::Text } else { conversation.format.clone() };
        if tools.is_empty() && format == Format::Text {
            return None;
        }
        let allows_line_breaks = parser.trims_text();
        let contents = (salt, &tools, &format, requires_call, is_single, allows_line_breaks);
        let hash = blake3::hash(format!("{contents:?}").as_bytes());
        Some(Self { tools, format, requires_call, is_single, allows_line_breaks, hash })
    }

    /// Whether the constraints apply to the whole answer, and not only to its tool calls.
    pub fn constrains_whole_answer(&self) -> bool {
        self.requires_call || self.format != Format::Text
    }

    /// What an error about the whole grammar blames.
    fn subject(&self) -> &'static str {
        if self.tools.is_empty() { FORMAT } else { "the set of `tools`" }
    }
}

impl Grammars {
    /// A compiler with an empty cache. The vocabulary's token trie is built when the first grammar needs it.
    pub fn new(
        tokenizer: Arc<Tokenizer>,
        vocabulary: usize,
        stop_tokens: &[u32],
        call_format: CallFormat,
    ) -> Self {
        let stop_tokens: Vec<_> =
            stop_tokens.iter().copied().filter(|&id| (id as usize) < vocabulary).collect();
        let ends = stop_tokens.clone();
        let factory: Factory =
            LazyLock::new(Box::new(move || factory(&tokenizer, vocabulary as u32, &ends, call_format)));
        Self { factory, call_format, stop_tokens, cache: Mutex::default() }
    }

    /// The grammar for some constraints, if it has been compiled lately.
    pub fn cached(&self, constraints: &Constraints) -> Option<Arc<Grammar>> {
        let mut cache = self.cache();
        let index = cache.iter().position(|(hash, _)| *hash == constraints.hash)?;
        let entry = cache.remove(index)?;
        cache.push_front(entry.clone());
        Some(entry.1)
    }

    /// Compiles and caches a grammar. It gives up soon after `time_limit`, and needs [`COMPILER_STACK_BYTES`] of stack.
    pub fn compile(&self, constraints: &Constraints, time_limit: Duration) -> Result<Arc<Grammar>> {
        let whole = |cause: String| Error::Grammar { what: constraints.subject().to_owned(), cause };
        let factory = self.factory.as_ref().map_err(|cause| whole(cause.clone()))?;
        let checker = Checker::new(factory, time_limit);
        let mut source = Source::new(&checker);
        let start = source.start(constraints, self.call_format);
        // Every check fails once the deadline has passed, so an error from then on says nothing about the schemas.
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
            initial_matcher: matcher.into(),
            constrains_whole_answer: constraints.constrains_whole_answer(),
            stop_tokens: self.stop_tokens.clone(),
            parameter_types: source.parameter_types.into(),
            unenforced: source.unenforced,
        });
        let mut cache = self.cache();
        cache.push_front((constraints.hash, grammar.clone()));
        cache.truncate(CACHED_GRAMMARS);
        Ok(grammar)
    }

    fn cache(&self) -> MutexGuard<'_, VecDeque<(blake3::Hash, Arc<Grammar>)>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Grammar {
    pub(crate) fn start(&self) -> Matcher {
        self.initial_matcher.lock().unwrap_or_else(PoisonError::into_inner).deep_clone()
    }

    /// A matcher that has consumed bytes which the model wrote unconstrained. `None` if the grammar does not allow them.
    pub(crate) fn resume(&self, bytes: &[u8]) -> Option<Matcher> {
        let mut matcher = self.start();
        let tokens = matcher.tok_env().ok()?.tok_trie().greedy_tokenize(bytes);
        matcher.consume_tokens(&tokens).ok().map(|()| matcher)
    }

    /// The tokens that start with `rest`, which is the end of `opening`, and then have bytes that may not follow `opening`.
    pub(crate) fn forbidden_completions(&self, rest: &str, opening: &str) -> Vec<u32> {
        let tokens = self.initial_matcher.lock().unwrap_or_else(PoisonError::into_inner).tok_env();
        let Ok(tokens) = tokens else { return Vec::new() };
        let trie = tokens.tok_trie();
        let mut matcher = None;
        let is_forbidden = |&id: &u32| {
            let Some(more) = trie.token(id).strip_prefix(rest.as_bytes()).filter(|more| !more.is_empty())
            else {
                return false;
            };
            let more = trie.greedy_tokenize(more);
            let matcher = matcher.get_or_insert_with(|| self.resume(opening.as_bytes()));
            matcher.as_mut().is_some_and(|matcher| matcher.validate_tokens(&more).ok() != Some(more.len()))
        };
        (0..trie.vocab_size() as u32).filter(is_forbidden).collect()
    }
}

/// Builds llguidance's token trie. Control tokens that occur within messages count as their text, so that a grammar sees
/// only text, as the answer parser does.
fn factory(
    tokenizer: &Tokenizer,
    vocabulary: u32,
    stop_tokens: &[u32],
    call_format: CallFormat,
) -> Result<ParserFactory, String> {
    let inline = INLINE.iter().chain(call_format.openers()).chain(call_format.inner_markers());
    let inline = Vec::from_iter(inline.map(|spelling| tokenizer.control(spelling)));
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
