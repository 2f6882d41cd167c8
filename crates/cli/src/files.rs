//! minke's own folders, and writing results so that a failure leaves nothing half-written.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};

use super::interrupt;
use minke_runtime::setup::size;

const DRAFT_PREFIX: &str = "minke-";
const DRAFT_RANDOM: usize = 6;
const DRAFT_SUFFIX: &str = ".partial";

/// minke's folder under the one that an XDG variable names, or else under its `default` in the home folder.
pub fn own_folder(variable: &str, default: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from);
    named.or_else(|| Some(std::env::home_dir()?.join(default))).map(|folder| folder.join("minke"))
}

/// Fails unless the disk that `path` is or will be on has so many bytes free. `advice` is another way out.
pub fn require_space(path: &Path, bytes: u64, advice: &str) -> Result<()> {
    let folder = std::path::absolute(path)
        .ok()
        .and_then(|path| path.ancestors().find(|folder| folder.is_dir()).map(Path::to_owned));
    folder.iter().for_each(|folder| sweep(folder));
    let is_device = path.exists() && !path.is_file() && !path.is_dir();
    if let Some(free) = folder.filter(|_| !is_device).and_then(|folder| fs4::available_space(folder).ok()) {
        let (needed, has) = (size(bytes), size(free));
        ensure!(
            bytes <= free,
            "{} needs {needed} of disk, but only {has} is free; make room, or {advice}",
            path.display()
        );
    }
    Ok(())
}

/// Fails if writing `out` would destroy one of `inputs`, or a file of the Hugging Face cache.
pub fn spare<'a>(out: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let Ok(target) = out.canonicalize() else { return Ok(()) };
    let is_input = inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == target));
    ensure!(!is_input, "{} is one of the files that are read; write to another name", out.display());
    ensure!(
        !minke_formats::is_downloaded_blob(&target),
        "{} is a downloaded file; write to another name",
        out.display()
    );
    Ok(())
}

/// Removes what writers that were killed have left. One that lives holds a lock.
fn sweep(folder: &Path) {
    for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let random = name.strip_prefix(DRAFT_PREFIX).and_then(|rest| rest.strip_suffix(DRAFT_SUFFIX));
        let abandoned =
            |file: File| file.metadata().is_ok_and(|found| found.len() > 0) && file.try_lock().is_ok();
        if random.is_some_and(|random| random.len() == DRAFT_RANDOM) && File::open(&path).is_ok_and(abandoned)
        {
            let _ = std::fs::remove_file(&path);
        }
    }
}

/// Writes beside `path`, and takes its name only once `write` has succeeded.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Output) -> Result<()>) -> Result<()> {
    let attempt = || -> Result<()> {
        let fill = |file: &File| {
            let mut out = BufWriter::new(file);
            write(&mut out).and_then(|()| Ok(out.flush()?))
        };
        // A device or a pipe cannot be replaced.
        if path.exists() && !path.is_file() {
            return fill(&File::options().write(true).open(path)?);
        }
        // Through a symbolic link, not over it.
        let path = &path.canonicalize().or_else(|_| std::path::absolute(path))?;
        sweep(path.parent().unwrap_or(path));
        let create = |path: &Path| File::create_new(path);
        let draft = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .rand_bytes(DRAFT_RANDOM)
            .suffix(DRAFT_SUFFIX)
            .make_in(path.parent().unwrap_or(path), create)?;
        // Not every file system has locks, and on those nothing is swept either.
        let _ = draft.as_file().lock();
        interrupt::set_draft(Some(draft.path().to_owned()));
        fill(draft.as_file())?;
        // Otherwise a power cut could leave the name without the contents.
        draft.as_file().sync_all()?;
        Ok(draft.persist(path).map(drop).map_err(|failure| failure.error)?)
    };
    let outcome = attempt();
    interrupt::set_draft(None);
    outcome.map_err(|error| match error.downcast_ref::<io::Error>() {
        Some(cause) => {
            anyhow!("cannot write {}: {}; check the folder and the free space", path.display(), cause.kind())
        }
        None => error,
    })
}

/// Where typed lines and what is known of each GPU are kept.
pub fn state_folder() -> Option<PathBuf> {
    own_folder("XDG_STATE_HOME", ".local/state")
}

/// A file that is being written. Seeking past its end leaves a hole.
pub trait Output: Write + Seek {}

impl<W: Write + Seek> Output for W {}
