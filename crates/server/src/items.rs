//! The output items of recent Responses, for `item_reference`. Vercel's AI SDK sends earlier answers back that way by default.
//!
//! Items are kept only in memory, and apart for each API key.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use minke_engine::CacheSalt;
use serde_json::Value;

use crate::limits;

/// The bytes charged for an item beside its JSON text.
const ENTRY_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct ItemStore(Mutex<HashMap<CacheSalt, ItemLru>>);

/// One API key's items. The least recently used is evicted first.
#[derive(Default)]
struct ItemLru {
    /// By id: the item's JSON, and the value of `uses` at its last use.
    items: HashMap<String, (String, u64)>,
    by_use: BTreeMap<u64, String>,
    uses: u64,
    bytes: usize,
}

impl ItemStore {
    pub fn insert(&self, key: CacheSalt, item: &Value) {
        if let Some(id) = item["id"].as_str() {
            self.lock().entry(key).or_default().insert(id.to_owned(), item.to_string(), limits::ITEM_BYTES);
        }
    }

    pub fn get(&self, key: CacheSalt, id: &str) -> Option<Value> {
        let json = self.lock().get_mut(&key)?.get(id)?;
        serde_json::from_str(&json).ok()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<CacheSalt, ItemLru>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ItemLru {
    fn insert(&mut self, id: String, json: String, max_bytes: usize) {
        self.remove(&id);
        self.uses += 1;
        self.bytes += json.len() + ENTRY_BYTES;
        self.by_use.insert(self.uses, id.clone());
        self.items.insert(id, (json, self.uses));
        while self.bytes > max_bytes
            && let Some(oldest) = self.by_use.values().next().cloned()
        {
            self.remove(&oldest);
        }
    }

    fn get(&mut self, id: &str) -> Option<String> {
        let json = self.remove(id)?;
        self.insert(id.to_owned(), json.clone(), usize::MAX);
        Some(json)
    }

    fn remove(&mut self, id: &str) -> Option<String> {
        let (json, used) = self.items.remove(id)?;
        self.by_use.remove(&used);
        self.bytes -= json.len() + ENTRY_BYTES;
        Some(json)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_store_is_bounded_and_keeps_what_is_referred_to() {
        let mut recent = super::ItemLru::default();
        for id in 0..100 {
            recent.insert(id.to_string(), "x".repeat(744), 10_000);
            assert!(recent.get("0").is_some());
        }
        assert_eq!((recent.items.len(), recent.get("99").is_some(), recent.get("50")), (10, true, None));
    }
}
