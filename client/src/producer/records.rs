//! A batch's records, in the message format that its broker takes.

use kafka08_protocol::api::ProduceRequest;
use kafka08_protocol::{
    Codec, EncodeError, Limits, Message, MessageSet, MessageSetBuilder, Messages,
    RecordBatchBuilder, Timestamp, TimestampKind,
};

use super::NewRecord;
use crate::connection::{ConnectionKind, Versions};
use crate::{Address, Cluster, Error, TopicPartition};

/// The version of Produce, from Kafka 2.1, that takes zstd.
const WITH_ZSTD: i16 = 7;

/// A message format, named by what it adds to the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Format {
    #[default]
    Plain,
    Timestamps,
    Headers,
}

/// Records that are being gathered.
pub(super) struct Records {
    builder: Builder,
    count: usize,
    pub(super) format: Format,
    /// The earliest format that holds all that the application gave.
    needed: Format,
}

enum Builder {
    Set(MessageSetBuilder),
    Batch(RecordBatchBuilder),
}

/// Records that are ready to be sent. Cloning shares the memory.
#[derive(Clone)]
pub(super) struct Encoded {
    pub(super) set: MessageSet,
    pub(super) count: usize,
    format: Format,
    needed: Format,
}

impl Format {
    /// The format that a broker takes, with the version of Produce that carries it.
    pub(super) fn of_broker(versions: &Versions) -> (Self, i16) {
        match versions.of::<ProduceRequest>().map_or(0, |served| *served.end()) {
            version @ 3.. => (Self::Headers, version),
            2 => (Self::Timestamps, 2),
            _ => (Self::Plain, 0),
        }
    }

    pub(super) fn needed_by(record: &NewRecord<'_>) -> Self {
        match (record.headers.is_empty(), record.timestamp) {
            (false, _) => Self::Headers,
            (true, Some(_)) => Self::Timestamps,
            (true, None) => Self::Plain,
        }
    }
}

impl Cluster {
    /// Fails if one of the brokers could not store a record that has a time, or one that has headers.
    #[doc(hidden)]
    pub async fn check_stores(&self, has_time: bool, has_headers: bool) -> Result<(), Error> {
        if !(has_time || has_headers) {
            return Ok(());
        }
        let metadata = self.for_checked_action().metadata().await?;
        // One that is down shows its version when it is sent a record.
        for broker in metadata.brokers().iter().filter_map(Address::of) {
            let Ok(connection) = self.connection(ConnectionKind::Calls, &broker).await else {
                continue;
            };
            match Format::of_broker(&connection.versions).0 {
                Format::Plain | Format::Timestamps if has_headers => {
                    return Err(Error::NoHeaders { broker });
                }
                Format::Plain => return Err(Error::NoTimestamps { broker }),
                _ => {}
            }
        }
        Ok(())
    }

    /// The errors for a record that has a time, and for one that has headers, if the topic's settings
    /// would make a broker drop those without saying so. Settings that cannot be read count as harmless.
    #[doc(hidden)]
    pub async fn not_kept_in(&self, topic: &str) -> Result<[Option<Error>; 2], Error> {
        const FORMAT: &str = "message.format.version";
        let (cluster, first) = (self.for_checked_action(), TopicPartition::new(topic, 0));
        if cluster.metadata().await?.partitions(topic).is_err()
            || !cluster.keeps_times_and_headers(&first).await?.1
        {
            return Ok([None, None]);
        }
        let config = match cluster.topic_config(topic).await {
            Err(error) if error.is_retriable() => return Err(error),
            config => config.unwrap_or_default(),
        };
        let refusal = |key: &str, values: &[&str], is_about_headers| {
            let value =
                config.get(key).filter(|it| values.iter().any(|start| it.starts_with(start)))?;
            let (topic, setting) = (topic.to_owned(), format!("{key}={value}"));
            Some(Error::NotKept { topic, setting, is_about_headers })
        };
        let times = refusal("message.timestamp.type", &["LogAppendTime"], false);
        Ok([
            times.or(refusal(FORMAT, &["0.8", "0.9"], false)),
            refusal(FORMAT, &["0.8", "0.9", "0.10"], true),
        ])
    }
}

