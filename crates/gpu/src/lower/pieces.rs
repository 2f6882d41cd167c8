//! The tables through which matrix kernels find their weights. `wgsl/lib/weights.wgsl` reads them.
//!
//! A matrix product is cut into [`Piece`]s, whose weights are contiguous. The pieces are grouped into [`DispatchGroup`]es, and each
//! batch is one dispatch. So one dispatch can cover all of a layer's experts, or several matrices with one input.

use std::collections::BTreeSet;
use std::ops::Range;

use minke_formats::Format;
use minke_graph::Matrix;
use minke_wgsl::{Define, Defines};

use super::{Lowering, Result, numbers};
use crate::launch::{Launch, Resource};
use crate::placement::{Place, Slab};

/// The most weight windows that one dispatch binds. Each adds a branch to a load whose window is only known at run time.
const MAX_WINDOWS: usize = 12;
// With at least two outputs to a workgroup, these keep a dense dispatch within 65,535 workgroups.
const MAX_OUTPUTS: usize = 130_000;
const MAX_PIECES: usize = 256;

/// The most kinds of piece in one dispatch, where a kind is a quantization format, or a pair of them for gate and up. Each
/// kind is another copy of the kernel's inner loop.
const MAX_KINDS: usize = 3;

/// The most inner loops in a mat-vec whose kinds are split by weight window. It suffices for a shared expert beside gate and
/// up stacks that each span two windows.
const MAX_SPLIT_KINDS: usize = 4;

/// The size of `Piece` in `wgsl/lib/weights.wgsl`.
const PIECE_WORDS: usize = 34;

/// Consecutive outputs that lie in one slab of a matrix, or in one each of a gate and up pair.
#[derive(Clone)]
pub(super) struct Piece<'a> {
    /// Each slab, with the piece's first row in it.
    sources: Vec<(&'a Slab, usize)>,
    pub outputs: usize,
    /// Where its inputs start in a row of x.
    x_column: usize,
    /// Where its outputs start in a row of y.
    y_column: usize,
    /// SwiGLU's clamp, for a gate and up pair.
    limit: f32,
    /// For a routed expert, the id or expert slot that it is looked up by. `None` for a dense piece.
    expert: Option<usize>,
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

    /// The alignment in bytes of the codes of every weight row. It counts no more than rows of 512 columns have, so that
    /// the first-run check gets the same pipelines with its small matrices.
    fn row_alignment(&self) -> usize {
        alignment_of(self.sources.iter().flat_map(|(slab, _)| {
            let format = slab.tensor.format();
            [slab.places[0].offset as usize, format.row_bytes(slab.tensor.cols()), format.row_bytes(512)]
        }))
    }
}

/// Pieces that share an inner loop.
#[derive(Clone, PartialEq)]
struct Kind {
    /// The format of each source.
    formats: Vec<Format>,
    /// The weight window of each plane, if pieces in other windows are of another kind.
    windows: Option<Vec<usize>>,
}

impl Kind {
    fn has(&self, piece: &Piece) -> bool {
        self.formats == piece.formats()
            && self.windows.as_ref().is_none_or(|windows| piece.windows().eq(windows.iter().copied()))
    }
}

/// Pieces that one dispatch can take: of at most [`MAX_KINDS`] kinds, in no more weight windows than it can bind.
#[derive(Default)]
pub(super) struct DispatchGroup<'a> {
    pieces: Vec<Piece<'a>>,
    kinds: Vec<Kind>,
    /// In the order of their first use, so that layers whose weights lie alike get the same pipeline.
    windows: Vec<usize>,
}

