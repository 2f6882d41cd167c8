//! Running tasks in a process of their own, which an endless loop or a driver's crash cannot take further.

use std::io::{BufRead, BufReader, Write};
use std::ops::ControlFlow;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use minke_gpu::Adapter;
use minke_lab::{Finding, Harness, Record, Sources, Task};

use crate::args::AdapterArgs;
use crate::terminal;

/// What the other process reads: the device, the sources and the tasks. It writes an empty finding once it is ready, and
/// then one for each task.
type Job = (Option<String>, Sources, Vec<Task>);

/// A busy machine must not be taken for a hang, since the verdict is kept.
const FIRST_RUN_PATIENCE: Duration = Duration::from_secs(300);

#[cfg(windows)]
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

pub struct Trial<'a> {
    pub device: &'a Option<String>,
    pub sources: &'a Sources,
    /// For each task.
    pub patience: Duration,
    /// For all. Tasks that are left then get no finding.
    pub deadline: Option<Instant>,
}

/// Ends its process when it is dropped.
struct Worker(Child);

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl<'a> Trial<'a> {
    pub fn new(adapter: &'a AdapterArgs, sources: &'a Sources) -> Self {
        Self { device: &adapter.device, sources, patience: adapter.patience(), deadline: None }
    }

    /// After a hang or a crash, the other tasks of that variant are dropped.
    pub fn run(
        &self,
        mut tasks: Vec<Task>,
        mut hear: impl FnMut(&Task, Finding) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        'restart: while !tasks.is_empty() {
            let (_worker, lines) = self.start(&tasks).map_err(|cause| {
                anyhow!("cannot start a process to check kernels in ({cause}); try again")
            })?;
            while !tasks.is_empty() {
                let left = self
                    .deadline
                    .map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
                let (task, line) = (tasks.remove(0), lines.recv_timeout(self.patience.min(left)));
                let fault =
                    |fault: String| Finding { fault: Some(fault), is_unfit: true, ..Finding::default() };
                let finding = match &line {
                    Ok(line) => serde_json::from_str(line)?,
                    Err(RecvTimeoutError::Timeout) if left <= self.patience => return Ok(()),
                    Err(RecvTimeoutError::Timeout) => fault(format!(
                        "it did not end within {} s (--kernel-timeout), as with an endless loop",
                        self.patience.as_secs()
                    )),
                    Err(RecvTimeoutError::Disconnected) => {
                        fault("it crashed the process that checked it".to_owned())
                    }
                };
                if hear(&task, finding)?.is_break() {
                    return Ok(());
                }
                if line.is_err() {
                    tasks.retain(|other| (&other.kernel, &other.variant) != (&task.kernel, &task.variant));
                    continue 'restart;
                }
            }
        }
        Ok(())
    }

    fn start(&self, tasks: &[Task]) -> Result<(Worker, mpsc::Receiver<String>)> {
        // A program that has been replaced since it started is still there under this name.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(program);
        command.args(["kernel", "trial"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // Ctrl-C is not meant for it.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        #[cfg(windows)]
        std::os::windows::process::CommandExt::creation_flags(&mut command, CREATE_NEW_PROCESS_GROUP);
        let (mut worker, (sender, lines)) = (Worker(command.spawn()?), mpsc::channel());
        writeln!(
            worker.0.stdin.as_ref().expect("it is piped"),
            "{}",
            serde_json::to_string(&(self.device, self.sources, tasks))?
        )?;
        let output = BufReader::new(worker.0.stdout.take().expect("it is piped"));
        // Drivers may print too.
        let findings = output.lines().map_while(Result::ok).filter(|line| line.starts_with("{\"fault\""));
        std::thread::spawn(move || { findings }.try_for_each(|line| sender.send(line)));
        // One that cannot open the device has found nothing about a variant.
        ensure!(lines.recv_timeout(FIRST_RUN_PATIENCE).is_ok(), "it could not open the device");
        Ok((worker, lines))
    }
}

/// The check on a first run. Returns whether it has found a variant unfit. What this leaves without a verdict is then checked
/// in this process.
pub fn first_run(device: &Option<String>, tasks: Vec<Task>, record: &mut Record) -> bool {
    let bar = terminal::count_bar("checking this GPU", tasks.len(), "cases");
    let trial = Trial { device, sources: &Sources::default(), patience: FIRST_RUN_PATIENCE, deadline: None };
    let mut has_unfit = false;
    let ran = trial.run(tasks, |task, finding| {
        record.note(task, &finding);
        has_unfit |= finding.is_unfit;
        bar.inc(1);
        Ok(ControlFlow::Continue(()))
    });
    let _ = ran.map(|()| record.save());
    has_unfit
}

/// The other process.
pub fn serve() -> Result<()> {
    let line = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    let (device, sources, tasks): Job = serde_json::from_str(&line)?;
    // If the first process has gone, nobody would end a loop here. Exiting in the usual way would wait for the driver.
    std::thread::spawn(|| {
        std::io::stdin().lines().map_while(Result::ok).for_each(drop);
        std::process::abort()
    });
    let mut harness =
        Harness::open(&pollster::block_on(Adapter::find(device.as_deref()))?, sources.library())?;
    let mut findings = [Finding::default()].into_iter().chain(tasks.iter().map(|task| harness.run(task)));
    findings.try_for_each(|finding| Ok(terminal::print(&(serde_json::to_string(&finding)? + "\n"))?))
}
