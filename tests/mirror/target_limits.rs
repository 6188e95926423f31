//! A target with quotas, one that is too old, and one that keeps rejecting a batch.

use kafka08::client::{NewRecord, ProducerConfig};
use kafka08::protocol::Codec;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::support::*;
use crate::harness::jvm::Record;
use crate::harness::{Process, wait_until};
use crate::program::support::{Ended, ended};
use crate::status::{get, metrics_address};

const PRODUCE: i16 = 0;
const METADATA: i16 = 3;
const API_VERSIONS: i16 = 18;

impl Scene<'_> {
    pub(super) async fn write_kilobytes(&self, count: usize) {
        let producer = self.producer(ProducerConfig::default());
        for _ in 0..count {
            let record = NewRecord::to(&self.topic).partition(0).value(&[7; 1000]);
            producer.send(record).await.unwrap();
        }
        producer.flush().await.unwrap();
    }

    /// Sets a quota, and returns the flags for a client that has it and has short deadlines.
    pub(super) async fn under_quota(&self, key: &str, bytes_per_second: u64) -> String {
        let client = self.source.unique("client");
        self.java().set_quota(&client, key, bytes_per_second).await;
        format!(
            "--to-set client.id={client} --to-set socket.timeout.ms=5000 --to-set connect.timeout.ms=3000"
        )
    }

    /// Puts a relay before the target's broker, which has `edit` change each reply. It is given the
    /// API key, and the reply from its correlation id on. Returns the flag that uses the relay.
    async fn with_edited_replies(&self, edit: fn(i16, &mut [u8])) -> String {
        async fn read_frame(from: &mut TcpStream) -> std::io::Result<Vec<u8>> {
            let size = from.read_u32().await?;
            let mut frame = [&size.to_be_bytes()[..], &vec![0; size as usize]].concat();
            from.read_exact(&mut frame[4..]).await.map(|_| frame)
        }
        async fn relay(
            mut client: TcpStream,
            broker: String,
            edit: fn(i16, &mut [u8]),
        ) -> std::io::Result<()> {
            let mut broker = TcpStream::connect(broker).await?;
            loop {
                let request = read_frame(&mut client).await?;
                broker.write_all(&request).await?;
                let mut reply = read_frame(&mut broker).await?;
                edit(i16::from_be_bytes([request[4], request[5]]), &mut reply[4..]);
                client.write_all(&reply).await?;
            }
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let broker = self.target.brokers().to_owned();
        let flag = format!("--to-set address.map={broker}={}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, broker.clone(), edit));
            }
        });
        flag
    }
}

#[test]
#[ignore = "needs real servers"]
fn a_write_quota_is_waited_out_and_named_and_every_record_is_counted() {
    from_real(1, &[], async |scene| {
        let flags = scene.under_quota("producer_byte_rate", 50_000).await;
        scene.write_kilobytes(1300).await;
        let mut drain =
            Process::spawn(&mut scene.mirror(&format!("-e {flags} --metrics 127.0.0.1:0")));
        let address = metrics_address(&drain).await;
        let is_named =
            async || get(&address, "/health").contains("its quota throttles this client");
        wait_until("the status names the quota", is_named).await;
        let ended = Ended::of(&mut drain).await;
        ended.assert(0, "copied 1300 records");
        assert!(!ended.stderr.contains("still trying"), "{}", ended.stderr);
        assert_eq!(scene.java().read(&scene.topic).await.len(), 1300);
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_read_quota_only_makes_verify_slower() {
    from_real(1, &[], async |scene| {
        let flags = scene.under_quota("consumer_byte_rate", 50_000).await;
        scene.create_on_target(&[("max.message.bytes", "50000")]).await;
        scene.write_kilobytes(1000).await;
        scene.drain("").await.assert(0, "");
        let verified = ended(scene.verify(&format!("--contents {flags}"))).await;
        verified.assert(0, "complete: 1000 records");
        verified.assert(0, "a quota throttles this client's Fetch requests");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_read_quota_that_no_batch_fits_into_is_named() {
    from_real(1, &[], async |scene| {
        let flags = scene.under_quota("consumer_byte_rate", 40_000).await;
        let producer = scene.producer(ProducerConfig::default());
        let large = NewRecord::to(&scene.topic).partition(0).value(&[7; 700_000]);
        producer.send(large).await.unwrap().await.unwrap();
        scene.drain("").await.assert(0, "");
        let mut verify = Process::spawn(&mut scene.verify(&format!("--contents {flags}")));
        // It gives up after a minute, which is as long as one wait of the harness may take.
        tokio::time::sleep(std::time::Duration::from_secs(50)).await;
        Ended::of(&mut verify).await.assert(1, "raise this client's consumer_byte_rate");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_target_before_2_8_is_refused_at_once_and_error_59_is_explained() {
    from_real(1, &[], async |scene| {
        scene.write(0, 0..10).await;
        // Kafka 2.7 serves Metadata up to version 9.
        let as_2_7 = scene.with_edited_replies(|key, reply| {
            let apis = reply[10..].chunks_mut(6).filter(|_| key == API_VERSIONS);
            for api in apis.filter(|api| api[..2] == METADATA.to_be_bytes()) {
                api[4..].copy_from_slice(&9_i16.to_be_bytes());
            }
        });
        let as_2_7 = as_2_7.await;
        for flags in ["--dry-run", "-e", ""] {
            let ended = ended(scene.mirror(&format!("{flags} {as_2_7}"))).await;
            ended.assert(1, "mirroring needs Kafka 2.8 or later");
        }
        assert!(!scene.java().topics().await.contains(&scene.topic));

        scene.drain("").await.assert(0, "");
        scene.write(0, 10..20).await;
        let forgetful = scene.with_edited_replies(|key, reply| {
            if key == PRODUCE {
                // After the one topic's name come the count of its partitions, and the number of one.
                let error_at = 10 + usize::from(reply[9]) + 8;
                reply[error_at..][..2].copy_from_slice(&59_i16.to_be_bytes());
            }
        });
        scene.drain(&forgetful.await).await.assert(1, "has forgotten the mirror's producer");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_sequence_number_that_never_fits_ends_the_partition() {
    from_real(1, &[], async |scene| {
        scene.write(0, 0..10).await;
        scene.drain("").await.assert(0, "");
        // Another producer's record shifts the end, and retention then hides it.
        let record = Record { partition: 0, key: None, value: None };
        scene.java().send(&scene.topic, &record, &[]).await;
        scene.java().delete_records(&scene.topic, 0, 11).await;
        scene.write(0, 10..20).await;
        scene.source.znodes().set(&scene.group_node("offsets", 0), "11").await;
        let ended = scene.drain("--to-set socket.timeout.ms=2000").await;
        ended.assert(1, "keeps rejecting a batch at offset 11 with error 45");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_sound_batch_above_a_limit_is_to_be_read_and_not_skipped() {
    from_real(1, &[], async |scene| {
        let producer = scene.producer(ProducerConfig::default().codec(Codec::Gzip));
        let large = NewRecord::to(&scene.topic).partition(0).value(&[7; 200_000]);
        producer.send(large).await.unwrap().await.unwrap();
        let refused = scene.drain("-X limit.decompressed.bytes=100000").await;
        refused.assert(1, "to read it, raise limit.decompressed.bytes");
        assert!(!refused.stderr.contains("skip.corrupt"), "{}", refused.stderr);
        scene.drain("-z gzip").await.assert(0, "copied 1 records");
        let verify = scene.verify("--contents --to-set limit.decompressed.bytes=100000");
        ended(verify).await.assert(1, "raise limit.decompressed.bytes in the target's settings");
    });
}
