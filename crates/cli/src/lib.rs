//! The command line: a file for each subcommand.

mod args;
mod bench;
mod cache;
mod chat;
mod convert;
mod devices;
mod drive;
mod eval;
mod files;
mod flags;
mod hub;
mod inspect;
mod interrupt;
mod lab;
mod load;
mod logits;
mod manual;
mod npy;
mod plan_text;
mod profile;
mod pull;
mod ranks;
mod run;
mod scores;
mod serve;
mod soak;
mod stdin;
mod stream;
mod synth;
mod terminal;
mod tokenize;
mod trace;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// Runs DeepSeek-V4 models locally, on WGSL kernels or on the CPU.
#[derive(Parser)]
#[command(name = "minke", version)]
enum Command {
    /// Answer one prompt
    Run(run::Run),
    /// Hold a conversation in the terminal
    Chat(chat::Chat),
    /// Serve OpenAI's and Anthropic's APIs, and a chat page
    Serve(serve::Serve),
    /// Download a model into the Hugging Face cache
    Pull(pull::Pull),
    /// Show or clear the prompts that are cached on disk
    Cache(cache::Cache),
    /// Show a model's formats, whether it fits, and how fast it can be
    Inspect(inspect::Inspect),
    /// Write a model as a GGUF
    Convert(convert::Convert),
    /// Measure perplexity, and the distance from saved logits
    Eval(eval::Eval),
    /// Print a text's token ids as a JSON array
    Tokenize(tokenize::Tokenize),
    /// Write the logits at every position of a list of tokens
    Logits(logits::Logits),
    /// Measure prefill and decode speed
    Bench(bench::Bench),
    /// Show where a step's time goes on the GPU
    Profile(profile::Profile),
    /// Check this machine's GPU, and write a report
    Doctor(lab::Doctor),
    /// Find the fastest variants of the kernels on this GPU
    Tune(lab::Tune),
    /// List, export, check, time and translate the WGSL kernels
    #[command(subcommand)]
    Kernel(lab::Kernel),
    /// Generate for a long time, and check that nothing piles up
    Soak(soak::Soak),
    /// Write a DeepSeek-V4 or V4.1 of seeded random weights
    Synth(synth::Synth),
    /// List the GPU adapters
    #[command(long_flag = "list-devices")]
    Devices,
    /// Print completions for a shell
    Completions(manual::Completions),
    /// Print the man page, or write those of all commands
    Man(manual::Man),
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Run(command) => command.run(),
            Self::Chat(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Pull(command) => command.run(),
            Self::Cache(command) => command.run(),
            Self::Inspect(command) => command.run(),
            Self::Convert(command) => command.run(),
            Self::Eval(command) => command.run(),
            Self::Tokenize(command) => command.run(),
            Self::Logits(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Profile(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Tune(command) => command.run(),
            Self::Kernel(command) => command.run(),
            Self::Soak(command) => command.run(),
            Self::Synth(command) => command.run(),
            Self::Devices => devices::run(),
            Self::Completions(command) => command.run(Self::command()),
            Self::Man(command) => command.run(Self::command()),
        }
    }
}

/// The whole program.
pub fn main() -> ExitCode {
    terminal::install_logger();
    // macOS allows 256 open files, too few for a server's connections beside a checkpoint's shards. A failure keeps the old limit.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let mut program = Command::command();
    let matches = program
        .try_get_matches_from_mut(args::respelled(std::env::args_os()))
        .unwrap_or_else(|error| error.exit());
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let (name, own) = matches.subcommand().expect("a subcommand is required");
    let arguments = ranks::Arguments(program.find_subcommand(name).expect("it has been parsed"), own);
    let result = ranks::run(arguments, || command.run());
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as `head` does.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            terminal::error(&error);
            ExitCode::FAILURE
        }
    }
}
