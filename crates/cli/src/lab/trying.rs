//! `kernel check` and `kernel bench`.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use minke_gpu::{Adapter, Ceilings, Options};
use minke_lab::{Coverage, Harness, Sources, Task, Workload};
use minke_wgsl::Library;
use serde_json::json;

use super::trial::Trial;
use super::{DEFAULT_SHAPES, kernels_or_all, reload, to_correct, tuned, words, workloads_of};
use crate::args::{AdapterArgs, ModelArgs};
use crate::terminal;

/// Of a kernel's workloads, so many of the heaviest are timed unless all are asked for.
const TIMED: usize = 3;

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.default_value(DEFAULT_SHAPES)))]
pub struct Trying {
    /// A kernel or an op; all if absent
    name: Option<String>,
    /// Do it again whenever --shaders changes
    #[arg(long, requires = "shaders")]
    watch: bool,
    /// Time all of the model's shapes, and not only the three heaviest
    #[arg(long)]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    adapter: AdapterArgs,
}

impl Trying {
    pub fn run(&self, timed: bool) -> Result<()> {
        let (kernels, sources) = (kernels_or_all(self.name.as_deref())?, self.adapter.sources()?);
        let (adapter, workloads) = (self.adapter.adapter()?, workloads_of(&self.model)?);
        let ceilings = timed.then(|| Harness::open(&adapter, Library::embedded())?.ceilings()).transpose()?;
        terminal::note(format!(
            "on {}{}",
            adapter.name(),
            ceilings.map_or(String::new(), |most| format!(": {}", words::ceilings(most)))
        ));
        let once = |sources: &Sources| {
            let options = tuned(&self.adapter, &adapter, sources)?;
            let tasks = kernels
                .iter()
                .map(|kernel| self.tasks(kernel, timed, &adapter, &options, &workloads).map_err(to_correct));
            self.report(sources, tasks.collect::<Result<Vec<_>>>()?.concat(), ceilings)
        };
        let Some(folder) = self.adapter.shaders.as_ref().filter(|_| self.watch) else {
            return once(&sources);
        };
        for sources in reload::changes(folder) {
            match sources.map_err(to_correct).and_then(|sources| once(&sources)) {
                Err(error) if error.is::<std::io::Error>() => return Err(error),
                outcome => outcome.unwrap_or_else(|error| terminal::error(&error)),
            }
            terminal::note(format!("watching {}", folder.display()));
        }
        Ok(())
    }

    fn tasks(
        &self,
        kernel: &str,
        timed: bool,
        adapter: &Adapter,
        options: &Options,
        workloads: &[Workload],
    ) -> Result<Vec<Task>, String> {
        let shaders = adapter.shaders(options);
        let chosen = shaders.chosen(kernel)?.0;
        if timed {
            let pins = if self.adapter.shaders.is_some() { options.pins.clone() } else { Default::default() };
            let built_in = adapter
                .shaders(&Options { library: Library::embedded(), pins, ..options.clone() })
                .chosen(kernel)?
                .0;
            let (chosen, most) = (chosen.to_string(), if self.all { usize::MAX } else { TIMED });
            let timing = Task::on_workloads(kernel, &chosen, workloads)
                .map(|task| Task { against: Some(built_in.to_string()), ..task });
            return Ok(timing.take(most).chain(Task::on_cases(kernel, &chosen, Coverage::Quick)).collect());
        }
        let others = shaders
            .runnable(kernel)?
            .into_iter()
            .map(|variant| variant.pin())
            .filter(|pin| pin.variant != chosen.variant);
        let is_narrowed = self.watch
            || options.pins.contains_key(kernel)
            || self.adapter.kernels == minke_runtime::Kernels::Baseline;
        let pins =
            [chosen.clone()].into_iter().chain(others.filter(|_| !is_narrowed)).map(|pin| pin.to_string());
        let of = |pin: String| {
            Vec::from_iter(Task::on_workloads(kernel, &pin, workloads).chain(Task::on_cases(
                kernel,
                &pin,
                Coverage::Formats,
            )))
        };
        Ok(pins.flat_map(of).map(|task| Task { rejects_hazards: true, ..task }).collect())
    }

    /// Of a variant that fails, only the first failure is shown.
    fn report(&self, sources: &Sources, tasks: Vec<Task>, ceilings: Option<Ceilings>) -> Result<()> {
        let (mut objects, mut failed) = (Vec::new(), Vec::new());
        Trial::new(&self.adapter, sources).run(tasks, |task, finding| {
            let name = format!("{}={}", task.kernel, task.variant);
            if !self.json && !failed.contains(&name) {
                terminal::print(&(words::line(task, &finding, ceilings) + "\n"))?;
            }
            failed.extend((finding.fault.is_some() && !failed.contains(&name)).then_some(name));
            objects.push(words::object(task, &finding));
            Ok(if self.watch && !failed.is_empty() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        if self.json {
            terminal::print(&format!(
                "{}\n",
                json!({ "ok": failed.is_empty(), "failed": failed, "checks": objects })
            ))?;
        }
        ensure!(
            failed.is_empty(),
            "{} failed; correct it, or pin another variant with --kernel",
            failed.join(" and ")
        );
        Ok(())
    }
}
