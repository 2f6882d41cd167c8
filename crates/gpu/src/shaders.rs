//! From a kernel's name and defines to the variant that a device runs.

use std::collections::HashMap;
use std::sync::Arc;

use minke_wgsl::{Define, Defines, Library, Need, Pin, Target, Variant};

use crate::abilities::Abilities;
use crate::{CompileError, Kernel, Kernels, Options, Pins};

/// Picks variants for a device, and remembers what it has expanded.
pub struct Shaders {
    library: Library,
    /// The built-in library, if `library` differs from it.
    built_in: Option<Library>,
    choice: Kernels,
    pins: Pins,
    abilities: Abilities,
    expanded: HashMap<(&'static str, Defines), Arc<Kernel>>,
}

impl Shaders {
    /// Selects variants as the options say, for a device with these abilities.
    pub fn new(Options { library, kernels, pins, .. }: &Options, abilities: Abilities) -> Self {
        let built_in = Some(Library::embedded()).filter(|built_in| built_in.digest() != library.digest());
        Self {
            library: library.clone(),
            built_in,
            choice: kernels.clone(),
            pins: pins.clone(),
            abilities,
            expanded: HashMap::new(),
        }
    }

    pub(crate) fn abilities(&self) -> &Abilities {
        &self.abilities
    }

    /// A kernel's variants that the device can run.
    pub fn runnable(&self, kernel: &str) -> Result<Vec<Variant>, String> {
        let variants = self.library.variants(kernel).map_err(|error| error.to_string())?;
        Ok(variants
            .into_iter()
            .filter(|variant| variant.needs.iter().all(|need| self.abilities.has.contains(need)))
            .collect())
    }

    /// Whether a variant is batch-invariant on this device: its sums keep their order in every pipeline.
    pub fn is_batch_invariant(&self, variant: &Variant) -> bool {
        // Cooperative matrices need subgroups, but sum nothing across one.
        self.abilities.fixed_subgroup_size
            || !variant.needs.contains(&Need::Subgroups)
            || variant.needs.iter().any(Need::is_matrices)
    }

    /// What a kernel may run as, best first: its pin, the variants that suit the device, the baseline, and then the others
    /// that need no optional feature.
    pub fn preferences(&self, kernel: &str) -> Result<Vec<(Pin, Variant)>, String> {
        let variants = self.runnable(kernel)?;
        let pinned = self.pins.get(kernel).and_then(|pin| {
            variants
                .iter()
                .find(|variant| variant.name == pin.variant)
                .map(|variant| (pin.clone(), variant.clone().with(pin)))
        });
        let (suiting, mut others): (Vec<_>, Vec<_>) =
            variants.into_iter().partition(|variant| variant.name == "baseline" || self.suits(variant));
        if pinned.is_none() && suiting.is_empty() {
            return Err(format!("kernels/{kernel}.wgsl: there is no baseline variant"));
        }
        others.retain(|variant| variant.needs.is_empty());
        // A variant that is a default nowhere is there to be fallen back to, and one for another kind of device is slow.
        others.sort_by_key(|variant| variant.on != Some(Target::Request));
        let unpinned = suiting.into_iter().chain(others).map(|variant| (variant.pin(), variant));
        let mut all = Vec::from_iter(pinned);
        for (pin, variant) in unpinned {
            if all.iter().all(|(known, _)| *known != pin) {
                all.push((pin, variant));
            }
        }
        Ok(all)
    }

    /// The variant that a kernel runs as: the first of its [`preferences`](Self::preferences).
    pub fn chosen(&self, kernel: &str) -> Result<(Pin, Variant), String> {
        Ok(self.preferences(kernel)?.swap_remove(0))
    }

    /// Names all that decides the kernels' arithmetic: a digest of the sources, and each kernel's variant.
    pub(crate) fn description(&self) -> String {
        let pins =
            self.library.kernels().flat_map(|kernel| self.chosen(kernel)).map(|(pin, _)| pin.to_string());
        format!("kernels {:x} as {}", self.library.digest(), Vec::from_iter(pins).join(" "))
    }

    /// Whether any chosen variant needs this feature.
    pub(crate) fn need(&self, need: Need) -> bool {
        self.library
            .kernels()
            .flat_map(|kernel| self.chosen(kernel))
            .any(|(_, variant)| variant.needs.contains(&need))
    }

    /// The chosen variant of a kernel, expanded with these defines.
    pub(crate) fn get(
        &mut self,
        name: &'static str,
        mut defines: Defines,
    ) -> Result<Arc<Kernel>, CompileError> {
        if self.abilities.fenced_barriers {
            defines.insert("FENCED".to_owned(), Define::Number(1));
        }
        let key = (name, defines);
        if let Some(kernel) = self.expanded.get(&key) {
            return Ok(kernel.clone());
        }
        let error = |variant: &str, message| CompileError {
            kernel: name.to_owned(),
            variant: variant.to_owned(),
            message,
        };
        let (pin, variant) = self.chosen(name).map_err(|message| error("baseline", message))?;
        let kernel =
            self.expand(name, &pin, &variant, &key.1).map_err(|message| error(&variant.name, message))?;
        Ok(self.expanded.entry(key).or_insert(Arc::new(kernel)).clone())
    }

    fn expand(&self, name: &str, pin: &Pin, variant: &Variant, defines: &Defines) -> Result<Kernel, String> {
        let build = |library: &Library, variant: &Variant, edited| {
            let shader = library.expand(variant, defines).map_err(|error| error.to_string())?;
            Kernel::reflect(name, variant.name.clone(), shader, edited)
        };
        let is_edited = self.built_in.is_some() || !pin.values.is_empty();
        let kernel = build(&self.library, variant, is_edited)?;
        if is_edited {
            let built_in = self.built_in.as_ref().unwrap_or(&self.library);
            let baseline =
                built_in.variants(name).ok().and_then(|mut all| all.pop()).expect("a kernel has a baseline");
            kernel.check_interface(&build(built_in, &baseline, false)?, &variant.file)?;
        }
        Ok(kernel)
    }

    fn suits(&self, variant: &Variant) -> bool {
        let default_on =
            |target| variant.on.is_none_or(|on| on == target) && self.is_batch_invariant(variant);
        match &self.choice {
            Kernels::Auto if self.abilities.software => default_on(Target::Software),
            Kernels::Auto | Kernels::Hardware => default_on(Target::Hardware),
            Kernels::Named(name) => variant.name == *name,
        }
    }
}
