//! The receivers, as a library and as the commands `receive`, `wordcount` and `wal`.

mod delivery;
mod faults;
mod kills;
mod receive;
mod stores;
mod support;
mod wal;
mod wordcount;
