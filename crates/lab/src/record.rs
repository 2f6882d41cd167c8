//! The stored record of one device and driver: which variants passed their checks, and which the autotuner found fastest.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use minke_gpu::{Adapter, Kernels, Options, Pins};
use minke_wgsl::{Library, Pin};
use serde::{Deserialize, Serialize};

use crate::invariance::OTHER_ROWS;
use crate::{Finding, Harness, ModelOp, Subject, Task};

/// Each version of the format has a folder of its own.
const FOLDER: &str = "devices-v1";

/// The check verdicts and tuning of one device and driver, kept as a JSON file. A missing or damaged file counts as empty.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceRecord {
    #[serde(skip)]
    path: PathBuf,
    /// Whether `tuned` is ignored. Work on edited kernels starts from the default variants.
    #[serde(skip)]
    pub ignores_tuning: bool,
    version: u32,
    device: String,
    /// The variant that `tune` found fastest, by kernel.
    pub tuned: BTreeMap<String, String>,
    /// The version of minke and the digest of its kernels, for which `checked` holds.
    build: String,
    /// The verdicts: why a variant failed, or `None` if it passed. The key is `KERNEL=VARIANT`, and for an op of a model
    /// `KERNEL=VARIANT on OP`.
    checked: BTreeMap<String, Option<String>>,
}

/// The variants that were selected to run, after their checks.
#[derive(Debug, Default)]
pub struct VariantSelection {
    /// The variant of each kernel that does not run its default.
    pub pins: Pins,
    /// One for each variant that was rejected, or that runs though it is not batch-invariant.
    pub warnings: Vec<String>,
    /// Why a kernel has no variant left, if one has none.
    pub failure: Option<String>,
}

impl VariantSelection {
    /// Selects one kernel's variant. `passed` is its best variant without a fault, if any, and `faults` are those of the variants
    /// that rank above it.
    fn decide(&mut self, kernel: &str, passed: Option<Pin>, mut faults: Vec<(Pin, String)>, is_tuned: bool) {
        let needs_pin = is_tuned || !faults.is_empty();
        let nearly_passed = faults.iter().find(|(_, fault)| is_only_batch_dependent(fault)).cloned();
        let describe = |(pin, fault): &(Pin, String)| {
            format!("the kernel {kernel}={pin} fails on this device ({fault})")
        };
        let pin = match (passed, nearly_passed) {
            (Some(pin), _) => pin,
            (None, Some((pin, fault))) => {
                self.warnings.push(format!(
                    "the kernel {kernel}={pin} is correct on this device, but no variant is batch-invariant ({fault}); \
                     the last bits of results can change with the prefill chunk size and with other requests"
            ));
                faults.retain(|(_, fault)| !is_only_batch_dependent(fault));
                pin
            }
            (None, None) => {
                if self.failure.is_none() {
                    self.failure = faults.last().map(describe);
                }
                return;
            }
        };
        for fault in &faults {
            self.warnings.push(format!("{}; {pin} runs in its place", describe(fault)));
        }
        if needs_pin {
            self.pins.insert(kernel.to_owned(), pin);
        }
    }
}

impl DeviceRecord {
    /// Reads an adapter's record from the state `folder`. Verdicts on other kernel sources than `library`'s are dropped.
    pub fn open(folder: &Path, adapter: &Adapter, library: &Library) -> Self {
        let device = format!("{}, {}", adapter.name(), adapter.driver());
        let words: Vec<_> =
            device.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        Self::read(folder.join(FOLDER).join(format!("{:.200}.json", words.join("-"))), device, library)
    }

    fn read(path: PathBuf, device: String, library: &Library) -> Self {
        let stored =
            minke_formats::read_text(&path).ok().and_then(|text| serde_json::from_str::<Self>(&text).ok());
        let stored = stored.unwrap_or_default();
        let build = format!("{} {:x}", env!("CARGO_PKG_VERSION"), library.digest());
        let checked = if stored.build == build { stored.checked } else { BTreeMap::new() };
        Self { path, ignores_tuning: false, version: 1, device, tuned: stored.tuned, build, checked }
    }

    /// The record's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes the record atomically.
    pub fn save(&self) -> io::Result<()> {
        let folder = self.path.parent().expect("a record is in a folder");
        std::fs::create_dir_all(folder)?;
        let temporary = tempfile::NamedTempFile::new_in(folder)?;
        serde_json::to_writer_pretty(&temporary, self)?;
        temporary.persist(&self.path).map(drop).map_err(|failure| failure.error)
    }

    /// Records a task's finding as a verdict. A variant that has failed once stays failed, and a wrong value outweighs a lack of
    /// batch invariance.
    pub fn note(&mut self, task: &Task, finding: &Finding) {
        let fault = finding.fault.as_ref().filter(|_| finding.is_unfit).map(|fault| match &task.subject {
            Subject::ModelOp(op) => format!("on {op}, {fault}"),
            _ => fault.clone(),
        });
        // A transient device error is no verdict. A numerical error within the gross tolerance counts as a pass.
        if fault.is_some() || finding.fault.is_none() || finding.error.is_some() {
            let verdict = self.checked.entry(task.verdict_key()).or_default();
            if fault.is_some() && verdict.as_deref().is_none_or(is_only_batch_dependent) {
                *verdict = fault;
            }
        }
    }

    /// Drops all verdicts, before every variant is checked again in full.
    pub fn forget_verdicts(&mut self) {
        self.checked.clear();
    }

