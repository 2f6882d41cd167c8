//! The reasoning effort, and the words that APIs have for it.

use std::fmt;
use std::str::FromStr;

/// How much a model that can reason does so before it answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reasoning {
    /// No reasoning.
    Off,
    /// As much as the model sees fit: V4's prompt has no added instruction, and V4.1's has an effort of 50.
    #[default]
    Low,
    /// The prompt asks for thorough reasoning: an effort of 75.
    High,
    /// The prompt asks for the most reasoning: an effort of 100.
    Max,
    /// V4.1's scale, from 1 to 100. For V4, up to 50 is low and below 100 high.
    Effort(u8),
}

impl Reasoning {
    /// The effort on V4.1's scale from 1 to 100, or `None` if reasoning is off.
    pub(crate) fn effort(self) -> Option<u8> {
        match self {
            Self::Off => None,
            Self::Low => Some(50),
            Self::High => Some(75),
            Self::Max => Some(100),
            Self::Effort(effort) => Some(effort.clamp(1, 100)),
        }
    }
}

impl FromStr for Reasoning {
    type Err = &'static str;

    /// Parses any API's word for an effort, or a number. The error lists what is accepted.
    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match (word, word.parse::<f32>().unwrap_or(-1.0)) {
            ("none", _) | (_, 0.0) => Ok(Self::Off),
            ("minimal" | "low", _) => Ok(Self::Low),
            ("medium" | "high" | "xhigh", _) => Ok(Self::High),
            ("max", _) => Ok(Self::Max),
            (_, effort @ 0.0..=100.0) => Ok(Self::Effort(effort.ceil() as u8)),
            _ => Err("none, minimal, low, medium, high, xhigh, max, or a number from 0 to 100"),
        }
    }
}

impl fmt::Display for Reasoning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("none"),
            Self::Low => f.write_str("low"),
            Self::High => f.write_str("high"),
            Self::Max => f.write_str("max"),
            Self::Effort(effort) => effort.fmt(f),
        }
    }
}
