// Cache addresses, and the type that keys and values are stored in.
#include "lib/step.wgsl"

// x: rows in a slot or page; y: vectors in a row; z: positions for each row; w: a ring's span.
alias Cache = vec4u;

fn ring_at(ring: Cache, row: Row, position: u32) -> u32 {
    return (row.slot * ring.x + position % ring.x) * ring.y;
}

fn paged_at(pool: Cache, row: Row, entry: u32) -> u32 {
    return (block[row.pages + entry / pool.x] * pool.x + entry % pool.x) * pool.y;
}

fn visible_entries(pool: Cache, row: Row) -> u32 {
    return row.visible / pool.z;
}

#if HALF
// Packed, so that no F16 feature is needed.
alias Stored = vec2u;

fn to_stored(value: vec4f) -> Stored {
    let finite = clamp(value, vec4f(-65504.0), vec4f(65504.0));
    return Stored(pack2x16float(finite.xy), pack2x16float(finite.zw));
}

fn from_stored(stored: Stored) -> vec4f {
    return vec4f(unpack2x16float(stored.x), unpack2x16float(stored.y));
}
#else
alias Stored = vec4f;

fn to_stored(value: vec4f) -> Stored {
    return value;
}

fn from_stored(stored: Stored) -> vec4f {
    return stored;
}
#end
