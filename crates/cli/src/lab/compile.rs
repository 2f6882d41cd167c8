//! `kernel compile`: compiles a model's pipelines without running them. `scripts/kernel-stats` builds on it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use minke_formats::Format;
use minke_gpu::{Gpu, Kernel};
use minke_graph::PASS_ROWS;
use minke_lab::Workload;
use minke_runtime::Precision;
use minke_wgsl::Define;
use serde::Serialize;

use super::pipelines::{self, Pipeline};
use super::{DEFAULT_SHAPES, kernels_or_all, source_error, tuned};
use crate::args::{AdapterArgs, ModelArgs};
use crate::terminal;

/// The rows of the mat-muls that `--formats` adds. Their pipelines are the same for any number.
const PREFILL_ROWS: usize = 128;

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.default_value(DEFAULT_SHAPES)))]
pub struct Compile {
    /// The kernel or op to compile [default: all]
    name: Option<String>,
    /// Also compile the dense and the expert mat-vec, for 1 row and for 8, and their mat-muls in these weight formats, such as Q4_K,MXFP4
    #[arg(long, value_name = "FORMATS", value_delimiter = ',', value_parser = parse_format)]
    formats: Vec<Format>,
    /// The precision that the kernels are specialised for
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    adapter: AdapterArgs,
}

fn parse_format(name: &str) -> Result<Format, String> {
    Format::weights().find(|format| format.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
        format!(
            "use one of {}",
            Vec::from_iter(Format::weights().map(|format| format.to_string())).join(", ")
        )
    })
}

#[derive(Serialize)]
struct Report {
    device: String,
    driver: String,
    /// In the order of their compilation.
    pipelines: Vec<Compiled>,
}

#[derive(Serialize)]
struct Compiled {
    kernel: String,
    variant: String,
    rows: usize,
    /// For each of the kernel's inner loops, the format of its weights, or those of its gate and up matrices.
    kinds: Vec<Vec<String>>,
    defines: BTreeMap<String, u32>,
    error: Option<String>,
}

impl Compile {
    pub fn run(self) -> Result<()> {
        let names = kernels_or_all(self.name.as_deref())?;
        let adapter = self.adapter.adapter()?;
        let options = tuned(&self.adapter, &adapter, &self.adapter.sources()?)?;
        let abilities = adapter.abilities();
        let mut pipelines = pipelines::of_model(&self.model, self.precision, &options, &abilities)?;
        let precision = pipelines::settings_at(self.precision).precision;
        for &format in &self.formats {
            for (kernel, rows) in [("matvec", 1), ("matvec", PASS_ROWS), ("matmul", PREFILL_ROWS)] {
                for workload in [Workload::projection(format), Workload::experts(format)] {
                    let case = workload.with_rows(kernel, rows).at(precision);
                    let kernels = case.kernels_on(&abilities, &options).map_err(source_error)?;
                    pipelines.extend(kernels.into_iter().map(|kernel| Pipeline { kernel, rows }));
                }
            }
        }
        pipelines::drop_repeats(&mut pipelines);
        pipelines.retain(|pipeline| names.iter().any(|name| name == pipeline.kernel.name()));

        let mut gpu = pollster::block_on(Gpu::open(&adapter, options))?;
        let bar = terminal::count_bar("compiling", pipelines.len(), "pipelines");
        let mut report = Report { device: adapter.name(), driver: adapter.driver(), pipelines: Vec::new() };
        for Pipeline { kernel, rows } in bar.wrap_iter(pipelines.into_iter()) {
            let number = |(name, define): (&String, &Define)| match define {
                Define::Number(number) => Some((name.clone(), *number)),
                Define::Text(_) => None,
            };
            report.pipelines.push(Compiled {
                kernel: kernel.name().to_owned(),
                variant: kernel.variant().to_owned(),
                rows,
                kinds: kinds(&kernel),
                defines: kernel.defines().iter().filter_map(number).collect(),
                error: gpu.compile_kernel(&kernel).err().map(|error| error.cause()),
            });
        }
        terminal::report(&report, self.json, &report)?;
        let failed = report.pipelines.iter().filter(|pipeline| pipeline.error.is_some()).count();
        ensure!(
            failed == 0,
            "{failed} pipelines do not compile; correct them, or pin another variant with --kernel"
        );
        Ok(())
    }
}

/// The weight formats of each of a kernel's inner loops, read from the defines that `wgsl/lib/weights.wgsl` describes.
fn kinds(kernel: &Kernel) -> Vec<Vec<String>> {
    let format = |kind: usize, matrix: usize| {
        let Define::Number(index) = kernel.defines().get(&format!("KIND{kind}_{matrix}"))? else {
            return None;
        };
        let Define::Text(name) = kernel.defines().get(&format!("FORMAT{index}"))? else { return None };
        Some(name.to_uppercase())
    };
    let kinds = (0..).map(|kind| Vec::from_iter((0..2).map_while(|matrix| format(kind, matrix))));
    kinds.take_while(|formats| !formats.is_empty()).collect()
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "{}, {}", self.device, self.driver)?;
        for Compiled { kernel, variant, rows, kinds, error, .. } in &self.pipelines {
            let formats = Vec::from_iter(kinds.iter().map(|kind| kind.join("+"))).join(" ");
            let verdict = error.as_deref().unwrap_or("compiles");
            writeln!(f, "{:<28}{rows:>4} rows  {formats:<28}{verdict}", format!("{kernel}={variant}"))?;
        }
        Ok(())
    }
}
