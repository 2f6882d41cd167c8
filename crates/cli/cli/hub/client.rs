//! The Hugging Face Hub's HTTP API.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::{cache, is_plain_name, variable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A transfer is resumed after this long, which is also how a stalled one gets noticed.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);
/// Attempts in a row that may bring no new byte.
const ATTEMPTS: usize = 3;

#[derive(Deserialize)]
pub struct RemoteFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    oid: String,
    lfs: Option<Lfs>,
}

#[derive(Deserialize)]
struct Lfs {
    /// The contents' SHA-256.
    oid: String,
}

impl RemoteFile {
    /// Its blob's name in the cache.
    pub fn hash(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |lfs| &lfs.oid)
    }
}

pub struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    repo: String,
}

impl Client {
    pub fn new(repo: &str) -> Self {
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
            .timeout_per_call(Some(TRANSFER_TIMEOUT))
            // A renamed repository redirects on the same host; its files redirect to others.
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost);
        let saved_token = || std::fs::read_to_string(cache::home()?.join("token")).ok();
        Self {
            agent: config.build().into(),
            endpoint: variable("HF_ENDPOINT")
                .as_deref()
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .to_owned(),
            token: variable("HF_TOKEN").or_else(saved_token).map(|token| token.trim().to_owned()),
            repo: repo.to_owned(),
        }
    }

    /// The commit at the head of `main`, and its files. Any whose name could leave the cache's folder is left out.
    pub fn list(&self) -> Result<(String, Vec<RemoteFile>)> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let Revision { sha } = self.json("revision/main")?;
        ensure!(is_plain_name(&sha), "{} gave the invalid commit {sha:?}; check HF_ENDPOINT", self.endpoint);
        let mut files: Vec<RemoteFile> = self.json(&format!("tree/{sha}?recursive=true"))?;
        files.retain(|file| file.path.split('/').all(is_plain_name) && is_plain_name(file.hash()));
        Ok((sha, files))
    }

    /// Completes `partial`, and checks it. `progress` hears how many bytes it has.
    pub fn download(
        &self,
        commit: &str,
        file: &RemoteFile,
        partial: &mut File,
        progress: &dyn Fn(u64),
    ) -> Result<()> {
        let url = format!("{}/{}/resolve/{commit}/{}", self.endpoint, self.repo, file.path);
        let (mut has, mut fruitless) = (partial.metadata()?.len(), 0);
        let mut most = has;
        while has < file.size {
            let response = self.get(&url, has)?;
            // A server may ignore the range, and send everything.
            has = partial.seek(SeekFrom::Start(if response.status() == 206 { has } else { 0 }))?;
            let (mut body, mut buffer) =
                (response.into_body().into_reader().take(file.size - has), vec![0; 1 << 20]);
            while let Ok(read @ 1..) = body.read(&mut buffer) {
                partial.write_all(&buffer[..read])?;
                has += read as u64;
                progress(has);
            }
            (fruitless, most) = if has > most { (0, has) } else { (fruitless + 1, most) };
            ensure!(
                fruitless < ATTEMPTS,
                "the download of {} keeps breaking off; check the network and run again to resume",
                file.path
            );
        }
        if has != file.size || (file.lfs.is_some() && sha256(partial)? != file.hash()) {
            partial.set_len(0)?;
            bail!("{} arrived damaged; run again to download it anew", file.path);
        }
        Ok(partial.sync_all()?)
    }

    fn json<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let mut response = self.get(&format!("{}/api/models/{}/{path}", self.endpoint, self.repo), 0)?;
        let body = response.body_mut().read_to_vec().map_err(|cause| self.explain(cause))?;
        serde_json::from_slice(&body).map_err(|cause| {
            anyhow!("{} gave an unexpected answer ({cause}); check HF_ENDPOINT and any proxy", self.endpoint)
        })
    }

    fn get(&self, url: &str, from: u64) -> Result<Response<Body>> {
        let mut request = self.agent.get(url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if from > 0 {
            request = request.header("Range", format!("bytes={from}-"));
        }
        request.call().map_err(|cause| self.explain(cause))
    }

    fn explain(&self, cause: ureq::Error) -> anyhow::Error {
        let Self { endpoint, repo, .. } = self;
        match cause {
            ureq::Error::StatusCode(401 | 403 | 404) => {
                anyhow!(
                    "{repo} is neither a path nor a public repository on {endpoint}; check the name, or set HF_TOKEN"
                )
            }
            ureq::Error::StatusCode(status) => {
                anyhow!("{endpoint} answered {status} for {repo}; try again later")
            }
            cause => anyhow!(
                "cannot reach {endpoint} to download {repo} ({cause}); check the network, or pass a local model with -m"
            ),
        }
    }
}

fn sha256(file: &mut File) -> std::io::Result<String> {
    file.rewind()?;
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 20]);
    while let read @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
