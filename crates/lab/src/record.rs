//! What is known of a device with its driver: which variants work, and which are fastest.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use minke_gpu::{Adapter, Kernels, Options, Pins};
use minke_wgsl::{Library, Pin};
use serde::{Deserialize, Serialize};

use crate::invariance::NEIGHBOURS;
use crate::{Finding, Harness, ModelOp, Subject, Task};

/// Each version of the format has a folder of its own.
const FOLDER: &str = "devices-v1";

/// A file of JSON. One that is missing or damaged counts as empty.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    #[serde(skip)]
    path: PathBuf,
    /// For work on kernels, which starts from the defaults.
    #[serde(skip)]
    pub ignores_tuning: bool,
    version: u32,
    device: String,
    /// The variant that `tune` found fastest, by kernel.
    pub tuned: BTreeMap<String, String>,
    /// The version and kernels of minke for which `checked` holds.
    build: String,
    /// By `KERNEL=VARIANT`, and for an op of a model `KERNEL=VARIANT on OP`: why it failed, or nothing if it passed.
    checked: BTreeMap<String, Option<String>>,
}

/// The variants that may run.
#[derive(Debug, Default)]
pub struct Vetted {
    /// For the kernels that do not take their first choice.
    pub pins: Pins,
    /// One for each variant that was given up, or that runs though it is unsteady.
    pub warnings: Vec<String>,
    /// Why a kernel has no variant left, if one has none.
    pub failure: Option<String>,
}

impl Vetted {
    /// Takes a kernel's first variant that is `sound`, if any is, given the `faults` of those before it.
    fn decide(&mut self, kernel: &str, sound: Option<Pin>, mut faults: Vec<(Pin, String)>, is_tuned: bool) {
        let deviates = is_tuned || !faults.is_empty();
        let unsteady = faults.iter().find(|(_, fault)| is_only_unsteady(fault)).cloned();
        let fails = |(pin, fault): &(Pin, String)| {
            format!("the kernel {kernel}={pin} fails on this device ({fault})")
        };
        let pin = match (sound, unsteady) {
            (Some(pin), _) => pin,
            (None, Some((pin, fault))) => {
                self.warnings.push(format!(
                    "the kernel {kernel}={pin} is right on this device, but no variant is steady ({fault}); the last bits \
                     of results can change with --chunk and with other requests"
                ));
                faults.retain(|(_, fault)| !is_only_unsteady(fault));
                pin
            }
            (None, None) => {
                self.failure = self.failure.take().or(faults.last().map(fails));
                return;
            }
        };
        self.warnings.extend(faults.iter().map(|fault| format!("{}; {pin} runs in its place", fails(fault))));
        self.pins.extend(deviates.then(|| (kernel.to_owned(), pin)));
    }
}

impl Record {
    /// That of an adapter, under a folder. Verdicts on other kernels than `library`'s are forgotten.
    pub fn open(folder: &Path, adapter: &Adapter, library: &Library) -> Self {
        let device = format!("{}, {}", adapter.name(), adapter.driver());
        let words: Vec<_> =
            device.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        Self::read(folder.join(FOLDER).join(format!("{:.200}.json", words.join("-"))), device, library)
    }

