//! From a repository's name to a checkpoint: the cache first, then the network.

use std::fs::File;
use std::path::PathBuf;

use minke_formats::{
    Bytes, Checkpoint, Container, EMBEDDING_SIDECARS, Metadata, SIDECARS, decode_text, holds_header,
    names_a_drafter,
};

use crate::cache::{self, Cache};
use crate::client::{Client, RemoteFile};
use crate::repo::{CONFIG, is_vision_encoder};
use crate::{Error, Event, Observer, Repo, Result, Task, env, transfer};

/// A larger download starts only once the observer confirms it, except in [`Hub::pull`].
const CONFIRM_ABOVE_BYTES: u64 = 5_000_000_000;
/// Most shards' headers fit the first request, and each further request asks for four times as much.
const FIRST_HEADER_BYTES: u64 = 256 << 10;
const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// The Hugging Face Hub and its local cache, at the places that the `HF_*` environment variables name.
pub struct Hub<'a> {
    offline: bool,
    observer: &'a dyn Observer,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The model is about to be used: trust cached files, and confirm a large download.
    OnDemand,
    /// The download is what was asked for: hash cached files too, and confirm nothing.
    Pull,
}

struct CachedModel {
    path: PathBuf,
    checkpoint: Checkpoint,
}

impl<'a> Hub<'a> {
    /// With `offline`, or with `HF_HUB_OFFLINE` set, a model that the cache lacks is an error.
    pub fn new(offline: bool, observer: &'a dyn Observer) -> Self {
        Self { offline: offline || env::is_offline(), observer }
    }

    /// Opens a model from the cache, after downloading any files that are missing. A complete copy needs no network.
    pub fn open(&self, repo: &Repo) -> Result<Checkpoint> {
        match self.find_cached(repo)? {
            Some(model) => Ok(model.checkpoint),
            None => Ok(Checkpoint::open(&self.download(repo, Mode::OnDemand)?)?),
        }
    }

    /// A model's path in the cache, after downloading any files that are missing. A complete copy needs no network.
    pub fn locate(&self, repo: &Repo) -> Result<PathBuf> {
        match self.find_cached(repo)? {
            Some(model) => Ok(model.path),
            None => self.download(repo, Mode::OnDemand),
        }
    }

    /// Brings a model up to date, repairs damaged files, and returns its path. Offline, it only looks in the cache.
    pub fn pull(&self, repo: &Repo) -> Result<PathBuf> {
        if self.offline { self.locate(repo) } else { self.download(repo, Mode::Pull) }
    }

    /// Opens a model from the cache, or else from its remote files' headers alone: its weights then read as zeros.
    pub fn headers(&self, repo: &Repo) -> Result<Checkpoint> {
        if let Some(model) = self.find_cached(repo)? {
            return Ok(model.checkpoint);
        }
        let client = Client::new(repo, self.observer);
        let (commit, listed) = client.list()?;
        let files = select(repo, &listed)?;
        let name_of = |file: &RemoteFile| format!("{}/{}", repo.id, file.path);

        let is_weights =
            |file: &&RemoteFile| file.path.ends_with(".gguf") || file.path.ends_with(".safetensors");
        let weights: Vec<_> = files.iter().copied().filter(is_weights).collect();
        let mut parts = Vec::new();
        for file in &weights {
            let mut head = Vec::new();
            while !holds_header(&head) && (head.len() as u64) < file.size {
                let len = (4 * head.len() as u64).max(FIRST_HEADER_BYTES).min(file.size);
                client.extend(&commit, file, &mut head, len)?;
            }
            let bytes = Bytes::padded(&head, file.size)
                .map_err(|cause| Error::NoAddressSpace { file: name_of(file), cause })?;
            parts.push((name_of(file), bytes));
            self.progress(Task::ReadingHeaders, parts.len() as u64, weights.len() as u64);
        }
        self.observer.notify(Event::TaskEnded);

        let Some(config_file) = files.iter().find(|file| file.path == CONFIG) else {
            return Ok(Checkpoint::from_gguf(&parts)?);
        };
        let fetch_text = |file: &RemoteFile| -> Result<String> {
            let mut bytes = Vec::new();
            client.extend(&commit, file, &mut bytes, file.size.min(MAX_CONFIG_BYTES))?;
            Ok(decode_text(&name_of(file), &bytes)?)
        };
        let config = fetch_text(config_file)?;
        let metadata = Metadata::from_json(&name_of(config_file), &config)?;
        let mut checkpoint = Checkpoint::from_safetensors(&repo.id, metadata, &parts)?;
        // Engram's n-gram hash is derived from the tokenizer, so such a model does not load without its sidecar files.
        if config.contains("engram") {
            for file in files.iter().filter(|file| SIDECARS.contains(&file.path.as_str())) {
                checkpoint.add_sidecar(&file.path, fetch_text(file)?);
            }
        }
        Ok(checkpoint)
    }

    /// The cache's copy of a model. Offline, the lack of one is an error.
    fn find_cached(&self, repo: &Repo) -> Result<Option<CachedModel>> {
        let cache = Cache::for_repo(&repo.id)?;
        match cache.commits(&repo.revision).find_map(|commit| open_snapshot(&cache, repo, &commit)) {
            None if self.offline => {
                Err(Error::NotCached { repo: repo.id.clone(), folder: cache.folder().to_owned() })
            }
            found => Ok(found),
        }
    }

