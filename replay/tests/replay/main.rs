//! Recorded captures, made-up ones with every fault of a network, and brokers' log files.

mod clients;
mod files;
mod fixtures;
mod framing;
mod log_files;
mod losses;
mod public_data;
mod reassembly;
mod salvage;
mod support;
#[expect(unreachable_pub, reason = "it is also a public module of the harness")]
#[path = "../../../tests/harness/synthetic.rs"]
mod synthetic;
