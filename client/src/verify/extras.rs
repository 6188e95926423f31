//! Comparing what records have had since Kafka 0.10 and 0.11, which a fingerprint leaves out.

use std::hash::Hasher;

use kafka08_protocol::{Headers, Timestamp};
use twox_hash::XxHash64;

use super::FindingKind;

/// A hash of a record's time, and one of its headers. Each is 0 if the record has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extras {
    /// The hash of the milliseconds. Who set them is left out, since a copy's time is its producer's.
    pub time: u32,
    /// The hash of the names and values, in order.
    pub headers: u32,
}

impl Extras {
    /// Those of a record with this time and these headers.
    #[inline]
    pub fn of(timestamp: Option<Timestamp>, headers: Headers<'_>) -> Self {
        let nonzero = |hash: u64| (hash as u32).max(1);
        let time = timestamp.map(|it| XxHash64::oneshot(0, &it.millis.to_be_bytes()));
        let headers = (!headers.is_empty()).then(|| {
            let mut hasher = XxHash64::with_seed(0);
            for field in headers.iter().flat_map(|it| [Some(it.name), it.value]) {
                hasher.write_i64(field.map_or(-1, |bytes| bytes.len() as i64));
                hasher.write(field.unwrap_or_default());
            }
            hasher.finish()
        });
        Self { time: time.map_or(0, nonzero), headers: headers.map_or(0, nonzero) }
    }

    /// Whether the record has neither.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// How a `copy` differs from this original. A copy of a record that has no time may have any.
    pub fn difference(self, copy: Self) -> Option<FindingKind> {
        if self.headers != copy.headers {
            Some(FindingKind::OtherHeaders)
        } else {
            (self.time != 0 && self.time != copy.time).then_some(FindingKind::OtherTime)
        }
    }
}
