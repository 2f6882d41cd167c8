//! The keys of the prefix cache: hashes of a prefix's tokens, in memory and on disk alike.

use std::fmt;

use blake3::Hasher;
use minke_graph::Phase;

use crate::{SequenceId, Token};

fn short(hasher: &Hasher) -> u128 {
    u128::from_le_bytes(hasher.finalize().as_bytes().as_chunks().0[0])
}

/// A hash of the arithmetic that computed a KV cache: the build, devices, kernels and precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin(pub u128);

impl Origin {
    /// For a KV cache that was begun with one arithmetic and continued with another.
    pub const MIXED: Self = Self(0);
    /// In the key of a snapshot of version 1, which says neither what computed it nor from exactly which weights.
    pub const UNKNOWN: Self = Self(1);

    pub fn of(description: &str) -> Self {
        Self(short(Hasher::new().update(description.as_bytes())))
    }
}

/// Requests share cached prefixes only if their salts are equal, as with vLLM's `cache_salt`. The default is no salt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CacheSalt(Option<[u8; 32]>);

impl CacheSalt {
    /// A salt within this one. `kind` keeps equal values of different meanings apart.
    pub fn with(self, kind: &str, value: &[u8]) -> Self {
        Self(Some(self.hasher().update(kind.as_bytes()).update(&[0]).update(value).finalize().into()))
    }

    /// Gives hashes that no other salt does.
    pub fn hasher(self) -> Hasher {
        self.0.map_or_else(Hasher::new, |key| Hasher::new_keyed(&key))
    }
}

/// Two prefixes with the same key have the same bits in their KV caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PrefixKey {
    pub len: usize,
    /// A hash of the salt and the token ids.
    ids: u128,
    /// A hash of the origin and each token's phase. Prefill and decode kernels round differently.
    phases: u128,
    pub origin: Origin,
}

impl PrefixKey {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('-');
        let len = parts.next()?.parse().ok()?;
        let hashes = parts.map(|part| u128::from_str_radix(part, 16).ok()).collect::<Option<Vec<_>>>()?;
        match hashes[..] {
            [ids, phases] => Some(Self { len, ids, phases, origin: Origin::UNKNOWN }),
            [ids, phases, origin] => Some(Self { len, ids, phases, origin: Origin(origin) }),
            _ => None,
        }
    }

    pub fn with_origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }
}

impl fmt::Display for PrefixKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:032x}-{:032x}", self.len, self.ids, self.phases)?;
        if self.origin == Origin::UNKNOWN { Ok(()) } else { write!(f, "-{:032x}", self.origin.0) }
    }
}

/// Gives the keys of ever longer prefixes of some tokens, in one pass over them.
pub(super) struct KeyHasher {
    pub origin: Origin,
    /// The number of tokens that have been hashed.
    pub hashed: usize,
    ids: Hasher,
    phases: Hasher,
}

impl KeyHasher {
    pub fn new(salt: CacheSalt, origin: Origin) -> Self {
        let phases = Hasher::new().update(&origin.0.to_le_bytes()).clone();
        Self { origin, hashed: 0, ids: salt.hasher(), phases }
    }

    /// `prefix` must start with the tokens of the last call.
    pub fn key(&mut self, prefix: &[Token]) -> PrefixKey {
        let new = &prefix[std::mem::replace(&mut self.hashed, prefix.len())..];
        let mut ids = Vec::with_capacity(4 * new.len());
        for token in new {
            ids.extend(token.id.to_le_bytes());
            // The token ids of all images are alike.
            ids.extend(token.image_token.iter().flat_map(|image_token| image_token.key));
        }
        self.ids.update(&ids);
        self.phases.update(&Vec::from_iter(new.iter().map(|token| u8::from(token.phase == Phase::Decode))));
        PrefixKey {
            len: prefix.len(),
            ids: short(&self.ids),
            phases: short(&self.phases),
            origin: self.origin,
        }
    }
}

/// How closely a snapshot must agree with a sequence of the same token ids. Each level includes those after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Agreement {
    Ids,
    Origin,
    /// Also in which tokens were generated, and so in every bit.
    Exact,
}

/// A lookup in the prefix cache.
#[derive(Clone, Copy)]
pub(super) struct Query<'a> {
    pub tokens: &'a [Token],
    pub salt: CacheSalt,
    pub origin: Origin,
    pub min_agreement: Agreement,
    /// If set, only the snapshots of this request count.
    pub only_request: Option<SequenceId>,
}

impl Query<'_> {
    /// The keys that will do, the best last: the longest, and of equally long ones that which agrees most.
    pub fn rank(&self, keys: impl Iterator<Item = PrefixKey>) -> Vec<PrefixKey> {
        let mut keys: Vec<_> = keys.filter(|key| (1..=self.tokens.len()).contains(&key.len)).collect();
        keys.sort_by_key(|key| (key.len, key.phases));
        let mut hasher = KeyHasher::new(self.salt, self.origin);
        let mut ranked = Vec::new();
        for equally_long in keys.chunk_by(|a, b| a.len == b.len) {
            let wanted = hasher.key(&self.tokens[..equally_long[0].len]);
            for &key in equally_long.iter().filter(|key| key.ids == wanted.ids) {
                let agreement = match key {
                    _ if key == wanted => Agreement::Exact,
                    _ if key.origin == wanted.origin => Agreement::Origin,
                    _ => Agreement::Ids,
                };
                ranked.extend((agreement >= self.min_agreement).then_some((agreement, key)));
            }
        }
        ranked.sort_by_key(|&(agreement, key)| (key.len, agreement));
        ranked.into_iter().map(|(_, key)| key).collect()
    }
}
