//! A log of record batches whose CRCs are made valid. Offsets rise, the records read the same after
//! they are written again or split, and taking out aborted ones adds or changes none.

#![no_main]

use kafka08_fuzz::limits;
use kafka08_protocol::api::AbortedTransaction;
use kafka08_protocol::{Codec, MessageSet, Messages, RecordBatchBuilder, read_batches};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let log = mended(data.to_vec());
    let (runs, mut next) = (read(&log), 0);
    for run in &runs {
        assert_eq!(run.iter().count(), run.len());
        assert_eq!(run.iter().last(), run.last());
        for record in run {
            assert!(record.offset >= next && run.offsets().contains(&record.offset));
            next = record.offset + 1;
        }
        let (first, rest) = run.clone().split_at(run.len() / 2);
        assert!(first.iter().chain(&rest).eq(run));
        assert!(
            run.transaction_offsets()
                .all(|it| run.iter().all(|record| !it.contains(&record.offset)))
        );
    }
    for batch in read_batches(&log, limits()).map_while(Result::ok) {
        check_rebuilding(&batch.messages);
    }

    let producers = log.entries().filter_map(|entry| entry.batch()?.producer).take(2);
    let aborted =
        producers.map(|it| AbortedTransaction { producer_id: it.producer_id, first_offset: 0 });
    let committed = read(&log.without_aborted(&Vec::from_iter(aborted)));
    let mut all = runs.iter().flatten();
    let was_read = committed.iter().flatten().take_while(|record| record.offset < next);
    assert!(was_read.into_iter().all(|record| all.any(|it| it == record)));
    log.entries().for_each(|entry| _ = entry.marker());
});

fn read(log: &MessageSet) -> Vec<Messages> {
    log.unpack(limits()).within(0..i64::MAX).map_while(Result::ok).collect()
}

fn check_rebuilding(messages: &Messages) {
    let mut builder = RecordBatchBuilder::new();
    messages.iter().for_each(|record| builder.push(&record).unwrap());
    if !builder.is_empty() {
        let rebuilt = builder.finish(Codec::None, None).unwrap();
        let again = read_batches(&rebuilt.to_set(), limits()).next().unwrap().unwrap().messages;
        assert_eq!(again.len(), messages.len());
        for (copy, it) in again.iter().zip(messages) {
            assert_eq!((copy.key, copy.value, copy.headers), (it.key, it.value, it.headers));
            assert_eq!(copy.timestamp.map(|it| it.millis), it.timestamp.map(|it| it.millis));
        }
    }
}

/// Gives each whole batch a right CRC.
fn mended(mut log: Vec<u8>) -> MessageSet {
    let mut rest = &mut log[..];
    while let Some(size) = rest.get(8..).and_then(|size| size.first_chunk().copied())
        && let Some(batch) = rest.split_off_mut(..12 + u32::from_be_bytes(size) as usize)
        && let Some((head, covered)) = batch.split_at_mut_checked(21)
    {
        head[17..].copy_from_slice(&crc32c::crc32c(covered).to_be_bytes());
    }
    log.into()
}
