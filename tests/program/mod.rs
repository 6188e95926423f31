//! The `kafka08` program, run as a user runs it.

mod consume;
mod flags;
mod interop;
mod metadata;
mod produce;
pub(crate) mod support;
