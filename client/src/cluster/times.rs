//! Finding offsets by time. From 0.10.1 a broker searches the records' timestamps. For records that
//! have none, all that it knows is when each segment file was last written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::future::try_join_all;
use kafka08_protocol::api::OffsetsRequest;

use super::Cluster;
use super::offsets::{Query, not_leader};
use crate::connection::ConnectionKind;
use crate::{Address, Error, TopicPartition};

/// Older JVMs round a file's modification time down to a whole second.
const FILE_TIME_RESOLUTION_MS: i64 = 1000;

impl Cluster {
    /// For each partition, the offsets among which `time` falls. Retriable errors are retried for
    /// `connect.timeout.ms`.
    ///
    /// Where records have timestamps, the range is empty, and lies at the first record whose time is
    /// not earlier. Otherwise it consists of whole segments: records below it were written before
    /// `time`, and those above it after `time`, by the leader's clock. If no segment is older than
    /// `time`, it has all such records: the leader may have copied its files from another replica,
    /// which makes all of them look new.
    ///
    /// Cancelling it closes the connections that it was using.
    pub async fn offsets_around(
        &self,
        partitions: &[TopicPartition],
        time: SystemTime,
    ) -> Result<BTreeMap<TopicPartition, Range<i64>>, Error> {
        let millis = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let millis = i64::try_from(millis).unwrap_or(i64::MAX);
        self.retrying(|| async {
            self.try_check_lookups(partitions).await?;
            let by_leader = self.ask_metadata().await?.by_leader(partitions, |it| it)?;
            let lookups =
                by_leader.iter().map(|(leader, led)| self.ask_around(leader, led, millis));
            Ok(try_join_all(lookups).await?.into_iter().flatten().collect())
        })
        .await
    }

    /// All answers must come from one broker, because replicas cut their segments differently.
    async fn ask_around(
        &self,
        leader: &Address,
        led: &[&TopicPartition],
        millis: i64,
    ) -> Result<Vec<(TopicPartition, Range<i64>)>, Error> {
        let ask = |query| async move {
            let answers = self.ask_offsets(leader, led, &[query]).await;
            let answers = answers.unwrap_or_else(|| Err(not_leader(led[0])))?;
            answers.into_iter().collect::<Result<Vec<_>, _>>()
        };
        let connection = self.connection(ConnectionKind::Calls, leader);
        let connection = self.while_leader(leader, &[led[0].clone()], connection).await;
        let versions = connection.unwrap_or_else(|| Err(not_leader(led[0])))?.versions.clone();
        let by_segment = async || {
            // The boundaries first: a record that is written meanwhile then lies above all of them.
            let boundaries = ask(Query::BOUNDARIES.of_segments()).await?;
            let certainly = (millis - FILE_TIME_RESOLUTION_MS).max(0);
            let certainly = ask(Query::at(certainly).of_segments()).await?;
            let possibly = ask(Query::at(millis).of_segments()).await?;
            let range = |(index, &partition): (usize, &&TopicPartition)| {
                let older = [&certainly, &possibly].map(|answers| answers[index].first().copied());
                let range = around(&boundaries[index], older);
                Ok((range.ok_or_else(|| Error::unanswered(partition))?, older[0].is_some()))
            };
            led.iter().enumerate().map(range).collect::<Result<Vec<_>, Error>>()
        };
        let partitions = led.iter().map(|&partition| partition.clone());
        if !versions.serves::<OffsetsRequest>(1) {
            return Ok(partitions.zip(by_segment().await?.into_iter().map(|it| it.0)).collect());
        }
        let held = ask(Query::BOUNDARIES).await?;
        let (first_timed, found) = (ask(Query::at(0)).await?, ask(Query::at(millis)).await?);
        let mut ranges = Vec::from_iter(held.iter().zip(first_timed).zip(found).map(
            |((held, first_timed), found)| {
                let found = found.first().map_or(held[0], |&found| found.min(held[0]));
                // Any records below the first that has a time may have been written at any time.
                let is_exact = first_timed.first().is_some_and(|&first| first < found);
                (if is_exact { found } else { held[1].min(found) })..found
            },
        ));
        if versions.serves::<OffsetsRequest>(0) && ranges.iter().any(|range| !range.is_empty()) {
            for (range, (segments, has_older)) in ranges.iter_mut().zip(by_segment().await?) {
                // Without an older segment, the first local one may not be the first.
                let start = if has_older { segments.start } else { range.start };
                let start = start.clamp(range.start, range.end);
                *range = start..segments.end.clamp(start, range.end);
            }
        }
        Ok(partitions.zip(ranges).collect())
    }
}

/// `boundaries` are the partition's end and the first offset of each segment, descending. The other
/// two are the first offsets of the newest segments that are certainly, and possibly, older than
/// the time.
fn around(boundaries: &[i64], [certainly, possibly]: [Option<i64>; 2]) -> Option<Range<i64>> {
    let (&end, &first) = (boundaries.first()?, boundaries.last()?);
    let next = |offset| boundaries.iter().copied().rfind(|&each| each > offset).unwrap_or(end);
    let start = certainly.map_or(first, next);
    Some(start..possibly.map_or(end, |offset| next(next(offset))).max(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_holds_every_segment_that_may_span_the_time() {
        let boundaries = [45, 40, 30, 20, 10];
        for (older, expected) in [
            ([None, None], 10..45),
            ([None, Some(10)], 10..30),
            ([Some(10), Some(10)], 20..30),
            ([Some(10), Some(20)], 20..40),
            ([Some(30), Some(30)], 40..45),
            ([Some(40), Some(40)], 45..45),
            ([Some(50), Some(50)], 45..45),
        ] {
            assert_eq!(around(&boundaries, older), Some(expected), "{older:?}");
        }
        assert_eq!(around(&[7], [Some(7), Some(7)]), Some(7..7));
    }
}
