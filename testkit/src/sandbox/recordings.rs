//! Serving what was recorded elsewhere.

use kafka08_protocol::MessageSet;

use super::Sandbox;
use crate::{Error, Fault, Matcher, Result};

/// A partition's number comes from a file, and every partition below it has to be made too.
const MAX_PARTITIONS: i32 = 1 << 14;

/// Recordings. `kafka08-replay` gets them out of captures and log files.
impl Sandbox {
    /// Makes `set` the log of a partition that is empty or does not exist yet. Its entries keep
    /// their bytes and offsets, and `first_offset`, which may lie in the first, is the earliest.
    pub fn load(
        &self,
        topic: &str,
        partition: i32,
        first_offset: i64,
        set: &MessageSet,
    ) -> Result<()> {
        if !(0..MAX_PARTITIONS).contains(&partition) {
            return Err(Error::UnloadablePartition { topic: topic.to_owned(), partition });
        }
        let missing = (0..=partition).filter(|id| self.offsets(topic, *id).is_err()).count() as i32;
        match missing {
            0 => {}
            _ if missing > partition => self.create_topic(topic, missing)?,
            _ => self.add_partitions(topic, missing)?,
        }
        self.append_raw(topic, partition, set.as_bytes())?;
        self.drop_offsets_before(topic, partition, first_offset)
    }

    /// Answers the next requests that match with these bodies, one each, whatever they ask. Each
    /// goes behind a correct size and correlation id. After the last, the sandbox answers again.
    ///
    /// A recorded Metadata or ConsumerMetadata reply would send the client to the brokers that it
    /// names, so leave those to the sandbox.
    pub fn answer_with(
        &self,
        requests: impl Into<Matcher>,
        bodies: impl IntoIterator<Item = impl Into<Vec<u8>>>,
    ) {
        let requests = requests.into();
        for body in bodies {
            self.intercept(requests.clone(), 1, Fault::Body(body.into()));
        }
    }
}
