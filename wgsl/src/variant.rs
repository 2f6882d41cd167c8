use crate::{Define, Defines};

/// A kind of adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A real GPU.
    Hardware,
    /// A driver that runs on the CPU, where barriers are dear and coalescing buys nothing.
    Software,
}

/// One way to build a kernel, from a line such as `#variant subgroup on=hardware needs=subgroups WIDE=1`.
#[derive(Clone, Debug, Default)]
pub struct Variant {
    /// `baseline` is the one that stays within WebGPU's default limits.
    pub name: String,
    /// Where it is a default; anywhere if absent. It is correct everywhere.
    pub on: Option<Target>,
    /// Whether it uses subgroup operations.
    pub needs_subgroups: bool,
    /// What it sets.
    pub defines: Defines,
}

impl Variant {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut words = text.split_whitespace();
        let mut variant = Self { name: words.next().unwrap_or_default().to_owned(), ..Self::default() };
        for word in words {
            match word.split_once('=') {
                Some(("on", "hardware")) => variant.on = Some(Target::Hardware),
                Some(("on", "software")) => variant.on = Some(Target::Software),
                Some(("needs", "subgroups")) => variant.needs_subgroups = true,
                Some((name, number)) if let Ok(number) = number.parse() => {
                    variant.defines.insert(name.to_owned(), Define::Number(number));
                }
                _ => {
                    return Err(format!(
                        "`{word}` is not on=hardware, on=software, needs=subgroups or NAME=NUMBER"
                    ));
                }
            }
        }
        Ok(variant)
    }
}
