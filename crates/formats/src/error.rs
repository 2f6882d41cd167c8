/// A result whose error is about a file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file cannot be used. Each message is one line. It ends with the way out, unless that is a setting, which the front
/// end adds in its own terms.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot read {file}: {cause}; check the path and its permissions")]
    Io { file: String, cause: std::io::Error },
    #[error("cannot read {file} any more: {what}; check that it is whole and its disk connected")]
    Lost { file: String, what: String },
    #[error("cannot read {file} any more: {what}; check what has changed it, and start minke again")]
    Changed { file: String, what: &'static str },
    #[error("{file} is {found}; pass a GGUF file, or a folder with config.json and safetensors files")]
    Foreign { file: String, found: &'static str },
    #[error("{file} is truncated: it has {has} bytes and needs at least {needs}; download it again")]
    Truncated { file: String, has: u64, needs: u64 },
    #[error("{file} is damaged: {what}; download it again")]
    Damaged { file: String, what: String },
    #[error("{file} is missing; download every file of the model into one folder")]
    MissingFile { file: String },
    #[error(
        "{file} is one part of a split model; keep the parts in one folder, named NAME-00001-of-0000N.gguf"
    )]
    LonePart { file: String },
    #[error("{folder} holds several models ({names}); pass one of the files")]
    SeveralModels { folder: String, names: String },
    #[error("tensor {tensor:?} has the unsupported type {found}; use a file made of {supported}")]
    UnknownType { tensor: String, found: String, supported: String },
    #[error(
        "tensor {tensor:?} is {format}, whose codebook only Unsloth's fork of llama.cpp has; put {file} beside the model"
    )]
    NoCodebook { tensor: String, format: crate::Format, file: String },
    #[error("tensor {tensor:?} is missing from {file}; download the model again, or use another conversion")]
    MissingTensor { file: String, tensor: String },
    #[error("tensor {tensor:?} {what}; download the model again, or use another conversion")]
    BadTensor { tensor: String, what: String },
    #[error("{file} has no {key:?}; restore the original file, or use another conversion")]
    MissingKey { file: String, key: String },
    #[error("{key:?} in {file} is {found}, but must be {expected}; restore the original file")]
    BadKey { file: String, key: String, found: String, expected: String },
    #[error("{file} has {what}, which minke does not support; {advice}")]
    Unsupported { file: String, what: String, advice: String },
    #[error("{file} has {what}, which llama.cpp cannot take from a GGUF; use the model as it is")]
    NotConvertible { file: String, what: &'static str },
    #[error("{file} has only {}", part.description())]
    OnlyPart { file: String, part: ModelPart },
    #[error("{file} is no drafter for this model, since only DeepSeek-V4 and V4.1 have any")]
    NoDrafter { file: String },
    #[error("{file} is not valid JSON: {cause}; correct it or restore the original")]
    Json { file: String, cause: serde_json::Error },
    #[error("{file} is not valid {encoding} text; save it as UTF-8")]
    Encoding { file: String, encoding: &'static str },
}

/// An optional part of a model that may come in a separate file.
#[derive(Clone, Copy, Debug)]
pub enum ModelPart {
    /// A DSpark or MTP drafter.
    Drafter,
    /// An mmproj file.
    VisionEncoder,
}

impl ModelPart {
    fn description(self) -> &'static str {
        match self {
            Self::Drafter => "a drafter for speculative decoding",
            Self::VisionEncoder => "a vision encoder",
        }
    }
}

impl Error {
    /// Says what a file is instead of a model, for the mix-ups that people really make.
    pub(crate) fn foreign(file: &str, bytes: &[u8]) -> Self {
        let found = match bytes {
            [] => "empty",
            [b'P', b'K', 3, 4, ..] => "a zip archive or a PyTorch checkpoint",
            [b'<', ..] => "a web page, not a model",
            _ if bytes.starts_with(b"version https://git-lfs") => "a Git LFS pointer (run `git lfs pull`)",
            _ => "neither GGUF nor safetensors",
        };
        Self::Foreign { file: file.to_owned(), found }
    }
}
