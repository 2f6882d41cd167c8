//! Where each weight goes: windows, each as large as one binding may be. Nothing here touches a device.

use std::collections::HashMap;

use minke_formats::{Bytes, Rng, Tensor};
use minke_graph::{Matrix, Resources};

/// Planes start at multiples of this, for wide loads.
const ALIGN: u64 = 16;
/// Kernels read whole runs and whole vectors, so up to this far past a plane's end.
const OVERRUN: u64 = 128;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    pub window: usize,
    pub offset: u64,
}

/// Rows that lie together: one expert, a dense matrix, or as much of one as a window holds.
#[derive(Clone, Debug)]
pub(crate) struct Slab {
    /// For a dense matrix, the rows before this slab.
    pub first_row: usize,
    pub tensor: Tensor,
    /// One for each of the tensor's planes.
    pub places: Vec<Place>,
}

#[derive(Debug, Default)]
pub(crate) struct Window {
    /// Planes and their offsets, ascending.
    pub planes: Vec<(u64, Bytes)>,
    end: u64,
}

impl Window {
    pub fn size(&self) -> u64 {
        self.end + OVERRUN
    }
}

#[derive(Debug)]
pub(crate) struct Placement {
    pub windows: Vec<Window>,
    slabs: HashMap<usize, Vec<Slab>>,
}

/// A tensor that cannot be cut small enough for a window.
pub(crate) struct Oversize {
    pub tensor: String,
    pub bytes: u64,
}

impl Placement {
    /// Packs each layer into windows of its own, and keeps a matrix or a stack of experts in one where it can: a
    /// kernel with one window has no switch. `shuffle` does the opposite, for tests.
    pub fn new(
        resources: &Resources,
        device: usize,
        window_bytes: u64,
        shuffle: Option<u64>,
    ) -> Result<Self, Oversize> {
        let room = window_bytes - OVERRUN;
        let mut slabs = HashMap::new();
        let mut order = Vec::new();
        for (id, tensors) in resources.matrices_on(device) {
            let cut = cut(tensors, room);
            order.extend((0..cut.len()).map(|index| (id, index)));
            slabs.insert(id, cut);
        }
        if let Some(seed) = shuffle {
            Rng::new(seed).shuffle(&mut order);
        }

        let mut windows: Vec<Window> = Vec::new();
        let mut layer = None;
        for (id, index) in order {
            let all = slabs.get_mut(&id).expect("every matrix has slabs");
            let mut needs = footprint(&all[index].tensor);
            if needs > room {
                return Err(Oversize { tensor: all[index].tensor.name().to_owned(), bytes: needs + OVERRUN });
            }
            let mut new_layer = false;
            if index == 0 && shuffle.is_none() {
                let whole = all.iter().map(|slab| footprint(&slab.tensor)).sum();
                needs = if whole <= room { whole } else { needs };
                new_layer = layer.replace(resources.layer_of(id)) != layer;
            }
            if new_layer || windows.last().is_none_or(|window| window.end + needs > room) {
                windows.push(Window::default());
            }
            let (number, slab) = (windows.len() - 1, &mut all[index]);
            let window = &mut windows[number];
            for plane in slab.tensor.planes() {
                slab.places.push(Place { window: number, offset: window.end });
                window.planes.push((window.end, plane.clone()));
                window.end += (plane.len() as u64).next_multiple_of(ALIGN);
            }
        }
        Ok(Self { windows, slabs })
    }

    /// One for each expert, or a dense matrix's in order of rows.
    pub fn slabs(&self, matrix: Matrix) -> &[Slab] {
        &self.slabs[&matrix.id]
    }
}

fn footprint(tensor: &Tensor) -> u64 {
    tensor.planes().map(|plane| (plane.len() as u64).next_multiple_of(ALIGN)).sum()
}

fn cut(tensors: &[Tensor], room: u64) -> Vec<Slab> {
    let slab = |first_row, tensor| Slab { first_row, tensor, places: Vec::new() };
    let [dense] = tensors else { return tensors.iter().map(|expert| slab(0, expert.clone())).collect() };
    let unit = dense.format().scale_tile().map_or(1, |(rows, _)| rows).min(dense.rows());
    let units =
        (room.saturating_sub(2 * ALIGN) / dense.slice_rows(0..unit).size()).clamp(1, dense.rows() as u64);
    let rows = units as usize * unit;
    (0..dense.rows())
        .step_by(rows)
        .map(|first| slab(first, dense.slice_rows(first..dense.rows().min(first + rows))))
        .collect()
}
