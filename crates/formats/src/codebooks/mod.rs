//! The codebooks (ggml's "grids") of the IQ quantization formats. They are ggml's (MIT, the ggml authors).
//!
//! An `.in` file packs each codebook point into 16 bits: for each coordinate, from the lowest bits up, an index into
//! the list of levels.

pub mod unsloth;

pub static IQ1: [[i8; 8]; 2048] = expand(include!("iq1.in"), &[-1, 0, 1]);
/// The codebook of IQ2_XXS: the magnitudes of eight values for each index.
pub static IQ2_XXS: [[i8; 8]; 256] = expand(include!("iq2_xxs.in"), &[8, 25, 43]);
pub static IQ2_XS: [[i8; 8]; 512] = expand(include!("iq2_xs.in"), &[8, 25, 43]);
pub static IQ2_S: [[i8; 8]; 1024] = expand(include!("iq2_s.in"), &[8, 25, 43]);
pub static IQ3_XXS: [[i8; 4]; 256] = expand(include!("iq3_xxs.in"), &[4, 12, 20, 28, 36, 44, 52, 62]);
pub static IQ3_S: [[i8; 4]; 512] = expand(include!("iq3_s.in"), &[1, 3, 5, 7, 9, 11, 13, 15]);
pub static IQ4: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

const fn expand<const POINTS: usize, const WIDTH: usize>(
    packed: [u16; POINTS],
    levels: &[i8],
) -> [[i8; WIDTH]; POINTS] {
    let mut points = [[0; WIDTH]; POINTS];
    let bits = 16 / WIDTH;
    let mut i = 0;
    while i < POINTS * WIDTH {
        let level = (packed[i / WIDTH] >> (i % WIDTH * bits)) & ((1 << bits) - 1);
        points[i / WIDTH][i % WIDTH] = levels[level as usize];
        i += 1;
    }
    points
}
