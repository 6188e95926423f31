//! The client: reading with no group, writing, and the hook.

mod faults;
mod gaps;
mod hook;
mod producer;
mod reading;
pub(crate) mod support;
