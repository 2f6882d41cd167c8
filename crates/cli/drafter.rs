//! Finding a model's drafter.

use std::path::Path;

use minke_formats::{Checkpoint, drafters_in};
use minke_graph::Resources;
use minke_models::{Drafter, Family, Model, Revision};

use crate::budget::size;
use crate::{Draft, Error, Result};

/// A model that has been given a drafter.
pub(crate) struct Drafting {
    pub model: Model,
    pub resources: Resources,
    /// Its kind, size and file.
    pub description: String,
}

/// What the options lead to.
pub(crate) enum Chosen {
    Nothing,
    Found(Box<Drafting>),
    /// Nobody has asked for it, so the model runs without.
    Unusable(Error),
}

impl Drafting {
    fn new(model: &Model, resources: &Resources, source: &Checkpoint) -> minke_formats::Result<Self> {
        let (model, resources) = model.with_drafter(source, resources)?;
        let (name, bytes) =
            (model.drafter().map_or("", Drafter::name), size(model.inventory().drafter_bytes));
        Ok(Self { description: format!("the {name} in {} ({bytes})", source.name()), model, resources })
    }

    pub fn choose(
        model: &Model,
        resources: &Resources,
        checkpoint: &Checkpoint,
        draft: &Draft,
    ) -> Result<Chosen> {
        let found = match draft {
            Draft::Off | Draft::Lookup => Ok(None),
            Draft::File(path) => Ok(Some(Self::open(model, resources, path)?)),
            Draft::Auto => Self::find(model, resources, checkpoint),
        };
        Ok(found
            .map_or_else(Chosen::Unusable, |own| own.map(Box::new).map_or(Chosen::Nothing, Chosen::Found)))
    }

    /// With the one that a user has named, or the first in a folder.
    fn open(model: &Model, resources: &Resources, path: &Path) -> Result<Self> {
        let source = Checkpoint::open(&drafters_in(path).into_iter().next().unwrap_or(path.to_owned()))?;
        Self::new(model, resources, &source).map_err(|error| match error {
            minke_formats::Error::BadTensor { tensor, what } => Error(
                format!(
                    "{} does not suit the model: its tensor {tensor:?} {what}; pass the drafter that was published with the model",
                    source.name()
                )
                .into(),
            ),
            error => error.into(),
        })
    }

    /// With the one that a checkpoint has, or else with the first one near it that suits. If none does, the first says why.
    fn find(model: &Model, resources: &Resources, checkpoint: &Checkpoint) -> Result<Option<Self>> {
        if !matches!(model.info().family, Family::DeepSeekV4 | Family::DeepSeekV41) {
            return Ok(None);
        }
        if Drafter::is_in(checkpoint) {
            return Ok(Some(Self::new(model, resources, checkpoint)?));
        }
        // The releases of V4 have the same shapes, but each was published with one kind.
        let is_foreign = |own: &Self| {
            let is_mtp = matches!(own.model.drafter(), Some(Drafter::Mtp(_)));
            model.info().revision.is_some_and(|(revision, _)| is_mtp != (revision == Revision::April))
        };
        let nearby = checkpoint.drafters_nearby();
        let tried = nearby.iter().map(|path| Self::open(model, resources, path));
        tried.filter(|own| !own.as_ref().is_ok_and(is_foreign)).min_by_key(Result::is_err).transpose()
    }
}
