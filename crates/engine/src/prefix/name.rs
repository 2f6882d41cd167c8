//! Prefixes are found by hashes of their tokens, in memory and on disk alike.

use std::fmt;

use blake3::Hasher;
use minke_graph::Class;

use crate::{SequenceId, Token};

fn short(hasher: &Hasher) -> u128 {
    u128::from_le_bytes(hasher.finalize().as_bytes().as_chunks().0[0])
}

/// The build, devices, kernels and precision that computed a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin(pub u128);

impl Origin {
    /// Of a cache that one device began and another went on with.
    pub const MIXED: Self = Self(0);
    /// In the name of an entry of version 1, which says neither what computed it nor from exactly which weights.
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

/// Two prefixes of one name have the same bits in their caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Name {
    pub len: usize,
    /// Of the salt and the token ids.
    ids: u128,
    /// Of the origin and each token's class.
    history: u128,
    pub origin: Origin,
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('-');
        let len = parts.next()?.parse().ok()?;
        let hashes = parts.map(|part| u128::from_str_radix(part, 16).ok()).collect::<Option<Vec<_>>>()?;
        match hashes[..] {
            [ids, history] => Some(Self { len, ids, history, origin: Origin::UNKNOWN }),
            [ids, history, origin] => Some(Self { len, ids, history, origin: Origin(origin) }),
            _ => None,
        }
    }

    pub fn with_origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:032x}-{:032x}", self.len, self.ids, self.history)?;
        if self.origin == Origin::UNKNOWN { Ok(()) } else { write!(f, "-{:032x}", self.origin.0) }
    }
}

/// Names ever longer prefixes of some tokens, in one pass over them.
pub(crate) struct Namer {
    pub origin: Origin,
    /// The tokens that have been hashed.
    pub done: usize,
    ids: Hasher,
    history: Hasher,
}

impl Namer {
    pub fn new(salt: CacheSalt, origin: Origin) -> Self {
        let history = Hasher::new().update(&origin.0.to_le_bytes()).clone();
        Self { origin, done: 0, ids: salt.hasher(), history }
    }

    /// `prefix` must start with the tokens of the last call.
    pub fn name(&mut self, prefix: &[Token]) -> Name {
        let new = &prefix[std::mem::replace(&mut self.done, prefix.len())..];
        let mut ids = Vec::with_capacity(4 * new.len());
        for token in new {
            ids.extend(token.id.to_le_bytes());
            // The ids of all pictures are alike.
            ids.extend(token.pictured.iter().flat_map(|pictured| pictured.key));
        }
        self.ids.update(&ids);
        self.history.update(&Vec::from_iter(new.iter().map(|token| u8::from(token.class == Class::Output))));
        Name { len: prefix.len(), ids: short(&self.ids), history: short(&self.history), origin: self.origin }
    }
}

/// How closely a checkpoint must agree with a sequence of the same token ids. Each level includes those after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Agreement {
    Ids,
    Origin,
    /// Also in which tokens were generated, and so in every bit.
    Exact,
}

/// What a sequence could start from.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub tokens: &'a [Token],
    pub salt: CacheSalt,
    pub origin: Origin,
    pub least: Agreement,
    /// Only the checkpoints of this request count.
    pub family: Option<SequenceId>,
}

impl Query<'_> {
    /// The names that will do, the best last: the longest, and of equally long ones that which agrees most.
    pub fn rank(&self, names: impl Iterator<Item = Name>) -> Vec<Name> {
        let mut names: Vec<_> = names.filter(|name| (1..=self.tokens.len()).contains(&name.len)).collect();
        names.sort_by_key(|name| (name.len, name.history));
        let mut namer = Namer::new(self.salt, self.origin);
        let mut ranked = Vec::new();
        for equally_long in names.chunk_by(|a, b| a.len == b.len) {
            let wanted = namer.name(&self.tokens[..equally_long[0].len]);
            for &name in equally_long.iter().filter(|name| name.ids == wanted.ids) {
                let agreement = match name {
                    _ if name == wanted => Agreement::Exact,
                    _ if name.origin == wanted.origin => Agreement::Origin,
                    _ => Agreement::Ids,
                };
                ranked.extend((agreement >= self.least).then_some((agreement, name)));
            }
        }
        ranked.sort_by_key(|&(agreement, name)| (name.len, agreement));
        ranked.into_iter().map(|(_, name)| name).collect()
    }
}
