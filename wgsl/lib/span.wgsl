// The rows that a dispatch covers. They change with every step; the dispatch's parameters never do.
const PROMPT_ROWS = 0u;
const OUTPUT_ROWS = 1u;
const ALL_ROWS = 3u;

// The number of prompt rows, output rows, wanted rows and all rows: the start of the step's block.
@group(0) @binding(auto) var<uniform> counts: vec4u;

fn first_row(span: u32) -> u32 {
    return select(0u, counts[PROMPT_ROWS], span == OUTPUT_ROWS);
}
