//! GGUF: a header of typed keys and tensor descriptions, then aligned tensor data. All little-endian.

mod read;
mod write;

pub(crate) use read::{holds_header, read};
pub use write::{Value, Writer};

pub(crate) const MAGIC: &[u8; 4] = b"GGUF";
const DEFAULT_ALIGNMENT: u64 = 32;

/// The numbers of the header's value types.
mod kind {
    pub const U8: u32 = 0;
    pub const I8: u32 = 1;
    pub const U16: u32 = 2;
    pub const I16: u32 = 3;
    pub const U32: u32 = 4;
    pub const I32: u32 = 5;
    pub const F32: u32 = 6;
    pub const BOOL: u32 = 7;
    pub const STRING: u32 = 8;
    pub const ARRAY: u32 = 9;
    pub const U64: u32 = 10;
    pub const I64: u32 = 11;
    pub const F64: u32 = 12;
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Checkpoint, Entry, Format, Result, Rng, Tensor};

    fn sample() -> (Vec<u8>, [Tensor; 2]) {
        let keys = [
            ("n".to_owned(), Value::U32(7)),
            ("words".to_owned(), Value::Strings(vec!["a".to_owned(), "é".to_owned()])),
            ("limits".to_owned(), Value::F32s(vec![0.5, 10.0])),
        ];
        let tensors = [("a", Format::Q8_0, [3, 32]), ("b", Format::F16, [2, 8])]
            .map(|(name, format, shape)| Rng::new(1).tensor(name, format, &shape, 1.0));
        let entries = tensors.each_ref().map(Entry::from);
        let mut writer = Writer::new(Vec::new(), &keys, &entries).unwrap();
        for plane in tensors.iter().flat_map(Tensor::planes) {
            writer.write(plane).unwrap();
        }
        (writer.finish().unwrap(), tensors)
    }

    fn open(bytes: &[u8]) -> Result<Checkpoint> {
        Checkpoint::from_gguf(&[("f".to_owned(), bytes.to_vec().into())])
    }

    #[test]
    fn what_is_written_reads_back() {
        let (bytes, tensors) = sample();
        let file = open(&bytes).unwrap();
        assert_eq!(file.config().get::<u32>("n").unwrap(), 7);
        assert_eq!(file.config().get::<Vec<&str>>("words").unwrap(), ["a", "é"]);
        assert_eq!(file.config().get::<Vec<f32>>("limits").unwrap(), [0.5, 10.0]);
        for tensor in tensors {
            let read = file.tensor(tensor.name()).unwrap();
            assert_eq!((read.shape(), read.to_f32()), (tensor.shape(), tensor.to_f32()));
        }
    }

    #[test]
    fn an_empty_tensor_is_an_error_only_when_it_is_needed() {
        // At its neighbour's start, within that, and past the end of the file.
        for offset in [0u64, 32, 1 << 40] {
            let (mut bytes, [a, _]) = sample();
            let name = b"\x01\0\0\0\0\0\0\0b";
            let dims = bytes.windows(name.len()).position(|window| window == name).unwrap() + name.len() + 4;
            bytes[dims + 8..][..8].fill(0);
            bytes[dims + 2 * 8 + 4..][..8].copy_from_slice(&offset.to_le_bytes());
            let file = open(&bytes).unwrap();
            assert_eq!(file.tensor("a").unwrap().to_f32(), a.to_f32());
            assert!(file.tensor("b").unwrap_err().to_string().starts_with("tensor \"b\" is empty;"));
        }
    }

    #[test]
    fn every_truncation_is_named() {
        let (bytes, _) = sample();
        for len in MAGIC.len()..bytes.len() {
            let error = open(&bytes[..len]).unwrap_err().to_string();
            assert!(error.contains("is truncated"), "{len}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4096,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn damage_gives_one_line_or_readable_tensors(edits in prop::collection::vec((0..224usize, any::<u8>()), 1..4)) {
            let (mut bytes, _) = sample();
            for (at, byte) in edits {
                bytes[at] = byte;
            }
            match open(&bytes) {
                Ok(file) => for tensor in file.names().flat_map(|name| file.tensor(name)) {
                    prop_assert_eq!(tensor.to_f32().len(), tensor.rows() * tensor.cols());
                },
                Err(error) => prop_assert_eq!(error.to_string().lines().count(), 1),
            }
        }
    }
}
