//! The positions that `-o` and `--to` take.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use chrono::DateTime;
use kafka08::client::{Cluster, Start, TopicPartition};

use crate::failure::Outcome;

const EXPECTED: &str = "expected beginning, end, an offset, a negative number, s@MILLISECONDS, or a \
                        time with its zone such as 2016-03-01T09:00:00Z";

/// Where to start in each partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Position {
    Offset(Start),
    Time(SystemTime),
}

/// One value of `consume -o`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OffsetFlag {
    From(Position),
    /// At the group's offsets.
    Stored,
    Until(SystemTime),
}

impl Position {
    /// What this means in each of `partitions`. A time is never placed after a record of that time.
    pub(crate) async fn starts(
        self,
        cluster: &Cluster,
        partitions: &[TopicPartition],
    ) -> Outcome<BTreeMap<TopicPartition, Start>> {
        Ok(match self {
            Self::Offset(start) => partitions.iter().map(|it| (it.clone(), start)).collect(),
            Self::Time(time) => {
                let around = cluster.offsets_around(partitions, time).await?;
                tell_of_segments(&around, "starts early", "before");
                around.into_iter().map(|(of, range)| (of, Start::At(range.start))).collect()
            }
        })
    }

    /// The offset that this is at in each of `partitions`.
    pub(crate) async fn offsets(
        self,
        cluster: &Cluster,
        partitions: &[TopicPartition],
    ) -> Outcome<BTreeMap<TopicPartition, i64>> {
        let starts = self.starts(cluster, partitions).await?;
        let held = cluster.held_offsets(partitions).await?;
        Ok(held.iter().map(|(each, held)| (each.clone(), starts[each].resolve(held))).collect())
    }
}

/// For each of `partitions`, an offset that is above every record up to `time`.
pub(crate) async fn ends_at(
    cluster: &Cluster,
    partitions: &[TopicPartition],
    time: SystemTime,
) -> Outcome<BTreeMap<TopicPartition, i64>> {
    let around = cluster.offsets_around(partitions, time).await?;
    tell_of_segments(&around, "ends late", "after");
    Ok(around.into_iter().map(|(partition, range)| (partition, range.end)).collect())
}

fn tell_of_segments(around: &BTreeMap<TopicPartition, Range<i64>>, effect: &str, side: &str) {
    let doubtful =
        around.values().map(|range| range.end - range.start).fold(0, i64::saturating_add);
    if doubtful > 0 {
        tracing::info!(
            "Kafka 0.8 knows times only by segment, so this {effect}: up to {doubtful} records are \
             from {side} that time"
        );
    }
}

/// Reads `beginning`, `end`, `N`, `-N`, `s@MILLISECONDS` or an RFC 3339 time.
pub(crate) fn parse_position(text: &str) -> Result<Position, &'static str> {
    let start = match (text, text.parse::<i64>()) {
        ("beginning", _) => Start::Beginning,
        ("end", _) => Start::End,
        (_, Ok(count)) if text.starts_with('-') => Start::BeforeEnd(count.unsigned_abs()),
        (_, Ok(offset)) if offset < i64::MAX - 1 => Start::At(offset),
        _ => {
            let time = text.strip_prefix("s@").map_or_else(|| parse_rfc_3339(text), parse_time);
            return time.map(Position::Time).ok_or(EXPECTED);
        }
    };
    Ok(Position::Offset(start))
}

/// Reads what [`parse_position`] does, and `stored` and `e@TIME`.
pub(crate) fn parse_offset_flag(text: &str) -> Result<OffsetFlag, &'static str> {
    match text.strip_prefix("e@") {
        Some(time) => parse_time(time).map(OffsetFlag::Until).ok_or(EXPECTED),
        None if text == "stored" => Ok(OffsetFlag::Stored),
        None => parse_position(text).map(OffsetFlag::From),
    }
}

fn parse_time(text: &str) -> Option<SystemTime> {
    let since_epoch = |millis| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis));
    text.parse().map_or_else(|_| parse_rfc_3339(text), since_epoch)
}

fn parse_rfc_3339(text: &str) -> Option<SystemTime> {
    DateTime::parse_from_rfc3339(text).ok().map(SystemTime::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_milliseconds_or_rfc_3339_with_its_zone() {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_456_822_800);
        for text in ["s@1456822800000", "2016-03-01T09:00:00Z", "s@2016-03-01T10:00:00+01:00"] {
            assert_eq!(parse_position(text), Ok(Position::Time(time)), "{text}");
        }
        assert_eq!(parse_offset_flag("e@1456822800000"), Ok(OffsetFlag::Until(time)));
        for text in
            ["2016-03-01T09:00:00", "2016-03-01", "s@", "s@-1", "e@1", "9223372036854775807"]
        {
            assert!(parse_position(text).is_err(), "{text}");
        }
    }
}
