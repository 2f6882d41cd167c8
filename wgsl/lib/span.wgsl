// The rows that a dispatch covers. They change with every step; the dispatch's parameters never do.
//
// A step's prefill rows come first, then its decode rows. These constants index `counts`: PROMPT_ROWS are the prefill rows,
// and OUTPUT_ROWS the decode rows.
const PROMPT_ROWS = 0u;
const OUTPUT_ROWS = 1u;
const ALL_ROWS = 3u;

// The number of prefill rows, decode rows, rows whose logits are computed, and all rows: the start of the step's parameter
// block.
@group(0) @binding(auto) var<uniform> counts: vec4u;

fn first_row(span: u32) -> u32 {
    return select(0u, counts[PROMPT_ROWS], span == OUTPUT_ROWS);
}
