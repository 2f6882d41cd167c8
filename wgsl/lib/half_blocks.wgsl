// Slices for quant blocks of 32 nibbles, in which byte j holds values j and j + 16. A slice is both nibbles of eight bytes, so
// no byte is loaded twice.
fn half_block_vectors(slice: u32) -> vec4u {
    return slice / 2u * 8u + slice % 2u * 2u + vec4u(0u, 1u, 4u, 5u);
}
