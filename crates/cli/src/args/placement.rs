use std::time::Duration;

use clap::Args;

use super::parse_size;
use crate::ranks;
use minke_runtime::{Experts, Options};

#[derive(Args)]
#[command(next_help_heading = "Large models")]
pub struct PlacementArgs {
    /// Where routed experts are kept
    #[arg(long, value_enum, value_name = "WHERE", default_value_t)]
    experts: Experts,
    /// The same as --experts cpu, as in llama.cpp
    #[arg(long, conflicts_with = "experts")]
    cpu_moe: bool,
    /// How much of them the devices hold, such as 30GB, while the rest are on disk or on the CPU [default: what is left, and none with --experts cpu]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    expert_cache: Option<u64>,
    /// The first layer of each device or rank after the first [default: by their memory]
    #[arg(long, value_name = "LAYERS", value_delimiter = ',')]
    split_at: Vec<usize>,
    /// Under mpirun, how long a rank may give no sign of life before the job ends; a busy one still gives them
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    rank_timeout: u32,
}

impl PlacementArgs {
    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.rank_timeout.into())
    }

    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.experts = if self.cpu_moe { Experts::Cpu } else { self.experts };
        options.expert_cache = self.expert_cache;
        options.split_at = self.split_at.clone();
        options.remote_devices = ranks::devices;
        options
    }
}
