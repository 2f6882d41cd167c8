//! Hot reload: watching a folder, and handing edits that pass their checks to a running backend.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use minke_gpu::{Adapter, Edit, Options};
use minke_lab::{Coverage, Sources, Task, Workload};
use minke_wgsl::Library;

use super::trial::Trial;
use super::words;
use crate::terminal;

const POLL: Duration = Duration::from_millis(50);

/// What a folder holds now, and then whenever that changes.
///
/// Its few small files are read again and again. That sees every way of saving on every file system, and a change counts
/// once two readings agree, so never halfway through a save.
pub fn changes(folder: &Path) -> impl Iterator<Item = Result<Sources, String>> {
    let (mut reported, mut latest) = (None, Sources::read(folder));
    std::iter::from_fn(move || {
        loop {
            std::thread::sleep(POLL);
            if std::mem::replace(&mut latest, Sources::read(folder)) == latest
                && reported.as_ref() != Some(&latest)
            {
                return Some(reported.insert(latest.clone()).clone());
            }
        }
    })
}

pub struct Reloader {
    pub adapter: Adapter,
    /// The backend's, with its mailbox.
    pub options: Options,
    pub device: Option<String>,
    pub workloads: Vec<Workload>,
    pub patience: Duration,
}

impl Reloader {
    /// Returns once what the folder holds now has been judged.
    pub fn start(self, folder: PathBuf) {
        let (judged, first) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let mut accepted = Sources::default();
            for sources in changes(&folder) {
                match sources.and_then(|sources| self.judge(&sources, &accepted).map(|()| sources)) {
                    Ok(sources) if sources == accepted => terminal::note("shaders: no change"),
                    Ok(sources) => {
                        self.options.edits.exchange(Some(Edit { library: sources.library(), report }));
                        terminal::note("shaders: the edit has passed");
                        accepted = sources;
                    }
                    Err(cause) => report(Err(cause)),
                }
                let _ = judged.send(());
            }
        });
        let _ = first.recv();
    }

    /// Checks each pipeline that the edit changes, for this model and on awkward shapes, and times the heaviest.
    fn judge(&self, sources: &Sources, accepted: &Sources) -> Result<(), String> {
        sources.check()?;
        let choosing = |library| self.adapter.shaders(&Options { library, ..self.options.clone() });
        let [edited, earlier, built_in] =
            [sources.library(), accepted.library(), Library::embedded()].map(choosing);
        let mut tasks = Vec::new();
        for kernel in Library::embedded().kernels() {
            let (pin, variant) = edited.chosen(kernel)?;
            if sources.differ_under(accepted, &variant.file) || pin != earlier.chosen(kernel)?.0 {
                let (pin, first) = (pin.to_string(), tasks.len());
                // The workloads have all the formats that the mat-vec will meet.
                let coverage = if kernel == "matvec" { Coverage::Shapes } else { Coverage::Formats };
                tasks.extend(
                    Task::on_workloads(kernel, &pin, &self.workloads)
                        .chain(Task::on_cases(kernel, &pin, coverage)),
                );
                tasks[first].against = Some(built_in.chosen(kernel)?.0.to_string());
            }
        }
        tasks.iter_mut().for_each(|task| task.only_if_edited = true);

        let mut verdict = Ok(());
        let trial = Trial { device: &self.device, sources, patience: self.patience, deadline: None };
        let ran = trial.run(tasks, |task, finding| {
            if finding.fault.is_some() {
                verdict = Err(words::line(task, &finding, None));
            } else if finding.speed.is_some() {
                terminal::note(format!("shaders: {}", words::line(task, &finding, None)));
            }
            Ok(if verdict.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        });
        ran.map_err(|error| format!("{error:#}")).and(verdict)
    }
}

fn report(outcome: Result<(), String>) {
    terminal::note(match outcome {
        Ok(()) => "shaders: the edit is in effect".to_owned(),
        Err(cause) => format!("shaders: {cause}; the old kernels stay"),
    });
}