    fn read(path: PathBuf, device: String, library: &Library) -> Self {
        let stored =
            minke_formats::read_text(&path).ok().and_then(|text| serde_json::from_str::<Self>(&text).ok());
        let (stored, build) =
            (stored.unwrap_or_default(), format!("{} {:x}", env!("CARGO_PKG_VERSION"), library.digest()));
        let checked = if stored.build == build { stored.checked } else { BTreeMap::new() };
        Self { path, ignores_tuning: false, version: 1, device, tuned: stored.tuned, build, checked }
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes it whole, or not at all.
    pub fn save(&self) -> io::Result<()> {
        let folder = self.path.parent().expect("a record is in a folder");
        std::fs::create_dir_all(folder)?;
        let draft = tempfile::NamedTempFile::new_in(folder)?;
        serde_json::to_writer_pretty(&draft, self)?;
        draft.persist(&self.path).map(drop).map_err(|failure| failure.error)
    }

    /// Takes in what a task has found. A variant that has once been unfit stays so, and a wrong value outweighs unsteady bits.
    pub fn note(&mut self, task: &Task, finding: &Finding) {
        let fault = finding.fault.as_ref().filter(|_| finding.is_unfit).map(|fault| match &task.subject {
            Subject::ModelOp(op) => format!("on {op}, {fault}"),
            _ => fault.clone(),
        });
        // Passing trouble of the device is no verdict. An error that is too small to matter counts as a pass.
        if fault.is_some() || finding.fault.is_none() || finding.error.is_some() {
            let verdict = self.checked.entry(task.verdict_key()).or_default();
            if fault.is_some() && verdict.as_deref().is_none_or(is_only_unsteady) {
                *verdict = fault;
            }
        }
    }

    /// Before every variant is checked in full.
    pub fn forget_verdicts(&mut self) {
        self.checked.clear();
    }

    /// The first-run checks that have no verdict yet, of the variant that each kernel would run as: its best that is not known
    /// to fail.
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

    /// The worst fault that is known of these tasks.
    fn fault(&self, tasks: &[Task]) -> Option<&String> {
        let faults = tasks.iter().filter_map(|task| self.checked.get(&task.verdict_key())?.as_ref());
        faults.min_by_key(|fault| is_only_unsteady(fault))
    }

    /// The tuning, unless options ask for other variants than the device's best.
    pub fn pins(&self, options: &Options) -> Pins {
        let tuned = self.tuned.iter().filter(|_| options.kernels == Kernels::Auto && !self.ignores_tuning);
        tuned
            .filter_map(|(kernel, pin)| Some((kernel.clone(), pin.parse().ok()?)))
            .chain(options.pins.clone())
            .collect()
    }

    /// For each kernel that `options` do not pin, the best variant that works, on its quick cases and on the ops of a `model`.
    /// What has no verdict yet is checked now. Fast maths may leave a kernel no variant that is steady; it then takes the best
    /// that is right.
    pub fn vet(
        &mut self,
        adapter: &Adapter,
        options: &Options,
        model: &[ModelOp],
    ) -> minke_graph::Result<Vetted> {
        let shaders = adapter.shaders(&Options { pins: self.pins(options), ..options.clone() });
        let (mut vetted, mut harness) = (Vetted { pins: options.pins.clone(), ..Vetted::default() }, None);
        for kernel in Library::embedded().kernels().filter(|&kernel| !options.pins.contains_key(kernel)) {
            let (mut faults, mut sound) = (Vec::new(), None);
            for (pin, _) in shaders.preferences(kernel).unwrap_or_default() {
                let checks = Task::of_first_run(kernel, &pin.to_string(), model);
                let is_known_wrong = self.fault(&checks).is_some_and(|fault| !is_only_unsteady(fault));
                for task in Vec::from_iter(self.without_verdict(&checks).filter(|_| !is_known_wrong)) {
                    let harness = match &mut harness {
                        Some(harness) => harness,
                        none => none.insert(Harness::open(adapter, options.library.clone())?),
                    };
                    self.note(task, &harness.run(task));
                }
                let Some(fault) = self.fault(&checks) else {
                    sound = Some(pin);
                    break;
                };
                faults.push((pin, fault.clone()));
            }
            vetted.decide(kernel, sound, faults, self.tuned.contains_key(kernel));
        }
        // Without its record, the next run only checks again.
        let _ = harness.map(|_| self.save());
        Ok(vetted)
    }
}

fn is_only_unsteady(fault: &str) -> bool {
    fault.ends_with(NEIGHBOURS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Coverage;

    #[test]
    fn a_wrong_value_outweighs_unsteady_bits() {
        let unsteady = format!("its bits depend on {NEIGHBOURS}");
        let task = Task::on_cases("add", "baseline", Coverage::Quick).next().unwrap();
        let mut record = Record::default();
        let mut note = |fault: Option<&str>| {
            let (is_unfit, fault) = (fault.is_some(), fault.map(str::to_owned));
            record.note(&task, &Finding { fault, is_unfit, ..Finding::default() });
            record.checked["add=baseline"].as_deref().map(is_only_unsteady)
        };
        let verdicts = [None, Some(&*unsteady), None, Some("wrong"), Some(&*unsteady)].map(&mut note);
        assert_eq!(verdicts, [None, Some(true), Some(true), Some(false), Some(false)]);
    }

    #[test]
    fn a_record_of_version_1_keeps_its_tuning_under_other_kernels() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = r#"{"version": 1, "device": "d", "tuned": {"matvec": "subgroup,THREADS=64"}, "build": "0.1.0 1", "checked": {"add=baseline": "wrong"}}"#;
        std::fs::write(&file, format!("\u{feff}{text}\r\n")).unwrap();
        let record = Record::read(file.path().to_owned(), String::new(), &Library::embedded());
        assert_eq!(record.pins(&Options::default())["matvec"].values["THREADS"], 64);
        assert!(
            record.checked.is_empty()
                && record.pins(&Options { kernels: Kernels::Hardware, ..Options::default() }).is_empty()
        );
    }
}
