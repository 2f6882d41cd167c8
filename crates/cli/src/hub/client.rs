//! The Hugging Face Hub's HTTP API.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::{Repo, cache, is_plain_name, is_set, variable};
use crate::terminal;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// Seconds before each further attempt at a request, unless the server names its own.
const PAUSES: [u64; 3] = [1, 2, 4];
/// The Hub counts requests over five minutes.
const MAX_PAUSE: u64 = 300;
/// Of a listing, at 1,000 files each.
const MAX_PAGES: usize = 100;

#[derive(Clone, Deserialize)]
pub struct RemoteFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    oid: String,
    lfs: Option<Lfs>,
}

#[derive(Clone, Deserialize)]
struct Lfs {
    /// The contents' SHA-256.
    oid: String,
}

impl RemoteFile {
    /// Whether it is stored outside Git.
    pub fn is_large(&self) -> bool {
        self.lfs.is_some()
    }

    /// Its blob's name in the cache.
    pub fn hash(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |lfs| &lfs.oid)
    }
}

pub struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    repo: Repo,
    /// Once the server has answered, a failure to reach it is worth another attempt.
    answered: std::cell::Cell<bool>,
}

impl Client {
    pub fn new(repo: &Repo) -> Self {
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but is linked already and builds without CMake"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("minke/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .http_status_as_error(false)
            // A renamed repository redirects on the same host; its files redirect to others.
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost);
        let file = || cache::folder_in("HF_TOKEN_PATH").or_else(|| Some(cache::home()?.join("token")));
        let token = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN"));
        let token = token.or_else(|| std::fs::read_to_string(file()?).ok());
        Self {
            agent: config.build().into(),
            endpoint: variable("HF_ENDPOINT")
                .as_deref()
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .to_owned(),
            token: token
                .filter(|_| !is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
                .map(|token| token.trim().to_owned()),
            repo: repo.clone(),
            answered: false.into(),
        }
    }

    /// The revision's commit, and its files. Any whose name could leave the cache's folder is left out.
    pub fn list(&self) -> Result<(String, Vec<RemoteFile>)> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let api = format!("{}/api/models/{}", self.endpoint, self.repo.id);
        let (Revision { sha }, _) =
            self.json(&format!("{api}/revision/{}", self.repo.revision.replace('/', "%2F")))?;
        ensure!(is_plain_name(&sha), "{} gave the invalid commit {sha:?}; check HF_ENDPOINT", self.endpoint);

