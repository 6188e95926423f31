//! The kafka08 side of each comparison. Each job runs in a new process, so that its CPU time and
//! memory can be measured alone.

use std::io::Write;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use kafka08::consumer::{Consumer, ConsumerConfig, OffsetReset};
use kafka08::receiver::decode::BytesDecoder;

use crate::baseline;
use crate::load::touch;

/// The peers written for this benchmark take the same arguments.
#[derive(Parser)]
pub(crate) struct Job {
    work: Work,
    zookeeper: String,
    broker: String,
    topic: String,
    partitions: usize,
    records: u64,
    /// How much the loops ask of each partition.
    fetch_bytes: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Work {
    /// Touches each record as a member of a group.
    Count,
    /// Prints each value at once.
    Echo,
    /// Touches each record behind the write-ahead log.
    Receive,
    ReceiveWithoutLog,
    /// Touches each record of a direct stream, in its chunk.
    Direct,
    /// The same through the bytes decoder.
    DirectDecoded,
    Fetch,
    FetchAndCheck,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) records: u64,
    pub(crate) checksum: u64,
    pub(crate) start: Option<Instant>,
}

impl Tally {
    #[inline]
    pub(crate) fn add(&mut self, value: &[u8]) {
        self.start.get_or_insert_with(Instant::now);
        self.records += 1;
        self.checksum = self.checksum.wrapping_add(touch(value));
    }

    fn report(&self) {
        let seconds = self.start.unwrap().elapsed().as_secs_f64();
        println!("{} {} {seconds}", self.records, self.checksum);
    }
}

impl Job {
    pub(crate) async fn run(self) {
        let Self { broker, topic, partitions, records, fetch_bytes, .. } = &self;
        let fetch = |checks_crcs| {
            baseline::read(broker, topic, *partitions, *records, fetch_bytes.unwrap(), checks_crcs)
        };
        match self.work {
            Work::Count => {
                let mut tally = Tally::default();
                let consumer = self.consume(|value| tally.add(value)).await;
                tally.report();
                consumer.close().await.unwrap();
            }
            Work::Echo => {
                let echo = |value: &[u8]| std::io::stdout().write_all(&[value, b"\n"].concat());
                self.consume(|value| echo(value).unwrap()).await.close().await.unwrap();
            }
            Work::Receive => self.receive(true).await,
            Work::ReceiveWithoutLog => self.receive(false).await,
            Work::Direct => self.read_directly(false).await,
            Work::DirectDecoded => self.read_directly(true).await,
            Work::Fetch => fetch(false).report(),
            Work::FetchAndCheck => fetch(true).report(),
        }
    }

    async fn consume(&self, mut each: impl FnMut(&[u8])) -> Consumer {
        let config = ConsumerConfig::new(&self.zookeeper, new_group());
        let config = config.offset_reset(Some(OffsetReset::Smallest));
        let mut consumer = Consumer::connect(config).await.unwrap();
        let mut stream =
            consumer.create_message_streams([(&self.topic, 1)]).await.unwrap().remove(0);
        for _ in 0..self.records {
            each(stream.next_record().await.unwrap().unwrap().value.unwrap());
        }
        consumer
    }

    async fn receive(&self, has_log: bool) {
        let folder = tempfile::tempdir().unwrap();
        let stream = kafka08::create_stream(&self.zookeeper, new_group(), [(&self.topic, 1)])
            .properties([("auto.offset.reset", "smallest")])
            .decoders(BytesDecoder, BytesDecoder);
        let stream = if has_log { stream.write_ahead_log(folder.path()) } else { stream };
        let mut receiver = stream.start().await.unwrap();
        // A whole batch is fetched and synced before its first record is seen.
        let mut tally = Tally { start: Some(Instant::now()), ..Tally::default() };
        receiver.drain();
        while tally.records < self.records {
            let batch = receiver.next_batch().await.unwrap().unwrap();
            batch.records().for_each(|record| tally.add(&record.unwrap().value.unwrap()));
            batch.ack().await.unwrap();
        }
        tally.report();
        receiver.stop().await.unwrap();
    }

    async fn read_directly(&self, decodes: bool) {
        let mut tally = Tally { start: Some(Instant::now()), ..Tally::default() };
        let stream = kafka08::create_direct_stream(&self.broker, [&self.topic])
            .properties([("auto.offset.reset", "smallest")])
            .decoders(BytesDecoder, BytesDecoder);
        let mut stream = stream.start().await.unwrap();
        stream.drain();
        while let Some(batch) = stream.next_batch().await.unwrap() {
            if decodes {
                let mut records = batch.records();
                while let Some(record) = records.next_record().await.unwrap() {
                    tally.add(&record.value.unwrap());
                }
            } else {
                let mut chunks = batch.chunks();
                while let Some(chunk) = chunks.next_chunk().await.unwrap() {
                    chunk.records().for_each(|record| tally.add(record.value.unwrap()));
                }
            }
        }
        tally.report();
    }
}

fn new_group() -> String {
    format!("group-{}", fastrand::u64(..))
}
