//! Where a checkpoint keeps its chat templates, and the special tokens that they use.

use minke_formats::Checkpoint;
use minke_tokenizer::Tokenizer;

use crate::Result;

const GGUF_DEFAULT: &str = "tokenizer.chat_template";
const GGUF_TOOL_USE: &str = "tokenizer.chat_template.tool_use";

/// Each special token's variable in a template, and the GGUF key of its id.
const SPECIAL_TOKENS: [(&str, &str); 5] = [
    ("bos_token", "tokenizer.ggml.bos_token_id"),
    ("eos_token", "tokenizer.ggml.eos_token_id"),
    ("unk_token", "tokenizer.ggml.unknown_token_id"),
    ("pad_token", "tokenizer.ggml.padding_token_id"),
    ("sep_token", "tokenizer.ggml.seperator_token_id"),
];

/// The sources of a checkpoint's chat templates.
#[derive(Clone, Debug, Default)]
pub struct TemplateSources {
    /// The template named `default`, or the only one.
    pub default: Option<String>,
    /// The template named `tool_use`, which renders conversations with tools.
    pub tool_use: Option<String>,
}

impl TemplateSources {
    /// Reads them from files of their own, or else from `tokenizer_config.json` or a GGUF's keys.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let settings = checkpoint.sidecar_keys("tokenizer_config.json")?;
        // Either one template, or a list of named ones.
        let listed = |name: &str| {
            let value = settings.raw("chat_template")?;
            match value.as_array() {
                Some(named) => named.iter().find(|item| item["name"] == name)?["template"].as_str(),
                None => value.as_str().filter(|_| name == "default"),
            }
        };
        let keys = checkpoint.config();
        let default_file = checkpoint.sidecar("chat_template.jinja");
        let tool_use_file = checkpoint.sidecar("additional_chat_templates/tool_use.jinja");
        let default = default_file.or(listed("default")).or(keys.optional(GGUF_DEFAULT)?);
        // As in `transformers`, a file replaces all the templates of the config.
        let tool_use =
            listed("tool_use").or(keys.optional(GGUF_TOOL_USE)?).filter(|_| default_file.is_none());
        Ok(Self {
            default: default.map(str::to_owned),
            tool_use: tool_use_file.or(tool_use).map(str::to_owned),
        })
    }

    /// Each source, after the key under which a GGUF keeps it.
    pub fn gguf_keys(self) -> impl Iterator<Item = (&'static str, String)> {
        let keyed = [(GGUF_DEFAULT, self.default), (GGUF_TOOL_USE, self.tool_use)];
        keyed.into_iter().filter_map(|(key, source)| Some((key, source?)))
    }
}

/// Each special token's variable and spelling. The spelling is empty if the checkpoint has no such token.
pub(super) fn special_tokens(
    checkpoint: &Checkpoint,
    tokenizer: &Tokenizer,
) -> Result<Vec<(&'static str, String)>> {
    let settings = checkpoint.sidecar_keys("tokenizer_config.json")?;
    let with_spelling = |(name, key)| {
        let spelled = settings.raw(name).and_then(|token| token.get("content").unwrap_or(token).as_str());
        // Converters write -1 for a token that a model lacks.
        let id = checkpoint.config().optional::<u32>(key).ok().flatten();
        (name, spelled.map_or_else(|| tokenizer.text(id.as_slice()), str::to_owned))
    };
    Ok(SPECIAL_TOKENS.map(with_spelling).into())
}
