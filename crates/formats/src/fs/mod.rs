//! From a path to a checkpoint: which files belong together.

mod companions;
mod hf_cache;
mod map;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use self::companions::{drafters_in, names_a_drafter, names_an_imatrix};
use self::companions::{is_drafter, is_vision_encoder};
pub use self::hf_cache::is_downloaded_blob;
use crate::{
    Bytes, Checkpoint, Error, Metadata, NATIVE_TOKENIZERS, Result, SIDECARS, decode_text, gguf, safetensors,
};

const INDEX: &str = "model.safetensors.index.json";

impl Checkpoint {
    /// Opens a GGUF or any part of one, a safetensors shard, or a folder that holds either. A file is recognised by
    /// its content, whatever its name.
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return open_folder(&hf_cache::snapshot_of(path).unwrap_or_else(|| path.to_owned()));
        }
        let (name, bytes) = mapped(path)?;
        // The model's other files lie beside one of this file's names. In the Hugging Face cache, that name is a
        // symbolic link.
        let names = hf_cache::names_of(path);
        if bytes.starts_with(gguf::MAGIC) {
            open_gguf(names.iter().find(|name| parts(name).len() > 1).unwrap_or(&names[0]))
        } else if safetensors::recognise(&bytes) || path.ends_with("config.json") || path.ends_with(INDEX) {
            let mut folders = names.iter().map(|name| hf_cache::folder_of(name));
            open_safetensors(
                folders
                    .find(|folder| folder.join("config.json").exists())
                    .unwrap_or(hf_cache::folder_of(path)),
            )
        } else {
            Err(Error::foreign(&name, &bytes))
        }
    }

    /// Reads from `folder` the codebooks that tensors in [Unsloth's formats](crate::Format::needs_user_codebook) need.
    pub fn read_codebooks(&mut self, folder: &Path) -> Result<()> {
        self.add_codebooks(|name| mapped(&folder.join(name)))
    }
}

/// Reads a text file, and decodes it with [`decode_text`].
pub fn read_text(path: &Path) -> Result<String> {
    decode_text(&display(path), &std::fs::read(path).map_err(|cause| unreadable(path, cause))?)
}

fn open_folder(folder: &Path) -> Result<Checkpoint> {
    let files = visible_entries(folder)?;
    if files.iter().any(|file| is_shard(file) || file.ends_with(INDEX)) {
        return open_safetensors(folder);
    }
    // Subfolders are searched too, since publishers give each quant one. Files named like drafters come last, and are
    // not ruled out: a model's name may say that it includes a drafter.
    let inner = Vec::from_iter(files.iter().flat_map(|inner| visible_entries(inner).unwrap_or_default()));
    let non_drafters = |files: &[PathBuf]| {
        first_parts(&Vec::from_iter(files.iter().filter(|file| !is_drafter(file)).cloned()))
    };
    let searches: [&dyn Fn() -> Vec<PathBuf>; 4] =
        [&|| non_drafters(&files), &|| non_drafters(&inner), &|| first_parts(&files), &|| {
            first_parts(&inner)
        }];
    let models =
        searches.into_iter().map(|find| find()).find(|models| !models.is_empty()).unwrap_or_default();
    match &models[..] {
        [] => Err(Error::Foreign { file: display(folder), found: "a folder with no model in it" }),
        [model] => open_gguf(model),
        models => {
            let names: Vec<_> =
                models.iter().map(|model| display(model.strip_prefix(folder).unwrap_or(model))).collect();
            Err(Error::SeveralModels { folder: display(folder), names: names.join(", ") })
        }
    }
}

/// The first GGUF part of each model among `files`. Skips vision encoders, importance matrices and unfinished
/// downloads.
fn first_parts(files: &[PathBuf]) -> Vec<PathBuf> {
    let is_model = |file: &&PathBuf| match file.extension() {
        Some(extension) => {
            extension == "gguf" && !is_vision_encoder(file) && !names_an_imatrix(&display(file))
        }
        None => Bytes::map(file).is_ok_and(|bytes| bytes.starts_with(gguf::MAGIC)),
    };
    let mut models: BTreeSet<_> = files.iter().filter(is_model).map(|file| parts(file).remove(0)).collect();
    if models.len() > 1 {
        models.retain(|model| split_position(model).is_none_or(|[number, _]| number == 0));
    }
    Vec::from_iter(models)
}

fn is_shard(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "safetensors")
}

