//! A quick fingerprint of a model, whatever its files are called.
//!
//! It only samples the weights, so the disk cache adds a hash of the whole files. Disk cache entries of format version
//! 1 are filed under this fingerprint alone, so it must come out the same in every release.

use blake3::Hasher;
use minke_formats::Metadata;
use minke_graph::Resources;

use crate::Model;

/// A model up to this size is hashed whole. Of a larger one, about this many bytes are sampled.
const SAMPLED_BYTES: u64 = 32 << 20;
const SAMPLE_BYTES: usize = 4096;

/// Hashes the metadata keys that can change the model's output.
pub(crate) fn hash_header(config: &Metadata) -> blake3::Hash {
    let keys = config.entries().filter(|(key, _)| {
        !["general.", "tokenizer.", "split.", "_name"].iter().any(|start| key.starts_with(start))
    });
    let mut keys: serde_json::Value = keys.map(|(key, value)| (key.clone(), value.clone())).collect();
    keys.sort_all_objects();
    blake3::hash(keys.to_string().as_bytes())
}

/// Hashes every tensor's name, format and shape, and evenly spaced samples of its bytes. Experts that a file stacks are
/// sampled as one tensor.
pub(crate) fn sample(resources: &Resources, hasher: &mut Hasher) {
    let mut tensors: Vec<_> = resources.all_tensors().collect();
    tensors.sort_by_key(|tensor| tensor.name());
    let skip = tensors.iter().map(|tensor| tensor.size()).sum::<u64>().div_ceil(SAMPLED_BYTES) as usize;
    let mut passed = 0;
    for (index, tensor) in tensors.iter().enumerate() {
        if index == 0 || tensors[index - 1].name() != tensor.name() {
            passed = 0;
        }
        hasher.update(
            format!("{} {} {} {}", tensor.name(), tensor.format(), tensor.rows(), tensor.cols()).as_bytes(),
        );
        for plane in tensor.planes() {
            let starts = (0..plane.len()).step_by(SAMPLE_BYTES);
            for start in starts.clone().skip((skip - passed % skip) % skip).step_by(skip) {
                // An unreadable file gives a hash that no intact file has.
                let sample = plane.slice(start..plane.len().min(start + SAMPLE_BYTES)).load();
                hasher.update(sample.as_deref().unwrap_or_default());
            }
            passed += starts.len();
        }
        if tensor.format().needs_user_codebook() {
            hasher.update(&Vec::from_iter(tensor.codebook().iter().map(|&value| value as u8)));
        }
    }
}

impl Model {
    /// A fingerprint of the hyperparameters and the weights. It covers a drafter, whose ring buffers are in every
    /// snapshot of the KV cache, but not a vision encoder.
    pub fn identity(&self, resources: &Resources) -> [u8; 32] {
        let mut hasher = Hasher::new();
        sample(resources, hasher.update(self.header.as_bytes()));
        for plane in self.lookup.iter().flat_map(|lookup| lookup.samples()) {
            hasher.update(&plane);
        }
        hasher.finalize().into()
    }
}
