//! Models by name, through the cache that all Hugging Face tools share.

mod cache;
mod client;
mod repo;
mod transfer;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use minke_formats::{
    Bytes, Checkpoint, Container, Metadata, SIDECARS, decode_text, holds_header, names_a_drafter,
};

use self::cache::Cache;
use self::client::{Client, RemoteFile};
use self::repo::CONFIG;
pub use self::repo::Repo;
use super::{files, terminal};
use minke_runtime::setup::size;

/// Unless `pull` was asked for, a larger download starts only once the user agrees.
const ASK_ABOVE_BYTES: u64 = 5_000_000_000;
/// Most shards' headers fit the first request, and each further one asks for four times as much.
const FIRST_HEADER_BYTES: u64 = 256 << 10;
const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// Whether a name is safe in both a URL and a path.
fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c))
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_set(name: &str) -> bool {
    variable(name).is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on"))
}

fn is_offline(told: bool) -> bool {
    told || is_set("HF_HUB_OFFLINE")
}

/// Opens a model from the cache, downloading what that lacks. A complete copy needs no network.
pub fn open(repo: &Repo, offline: bool, agreed: bool) -> Result<Checkpoint> {
    match cached(repo, offline)? {
        Some((_, checkpoint)) => Ok(checkpoint),
        None => Ok(Checkpoint::open(&download(repo, agreed, false)?)?),
    }
}

/// The same, for its path.
pub fn locate(repo: &Repo, offline: bool, agreed: bool) -> Result<PathBuf> {
    cached(repo, offline)?.map_or_else(|| download(repo, agreed, false), |(path, _)| Ok(path))
}

/// Brings a model up to date, repairs it, and returns its path.
pub fn pull(repo: &Repo, offline: bool) -> Result<PathBuf> {
    match is_offline(offline).then(|| cached(repo, true)).transpose()?.flatten() {
        Some((path, _)) => Ok(path),
        None => download(repo, true, true),
    }
}

/// Opens a model from the cache, or else from its headers alone: its weights then read as zeros.
pub fn headers(repo: &Repo, offline: bool) -> Result<Checkpoint> {
    if let Some((_, checkpoint)) = cached(repo, offline)? {
        return Ok(checkpoint);
    }
    let client = Client::new(repo);
    let (commit, listed) = client.list()?;
    let files = select(repo, &listed)?;
    let weights: Vec<_> = files
        .iter()
        .copied()
        .filter(|file| file.path.ends_with(".gguf") || file.path.ends_with(".safetensors"))
        .collect();
    let bar = terminal::count_bar("reading headers", weights.len(), "files");
    let header = |file: &&RemoteFile| {
        let mut head = Vec::new();
        while !holds_header(&head) && (head.len() as u64) < file.size {
            let len = (4 * head.len() as u64).max(FIRST_HEADER_BYTES).min(file.size);
            client.extend(&commit, file, &mut head, len)?;
        }
        let name = format!("{}/{}", repo.id, file.path);
        let bytes = Bytes::padded(&head, file.size).map_err(|cause| {
            let advice = if cfg!(windows) {
                "set TMP to a folder on NTFS"
            } else {
                "lift the limit on virtual memory"
            };
            anyhow!("cannot reserve addresses for {name}: {cause}; {advice}")
        })?;
        bar.inc(1);
        Ok((name, bytes))
    };
    let parts = weights.iter().map(header).collect::<Result<Vec<_>>>()?;
    let Some(config) = files.iter().find(|file| file.path == CONFIG) else {
        return Ok(Checkpoint::from_gguf(&parts)?);
    };
    let text = |file: &RemoteFile| -> Result<_> {
        let (mut bytes, name) = (Vec::new(), format!("{}/{}", repo.id, file.path));
        client.extend(&commit, file, &mut bytes, file.size.min(MAX_CONFIG_BYTES))?;
        Ok((decode_text(&name, &bytes)?, name))
    };
    let (config, name) = text(config)?;
    let mut checkpoint =
        Checkpoint::from_safetensors(&repo.id, Metadata::from_json(&name, &config)?, &parts)?;
    // Engram's hash is derived from the tokenizer.
    for file in
        files.iter().filter(|file| config.contains("engram") && SIDECARS.contains(&file.path.as_str()))
    {
        checkpoint.add_sidecar(&file.path, text(file)?.0);
    }
    Ok(checkpoint)
}

/// The files that make the model. The first is the one to open.
fn select<'a>(repo: &Repo, listed: &'a [RemoteFile]) -> Result<Vec<&'a RemoteFile>> {
    let mut paths: Vec<_> = listed.iter().map(|file| file.path.as_str()).collect();
    paths.sort_unstable();
    Ok(repo
        .select(&paths, true)?
        .into_iter()
        .filter_map(|path| listed.iter().find(|file| file.path == path))
        .collect())
}

