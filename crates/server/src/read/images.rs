//! Images in messages. They come in the request itself: the server fetches nothing.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use minke_engine::CacheSalt;
use minke_image::{Geometry, Image};
use serde_json::Value;

use super::Context;
use crate::error::{Error, Result};
use crate::limits;

/// Each API's type for such a part.
pub(super) const KINDS: [&str; 3] = ["image_url", "input_image", "image"];

/// Room for the files of the largest request, twice over.
const SEEN_BYTES: usize = 2 * limits::BODY_BYTES;
/// What a picture costs beside its file.
const ENTRY_BYTES: usize = 256;

/// The pictures that came lately, by the hashes of their files, and the bytes that they take. A conversation brings all of its
/// own with every request, and decoding a photograph takes far longer than hashing it.
#[derive(Default)]
pub(crate) struct Seen(Mutex<(HashMap<blake3::Hash, Image>, usize)>);

impl Seen {
    /// A server has only one geometry. With the salt, the time of a request does not show what others have sent.
    fn picture(
        &self,
        file: Vec<u8>,
        geometry: Geometry,
        salt: CacheSalt,
    ) -> Result<Image, minke_image::Error> {
        let (key, cost) = (salt.hasher().update(&file).finalize(), file.len() + ENTRY_BYTES);
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = lock().0.get(&key) {
            return Ok(known.clone());
        }
        let picture = Image::read(file, geometry)?;
        let (images, bytes) = &mut *lock();
        if *bytes + cost > SEEN_BYTES {
            (*images, *bytes) = Default::default();
        }
        images.insert(key, picture.clone());
        *bytes += cost;
        Ok(picture)
    }
}

/// Those of one request.
pub(super) struct Images<'a> {
    context: &'a Context<'a>,
    pixels: u64,
}

impl<'a> Images<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, pixels: 0 }
    }

    /// The picture in a part's `image_url` or `source`, or why there is none and the way out.
    pub fn read(&mut self, source: &Value) -> Result<Result<Image, String>> {
        let Context { shared, salt, .. } = self.context;
        let geometry = shared.model.input.image_geometry().map_err(|error| shared.explain(&error));
        let file = geometry.and_then(|geometry| Ok((file(source)?, geometry)));
        self.pixels += file.as_ref().map_or(0, |(file, _)| minke_image::pixels_in(file));
        if self.pixels > limits::PIXELS {
            return Err(Error::bad(format!(
                "the request's images have over {} pixels; send fewer",
                limits::PIXELS
            )));
        }
        let decode = |(file, geometry)| {
            shared.images.picture(file, geometry, *salt).map_err(|error| error.to_string())
        };
        Ok(file.and_then(decode))
    }
}

/// From a data URL, an object that has one, or Anthropic's source.
fn file(source: &Value) -> Result<Vec<u8>, &'static str> {
    let url = source.as_str().or(source["url"].as_str()).and_then(|url| url.split_once(','));
    let is_data = |head: &str| head.starts_with("data:") && head.ends_with(";base64");
    let text = url
        .filter(|(head, _)| is_data(&head.to_ascii_lowercase()))
        .map(|(_, text)| text)
        .or(source["data"].as_str());
    let text = text.ok_or("the server fetches no address or file; send the image itself, in base64")?;
    // Encoders break lines, leave out the padding, or use the alphabet for URLs.
    let symbols =
        text.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=').map(|byte| match byte {
            b'-' => b'+',
            b'_' => b'/',
            other => other,
        });
    STANDARD_NO_PAD.decode(Vec::from_iter(symbols)).map_err(|_| "it is not valid base64; encode it again")
}
