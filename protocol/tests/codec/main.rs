//! The codec's tests, in one binary to keep linking short.

mod compression;
mod current;
mod error_codes;
mod fetch_parser;
mod frames;
mod generated;
mod hostile;
mod message_sets;
mod recorded;
mod round_trips;
mod strategies;
mod support;
