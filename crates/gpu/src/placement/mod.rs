//! Decides where each weight goes on the device. Nothing here touches a device.
//!
//! Weights lie in *weight windows*: buffers that are each at most as large as one storage binding. A window is a range of a
//! memory-mapped file, a buffer to copy into, or expert slots. A layer or a stack of experts is kept in one window where
//! possible, since a kernel that binds one window has no branch in its loads.
//!
//! A *plane* is one contiguous array of a tensor: its codes, or its scales or biases where the format stores them apart.

mod copied;
mod mapped;

use std::collections::BTreeMap;
use std::ops::Range;

use minke_formats::{Bytes, Tensor};
use minke_graph::{Matrix, Resources};

/// Wide loads want planes to start at multiples of this.
const ALIGN: u64 = 16;
/// Kernels read whole runs of 16 weights and whole vectors, so up to this many bytes past a plane's end.
const OVERRUN: u64 = 128;

/// Where a plane starts: a weight window, and a byte offset in it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    pub window: usize,
    pub offset: u64,
}

/// Contiguous rows of weights: one expert or expert slot, a dense matrix, or as much of one as a window holds.
#[derive(Clone, Debug)]
pub(crate) struct Slab {
    /// For a dense matrix, the rows before this slab.
    pub first_row: usize,
    pub tensor: Tensor,
    /// One for each of the tensor's planes.
    pub places: Vec<Place>,
    matrix: usize,
    layer: usize,
}

impl Slab {
    fn new(tensor: Tensor, matrix: usize, layer: usize) -> Self {
        Self { first_row: 0, tensor, places: Vec::new(), matrix, layer }
    }
}

#[derive(Debug)]
pub(crate) enum Window {
    /// Whole pages of a file, and the planes in them.
    Mapped { file: Bytes, pages: Range<usize>, planes: Vec<Bytes> },
    /// Planes and their offsets, ascending.
    Copied { planes: Vec<(u64, Bytes)>, size: u64 },
    /// Expert slots, which expert streaming fills while the model runs.
    Slots { size: u64 },
}

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub window_bytes: u64,
    /// The page size for importing mapped files, in bytes. With `None`, everything is copied.
    pub page: Option<usize>,
    /// Copies in an order drawn from this seed, for tests.
    pub shuffle: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Placement {
    /// All weight windows, the mapped ones first.
    pub windows: Vec<Window>,
    /// The slabs of each matrix, by its id.
    slabs: BTreeMap<usize, Vec<Slab>>,
}

/// A tensor that cannot be cut small enough for a window.
pub(crate) struct Oversize {
    pub tensor: String,
    pub bytes: u64,
}

impl Placement {
    pub fn new(resources: &Resources, device: usize, rules: Rules) -> Result<Self, Oversize> {
        let room = rules.window_bytes - OVERRUN - 2 * rules.page.unwrap_or(0) as u64;
        let cut = |(matrix, tensors)| (matrix, cut(tensors, room, matrix, resources.layer_of(matrix)));
        let mut slabs: BTreeMap<_, _> = resources.matrices_on(device).map(cut).collect();
        let mut slots = BTreeMap::new();
        for (pool, count) in resources.slots_on(device) {
            for matrix in resources.pools()[pool].experts.matrices() {
                let slot_slab =
                    Slab::new(resources.tensors(matrix)[0].clone(), matrix.id, resources.layer_of(matrix.id));
                slots.insert(matrix.id, vec![slot_slab; count]);
            }
        }
        if let Some(Slab { tensor, .. }) =
            slabs.values().chain(slots.values()).flatten().find(|slab| footprint(&slab.tensor) > room)
        {
            return Err(Oversize { tensor: tensor.name().to_owned(), bytes: footprint(tensor) + OVERRUN });
        }

        let mut to_map = Vec::new();
        let mut to_copy = Vec::new();
        for slab in slabs.values_mut().flatten() {
            let dense = resources.is_dense(slab.matrix);
            let in_place = rules.page.is_some_and(|page| mapped::suits(&slab.tensor, dense, page));
            if in_place {
                to_map.push(slab);
            } else {
                to_copy.push(slab);
            }
        }
        let mut windows =
            rules.page.map_or(Vec::new(), |page| mapped::place(to_map, page, rules.window_bytes));
        copied::place(to_copy, room, rules.shuffle, &mut windows);
        let first_slot_window = windows.len();
        copied::place(slots.values_mut().flatten().collect(), room, rules.shuffle, &mut windows);
        for window in &mut windows[first_slot_window..] {
            if let Window::Copied { size, .. } = *window {
                *window = Window::Slots { size };
            }
        }
        slabs.extend(slots);
        Ok(Self { windows, slabs })
    }

    /// A matrix's slabs: one for each expert or expert slot, or those of a dense matrix in order of rows.
    pub fn slabs(&self, matrix: Matrix) -> &[Slab] {
        &self.slabs[&matrix.id]
    }
}

/// The bytes that a tensor takes in a copied window, with padding.
fn footprint(tensor: &Tensor) -> u64 {
    tensor.planes().iter().map(|plane| (plane.len() as u64).next_multiple_of(ALIGN)).sum()
}

/// One slab for each expert, or a dense matrix cut by rows into slabs of at most `room` bytes.
fn cut(tensors: &[Tensor], room: u64, matrix: usize, layer: usize) -> Vec<Slab> {
    let slab = |first_row, tensor| Slab { first_row, ..Slab::new(tensor, matrix, layer) };
    let [dense] = tensors else { return tensors.iter().map(|expert| slab(0, expert.clone())).collect() };
    let unit = dense.format().tile_rows().min(dense.rows());
    let units =
        (room.saturating_sub(3 * ALIGN) / dense.slice_rows(0..unit).size()).clamp(1, dense.rows() as u64);
    let rows = units as usize * unit;
    (0..dense.rows())
        .step_by(rows)
        .map(|first| slab(first, dense.slice_rows(first..dense.rows().min(first + rows))))
        .collect()
}
