//! Engines whose layers and experts are spread over devices, MPI ranks and the disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use minke_engine::{Engine, Settings};
use minke_formats::Checkpoint;
use minke_graph::{Backend, Home, Placement, Resources};
use minke_models::Model;
use minke_ranks::{Link, Remote};
use minke_stream::FileStreamerFactory;

use crate::{scratch, settings, synth};

/// A synthetic model, with its drafter if it has one.
pub struct SyntheticModel {
    pub path: PathBuf,
    _folder: Option<tempfile::TempDir>,
}

impl SyntheticModel {
    pub fn new(options: &str) -> Self {
        let folder = scratch();
        Self { path: synth(folder.path(), options), _folder: Some(folder) }
    }

    /// A model that is already on disk.
    pub fn at(path: PathBuf) -> Self {
        Self { path, _folder: None }
    }

    pub fn engine(
        &self,
        backends: Vec<Box<dyn Backend>>,
        placement: Placement,
        adjust: fn(&mut Settings),
    ) -> Engine {
        let (model, resources) = load_model(&self.path);
        let mut settings = settings(adjust);
        settings.placement = placement;
        settings.drafts = model.drafter().is_some();
        pollster::block_on(Engine::new(model, resources, backends, &settings, &|_| {})).unwrap()
    }

    /// A placement that gives each expert pool the home that `home` returns for its number of experts per token.
    pub fn homes(&self, home: impl Fn(usize) -> Home) -> Placement {
        let homes = load_model(&self.path).1.pools().iter().map(|pool| home(pool.k)).collect();
        Placement {
            cuts: Vec::new(),
            homes,
            streamer_factory: Some(Arc::new(FileStreamerFactory::default())),
        }
    }

    /// Runs a backend on another thread behind a link, as an MPI rank would.
    pub fn remote(&self, backend: Box<dyn Backend>) -> Box<dyn Backend> {
        let [near, far] = Link::pair();
        let info = backend.info().clone();
        let resources = load_model(&self.path).1;
        std::thread::spawn(move || {
            minke_ranks::serve(far, backend, &[resources], Arc::new(FileStreamerFactory::default()))
        });
        Box::new(Remote::new(1, info, near))
    }
}

/// Loads a model, with its drafter if the file has one.
pub fn load_model(path: &Path) -> (Model, Resources) {
    let checkpoint = Checkpoint::open(path).unwrap();
    let (model, resources) = Model::load(&checkpoint).unwrap();
    match minke_models::Drafter::is_in(&checkpoint) {
        true => model.with_drafter(&checkpoint, &resources).unwrap(),
        false => (model, resources),
    }
}
