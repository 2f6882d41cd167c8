// Cache addresses. A pool that is larger than a binding lies in several banks, each a whole number of pages.
#include "lib/step.wgsl"

// x: rows in a slot or page; y: elements in a row; z: positions for each row; w: a ring's span, or pages in a bank.
alias Cache = vec4u;

// x: the bank; y: a row's first element in it.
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
