//! Completions and man pages, made from the same definitions as `--help`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap_complete::Shell;

use crate::terminal;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell to print completions for
    shell: Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// A folder for minke.1 and a page for each command, such as ~/.local/share/man/man1 [default: print minke.1]
    folder: Option<PathBuf>,
}

impl Completions {
    pub fn run(self, mut program: clap::Command) -> Result<()> {
        // Buffered, because `clap_complete` panics if it writes to a pipe that closes.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "minke", &mut script);
        Ok(terminal::print(&String::from_utf8(script)?)?)
    }
}

impl Man {
    pub fn run(self, program: clap::Command) -> Result<()> {
        let Some(folder) = self.folder else {
            return Ok(
                clap_mangen::Man::new(program.disable_help_subcommand(true)).render(&mut std::io::stdout())?
            );
        };
        std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(program, &folder))
            .map_err(|cause| anyhow!("cannot write to {}: {cause}; name another folder", folder.display()))
    }
}
