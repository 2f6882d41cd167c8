//! Models by name, through the cache that all Hugging Face tools share.

mod cache;
mod client;

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use indicatif::DecimalBytes;
use minke_formats::{Checkpoint, Container, SIDECARS};

use self::cache::Cache;
use self::client::{Client, RemoteFile};
use super::terminal;

/// A larger download starts only once the user agrees.
const ASK_ABOVE_BYTES: u64 = 5_000_000_000;

/// `ORG/REPO[:QUANT]`.
pub struct Repo {
    id: String,
    quant: Option<String>,
}

impl Repo {
    /// `None` for what exists on disk, and for what is more likely a mistyped path.
    pub fn named_by(path: &Path) -> Option<Self> {
        let text = path.to_str().filter(|_| !path.exists())?;
        let (id, quant) =
            text.split_once(':').map_or((text, None), |(id, quant)| (id, Some(quant.to_lowercase())));
        let (org, name) = id.split_once('/')?;
        let is_file = [".gguf", ".safetensors", ".json"].iter().any(|extension| name.ends_with(extension));
        (is_plain_name(org) && is_plain_name(name) && !is_file).then(|| Self { id: id.to_owned(), quant })
    }

    /// Which of a repository's files make the model. The first is the one to open.
    fn select<'a>(&self, paths: &[&'a str]) -> Result<Vec<&'a str>> {
        let top_weights = |path: &str| path.ends_with(".safetensors") && !path.contains('/');
        if self.quant.is_none()
            && paths.contains(&"config.json")
            && paths.iter().any(|path| top_weights(path))
        {
            // Some repositories hold the same weights a second time, under other names.
            let standard = paths.iter().any(|path| top_weights(path) && path.starts_with("model"));
            let weights = |path: &str| top_weights(path) && (path.starts_with("model") || !standard);
            let wanted = |path: &&str| {
                weights(path) || SIDECARS.contains(path) || *path == "model.safetensors.index.json"
            };
            return Ok(std::iter::once("config.json").chain(paths.iter().copied().filter(wanted)).collect());
        }

        let ggufs =
            || paths.iter().copied().filter(|path| path.ends_with(".gguf") && !path.contains("mmproj"));
        let mut models: Vec<_> = ggufs().map(model_of).collect();
        models.sort_unstable();
        models.dedup();
        let quant = self.quant.as_deref().unwrap_or_default();
        let matching = |matches: fn(&str, &str) -> bool| {
            models.iter().copied().filter(|model| matches(&model.to_lowercase(), quant)).collect::<Vec<_>>()
        };
        match (
            &matching(|model, quant| model.ends_with(quant))[..],
            &matching(|model, quant| model.contains(quant))[..],
        ) {
            ([model], _) | ([], [model]) => Ok(ggufs().filter(|path| model_of(path) == *model).collect()),
            _ if models.is_empty() => {
                bail!("{} has no such safetensors or GGUF model; check the name", self.id)
            }
            _ => bail!("name one of the models in {0} as {0}:QUANT; it has {1}", self.id, models.join(", ")),
        }
    }
}

/// A GGUF's path without its extension and its part's number.
fn model_of(path: &str) -> &str {
    let stem = path.trim_end_matches(".gguf");
    stem.rsplit_once("-of-").and_then(|(rest, _)| rest.rsplit_once('-')).map_or(stem, |(model, _)| model)
}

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

/// Opens a model from the cache, downloading what that lacks. A complete copy needs no network.
pub fn open(repo: &Repo, offline: bool) -> Result<Checkpoint> {
    let cache = Cache::of(&repo.id)?;
    if let Some(checkpoint) = cached(repo, &cache) {
        return Ok(checkpoint);
    }
    let told_offline = variable("HF_HUB_OFFLINE")
        .is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on"));
    ensure!(
        !offline && !told_offline,
        "{} is neither a path nor complete in {}; download it without --offline and HF_HUB_OFFLINE, or pass a local model with -m",
        repo.id,
        cache.folder().display()
    );

    let client = Client::new(&repo.id);
    let (commit, listed) = client.list()?;
    let paths = repo.select(&listed.iter().map(|file| file.path.as_str()).collect::<Vec<_>>())?;
    let snapshot = cache.snapshot(&commit);
    let missing: Vec<&RemoteFile> =
        listed.iter().filter(|file| paths.contains(&&*file.path) && !cache.has(&commit, file)).collect();
    let bytes = missing.iter().map(|file| file.size).sum();
    confirm(repo, bytes)?;
    terminal::note(format!(
        "downloading {} ({}) into {}",
        repo.id,
        DecimalBytes(bytes),
        cache.folder().display()
    ));
    let bar = terminal::bytes_bar("downloading", bytes);
    let mut done = 0;
    for file in missing {
        cache.add(&commit, file, |partial| {
            client.download(&commit, file, partial, &|has| bar.set_position(done + has))
        })?;
        done += file.size;
    }
    cache.set_main(&commit)?;
    Ok(Checkpoint::open(&snapshot.join(paths[0]))?)
}

/// Other tools fetch only the files that they need, so a snapshot counts once it opens and can tokenize.
fn cached(repo: &Repo, cache: &Cache) -> Option<Checkpoint> {
    let snapshot = cache.snapshot(&cache.main()?);
    let files = cache::files_under(&snapshot);
    let paths = repo.select(&files.iter().map(String::as_str).collect::<Vec<_>>()).ok()?;
    let checkpoint = Checkpoint::open(&snapshot.join(paths[0])).ok()?;
    (checkpoint.container() == Container::Gguf || checkpoint.sidecar("tokenizer.json").is_some())
        .then_some(checkpoint)
}

fn confirm(repo: &Repo, bytes: u64) -> Result<()> {
    if bytes <= ASK_ABOVE_BYTES {
        return Ok(());
    }
    let mut reply = String::new();
    if io::stdin().is_terminal() {
        terminal::note(format!("{} needs a download of {}. Go ahead? [y/N]", repo.id, DecimalBytes(bytes)));
        io::stdin().read_line(&mut reply)?;
    }
    let agreed = matches!(&*reply.trim().to_lowercase(), "y" | "yes");
    ensure!(
        agreed,
        "{} needs a download of {}; agree to it at a terminal, or pass a local model with -m",
        repo.id,
        DecimalBytes(bytes)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_not_repositories() {
        for path in ["./a/b", "/a/b", "a/b/c", "a", "../b", "models/x.gguf", "a/..", "crates/cli"] {
            assert!(Repo::named_by(Path::new(path)).is_none(), "{path}");
        }
    }

    #[test]
    fn a_quant_selects_all_its_parts() {
        let files =
            ["Q2/m-Q2_K-00001-of-00002.gguf", "Q2/m-Q2_K-00002-of-00002.gguf", "m-Q2_K_XL.gguf", "README.md"];
        let select = |name: &str| {
            Repo::named_by(Path::new(name)).unwrap().select(&files).map_err(|error| error.to_string())
        };
        assert_eq!(select("org/m:q2_k").unwrap(), files[..2]);
        assert_eq!(select("org/m:Q2_K_XL").unwrap(), [files[2]]);
        assert_eq!(
            select("org/m").unwrap_err(),
            "name one of the models in org/m as org/m:QUANT; it has Q2/m-Q2_K, m-Q2_K_XL"
        );
    }
}
