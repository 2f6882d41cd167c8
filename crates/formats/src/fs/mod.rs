//! From a path to a checkpoint: which files belong together.

mod map;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::{Bytes, Checkpoint, Error, Metadata, Result, SIDECARS, decode_text, gguf, safetensors};

const INDEX: &str = "model.safetensors.index.json";

impl Checkpoint {
    /// Opens a GGUF or any part of one, a safetensors shard, or a folder that holds either.
    ///
    /// Symbolic links are never resolved: in the Hugging Face cache, siblings stand beside the link.
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return open_folder(path);
        }
        let (name, bytes) = mapped(path)?;
        if bytes.starts_with(gguf::MAGIC) {
            open_gguf(path)
        } else if safetensors::recognise(&bytes) || path.ends_with("config.json") || path.ends_with(INDEX) {
            open_safetensors(
                path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")),
            )
        } else {
            Err(Error::foreign(&name, &bytes))
        }
    }
}

/// Reads a text file as editors save it: see [`decode_text`].
pub fn read_text(path: &Path) -> Result<String> {
    decode_text(&display(path), &std::fs::read(path).map_err(|cause| unreadable(path, cause))?)
}

fn open_folder(folder: &Path) -> Result<Checkpoint> {
    if !files_ending(folder, ".safetensors")?.is_empty() || folder.join(INDEX).exists() {
        return open_safetensors(folder);
    }
    let models: BTreeSet<_> =
        files_ending(folder, ".gguf")?.iter().map(|file| parts(file).remove(0)).collect();
    match Vec::from_iter(models).as_slice() {
        [] => Err(Error::Foreign { file: display(folder), found: "a folder with no model in it" }),
        [model] => open_gguf(model),
        models => {
            let names: Vec<_> = models.iter().filter_map(|model| Some(display(model.file_name()?))).collect();
            Err(Error::SeveralModels { folder: display(folder), names: names.join(", ") })
        }
    }
}

fn open_gguf(path: &Path) -> Result<Checkpoint> {
    Checkpoint::from_gguf(&map_all(parts(path))?)
}

/// Every part of `NAME-00002-of-00004.gguf`; any other file is its own only part.
fn parts(path: &Path) -> Vec<PathBuf> {
    let split = || {
        let (rest, count) = path.file_name()?.to_str()?.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let parse = |digits: &str| digits.parse::<u16>().ok().filter(|&n| n > 0 && digits.len() == 5);
        let part = |part| path.with_file_name(format!("{stem}-{part:05}-of-{count}.gguf"));
        parse(number).and(parse(count)).map(|count| (1..=count).map(part).collect())
    };
    split().unwrap_or_else(|| vec![path.to_owned()])
}

fn open_safetensors(folder: &Path) -> Result<Checkpoint> {
    let json = |path: PathBuf| Metadata::from_json(&display(&path), &read_text(required(&path)?)?);
    let config = json(folder.join("config.json"))?;
    let shards = if folder.join(INDEX).exists() {
        let index = json(folder.join(INDEX))?;
        let files = index.raw("weight_map").and_then(|map| map.as_object()).and_then(|map| {
            map.values().map(|file| Some(folder.join(file.as_str()?))).collect::<Option<BTreeSet<_>>>()
        });
        Vec::from_iter(files.ok_or_else(|| index.bad("weight_map", "an object of file names"))?)
    } else {
        files_ending(folder, ".safetensors")?
    };
    let mut checkpoint = Checkpoint::from_safetensors(&display(folder), config, &map_all(shards)?)?;
    for name in SIDECARS.into_iter().filter(|name| folder.join(name).exists()) {
        checkpoint.add_sidecar(name, read_text(&folder.join(name))?);
    }
    Ok(checkpoint)
}

/// Hidden files are left out: macOS puts a `._NAME` beside each file on a foreign volume.
fn files_ending(folder: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut names: Vec<_> =
        entries.map_err(|cause| unreadable(folder, cause))?.iter().map(|e| e.file_name()).collect();
    names.retain(|name| name.to_string_lossy().ends_with(suffix) && !name.to_string_lossy().starts_with('.'));
    names.sort();
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

fn map_all(paths: Vec<PathBuf>) -> Result<Vec<(String, Bytes)>> {
    paths.iter().map(|path| mapped(required(path)?)).collect()
}

fn mapped(path: &Path) -> Result<(String, Bytes)> {
    Ok((display(path), map::map(path).map_err(|cause| unreadable(path, cause))?))
}

fn required(path: &Path) -> Result<&Path> {
    if path.exists() { Ok(path) } else { Err(Error::MissingFile { file: display(path) }) }
}

fn unreadable(path: &Path, cause: std::io::Error) -> Error {
    Error::Io { file: display(path), cause }
}

fn display(path: impl AsRef<Path>) -> String {
    path.as_ref().display().to_string()
}