/// A model's path, given the first of its files.
fn model_path(snapshot: PathBuf, first: &str) -> PathBuf {
    if first == CONFIG { snapshot } else { snapshot.join(first) }
}

/// With `recheck`, files that the cache has are held to their hashes too.
fn download(repo: &Repo, agreed: bool, recheck: bool) -> Result<PathBuf> {
    let (cache, client) = (Cache::of(&repo.id)?, Client::new(repo));
    let (commit, listed) = client.list()?;
    let mut wanted = select(repo, &listed)?;
    let path = model_path(cache.snapshot(&commit), &wanted[0].path);
    let has_tower = wanted[0].path != CONFIG && !names_a_drafter(&wanted[0].path);
    let towers = listed.iter().filter(|file| has_tower && repo::is_tower(&file.path));
    // BF16 comes first, and loses nothing.
    wanted.extend(towers.min_by_key(|file| file.path.to_lowercase()));
    // Other quants that this commit has not changed stay usable.
    for file in listed.iter().filter(|file| file.size > 0 && cache.has_blob(file)) {
        cache
            .add(&commit, file, |_| bail!("{} was removed from the cache meanwhile; run again", file.path))?;
    }
    let present: Vec<_> = wanted.iter().filter(|file| recheck && cache.has(&commit, file)).collect();
    for file in terminal::count_bar("verifying", present.len(), "files").wrap_iter(present.into_iter()) {
        let intact = File::open(cache.snapshot(&commit).join(&file.path))
            .and_then(|mut contents| transfer::is_intact(file, &mut contents));
        if intact.is_ok_and(|intact| !intact) {
            terminal::note(format!("{} is damaged, and is downloaded again", file.path));
            cache.discard(&commit, file);
        }
    }
    wanted.retain(|file| !cache.has(&commit, file));
    // A snapshot whose weights are all there then has everything else too.
    wanted.sort_by_key(|file| file.size);

    let bytes = wanted.iter().map(|file| cache.lacks(file)).fold(0, u64::saturating_add);
    files::require_space(cache.folder(), bytes, "set HF_HOME to a folder on another disk")?;
    if bytes > ASK_ABOVE_BYTES && !agreed {
        confirm(repo, bytes)?;
    }
    if bytes > 0 {
        terminal::note(format!(
            "downloading {} ({}) into {}",
            repo.id,
            size(bytes),
            cache.folder().display()
        ));
    }
    let bar =
        terminal::bytes_bar("downloading", wanted.iter().map(|file| file.size).fold(0, u64::saturating_add));
    let mut done = 0;
    for file in &wanted {
        cache.add(&commit, file, |partial| {
            bar.set_message("downloading");
            client.download(&commit, file, partial, &|has| bar.set_position(done + has))?;
            bar.set_message("verifying");
            transfer::verify(file, partial)
        })?;
        done += file.size;
    }
    cache.set_listing(&commit, &listed)?;
    cache.set_commit(&repo.revision, &commit)?;
    Ok(path)
}

/// Other tools fetch only the files that they need, so a snapshot counts once it opens and can tokenize.
/// Offline, the lack of one is an error.
fn cached(repo: &Repo, offline: bool) -> Result<Option<(PathBuf, Checkpoint)>> {
    let cache = Cache::of(&repo.id)?;
    let find = |commit: String| {
        let (snapshot, listing) = (cache.snapshot(&commit), cache.listing(&commit));
        let (all, mut files) = (listing.is_some(), listing.unwrap_or_else(|| cache::files_under(&snapshot)));
        files.sort_unstable();
        let paths = repo.select(&files.iter().map(String::as_str).collect::<Vec<_>>(), all).ok()?;
        let path = paths
            .iter()
            .all(|path| snapshot.join(path).exists())
            .then(|| model_path(snapshot.clone(), paths[0]))?;
        let checkpoint = Checkpoint::open(&path).ok()?;
        (checkpoint.container() == Container::Gguf || checkpoint.sidecar("tokenizer.json").is_some())
            .then_some((path, checkpoint))
    };
    match cache.commits(&repo.revision).find_map(find) {
        None if is_offline(offline) => bail!(
            "{} is neither a path nor complete in {}; download it without --offline and HF_HUB_OFFLINE, or pass a local model with -m",
            repo.id,
            cache.folder().display()
        ),
        found => Ok(found),
    }
}

fn confirm(repo: &Repo, bytes: u64) -> Result<()> {
    let (need, mut reply) = (format!("{} needs a download of {}", repo.id, size(bytes)), String::new());
    if io::stdin().is_terminal() {
        terminal::note(format!("{need}. Go ahead? [y/N]"));
        io::stdin().read_line(&mut reply)?;
    }
    ensure!(
        matches!(&*reply.trim().to_lowercase(), "y" | "yes"),
        "{need}; pass --yes, or fetch it with `minke pull`"
    );
    Ok(())
}
