//! Kernel variants: the `#variant` lines that declare them, and the pins that select them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::{Define, Defines};

/// The kind of device on which a variant is a default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A real GPU.
    Hardware,
    /// A driver that runs on the CPU, where barriers are expensive and coalescing gains nothing.
    Software,
    /// No device: the variant runs only if it is pinned, wins a tuning, or stands in for variants that fail.
    Request,
}

/// An optional feature of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Subgroup operations.
    Subgroups,
    /// The type `f16`.
    F16,
    /// Cooperative matrices of 8 by 8, F16 into F32: Apple's, which take F32 too.
    Matrices,
    /// Cooperative matrices of 16 by 16, F16 into F32: NVIDIA's and AMD's.
    Matrices16,
}

impl Need {
    /// All optional features.
    pub const ALL: [Self; 4] = [Self::Subgroups, Self::F16, Self::Matrices, Self::Matrices16];

    /// Whether it is cooperative matrices of some size.
    pub fn is_matrices(&self) -> bool {
        matches!(self, Self::Matrices | Self::Matrices16)
    }
}

/// One way to build a kernel, from a line such as `#variant subgroup on=hardware needs=subgroups THREADS=32|64`.
#[derive(Clone, Debug, Default)]
pub struct Variant {
    /// The variant's name. `baseline` is the one that stays within WebGPU's default limits.
    pub name: String,
    /// The file that declares it, and that is expanded.
    pub file: String,
    /// The kernel that it is a variant of, if it is declared outside that kernel's file.
    pub of: Option<String>,
    /// The kind of device on which it is a default; any kind if `None`. It is correct on all of them.
    pub on: Option<Target>,
    /// The optional features that a device must have to run it.
    pub needs: Vec<Need>,
    /// The defines that it sets.
    pub defines: Defines,
    /// Other values of its defines that a tuning may try.
    pub alternatives: Vec<(String, u32)>,
}

/// Selects a variant by its name, and may override its defines: `subgroup,THREADS=64`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pin {
    /// The variant's name.
    pub variant: String,
    /// The overriding values, by the names of their defines.
    pub values: BTreeMap<String, u32>,
}

impl Variant {
    pub(crate) fn parse(text: &str, file: &str) -> Result<Self, String> {
        let mut words = text.split("//").next().unwrap_or_default().split_whitespace();
        let mut variant = Self {
            name: words.next().unwrap_or_default().to_owned(),
            file: file.to_owned(),
            ..Self::default()
        };
        if variant.name.is_empty() || variant.name.contains(['=', ',']) {
            return Err("a variant's name comes first".to_owned());
        }
        for word in words {
            let wrong = || {
                format!(
                    "`{word}` is not of=KERNEL, on=hardware|software|request, needs=subgroups|f16|matrices|matrices16 or NAME=NUMBER"
                )
            };
            match word.split_once('=').ok_or_else(wrong)? {
                ("of", kernel) => variant.of = Some(kernel.to_owned()),
                ("on", "hardware") => variant.on = Some(Target::Hardware),
                ("on", "software") => variant.on = Some(Target::Software),
                ("on", "request") => variant.on = Some(Target::Request),
                ("needs", "subgroups") => variant.needs.push(Need::Subgroups),
                ("needs", "f16") => variant.needs.push(Need::F16),
                ("needs", "matrices") => variant.needs.extend([Need::Subgroups, Need::F16, Need::Matrices]),
                ("needs", "matrices16") => {
                    variant.needs.extend([Need::Subgroups, Need::F16, Need::Matrices16])
                }
                (name, numbers) => {
                    for (place, number) in numbers.split('|').enumerate().filter(|&found| found != (0, "_")) {
                        let number = number.parse().map_err(|_| wrong())?;
                        if place == 0 {
                            variant.defines.insert(name.to_owned(), Define::Number(number));
                        } else {
                            variant.alternatives.push((name.to_owned(), number));
                        }
                    }
                }
            }
        }
        Ok(variant)
    }

    /// The pin that selects this variant as it is declared.
    pub fn pin(&self) -> Pin {
        Pin { variant: self.name.clone(), values: BTreeMap::new() }
    }

    /// The pins that a tuning tries: the variant as it is declared, and then with each alternative value.
    pub fn pins(&self) -> impl Iterator<Item = Pin> {
        let others =
            self.alternatives.iter().map(|value| Pin { values: [value.clone()].into(), ..self.pin() });
        std::iter::once(self.pin()).chain(others)
    }

    /// Overrides its defines with a pin's values.
    pub fn with(mut self, pin: &Pin) -> Self {
        self.defines.extend(pin.values.iter().map(|(name, &value)| (name.clone(), Define::Number(value))));
        self
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.variant)?;
        for (name, value) in &self.values {
            write!(f, ",{name}={value}")?;
        }
        Ok(())
    }
}

impl FromStr for Pin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.split(',');
        let variant = parts.next().unwrap_or_default().to_owned();
        let value = |part: &str| {
            part.split_once('=').and_then(|(name, value)| Some((name.to_owned(), value.parse().ok()?)))
        };
        Ok(Self {
            variant,
            values: parts
                .map(value)
                .collect::<Option<_>>()
                .ok_or("write values as in subgroup,THREADS=64")?,
        })
    }
}
