use bytes::{Bytes, BytesMut};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use kafka08_protocol::api::AbortedTransaction;
use kafka08_protocol::{
    Codec, DecompressError, Header, Limits, Message, MessageErrorKind, MessageSet, OwnedHeaders,
    ProducerSequence, RecordBatch, RecordBatchBuilder, StoredBatch, Timestamp, TimestampKind,
    read_batches,
};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use crate::strategies::seeded;

const TIME: i64 = 1_700_000_000_000;
const CRC: std::ops::Range<usize> = 17..21;

/// A key, a value and headers.
type Contents = (Option<Bytes>, Option<Bytes>, Vec<(String, Option<Bytes>)>);

fn contents() -> impl Strategy<Value = Vec<Contents>> {
    // From 64 on, a length or an offset takes a second byte.
    let field = || proptest::option::of(vec(any::<u8>(), 0..80).prop_map(Bytes::from));
    let headers = btree_map(".{0,4}", field(), 0..3).prop_map(Vec::from_iter);
    vec((field(), field(), headers), 1..70)
}

fn build(contents: &[Contents], codec: Codec, producer: Option<ProducerSequence>) -> RecordBatch {
    let mut builder = RecordBatchBuilder::new();
    for (key, value, headers) in contents {
        let headers =
            headers.iter().map(|(name, it)| Header { name: name.as_bytes(), value: it.as_deref() });
        let headers = OwnedHeaders::from_iter(headers);
        let mut record = Message::new(0, key.as_deref(), value.as_deref());
        (record.timestamp, record.headers) =
            (Timestamp::new(TIME, TimestampKind::CreateTime), headers.view());
        let foreseen = builder.len_with(&record);
        builder.push(&record).unwrap();
        assert_eq!(builder.len(), foreseen);
    }
    builder.finish(codec, producer).unwrap()
}

fn as_kafka(contents: &[Contents], producer: ProducerSequence) -> Vec<Record> {
    let record = |(index, (key, value, headers)): (i32, Contents)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: producer.producer_id,
        producer_epoch: producer.epoch,
        timestamp_type: TimestampType::Creation,
        offset: index.into(),
        sequence: producer.base_sequence + index,
        timestamp: TIME,
        key,
        value,
        headers: headers.into_iter().map(|(name, value)| (name.into(), value)).collect(),
    };
    (0..).zip(contents.iter().cloned()).map(record).collect()
}

fn encode_as_kafka(records: &[Record]) -> Bytes {
    let (mut out, compression) = (BytesMut::new(), Compression::None);
    let options = RecordEncodeOptions { version: 2, compression };
    RecordBatchEncoder::encode(&mut out, records, &options).unwrap();
    out.freeze()
}

fn contents_of(batch: &StoredBatch) -> Vec<Contents> {
    let owned = |field: Option<&[u8]>| field.map(Bytes::copy_from_slice);
    let header = |it: Header| (String::from_utf8_lossy(it.name).into_owned(), owned(it.value));
    let records = batch.messages.iter();
    records
        .map(|it| (owned(it.key), owned(it.value), it.headers.iter().map(header).collect()))
        .collect()
}