impl<'a> Lowering<'a> {
    /// Cuts some rows of one matrix, or of a gate and up pair, wherever a slab ends.
    pub(super) fn dense_pieces(
        &self,
        matrices: &[Matrix],
        rows: Range<usize>,
        [x_column, y_column]: [usize; 2],
        limit: f32,
    ) -> Vec<Piece<'a>> {
        let mut pieces = Vec::new();
        let mut row = rows.start;
        while row < rows.end {
            let source = |&matrix: &Matrix| {
                let slabs = self.placement.slabs(matrix);
                let slab = &slabs[slabs.partition_point(|slab| slab.first_row <= row) - 1];
                (slab, row - slab.first_row)
            };
            let sources: Vec<_> = matrices.iter().map(source).collect();
            let left = sources.iter().map(|(slab, first)| slab.tensor.rows() - first);
            let outputs = left.fold(MAX_OUTPUTS.min(rows.end - row), usize::min);
            pieces.push(Piece { sources, outputs, x_column, y_column: y_column + row, limit, expert: None });
            row += outputs;
        }
        pieces
    }

    /// One piece for each expert, or for each expert slot if the experts are streamed.
    pub(super) fn expert_pieces(&self, matrices: &[Matrix], limit: f32) -> Vec<Piece<'a>> {
        let piece = |expert: usize| {
            let sources = matrices.iter().map(|&matrix| (&self.placement.slabs(matrix)[expert], 0)).collect();
            Piece {
                sources,
                outputs: matrices[0].rows,
                x_column: 0,
                y_column: 0,
                limit,
                expert: Some(expert),
            }
        };
        (0..self.placement.slabs(matrices[0]).len()).map(piece).collect()
    }

    /// One piece for each block of a block-diagonal matrix whose blocks are stored apart.
    pub(super) fn block_pieces(
        &self,
        matrix: Matrix,
        x_step: usize,
        y_column: usize,
    ) -> impl Iterator<Item = Piece<'a>> {
        let place = move |(block, piece): (usize, Piece<'a>)| Piece {
            x_column: block * x_step,
            y_column: y_column + block * matrix.rows,
            expert: None,
            ..piece
        };
        self.expert_pieces(&[matrix], f32::MAX).into_iter().enumerate().map(place)
    }

    /// Shares pieces among as few dispatches as the limits allow, for a kernel with so many other storage buffers.
    pub(super) fn batches(&self, pieces: Vec<Piece<'a>>, other_bindings: usize) -> Vec<DispatchGroup<'a>> {
        let bindings = self.shaders.abilities().limits.max_storage_buffers_per_shader_stage as usize;
        let max_windows = MAX_WINDOWS.min(bindings - other_bindings);
        let mut batches: Vec<DispatchGroup> = Vec::new();
        for piece in pieces {
            let kind = Kind { formats: piece.formats(), windows: None };
            let has_room = |batch: &DispatchGroup| {
                let windows: BTreeSet<_> = batch.windows.iter().copied().chain(piece.windows()).collect();
                let outputs = || batch.dense().map(|piece| piece.outputs).sum::<usize>() + piece.outputs;
                (batch.kinds.len() < MAX_KINDS || batch.kinds.contains(&kind))
                    && windows.len() <= max_windows
                    && (piece.expert.is_some()
                        || (outputs() <= MAX_OUTPUTS && batch.dense().count() < MAX_PIECES))
            };
            let batch = match batches.iter().position(has_room) {
                Some(found) => &mut batches[found],
                None => batches.push_mut(DispatchGroup::default()),
            };
            if !batch.kinds.contains(&kind) {
                batch.kinds.push(kind);
            }
            for window in piece.windows() {
                if !batch.windows.contains(&window) {
                    batch.windows.push(window);
                }
            }
            batch.pieces.push(piece);
        }
        batches
    }

    /// A launch of a matrix kernel with its table and weight windows bound, and the number of output tiles in the dense
    /// pieces.
    ///
    /// The table holds the codebooks, then an entry for each of the `experts`, by id, and then the dense pieces.
    pub(super) fn launch_over(
        &mut self,
        kernel: &'static str,
        defines: &[(&str, usize)],
        batch: &DispatchGroup,
        experts: usize,
    ) -> Result<(Launch, usize)> {
        self.launch_with_table(kernel, numbers(defines), batch, &batch.kinds, experts)
    }

    /// [`Self::launch_over`] for a mat-vec, whose inner loops are also specialised for their weight windows and rows.
    pub(super) fn launch_matvec(
        &mut self,
        kernel: &'static str,
        defines: &[(&str, usize)],
        batch: &DispatchGroup,
        experts: usize,
    ) -> Result<(Launch, usize)> {
        let kinds = batch.kinds_by_window().unwrap_or_else(|| batch.kinds.clone());
        let mut all_defines = numbers(defines);
        all_defines.extend(batch.inner_loop_defines(&kinds));
        self.launch_with_table(kernel, all_defines, batch, &kinds, experts)
    }

    /// [`Self::launch_over`] for a GEMM, whose inner loops are also specialised for their weight windows and columns.
    pub(super) fn launch_matmul(
        &mut self,
        kernel: &'static str,
        batch: &DispatchGroup,
        experts: usize,
    ) -> Result<(Launch, usize)> {
        let kinds = batch.kinds_by_window().unwrap_or_else(|| batch.kinds.clone());
        let whole_tiles =
            batch.pieces.iter().all(|piece| piece.sources[0].0.tensor.cols().is_multiple_of(32));
        let mut defines = numbers(&self.tile_defines());
        defines.extend(numbers(&[("WHOLE_TILES", whole_tiles.into())]));
        defines.extend(batch.placement_defines(&kinds));
        self.launch_with_table(kernel, defines, batch, &kinds, experts)
    }

    fn launch_with_table(
        &mut self,
        kernel: &'static str,
        defines: Defines,
        batch: &DispatchGroup,
        kinds: &[Kind],
        experts: usize,
    ) -> Result<(Launch, usize)> {
        let formats = Vec::from_iter(BTreeSet::from_iter(kinds.iter().flat_map(|kind| kind.formats.clone())));
        let codebooks: Vec<u8> =
            formats.iter().flat_map(|&format| batch.codebook(format)).map(|&byte| byte as u8).collect();
        let mut table: Vec<u32> = bytemuck::pod_collect_to_vec(&codebooks);
        // An array cannot be empty.
        table.resize(table.len().max(1), 0);
        let mut all_defines = batch.defines(&formats, kinds);
        all_defines.extend(defines.into_iter().chain(numbers(&[("CODEBOOK_WORDS", table.len())])));
        let mut launch = Launch::new(self.shaders.get(kernel, all_defines)?);

        let start = table.len();
        let mut tiles = 0;
        table.resize(start + experts * PIECE_WORDS, 0);
        for piece in &batch.pieces {
            let kind = kinds.iter().take_while(|kind| !kind.has(piece)).count();
            let sources =
                [0, piece.sources.len() - 1].map(|i| batch.matrix_words(piece.sources[i], &formats));
            let fields =
                [piece.outputs, tiles, piece.x_column, piece.y_column, kind, piece.limit.to_bits() as usize];
            let words = sources.into_iter().flatten().chain(fields).map(|word| word as u32);
            if let Some(expert) = piece.expert {
                table.splice(start + expert * PIECE_WORDS..start + (expert + 1) * PIECE_WORDS, words);
            } else {
                table.extend(words);
                tiles += piece.outputs.div_ceil(launch.kernel.number("TILE"));
            }
        }
        for (i, &window) in batch.windows.iter().enumerate() {
            launch.bind(format!("window{i}"), Resource::Window(window));
        }
        launch.bind("table", Resource::Table(table));
        Ok((launch, tiles))
    }
}

