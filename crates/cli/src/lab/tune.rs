//! `tune`: the autotuner. It times each variant of each kernel against the default, and stores the winners for this GPU.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use minke_gpu::{Options, Shaders};
use minke_lab::{Coverage, DeviceRecord, Sources, Subject, Task, Workload};
use minke_wgsl::{Library, Target};

use super::child::ChildRunner;
use super::{DEFAULT_SHAPES, kernels_or_all, workloads_of};
use crate::args::{AdapterArgs, ModelArgs};
use crate::{files, terminal};

/// How many of a kernel's heaviest workloads are timed.
const WORKLOADS: usize = 3;
/// The smallest speedup that is not noise.
const MIN_GAIN: f64 = 1.03;
/// The kernels that take the most time, which are tried before the others.
const FIRST: [&str; 4] = ["matvec", "experts_matvec", "matmul", "experts_matmul"];

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.default_value(DEFAULT_SHAPES)))]
pub struct Tune {
    /// Stop searching after this many seconds
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Tune only this kernel or op
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
    /// Delete this GPU's stored tuning, and go back to the default variants
    #[arg(long)]
    reset: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    adapter: AdapterArgs,
}

/// The measurements of one variant, against its kernel's default variant.
#[derive(Default)]
struct Candidate {
    tasks_left: usize,
    /// The time that the timed workloads take in one forward pass, with this variant.
    seconds: f64,
    /// The time that the timed workloads take in one forward pass, with the default variant.
    default_seconds: f64,
    /// Whether it is significantly faster on at least one workload.
    is_clearly_faster: bool,
    fault: Option<String>,
}

