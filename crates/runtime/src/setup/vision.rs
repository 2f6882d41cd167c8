use minke_formats::Checkpoint;
use minke_models::Model;

/// Adds the vision encoder that a checkpoint has, or else the first one near it that suits, and gives its file's name. Without
/// one, the model still reads text.
pub fn find_vision_encoder(model: &mut Model, checkpoint: &Checkpoint) -> Option<String> {
    let nearby = model.info().routes_images.then(|| checkpoint.vision_encoders_nearby())?;
    let mut add =
        |source: &Checkpoint| model.add_vision_encoder(source).ok().map(|()| source.name().to_owned());
    add(checkpoint).or_else(|| nearby.iter().find_map(|path| add(&Checkpoint::open(path).ok()?)))
}
