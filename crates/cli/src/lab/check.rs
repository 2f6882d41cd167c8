//! `kernel check` and `kernel bench`.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use minke_gpu::{Adapter, Ceilings, Options};
use minke_lab::{Coverage, Harness, Sources, Task, Workload};
use minke_wgsl::Library;
use serde_json::json;

use super::child::ChildRunner;
use super::{DEFAULT_SHAPES, findings, kernels_or_all, reload, source_error, tuned, workloads_of};
use crate::args::{AdapterArgs, ModelArgs};
use crate::terminal;

/// How many of a kernel's heaviest workloads are timed without `--all`.
const TIMED: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Every variant, on all cases.
    Check,
    /// The chosen variant, timed on workloads and checked on the quick cases.
    Bench,
}

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.default_value(DEFAULT_SHAPES)))]
pub struct KernelArgs {
    /// The kernel or op to run [default: all]
    name: Option<String>,
    /// Run again whenever a file in the --shaders folder changes
    #[arg(long, requires = "shaders")]
    watch: bool,
    /// Make `kernel bench` time all of the model's shapes, and not only the three that read the most bytes
    #[arg(long)]
    all: bool,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    adapter: AdapterArgs,
}

impl KernelArgs {
    pub fn run(&self, mode: Mode) -> Result<()> {
        let kernels = kernels_or_all(self.name.as_deref())?;
        let sources = self.adapter.sources()?;
        let adapter = self.adapter.adapter()?;
        let workloads = workloads_of(&self.model)?;
        let ceilings = match mode {
            Mode::Check => None,
            Mode::Bench => Some(Harness::open(&adapter, Library::embedded())?.ceilings()?),
        };
        let peaks = ceilings.map(|ceilings| format!(": {}", findings::ceilings(ceilings)));
        terminal::note(format!("on {}{}", adapter.name(), peaks.unwrap_or_default()));
        let once = |sources: &Sources| {
            let options = tuned(&self.adapter, &adapter, sources)?;
            let mut tasks = Vec::new();
            for kernel in &kernels {
                let more = match mode {
                    Mode::Check => self.check_tasks(kernel, &adapter, &options, &workloads),
                    Mode::Bench => self.bench_tasks(kernel, &adapter, &options, &workloads),
                };
                tasks.extend(more.map_err(source_error)?);
            }
            self.report(sources, tasks, ceilings)
        };
        let Some(folder) = self.adapter.shaders.as_ref().filter(|_| self.watch) else {
            return once(&sources);
        };
        for sources in reload::changes(folder) {
            match sources.map_err(source_error).and_then(|sources| once(&sources)) {
                Err(error) if error.is::<std::io::Error>() => return Err(error),
                Err(error) => terminal::error(&error),
                Ok(()) => {}
            }
            terminal::note(format!("watching {}", folder.display()));
        }
        Ok(())
    }

    fn bench_tasks(
        &self,
        kernel: &str,
        adapter: &Adapter,
        options: &Options,
        workloads: &[Workload],
    ) -> Result<Vec<Task>, String> {
        let chosen = adapter.shaders(options).chosen(kernel)?.0.to_string();
        // An edit is compared with the built-in code under the same pins. Without edits, a pin is compared with the default.
        let pins = if self.adapter.shaders.is_some() { options.pins.clone() } else { Default::default() };
        let unedited = Options { library: Library::embedded(), pins, ..options.clone() };
        let built_in = adapter.shaders(&unedited).chosen(kernel)?.0;
        let max_timed = if self.all { usize::MAX } else { TIMED };
        let timed = Task::on_workloads(kernel, &chosen, workloads)
            .map(|task| Task { against: Some(built_in.to_string()), ..task });
        Ok(timed.take(max_timed).chain(Task::on_cases(kernel, &chosen, Coverage::Quick)).collect())
    }

    fn check_tasks(
        &self,
        kernel: &str,
        adapter: &Adapter,
        options: &Options,
        workloads: &[Workload],
    ) -> Result<Vec<Task>, String> {
        let shaders = adapter.shaders(options);
        let chosen = shaders.chosen(kernel)?.0;
        let others = shaders
            .runnable(kernel)?
            .into_iter()
            .map(|variant| variant.pin())
            .filter(|pin| pin.variant != chosen.variant);
        let only_chosen = self.watch
            || options.pins.contains_key(kernel)
            || self.adapter.kernels == minke_runtime::Kernels::Baseline;
        let mut tasks = Vec::new();
        for pin in [chosen.clone()].into_iter().chain(others.filter(|_| !only_chosen)) {
            let pin = pin.to_string();
            tasks.extend(Task::on_workloads(kernel, &pin, workloads));
            tasks.extend(Task::on_cases(kernel, &pin, Coverage::Formats));
        }
        Ok(tasks.into_iter().map(|task| Task { rejects_hazards: true, ..task }).collect())
    }

    /// Runs the tasks and prints their findings. The text report shows nothing more of a variant after its first failure.
    fn report(&self, sources: &Sources, tasks: Vec<Task>, ceilings: Option<Ceilings>) -> Result<()> {
        let mut objects = Vec::new();
        let mut failed = Vec::new();
        ChildRunner::new(&self.adapter, sources).run(tasks, |task, finding| {
            let name = format!("{}={}", task.kernel, task.variant);
            if !self.json && !failed.contains(&name) {
                terminal::print(&(findings::line(task, &finding, ceilings) + "\n"))?;
            }
            if finding.fault.is_some() && !failed.contains(&name) {
                failed.push(name);
            }
            objects.push(findings::object(task, &finding));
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