fn read_one(log: &Bytes, limits: Limits) -> Result<StoredBatch, MessageErrorKind> {
    let mut batches = read_batches(&log.clone().into(), limits);
    let batch = batches.next().unwrap().map_err(|error| error.kind);
    assert!(batches.next().is_none());
    batch
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_batch_has_the_bytes_that_kafka_gives_it(
        contents in contents(),
        (producer_id, epoch, base_sequence) in (0..i64::MAX, 0..i16::MAX, 0..i32::MAX - 100),
    ) {
        let producer = ProducerSequence { producer_id, epoch, base_sequence };
        let (batch, records) = (build(&contents, Codec::None, Some(producer)), as_kafka(&contents, producer));
        assert_eq!(RecordBatchDecoder::decode(&mut batch.as_bytes().clone()).unwrap().records, records);
        assert_eq!(batch.as_bytes(), &encode_as_kafka(&records));
    }

    #[test]
    fn kafkas_batch_is_read_with_its_offsets_and_times(
        contents in contents(),
        (first, step) in (0..i64::MAX / 2, 1..5_i32),
    ) {
        let producer = ProducerSequence { producer_id: 5, epoch: 6, base_sequence: 7 };
        let mut records = as_kafka(&contents, producer);
        for (index, record) in (0..).zip(&mut records) {
            // Compaction leaves gaps in the offsets and the sequence numbers alike.
            (record.offset, record.sequence) = (first + i64::from(index * step), 7 + index * step);
            record.timestamp = TIME - i64::from(index % 7) * 1000;
        }
        let batch = read_one(&encode_as_kafka(&records), Limits::default()).unwrap();
        assert_eq!(contents_of(&batch), contents);
        assert!(batch.messages.iter().map(|it| (it.offset, it.timestamp.unwrap().millis)).eq(records.iter().map(|it| (it.offset, it.timestamp))));
        assert_eq!(batch.header.offsets, first..records.last().unwrap().offset + 1);
        assert_eq!(batch.header.producer, Some(producer));
    }

    #[test]
    fn a_batch_survives_every_codec_but_no_damage(contents in contents(), place: usize, flip in 1..=255_u8) {
        for codec in Codec::ALL.into_iter().chain([Codec::Zstd]) {
            let log = build(&contents, codec, None).as_bytes().clone();
            assert_eq!(contents_of(&read_one(&log, Limits::default()).unwrap()), contents);
            assert_eq!(read_batches(&log.slice(..place % log.len()).into(), Limits::default()).count(), 0);

            let mut damaged = log.to_vec();
            damaged[CRC.end + place % (log.len() - CRC.end)] ^= flip;
            let Err(MessageErrorKind::Checksum { computed, .. }) = read_one(&damaged.clone().into(), Limits::default()) else {
                panic!("the damage went unnoticed");
            };
            damaged[CRC].copy_from_slice(&computed.to_be_bytes());
            if let Ok(batch) = read_one(&damaged.into(), Limits::default()) {
                assert!(batch.messages.iter().all(|record| batch.header.offsets.contains(&record.offset)));
            }
        }
    }
}

#[test]
fn a_batch_does_not_inflate_past_the_limit() {
    let mut limits = Limits::default();
    limits.max_decompressed_bytes = 1000;
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let batch = build(&[(None, Some(vec![0; 1000].into()), vec![])], codec, None);
        let too_large = MessageErrorKind::Decompress(codec, DecompressError::TooLarge(1000));
        assert_eq!(read_one(batch.as_bytes(), limits).unwrap_err(), too_large);
    }
}

#[test]
fn only_the_batches_of_aborted_transactions_are_taken_out() {
    // A producer's id, and whether it writes a record, aborts or commits.
    let log = [
        (1, None),
        (2, None),
        (1, Some(0)),
        (1, None),
        (2, Some(1)),
        (1, Some(1)),
        (2, None),
        (2, Some(0)),
    ];
    let batches = (0..).zip(log).map(|(offset, (producer_id, marker))| {
        let key = marker.map(|kind: u8| Bytes::from(vec![0, 0, 0, kind]));
        let producer = ProducerSequence { producer_id, epoch: 0, base_sequence: 0 };
        let record = as_kafka(&[(key, None, vec![])], producer).remove(0);
        encode_as_kafka(&[Record {
            offset,
            transactional: true,
            control: marker.is_some(),
            ..record
        }])
    });
    let log = MessageSet::from(Vec::from_iter(batches).concat());
    let read = |log: &MessageSet| {
        let runs = Vec::from_iter(log.unpack(Limits::default()).within(0..8).map(Result::unwrap));
        assert_eq!(runs.last().unwrap().offsets().end, 8);
        let passed = runs.iter().flat_map(|run| run.transaction_offsets().flatten());
        (Vec::from_iter(runs.iter().flatten().map(|it| it.offset)), Vec::from_iter(passed))
    };
    assert_eq!(read(&log), (vec![0, 1, 3, 6], vec![2, 4, 5, 7]));
    let aborted = [(2, 6), (1, 0)]
        .map(|(producer_id, first_offset)| AbortedTransaction { producer_id, first_offset });
    assert_eq!(read(&log.without_aborted(&aborted)), (vec![1, 3], vec![0, 2, 4, 5, 6, 7]));
    let markers = log.entries().filter_map(|entry| entry.marker());
    assert_eq!(Vec::from_iter(markers), [(1, false), (2, true), (1, true), (2, false)]);
}

#[test]
fn sequence_numbers_wrap_as_kafkas_do() {
    let last = ProducerSequence { producer_id: 1, epoch: 0, base_sequence: i32::MAX };
    assert_eq!([1, 2, (1 << 31) + 1].map(|count| last.advanced(count).base_sequence), [0, 1, 0]);
}
