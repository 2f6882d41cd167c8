//! Finding the weights of a model's drafter, for speculative decoding.

use std::path::Path;

use minke_formats::{Checkpoint, drafters_in};
use minke_graph::Resources;
use minke_models::{Drafter, Model, Revision};

use super::SetupError;
use super::budget::size;
use crate::{Draft, Error, Result};

/// A model that has been given a drafter.
pub struct WithDrafter {
    /// The model and its drafter.
    pub model: Model,
    /// The weights and caches of both.
    pub resources: Resources,
    /// The drafter's kind, file and size.
    pub description: String,
}

/// The drafter that the options lead to.
pub enum DrafterSearch {
    /// None is wanted, or the model has none.
    Nothing,
    /// One that suits the model.
    Found(Box<WithDrafter>),
    /// One was found unasked, and does not suit. The model runs without it.
    Unusable(Error),
}

impl DrafterSearch {
    /// Fails only if a drafter that the user has named cannot be used.
    pub fn run(model: &Model, resources: &Resources, checkpoint: &Checkpoint, draft: &Draft) -> Result<Self> {
        Ok(match draft {
            Draft::Off | Draft::Lookup => Self::Nothing,
            Draft::File(path) => Self::Found(WithDrafter::open(model, resources, path)?.into()),
            Draft::Auto => match WithDrafter::find(model, resources, checkpoint) {
                Ok(Some(found)) => Self::Found(found.into()),
                Ok(None) => Self::Nothing,
                Err(error) => Self::Unusable(error),
            },
        })
    }
}

impl WithDrafter {
    fn new(model: &Model, resources: &Resources, source: &Checkpoint) -> minke_formats::Result<Self> {
        let (model, resources) = model.with_drafter(source, resources)?;
        let kind = model.drafter().map_or("", Drafter::name);
        let description =
            format!("the {kind} in {} ({})", source.name(), size(model.inventory().drafter_bytes));
        Ok(Self { model, resources, description })
    }

    /// With the drafter in a file, or the first in a folder.
    fn open(model: &Model, resources: &Resources, path: &Path) -> Result<Self> {
        let source = Checkpoint::open(&drafters_in(path).into_iter().next().unwrap_or(path.to_owned()))?;
        Self::new(model, resources, &source).map_err(|error| match error {
            minke_formats::Error::BadTensor { tensor, what } => {
                SetupError::UnsuitableDrafter { file: source.name().to_owned(), tensor, what }.into()
            }
            error => error.into(),
        })
    }

    /// With the drafter that a checkpoint has, or else with the first one near it that suits. If none does, the first says why.
    fn find(model: &Model, resources: &Resources, checkpoint: &Checkpoint) -> Result<Option<Self>> {
        if !model.info().family.has_drafters() {
            return Ok(None);
        }
        if Drafter::is_in(checkpoint) {
            return Ok(Some(Self::new(model, resources, checkpoint)?));
        }
        // The releases of V4 have the same shapes, but each was published with one kind of drafter.
        let is_of_other_release = |found: &Self| {
            let is_mtp = matches!(found.model.drafter(), Some(Drafter::Mtp(_)));
            model.info().revision.is_some_and(|(revision, _)| is_mtp != (revision == Revision::April))
        };
        let nearby = checkpoint.drafters_nearby();
        let tried = nearby.iter().map(|path| Self::open(model, resources, path));
        tried
            .filter(|found| !found.as_ref().is_ok_and(is_of_other_release))
            .min_by_key(Result::is_err)
            .transpose()
    }
}
