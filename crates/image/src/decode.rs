use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, Limits, RgbImage};

use crate::{Error, MAX_PIXELS};

/// What shows through transparent pixels in DeepSeek's own service.
const BACKGROUND: u32 = 0xfd;

/// The number of pixels that decoding a file would produce, from its header. 0 if the header would be rejected.
pub fn pixels_in(file: &[u8]) -> u64 {
    open(file).map_or(0, |(_, pixels)| pixels)
}

fn damaged(cause: ImageError) -> Error {
    Error::Damaged(cause.to_string().replace(['\n', ';'], " ").trim().to_owned())
}

fn open(file: &[u8]) -> Result<(impl ImageDecoder, u64), Error> {
    let format =
        image::guess_format(file).ok().filter(|format| format.reading_enabled()).ok_or(Error::Foreign)?;
    let mut reader = ImageReader::with_format(Cursor::new(file), format);
    let mut limits = Limits::default();
    // Four channels of 16 bits.
    limits.max_alloc = Some(8 * MAX_PIXELS);
    reader.limits(limits);
    let decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    match u64::from(width) * u64::from(height) {
        0 => Err(Error::Damaged("it has no pixels".to_owned())),
        pixels @ 1..=MAX_PIXELS => Ok((decoder, pixels)),
        _ => Err(Error::TooLarge(width, height)),
    }
}

/// Decodes a file as a viewer shows it: with its EXIF orientation applied, in 8-bit RGB. An animation gives its first
/// frame.
pub(crate) fn upright(file: &[u8]) -> Result<RgbImage, Error> {
    let (mut decoder, _) = open(file)?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from(opaque(DynamicImage::from_decoder(decoder).map_err(damaged)?));
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}

/// Blends any alpha channel over [`BACKGROUND`].
fn opaque(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [colour @ .., alpha] = image.get_pixel(x, y).0.map(u32::from);
        colour.map(|value| ((value * alpha + BACKGROUND * (255 - alpha) + 127) / 255) as u8).into()
    })
}
