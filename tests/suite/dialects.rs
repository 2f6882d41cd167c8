//! One model under other names, in other shapes, and in the places where tools put it.

use std::path::Path;

use minke_testing::{Device, Driver, bits, engine, random_tokens, rewrite_header, scratch, settings, synth};
use serde_json::json;

use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): other_publishers_of_mlx_files_change_no_bit);
}

fn logits(model: &Path, device: &Device) -> Vec<u32> {
    bits(&engine(model, [device.open()], &settings(|_| {})).logits(&random_tokens(0, 7), 5))
}

fn other_publishers_of_mlx_files_change_no_bit(device: &Device) {
    let folder = scratch();
    let model = synth(folder.path(), "--recipe mlx-4bit");
    let expected = logits(&model, device);
    rewrite_header(&model.join("model.safetensors"), 7, |header| {
        for (name, tensor) in std::mem::take(header).into_iter().filter(|(name, _)| name != "__metadata__") {
            let name = format!("language_model.{}", name.replace("switch_mlp", "experts"));
            if !name.contains("wo_a") {
                header.insert(name, tensor);
                continue;
            }
            let [start, end] = [0, 1].map(|i| tensor["data_offsets"][i].as_u64().unwrap());
            for (block, offsets) in
                [[start, start.midpoint(end)], [start.midpoint(end), end]].into_iter().enumerate()
            {
                let part = json!({"dtype": tensor["dtype"], "shape": tensor["shape"].as_array().unwrap()[1..], "data_offsets": offsets});
                header.insert(name.replace("wo_a", &format!("wo_a.{block}")), part);
            }
        }
    });
    assert!(logits(&model, device) == expected);
}
