//! The `kafka08` program, run as a user runs it.

mod consume;
mod dump_log;
mod flags;
mod folders;
mod group;
pub(crate) mod interop;
mod jvm_settings;
mod kcat;
mod lag;
mod member;
mod metadata;
mod mistakes;
mod produce;
mod readers;
mod replay;
mod small_files;
mod streams;
pub(crate) mod support;
mod times;
mod topic;
