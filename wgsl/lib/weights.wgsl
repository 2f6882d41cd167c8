// Weight matrices in any quantization format. A format is a decoder, `decode_NAME(row, run)`, which dequantizes one *run*:
// 16 consecutive values of a row. A family of formats takes constants as further arguments.
//
// A dispatch finds its matrices through a table of *pieces*: the experts of a layer, several matrices with one input, the
// groups of a block-diagonal matrix, or the parts of one that is larger than a binding. Between them they have FORMATS
// formats, and each piece is of one of KINDS kinds: a format, or with GATED a pair of formats for gate and up.
// `gpu/src/lower/pieces.rs` writes the table.
#default GATED 0
#include "lib/windows.wgsl"

struct Matrix {
    data: Place,
    scales: Place,        // for formats that store them apart
    biases: Place,        // for formats that store them apart; shaped as the scales
    first_row: u32,       // the piece's first row, counted from `data`
    row_bytes: u32,
    scale_row_bytes: u32,
    row_shift: u32,       // 2^this rows share a scale
    column_shift: u32,    // 2^this columns share a scale
    codebook: u32,        // where its format's codebook starts in `table.codebooks`
    format: u32,
    cols: u32,
}

struct Piece {
    first: Matrix,
    second: Matrix,  // with GATED, the up matrix beside the gate
    outputs: u32,    // rows of the matrix; 0 for an expert that another dispatch runs
    first_tile: u32, // workgroups taken by the pieces before it
    x_column: u32,
    y_column: u32,
    kind: u32,
    limit: f32,      // with GATED, SwiGLU's clamp
}

struct Table {
    codebooks: array<CodebookElement, CODEBOOK_ELEMENTS>,
    pieces: array<Piece>,
}
@group(0) @binding(auto) var<storage> table: Table;

struct WeightRow {
    data: Cursor,
    scales: Cursor,
    biases: Cursor,
    column_shift: u32,
    codebook: u32,
    format: u32,
    cols: u32,
}

// Sixteen weights: `scale * values + offset`. Kernels apply the scale once, after the products. The offset is 0 unless the
// kernel sets RAW_CODES: see `lib/unpack.wgsl`.
struct Run {
    scale: f32,
    values: mat4x4f,
    offset: f32,
}

fn scaled_run(scale: f32, values: mat4x4f) -> Run {
    return Run(scale, values, 0.0);
}

fn weight_row(m: Matrix, output: u32) -> WeightRow {
    let row = m.first_row + output;
    let data = Cursor(m.data.window, m.data.offset + row * m.row_bytes, 1u, 0u);
    let scale_offset = (row >> m.row_shift) * m.scale_row_bytes;
    let scales = Cursor(m.scales.window, m.scales.offset + scale_offset, 1u, 0u);
    let biases = Cursor(m.biases.window, m.biases.offset + scale_offset, 1u, 0u);
    return WeightRow(data, scales, biases, m.column_shift, m.codebook, m.format, m.cols);
}

// Gives a row's window as a constant, which removes the switch over windows from its loads.
#define ANY_WINDOW WINDOWS

fn in_window(row: WeightRow, window: u32) -> WeightRow {
    var known = row;
    if window != ANY_WINDOW {
        known.data.window = window;
        known.scales.window = window;
        known.biases.window = window;
    }
    return known;
}

// The last piece, from `first` on, that starts at or before a workgroup.
fn piece_of_tile(first: u32, tile: u32) -> Piece {
    var index = first;
    while index + 1u < arrayLength(&table.pieces) && table.pieces[index + 1u].first_tile <= tile {
        index++;
    }
    return table.pieces[index];
}

#include "lib/unpack.wgsl"
#repeat f < FORMATS
#include "formats/${FORMAT${f}}.wgsl"

// With RAGGED, a row may be no multiple of 16, and what lies past it reads as 0.
fn decode${f}(row: WeightRow, run: u32) -> Run {
    var weights = decode_${FORMAT${f}}(row, run${ARGUMENTS${f}});
#if RAGGED
#unroll i < 4
    if 16u * run + 4u * i >= row.cols { weights.values[i] = vec4f(); }
#end
#end
    return weights;
}
#end

fn decode(row: WeightRow, run: u32) -> Run {
#repeat f < FORMATS - 1
    if row.format == ${f}u { return decode${f}(row, run); }
#end
    return decode${FORMATS - 1}(row, run);
}

// After the formats, which may define SHORT_POINTS.
#include "lib/codebook_table.wgsl"
