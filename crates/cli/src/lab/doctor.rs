//! `doctor`: surveys the GPU, checks every kernel variant and runs the determinism checks.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Result, anyhow, ensure};
use minke_gpu::{Adapter, Gpu, Options};
use minke_graph::Backend;
use minke_lab::{Coverage, DeviceRecord, Sources, Task};
use minke_runtime::setup::{Budget, Host, size};
use minke_wgsl::Library;
use pollster::block_on;
use serde::Serialize;

use super::child::ChildRunner;
use super::{determinism, findings, source_error};
use crate::args::AdapterArgs;
use crate::{files, terminal};

#[derive(clap::Args)]
pub struct Doctor {
    /// Check each kernel variant on only a few test cases
    #[arg(long)]
    quick: bool,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    adapter: AdapterArgs,
}

/// Users attach this to bug reports, so it has no path and no name of a user or a machine.
#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    version: &'static str,
    system: String,
    adapters: Vec<String>,
    device: String,
    facts: BTreeMap<&'static str, String>,
    budget_bytes: u64,
    budget_source: &'static str,
    bytes_per_second: f64,
    flops_per_second: f64,
    checks: usize,
    /// By `KERNEL=VARIANT`: its first failure, if it has any.
    variants: BTreeMap<String, Option<String>>,
    /// The variant that each kernel runs as.
    chosen: BTreeMap<String, String>,
    fallbacks: Vec<String>,
    /// Whether each determinism check passed.
    #[serde(rename = "promises")]
    determinism: BTreeMap<&'static str, bool>,
    verdict: String,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let sources = self.adapter.sources()?;
        let adapter = self.adapter.adapter()?;
        sources.check().map_err(source_error)?;
        let options = self.adapter.options(&sources)?;
        let mut report = survey(&adapter)?;
        // Verdicts on edited kernels are not kept.
        let scratch = tempfile::tempdir()?;
        let state = files::state_folder().filter(|_| sources.is_empty());
        let mut record =
            DeviceRecord::open(state.as_deref().unwrap_or(scratch.path()), &adapter, &options.library);
        let tuned = Options { pins: record.pins(&options), ..options.clone() };
        self.check_variants(&adapter, &tuned, &sources, &mut record, &mut report)?;

        let selection = record.select_variants(&adapter, &options, &[])?;
        // If saving fails, the next run only checks again.
        let _ = record.save();
        let options = Options { pins: selection.pins, ..options };
        let shaders = adapter.shaders(&options);
        report.chosen = Library::embedded()
            .kernels()
            .flat_map(|kernel| Ok::<_, String>((kernel.to_owned(), shaders.chosen(kernel)?.0.to_string())))
            .collect();
        report.fallbacks = selection.warnings;
        let outcomes = match selection.failure {
            Some(failure) => Err(anyhow!(failure)),
            None => determinism::check(&adapter, &options),
        };
        report.determinism.extend(outcomes.iter().flatten().copied());

        let has_failed_variant =
            report.variants.values().any(Option::is_some) || !report.fallbacks.is_empty();
        let problem = match outcomes {
            Err(error) => Some(format!("This GPU cannot be used: {error}.")),
            Ok(outcomes) if outcomes.iter().any(|(_, passed)| !passed) => {
                Some("This GPU fails a determinism check.".to_owned())
            }
            Ok(_) if has_failed_variant => {
                Some("Some variants fail, but minke runs correctly on this GPU.".to_owned())
            }
            Ok(_) => None,
        };
        report.ok = problem.is_none();
        report.verdict = problem.unwrap_or_else(|| "All is well.".to_owned());
        terminal::report(&report, self.json, &report)?;
        ensure!(report.ok, "some checks failed; please attach this report to a bug report");
        Ok(())
    }

    /// Checks every variant that the GPU can run. The chosen ones also get the cases for each weight format.
    fn check_variants(
        &self,
        adapter: &Adapter,
        options: &Options,
        sources: &Sources,
        record: &mut DeviceRecord,
        report: &mut Report,
    ) -> Result<()> {
        let shaders = adapter.shaders(options);
        let mut tasks = Vec::new();
        for kernel in Library::embedded().kernels() {
            let chosen = shaders.chosen(kernel).map_err(|cause| anyhow!(cause))?.0;
            let variants = shaders.runnable(kernel).unwrap_or_default();
            let others = variants
                .iter()
                .map(|variant| variant.pin())
                .filter(|pin| *pin != chosen)
                .map(|pin| (pin, Coverage::Shapes));
            for (pin, coverage) in [(chosen.clone(), Coverage::Formats)].into_iter().chain(others) {
                let coverage = if self.quick { Coverage::Quick } else { coverage };
                tasks.extend(Task::on_cases(kernel, &pin.to_string(), coverage));
            }
        }
        if !self.quick {
            record.forget_verdicts();
        }
        let bar = terminal::count_bar("checking kernels", tasks.len(), "cases");
        ChildRunner::new(&self.adapter, sources).run(tasks, |task, finding| {
            let first_fault = report.variants.entry(format!("{}={}", task.kernel, task.variant)).or_default();
            record.note(task, &finding);
            if first_fault.is_none() {
                *first_fault = finding.fault.map(|fault| format!("{}: {fault}", task.subject));
            }
            report.checks += 1;
            bar.inc(1);
            Ok(ControlFlow::Continue(()))
        })
    }
}