    /// Downloads the files that the cache lacks of the revision's newest commit, and returns the model's path.
    fn download(&self, repo: &Repo, mode: Mode) -> Result<PathBuf> {
        let cache = Cache::for_repo(&repo.id)?;
        let client = Client::new(repo, self.observer);
        let (commit, listed) = client.list()?;
        let mut wanted = select(repo, &listed)?;
        let path = model_path(cache.snapshot(&commit), &wanted[0].path);
        // A GGUF's vision encoder is a separate file. BF16 sorts first among its formats, and loses nothing.
        if wanted[0].path != CONFIG && !names_a_drafter(&wanted[0].path) {
            let vision_encoders = listed.iter().filter(|file| is_vision_encoder(&file.path));
            wanted.extend(vision_encoders.min_by_key(|file| file.path.to_lowercase()));
        }
        // Link every cached blob into this commit's folder, so that other quants that it has not changed stay usable.
        for file in listed.iter().filter(|file| file.size > 0 && cache.has_blob(file)) {
            cache.add(&commit, file, self.observer, |_| {
                Err(Error::RemovedMeanwhile { file: file.path.clone() })
            })?;
        }
        if mode == Mode::Pull {
            self.discard_damaged(&cache, &commit, &wanted);
        }
        wanted.retain(|file| !cache.has(&commit, file));
        // Small files come first, so that a commit's folder that has all the weights has everything else too.
        wanted.sort_by_key(|file| file.size);

        let bytes = wanted.iter().map(|file| cache.missing_bytes(file)).fold(0, u64::saturating_add);
        cache.require_space(bytes)?;
        if mode == Mode::OnDemand
            && bytes > CONFIRM_ABOVE_BYTES
            && !self.observer.confirm_download(&repo.id, bytes)
        {
            return Err(Error::NotConfirmed { repo: repo.id.clone(), bytes });
        }
        if bytes > 0 {
            self.observer.notify(Event::DownloadStarts { repo: &repo.id, bytes, folder: cache.folder() });
        }
        let total = wanted.iter().map(|file| file.size).fold(0, u64::saturating_add);
        let mut done = 0;
        for file in &wanted {
            cache.add(&commit, file, self.observer, |partial| {
                let progress = |received| self.progress(Task::Downloading, done + received, total);
                client.download(&commit, file, partial, &progress)?;
                self.progress(Task::VerifyingDownload, done + file.size, total);
                transfer::verify(file, partial)
            })?;
            done += file.size;
        }
        self.observer.notify(Event::TaskEnded);
        cache.set_listing(&commit, &listed)?;
        cache.set_commit(&repo.revision, &commit)?;
        Ok(path)
    }

    /// Hashes the `files` that the cache has, and removes those that do not match.
    fn discard_damaged(&self, cache: &Cache, commit: &str, files: &[&RemoteFile]) {
        let present: Vec<_> = files.iter().filter(|file| cache.has(commit, file)).collect();
        for (index, file) in present.iter().enumerate() {
            self.progress(Task::VerifyingCache, index as u64, present.len() as u64);
            let intact = File::open(cache.snapshot(commit).join(&file.path))
                .and_then(|mut contents| transfer::is_intact(file, &mut contents));
            if matches!(intact, Ok(false)) {
                self.observer.notify(Event::CachedFileDamaged { file: &file.path });
                cache.discard(commit, file);
            }
        }
        self.observer.notify(Event::TaskEnded);
    }

    fn progress(&self, task: Task, done: u64, total: u64) {
        self.observer.notify(Event::Progress { task, done, total });
    }
}

/// The model in a commit's folder, if it opens and has a tokenizer. Other tools fetch only the files that they need, so
/// the folder's existence proves nothing.
fn open_snapshot(cache: &Cache, repo: &Repo, commit: &str) -> Option<CachedModel> {
    let snapshot = cache.snapshot(commit);
    let listing = cache.listing(commit);
    let is_full_listing = listing.is_some();
    let mut files = listing.unwrap_or_else(|| cache::files_under(&snapshot));
    files.sort_unstable();
    let paths = repo.select(&files.iter().map(String::as_str).collect::<Vec<_>>(), is_full_listing).ok()?;
    // A copy that was downloaded only for generation still opens without a network.
    let mut required = paths.iter().filter(|path| !EMBEDDING_SIDECARS.contains(path));
    if !required.all(|path| snapshot.join(path).exists()) {
        return None;
    }
    let path = model_path(snapshot, paths[0]);
    let checkpoint = Checkpoint::open(&path).ok()?;
    let has_tokenizer = checkpoint.container() == Container::Gguf
        || checkpoint.sidecar("tokenizer.json").is_some()
        || ["tekken.json", "tokenizer.model"].iter().any(|name| checkpoint.native_tokenizer(name).is_some());
    has_tokenizer.then_some(CachedModel { path, checkpoint })
}

/// The files that make up the model. The first is the one to open.
fn select<'a>(repo: &Repo, listed: &'a [RemoteFile]) -> Result<Vec<&'a RemoteFile>> {
    let mut paths: Vec<_> = listed.iter().map(|file| file.path.as_str()).collect();
    paths.sort_unstable();
    let selected = repo.select(&paths, true)?;
    Ok(selected.into_iter().filter_map(|path| listed.iter().find(|file| file.path == path)).collect())
}

/// A model's path: the commit's folder for safetensors, or the first file for a GGUF.
fn model_path(snapshot: PathBuf, first_file: &str) -> PathBuf {
    if first_file == CONFIG { snapshot } else { snapshot.join(first_file) }
}
