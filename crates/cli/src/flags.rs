//! The command line's names for the settings that an error's advice mentions.

use minke_engine::Parameter;
use minke_runtime::SettingNames;

pub const FLAGS: SettingNames = SettingNames {
    model: "-m",
    context: "--ctx-size",
    chunk: "--chunk",
    parallel: "--parallel",
    memory: "--memory",
    device: "--device",
    split_at: "--split-at",
    experts: "--experts",
    experts_on_device: "--experts device",
    experts_on_cpu: "--experts cpu",
    experts_on_disk: "--experts disk",
    expert_cache: "--expert-cache",
    cpu_backend: "--backend cpu",
    wgpu_backend: "--backend wgpu",
    baseline_kernels: "--kernels baseline",
    exact_precision: "--precision exact",
    f16_cache: "--cache-type f16",
    drafter: "--draft",
    lookup_drafts: "--draft lookup",
    raw_prompt: "--raw",
    pooling: "--pooling",
    chat_template: Some("--chat-template"),
    tokenizer: Some("--tokenizer"),
    codebooks: Some("--codebooks"),
    vision_encoder: Some("--mmproj"),
    no_vision_encoder: Some("--no-mmproj"),
    parameter: flag_of,
    equals: " ",
    bytes: |bytes| format!("{}MB", bytes.div_ceil(1_000_000)),
};

fn flag_of(parameter: Parameter) -> String {
    match parameter {
        Parameter::Context => FLAGS.context.to_owned(),
        Parameter::Temperature => "--temp".to_owned(),
        _ => format!("--{}", parameter.name().replace('_', "-")),
    }
}

/// An error's cause and the way out, in flags.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    minke_runtime::explain(error, &FLAGS)
}
