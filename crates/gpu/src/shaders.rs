//! From a kernel's name and defines to its source and interface. Bindings and parameters are read from the WGSL
//! itself and filled by name, so no layout is written twice.

use std::collections::HashMap;
use std::sync::Arc;

use minke_wgsl::{Defines, Library, Shader, Target, Variant};

use crate::Kernels;
use crate::adapter::Abilities;

/// One variant of a kernel, specialised.
#[derive(Debug)]
pub struct Kernel {
    name: String,
    variant: String,
    shader: Shader,
    pub(crate) bindings: Vec<Binding>,
    /// The name and byte offset of each member of `p`.
    pub(crate) params: Vec<(String, usize)>,
    pub(crate) params_bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Binding {
    pub name: String,
    pub number: u32,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Uniform,
    Read,
    Write,
}

impl Kernel {
    /// Its file's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The variant's name.
    pub fn variant(&self) -> &str {
        &self.variant
    }

    /// Plain WGSL.
    pub fn source(&self) -> &str {
        self.shader.text()
    }

    /// A number that the kernel defines for the host, such as its tile.
    pub(crate) fn number(&self, name: &str) -> usize {
        self.shader.number(name).unwrap_or_else(|| panic!("{} defines {name}", self.name)) as usize
    }

    fn reflect(name: &str, variant: String, shader: Shader) -> Result<Self, String> {
        let module = naga::front::wgsl::parse_str(shader.text()).map_err(|error| {
            let origin = error.location(shader.text()).and_then(|at| shader.origin(at.line_number as usize));
            format!("{}: {}", origin.map_or(name.to_owned(), ToString::to_string), error.message())
        })?;
        let mut kernel = Self {
            name: name.to_owned(),
            variant,
            shader,
            bindings: vec![],
            params: vec![],
            params_bytes: 0,
        };
        for (_, global) in module.global_variables.iter() {
            let (Some(name), Some(binding)) = (&global.name, &global.binding) else { continue };
            let access = match global.space {
                naga::AddressSpace::Storage { access } if access.contains(naga::StorageAccess::STORE) => {
                    Access::Write
                }
                naga::AddressSpace::Storage { .. } => Access::Read,
                _ => Access::Uniform,
            };
            kernel.bindings.push(Binding { name: name.clone(), number: binding.binding, access });
            if let ("p", naga::TypeInner::Struct { members, span }) =
                (name.as_str(), &module.types[global.ty].inner)
            {
                kernel.params =
                    members.iter().filter_map(|m| Some((m.name.clone()?, m.offset as usize))).collect();
                kernel.params_bytes = (*span as usize).next_multiple_of(16);
            }
        }
        Ok(kernel)
    }
}

/// Picks variants for a device, and remembers what it has expanded.
pub(crate) struct Shaders {
    library: Library,
    choice: Kernels,
    abilities: Abilities,
    expanded: HashMap<(&'static str, Defines), Arc<Kernel>>,
}

impl Shaders {
    pub fn new(choice: Kernels, abilities: Abilities) -> Self {
        Self { library: Library::embedded(), choice, abilities, expanded: HashMap::new() }
    }

    pub fn abilities(&self) -> &Abilities {
        &self.abilities
    }

    pub fn get(&mut self, name: &'static str, defines: Defines) -> Result<Arc<Kernel>, String> {
        let key = (name, defines);
        if let Some(kernel) = self.expanded.get(&key) {
            return Ok(kernel.clone());
        }
        let variants = self.library.variants(name).map_err(|error| error.to_string())?;
        let variant = variants.into_iter().find(|variant| variant.name == "baseline" || self.suits(variant));
        let variant = variant.ok_or_else(|| format!("{name} has no baseline variant"))?;
        let shader = self.library.expand(name, &variant, &key.1).map_err(|error| error.to_string())?;
        let kernel = Arc::new(Kernel::reflect(name, variant.name, shader)?);
        self.expanded.insert(key, kernel.clone());
        Ok(kernel)
    }

    fn suits(&self, variant: &Variant) -> bool {
        let Abilities { software, subgroups, steady_subgroups, .. } = self.abilities;
        let default_on = |target| {
            variant.on.is_none_or(|on| on == target) && (steady_subgroups || !variant.needs_subgroups)
        };
        (subgroups || !variant.needs_subgroups)
            && match &self.choice {
                Kernels::Auto if software => default_on(Target::Software),
                Kernels::Auto | Kernels::Hardware => default_on(Target::Hardware),
                Kernels::Named(name) => variant.name == *name,
            }
    }
}
