//! The tables through which kernels find weights. `wgsl/lib/weights.wgsl` reads them.

use std::collections::BTreeSet;
use std::ops::Range;

use minke_formats::Format;
use minke_graph::Matrix;
use minke_wgsl::Define;

use super::{Lowering, Result, numbers};
use crate::launch::{Launch, Resource};
use crate::placement::{Place, Slab};

/// Storage buffers that a matrix kernel binds beside its windows.
const OTHER_BINDINGS: usize = 4;
/// Each window adds a branch to every load.
const MAX_WINDOWS: usize = 12;
// With at least two outputs to a workgroup, these keep a dense dispatch within 65,535 workgroups.
const MAX_OUTPUTS: usize = 130_000;
const MAX_PIECES: usize = 256;

const PIECE_WORDS: usize = 28;

/// Consecutive outputs that lie in one slab of a matrix, or in one each of a gate and up pair.
#[derive(Clone)]
pub(super) struct Piece<'a> {
    /// Each slab, with the piece's first row in it.
    sources: Vec<(&'a Slab, usize)>,
    pub outputs: usize,
    x_column: usize,
    y_column: usize,
}

impl Piece<'_> {
    fn formats(&self) -> Vec<Format> {
        self.sources.iter().map(|(slab, _)| slab.tensor.format()).collect()
    }

    fn places(&self) -> impl Iterator<Item = &Place> {
        self.sources.iter().flat_map(|(slab, _)| &slab.places)
    }

    fn windows(&self) -> impl Iterator<Item = usize> {
        self.places().map(|place| place.window)
    }
}

/// Pieces that one dispatch can take: of the same formats, in no more windows than it can bind.
pub(super) struct Batch<'a> {
    /// Each with its place in the list that it came from.
    pieces: Vec<(usize, Piece<'a>)>,
    windows: BTreeSet<usize>,
}

/// How a kernel finds its piece.
#[derive(Clone, Copy)]
pub(super) enum Lookup {
    /// By searching the batch's pieces.
    Search,
    /// By the id of one of so many experts.
    ByExpert(usize),
}

