//! The answer cache: remembers the tokens in which each answer was generated, so that the next turn hits the prefix cache.
//!
//! A client sends an answer back trimmed, or with its arguments in another order, and a model does not always choose the
//! tokens that the tokenizer would. Tokenizing it again would miss the prefix cache from the first difference on. So an
//! answer's tokens are stored under a hash of the prompt that led to it and of its normalized content, and they replace any
//! later rendering of an answer with the same hash.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use blake3::Hash;
use minke_engine::{CacheSalt, Store, WeightsKey};
use minke_tokenizer::Tokenizer;
use serde_json::{Value, json};

use crate::numbers::{fits_a_float, map_numbers};
use crate::{Conversation, Encoded, Prompt, Result, Turn};

/// The most tokens in each of the two generations that are held in memory.
const GENERATION_TOKENS: usize = 1 << 21;
/// The tokens charged for an entry beside its own.
const ENTRY_TOKENS: usize = 32;

/// A hash of the prompt that an answer follows.
#[derive(Clone, Copy, Debug)]
pub struct PromptHash(Hash);

impl PromptHash {
    /// Hashes a prompt. Only a request with the same salt finds its answer again.
    pub fn of(prompt: &Prompt, salt: CacheSalt) -> Self {
        Self(salt.hasher().update(prompt.text.as_bytes()).finalize())
    }
}

/// The tokens of recent answers, in memory and optionally on disk.
pub struct AnswerCache {
    vocabulary: usize,
    memory: Mutex<InMemory>,
    disk: Option<Disk>,
}

/// Where the answer cache is kept on disk, so that it outlives the process as the prefix cache does.
pub struct AnswerStore {
    /// The disk store, which also holds the prefix cache.
    pub store: Arc<dyn Store>,
    /// Identifies the model's weights in the store.
    pub key: WeightsKey,
    /// Describes what computed the answers: the build, backend, precision and kernels.
    pub origin: String,
    /// Whether answers stored with another origin are used too.
    pub takes_any_origin: bool,
}

/// The answers on disk. A record is the hash of its origin, then the token ids as little-endian `u32`s. A record of version
/// 1 has only the ids, in a namespace that depends only on the vocabulary.
struct Disk {
    store: Arc<dyn Store>,
    namespace: String,
    origin: Hash,
    takes_any_origin: bool,
    version_1_namespace: Option<String>,
}

/// The answers in memory: an approximate LRU cache of two generations.
#[derive(Default)]
struct InMemory {
    /// When the young generation is full, the old is dropped. Use makes an entry young again.
    young: HashMap<Hash, Vec<u32>>,
    old: HashMap<Hash, Vec<u32>>,
    young_tokens: usize,
}

impl AnswerCache {
    /// An empty cache. Without a store, answers are kept only in memory.
    pub fn new(tokenizer: &Tokenizer, vocabulary: usize, store: Option<AnswerStore>) -> Self {
        let disk = store.map(|AnswerStore { store, key, origin, takes_any_origin }| {
            // A user's own tokenizer can give the same weights another vocabulary.
            let words: Vec<_> = (0..vocabulary as u32).map(|id| tokenizer.bytes(id)).collect();
            let words = words.join(&0xff);
            let namespace = |hash: Hash| format!("{}-answers", &hash.to_hex()[..32]);
            let version_1_namespace =
                (takes_any_origin && key.sampled.is_some()).then(|| namespace(blake3::hash(&words)));
            let namespace = format!("v2-{}", namespace(blake3::keyed_hash(&key.content, &words)));
            Disk {
                store,
                namespace,
                origin: blake3::hash(origin.as_bytes()),
                takes_any_origin,
                version_1_namespace,
            }
        });
        Self { vocabulary, memory: Mutex::default(), disk }
    }

    /// Stores the tokens of an answer that followed the prompt `prompt_hash`, and has been parsed as `turn`.
    pub fn remember(&self, prompt_hash: PromptHash, turn: &Turn, tokens: Vec<u32>) {
        let key = key(prompt_hash, turn);
        if let Some(Disk { store, namespace, origin, .. }) = &self.disk {
            let ids = tokens.iter().flat_map(|id| id.to_le_bytes());
            store.write(namespace, &key.to_hex(), origin.as_bytes().iter().copied().chain(ids).collect());
        }
        self.memory().insert(key, tokens);
    }

