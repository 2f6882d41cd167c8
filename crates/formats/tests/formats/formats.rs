//! Weight formats against the libraries that define them, bit for bit.

use minke_formats::{Checkpoint, Format};
use minke_testing::{fixture, hex, read_json, read_safetensors};
use sha2::{Digest, Sha256};

#[test]
fn every_format_decodes_as_its_own_library_decodes_it() {
    let ggml = Checkpoint::open(&fixture("blocks.gguf")).unwrap();
    let scaled = read_safetensors(&fixture("blocks.safetensors"));
    let hashes = read_json(&fixture("blocks.json"));
    // A file has one size of FP8 tile. V4.1's is checked with that model.
    for format in Format::weights()
        .filter(|format| ![Format::F32, Format::V41_FP8].contains(format) && !format.needs_user_codebook())
    {
        let name = format.to_string();
        let tensor =
            ggml.tensor(&name).or_else(|_| scaled.tensor(&format!("{name}.weight"))).unwrap().with_cols(256);
        // Adding zero turns -0 into 0.
        let bytes: Vec<_> = tensor.to_f32().iter().flat_map(|value| (value + 0.0).to_le_bytes()).collect();
        assert!(tensor.format() == format && hex(&Sha256::digest(bytes)) == hashes[&name], "{name}");
    }
}

#[test]
fn encoders_give_the_bytes_that_gguf_gives() {
    let file = Checkpoint::open(&fixture("blocks.gguf")).unwrap();
    let hashes = read_json(&fixture("blocks.json"));
    for format in [Format::BF16, Format::Q8_0, Format::Q4_0] {
        let bytes = file.tensor("plain").unwrap().encode(format);
        assert_eq!(hex(&Sha256::digest(bytes)), hashes[format!("plain as {format}")], "{format}");
    }
}
