//! From naga's MSL to C++. Macros in `include/metal_stdlib` take care of the syntax, so this only touches declarations, and adds
//! the function through which the runner calls the kernel.

use std::sync::LazyLock;

use regex::{Captures, Regex};

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

static KERNEL: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?s)\[\[max_total_threads_per_threadgroup\((?<threads>\d+)\)\]\] kernel void main_\((?<parameters>.*?)\n\) \{",
    )
});
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?m)^[ ,] (?<type>.+?)(?<reference>&)? (?<name>\w+)(?: \[\[(?<attribute>.+)\]\])?$")
});
static VECTOR_ALIAS: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^typedef metal::[a-z]+\d (?<name>\w+);$"));
/// naga declares an array whose length is that of its buffer with one element.
static RUNTIME_ARRAY: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^typedef (?<element>\S+) (?<name>\w+)\[1\];$"));

/// The C++ of a kernel. Metal treats every reference that a kernel gets as `noalias`; without `threadgroup_noalias`, those to
/// threadgroup memory are left plain.
pub(crate) fn translate(msl: &str, threadgroup_noalias: bool) -> Result<String, String> {
    let kernel = KERNEL.captures(msl).ok_or("naga's MSL has no kernel `main_`")?;
    let span = kernel.get_match().range();
    let declarations = &msl[..span.start];
    let body = &msl[span.end..];

    let mut parameters = Vec::new();
    let mut arguments = Vec::new();
    let mut sized_slots = Vec::new();
    let mut threadgroup_bytes = Vec::new();
    for parameter in PARAMETER.captures_iter(&kernel["parameters"]) {
        let ty = &parameter["type"];
        let name = &parameter["name"];
        let attribute = parameter.name("attribute").map_or("", |attribute| attribute.as_str());
        if parameter.name("reference").is_none() {
            parameters.push(format!("{ty} {name}"));
            arguments.push(format!("in.{attribute}"));
            continue;
        }
        let is_threadgroup = ty.starts_with("threadgroup ");
        let restrict = if threadgroup_noalias || !is_threadgroup { "__restrict " } else { "" };
        parameters.push(format!("{ty}& {restrict}{name}"));
        if is_threadgroup {
            arguments.push(format!("*({ty}*)in.threadgroup_memory[{}]", threadgroup_bytes.len()));
            threadgroup_bytes.push(format!("sizeof({ty}), "));
        } else if name == "_buffer_sizes" {
            let sizes = Vec::from_iter(sized_slots.iter().map(|slot| format!("in.buffer_sizes[{slot}]")));
            arguments.push(format!("_mslBufferSizes {{{}}}", sizes.join(", ")));
        } else {
            let slot = attribute.trim_start_matches("buffer(").trim_end_matches(')');
            arguments.push(format!("*({ty}*)in.buffers[{slot}]"));
            if ends_in_runtime_array(declarations, ty) {
                sized_slots.push(slot.to_owned());
            }
        }
    }

    // clang's vector types have no constructors, so macros stand in. Runtime-sized arrays lose naga's length of 1, which
    // clang's bounds checks would enforce.
    let constructor = |alias: &Captures| {
        format!("{}\n#define {1}(...) construct<{1}>(__VA_ARGS__)", &alias[0], &alias["name"])
    };
    let declarations = VECTOR_ALIAS.replace_all(declarations, constructor);
    let declarations = RUNTIME_ARRAY.replace_all(&declarations, "typedef $element $name[];");
    let parameters = parameters.join(", ");
    let arguments = arguments.join(", ");
    let threads = &kernel["threads"];
    let threadgroup_bytes = threadgroup_bytes.concat();
    Ok(format!(
        r#"{declarations}
#pragma clang attribute pop
extern "C" kernel void main_({parameters}) {{{body}
static const uint threadgroup_bytes[] = {{{threadgroup_bytes}0}};
extern "C" const KernelEntry kernel_entry = {{[](const Invocation& in) {{ main_({arguments}); }}, {threads}, threadgroup_bytes}};
"#
    ))
}

/// Whether a buffer of this type, such as `device Table const`, has an entry in naga's table of sizes.
fn ends_in_runtime_array(declarations: &str, ty: &str) -> bool {
    let name = ty.split(' ').nth(1).unwrap_or_default();
    let members =
        declarations.split_once(&format!("struct {name} {{")).and_then(|(_, rest)| rest.split_once("};"));
    let last_member = members.and_then(|(members, _)| members.split_whitespace().nth_back(1));
    RUNTIME_ARRAY.captures_iter(declarations).any(|array| array["name"] == *last_member.unwrap_or(name))
}
