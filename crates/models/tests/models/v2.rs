//! What only DeepSeek-V2 has: MLA with absorbed projections. Its logits are checked in the suite's `references`.

use minke_engine::Engine;
use minke_formats::{Checkpoint, Format, Tensor};
use minke_models::Model;
use minke_testing::{Device, Driver, EXACT, distance, fixture, random_tokens, settings};
use pollster::block_on;

#[test]
fn only_the_mla_latent_is_cached() {
    let (_, resources) = Model::load(&Checkpoint::open(&fixture("v2-old.gguf")).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(resources.caches().map(|cache| cache.width)), [32 + 16; 3]);
}

#[test]
fn quantised_keys_are_transposed_without_loss() {
    let mut checkpoint = Checkpoint::open(&fixture("v2-old.gguf")).unwrap();
    let original = checkpoint.tensor("blk.1.attn_kv_b.weight").unwrap();
    let blocks =
        Tensor::new(original.name(), Format::Q4_0, original.shape(), [original.encode(Format::Q4_0).into()])
            .unwrap();
    let [floats, blocks] = [Tensor::from_f32(original.name(), original.shape(), &blocks.to_f32()), blocks]
        .map(|tensor| {
            checkpoint.add_tensor(tensor);
            let (model, resources) = Model::load(&checkpoint).unwrap();
            let engine =
                block_on(Engine::new(model, resources, vec![Device::Cpu.open()], &settings(|_| {}), &|_| {}));
            engine.unwrap().logits(&random_tokens(0, 20), 15).concat()
        });
    assert!(distance(&floats, &blocks) < EXACT);
}
