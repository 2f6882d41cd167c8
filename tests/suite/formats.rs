//! Weight formats against the libraries that define them, bit for bit.

use minke_formats::Checkpoint;
use minke_testing::reference;

use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Reference]): official_fp8_and_fp4_decode_to_the_same_values_as_bf16);
}

fn official_fp8_and_fp4_decode_to_the_same_values_as_bf16() {
    let [official, gguf] = ["official", "bf16.gguf"]
        .map(|name| Checkpoint::open(&reference("reference/v4-tiny").join(name)).unwrap());
    let values = |file: &Checkpoint, tensor: &str| file.tensor(tensor).unwrap().to_f32();
    assert!(values(&official, "layers.1.attn.wq_b.weight") == values(&gguf, "blk.1.attn_q_b.weight"));
    let experts =
        (0..8).flat_map(|expert| values(&official, &format!("layers.1.ffn.experts.{expert}.w2.weight")));
    assert!(experts.collect::<Vec<_>>() == values(&gguf, "blk.1.ffn_down_exps.weight"));
}
