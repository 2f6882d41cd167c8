use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::parse_size;
use crate::cli::files;
use crate::{Options, Reuse};

#[derive(Args)]
#[command(next_help_heading = "Prefix cache")]
pub struct CacheArgs {
    /// Which cached prefixes a prompt may start from
    #[arg(long, value_name = "WHICH", default_value = "all")]
    cache_reuse: Which,
    /// The most memory for checkpoints; with --cache-disk 0 too, 0 turns the cache off [default: 1GB]
    #[arg(long, value_name = "SIZE", value_parser = parse_cache_size)]
    cache_ram: Option<u64>,
    /// Where prefixes outlive the process [default: $XDG_CACHE_HOME/minke, or ~/.cache/minke]
    #[arg(long, alias = "kv-disk-dir", value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
    /// The most disk for them; 0 writes nothing [default: 20GB]
    #[arg(long, alias = "kv-disk-space-mb", value_name = "SIZE", value_parser = parse_cache_size)]
    cache_disk: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Which {
    /// Any
    All,
    /// Only those computed as a prompt, on this device and with these kernels, so that results equal a cold run's
    Strict,
    /// None
    Off,
}

/// A bare number is MiB, as in llama.cpp and ds4, unless it is so large that it must be bytes.
fn parse_cache_size(text: &str) -> Result<u64, &'static str> {
    text.parse::<u64>()
        .map_or_else(|_| parse_size(text), |number| Ok(if number < 1 << 20 { number << 20 } else { number }))
}

impl CacheArgs {
    pub fn apply(&self, options: Options) -> Options {
        let defaults = Options::default();
        Options {
            cache_reuse: match self.cache_reuse {
                Which::All => Reuse::All,
                Which::Strict => Reuse::Strict,
                Which::Off => Reuse::Off,
            },
            cache_ram: self.cache_ram.unwrap_or(defaults.cache_ram),
            cache_dir: self.cache_dir.clone().or_else(|| files::own_folder("XDG_CACHE_HOME", ".cache")),
            // What edited kernels compute stays in this process.
            cache_disk: if options.lab.shaders.is_some() {
                0
            } else {
                self.cache_disk.unwrap_or(defaults.cache_disk)
            },
            ..options
        }
    }
}
