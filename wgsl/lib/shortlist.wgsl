// What the two kernels of a sampling shortlist share. `Shortlist` and `Ranking` in minke-graph describe the results and the
// scores. With GATHERED, `logits` has only the rows whose logits are computed. The kernel's parameters need the views
// `logits` and `out`.
#include "lib/step.wgsl"
#include "lib/view.wgsl"

@group(0) @binding(auto) var<storage> logits: array<vec4u>;         // [rows, VOCABULARY], as bits, since some may be NaN
@group(0) @binding(auto) var<storage, read_write> out: array<u32>;  // [rows, keys, logits, peaks, pivots, masses]

// Where each result after the keys starts in a row of `out`.
const LOGITS_AT = SLICES * LENGTH;
const PEAKS_AT = 2u * SLICES * LENGTH;
const PIVOTS_AT = PEAKS_AT + SLICES;
const MASSES_AT = PIVOTS_AT + PIVOTS;

// The ranking of a row of `logits`.
fn ranking_of(row: u32) -> Ranking {
#if GATHERED
    return step_ranking(wanted_row(row));
#else
    return step_ranking(row);
#end
}
