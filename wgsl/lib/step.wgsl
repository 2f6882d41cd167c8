// The parameter block, which is all that the host uploads for a step: four row counts, a serial number, a `Row` for each
// row, the indices of the rows whose logits are computed, a `Ranking` for each row, then what the rows point to.
// `gpu/src/block.rs` writes it.
@group(0) @binding(auto) var<storage> block: array<u32>;
const HEADER_WORDS = 5u;

struct Row {
    token: u32,
    position: u32,
    visible: u32,   // it attends to the positions below this
    preceding: u32, // rows of its sequence that come before it in this step
    slot: u32,      // its sequence slot in the ring buffers
    pages: u32,     // where its sequence's page table starts in the block
    turns: u32,     // where its RoPE cosines and sines start
    embedding: u32, // where its embedding starts, or 0 to look the token up
}

fn step_serial() -> u32 {
    return block[4];
}

fn step_row(index: u32) -> Row {
    let at = HEADER_WORDS + 8u * index;
    return Row(
        block[at], block[at + 1u], block[at + 2u], block[at + 3u],
        block[at + 4u], block[at + 5u], block[at + 6u], block[at + 7u],
    );
}

// The index in the step of the `index`-th row whose logits are computed.
fn wanted_row(index: u32) -> u32 {
    return block[HEADER_WORDS + 8u * block[3] + index];
}

// How a row's tokens are scored for sampling: see `Ranking` in minke-graph.
struct Ranking { seed: vec2u, scale: f32, has_noise: bool, needs_masses: bool }

fn step_ranking(index: u32) -> Ranking {
    let at = HEADER_WORDS + 8u * block[3] + block[2] + 4u * index;
    let flags = block[at + 3u];
    return Ranking(vec2u(block[at], block[at + 1u]), bitcast<f32>(block[at + 2u]), (flags & 1u) != 0u, (flags & 2u) != 0u);
}

fn block_floats(at: u32) -> vec4f {
    return bitcast<vec4f>(vec4u(block[at], block[at + 1u], block[at + 2u], block[at + 3u]));
}
