//! Long contexts, and the KV cache types that make them fit.

use minke_graph::Storage;
use minke_testing::{fixture, read_safetensors};

#[test]
fn packing_rounds_as_pytorch_does() {
    let recorded = read_safetensors(&fixture("packed.safetensors"));
    for (name, storage) in [("kv", Storage::Fp8(448)), ("index", Storage::Fp4)] {
        let tensor = recorded.tensor(name).unwrap();
        let mut values = tensor.to_f32();
        for row in values.chunks_mut(tensor.cols()) {
            storage.round(row);
        }
        assert!(values == recorded.tensor(&format!("{name}.rounded")).unwrap().to_f32(), "{name}");
    }
}