    /// The first-run checks that have no verdict yet. For each kernel, they are those of the variant that it would run: its best
    /// that is not known to fail.
    pub fn unchecked(&self, adapter: &Adapter, options: &Options, model: &[ModelOp]) -> Vec<Task> {
        let shaders = adapter.shaders(&Options { pins: self.pins(options), ..options.clone() });
        let mut tasks = Vec::new();
        for kernel in Library::embedded().kernels().filter(|&kernel| !options.pins.contains_key(kernel)) {
            let preferences = shaders.preferences(kernel).unwrap_or_default().into_iter();
            let mut checks = preferences.map(|(pin, _)| Task::of_first_run(kernel, &pin.to_string(), model));
            let candidate = checks.find(|checks| self.fault(checks).is_none()).unwrap_or_default();
            tasks.extend(self.without_verdict(&candidate).cloned());
        }
        tasks
    }

    fn without_verdict<'t>(&self, tasks: &'t [Task]) -> impl Iterator<Item = &'t Task> {
        tasks.iter().filter(|task| !self.checked.contains_key(&task.verdict_key()))
    }

    /// The worst recorded fault of any of these tasks.
    fn fault(&self, tasks: &[Task]) -> Option<&String> {
        let faults = tasks.iter().filter_map(|task| self.checked.get(&task.verdict_key())?.as_ref());
        faults.min_by_key(|fault| is_only_batch_dependent(fault))
    }

    /// The tuned variants, overridden by the pins of `options`. The tuning applies only under [`Kernels::Auto`].
    pub fn pins(&self, options: &Options) -> Pins {
        let tuned = self.tuned.iter().filter(|_| options.kernels == Kernels::Auto && !self.ignores_tuning);
        tuned
            .filter_map(|(kernel, pin)| Some((kernel.clone(), pin.parse().ok()?)))
            .chain(options.pins.clone())
            .collect()
    }

    /// Selects, for each kernel that `options` do not pin, the best variant that passes its quick cases and the ops of `model`.
    /// Checks that have no verdict yet run now, in this process. Under fast maths a kernel may have no batch-invariant variant;
    /// it then gets the best one whose values are correct.
    pub fn select_variants(
        &mut self,
        adapter: &Adapter,
        options: &Options,
        model: &[ModelOp],
    ) -> minke_graph::Result<VariantSelection> {
        let shaders = adapter.shaders(&Options { pins: self.pins(options), ..options.clone() });
        let mut selection = VariantSelection { pins: options.pins.clone(), ..VariantSelection::default() };
        let mut harness = None;
        for kernel in Library::embedded().kernels().filter(|&kernel| !options.pins.contains_key(kernel)) {
            let mut faults = Vec::new();
            let mut passed = None;
            for (pin, _) in shaders.preferences(kernel).unwrap_or_default() {
                let checks = Task::of_first_run(kernel, &pin.to_string(), model);
                let is_known_wrong = self.fault(&checks).is_some_and(|fault| !is_only_batch_dependent(fault));
                for task in Vec::from_iter(self.without_verdict(&checks).filter(|_| !is_known_wrong)) {
                    let harness = match &mut harness {
                        Some(harness) => harness,
                        none => none.insert(Harness::open(adapter, options.library.clone())?),
                    };
                    self.note(task, &harness.run(task));
                }
                let Some(fault) = self.fault(&checks) else {
                    passed = Some(pin);
                    break;
                };
                faults.push((pin, fault.clone()));
            }
            selection.decide(kernel, passed, faults, self.tuned.contains_key(kernel));
        }
        if harness.is_some() {
            // If saving fails, the next run only checks again.
            let _ = self.save();
        }
        Ok(selection)
    }
}

/// Whether the fault is only that the variant is not batch-invariant in its last bits.
fn is_only_batch_dependent(fault: &str) -> bool {
    fault.ends_with(OTHER_ROWS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Coverage;

    #[test]
    fn a_wrong_value_outweighs_batch_dependent_bits() {
        let batch_dependent = format!("its bits depend on {OTHER_ROWS}");
        let task = Task::on_cases("add", "baseline", Coverage::Quick).next().unwrap();
        let mut record = DeviceRecord::default();
        let mut note = |fault: Option<&str>| {
            let is_unfit = fault.is_some();
            let fault = fault.map(str::to_owned);
            record.note(&task, &Finding { fault, is_unfit, ..Finding::default() });
            record.checked["add=baseline"].as_deref().map(is_only_batch_dependent)
        };
        let verdicts =
            [None, Some(&*batch_dependent), None, Some("wrong"), Some(&*batch_dependent)].map(&mut note);
        assert_eq!(verdicts, [None, Some(true), Some(true), Some(false), Some(false)]);
    }

    #[test]
    fn a_record_of_version_1_keeps_its_tuning_under_other_kernels() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = r#"{"version": 1, "device": "d", "tuned": {"matvec": "subgroup,THREADS=64"}, "build": "0.1.0 1", "checked": {"add=baseline": "wrong"}}"#;
        std::fs::write(&file, format!("\u{feff}{text}\r\n")).unwrap();
        let record = DeviceRecord::read(file.path().to_owned(), String::new(), &Library::embedded());
        assert_eq!(record.pins(&Options::default())["matvec"].values["THREADS"], 64);
        assert!(
            record.checked.is_empty()
                && record.pins(&Options { kernels: Kernels::Hardware, ..Options::default() }).is_empty()
        );
    }
}
