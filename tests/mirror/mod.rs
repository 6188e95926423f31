//! Moving to Kafka 4.

mod access;
mod copying;
mod cutover;
mod cutover_kills;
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
mod retiring;
mod routes;
mod settings;
mod support;
mod target_limits;
mod verify;
