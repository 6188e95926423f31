//! Whose records an existing topic of the target holds.

use futures::{StreamExt, TryStreamExt, stream};
use kafka08_client::TopicPartition;

use crate::clusters::{Clusters, RealClusters};
use crate::copy::tail::Tail;
use crate::state::TopicState;
use crate::target::Target;
use crate::target_records::{FETCH_BYTES, read_chunk};
use crate::{CopyError, Refusal};

const LOOKUPS_AT_ONCE: usize = 8;

/// What the last records of a topic's partitions show.
#[derive(Debug, Default)]
pub(crate) struct Contents {
    /// Whether it has ever had a record.
    pub(super) is_written: bool,
    /// Whether a partition ends in a record of a mirror or a load.
    pub(crate) has_copies: bool,
    /// The refusal of the first partition that another producer has written.
    pub(super) other_writer: Option<CopyError>,
}

impl Contents {
    pub(crate) async fn read(
        target: &Target,
        topic: &str,
        count: usize,
    ) -> Result<Self, CopyError> {
        let lookups = (0..count as i32).map(|number| async move {
            let partition = TopicPartition::new(topic, number);
            let read = async |at| Ok(read_chunk(target, &partition, at, FETCH_BYTES).await?);
            let tail = Tail::behind_repeats(target.last_record(&partition).await?, read).await?;
            Ok::<_, CopyError>((partition, tail.map(|(tail, _)| tail)))
        });
        let mut tails = stream::iter(Vec::from_iter(lookups)).buffered(LOOKUPS_AT_ONCE);
        let mut contents = Self::default();
        while let Some((partition, tail)) = tails.try_next().await? {
            contents.is_written |= !matches!(tail, Ok(Tail { end: 0, .. }));
            contents.has_copies |= tail.as_ref().is_ok_and(|tail| tail.last.copy().is_some());
            contents.other_writer =
                contents.other_writer.or(tail.err().map(|it| it.of(&partition)));
        }
        Ok(contents)
    }
}

/// Whether a mirror of this source has begun any partition of the topic that the target has now.
pub(super) async fn is_mirrored(
    clusters: &RealClusters,
    topic: &str,
    state: &TopicState,
) -> Result<bool, CopyError> {
    for partition in clusters.histories_of(topic).await? {
        match clusters.read_history(&partition).await {
            Ok(stored) if state.has(&partition) && state.history(&stored).is_some() => {
                return Ok(true);
            }
            // A history that cannot be read stops only its own partition.
            Ok(_) | Err(CopyError::Refused(_, Refusal::BadHistory(_))) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}
