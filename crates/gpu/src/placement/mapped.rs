//! Lays out the weight windows that are imported from memory-mapped files, with no copy.

use std::ops::Range;

use minke_formats::{Bytes, Tensor};

use super::{ALIGN, OVERRUN, Place, Slab, Window};

/// A window ends at a gap larger than this. What lies in a window is kept in memory, whether or not it is used.
const MAX_GAP: usize = 1 << 20;

/// Whether kernels should read a tensor in place. A misaligned dense tensor is copied instead, since it is read for every
/// token. A misaligned expert is not: a token reads few experts, and they are most of a file.
pub(super) fn suits(tensor: &Tensor, dense: bool, page: usize) -> bool {
    tensor.planes().iter().all(|plane| {
        plane.mapping().is_some_and(|(file, range)| {
            range.end + OVERRUN as usize <= file.len().next_multiple_of(page)
                && (!dense || range.start.is_multiple_of(ALIGN as usize))
        })
    })
}

struct Plane {
    file: Bytes,
    range: Range<usize>,
    slab: usize,
    /// Its index among the slab's planes.
    index: usize,
    /// Its layer and its matrix: the groups to keep within one window, the larger first.
    groups: [usize; 2],
}

impl Plane {
    fn is_near(&self, next: &Self) -> bool {
        self.file.as_ptr() == next.file.as_ptr() && next.range.start <= self.range.end + MAX_GAP
    }
}

/// Cuts the files into weight windows, in file order.
pub(super) fn place(mut slabs: Vec<&mut Slab>, page: usize, window_bytes: u64) -> Vec<Window> {
    let mut planes = Vec::new();
    for (number, slab) in slabs.iter_mut().enumerate() {
        for (index, (file, range)) in slab.tensor.planes().iter().filter_map(Bytes::mapping).enumerate() {
            planes.push(Plane { file, range, slab: number, index, groups: [slab.layer, slab.matrix] });
            slab.places.push(Place::default());
        }
    }
    planes.sort_by_key(|plane| (plane.file.as_ptr(), plane.range.start));

    let pages = |run: &[Plane]| {
        run[0].range.start / page * page
            ..(run[run.len() - 1].range.end + OVERRUN as usize).next_multiple_of(page)
    };
    let fits = |run: &[Plane]| pages(run).len() as u64 <= window_bytes;
    let mut windows = Vec::new();
    for mut neighbours in planes.chunk_by(Plane::is_near) {
        let mut taken = 0;
        let mut runs = Vec::new();
        for unit in units(neighbours, 0, &fits) {
            if !fits(&neighbours[..taken + unit]) {
                runs.extend(neighbours.split_off(..std::mem::take(&mut taken)));
            }
            taken += unit;
        }
        for run in runs.into_iter().chain([neighbours]) {
            let pages = pages(run);
            for Plane { range, slab, index, .. } in run {
                slabs[*slab].places[*index] =
                    Place { window: windows.len(), offset: (range.start - pages.start) as u64 };
            }
            let planes = run.iter().map(|plane| plane.file.slice(plane.range.clone())).collect();
            windows.push(Window::Mapped { file: run[0].file.clone(), pages, planes });
        }
    }
    windows
}

/// The lengths of the largest groups of planes that fit a window: layers, or else matrices, or else single planes.
fn units(planes: &[Plane], level: usize, fits: &dyn Fn(&[Plane]) -> bool) -> Vec<usize> {
    let groups = planes.chunk_by(|a, b| level < a.groups.len() && a.groups[level] == b.groups[level]);
    groups
        .flat_map(|group| {
            if group.len() == 1 || fits(group) { vec![group.len()] } else { units(group, level + 1, fits) }
        })
        .collect()
}
