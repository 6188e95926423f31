//! The data of any znode, through each of the consumer's parsers. The checks are beside them.

#![no_main]

// For its allocator.
use kafka08_fuzz as _;

libfuzzer_sys::fuzz_target!(|data: &[u8]| kafka08_consumer::fuzzing::zookeeper_data(data));