impl DispatchGroup<'_> {
    fn dense(&self) -> impl Iterator<Item = &Piece<'_>> {
        self.pieces.iter().filter(|piece| piece.expert.is_none())
    }

    /// Bytes of weights in its dense pieces, and in its experts.
    pub fn bytes(&self) -> [u64; 2] {
        let mut bytes = [0; 2];
        for Piece { sources, outputs, expert, .. } in &self.pieces {
            let sizes = sources
                .iter()
                .map(|(slab, _)| slab.tensor.size() * *outputs as u64 / slab.tensor.rows() as u64);
            bytes[usize::from(expert.is_some())] += sizes.sum::<u64>();
        }
        bytes
    }

    /// The codebook of an IQ format, which all of a checkpoint's tensors in that format share. Empty for other formats.
    fn codebook(&self, format: Format) -> &[i8] {
        let mut tensors = self.pieces.iter().flat_map(|piece| &piece.sources).map(|(slab, _)| &slab.tensor);
        tensors.find(|tensor| tensor.format() == format).map_or(&[], |tensor| tensor.codebook())
    }

    fn defines(&self, formats: &[Format], kinds: &[Kind]) -> Defines {
        let ragged = self.pieces.iter().any(|piece| !piece.sources[0].0.tensor.cols().is_multiple_of(16));
        let mut all = numbers(&[
            ("GATED", kinds[0].formats.len() - 1),
            ("KINDS", kinds.len()),
            ("FORMATS", formats.len()),
            ("WINDOWS", self.windows.len()),
            ("RAGGED", ragged.into()),
            ("ALIGN", self.alignment().min(if ragged { 4 } else { 16 })),
        ]);
        for (i, (name, arguments)) in formats.iter().copied().map(decoder).enumerate() {
            all.extend([
                (format!("FORMAT{i}"), Define::Text(name)),
                (format!("ARGUMENTS{i}"), Define::Text(arguments)),
            ]);
        }
        for (i, kind) in kinds.iter().enumerate() {
            for (source, format) in kind.formats.iter().enumerate() {
                let format_index = formats.partition_point(|other| other < format);
                all.insert(format!("KIND{i}_{source}"), Define::Number(format_index as u32));
            }
        }
        all
    }

    /// Its kinds, split so that each lies in fixed weight windows, unless that makes too many.
    fn kinds_by_window(&self) -> Option<Vec<Kind>> {
        let mut kinds: Vec<Kind> = Vec::new();
        for piece in &self.pieces {
            if !kinds.iter().any(|kind| kind.has(piece)) {
                kinds.push(Kind { formats: piece.formats(), windows: Some(piece.windows().collect()) });
            }
        }
        (kinds.len() <= MAX_SPLIT_KINDS).then_some(kinds)
    }

    /// What each inner loop of a mat-vec can know at compile time: that its pieces are all routed experts, which get one row
    /// each, and where they lie.
    fn inner_loop_defines(&self, kinds: &[Kind]) -> Defines {
        let mut all = self.placement_defines(kinds);
        for (i, kind) in kinds.iter().enumerate() {
            if self.pieces.iter().filter(|piece| kind.has(piece)).all(|piece| piece.expert.is_some()) {
                all.insert(format!("KIND{i}_ROWS"), Define::Number(1));
            }
        }
        all
    }

    /// For each kind, the alignment of its weight rows, and the window of each source whose planes all lie in one.
    fn placement_defines(&self, kinds: &[Kind]) -> Defines {
        let mut all = Defines::new();
        for (i, kind) in kinds.iter().enumerate() {
            let pieces = Vec::from_iter(self.pieces.iter().filter(|piece| kind.has(piece)));
            let row_alignment = pieces.iter().map(|piece| piece.row_alignment()).fold(16, usize::min);
            all.insert(format!("KIND{i}_ALIGN"), Define::Number(row_alignment as u32));
            for source in 0..kind.formats.len() {
                let places = pieces.iter().flat_map(|piece| &piece.sources[source].0.places);
                let bindings = BTreeSet::from_iter(places.map(|place| self.binding_of(place)));
                if let [binding] = Vec::from_iter(bindings)[..] {
                    all.insert(format!("KIND{i}_{source}_WINDOW"), Define::Number(binding as u32));
                }
            }
        }
        all
    }

    /// The number of a place's window among those that the dispatch binds.
    fn binding_of(&self, place: &Place) -> usize {
        self.windows.iter().take_while(|&&window| window != place.window).count()
    }

    /// The alignment in bytes that all planes have.
    fn alignment(&self) -> usize {
        alignment_of(self.pieces.iter().flat_map(Piece::places).map(|place| place.offset as usize))
    }

    /// A piece's source as `Matrix` of `wgsl/lib/weights.wgsl`.
    fn matrix_words(&self, (slab, first_row): (&Slab, usize), formats: &[Format]) -> Vec<usize> {
        let format = slab.tensor.format();
        let cols = slab.tensor.cols();
        // A plane that the format lacks is never read.
        let places = slab.places.iter().cycle().take(3);
        let places = places.flat_map(|place| [self.binding_of(place), place.offset as usize]);
        let scaling = format.scaling().map_or([0; 3], |scaling| {
            [scaling.bytes(1, cols), scaling.rows.ilog2() as usize, scaling.cols.ilog2() as usize]
        });
        let earlier = &formats[..formats.partition_point(|&other| other < format)];
        let codebook = earlier.iter().map(|&other| self.codebook(other).len() / 4).sum();
        places
            .chain([first_row, format.row_bytes(cols)])
            .chain(scaling)
            .chain([codebook, earlier.len(), cols])
            .collect()
    }
}

/// A common divisor of byte offsets. It is 16, 4 or 1, so that there are few pipelines.
fn alignment_of(offsets: impl Iterator<Item = usize>) -> usize {
    let bits = offsets.fold(0, |all, offset| all | offset);
    [16, 4].into_iter().find(|&align| bits.is_multiple_of(align)).unwrap_or(1)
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
