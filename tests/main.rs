//! The tests across crates, in one binary to keep linking short. See `docs/contributing.md`.

#[expect(unreachable_pub, reason = "benchmarks include the harness as a public module")]
mod harness;

mod api;
mod client;
mod groups;
mod program;
mod receiver;
mod security;
mod settings_page;
mod status;
#[expect(unreachable_pub, reason = "a benchmark includes it as a public module")]
mod synthetic;
mod versions;

// Not declared by the harness itself, so that benchmarks do not include them.
#[path = "harness/tests.rs"]
mod harness_tests;
