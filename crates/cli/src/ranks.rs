//! Under `mpirun`, rank 0 runs the command, and every other rank lends it a device.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgMatches, Args, FromArgMatches};
use minke_graph::{DeviceInfo, Resources};
use minke_models::Model;
use minke_ranks::{Link, Remote};
use serde::{Deserialize, Serialize};

use super::args::{CacheArgs, DeviceArgs, DraftArgs, ModelArgs};
use minke_runtime::Options;
use minke_runtime::setup::{self, Budget, Device, DrafterSearch, SetupError};

/// On rank 0, until the command opens its devices.
static LINKS: Mutex<Vec<Link>> = Mutex::new(Vec::new());

/// What a rank says first, after its version of minke.
#[derive(Serialize, Deserialize)]
struct Offer {
    info: DeviceInfo,
    warnings: Vec<String>,
    budget: Budget,
    memory: String,
    models: Vec<[u8; 32]>,
}

/// A subcommand's definition, and what was passed to it.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub &'a clap::Command, pub &'a ArgMatches);

impl Arguments<'_> {
    /// `None` if the subcommand does not take them.
    fn get<T: Args + FromArgMatches>(self) -> Option<T> {
        let is_taken = |wanted: &clap::Arg| self.0.get_arguments().any(|own| own.get_id() == wanted.get_id());
        let takes_all = T::augment_args(clap::Command::new("")).get_arguments().all(is_taken);
        takes_all.then(|| T::from_arg_matches(self.1).expect("they have been parsed"))
    }
}

/// A command that loads no model runs on every rank by itself, so `pull` fills each machine's cache.
pub fn run(arguments: Arguments, command: impl FnOnce() -> Result<()>) -> Result<()> {
    let has_peers = std::env::var("OMPI_COMM_WORLD_SIZE").is_ok_and(|size| size != "1");
    let Some(device) = has_peers.then(|| arguments.get::<DeviceArgs>()).flatten() else { return command() };
    join(device.placement.patience(), |rank, mut links| {
        if rank > 0 {
            lend(links.remove(0), arguments, &device);
            return Ok(());
        }
        swap_links(links);
        command().inspect(|()| drop(swap_links(Vec::new())))
    })
}

/// After an error it does not wait for the others, which may be loading. `mpirun` ends them.
#[cfg(feature = "mpi")]
fn join(patience: Duration, work: impl FnOnce(usize, Vec<Link>) -> Result<()>) -> Result<()> {
    let mut world = minke_ranks::World::join(patience, |rank, patience| {
        super::terminal::error(&anyhow::anyhow!(
            "rank {rank} has given no sign of life for {} s; check its machine and the network, and start the job again",
            patience.as_secs()
        ));
        std::process::exit(1)
    });
    work(world.rank, std::mem::take(&mut world.links)).map(|()| world.leave())
}

#[cfg(not(feature = "mpi"))]
fn join(_: Duration, _: impl FnOnce(usize, Vec<Link>) -> Result<()>) -> Result<()> {
    anyhow::bail!(
        "this minke was built without MPI; build it with `--features mpi`, or run it without mpirun"
    )
}

fn swap_links(links: Vec<Link>) -> Vec<Link> {
    std::mem::replace(&mut LINKS.lock().unwrap_or_else(PoisonError::into_inner), links)
}

/// Those that the other ranks offer, once they have opened their files.
pub(crate) fn devices() -> minke_runtime::Result<Vec<Device>> {
    let accept = |(rank, mut link): (usize, Link)| {
        let failed =
            |what: &str| minke_runtime::Error::from(SetupError::Rank(format!("on rank {rank}, {what}")));
        if link.receive::<String>().is_none_or(|(version, _)| version != env!("CARGO_PKG_VERSION")) {
            return Err(failed("minke has another version; install the same on every machine"));
        }
        let (offer, _) =
            link.receive::<Result<Offer, String>>().ok_or(failed("minke has ended; start the job again"))?;
        let Offer { mut info, warnings, budget, memory, models } = offer.map_err(|what| failed(&what))?;
        info.name = format!("rank {rank}'s {}", info.name);
        let backend = Box::new(Remote::new(rank, info, link));
        Ok(Device { backend, gpu: None, warnings, budget, memory, models: Some(models) })
    };
    (1..).zip(swap_links(Vec::new())).map(accept).collect()
}

/// Rank 0 reports any error.
fn lend(mut link: Link, arguments: Arguments, device: &DeviceArgs) {
    link.send(&env!("CARGO_PKG_VERSION"), &[]);
    match prepare(arguments, device) {
        Ok((Device { backend, warnings, budget, memory, .. }, models, options)) => {
            let (models, resources): (_, Vec<_>) =
                models.into_iter().map(|(model, own)| (model.identity(&own), own)).unzip();
            link.send(
                &Ok::<_, String>(Offer { info: backend.info().clone(), warnings, budget, memory, models }),
                &[],
            );
            minke_ranks::serve(
                link,
                backend,
                &resources,
                setup::streamer(options.disk().map(|config| minke_disk::Folder::open(config, |_| {}))),
            );
        }
        Err(error) => link.send(&Err::<Offer, _>(crate::flags::explain(error.as_ref())), &[]),
    }
}

/// The model as it is, and with the drafter that it may get.
type Models = Vec<(Model, Resources)>;

fn prepare(arguments: Arguments, device: &DeviceArgs) -> Result<(Device, Models, Options)> {
    let args: ModelArgs = arguments.get().expect("a command that has a device has a model");
    let only_looks = arguments.0.get_name() == "inspect";
    let args = args.or(only_looks.then(|| arguments.1.get_one("path").cloned()).flatten());
    let checkpoint = if only_looks { args.headers() } else { args.checkpoint() }?;
    let (model, resources) = Model::load(&checkpoint)?;
    let mut options = device.options(model.info(), None)?;
    if let Some(draft) = arguments.get::<DraftArgs>() {
        options = draft.apply(options, &args)?;
    }
    if let Some(cache) = arguments.get::<CacheArgs>() {
        options = cache.apply(options);
    }
    ensure!(options.adapters().len() == 1, "--device names several adapters; start a rank for each");
    let chosen = DrafterSearch::run(&model, &resources, &checkpoint, &options.draft)?;
    let mut models = vec![(model, resources)];
    if let DrafterSearch::Found(own) = chosen {
        models.push((own.model, own.resources));
    }
    let (model, resources) = models.last().expect("there is a model");
    Ok((setup::open_device(&options, &options.device, (model, resources))?, models, options))
}
