use std::io;
use std::path::PathBuf;

/// Why a model could not be fetched. A message gives the way out too, unless that depends on the front end's options.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{repo} has no such safetensors or GGUF model; check the name")]
    NoModel { repo: String },
    #[error("name one of the models in {repo} as {repo}:QUANT; it has {}", .models.join(", "))]
    AmbiguousModel { repo: String, models: Vec<String> },
    /// Downloads are turned off, and the cache has no complete copy.
    #[error("{repo} is neither a path nor complete in {}", .folder.display())]
    NotCached { repo: String, folder: PathBuf },
    /// The observer did not confirm a large download.
    #[error("{repo} needs a download of {bytes} bytes")]
    NotConfirmed { repo: String, bytes: u64 },

    #[error("cannot reach {endpoint} for {repo} ({cause})")]
    Unreachable { endpoint: String, repo: String, cause: String },
    /// Without a token, the Hub does not tell a private repository from a missing one.
    #[error(
        "{repo} is neither a path nor a public repository on {endpoint} ({status}); check the name, or set HF_TOKEN"
    )]
    NotPublic { endpoint: String, repo: String, status: u16 },
    #[error(
        "{endpoint} refused the token for {repo} ({status}); check HF_TOKEN, and accept the model's terms on its page"
    )]
    TokenRefused { endpoint: String, repo: String, status: u16 },
    #[error("{repo} is neither a path nor a repository on {endpoint} (404); check the name, or set HF_TOKEN")]
    NoRepository { endpoint: String, repo: String },
    #[error("{endpoint} has no {repo} at {revision} (404); check the name and the revision")]
    NoRevision { endpoint: String, repo: String, revision: String },
    #[error(
        "{endpoint} is limiting requests (429); run again later to resume, or set HF_TOKEN for a higher limit"
    )]
    RateLimited { endpoint: String },
    #[error("{endpoint} asks for a pause of {seconds} s; run again after that")]
    PauseTooLong { endpoint: String, seconds: u64 },
    #[error("{endpoint} answered {status} for {repo}; try again later")]
    Status { endpoint: String, repo: String, status: u16 },
    #[error("{endpoint} gave an unexpected answer ({cause}); check HF_ENDPOINT and any proxy")]
    UnexpectedAnswer { endpoint: String, cause: String },
    #[error("{endpoint} gave the invalid commit {commit:?}; check HF_ENDPOINT")]
    InvalidCommit { endpoint: String, commit: String },
    #[error("{repo} lists more than {max_pages} pages of files; download the model with another tool")]
    TooManyFiles { repo: String, max_pages: usize },
    #[error("{endpoint} sent the wrong part of {file}; check HF_ENDPOINT and any proxy")]
    WrongRange { endpoint: String, file: String },
    #[error("the download of {file} keeps breaking off; check the network and run again to resume")]
    KeepsBreaking { file: String },
    #[error("{file} arrived damaged; run again to download it anew")]
    Damaged { file: String },

    #[error("there is no home folder for models; set HF_HOME")]
    NoHome,
    #[error("{} needs {needed} bytes of disk, but only {free} are free", .folder.display())]
    NoSpace { folder: PathBuf, needed: u64, free: u64 },
    #[error("cannot write to {}: {cause}; make room there, or set HF_HOME to another folder", .folder.display())]
    Unwritable { folder: PathBuf, cause: io::Error },
    #[error("{file} was removed from the cache meanwhile; run again")]
    RemovedMeanwhile { file: String },
    /// A remote file's header is padded with zeros to the file's size, which takes that much address space.
    #[error("cannot reserve addresses for {file}: {cause}; {}", ADDRESS_SPACE_ADVICE)]
    NoAddressSpace { file: String, cause: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The files are there, but are no valid checkpoint.
    #[error(transparent)]
    Checkpoint(#[from] minke_formats::Error),
}

const ADDRESS_SPACE_ADVICE: &str =
    if cfg!(windows) { "set TMP to a folder on NTFS" } else { "lift the limit on virtual memory" };

/// A result whose error is this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;
