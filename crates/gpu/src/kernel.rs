//! A kernel's source and interface. Bindings and parameters are read from the WGSL itself and filled by name, so no layout
//! is written twice.

use std::borrow::Cow;

use minke_wgsl::{Defines, Shader};
use naga::valid::{Capabilities, ValidationFlags, Validator};

use crate::barriers;

/// One variant of a kernel, expanded with the defines of a launch.
#[derive(Debug)]
pub struct Kernel {
    name: String,
    variant: String,
    shader: Shader,
    pub(crate) bindings: Vec<Binding>,
    /// The members of the uniform `p`, which holds a launch's parameters.
    pub(crate) params: Vec<Param>,
    pub(crate) params_bytes: usize,
    /// Threads in a workgroup.
    pub(crate) threads: u32,
    /// Bytes of workgroup memory.
    pub(crate) workgroup_bytes: u32,
    /// Whether `main` gets subgroup built-ins, all of them as members of a struct.
    has_only_nested_subgroup_builtins: bool,
    barrier_hazard: Option<String>,
}

/// A variant of a kernel that the preprocessor, naga or the driver rejects.
#[derive(Clone, Debug)]
pub struct CompileError {
    pub(crate) kernel: String,
    pub(crate) variant: String,
    /// The compiler's error message.
    pub message: String,
}

impl std::fmt::Display for CompileError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the kernel {}={} ({})", self.kernel, self.variant, self.message)
    }
}

/// One member of a kernel's parameter struct.
#[derive(Debug)]
pub(crate) struct Param {
    pub name: String,
    /// In bytes from the start of the struct.
    pub offset: usize,
    pub bytes: u32,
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
    /// The kernel's name: `NAME` in `kernels/NAME.wgsl`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The variant's name.
    pub fn variant(&self) -> &str {
        &self.variant
    }

    /// The WGSL, with all directives expanded.
    pub fn source(&self) -> &str {
        self.shader.text()
    }

    /// The WGSL that naga gets for Direct3D. Its HLSL backend translates subgroup built-ins in a struct only if an argument
    /// of the entry point is one too, so this adds such an argument.
    pub fn source_for_direct3d(&self) -> Cow<'_, str> {
        if !self.has_only_nested_subgroup_builtins {
            return self.source().into();
        }
        self.source()
            .replacen("fn main(", "fn main(@builtin(subgroup_size) unused_subgroup_size: u32, ", 1)
            .into()
    }

    /// The defines that it was expanded with.
    pub fn defines(&self) -> &Defines {
        self.shader.defines()
    }

    /// Where and how it uses workgroup memory in a way that Metal's compiler may get wrong, if it does.
    pub fn barrier_hazard(&self) -> Option<&str> {
        self.barrier_hazard.as_deref()
    }

    pub(crate) fn error(&self, message: &str) -> CompileError {
        // Compilers' messages run over several lines.
        let message = Vec::from_iter(message.split_whitespace()).join(" ");
        CompileError { kernel: self.name.clone(), variant: self.variant.clone(), message }
    }

    /// A number that the kernel defines for the host, such as `TILE`. Panics if there is none.
    pub(crate) fn number(&self, name: &str) -> usize {
        self.shader.number(name).unwrap_or_else(|| panic!("{} defines {name}", self.name)) as usize
    }

    /// Parses a shader and reads its interface. If the user has `edited` it, it is validated too, so that an error names its
    /// file and line.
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
            let innermost = error.spans().last().map(|(span, _)| span.location(text));
            return Err(located(innermost, &innermost_cause(error.as_inner())));
        }
        let main = module.entry_points.iter().find(|entry| entry.name == "main");
        let main = main.ok_or_else(|| located(None, "it has no entry point `main`"))?;
        let workgroup_variables = module
            .global_variables
            .iter()
            .filter(|(_, global)| global.space == naga::AddressSpace::WorkGroup);
        let mut kernel = Self {
            name: name.to_owned(),
            variant,
            bindings: vec![],
            params: vec![],
            params_bytes: 0,
            threads: main.workgroup_size.iter().fold(1, |threads, &size| size.saturating_mul(threads)),
            workgroup_bytes: workgroup_variables
                .map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx()))
                .fold(0, u32::saturating_add),
            has_only_nested_subgroup_builtins: has_only_nested_subgroup_builtins(&module, &main.function),
            barrier_hazard: barriers::hazard(&module)
                .map(|(span, what)| located(Some(span.location(text)), &what)),
            shader,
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
                    .filter_map(|member| {
                        Some(Param {
                            name: member.name.clone()?,
                            offset: member.offset as usize,
                            bytes: module.types[member.ty].inner.size(module.to_ctx()),
                        })
                    })
                    .collect();
                kernel.params_bytes = (*span as usize).next_multiple_of(16);
            }
        }
        Ok(kernel)
    }

    /// Fails unless an edited kernel has the bindings and parameters of the built-in one, which is all that the host can
    /// launch.
    pub(crate) fn check_interface(&self, built_in: &Self, file: &str) -> Result<(), String> {
        let actual = self.interface();
        let expected = built_in.interface();
        let missing =
            expected.iter().find(|part| !actual.contains(part)).map(|part| format!("it lacks {part}"));
        let extra = actual.iter().find(|part| !expected.contains(part)).map(|part| format!("it has {part}"));
        let is_set = |kernel: &Self, name| kernel.shader.number(name).is_some_and(|number| number > 0);
        let unset = ["TILE", "TILE_HEADS", "TILE_ROWS", "ROWS"]
            .into_iter()
            .find(|name| is_set(built_in, name) && !is_set(self, name));
        let difference = missing.or(extra).or(unset.map(|name| format!("it defines no {name} above 0")));
        difference.map_or(Ok(()), |what| {
            Err(format!("{file}: {what}, and the host's side of {} cannot change", self.name))
        })
    }

    /// Describes each binding and parameter in words. The step's parameter block is left out, since any kernel may bind it.
    fn interface(&self) -> Vec<String> {
        let bindings =
            self.bindings.iter().filter(|binding| !matches!(binding.name.as_str(), "block" | "counts"));
        let bindings = bindings.map(|Binding { name, access, .. }| {
            format!("the {} binding `{name}`", format!("{access:?}").to_lowercase())
        });
        bindings
            .chain(self.params.iter().map(|Param { name, bytes, .. }| format!("`p.{name}` of {bytes} bytes")))
            .collect()
    }
}

/// naga's outer errors only say which function is invalid.
pub(crate) fn innermost_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost_cause)
}

fn has_only_nested_subgroup_builtins(module: &naga::Module, main: &naga::Function) -> bool {
    use naga::BuiltIn::{NumSubgroups, SubgroupId, SubgroupInvocationId, SubgroupSize};
    let is_subgroup_builtin = |binding: &Option<naga::Binding>| {
        matches!(
            binding,
            Some(naga::Binding::BuiltIn(NumSubgroups | SubgroupId | SubgroupInvocationId | SubgroupSize))
        )
    };
    let has_nested = main.arguments.iter().any(|argument| match &module.types[argument.ty].inner {
        naga::TypeInner::Struct { members, .. } => {
            members.iter().any(|member| is_subgroup_builtin(&member.binding))
        }
        _ => false,
    });
    has_nested && !main.arguments.iter().any(|argument| is_subgroup_builtin(&argument.binding))
}
