//! Models larger than a device: wherever their parts lie, the bits are the same.

mod plans;
mod ranks;
mod split;
mod streaming;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use minke_engine::{Engine, Event, Request, Settings};
use minke_formats::Checkpoint;
use minke_graph::{Backend, Home, Placement, Resources};
use minke_models::{Model, Sampling};
use minke_ranks::{Link, Remote};
use minke_stream::FileStreamerFactory;

use crate::Suite;
use crate::support::{Device, Driver, Outcome, bits, greedy, random_tokens, scratch, settings, synth};

pub fn register(suite: &mut Suite) {
    for preset in ["tiny", "v41-tiny"] {
        suite.on_both(&format!("large::no_placement_changes_a_bit/{preset}"), &[], move |device| {
            no_placement_changes_a_bit(&format!("--preset {preset} --experts 24 --drafter dspark"), device);
        });
    }
    for register in [plans::register, ranks::register, split::register, streaming::register] {
        register(suite);
    }
}

/// A synthetic model, with its drafter if it has one.
struct Subject {
    path: PathBuf,
    _folder: tempfile::TempDir,
}

impl Subject {
    fn new(options: &str) -> Self {
        let folder = scratch();
        Self { path: synth(folder.path(), options), _folder: folder }
    }

    fn engine(
        &self,
        backends: Vec<Box<dyn Backend>>,
        placement: Placement,
        adjust: fn(&mut Settings),
    ) -> Engine {
        let ((model, resources), mut settings) = (load(&self.path), settings(adjust));
        (settings.placement, settings.drafts) = (placement, model.drafter().is_some());
        pollster::block_on(Engine::new(model, resources, backends, &settings, &|_| {})).unwrap()
    }

    fn homes(&self, home: impl Fn(usize) -> Home) -> Placement {
        let homes = load(&self.path).1.pools().iter().map(|pool| home(pool.k)).collect();
        Placement {
            cuts: Vec::new(),
            homes,
            streamer_factory: Some(Arc::new(FileStreamerFactory::default())),
        }
    }

    /// A backend on a thread of its own, which has only what comes through a link.
    fn remote(&self, backend: Box<dyn Backend>) -> Box<dyn Backend> {
        let ([near, far], info, resources) = (Link::pair(), backend.info().clone(), load(&self.path).1);
        std::thread::spawn(move || {
            minke_ranks::serve(far, backend, &[resources], Arc::new(FileStreamerFactory::default()))
        });
        Box::new(Remote::new(1, info, near))
    }
}

fn load(path: &Path) -> (Model, Resources) {
    let checkpoint = Checkpoint::open(path).unwrap();
    let (model, resources) = Model::load(&checkpoint).unwrap();
    match minke_models::Drafter::is_in(&checkpoint) {
        true => model.with_drafter(&checkpoint, &resources).unwrap(),
        false => (model, resources),
    }
}

/// Three drafted answers at once, with every probability, and then the logits of a next turn from the prefix cache.
fn workout(engine: &mut Engine) -> (Vec<String>, Vec<u32>) {
    let mut generation = greedy(9);
    (generation.sampling, generation.logprobs) = (Sampling::at(8.0), Some(3));
    let prompts = [70, 9, 33].map(|len| random_tokens(len as u64, len));
    let started = prompts.each_ref().map(|ids| engine.start(Request::answer(ids, generation.clone())));
    let events = engine.drain();
    let outcomes = started.map(|sequence| Outcome::of(sequence, &events));
    assert!(outcomes.iter().flat_map(|own| &own.drafts).any(|&[_, accepted]| accepted > 0), "{outcomes:?}");

    let tokens = started.iter().flat_map(|sequence| events.iter().filter(move |(own, _)| own == sequence));
    let tokens = tokens
        .filter(|(_, event)| matches!(event, Event::Token { .. }))
        .map(|(_, event)| format!("{event:?}"));
    let turn = [&prompts[0][..], &outcomes[0].tokens, &random_tokens(1, 5)].concat();
    let next = engine.serve(crate::support::scoring(&turn, turn.len(), turn.len() - 2));
    assert!(next.cached >= 78, "{}", next.cached);
    (tokens.collect(), bits(&next.logits))
}

/// V4.1's layer 1 makes entries for layer 2, and its layer 4 for all after it.
fn no_placement_changes_a_bit(options: &str, device: &Device) {
    let subject = Subject::new(options);
    let run = |backends, placement| {
        let mut engine =
            subject.engine(backends, placement, |s| (s.sequences, s.chunk, s.context) = (3, 16, Some(256)));
        workout(&mut engine)
    };
    let expected = run(vec![device.open()], Placement::default());
    let (last, fewest) = (load(&subject.path).0.info().layers - 1, subject.homes(Home::Slots));
    let two = || vec![device.open(), subject.remote(device.open())];
    assert!(run(two(), Placement { cuts: vec![2], ..fewest }) == expected, "split and streamed");
    let three = vec![device.open(), device.open(), subject.remote(device.open())];
    assert!(run(three, Placement::cut_at(&[2, last])) == expected, "split");
    assert!(run(vec![device.open()], subject.homes(|k| Home::Slots(k + 7))) == expected, "streamed");
    if let Device::Cpu = device {
        assert!(run(two(), subject.homes(|_| Home::Host)) == expected, "with experts on the host");
    }
}
