//! Image preprocessing: from an image file to the patches that a vision encoder reads.
//!
//! Start at [`Image`]. Invariant: no model and no I/O, and no pixel is decoded before the size has been checked.

mod decode;
mod plan;
mod resize;

use std::fmt;
use std::sync::Arc;

use half::bf16;

pub use crate::decode::pixels_in;
pub use crate::plan::{Geometry, Plan};

/// The most pixels in a file: more than a 108-megapixel camera's.
pub const MAX_PIXELS: u64 = 1 << 27;

/// Why a file is no usable image. Each message is one line and ends with the way out.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("it is not a PNG, JPEG, WebP or GIF image; convert it to one of those")]
    Foreign,
    #[error("it has {0} by {1} pixels, and the limit is {MAX_PIXELS} in all; scale it down")]
    TooLarge(u32, u32),
    #[error("the image is damaged ({0}); save it again")]
    Damaged(String),
}

/// An image that is known to decode. It keeps only its file, since a conversation may have hundreds that are all cached.
#[derive(Clone)]
pub struct Image(Arc<Checked>);

struct Checked {
    file: Vec<u8>,
    plan: Plan,
    fingerprint: blake3::Hash,
}

impl Image {
    /// Checks that a file decodes, and plans its patches for a vision encoder of this geometry.
    pub fn read(file: Vec<u8>, geometry: Geometry) -> Result<Self, Error> {
        let image = decode::upright(&file)?;
        let (width, height) = image.dimensions();
        let fingerprint =
            blake3::Hasher::new().update(&width.to_le_bytes()).update(image.as_raw()).finalize();
        let plan = geometry.plan(width as usize, height as usize);
        Ok(Self(Arc::new(Checked { file, plan, fingerprint })))
    }

    /// The image's size in patches and tokens.
    pub fn plan(&self) -> Plan {
        self.0.plan
    }

    /// A hash of the decoded pixels, which does not depend on the file format.
    pub fn fingerprint(&self) -> [u8; 32] {
        self.0.fingerprint.into()
    }

    /// The encoder's input: `[patches, 3, side, side]`, with patches in row-major order and values from -1 to 1. Values
    /// are rounded to BF16, as in training.
    pub fn patches(&self) -> Vec<f32> {
        let Plan { geometry: Geometry { patch: side, .. }, patches: [rows, columns] } = self.plan();
        let image = decode::upright(&self.0.file).expect("it has been decoded before");
        let canvas = resize::letterbox(&image, [columns * side, rows * side]);
        let value = |i: usize| {
            let patch = i / (3 * side * side);
            let channel = i / (side * side) % 3;
            let y = i / side % side;
            let x = i % side;
            let pixel = (patch / columns * side + y) * columns * side + patch % columns * side + x;
            bf16::from_f32(f32::from(canvas[pixel][channel]) / 127.5 - 1.0).to_f32()
        };
        (0..3 * canvas.len()).map(value).collect()
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        (self.plan(), self.fingerprint()) == (other.plan(), other.fingerprint())
    }
}

impl Eq for Image {}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({:.8})", self.0.fingerprint.to_hex().as_str())
    }
}
