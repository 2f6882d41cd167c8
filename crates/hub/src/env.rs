//! The environment variables of Hugging Face's Python client, with the meanings that they have there.

use std::path::PathBuf;

/// A variable's value. An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_true(name: &str) -> bool {
    variable(name).is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on"))
}

/// The path in a variable. A leading `~` stands for the home folder.
fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    Some(path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest))).unwrap_or(path))
}

/// Where Hugging Face tools keep their token and, by default, their cache.
fn hf_home() -> Option<PathBuf> {
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

/// The Hugging Face cache, which has a folder for each repository.
pub fn cache_root() -> Option<PathBuf> {
    path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| Some(hf_home()?.join("hub")))
}

pub fn is_offline() -> bool {
    is_true("HF_HUB_OFFLINE")
}

/// The Hub's URL, without a final slash.
pub fn endpoint() -> String {
    variable("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned()
}

/// The user's access token, from a variable or else from the file that logging in writes.
pub fn token() -> Option<String> {
    if is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let file = || path("HF_TOKEN_PATH").or_else(|| Some(hf_home()?.join("token")));
    let token = variable("HF_TOKEN")
        .or_else(|| variable("HUGGING_FACE_HUB_TOKEN"))
        .or_else(|| std::fs::read_to_string(file()?).ok())?;
    Some(token.trim().to_owned())
}
