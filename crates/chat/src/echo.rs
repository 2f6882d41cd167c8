//! Answers as the tokens that they were generated in.
//!
//! A client sends an answer back trimmed, or with its arguments in another order, and a model does not always choose the
//! tokens that the tokenizer would. Rendering it anew would part from the cached state at the first difference. So an
//! answer is kept under the prompt that led to it and its meaning, and takes the place of a rendering that has both.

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
/// What an entry costs beside its tokens.
const ENTRY_TOKENS: usize = 32;

/// The prompt that an answer follows.
#[derive(Clone, Copy, Debug)]
pub struct PromptHash(Hash);

impl PromptHash {
    /// Of the answer to a prompt. Only a request with the same salt finds it again.
    pub fn of(prompt: &Prompt, salt: CacheSalt) -> Self {
        Self(salt.hasher().update(prompt.text.as_bytes()).finalize())
    }
}

/// The answers that were given lately.
pub struct AnswerCache {
    vocabulary: usize,
    held: Mutex<Held>,
    disk: Option<Disk>,
}

/// Where answers outlive the process, as the cached states do.
pub struct AnswerStore {
    /// Has the prefix cache too.
    pub store: Arc<dyn Store>,
    /// The model's key there.
    pub key: WeightsKey,
    /// Describes the build, backend, precision and kernels.
    pub origin: String,
    /// Whether answers of another origin count too.
    pub takes_any_origin: bool,
}

/// A record is the hash of its origin, then the ids, 4 bytes each and little-endian. Version 1 has only the ids, on a shelf
/// for the vocabulary.
struct Disk {
    store: Arc<dyn Store>,
    namespace: String,
    origin: Hash,
    takes_any_origin: bool,
    version_1_namespace: Option<String>,
}

#[derive(Default)]
struct Held {
    /// When the young generation is full, the old is dropped. Use makes an entry young again.
    young: HashMap<Hash, Vec<u32>>,
    old: HashMap<Hash, Vec<u32>>,
    young_tokens: usize,
}

impl AnswerCache {
    /// Without a store, they are only in memory.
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
        Self { vocabulary, held: Mutex::default(), disk }
    }

    /// Keeps the tokens of an answer that has been parsed as `turn`.
    pub fn remember(&self, opening: PromptHash, turn: &Turn, tokens: Vec<u32>) {
        let key = key(opening, turn);
        if let Some(Disk { store, namespace, origin, .. }) = &self.disk {
            let ids = tokens.iter().flat_map(|id| id.to_le_bytes());
            store.write(namespace, &key.to_hex(), origin.as_bytes().iter().copied().chain(ids).collect());
        }
        self.held().insert(key, tokens);
    }

    /// The ids of a conversation's prompt, with each answer that is known under this salt in its own tokens.
    pub fn encode(
        &self,
        conversation: &Conversation,
        prompt: &Prompt,
        salt: CacheSalt,
        tokenizer: &Tokenizer,
    ) -> Result<Encoded> {
        let (mut ids, mut encoded, mut hasher) = (Vec::new(), 0, salt.hasher());
        for (turn, place) in conversation.turns().zip(&prompt.turns) {
            let hashed = hasher.count() as usize;
            let Some(place) = place.as_ref().filter(|place| place.start >= hashed.max(encoded)) else {
                continue;
            };
            let opening = PromptHash(hasher.update(&prompt.text.as_bytes()[hashed..place.start]).finalize());
            let known = self.recall(key(opening, turn));
            if let Some(tokens) =
                known.filter(|tokens| tokens.iter().all(|&id| (id as usize) < self.vocabulary))
            {
                ids.extend(prompt.encode_part(encoded..place.start, tokenizer)?.into_iter().chain(tokens));
                encoded = place.end;
            }
        }
        ids.extend(prompt.encode_part(encoded..prompt.text.len(), tokenizer)?);
        Ok(prompt.with_images(ids, tokenizer))
    }

    fn recall(&self, key: Hash) -> Option<Vec<u32>> {
        let name = key.to_hex();
        let in_memory = self.held().get(key);
        let tokens = in_memory.or_else(|| self.disk.as_ref()?.read(&name))?;
        if let Some(disk) = &self.disk {
            for namespace in disk.version_1_namespace.iter().chain([&disk.namespace]) {
                disk.store.renew(namespace, vec![name.to_string()]);
            }
        }
        self.held().insert(key, tokens.clone());
        Some(tokens)
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Held {
    fn insert(&mut self, key: Hash, tokens: Vec<u32>) {
        if self.young_tokens > GENERATION_TOKENS {
            (self.old, self.young_tokens) = (std::mem::take(&mut self.young), 0);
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
    let calls = turn.calls.iter().map(|call| json!([call.name, meaning_of(&call.arguments)]));
    let meaning = json!([turn.reasoning.trim(), turn.text.trim(), Vec::from_iter(calls)]);
    blake3::keyed_hash(prompt.as_bytes(), meaning.to_string().as_bytes())
}

fn meaning_of(arguments: &str) -> Value {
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

/// With sorted keys, and numbers as JavaScript has them, to which 1.0 is 1.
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
