// Restricts the indexer to candidate blocks of CANDIDATES entries each. A row then has scores only for the entries of its
// listed blocks, and a *place* is an entry's index among those. Without CANDIDATES, a place is the entry's id. The kernel's
// parameters need a view `candidates`, and the number of blocks that are `listed`.
#if CANDIDATES
@group(0) @binding(auto) var<storage> candidates: array<u32>;  // [rows, listed]

// The number of places of a row that sees `visible` entries.
fn places(visible: u32) -> u32 {
    let blocks = (visible + CANDIDATES - 1u) / CANDIDATES;
    return visible - CANDIDATES * (blocks - min(blocks, p.listed));
}

// The id of the entry at a place.
fn entry_at(row: u32, place: u32) -> u32 {
    return candidates[scalar_at(p.candidates, row) + place / CANDIDATES] * CANDIDATES + place % CANDIDATES;
}
#else
fn places(visible: u32) -> u32 {
    return visible;
}

fn entry_at(row: u32, place: u32) -> u32 {
    return place;
}
#end
