//! A log of record batches whose CRCs are made valid. Offsets rise and stay within their batch,
//! and the records read the same after they are written again.

#![no_main]

use bytes::Bytes;
use kafka08_fuzz::limits;
use kafka08_protocol::{
    BatchRecord, Codec, Header, RecordBatchBuilder, StoredBatch, batch_headers, read_batches,
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check_headers(data);
    let mut next = 0;
    for batch in read_batches(&mended(data.to_vec()), limits()).map_while(Result::ok) {
        assert!(next <= batch.offsets.start && !batch.offsets.is_empty());
        next = batch.offsets.start;
        for record in batch.records() {
            assert!((next..batch.offsets.end).contains(&record.offset));
            next = record.offset + 1;
        }
        next = batch.offsets.end;
        check_rebuilding(&batch);
    }
});

fn check_rebuilding(batch: &StoredBatch) {
    let mut builder = RecordBatchBuilder::new();
    for (key, value, headers) in batch.records().map(contents) {
        builder.push(key, value, &headers).unwrap();
    }
    if !builder.is_empty() {
        let rebuilt = builder.finish(Codec::None, 0, batch.producer).unwrap();
        let again = read_batches(rebuilt.as_bytes(), limits()).next().unwrap().unwrap();
        assert!(again.records().map(contents).eq(batch.records().map(contents)));
        assert_eq!(again.producer, batch.producer);
    }
}

fn contents(record: BatchRecord<'_>) -> (Option<&[u8]>, Option<&[u8]>, Vec<Header<'_>>) {
    (record.key, record.value, record.headers().collect())
}

/// Gives each whole batch a right CRC.
fn mended(mut log: Vec<u8>) -> Bytes {
    let mut rest = &mut log[..];
    while let Some(size) = rest.get(8..).and_then(|size| size.first_chunk().copied())
        && let Some(batch) = rest.split_off_mut(..12 + u32::from_be_bytes(size) as usize)
        && let Some((head, covered)) = batch.split_at_mut_checked(21)
    {
        head[17..].copy_from_slice(&crc32c::crc32c(covered).to_be_bytes());
    }
    log.into()
}

fn check_headers(log: &[u8]) {
    let mut position = 0;
    for header in batch_headers(log) {
        assert!(position < log.len() && header.len > 12);
        let offset_count = header.offsets.end - header.offsets.start;
        assert!(header.offsets.start >= 0 && offset_count >= i64::from(header.record_count).max(1));
        assert!(!header.is_control || offset_count == 1);
        position += header.len;
    }
}
