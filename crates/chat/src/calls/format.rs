//! The formats in which models write tool calls, and their markers.

use std::fmt;

use super::dsml::{MARK, Spelling};

pub(crate) const TOOL_CALL: &str = "<tool_call>";
pub(crate) const END_TOOL_CALL: &str = "</tool_call>";
pub(crate) const FUNCTION: &str = "<function=";
pub(crate) const END_FUNCTION: &str = "</function>";
pub(crate) const PARAMETER: &str = "<parameter=";
pub(crate) const END_PARAMETER: &str = "</parameter>";
pub(crate) const GRANITE_TOOL_CALL: &str = "<|tool_call|>";
pub(crate) const PYTHON_TAG: &str = "<|python_tag|>";
const TOOL_CALLS: &str = "[TOOL_CALLS]";
pub(crate) const CALL_ID: &str = "[CALL_ID]";
pub(crate) const ARGS: &str = "[ARGS]";

/// The markers that are control tokens in published vocabularies.
pub(crate) const MARKERS: [&str; 7] =
    [TOOL_CALL, END_TOOL_CALL, GRANITE_TOOL_CALL, PYTHON_TAG, TOOL_CALLS, CALL_ID, ARGS];

/// How a model writes tool calls. It selects what vLLM calls the tool call parser, and the grammar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallFormat {
    /// DeepSeek's markup.
    Dsml(Spelling),
    /// `<tool_call>{"name": "f", "arguments": {"k": 1}}</tool_call>` for each call: Hermes, Qwen2.5, Qwen3 and Granite 4.
    Hermes,
    /// `<tool_call><function=f><parameter=k>1</parameter></function></tool_call>` for each call, on separate lines.
    Qwen3Coder,
    /// `{"name": "f", "parameters": {"k": 1}}` as the whole answer, or after `<|python_tag|>`. An answer has one call.
    Llama3,
    /// `[TOOL_CALLS][{"name": "f", "arguments": {"k": 1}, "id": "a1b2c3d4e"}]`: Mistral's tokenizers before version 11.
    MistralList,
    /// `[TOOL_CALLS]f[ARGS]{"k": 1}` for each call, in version 11 with `[CALL_ID]` and an id before `[ARGS]`.
    Mistral,
    /// `<tool_call>[{"arguments": {"k": 1}, "name": "f"}]`, or the same after `<|tool_call|>`: Granite 3.
    Granite,
}

impl Default for CallFormat {
    fn default() -> Self {
        Self::Dsml(Spelling::default())
    }
}

impl CallFormat {
    /// The markers that can begin a call.
    pub(crate) fn openers(self) -> &'static [&'static str] {
        match self {
            Self::Dsml(_) => &[MARK],
            Self::Hermes => &[TOOL_CALL],
            // The model often leaves out the first marker.
            Self::Qwen3Coder => &[TOOL_CALL, FUNCTION],
            Self::Llama3 => &[PYTHON_TAG],
            Self::MistralList | Self::Mistral => &[TOOL_CALLS],
            Self::Granite => &[TOOL_CALL, GRANITE_TOOL_CALL],
        }
    }

    /// The markers that occur only within a call.
    pub(crate) fn inner_markers(self) -> &'static [&'static str] {
        match self {
            Self::Hermes => &[END_TOOL_CALL],
            Self::Qwen3Coder => &[END_TOOL_CALL, END_FUNCTION, PARAMETER, END_PARAMETER],
            Self::Mistral => &[CALL_ID, ARGS],
            Self::Dsml(_) | Self::Llama3 | Self::MistralList | Self::Granite => &[],
        }
    }

    /// Whether calls have ids in the prompt, which must be nine letters and digits.
    pub(crate) fn has_short_ids(self) -> bool {
        matches!(self, Self::MistralList | Self::Mistral)
    }

    /// How a call starts, if the model writes that as ordinary text and not as a control token.
    pub(crate) fn plain_start(self) -> Option<&'static str> {
        match self {
            Self::Llama3 => Some("{\"name\""),
            Self::Granite => Some(TOOL_CALL),
            _ => None,
        }
    }
}

impl fmt::Display for CallFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dsml(_) => "DSML",
            Self::Hermes => "Hermes",
            Self::Qwen3Coder => "Qwen3-Coder",
            Self::Llama3 => "Llama 3",
            Self::MistralList | Self::Mistral => "Mistral",
            Self::Granite => "Granite",
        })
    }
}
