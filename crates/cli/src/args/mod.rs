//! Options that several subcommands share. A field's doc comment is its line in `--help`.
//!
//! `--help` lists the options without a heading first, so the most common ones have `help_heading = None`. The headings follow
//! in the order of their first option. A group's `next_help_heading` also applies to every field after the place where the
//! group is flattened, so such a field names its own heading.

mod adapter;
mod answering;
mod cache;
mod device;
mod draft;
mod model;
mod placement;
mod prompt;
mod sampling;
mod vision;

use std::ffi::OsString;

pub use self::adapter::{AdapterArgs, kernels_named};
pub use self::answering::AnsweringArgs;
pub use self::cache::{CacheArgs, CacheFolderArgs};
pub use self::device::DeviceArgs;
pub use self::draft::DraftArgs;
pub use self::model::ModelArgs;
pub use self::placement::PlacementArgs;
pub use self::prompt::{PROMPT_HEADING, PromptArgs, user_message};
pub use self::sampling::{SAMPLING_HEADING, SamplingArgs};
pub use self::vision::{IMAGES_HEADING, VisionArgs, read_image};

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "write a size such as 100GB or 96GiB")
}

/// Replaces llama.cpp's two-letter options with their long forms, since clap would read `-hf` as `-h -f`.
pub fn expand_llama_cpp_options(arguments: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    let mut is_stop_string = false;
    let mut options_have_ended = false;
    arguments.map(move |argument| {
        let long = [("-hf", "--model"), ("-md", "--draft"), ("-np", "--parallel"), ("-ub", "--chunk")]
            .into_iter()
            .find(|(short, _)| argument == *short);
        let long = long.filter(|_| !is_stop_string && !options_have_ended);
        is_stop_string = argument == "--stop";
        options_have_ended |= argument == "--";
        long.map_or(argument, |(_, long)| long.into())
    })
}
