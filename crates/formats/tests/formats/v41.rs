//! V4.1's Engram tables, which are read from their file row by row.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};

use minke_formats::gguf::Writer;
use minke_formats::{Checkpoint, Entry, Format, Rng};
use minke_testing::scratch;

/// Writes sparse GGUFs whose last row is the only one with values.
#[test]
#[cfg_attr(windows, ignore = "Windows has no sparse files by default")]
fn tables_are_read_past_2_to_the_36_in_every_layout() {
    const ROWS: usize = 384_006_168;
    let row = Rng::new(5).tensor("row", Format::MXFP8, &[1, 256], 1.0);
    let [values, scales] = row.planes() else { unreachable!() };
    let blocks = Vec::from_iter(
        scales.chunks(1).zip(values.chunks(32)).flat_map(|(scale, block)| [scale, block].concat()),
    );
    let unscaled =
        minke_formats::Tensor::new("row", Format::MXFP8, &[1, 256], [values.clone(), vec![127; 8].into()]);
    for (id, cols, bytes, expected) in [
        (43u32, 256, values.to_vec(), unscaled.unwrap().to_f32()),
        (43, 256, blocks, row.to_f32()),
        (24, 264, [&values[..], scales].concat(), row.to_f32()),
    ] {
        let mut header = Vec::new();
        let entry = Entry { name: "table".to_owned(), format: Format::BF16, shape: vec![ROWS, cols] };
        Writer::new(&mut header, &[], &[entry]).unwrap();
        // The type follows the counts, the name and the shape.
        header[24 + 13 + 20..][..4].copy_from_slice(&id.to_le_bytes());
        let folder = scratch();
        let mut file = File::create(folder.path().join("table.gguf")).unwrap();
        file.write_all(&header).unwrap();
        assert!(file.seek(SeekFrom::Current(((ROWS - 1) * bytes.len()) as i64)).unwrap() > 1 << 36);
        file.write_all(&bytes).unwrap();
        let table = Checkpoint::open(folder.path()).unwrap().table("table", 256).unwrap();
        assert_eq!(table.read(ROWS - 2..ROWS).unwrap().to_f32(), [vec![0.0; 256], expected].concat());
    }
}
