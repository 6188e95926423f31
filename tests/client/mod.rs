//! The client: reading with no group, writing, and the hook.

pub(crate) mod faults;
mod fingerprints;
mod frozen;
mod gaps;
mod hook;
mod implied_partitioner;
mod newer_brokers;
mod partition_stream;
mod producer;
mod producer_ending;
mod reader_ends;
mod reading;
pub(crate) mod support;
