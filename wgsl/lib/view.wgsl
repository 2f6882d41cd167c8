// Where a value lies in its buffer, in words: x is the start of row 0 and y the stride. Both are multiples of 4.
alias View = vec2u;

fn scalar_at(view: View, row: u32) -> u32 {
    return view.x + row * view.y;
}

// For a buffer that is bound as vectors.
fn vector_at(view: View, row: u32) -> u32 {
    return scalar_at(view, row) / 4u;
}
