//! The positions of a prompt that an image fills.

use std::sync::Arc;

use minke_image::Image;
use minke_models::VisionEncoder;

use crate::{Error, Result, Token};

/// One of the positions that an image fills. Its embedding comes from the vision encoder.
#[derive(Debug)]
pub struct ImageToken {
    pub(crate) image: Image,
    /// A hash of all that decides the embeddings: the pixels, their grid of patches and the encoder's weights.
    pub(crate) key: [u8; 32],
    /// Its place among the image's positions.
    pub(crate) index: usize,
}

/// Marks the positions of each image, which comes with the first of them. Panics unless they lie within the tokens.
pub(crate) fn mark(
    tokens: &mut [Token],
    images: Vec<(usize, Image)>,
    encoder: Option<&Arc<VisionEncoder>>,
) -> Result<()> {
    for (start, image) in images {
        let plan = image.plan();
        let encoder =
            encoder.filter(|encoder| encoder.geometry() == plan.geometry).ok_or(Error::NoVisionEncoder)?;
        let grid = plan.patches.map(|side| (side as u32).to_le_bytes());
        let contents = [&image.fingerprint(), grid.as_flattened()].concat();
        let key = blake3::keyed_hash(&encoder.identity(), &contents).into();
        for (index, token) in tokens[start..][..plan.tokens()].iter_mut().enumerate() {
            token.image_token = Some(ImageToken { image: image.clone(), key, index }.into());
        }
    }
    Ok(())
}
