// Weight matrices in any format. A format is a decoder, `decode_NAME(row, run)`, which yields 16 values of a row.
// A family of formats takes constants as further arguments.
//
// A dispatch finds its matrices through a table of pieces: the experts of a layer, several matrices with one input,
// the groups of a block-diagonal one, or the parts of one that is larger than a binding.
#default GATED 0
#include "lib/windows.wgsl"

struct Matrix {
    data: Place,
    scales: Place,        // for formats that store them apart
    biases: Place,        // likewise, and in the same shape
    first_row: u32,       // the piece's first row, counted from `data`
    row_bytes: u32,
    scale_row_bytes: u32,
    row_shift: u32,       // 2^this rows share a scale
    column_shift: u32,    // and so do 2^this columns
    codebook: u32,        // where its format's starts in `table.codebooks`
}

struct Piece {
    first: Matrix,
    second: Matrix,  // with GATED, the up matrix beside the gate
    outputs: u32,    // rows of the matrix; 0 for an expert that another dispatch runs
    first_tile: u32, // workgroups taken by the pieces before it
    x_column: u32,
    y_column: u32,
}

struct Table {
    codebooks: array<u32, CODEBOOK_WORDS>,
    pieces: array<Piece>,
}
@group(0) @binding(auto) var<storage> table: Table;

struct WeightRow {
    data: Place,
    scales: Place,
    biases: Place,
    column_shift: u32,
    codebook: u32,
}

// Sixteen weights: `scale * values`. Kernels apply the scale once, after the products.
struct Run {
    scale: f32,
    values: mat4x4f,
}

fn weight_row(m: Matrix, output: u32) -> WeightRow {
    let row = m.first_row + output;
    let data = Place(m.data.window, m.data.offset + row * m.row_bytes);
    let apart = (row >> m.row_shift) * m.scale_row_bytes;
    let scales = Place(m.scales.window, m.scales.offset + apart);
    return WeightRow(data, scales, Place(m.biases.window, m.biases.offset + apart), m.column_shift, m.codebook);
}

#include "lib/unpack.wgsl"
#include "formats/${FIRST}.wgsl"
#if GATED
#include "formats/${SECOND}.wgsl"
#end

// A run of the first or second matrix. With RAGGED, `p.cols` is no multiple of 16, and what lies past it reads as 0.
fn decode(row: WeightRow, run: u32, second: bool) -> Run {
    var weights: Run;
#if GATED
    if second {
        weights = decode_${SECOND}(row, run${SECOND_ARGUMENTS});
    } else {
        weights = decode_${FIRST}(row, run${FIRST_ARGUMENTS});
    }
#else
    weights = decode_${FIRST}(row, run${FIRST_ARGUMENTS});
#end
#if RAGGED
#unroll i < 4
    if 16u * run + 4u * i >= p.cols { weights.values[i] = vec4f(); }
#end
#end
    return weights;
}
