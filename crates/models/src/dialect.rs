//! Tensor name mapping. The code calls each tensor by its name in the official checkpoint. A dialect is a table from
//! those names to the ones that a publisher uses: GGUF, MLX or `transformers`.

use minke_formats::Checkpoint;

use crate::spec::Spec;

/// In a name, stands for the index of an expert or a diagonal block. A name without it has them all stacked in one
/// tensor.
pub(crate) const PART: &str = "{n}";
/// Suffixes for fused tensors such as `gate_up_proj`: the matrix, or each expert's, is the first or second half of the
/// rows.
const HALVES: [&str; 2] = ["[first half]", "[second half]"];
/// Prefixes that wrapper modules put before names. One file may mix them.
const ROOTS: [&str; 5] = ["", "model.", "language_model.", "language_model.model.", "model.language_model."];
/// What wrapper modules put after a layer's index. oMLX does so in a drafter.
const INNER: [&str; 2] = ["", "block."];
/// How many tensors are looked up to detect the dialect: more than one layer has.
const SAMPLE: usize = 64;

/// Pairs of an official name and the dialect's name for it. An official name may have several pairs, and is itself
/// tried last. A dialect's name that starts with `/` gets no layer prefix.
pub(crate) type Names = &'static [(&'static str, &'static str)];

pub(crate) struct Dialect {
    pub name: &'static str,
    /// The prefix before a layer's index, such as `blk.`.
    pub layers: &'static str,
    /// The dialect that this one extends.
    pub base: Option<&'static Dialect>,
    pub names: Names,
}

/// Where a file has a tensor.
pub(crate) struct Location {
    /// May contain [`PART`].
    pub name: String,
    /// 0 or 1, if the tensor is only that half of the rows of a fused one.
    pub half: Option<usize>,
}

impl Dialect {
    /// Extends this dialect with a layer prefix and more names, which are tried first.
    pub const fn with(&'static self, layers: &'static str, names: Names) -> Self {
        Self { name: self.name, layers, base: Some(self), names }
    }

    /// Detects a checkpoint's dialect: the one that finds the most tensors, and the first of those on a tie.
    pub fn choose<'a>(all: &[&'a Self], checkpoint: &Checkpoint, specs: &[Spec]) -> &'a Self {
        let misses = |dialect: &&&Self| {
            specs.iter().take(SAMPLE).filter(|spec| dialect.locate(checkpoint, spec).is_none()).count()
        };
        all.iter().min_by_key(misses).expect("a family has a dialect")
    }

    /// The name that this dialect writes a tensor under, without any wrapper prefix.
    pub fn name(&self, spec: &Spec) -> String {
        self.spellings(spec).next().expect("there is the official name").name
    }

    /// The first spelling of a tensor that the checkpoint has.
    pub fn locate(&self, checkpoint: &Checkpoint, spec: &Spec) -> Option<Location> {
        self.spellings(spec)
            .flat_map(|Location { name, half }| {
                // A backbone that was saved alone, such as `Qwen3Model`, lacks the prefix.
                let bare = name.strip_prefix("model.").map(str::to_owned);
                let names = ROOTS.map(|root| format!("{root}{name}")).into_iter().chain(bare);
                names.map(move |name| Location { name, half })
            })
            .find(|location| checkpoint.has(&location.name.replace(PART, "0")))
    }

    fn spellings(&self, spec: &Spec) -> impl Iterator<Item = Location> {
        let rows =
            std::iter::successors(Some(self), |dialect| dialect.base).flat_map(|dialect| dialect.names);
        let aliases = rows.filter(|(official, _)| *official == spec.name).map(|(_, alias)| *alias);
        let names = aliases.chain([spec.name.as_str()]);
        INNER.into_iter().flat_map(move |inner| names.clone().map(move |name| (inner, name))).map(
            |(inner, name)| {
                let half = HALVES.iter().position(|half| name.ends_with(half));
                let name = &name[..name.len() - half.map_or(0, |half| HALVES[half].len())];
                let name = match (spec.layer, name.strip_prefix('/')) {
                    (Some(layer), None) => format!("{}{layer}.{inner}{name}", self.layers),
                    (_, outside) => outside.unwrap_or(name).to_owned(),
                };
                Location { name, half }
            },
        )
    }
}
