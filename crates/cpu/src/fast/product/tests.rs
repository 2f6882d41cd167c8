//! Every format on every instruction set. These need no adapter, and so also run under a CPU emulator.

use minke_formats::{Format, Rng, Tensor};
use minke_graph::Phase;

use super::{Forms, Input, Vectors, WeightRows, multiply};

const ROWS: usize = 37;
const INPUTS: usize = 29;

/// A matrix whose rows end within a tile, if the format allows, and some inputs.
fn operands(format: Format) -> (Tensor, Vec<Vec<f32>>) {
    let mut rng = Rng::new(0);
    let cols = 320_usize.next_multiple_of(format.block_values());
    let matrix = rng.tensor("matrix", format, &[ROWS, cols], 1.0);
    let mut input = || Vec::from_iter((0..cols).map(|_| rng.uniform(-1.0..1.0)));
    (matrix, Vec::from_iter((0..INPUTS).map(|_| input())))
}

/// `[inputs, ROWS]`, computed `batch` inputs at a time.
fn products(
    vectors: Vectors,
    matrix: &Tensor,
    x: &[Vec<f32>],
    (phase, rounds): (Phase, bool),
    batch: usize,
) -> Vec<f32> {
    let forms = Forms::of([matrix.format()], rounds);
    let x = Vec::from_iter(x.iter().map(|x| Input::new(vectors, x, phase, forms)));
    let mut out = vec![f32::NAN; x.len() * ROWS];
    for (x, out) in x.chunks(batch).zip(out.chunks_mut(batch * ROWS)) {
        multiply(
            &WeightRows::new(vectors, matrix, 0..ROWS),
            &Vec::from_iter(x),
            &mut Vec::from_iter(out.chunks_mut(ROWS)),
        );
    }
    out
}

#[test]
fn products_are_right_and_have_the_same_bits_in_any_batch() {
    for format in Format::weights() {
        let (matrix, x) = operands(format);
        let weights = matrix.to_f32();
        let dot = |row: &[f32], x: &[f32]| row.iter().zip(x).map(|(weight, x)| weight * x).sum::<f32>();
        let expected = Vec::from_iter(x.iter().flat_map(|x| weights.chunks(x.len()).map(|row| dot(row, x))));
        let peak = expected.iter().fold(0.0, |peak, sum| sum.abs().max(peak));
        for &vectors in Vectors::all() {
            for arithmetic @ (_, rounds) in
                [(Phase::Prefill, false), (Phase::Decode, false), (Phase::Prefill, true)]
            {
                let name = format!("{format} on {}, {arithmetic:?}", vectors.name());
                let together = products(vectors, &matrix, &x, arithmetic, INPUTS);
                let tolerance = peak * if rounds { 1e-2 } else { 1e-5 };
                let is_close = |(found, expected): (&f32, &f32)| (found - expected).abs() <= tolerance;
                assert!(together.iter().zip(&expected).all(is_close), "{name}");
                for batch in [1, 3, 5] {
                    assert!(
                        products(vectors, &matrix, &x, arithmetic, batch) == together,
                        "{name}, {batch} at once"
                    );
                }
            }
        }
    }
}