/// A report with the facts about the system and the GPU, and no checks yet.
fn survey(adapter: &Adapter) -> Result<Report> {
    let describe = |adapter: &Adapter| format!("{}, {}", adapter.name(), adapter.driver());
    let mut gpu = block_on(Gpu::open(adapter, Options::default()))?;
    let budget = Budget::new(None, gpu.info().memory, Host::measure());
    let ceilings = block_on(gpu.ceilings())?;
    Ok(Report {
        version: env!("CARGO_PKG_VERSION"),
        system: format!(
            "{} on {}",
            sysinfo::System::long_os_version().unwrap_or_default(),
            std::env::consts::ARCH
        ),
        adapters: block_on(minke_gpu::adapters()).iter().map(describe).collect(),
        device: describe(adapter),
        facts: adapter.facts().into_iter().collect(),
        budget_bytes: budget.bytes,
        budget_source: budget.source(&crate::flags::FLAGS),
        bytes_per_second: ceilings.bandwidth,
        flops_per_second: ceilings.flops,
        ..Report::default()
    })
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut row = |name: &str, text: &str| writeln!(f, "{:<19}{text}", name.replace('_', " "));
        row("minke", &format!("{}, {}", self.version, self.system))?;
        for adapter in &self.adapters {
            row(if *adapter == self.device { "device" } else { "other adapter" }, adapter)?;
        }
        for (name, value) in &self.facts {
            row(name, value)?;
        }
        row("memory budget", &format!("{}, {}", size(self.budget_bytes), self.budget_source))?;
        let ceilings = minke_gpu::Ceilings { bandwidth: self.bytes_per_second, flops: self.flops_per_second };
        row("ceilings", &findings::ceilings(ceilings))?;
        let passed = self.variants.values().filter(|fault| fault.is_none()).count();
        let total = self.variants.len();
        row("variants", &format!("{passed} of {total} match the CPU reference, in {} cases", self.checks))?;
        for (variant, fault) in &self.variants {
            if let Some(fault) = fault {
                row("FAILS", &format!("{variant} on {fault}"))?;
            }
        }
        for fallback in &self.fallbacks {
            row("fallback", fallback)?;
        }
        let special = self
            .chosen
            .iter()
            .filter(|(_, variant)| *variant != "baseline")
            .map(|(kernel, variant)| format!("{kernel}={variant} "));
        row("runs", &format!("{}and baselines", special.collect::<String>()))?;
        for (property, &passed) in &self.determinism {
            row(if passed { "holds" } else { "BROKEN" }, property)?;
        }
        writeln!(f, "\n{}", self.verdict)
    }
}
