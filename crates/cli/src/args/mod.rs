//! Options that several subcommands share.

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
pub use self::prompt::{PromptArgs, user_message};
pub use self::sampling::SamplingArgs;
pub use self::vision::{VisionArgs, read_image};

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "write a size such as 100GB or 96GiB")
}

/// llama.cpp has short options of two letters, which clap would read as two options.
pub fn respelled(arguments: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    let (mut is_value, mut ended) = (false, false);
    arguments.map(move |argument| {
        let long = [("-hf", "--model"), ("-md", "--draft"), ("-np", "--parallel"), ("-ub", "--chunk")]
            .into_iter()
            .find(|(short, _)| argument == *short);
        let long = long.filter(|_| !is_value && !ended);
        (is_value, ended) = (argument == "--stop", ended || argument == "--");
        long.map_or(argument, |(_, long)| long.into())
    })
}
