// Addresses in the KV cache: ring buffers by sequence slot, and paged entries through the sequence's page table. A page pool
// that is larger than a binding lies in several buffers, its banks, each a whole number of pages.
#include "lib/step.wgsl"

// A cache's layout.
// x: cache rows in a sequence slot or a page. y: elements in a cache row. z: token positions for each cache row, which is
// the compression ratio. w: the positions that a ring buffer spans, or the pages in a bank.
alias Cache = vec4u;

// Where a cache row lies. x: the bank. y: the index of the row's first element in it.
alias Spot = vec2u;

fn ring_at(ring: Cache, row: Row, position: u32) -> Spot {
    return Spot(0u, (row.slot * ring.x + position % ring.x) * ring.y);
}

fn paged_at(pool: Cache, row: Row, entry: u32) -> Spot {
    let page = block[row.pages + entry / pool.x];
    return Spot(page / pool.w, (page % pool.w * pool.x + entry % pool.x) * pool.y);
}

fn visible_entries(pool: Cache, row: Row) -> u32 {
    return row.visible / pool.z;
}
