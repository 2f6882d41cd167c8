//! Engram's hash from n-grams to table rows. Some publishers store its constants, and for the others they are derived.

use minke_formats::gguf::Value;
use minke_formats::{Checkpoint, Result};

use super::{MAX_ORDER, multipliers, token_map};
use crate::keys::{Key, Keys};
use crate::spec::{Kind, Spec};

const LAYERS: Key = Key("engram_layer_ids", "ple.layers|engram.layer_ids");
const ORDER: Key = Key("engram_max_ngram_size", "ple.ngram_size");
const HEADS: Key = Key("engram_n_heads", "ple.heads_per_ngram");
const WIDTH: Key = Key("engram_head_dim", "embedding_length_per_layer_input");
const LEAST_PRIME: Key = Key("engram_vocab_size", "engram.vocab_size");
const FOLDED_IDS: Key = Key("engram_compressed_vocab_size", "engram.compressed_vocab_size");
const PAD: Key = Key("engram_pad_token_id", "engram.pad_token_id");
const FOLDED_PAD: Key = Key("", "engram.pad_id");
const PRIMES: Key = Key("", "ple.head_vocab_sizes|engram.primes");
const OFFSETS: Key = Key("", "ple.head_offsets");
const MULTIPLIERS: Key = Key("", "ple.layer_multipliers|engram.multipliers");
const MAP: Key = Key("", "engram.token_map");

const MAX_LAYERS: usize = 16;
const MAX_HEADS: usize = 32;
const MAX_ROWS: usize = 1 << 30;

/// The sizes of a model's Engram.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    /// The indices of the layers that have Engram, ascending.
    pub layers: Vec<usize>,
    /// The longest n-gram, in tokens. Every length from 2 up to this is looked up.
    pub order: usize,
    /// Hash heads: the table rows that are read for each n-gram length.
    pub heads: usize,
    /// Values in a table row.
    pub width: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub shape: Shape,
    /// Whether the layout is llama.cpp's: the layers share one table, and the gate's two weights are multiplied
    /// already.
    pub merged: bool,
    /// `[layers, columns]`: each hash's modulus, which is the number of table rows that it spreads over.
    pub(super) primes: Vec<u64>,
    /// `[layers, columns]`: each hash's first row in its table.
    offsets: Vec<u64>,
    /// `[layers, order]`.
    multipliers: Vec<u64>,
    /// For each token id, the folded id that it shares with its other spellings.
    pub(super) map: Vec<u32>,
    /// The folded id that pads an n-gram before the start of the sequence.
    pad: u32,
}

impl Shape {
    /// The table rows that a token reads in one layer: one for each n-gram length and hash head.
    pub fn columns(&self) -> usize {
        (self.order - 1) * self.heads
    }

    fn read(keys: &Keys, layers: Vec<usize>) -> Result<Self> {
        if keys.has(ORDER) || !keys.has(MULTIPLIERS) {
            let order = keys.count(ORDER, 2..=MAX_ORDER)?;
            let heads = keys.count(HEADS, 1..=MAX_HEADS)?;
            return Ok(Self { layers, order, heads, width: keys.width(WIDTH, 4096)? });
        }
        // ds4's GGUFs have no keys for the sizes. They follow from the lengths of its lists and the name of its
        // encoding.
        let each = |key| keys.get::<Vec<u64>>(key).map(|list| list.len() / layers.len());
        let order = each(MULTIPLIERS)?.clamp(2, MAX_ORDER);
        let heads = (each(PRIMES)? / (order - 1)).clamp(1, MAX_HEADS);
        let encoding = Key("", "engram.encoding");
        let row_bytes = keys.get::<&str>(encoding)?.strip_prefix("e4m3_e8m0_32_row");
        let row_bytes = row_bytes.and_then(|bytes| bytes.parse::<u16>().ok()).filter(|&bytes| bytes >= 33);
        let row_bytes = row_bytes.ok_or_else(|| keys.bad(encoding, "e4m3_e8m0_32_row264"))?;
        Ok(Self { layers, order, heads, width: usize::from(row_bytes) / 33 * 32 })
    }
}

impl Config {
    /// Derives the hash's primes and multipliers as DeepSeek does.
    pub fn derived(shape: Shape, least_prime: usize, map: Vec<u32>, pad_token: usize) -> Self {
        let is_prime = |n: &u64| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
        let primes = (least_prime as u64..).filter(is_prime).take(shape.layers.len() * shape.columns());
        let ids = token_map::count(&map);
        let multipliers =
            shape.layers.iter().flat_map(|&layer| multipliers::for_layer(layer, ids).take(shape.order));
        let primes = primes.collect();
        let multipliers = multipliers.collect();
        let pad = map[pad_token];
        Self { shape, merged: false, primes, offsets: Vec::new(), multipliers, map, pad }.laid_out(false)
    }

    /// Sets the offsets, so that each hash's rows follow the previous hash's: in one `merged` table, or in one for each
    /// layer.
    pub fn laid_out(self, merged: bool) -> Self {
        let tables = self.primes.chunks(if merged { self.primes.len() } else { self.shape.columns() });
        let starts =
            |primes: &[u64]| Vec::from_iter((0..primes.len()).map(|at| primes[..at].iter().sum::<u64>()));
        Self { offsets: tables.flat_map(starts).collect(), merged, ..self }
    }

