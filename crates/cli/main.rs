//! The `minke` program.

fn main() -> std::process::ExitCode {
    minke::cli::main()
}