    /// Tokenizes a conversation's prompt. Each answer that is cached under this salt gets the tokens that it was generated
    /// in.
    pub fn encode(
        &self,
        conversation: &Conversation,
        prompt: &Prompt,
        salt: CacheSalt,
        tokenizer: &Tokenizer,
    ) -> Result<Encoded> {
        let mut ids = Vec::new();
        // The bytes of the prompt's text that `ids` covers.
        let mut encoded = 0;
        let mut hasher = salt.hasher();
        for (turn, range) in conversation.turns().zip(&prompt.turns) {
            let hashed = hasher.count() as usize;
            let Some(range) = range.as_ref().filter(|range| range.start >= hashed.max(encoded)) else {
                continue;
            };
            let prompt_hash =
                PromptHash(hasher.update(&prompt.text.as_bytes()[hashed..range.start]).finalize());
            let known = self.recall(key(prompt_hash, turn));
            if let Some(tokens) =
                known.filter(|tokens| tokens.iter().all(|&id| (id as usize) < self.vocabulary))
            {
                ids.extend(prompt.encode_part(encoded..range.start, tokenizer)?.into_iter().chain(tokens));
                encoded = range.end;
            }
        }
        ids.extend(prompt.encode_part(encoded..prompt.text.len(), tokenizer)?);
        Ok(prompt.with_images(ids, tokenizer))
    }

    fn recall(&self, key: Hash) -> Option<Vec<u32>> {
        let name = key.to_hex();
        let found = self.memory().get(key);
        let tokens = found.or_else(|| self.disk.as_ref()?.read(&name))?;
        if let Some(disk) = &self.disk {
            for namespace in disk.version_1_namespace.iter().chain([&disk.namespace]) {
                disk.store.renew(namespace, vec![name.to_string()]);
            }
        }
        self.memory().insert(key, tokens.clone());
        Some(tokens)
    }

    fn memory(&self) -> MutexGuard<'_, InMemory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl InMemory {
    fn insert(&mut self, key: Hash, tokens: Vec<u32>) {
        if self.young_tokens > GENERATION_TOKENS {
            self.old = std::mem::take(&mut self.young);
            self.young_tokens = 0;
        }
        let cost = tokens.len() + ENTRY_TOKENS;
        if self.young.insert(key, tokens).is_none() {
            self.young_tokens += cost;
        }
    }

    fn get(&self, key: Hash) -> Option<Vec<u32>> {
        self.young.get(&key).or(self.old.get(&key)).cloned()
    }
}

impl Disk {
    fn read(&self, name: &str) -> Option<Vec<u32>> {
        let read = |namespace| self.store.read(namespace, name, blake3::OUT_LEN + 4 * GENERATION_TOKENS);
        let current = read(&self.namespace).and_then(|record| {
            let (origin, ids) = record.split_first_chunk::<{ blake3::OUT_LEN }>()?;
            (self.takes_any_origin || self.origin == *origin).then(|| ids.to_vec())
        });
        let bytes = current.or_else(|| read(self.version_1_namespace.as_ref()?))?;
        Some(bytes.as_chunks().0.iter().map(|&id| u32::from_le_bytes(id)).collect())
    }
}

fn key(PromptHash(prompt): PromptHash, turn: &Turn) -> Hash {
    let calls = turn.calls.iter().map(|call| json!([call.name, normalized_arguments(&call.arguments)]));
    let content = json!([turn.reasoning.trim(), turn.text.trim(), Vec::from_iter(calls)]);
    blake3::keyed_hash(prompt.as_bytes(), content.to_string().as_bytes())
}

/// A call's arguments in a form that does not depend on spacing or on the order of keys.
fn normalized_arguments(arguments: &str) -> Value {
    match arguments.trim() {
        "" => json!({}),
        text => {
            // Two long ids that round to the same float are not the same.
            let exact = map_numbers(text, |number| {
                (!fits_a_float(number)).then(|| format!("[\"\\u0000\", \"{number}\"]"))
            });
            serde_json::from_str(&exact).map_or_else(|_| text.into(), canonical)
        }
    }
}

/// A value with sorted keys, and with numbers as floats, since a JavaScript client turns 1.0 into 1.
fn canonical(value: Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.into_iter().map(canonical).collect(),
        Value::Object(mut map) => {
            map.sort_keys();
            Value::Object(map.into_iter().map(|(key, value)| (key, canonical(value))).collect())
        }
        other => other,
    }
}
