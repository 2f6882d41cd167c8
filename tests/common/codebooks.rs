//! Makes a model with a format of Unsloth's llama.cpp fork, and that format's codebook.

use std::fs;
use std::path::Path;

use minke_formats::{Checkpoint, Format, Rng};

const EXPERTS: &str = "blk.1.ffn_up_exps.weight";

/// Rewrites the tensor [`EXPERTS`] of a GGUF in place, in a smaller format. `blocks` gets its shape and returns its
/// bytes.
pub fn retype(model: &Path, format: Format, blocks: impl Fn(&[usize]) -> Vec<u8>) {
    let mut file = fs::read(model).unwrap();
    let old = Checkpoint::open(model).unwrap().tensor(EXPERTS).unwrap().clone();
    let data = old.planes()[0].mapping().unwrap().1.start;
    let new = blocks(old.shape());
    drop(old);
    let name = file.windows(EXPERTS.len()).position(|bytes| bytes == EXPERTS.as_bytes()).unwrap();
    file[name + EXPERTS.len() + 4 + 3 * 8..][..4].copy_from_slice(&format.ggml_type().unwrap().to_le_bytes());
    file[data..][..new.len()].copy_from_slice(&new);
    fs::write(model, file).unwrap();
}

/// The blocks of a random IQ1_XXS tensor.
pub fn seeded(shape: &[usize]) -> Vec<u8> {
    Rng::new(1).tensor("t", Format::IQ1_XXS, shape, 0.2).planes()[0].to_vec()
}

/// Writes a codebook for IQ1_XXS that has every fourth point of IQ1_S's codebook.
pub fn write_grid(folder: &Path) {
    let whole = Rng::new(0).tensor("t", Format::IQ1_S, &[256], 1.0);
    let points = whole.codebook().chunks(8).step_by(4).flatten().map(|&value| value as u8);
    let header = b"{'descr': '|i1', 'fortran_order': False, 'shape': (512, 8), }\n";
    let npy = [&b"\x93NUMPY\x01\x00"[..], &[header.len() as u8, 0], header, &Vec::from_iter(points)].concat();
    fs::write(folder.join("iq1_xxs.grid.npy"), npy).unwrap();
}
