//! Moving to Kafka 4.

mod access;
mod copying;
mod dry_run;
mod ends;
mod faults;
mod kept_offsets;
mod load;
mod markers;
mod migrate;
mod moved_groups;
mod newer_sources;
mod old_times;
mod origins;
mod refusals;
mod settings;
mod support;
mod target_limits;
mod verify;
