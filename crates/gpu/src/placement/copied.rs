use minke_formats::Rng;

use super::{ALIGN, OVERRUN, Place, Slab, Window, footprint};

/// Packs each layer into new windows of its own, in the model's order. `shuffle` does the opposite.
pub(super) fn place(mut slabs: Vec<&mut Slab>, room: u64, shuffle: Option<u64>, windows: &mut Vec<Window>) {
    if let Some(seed) = shuffle {
        Rng::new(seed).shuffle(&mut slabs);
    }
    let (mut planes, mut end, mut layer) = (Vec::new(), 0, None);
    for matrix in slabs.chunk_by_mut(|a, b| a.matrix == b.matrix) {
        let whole = matrix.iter().map(|slab| footprint(&slab.tensor)).sum::<u64>();
        let new_layer = layer.replace(matrix[0].layer) != layer && shuffle.is_none();
        let mut fresh = new_layer || (whole <= room && end + whole > room);
        for slab in matrix {
            if (std::mem::take(&mut fresh) || end + footprint(&slab.tensor) > room) && end > 0 {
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
    windows.extend((end > 0).then_some(Window::Copied { planes, size: end + OVERRUN }));
}
