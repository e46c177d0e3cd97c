//! The `nonlin` command.

fn main() -> std::process::ExitCode {
    nonlin_cli::run(std::env::args_os()).into()
}