        let (mut files, mut query) = (Vec::new(), "recursive=true".to_owned());
        for _ in 0..MAX_PAGES {
            let (page, next): (Vec<RemoteFile>, _) = self.json(&format!("{api}/tree/{sha}?{query}"))?;
            files.extend(
                page.into_iter()
                    .filter(|file| file.path.split('/').all(is_file_name) && is_plain_name(file.hash())),
            );
            let Some(next) = next else { return Ok((sha, files)) };
            query = next;
        }
        bail!(
            "{} lists more than {MAX_PAGES} pages of files; download the model with another tool",
            self.repo.id
        )
    }

    /// Some bytes of a file, and where they really start: a server may ignore the range, and send everything.
    pub fn range(
        &self,
        commit: &str,
        file: &RemoteFile,
        range: Range<u64>,
        timeout: Duration,
    ) -> Result<(u64, impl Read + use<>)> {
        let url = format!(
            "{}/{}/resolve/{commit}/{}",
            self.endpoint,
            self.repo.id,
            utf8_percent_encode(&file.path, ESCAPED)
        );
        let asked = (range != (0..file.size)).then(|| format!("bytes={}-{}", range.start, range.end - 1));
        let response = self.get(&url, asked.as_deref(), timeout)?;
        let stated = header(&response, "content-range")
            .and_then(|range| range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok());
        let start = if response.status() == 206 { stated.unwrap_or(range.start) } else { 0 };
        ensure!(
            start <= range.start,
            "{} sent the wrong part of {}; check HF_ENDPOINT and any proxy",
            self.endpoint,
            file.path
        );
        Ok((start, response.into_body().into_reader()))
    }

    /// An answer, and the query of its next page. Only that is taken from the link, so the token goes to no other host.
    fn json<T: DeserializeOwned>(&self, url: &str) -> Result<(T, Option<String>)> {
        let mut response = self.get(url, None, ANSWER_TIMEOUT)?;
        let next = header(&response, "link")
            .and_then(|links| links.split(',').find(|link| link.contains("rel=\"next\"")));
        let next = next.and_then(|link| Some(link.split_once('?')?.1.split_once('>')?.0.to_owned()));
        let body = response.body_mut().read_to_vec().map_err(|cause| self.unreachable(&cause))?;
        let answer = serde_json::from_slice(&body).map_err(|cause| {
            anyhow!("{} gave an unexpected answer ({cause}); check HF_ENDPOINT and any proxy", self.endpoint)
        })?;
        Ok((answer, next))
    }

    /// Tries again where the server is busy, or was there a moment ago.
    fn get(&self, url: &str, range: Option<&str>, timeout: Duration) -> Result<Response<Body>> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let mut request = self.agent.get(url).config().timeout_per_call(Some(timeout)).build();
            if let Some(token) = &self.token {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            if let Some(range) = range {
                request = request.header("Range", range);
            }
            let outcome = request.call();
            self.answered.update(|answered| answered || outcome.is_ok());
            let pause = match (outcome, pauses.next()) {
                (Ok(response), _) if response.status().is_success() => return Ok(response),
                (Ok(response), Some(pause))
                    if response.status() == 429 || response.status().is_server_error() =>
                {
                    let pause = named_pause(&response).unwrap_or(pause);
                    ensure!(
                        pause <= MAX_PAUSE,
                        "{} asks for a pause of {pause} s; run again after that",
                        self.endpoint
                    );
                    pause
                }
                (Ok(response), _) => return Err(self.refused(response.status().as_u16())),
                (Err(_), Some(pause)) if self.answered.get() => pause,
                (Err(cause), _) => return Err(self.unreachable(&cause)),
            };
            if pause > PAUSES[PAUSES.len() - 1] {
                terminal::note(format!("{} is busy; trying again in {pause} s", self.endpoint));
            }
            std::thread::sleep(Duration::from_secs(pause));
        }
    }

    fn refused(&self, status: u16) -> anyhow::Error {
        let (endpoint, Repo { id, revision, .. }) = (&self.endpoint, &self.repo);
        match status {
            // The Hub does not tell strangers whether a repository exists.
            401 | 403 if self.token.is_none() => anyhow!(
                "{id} is neither a path nor a public repository on {endpoint} ({status}); check the name, or set HF_TOKEN"
            ),
            401 | 403 => anyhow!(
                "{endpoint} refused the token for {id} ({status}); check HF_TOKEN, and accept the model's terms on its page"
            ),
            404 if revision == "main" => anyhow!(
                "{id} is neither a path nor a repository on {endpoint} (404); check the name, or set HF_TOKEN"
            ),
            404 => anyhow!("{endpoint} has no {id} at {revision} (404); check the name and the revision"),
            429 => anyhow!(
                "{endpoint} is limiting requests (429); run again later to resume, or set HF_TOKEN for a higher limit"
            ),
            _ => anyhow!("{endpoint} answered {status} for {id}; try again later"),
        }
    }

    fn unreachable(&self, cause: &ureq::Error) -> anyhow::Error {
        anyhow!(
            "cannot reach {} for {} ({cause}); check the network, or pass a local model with -m",
            self.endpoint,
            self.repo.id
        )
    }
}

/// Whether a name stays inside its folder, and on one line.
fn is_file_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && !name.contains(|c: char| c.is_control() || c == '\\' || c == ':')
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The Hub's own way is `RateLimit: "api";r=0;t=55`: what remains, and the seconds until that is renewed.
fn named_pause(response: &Response<Body>) -> Option<u64> {
    let limit = header(response, "ratelimit").filter(|_| response.status() == 429);
    let renewal = limit.and_then(|limit| limit.split(';').find_map(|part| part.trim().strip_prefix("t=")));
    renewal.or(header(response, "retry-after"))?.parse().ok()
}