impl Records {
    pub(super) fn new(format: Format) -> Self {
        let builder = match format {
            Format::Headers => Builder::Batch(RecordBatchBuilder::new()),
            _ => Builder::Set(MessageSetBuilder::new()),
        };
        Self { builder, count: 0, format, needed: Format::Plain }
    }

    /// The size so far, before compression.
    pub(super) fn len(&self) -> usize {
        match &self.builder {
            Builder::Set(set) => set.len(),
            Builder::Batch(batch) => batch.len(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Adds `record`, which this format must be able to hold.
    pub(super) fn push(&mut self, record: &NewRecord<'_>) -> Result<(), EncodeError> {
        let mut message = Message::new(0, record.key, record.value);
        let kind = TimestampKind::CreateTime;
        message.timestamp = record.timestamp.map(|millis| Timestamp { millis, kind });
        message.headers = record.headers;
        self.needed = self.needed.max(Format::needed_by(record));
        self.push_message(message)
    }

    /// Where the format has times, a message without one gets the present.
    fn push_message(&mut self, mut message: Message<'_>) -> Result<(), EncodeError> {
        let (offset, Message { key, value, .. }) = (self.count as i64, message);
        match &mut self.builder {
            Builder::Set(set) if self.format == Format::Plain => set.push(offset, key, value)?,
            Builder::Set(set) => {
                set.push_timed(
                    offset,
                    message.timestamp.unwrap_or_else(Timestamp::now).millis,
                    key,
                    value,
                )?;
            }
            Builder::Batch(batch) => {
                message.timestamp.get_or_insert_with(Timestamp::now);
                batch.push(&message)?;
            }
        }
        self.count += 1;
        Ok(())
    }

    pub(super) fn finish(self, codec: Codec) -> Result<Encoded, EncodeError> {
        let set = match self.builder {
            Builder::Set(set) => set.finish(codec)?,
            Builder::Batch(batch) => batch.finish(codec, None)?.to_set(),
        };
        Ok(Encoded { set, count: self.count, format: self.format, needed: self.needed })
    }
}

impl Encoded {
    pub(super) fn unpack(&self) -> Vec<Messages> {
        let mut limits = Limits::default();
        limits.max_decompressed_bytes = i32::MAX as usize;
        let runs = self.set.unpack(limits).collect::<Result<_, _>>();
        runs.expect("the producer has just written these records")
    }

    /// The first `count` records, and the rest.
    pub(super) fn split(&self, count: usize) -> Result<[Records; 2], EncodeError> {
        self.rebuild(self.format, count)
    }

    /// The set as `broker` takes it. It was built for another release only at a producer's start,
    /// or during a rolling upgrade.
    pub(super) fn for_broker(
        &self,
        broker: &Address,
        versions: &Versions,
        codec: Codec,
    ) -> Result<MessageSet, Error> {
        let (format, version) = Format::of_broker(versions);
        let broker = || broker.clone();
        if codec == Codec::Zstd && version < WITH_ZSTD {
            Err(Error::BrokerTooOld { broker: broker(), feature: "zstd", needs: "2.1" })
        } else if format == self.format {
            Ok(self.set.clone())
        } else if format >= self.needed {
            let [all, _] = self.rebuild(format, self.count)?;
            Ok(all.finish(codec)?.set)
        } else if self.needed == Format::Headers {
            Err(Error::NoHeaders { broker: broker() })
        } else {
            Err(Error::NoTimestamps { broker: broker() })
        }
    }

    fn rebuild(&self, format: Format, count: usize) -> Result<[Records; 2], EncodeError> {
        let mut parts = [(); 2].map(|()| Records { needed: self.needed, ..Records::new(format) });
        for (index, message) in self.unpack().iter().flatten().enumerate() {
            parts[usize::from(index >= count)].push_message(message)?;
        }
        Ok(parts)
    }
}