impl<'a> Lowering<'a> {
    /// Cuts some rows of one matrix, or of a gate and up pair, wherever a slab ends.
    pub(super) fn dense_pieces(
        &self,
        matrices: &[Matrix],
        rows: Range<usize>,
        x_column: usize,
        y_column: usize,
    ) -> Vec<Piece<'a>> {
        let (mut pieces, mut row) = (Vec::new(), rows.start);
        while row < rows.end {
            let source = |&matrix: &Matrix| {
                let slabs = self.placement.slabs(matrix);
                let slab = &slabs[slabs.partition_point(|slab| slab.first_row <= row) - 1];
                (slab, row - slab.first_row)
            };
            let sources: Vec<_> = matrices.iter().map(source).collect();
            let left = sources.iter().map(|(slab, first)| slab.tensor.rows() - first);
            let outputs = left.fold(MAX_OUTPUTS.min(rows.end - row), usize::min);
            pieces.push(Piece { sources, outputs, x_column, y_column: y_column + row });
            row += outputs;
        }
        pieces
    }

    /// One piece for each expert.
    pub(super) fn expert_pieces(&self, matrices: &[Matrix]) -> Vec<Piece<'a>> {
        let piece = |expert: usize| {
            let sources = matrices.iter().map(|&matrix| (&self.placement.slabs(matrix)[expert], 0)).collect();
            Piece { sources, outputs: matrices[0].rows, x_column: 0, y_column: 0 }
        };
        (0..matrices[0].count).map(piece).collect()
    }

    /// One piece for each block of a block-diagonal matrix whose blocks are stored apart.
    pub(super) fn block_pieces(&self, matrix: Matrix, y_column: usize) -> impl Iterator<Item = Piece<'a>> {
        let place = move |(block, piece): (usize, Piece<'a>)| Piece {
            x_column: block * matrix.cols,
            y_column: y_column + block * matrix.rows,
            ..piece
        };
        self.expert_pieces(&[matrix]).into_iter().enumerate().map(place)
    }

    /// Shares pieces among as few dispatches as the limits allow.
    pub(super) fn batches(&self, pieces: Vec<Piece<'a>>, lookup: Lookup) -> Vec<Batch<'a>> {
        let bindings = self.shaders.abilities().limits.max_storage_buffers_per_shader_stage as usize;
        let max_windows = MAX_WINDOWS.min(bindings - OTHER_BINDINGS);
        let mut batches: Vec<Batch> = Vec::new();
        for (index, piece) in pieces.into_iter().enumerate() {
            let takes = |batch: &Batch| {
                let windows: BTreeSet<_> = batch.windows.iter().copied().chain(piece.windows()).collect();
                let outputs =
                    || batch.pieces.iter().map(|(_, piece)| piece.outputs).sum::<usize>() + piece.outputs;
                batch.pieces[0].1.formats() == piece.formats()
                    && windows.len() <= max_windows
                    && (matches!(lookup, Lookup::ByExpert(_))
                        || (outputs() <= MAX_OUTPUTS && batch.pieces.len() < MAX_PIECES))
            };
            let batch = match batches.iter().position(takes) {
                Some(found) => &mut batches[found],
                None => batches.push_mut(Batch { pieces: Vec::new(), windows: BTreeSet::new() }),
            };
            batch.windows.extend(piece.windows());
            batch.pieces.push((index, piece));
        }
        batches
    }

    /// A launch of a matrix kernel with its table, windows and `cols` set, and the tiles that the batch makes.
    pub(super) fn launch_over(
        &mut self,
        kernel: &'static str,
        defines: &[(&str, usize)],
        batch: &Batch,
        lookup: Lookup,
    ) -> Result<(Launch, usize)> {
        let first = &batch.pieces[0].1;
        let (formats, cols) = (first.formats(), first.sources[0].0.tensor.cols());
        let books: Vec<Vec<u32>> =
            formats.iter().map(|format| bytemuck::pod_collect_to_vec(format.codebook())).collect();
        let mut table: Vec<u32> = books.concat();
        // An array cannot be empty.
        table.resize(table.len().max(1), 0);

        let ragged = !cols.is_multiple_of(16);
        let mut all = numbers(defines);
        all.extend(numbers(&[
            ("GATED", formats.len() - 1),
            ("WINDOWS", batch.windows.len()),
            ("RAGGED", ragged.into()),
            ("ALIGN", batch.alignment().min(if ragged { 4 } else { 16 })),
            ("CODEBOOK_WORDS", table.len()),
        ]));
        for (role, &format) in ["FIRST", "SECOND"].into_iter().zip(&formats) {
            let (name, arguments) = decoder(format);
            all.extend([
                (role.to_owned(), Define::Text(name)),
                (format!("{role}_ARGUMENTS"), Define::Text(arguments)),
            ]);
        }
        let mut launch = Launch::new(self.shaders.get(kernel, all)?);

        let (start, mut tiles) = (table.len(), 0);
        let slots = if let Lookup::ByExpert(experts) = lookup { experts } else { batch.pieces.len() };
        table.resize(start + slots * PIECE_WORDS, 0);
        for (position, (index, piece)) in batch.pieces.iter().enumerate() {
            let slot = if let Lookup::ByExpert(_) = lookup { *index } else { position };
            let [first, second] = [0, piece.sources.len() - 1]
                .map(|i| batch.matrix_words(piece.sources[i], i * books[0].len()));
            let words =
                first.into_iter().chain(second).chain([piece.outputs, tiles, piece.x_column, piece.y_column]);
            table[start + slot * PIECE_WORDS..]
                .iter_mut()
                .zip(words)
                .for_each(|(stored, word)| *stored = word as u32);
            tiles += piece.outputs.div_ceil(launch.kernel.number("TILE"));
        }
        for (i, &window) in batch.windows.iter().enumerate() {
            launch.bind(format!("window{i}"), Resource::Window(window));
        }
        launch.bind("table", Resource::Table(table)).number("cols", cols);
        Ok((launch, tiles))
    }
}

impl Batch<'_> {
    /// Bytes of weights in its pieces.
    pub fn bytes(&self) -> u64 {
        let sources = self
            .pieces
            .iter()
            .flat_map(|(_, piece)| piece.sources.iter().map(|(slab, _)| (&slab.tensor, piece.outputs)));
        sources.map(|(tensor, rows)| tensor.size() * rows as u64 / tensor.rows() as u64).sum()
    }

    /// What divides the offset of every plane: one of three values, so that there are few pipelines.
    fn alignment(&self) -> usize {
        let offsets =
            self.pieces.iter().flat_map(|(_, piece)| piece.places()).fold(0, |all, place| all | place.offset);
        [16, 4].into_iter().find(|&align| offsets.is_multiple_of(align)).unwrap_or(1) as usize
    }

    fn matrix_words(&self, (slab, first_row): (&Slab, usize), codebook: usize) -> Vec<usize> {
        let (format, cols) = (slab.tensor.format(), slab.tensor.cols());
        // A plane that the format lacks is never read.
        let places = slab.places.iter().cycle().take(3);
        let places =
            places.flat_map(|place| [self.windows.range(..place.window).count(), place.offset as usize]);
        let scaling = format.scaling().map_or([0; 3], |scaling| {
            [scaling.bytes(1, cols), scaling.rows.ilog2() as usize, scaling.cols.ilog2() as usize]
        });
        places.chain([first_row, format.row_bytes(cols)]).chain(scaling).chain([codebook]).collect()
    }
}

/// The name of a format's file in `wgsl/formats`, and the constants that its decoder takes.
fn decoder(format: Format) -> (String, String) {
    match format {
        Format::FP8 { scale, .. } => ("fp8".to_owned(), format!(", SCALE_{scale:?}")),
        Format::MXFP8 => ("fp8".to_owned(), ", SCALE_E8M0".to_owned()),
        Format::Affine { bits, scale, .. } => ("affine".to_owned(), format!(", {bits}u, SCALE_{scale:?}")),
        _ => (format.name().to_lowercase(), String::new()),
    }
}
