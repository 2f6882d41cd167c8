// RoPE, on a head of COLUMNS vectors whose last TURNED vectors are the RoPE dimensions. With APPENDED (MLA), the RoPE
// dimensions come after the COLUMNS instead. A pair is two neighbouring values, or with HALVES (NeoX style), a value from
// each half. The host supplies the cosines and sines, in the step's parameter block.
#include "lib/step.wgsl"

#default APPENDED 0
#define KEY_COLUMNS COLUMNS + APPENDED * TURNED
const FIRST_TURNED = KEY_COLUMNS - TURNED;

// The vector that holds the other halves of this one's pairs.
fn partner(column: u32) -> u32 {
#if HALVES
    if column >= FIRST_TURNED {
        return FIRST_TURNED + (column - FIRST_TURNED + TURNED / 2u) % TURNED;
    }
#end
    return column;
}

// Applies RoPE to `value`, the head's vector at `column`. `rope` is the offset of this RoPE's cosines and sines among the
// row's, `other` is the vector at `partner(column)`, and `direction` is 1, or -1 for the inverse.
fn rotate(row: Row, rope: u32, column: u32, value: vec4f, other: vec4f, direction: f32) -> vec4f {
    if column < FIRST_TURNED { return value; }
    let rope_column = column - FIRST_TURNED;
#if HALVES
    let at = row.turns + rope + rope_column % (TURNED / 2u) * 8u;
    let a = block_floats(at);
    let b = block_floats(at + 4u);
    let sines = vec4f(a.yw, b.yw) * select(1.0, -1.0, rope_column < TURNED / 2u);
    return fma(value, vec4f(a.xz, b.xz), other * sines * direction);
#else
    let cos_sin = block_floats(row.turns + rope + rope_column * 4u);
    return fma(value, cos_sin.xxzz, other.yxwz * cos_sin.yyww * vec4f(-1.0, 1.0, -1.0, 1.0) * direction);
#end
}
