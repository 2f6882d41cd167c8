// Where a value lies in its scratch slot, in 32-bit words: x is the start of row 0 and y the stride. Both are multiples of
// 4.
//
// In all kernels, a *vector* is a vec4f: four neighbouring values of a row.
alias View = vec2u;

fn scalar_at(view: View, row: u32) -> u32 {
    return view.x + row * view.y;
}

// The start of a row in a buffer that is bound as an array of vectors.
fn vector_at(view: View, row: u32) -> u32 {
    return scalar_at(view, row) / 4u;
}
