//! Whose records an existing topic of the target holds.

use futures::{StreamExt, TryStreamExt, stream};
use kafka08_client::TopicPartition;

use crate::clusters::{Clusters, RealClusters};
use crate::copy::tail::{Last, Tail};
use crate::state::TopicState;
use crate::{CopyError, Refusal};

const LOOKUPS_AT_ONCE: usize = 8;

/// What the last records of a topic's partitions show.
#[derive(Debug, Default)]
pub(super) struct Contents {
    /// Whether it has ever had a record.
    pub(super) is_written: bool,
    /// Whether a partition ends in a record of a mirror or a load.
    pub(super) has_copies: bool,
    /// The refusal of the first partition that another producer has written.
    pub(super) other_writer: Option<CopyError>,
}

impl Contents {
    pub(super) async fn read(
        clusters: &RealClusters,
        topic: &str,
        partitions: usize,
    ) -> Result<Self, CopyError> {
        let lookups = (0..partitions as i32).map(|number| async move {
            let partition = TopicPartition::new(topic, number);
            let found = clusters.target_end(&partition).await?;
            let tail = Tail::of(found).map_err(|refusal| CopyError::Refused(partition, refusal));
            Ok::<_, CopyError>(tail)
        });
        let mut tails = stream::iter(Vec::from_iter(lookups)).buffered(LOOKUPS_AT_ONCE);
        let mut contents = Self::default();
        while let Some(tail) = tails.try_next().await? {
            match tail {
                Ok(Tail { end, last }) => {
                    contents.is_written |= end > 0;
                    contents.has_copies |= matches!(last, Last::Copy(_) | Last::EarlierCopy(_));
                }
                Err(error) => {
                    return Ok(Self { is_written: true, other_writer: Some(error), ..contents });
                }
            }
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
    let names = clusters.source.node_children(&clusters.histories.topic_path(topic)).await?;
    for number in Vec::from_iter(names.iter().filter_map(|name| name.parse().ok())) {
        let partition = TopicPartition::new(topic, number);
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
