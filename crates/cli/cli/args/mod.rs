//! Options that several subcommands share.

mod cache;
mod device;
mod model;
mod prompt;
mod sampling;

pub use self::cache::CacheArgs;
pub use self::device::DeviceArgs;
pub use self::model::ModelArgs;
pub use self::prompt::PromptArgs;
pub use self::sampling::SamplingArgs;

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "write a size such as 100GB or 96GiB")
}
