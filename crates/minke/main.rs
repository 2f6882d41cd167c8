//! The `minke` program.

fn main() -> std::process::ExitCode {
    minke_cli::main()
}
