use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::parse_size;
use crate::files;
use minke_engine::Reuse;
use minke_runtime::Options;

#[derive(Args)]
#[command(next_help_heading = "Prefix cache")]
pub struct CacheArgs {
    /// Which cached prefixes a prompt may start from
    #[arg(long, value_name = "WHICH", default_value = "matching")]
    cache_reuse: Which,
    /// The most memory for checkpoints; with --cache-disk 0 too, 0 turns the cache off [default: 1GB]
    #[arg(long, value_name = "SIZE", value_parser = parse_cache_size)]
    cache_ram: Option<u64>,
    #[command(flatten)]
    folder: CacheFolderArgs,
    /// The most disk space for cached prefixes; 0 writes nothing [default: 20GB]
    #[arg(long, alias = "kv-disk-space-mb", value_name = "SIZE", value_parser = parse_cache_size)]
    cache_disk: Option<u64>,
    /// How long a prefix stays on disk after its last use, such as 12h or 30d, or never to keep it until the cap is reached [default: 7d]
    #[arg(long, value_name = "TIME", value_parser = parse_ttl)]
    cache_ttl: Option<Duration>,
}

#[derive(Args)]
pub struct CacheFolderArgs {
    /// The folder in which cached prefixes outlive the process [default: $XDG_CACHE_HOME/minke, or ~/.cache/minke]
    #[arg(long, alias = "kv-disk-dir", value_name = "FOLDER", global = true)]
    cache_dir: Option<PathBuf>,
}

impl CacheFolderArgs {
    pub fn path(&self) -> Option<PathBuf> {
        self.cache_dir.clone().or_else(|| files::own_folder("XDG_CACHE_HOME", ".cache"))
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Which {
    /// Those computed by this build of minke, with this backend, precision and kernel set
    Matching,
    /// Also those of any other build, backend, precision or kernel set, which can change an answer
    All,
    /// Only matching ones that were computed as a prompt, so that results equal a cold run's in every bit
    Strict,
    /// No cached prefix
    Off,
}

/// A bare number is MiB, as in llama.cpp and ds4, unless it is so large that it must be bytes.
fn parse_cache_size(text: &str) -> Result<u64, &'static str> {
    text.parse::<u64>()
        .map_or_else(|_| parse_size(text), |number| Ok(if number < 1 << 20 { number << 20 } else { number }))
}

fn parse_ttl(text: &str) -> Result<Duration, &'static str> {
    let ttl = if text == "never" { Some(Duration::MAX) } else { humantime::parse_duration(text).ok() };
    ttl.filter(|ttl| !ttl.is_zero())
        .ok_or("write a time such as 90m, 12h or 30d, or never; --cache-disk 0 stores nothing")
}

impl CacheArgs {
    pub fn apply(&self, mut options: Options) -> Options {
        let defaults = Options::default();
        options.cache_reuse = match self.cache_reuse {
            Which::Matching => Reuse::Matching,
            Which::All => Reuse::All,
            Which::Strict => Reuse::Strict,
            Which::Off => Reuse::Off,
        };
        options.cache_ram = self.cache_ram.unwrap_or(defaults.cache_ram);
        options.cache_dir = self.folder.path();
        options.cache_ttl = self.cache_ttl.or(defaults.cache_ttl).filter(|&ttl| ttl != Duration::MAX);
        // What edited kernels compute stays in this process.
        options.cache_disk =
            if options.lab.shaders.is_some() { 0 } else { self.cache_disk.unwrap_or(defaults.cache_disk) };
        options
    }
}