impl Tune {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.adapter.shaders.is_none(),
            "a tuning is for the built-in kernels; time your own with `minke kernel bench`"
        );
        let adapter = self.adapter.adapter()?;
        let library = Library::embedded();
        let folder =
            files::state_folder().context("there is no folder for the result; set HOME or XDG_STATE_HOME")?;
        let mut record = DeviceRecord::open(&folder, &adapter, &library);
        if self.reset {
            record.tuned.clear();
        } else {
            terminal::note(format!("tuning {} for up to {} s", adapter.name(), self.seconds));
            let is_software = adapter.kind() == minke_graph::DeviceKind::Software;
            let tasks =
                self.tasks(&adapter.shaders(&Options::default()), is_software, &workloads_of(&self.model)?)?;
            adopt(&self.search(tasks, &mut record)?, &mut record)?;
        }
        let path = record.path().display().to_string();
        record.save().map_err(|cause| {
            anyhow!("cannot write {path}: {cause}; set XDG_STATE_HOME to a folder that you can write to")
        })?;
        terminal::note(format!("saved {path}"));
        Ok(())
    }

    /// The search's tasks, round-robin over the kernels, so that a short search tries something of each.
    fn tasks(&self, shaders: &Shaders, is_software: bool, workloads: &[Workload]) -> Result<Vec<Task>> {
        let mut turns = Vec::new();
        let other_target = if is_software { Target::Hardware } else { Target::Software };
        let pinned = self.adapter.pins(&Sources::default())?;
        for kernel in kernels_or_all(self.only.as_deref())? {
            let usual = shaders.chosen(&kernel).map_err(|cause| anyhow!(cause))?.0;
            let mut variants = shaders.runnable(&kernel).unwrap_or_default();
            variants
                .retain(|variant| shaders.is_batch_invariant(variant) && variant.on != Some(other_target));
            let mut pins: Vec<_> =
                variants.iter().flat_map(|variant| variant.pins()).filter(|pin| *pin != usual).collect();
            pins.retain(|pin| pinned.get(&kernel).is_none_or(|only| only == pin));
            // Other values of the default variant's defines come first, and the baseline last.
            pins.sort_by_key(|pin| (pin.variant == "baseline", pin.variant != usual.variant));
            for (turn, pin) in pins.iter().map(ToString::to_string).enumerate() {
                let timed = Task::on_workloads(&kernel, &pin, workloads)
                    .map(|task| Task { against: Some(usual.to_string()), ..task });
                let timed: Vec<_> = timed.take(WORKLOADS).collect();
                let place = FIRST.iter().position(|first| *first == kernel).unwrap_or(FIRST.len());
                if !timed.is_empty() {
                    turns.push((
                        (turn, place),
                        Vec::from_iter(Task::on_cases(&kernel, &pin, Coverage::Quick).chain(timed)),
                    ));
                }
            }
        }
        turns.sort_by_key(|&(order, _)| order);
        Ok(turns.into_iter().flat_map(|(_, tasks)| tasks).collect())
    }

    /// Runs the tasks until the time is up. Returns the candidates by kernel and variant.
    fn search(
        &self,
        tasks: Vec<Task>,
        record: &mut DeviceRecord,
    ) -> Result<BTreeMap<(String, String), Candidate>> {
        let key = |task: &Task| (task.kernel.clone(), task.variant.clone());
        let mut candidates = BTreeMap::<_, Candidate>::new();
        for task in &tasks {
            candidates.entry(key(task)).or_default().tasks_left += 1;
        }
        let deadline = Instant::now() + Duration::from_secs(self.seconds.into());
        let bar = terminal::count_bar("searching", tasks.len(), "runs");
        let sources = Sources::default();
        let runner = ChildRunner { deadline: Some(deadline), ..ChildRunner::new(&self.adapter, &sources) };
        runner.run(tasks, |task, finding| {
            let candidate = candidates.entry(key(task)).or_default();
            record.note(task, &finding);
            candidate.tasks_left -= 1;
            candidate.fault = candidate.fault.take().or(finding.fault);
            if let (Subject::Workload(workload), Some(speed)) = (&task.subject, finding.speed) {
                let seconds = workload.count as f64 * speed.seconds;
                candidate.seconds += seconds;
                candidate.default_seconds += seconds * speed.ratio.unwrap_or(1.0);
                candidate.is_clearly_faster |= speed.is_clear && speed.ratio > Some(1.0);
            }
            bar.inc(1);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(candidates)
    }
}

/// Prints the results, and puts each kernel's winner in the record. A kernel keeps an earlier tuning only if the search neither
/// reached that variant nor found a winner.
fn adopt(candidates: &BTreeMap<(String, String), Candidate>, record: &mut DeviceRecord) -> Result<()> {
    let mut best = BTreeMap::new();
    for ((kernel, variant), candidate) in
        candidates.iter().filter(|(_, candidate)| candidate.tasks_left == 0 || candidate.fault.is_some())
    {
        let gain = candidate.default_seconds / candidate.seconds;
        let verdict = candidate
            .fault
            .as_ref()
            .map_or(format!("{gain:.2} times the speed"), |fault| format!("rejected: {fault}"));
        terminal::print(&format!("{kernel}={variant}: {verdict}\n"))?;
        record.tuned.retain(|tuned_kernel, tuned_variant| tuned_kernel != kernel || tuned_variant != variant);
        if candidate.fault.is_none()
            && candidate.is_clearly_faster
            && gain > best.get(kernel).map_or(MIN_GAIN, |&(_, gain)| gain)
        {
            best.insert(kernel, (variant, gain));
        }
    }
    record.tuned.extend(best.into_iter().map(|(kernel, (variant, _))| (kernel.clone(), variant.clone())));
    let tuned = Vec::from_iter(record.tuned.iter().map(|(kernel, variant)| format!("{kernel}={variant}")));
    terminal::print(&format!(
        "tuning: {}\n",
        if tuned.is_empty() { "the defaults".to_owned() } else { tuned.join(" ") }
    ))?;
    let untried =
        candidates.values().filter(|candidate| candidate.tasks_left > 0 && candidate.fault.is_none()).count();
    if untried > 0 {
        terminal::note(format!(
            "{untried} of {} candidates were not tried; raise --seconds",
            candidates.len()
        ));
    }
    Ok(())
}