    pub fn read(
        checkpoint: &Checkpoint,
        keys: &Keys,
        depth: usize,
        vocabulary: usize,
    ) -> Result<Option<Self>> {
        let layers: Vec<usize> = keys.optional(LAYERS)?.unwrap_or_default();
        let Some(&last) = layers.last() else { return Ok(None) };
        let ascend = layers.is_sorted_by(|a, b| a < b) && last < depth && layers.len() <= MAX_LAYERS;
        keys.require(LAYERS, ascend, &format!("up to {MAX_LAYERS} of the {depth} layers, in order"))?;
        let shape = Shape::read(keys, layers)?;

        let mut map = keys.optional(MAP)?.map_or_else(|| token_map::read(checkpoint), Ok)?;
        keys.require(MAP, !map.is_empty(), "a list with an id for each token")?;
        let ids = token_map::count(&map);
        let expected = format!("the {ids} that the model's own tokenizer gives");
        keys.require(
            FOLDED_IDS,
            keys.optional(FOLDED_IDS)?.is_none_or(|stated: u64| stated == ids),
            &expected,
        )?;
        let pad = match keys.optional::<u32>(FOLDED_PAD)? {
            Some(folded) => {
                map.iter().position(|&id| id == folded).ok_or_else(|| keys.bad(FOLDED_PAD, "in the map"))?
            }
            None => keys.count(PAD, 0..=map.len() - 1)?,
        };
        // An embedding may have more rows than there are tokens.
        map.resize(map.len().max(vocabulary), map[pad]);
        if !keys.has(PRIMES) {
            return Ok(Some(Self::derived(shape, keys.count(LEAST_PRIME, 2..=MAX_ROWS)?, map, pad)));
        }

        let list = |key, each: usize, allowed: std::ops::RangeInclusive<u64>| {
            let list = keys.get::<Vec<u64>>(key)?;
            let len = each * shape.layers.len();
            let fits = list.len() == len && list.iter().all(|item| allowed.contains(item));
            let expected = format!("{len} numbers from {} to {}", allowed.start(), allowed.end());
            keys.require(key, fits, &expected).map(|()| list)
        };
        let primes = list(PRIMES, shape.columns(), 1..=MAX_ROWS as u64)?;
        let multipliers = list(MULTIPLIERS, shape.order, 0..=u64::MAX)?;
        let merged = keys.has(OFFSETS);
        let offsets = if merged { list(OFFSETS, shape.columns(), 0..=1 << 40)? } else { Vec::new() };
        let stated = Self { pad: map[pad], shape, merged, primes, offsets, multipliers, map };
        Ok(Some(if merged { stated } else { stated.laid_out(false) }))
    }

    /// The metadata keys to write, with the types that llama.cpp's converter gives them. The GGUF keys describe a
    /// merged table.
    pub fn keys(&self) -> Vec<(Key, Value)> {
        let Shape { layers, order, heads, width } = &self.shape;
        let count = |value: usize| Value::U32(value as u32);
        let rows = self.primes.chunks(self.shape.columns()).map(|primes| primes.iter().sum());
        vec![
            (LAYERS, Value::U32s(layers.iter().map(|&layer| layer as u32).collect())),
            (ORDER, count(*order)),
            (HEADS, count(*heads)),
            (WIDTH, count(*width)),
            (LEAST_PRIME, count(self.primes[0] as usize)),
            (FOLDED_IDS, count(token_map::count(&self.map) as usize)),
            (PAD, count(self.map.iter().position(|&id| id == self.pad).expect("a token pads"))),
            (Key("engram_num_embeddings", ""), Value::U64s(rows.collect())),
            (PRIMES, Value::U64s(self.primes.clone())),
            (OFFSETS, Value::U64s(self.offsets.clone())),
            (MULTIPLIERS, Value::U64s(self.multipliers.clone())),
            (MAP, Value::I32s(self.map.iter().map(|&id| id as i32).collect())),
        ]
    }

    /// The specs of the tables.
    pub fn tables(&self) -> impl Iterator<Item = Spec> {
        let each = if self.merged { self.primes.len() } else { self.shape.columns() };
        let tables = self.primes.chunks(each).zip(self.offsets.chunks(each)).zip(&self.shape.layers);
        tables.map(|((primes, offsets), &layer)| {
            let rows = primes.iter().zip(offsets).map(|(prime, offset)| prime + offset).max().unwrap_or(0);
            let shape = [rows.try_into().unwrap_or(usize::MAX), self.shape.width];
            Spec::new((!self.merged).then_some(layer), "engram.embed.weight", Kind::Table, &shape)
        })
    }

    /// Hashes an n-gram to a table and a row in it. `column` counts through all layers' columns, and `ids` are newest
    /// first.
    pub(super) fn locate(&self, ids: &[Option<u32>], column: usize) -> (usize, usize) {
        let layer = column / self.shape.columns();
        let tokens = column % self.shape.columns() / self.shape.heads + 2;
        let folded = ids[..tokens].iter().map(|id| id.map_or(self.pad, |id| self.map[id as usize]));
        let products = folded.zip(&self.multipliers[layer * self.shape.order..]);
        let hash = products.fold(0, |hash, (id, multiplier)| hash ^ multiplier.wrapping_mul(id.into()));
        (if self.merged { 0 } else { layer }, (self.offsets[column] + hash % self.primes[column]) as usize)
    }
}
