//! Pillow 13's bicubic resampling and padding, to the bit, since DeepSeek's reference uses those. Rust's crates round differently.

use image::RgbImage;

type Pixel = [u8; 3];

const GREY: Pixel = [127; 3];
/// The fractional bits of a fixed-point filter weight. That leaves a sum one bit for overshoot.
const PRECISION_BITS: u32 = 22;

/// Scales the image to fit the canvas, keeping its aspect ratio, and centres it on grey.
pub(crate) fn letterbox(image: &RgbImage, canvas @ [width, height]: [usize; 2]) -> Vec<Pixel> {
    let source = [image.width(), image.height()].map(f64::from);
    let target = canvas.map(|side| side as f64);
    let round = |length: f64| length.round_ties_even() as usize;
    let fitted = match (source[0] / source[1]).total_cmp(&(target[0] / target[1])) {
        std::cmp::Ordering::Greater => [width, round(source[1] / source[0] * target[0]).max(1)],
        std::cmp::Ordering::Less => [round(source[0] / source[1] * target[1]).max(1), height],
        std::cmp::Ordering::Equal => canvas,
    };
    let pixels = image.as_raw().as_chunks().0;
    let from = source.map(|side| side as usize);
    // Each pass rounds and clamps, so the order matters.
    let lines = if source[1] - fitted[1] as f64 > 2.0 * (source[0] - fitted[0] as f64).max(0.0) {
        resize_width(&resize_height(pixels, from[1], fitted[1]), from[0], fitted[0])
    } else {
        resize_height(&resize_width(pixels, from[0], fitted[0]), from[1], fitted[1])
    };

    let [left, top] = [0, 1].map(|axis| round((canvas[axis] - fitted[axis]) as f64 / 2.0));
    let mut padded = vec![GREY; width * height];
    for (padded_line, line) in padded.chunks_mut(width).skip(top).zip(lines.chunks(fitted[0])) {
        padded_line[left..][..line.len()].copy_from_slice(line);
    }
    padded
}

fn resize_width(pixels: &[Pixel], from: usize, to: usize) -> Vec<Pixel> {
    let taps = Vec::from_iter((0..to).map(|position| taps(position, from, to)));
    let pixel = |line: &[Pixel], (first, weights): &(usize, Vec<i32>)| {
        let add = |sums: [i32; 3], (pixel, weight): (&Pixel, &i32)| {
            [0, 1, 2].map(|channel| sums[channel] + weight * i32::from(pixel[channel]))
        };
        line[*first..].iter().zip(weights).fold([0; 3], add).map(to_channel)
    };
    pixels.chunks(from).flat_map(|line| taps.iter().map(move |taps| pixel(line, taps))).collect()
}

fn resize_height(pixels: &[Pixel], from: usize, to: usize) -> Vec<Pixel> {
    let width = pixels.len() / from;
    let line = |(first, weights): (usize, Vec<i32>)| {
        let mut sums = vec![[0; 3]; width];
        for (line, weight) in pixels.chunks(width).skip(first).zip(weights) {
            let terms = sums.as_flattened_mut().iter_mut().zip(line.as_flattened());
            for (sum, &value) in terms {
                *sum += weight * i32::from(value);
            }
        }
        sums.into_iter().map(|sums| sums.map(to_channel))
    };
    (0..to).map(|position| taps(position, from, to)).flat_map(line).collect()
}

fn to_channel(sum: i32) -> u8 {
    ((sum + (1 << (PRECISION_BITS - 1))) >> PRECISION_BITS).clamp(0, 255) as u8
}

/// The filter for one output pixel: the first input pixel that contributes, and the weights from there on. Shrinking
/// widens the filter.
fn taps(position: usize, from: usize, to: usize) -> (usize, Vec<i32>) {
    let step = from as f64 / to as f64;
    let centre = (position as f64 + 0.5) * step;
    let width = step.max(1.0);
    let [first, end] = [-2.0, 2.0].map(|side| ((centre + side * width + 0.5) as usize).min(from));
    let weights = (first..end).map(|at| cubic((at as f64 - centre + 0.5) * width.recip()));
    let total: f64 = weights.clone().sum();
    (first, weights.map(|weight| (weight / total * f64::from(1 << PRECISION_BITS)).round() as i32).collect())
}

/// Keys's kernel with a = -1/2.
fn cubic(x: f64) -> f64 {
    match x.abs() {
        x @ ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x @ ..2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
        _ => 0.0,
    }
}
