//! A line of JSON is refused, or is read the same after it has been written again.

#![no_main]

use kafka08_archive::json_lines;
use kafka08_client::{Record, TopicPartition};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(line) = json_lines::read(data) else { return };
    let (partition, mut written) = (TopicPartition::new("t", 0), Vec::new());
    let mut record =
        Record::with_contents(&partition, 0, line.key.as_deref(), line.value.as_deref());
    (record.timestamp, record.headers) = (line.timestamp, line.headers.view());
    json_lines::write(&record, &mut written);
    let again = json_lines::read(&written).unwrap();
    assert_eq!((again.key, again.value), (line.key, line.value));
    assert_eq!((again.timestamp, again.headers), (line.timestamp, line.headers));
});
