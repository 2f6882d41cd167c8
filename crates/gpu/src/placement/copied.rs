//! Lays out the weight windows that are filled by copying.

use minke_formats::Rng;

use super::{ALIGN, OVERRUN, Place, Slab, Window, footprint};

/// Packs each layer into new weight windows of its own, in the model's order, with at most `room` bytes in each. With a
/// `shuffle` seed, for tests, the slabs are packed in random order regardless of layers.
pub(super) fn place(mut slabs: Vec<&mut Slab>, room: u64, shuffle: Option<u64>, windows: &mut Vec<Window>) {
    if let Some(seed) = shuffle {
        Rng::new(seed).shuffle(&mut slabs);
    }
    let mut planes = Vec::new();
    let mut end = 0;
    let mut layer = None;
    for matrix in slabs.chunk_by_mut(|a, b| a.matrix == b.matrix) {
        let matrix_bytes = matrix.iter().map(|slab| footprint(&slab.tensor)).sum::<u64>();
        let previous_layer = layer.replace(matrix[0].layer);
        let new_layer = previous_layer != layer && shuffle.is_none();
        let mut starts_window = new_layer || (matrix_bytes <= room && end + matrix_bytes > room);
        for slab in matrix {
            if (std::mem::take(&mut starts_window) || end + footprint(&slab.tensor) > room) && end > 0 {
                windows.push(Window::Copied {
                    planes: std::mem::take(&mut planes),
                    size: std::mem::take(&mut end) + OVERRUN,
                });
            }
            for plane in slab.tensor.planes() {
                slab.places.push(Place { window: windows.len(), offset: end });
                planes.push((end, plane.clone()));
                end += (plane.len() as u64).next_multiple_of(ALIGN);
            }
        }
    }
    if end > 0 {
        windows.push(Window::Copied { planes, size: end + OVERRUN });
    }
}
