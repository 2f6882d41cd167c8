// Loads the scale or bias of a run of weights, for formats that store them in a plane apart from the codes. `kind` is one of
// these constants.
const SCALE_E8M0 = 0u;
const SCALE_BF16 = 1u;
const SCALE_F16 = 2u;
const SCALE_F32 = 3u;

fn load_scale(plane: Cursor, row: WeightRow, run: u32, kind: u32) -> f32 {
    let index = (16u * run) >> row.column_shift;
    if kind == SCALE_E8M0 { return e8m0(load_1(plane, index)); }
    if kind == SCALE_BF16 { return bitcast<f32>(load_2(plane, 2u * index) << 16u); }
    if kind == SCALE_F16 { return low_half(load_2(plane, 2u * index)); }
    return bitcast<f32>(load_4(plane, 4u * index, 4u));
}