fn open_gguf(path: &Path) -> Result<Checkpoint> {
    let named = parts(path);
    let present = |(number, part): (usize, &PathBuf)| match part.exists() {
        true => part.clone(),
        false => renamed_last_part(&named, number).unwrap_or_else(|| part.clone()),
    };
    let files = Vec::from_iter(named.iter().enumerate().map(present));
    let mut checkpoint = Checkpoint::from_gguf(&map_all(&files)?)?;
    checkpoint.title = hf_cache::title_of(path);
    checkpoint.files = files;
    // The codebooks may be in another folder. A tensor that is left without one fails when it is looked up.
    let _ = checkpoint.read_codebooks(hf_cache::folder_of(path));
    Ok(checkpoint)
}

/// From the header of a split GGUF's part: its index from 0, and the number of parts.
fn split_position(file: &Path) -> Option<[usize; 2]> {
    let (keys, _) = gguf::read("", &Bytes::map(file).ok()?).ok()?;
    Some([keys.get("split.no").ok()?, keys.get("split.count").ok()?])
}

/// Finds a missing last part under another name: the only file in the folder whose header says that it is that part.
/// V4.1's Engram tables are published like this, in several formats.
fn renamed_last_part(named: &[PathBuf], number: usize) -> Option<PathBuf> {
    let nearby = visible_entries(hf_cache::folder_of(&named[0]))
        .ok()
        .filter(|_| number > 0 && number + 1 == named.len())?;
    let is_last_part =
        |file: &PathBuf| parts(file).len() == 1 && split_position(file) == Some([number, named.len()]);
    let [only] = Vec::from_iter(nearby.into_iter().filter(is_last_part)).try_into().ok()?;
    Some(only)
}

/// Parses `NAME-00002-of-00004.gguf` into the name and the number of parts.
pub fn split_name(file: &str) -> Option<(&str, u16)> {
    let (rest, count) = file.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (name, number) = rest.rsplit_once('-')?;
    let parse = |digits: &str| digits.parse::<u16>().ok().filter(|&n| n > 0 && digits.len() == 5);
    parse(number).and(parse(count)).map(|count| (name, count))
}

/// Every part of a split GGUF; any other file is its own only part.
fn parts(path: &Path) -> Vec<PathBuf> {
    let Some((name, count)) = path.file_name().and_then(|file| split_name(file.to_str()?)) else {
        return vec![path.to_owned()];
    };
    (1..=count).map(|part| path.with_file_name(format!("{name}-{part:05}-of-{count:05}.gguf"))).collect()
}

fn open_safetensors(folder: &Path) -> Result<Checkpoint> {
    let json = |path: PathBuf| Metadata::from_json(&display(&path), &read_text(required(&path)?)?);
    let config = json(folder.join("config.json"))?;
    let indexed = if folder.join(INDEX).exists() {
        let index = json(folder.join(INDEX))?;
        let files = index.raw("weight_map").and_then(|map| map.as_object()).and_then(|map| {
            map.values().map(|file| Some(folder.join(file.as_str()?))).collect::<Option<BTreeSet<_>>>()
        });
        Vec::from_iter(files.ok_or_else(|| index.bad("weight_map", "an object of file names"))?)
    } else {
        Vec::new()
    };
    // Tools that merge shards leave the old index behind.
    let present: Vec<_> = visible_entries(folder)?.into_iter().filter(|file| is_shard(file)).collect();
    let shards =
        if present.is_empty() || indexed.iter().any(|shard| shard.exists()) { indexed } else { present };
    let mut checkpoint = Checkpoint::from_safetensors(&display(folder), config, &map_all(&shards)?)?;
    let texts = SIDECARS.into_iter().chain(["config.json", INDEX]).map(|name| folder.join(name));
    checkpoint.title = hf_cache::title_of(folder);
    checkpoint.files = shards.into_iter().chain(texts).collect();
    for name in SIDECARS.into_iter().filter(|name| folder.join(name).exists()) {
        checkpoint.add_sidecar(name, read_text(&folder.join(name))?);
    }
    if checkpoint.sidecar("tokenizer.json").is_none() {
        for name in NATIVE_TOKENIZERS.into_iter().filter(|name| folder.join(name).exists()) {
            checkpoint.add_native_tokenizer(name, mapped(&folder.join(name))?.1);
            checkpoint.files.push(folder.join(name));
        }
    }
    Ok(checkpoint)
}

/// A folder's entries, sorted. Hidden files are left out: macOS puts a `._NAME` beside each file on a foreign volume.
fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut names: Vec<_> =
        entries.map_err(|cause| unreadable(folder, cause))?.iter().map(|e| e.file_name()).collect();
    names.retain(|name| !name.to_string_lossy().starts_with('.'));
    names.sort();
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

fn map_all(paths: &[PathBuf]) -> Result<Vec<(String, Bytes)>> {
    paths.iter().map(|path| mapped(required(path)?)).collect()
}

fn mapped(path: &Path) -> Result<(String, Bytes)> {
    Ok((display(path), Bytes::map(path).map_err(|cause| unreadable(path, cause))?))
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
