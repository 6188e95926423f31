//! Moving to Kafka 4.

mod access;
mod copying;
mod dry_run;
mod faults;
mod kept_offsets;
mod load;
mod migrate;
mod refusals;
mod settings;
mod support;
mod verify;
