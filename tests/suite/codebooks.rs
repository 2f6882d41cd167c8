//! The formats of Unsloth's fork, whose codebooks users bring.

use std::fs;

use minke_formats::{Checkpoint, Format, Tensor};
use minke_testing::{Device, Driver, bits, engine, fixture, read_npy, reference, scratch, settings, synth};

use crate::common::codebooks::{retype, seeded, write_grid};
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Reference]): blocks_decode_as_in_the_fork);
    tests!(suite.on_both([]): a_model_equals_its_spelling_in_iq1_s);
}

fn blocks_decode_as_in_the_fork() {
    let folder = reference("formats/iq1-grids");
    let forked = Vec::from_iter(Format::weights().filter(|format| format.needs_user_codebook()));
    assert_eq!(forked.len(), 3);
    for format in forked {
        let file = |kind: &str| folder.join(format!("{}.{kind}.npy", format.name().to_lowercase()));
        let values = read_npy(&file("values"));
        let blocks: Vec<u8> =
            npyz::NpyFile::new(&fs::read(file("blocks")).unwrap()[..]).unwrap().into_vec().unwrap();
        assert_eq!(blocks.len(), values.len() * format.block_bytes(), "{format}");
        let mut checkpoint = Checkpoint::open(&fixture("blocks.gguf")).unwrap();
        checkpoint.add_tensor(Tensor::new("t", format, &[values.len(), 256], [blocks.into()]).unwrap());
        checkpoint.read_codebooks(&folder).unwrap();
        assert!(checkpoint.tensor("t").unwrap().to_f32() == values.concat(), "{format}");
    }
}

fn in_iq1_s(block: &[u8]) -> Vec<u8> {
    let index = |i: usize| 4 * (u16::from(block[2 + i]) | u16::from(block[34 + i / 4] >> (i % 4) & 1) << 8);
    let word = |part: usize| {
        (0..4).fold(u16::from(block[34 + part] >> 4) << 12, |word, i| {
            word | index(4 * part + i) >> 8 << (3 * i)
        })
    };
    let lows = (0..32).map(|i| index(i) as u8);
    block[..2].iter().copied().chain(lows).chain((0..8).map(word).flat_map(u16::to_le_bytes)).collect()
}

fn a_model_equals_its_spelling_in_iq1_s(device: &Device) {
    let logits = |format: Format, blocks: fn(&[usize]) -> Vec<u8>| {
        let folder = scratch();
        let model = synth(folder.path(), "");
        retype(&model, format, blocks);
        write_grid(folder.path());
        bits(&engine(&model, [device.open()], &settings(|_| {})).logits(&[5, 6, 7, 8], 3))
    };
    let spelled = logits(Format::IQ1_S, |shape| seeded(shape).chunks(42).flat_map(in_iq1_s).collect());
    assert!(logits(Format::IQ1_XXS, seeded) == spelled);
}
