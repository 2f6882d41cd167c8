//! The Hugging Face Hub's HTTP API.

use std::cell::Cell;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::repo::is_plain_name;
use crate::{Error, Event, Observer, Repo, Result, env};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// Seconds before each retry of a request, unless the server names a pause.
const PAUSES: [u64; 3] = [1, 2, 4];
/// The longest pause that is waited out, in seconds. The Hub's rate limits count requests over five minutes.
const MAX_PAUSE: u64 = 300;
/// The most pages of a repository's listing that are read. A page has 1,000 files.
const MAX_PAGES: usize = 100;

/// An entry of a repository's listing.
#[derive(Clone, Deserialize)]
pub struct RemoteFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    /// Git's SHA-1 of the file.
    oid: String,
    lfs: Option<Lfs>,
}

#[derive(Clone, Deserialize)]
struct Lfs {
    /// The contents' SHA-256.
    oid: String,
}

impl RemoteFile {
    /// Whether the file is stored in Git LFS, as weights are.
    pub fn is_lfs(&self) -> bool {
        self.lfs.is_some()
    }

    /// The file's hash, which is also its blob's name in the cache.
    pub fn hash(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |lfs| &lfs.oid)
    }
}

pub struct Client<'a> {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    repo: &'a Repo,
    observer: &'a dyn Observer,
    /// Once the server has answered, a failure to reach it is worth another attempt.
    answered: Cell<bool>,
}

impl<'a> Client<'a> {
    pub fn new(repo: &'a Repo, observer: &'a dyn Observer) -> Self {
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
        Self {
            agent: config.build().into(),
            endpoint: env::endpoint(),
            token: env::token(),
            repo,
            observer,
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
        if !is_plain_name(&sha) {
            return Err(Error::InvalidCommit { endpoint: self.endpoint.clone(), commit: sha });
        }

        let mut files = Vec::new();
        let mut query = "recursive=true".to_owned();
        for _ in 0..MAX_PAGES {
            let (page, next): (Vec<RemoteFile>, _) = self.json(&format!("{api}/tree/{sha}?{query}"))?;
            files.extend(
                page.into_iter()
                    .filter(|file| file.path.split('/').all(is_file_name) && is_plain_name(file.hash())),
            );
            let Some(next) = next else { return Ok((sha, files)) };
            query = next;
        }
        Err(Error::TooManyFiles { repo: self.repo.id.clone(), max_pages: MAX_PAGES })
    }

    /// Requests a range of a file. Returns the offset at which the body really starts, and the body: a server may ignore
    /// the range, and send everything.
    pub fn range(
        &self,
        commit: &str,
        file: &RemoteFile,
        range: Range<u64>,
        timeout: Duration,
    ) -> Result<(u64, impl Read + use<'a>)> {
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
        if start > range.start {
            return Err(Error::WrongRange { endpoint: self.endpoint.clone(), file: file.path.clone() });
        }
        Ok((start, response.into_body().into_reader()))
    }

    /// Gets a JSON answer, and the query string of its next page. Only the query is taken from the `Link` header, so the
    /// token goes to no other host.
    fn json<T: DeserializeOwned>(&self, url: &str) -> Result<(T, Option<String>)> {
        let mut response = self.get(url, None, ANSWER_TIMEOUT)?;
        let next = header(&response, "link")
            .and_then(|links| links.split(',').find(|link| link.contains("rel=\"next\"")));
        let next = next.and_then(|link| Some(link.split_once('?')?.1.split_once('>')?.0.to_owned()));
        let body = response.body_mut().read_to_vec().map_err(|cause| self.unreachable(&cause))?;
        let answer = serde_json::from_slice(&body).map_err(|cause| Error::UnexpectedAnswer {
            endpoint: self.endpoint.clone(),
            cause: cause.to_string(),
        })?;
        Ok((answer, next))
    }

    /// Sends a GET request. It retries if the server is busy, or cannot be reached although it has answered before.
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
                    let pause = requested_pause(&response).unwrap_or(pause);
                    if pause > MAX_PAUSE {
                        return Err(Error::PauseTooLong { endpoint: self.endpoint.clone(), seconds: pause });
                    }
                    pause
                }
                (Ok(response), _) => return Err(self.refused(response.status().as_u16())),
                (Err(_), Some(pause)) if self.answered.get() => pause,
                (Err(cause), _) => return Err(self.unreachable(&cause)),
            };
            if pause > PAUSES[PAUSES.len() - 1] {
                self.observer.notify(Event::ServerBusy { endpoint: &self.endpoint, seconds: pause });
            }
            std::thread::sleep(Duration::from_secs(pause));
        }
    }

    fn refused(&self, status: u16) -> Error {
        let endpoint = self.endpoint.clone();
        let repo = self.repo.id.clone();
        match status {
            401 | 403 if self.token.is_none() => Error::NotPublic { endpoint, repo, status },
            401 | 403 => Error::TokenRefused { endpoint, repo, status },
            404 if self.repo.revision == "main" => Error::NoRepository { endpoint, repo },
            404 => Error::NoRevision { endpoint, repo, revision: self.repo.revision.clone() },
            429 => Error::RateLimited { endpoint },
            _ => Error::Status { endpoint, repo, status },
        }
    }

    fn unreachable(&self, cause: &ureq::Error) -> Error {
        Error::Unreachable {
            endpoint: self.endpoint.clone(),
            repo: self.repo.id.clone(),
            cause: cause.to_string(),
        }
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

/// The seconds that a server asks to wait: `Retry-After`, or the Hub's `RateLimit: "api";r=0;t=55`, where `r` is the requests
/// that remain and `t` the seconds until the limit is renewed.
fn requested_pause(response: &Response<Body>) -> Option<u64> {
    let limit = header(response, "ratelimit").filter(|_| response.status() == 429);
    let renewal = limit.and_then(|limit| limit.split(';').find_map(|part| part.trim().strip_prefix("t=")));
    renewal.or(header(response, "retry-after"))?.parse().ok()
}
