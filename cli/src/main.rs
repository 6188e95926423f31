//! The `kafka08` program, with plain TCP and no permission system.

fn main() -> std::process::ExitCode {
    kafka08_cli::run(kafka08::client::hook::SharedHook::default())
}
