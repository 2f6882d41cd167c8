//! Long contexts, and the KV cache types that make them fit.

use minke_testing::{fixture, scratch, synth};

use crate::common::minke;

/// The tiny preset has V4-Flash's head widths, and these are V4-Flash's 43 compression ratios.
#[test]
fn a_packed_token_of_v4_flash_takes_3_5_kb() {
    let folder = scratch();
    let model = synth(folder.path(), &format!("--layers 0,0{},4", ",4,128".repeat(20)));
    let cache = |context: usize| {
        minke(&format!("inspect --backend cpu --cache-type packed -c {context}")).model(&model).json()["plan"]
            ["cache_bytes"]
            .as_u64()
            .unwrap()
    };
    assert_eq!((cache(8192) - cache(4096)) / 4096, 3514);
    minke("run Hi --cache-type packed").model(&fixture("llama")).fails("no packed form", "--cache-type f16");
}
