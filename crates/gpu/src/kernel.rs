//! A kernel's source and interface. Bindings and parameters are read from the WGSL itself and filled by name, so no layout
//! is written twice.

use minke_wgsl::Shader;
use naga::valid::{Capabilities, ValidationFlags, Validator};

/// One variant of a kernel, specialised.
#[derive(Debug)]
pub struct Kernel {
    name: String,
    variant: String,
    shader: Shader,
    pub(crate) bindings: Vec<Binding>,
    /// The name, byte offset and size of each member of `p`.
    pub(crate) params: Vec<(String, usize, u32)>,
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

    /// An `edited` one is validated too, for an error that names its place.
    pub(crate) fn reflect(name: &str, variant: String, shader: Shader, edited: bool) -> Result<Self, String> {
        let located = |at: Option<naga::SourceLocation>, what: &str| {
            let origin = at.and_then(|at| {
                Some(format!("{}:{}", shader.origin(at.line_number as usize)?, at.line_position))
            });
            format!("{}: {what}", origin.as_deref().unwrap_or(name))
        };
        let text = shader.text();
        let module = naga::front::wgsl::parse_str(text)
            .map_err(|error| located(error.location(text), error.message()))?;
        if edited
            && let Err(error) = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module)
        {
            let causes = std::iter::successors(Some(error.as_inner() as &dyn std::error::Error), |cause| {
                cause.source()
            });
            let innermost = error.spans().last().map(|(span, _)| span.location(text));
            return Err(located(innermost, &causes.last().map(ToString::to_string).unwrap_or_default()));
        }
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
                kernel.params = members
                    .iter()
                    .filter_map(|m| {
                        Some((
                            m.name.clone()?,
                            m.offset as usize,
                            module.types[m.ty].inner.size(module.to_ctx()),
                        ))
                    })
                    .collect();
                kernel.params_bytes = (*span as usize).next_multiple_of(16);
            }
        }
        Ok(kernel)
    }

    /// Fails unless the host can launch it as it does the one that is built in.
    pub(crate) fn check_interface(&self, built_in: &Self, file: &str) -> Result<(), String> {
        let (own, expected) = (self.interface(), built_in.interface());
        let lacks = expected.iter().find(|part| !own.contains(part)).map(|part| format!("it lacks {part}"));
        let adds = own.iter().find(|part| !expected.contains(part)).map(|part| format!("it has {part}"));
        let is_set = |kernel: &Self, name| kernel.shader.number(name).is_some_and(|number| number > 0);
        let unset = ["TILE", "ROWS"].into_iter().find(|name| is_set(built_in, name) && !is_set(self, name));
        let difference = lacks.or(adds).or(unset.map(|name| format!("it defines no {name} above 0")));
        difference.map_or(Ok(()), |what| {
            Err(format!("{file}: {what}, and the host's side of {} cannot change", self.name))
        })
    }

    /// In words. Any kernel may bind the step's block.
    fn interface(&self) -> Vec<String> {
        let bindings =
            self.bindings.iter().filter(|binding| !matches!(binding.name.as_str(), "block" | "counts"));
        let bindings = bindings.map(|Binding { name, access, .. }| {
            format!("the {} binding `{name}`", format!("{access:?}").to_lowercase())
        });
        bindings
            .chain(self.params.iter().map(|(name, _, bytes)| format!("`p.{name}` of {bytes} bytes")))
            .collect()
    }
}
