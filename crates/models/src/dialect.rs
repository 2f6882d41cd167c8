//! Models use their official names for tensors. A dialect is a table from those to a file's own.

use minke_formats::Checkpoint;

use crate::spec::Spec;

/// In a name, the number of an expert or a block. Without it, all of them are in one tensor.
pub(crate) const PART: &str = "{n}";
/// After a name: each expert's rows are the first or the second half of what the tensor has for it.
const HALVES: [&str; 2] = ["[first half]", "[second half]"];
/// What wrappers put before names. One file may mix them.
const ROOTS: [&str; 5] = ["", "model.", "language_model.", "language_model.model.", "model.language_model."];
/// What they put after a layer's number. oMLX does, in a drafter.
const INNER: [&str; 2] = ["", "block."];
/// Tensors that a dialect is judged by: more than a layer has.
const SAMPLE: usize = 64;

/// Official names, each with one or more of a dialect's. The official one is always tried last. One that starts with `/`
/// stands outside its layer.
pub(crate) type Names = &'static [(&'static str, &'static str)];

pub(crate) struct Dialect {
    pub name: &'static str,
    /// Comes before a layer's number.
    pub layers: &'static str,
    /// One that it adds to.
    pub base: Option<&'static Dialect>,
    pub names: Names,
}

/// Where a file has a tensor.
pub(crate) struct Location {
    /// May contain [`PART`].
    pub name: String,
    pub half: Option<usize>,
}

impl Dialect {
    /// The same with more names, which are tried first.
    pub const fn with(&'static self, layers: &'static str, names: Names) -> Self {
        Self { name: self.name, layers, base: Some(self), names }
    }

    /// The one that finds the most, and of equals the first.
    pub fn choose<'a>(all: &[&'a Self], checkpoint: &Checkpoint, specs: &[Spec]) -> &'a Self {
        let misses = |dialect: &&&Self| {
            specs.iter().take(SAMPLE).filter(|spec| dialect.locate(checkpoint, spec).is_none()).count()
        };
        all.iter().min_by_key(misses).expect("a family has a dialect")
    }

    /// The usual name, without any root.
    pub fn name(&self, spec: &Spec) -> String {
        self.spellings(spec).next().expect("there is the official name").name
    }

    pub fn locate(&self, checkpoint: &Checkpoint, spec: &Spec) -> Option<Location> {
        self.spellings(spec)
            .flat_map(|Location { name, half }| {
                ROOTS.map(|root| Location { name: format!("{root}{name}"), half })
            })
            .find(|location| checkpoint.has(&location.name.replace(PART, "0")))
    }

    fn spellings(&self, spec: &Spec) -> impl Iterator<Item = Location> {
        let rows =
            std::iter::successors(Some(self), |dialect| dialect.base).flat_map(|dialect| dialect.names);
        let own = rows.filter(|(official, _)| *official == spec.name).map(|(_, own)| *own);
        let names = own.chain([spec.name.as_str()]);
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
