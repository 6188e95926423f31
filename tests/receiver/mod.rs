//! The receivers, as a library and as the commands `receive`, `verify`, `wordcount` and `wal`.

mod broken_topic;
mod concurrent;
mod defaults;
mod delivery;
mod drain;
mod dropped;
mod faults;
mod frozen_leader;
mod kills;
mod lake;
mod losses;
mod model;
mod positions;
mod random_work;
mod receive;
mod released;
mod stopping;
mod stores;
mod support;
mod unfinished_logs;
mod verify;
mod wal;
mod wordcount;
