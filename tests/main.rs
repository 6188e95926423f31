//! The tests across crates, in one binary to keep linking short. See `docs/dev/contributing.md`.

mod api;
mod client;
mod direct;
mod groups;
mod harness_tests;
mod manual_links;
mod mirror;
mod program;
mod receiver;
mod security;
mod settings_page;
mod status;
mod versions;

use kafka08_harness::{self as harness, on_both, synthetic};
