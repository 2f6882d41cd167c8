use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Result, anyhow, ensure};
use minke_gpu::{Adapter, Gpu, Options};
use minke_graph::Backend;
use minke_lab::{Coverage, Record, Sources, Task};
use minke_wgsl::Library;
use pollster::block_on;
use serde::Serialize;

use super::trial::Trial;
use super::{promises, to_correct, words};
use crate::args::AdapterArgs;
use crate::{files, terminal};
use minke_runtime::setup::Host;
use minke_runtime::setup::{Budget, size};

#[derive(clap::Args)]
pub struct Doctor {
    /// Check each variant on one or two cases only
    #[arg(long)]
    quick: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    adapter: AdapterArgs,
}

/// It has no path and no name of a user or a machine.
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
    /// What runs, by kernel.
    chosen: BTreeMap<String, String>,
    fallbacks: Vec<String>,
    promises: BTreeMap<&'static str, bool>,
    verdict: String,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let (sources, adapter) = (self.adapter.sources()?, self.adapter.adapter()?);
        sources.check().map_err(to_correct)?;
        let (options, mut report) = (self.adapter.options(&sources)?, survey(&adapter)?);
        // Verdicts on edited kernels are not kept.
        let (scratch, state) = (tempfile::tempdir()?, files::state_folder().filter(|_| sources.is_empty()));
        let mut record = Record::open(state.as_deref().unwrap_or(scratch.path()), &adapter, &options.library);
        self.check_variants(
            &adapter,
            &Options { pins: record.pins(&options), ..options.clone() },
            &sources,
            &mut record,
            &mut report,
        )?;

        let vetted = record.vet(&adapter, &options, &[])?;
        let (_, options) = (record.save(), Options { pins: vetted.pins, ..options });
        let shaders = adapter.shaders(&options);
        report.chosen = Library::embedded()
            .kernels()
            .flat_map(|kernel| Ok::<_, String>((kernel.to_owned(), shaders.chosen(kernel)?.0.to_string())))
            .collect();
        report.fallbacks = vetted.warnings;
        let kept = vetted
            .failure
            .map_or_else(|| promises::check(&adapter, &options), |failure| Err(anyhow!(failure)));
        report.promises.extend(kept.iter().flatten().copied());

        let failed = report.variants.values().flatten().count();
        (report.ok, report.verdict) = match kept {
            Err(error) => (false, format!("This GPU cannot be used: {error}.")),
            Ok(kept) if kept.iter().any(|(_, is_kept)| !is_kept) => {
                (false, "This GPU breaks a promise.".to_owned())
            }
            Ok(_) if failed > 0 || !report.fallbacks.is_empty() => {
                (false, "Some variants fail, but minke runs correctly on this GPU.".to_owned())
            }
            Ok(_) => (true, "All is well.".to_owned()),
        };
        terminal::report(&report, self.json, &report)?;
        ensure!(report.ok, "not all is well; please send this report with a bug");
        Ok(())
    }

    /// The variants that would run get their cases of weight formats too.
    fn check_variants(
        &self,
        adapter: &Adapter,
        options: &Options,
        sources: &Sources,
        record: &mut Record,
        report: &mut Report,
    ) -> Result<()> {
        let (shaders, mut tasks) = (adapter.shaders(options), Vec::new());
        for kernel in Library::embedded().kernels() {
            let (chosen, variants) = (
                shaders.chosen(kernel).map_err(|cause| anyhow!(cause))?.0,
                shaders.runnable(kernel).unwrap_or_default(),
            );
            let others = variants
                .iter()
                .map(|variant| variant.pin())
                .filter(|pin| *pin != chosen)
                .map(|pin| (pin, Coverage::Shapes));
            for (pin, coverage) in [(chosen.clone(), Coverage::Formats)].into_iter().chain(others) {
                tasks.extend(Task::on_cases(
                    kernel,
                    &pin.to_string(),
                    if self.quick { Coverage::Quick } else { coverage },
                ));
            }
        }
        if !self.quick {
            record.forget_verdicts();
        }
        let bar = terminal::count_bar("checking kernels", tasks.len(), "cases");
        Trial::new(&self.adapter, sources).run(tasks, |task, finding| {
            let first = report.variants.entry(format!("{}={}", task.kernel, task.variant)).or_default();
            record.note(task, &finding);
            *first = first.take().or(finding.fault.map(|fault| format!("{}: {fault}", task.subject)));
            report.checks += 1;
            bar.inc(1);
            Ok(ControlFlow::Continue(()))
        })
    }
}

fn survey(adapter: &Adapter) -> Result<Report> {
    let (mut gpu, describe) = (block_on(Gpu::open(adapter, Options::default()))?, |own: &Adapter| {
        format!("{}, {}", own.name(), own.driver())
    });
    let (budget, ceilings) =
        (Budget::new(None, gpu.info().memory, Host::measure()), block_on(gpu.ceilings())?);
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
        self.adapters
            .iter()
            .try_for_each(|own| row(if *own == self.device { "device" } else { "other adapter" }, own))?;
        self.facts.iter().try_for_each(|(name, value)| row(name, value))?;
        row("memory budget", &format!("{}, {}", size(self.budget_bytes), self.budget_source))?;
        row(
            "ceilings",
            &words::ceilings(minke_gpu::Ceilings {
                bandwidth: self.bytes_per_second,
                flops: self.flops_per_second,
            }),
        )?;
        let passed = self.variants.values().filter(|fault| fault.is_none()).count();
        row(
            "variants",
            &format!("{passed} of {} match their twins, in {} cases", self.variants.len(), self.checks),
        )?;
        for (variant, fault) in &self.variants {
            fault.iter().try_for_each(|fault| row("FAILS", &format!("{variant} on {fault}")))?;
        }
        self.fallbacks.iter().try_for_each(|fallback| row("fallback", fallback))?;
        let special = self
            .chosen
            .iter()
            .filter(|(_, variant)| *variant != "baseline")
            .map(|(kernel, variant)| format!("{kernel}={variant} "));
        row("runs", &format!("{}and baselines", special.collect::<String>()))?;
        self.promises
            .iter()
            .try_for_each(|(promise, &is_kept)| row(if is_kept { "holds" } else { "BROKEN" }, promise))?;
        writeln!(f, "\n{}", self.verdict)
    }
}
