//! The `kafka08` program as a library, to be built around a permission hook of your own.
//!
//! ```no_run
//! struct CompanyGate;
//!
//! impl kafka08::client::Hook for CompanyGate {}
//!
//! fn main() -> std::process::ExitCode {
//!     kafka08_cli::run(CompanyGate)
//! }
//! ```

mod catalog;
mod commands;
mod failure;
mod flags;
mod format;
mod input;
mod logging;
mod mapped_addresses;
mod output;
mod printable;
mod problems;
mod progress;
mod prometheus;
mod remedy;
mod signals;
mod source;
mod stored_records;
mod table;
mod unread;

use std::process::ExitCode;

use clap::Parser;
use kafka08::client::hook::SharedHook;

use crate::commands::Command;
use crate::failure::Outcome;

/// Runs the command that the process's arguments name, with `hook` on every broker connection.
///
/// The exit code is 0 on success, 1 on a failure and 2 on a usage error. This function starts its
/// own tokio runtime, so it must not be called from inside one.
pub fn run(hook: impl Into<SharedHook>) -> ExitCode {
    let code = match parse_and_run(hook.into()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    };
    signals::stop_listening();
    code
}

/// Reads, writes and drains Kafka 0.8 clusters.
#[derive(Debug, Parser)]
#[command(
    name = "kafka08",
    version,
    after_help = "\
Examples:
  kafka08 sandbox --topic lines:2
  kafka08 metadata -b kafka1
  kafka08 consume -b kafka1 -t lines -e
  kafka08 -X list"
)]
struct Program {
    #[command(subcommand)]
    command: Command,
    /// Also log retries and other details
    #[arg(short, long, global = true, help_heading = "Notices")]
    verbose: bool,
    /// Log only warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose", help_heading = "Notices")]
    quiet: bool,
    /// Log plain text, or a JSON object on each line
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    #[arg(help_heading = "Notices")]
    log_format: logging::LogFormat,
}

/// Clap quotes an argument that it refuses. Of a mistyped property, such as `sasl.password:TEXT`,
/// only the key is kept.
fn without_secrets(mut error: clap::Error) -> clap::Error {
    use clap::error::{ContextKind, ContextValue};

    let text = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (flag, value) = (text(ContextKind::InvalidArg), text(ContextKind::InvalidValue));
    let key_end = value.find(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    if let Some(key_end) = key_end.filter(|_| flag.ends_with("<KEY=VALUE>")) {
        let shown = format!("{}...", &value[..key_end]);
        error.insert(ContextKind::InvalidValue, ContextValue::String(shown));
    }
    error
}

fn parse_and_run(hook: SharedHook) -> Outcome {
    let arguments: Vec<_> = std::env::args_os().collect();
    // Like `--help`, `-X list` must work without a command's required arguments, so it is handled
    // before clap sees them.
    if arguments.windows(2).any(|pair| pair == ["-X", "list"]) {
        return output::print(catalog::describe_settings());
    }
    let Program { command, verbose, quiet, log_format } =
        Program::try_parse_from(arguments).unwrap_or_else(|error| without_secrets(error).exit());
    logging::init(verbose, quiet, log_format);
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(command.run(hook));
    // A blocking thread may be stuck on a pipe, so waiting for it could take forever.
    runtime.shutdown_background();
    outcome
}
