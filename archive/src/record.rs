//! A record as the reader of any format gives it.

use std::borrow::Cow;

use kafka08_client::verify::Extras;
use kafka08_client::{Fingerprint, OwnedHeaders, Timestamp, TimestampKind};
#[cfg(feature = "parquet")]
use kafka08_protocol::Message;

/// The highest offset that is accepted, so that the offset after it does not overflow.
pub(crate) const LAST_OFFSET: i64 = i64::MAX - 1;

/// The most bytes in one record's headers. A small Parquet file can repeat one any number of times.
const MAX_HEADER_BYTES: usize = 256 << 20;

/// A record with its topic, partition and offset.
pub(crate) struct LocatedRecord<'a> {
    pub(crate) topic: Cow<'a, str>,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) key: Option<Cow<'a, [u8]>>,
    pub(crate) value: Option<Cow<'a, [u8]>>,
    pub(crate) timestamp: Option<Timestamp>,
    pub(crate) headers: OwnedHeaders,
}

impl LocatedRecord<'_> {
    /// The hash of its key and value, as in a [`Fingerprint`].
    pub(crate) fn hash(&self) -> u64 {
        Fingerprint::of_parts(self.offset, self.key.as_deref(), self.value.as_deref()).hash()
    }

    pub(crate) fn extras(&self) -> Extras {
        Extras::of(self.timestamp, self.headers.view())
    }

    #[cfg(feature = "parquet")]
    pub(crate) fn message(&self) -> Message<'_> {
        let mut message = Message::new(self.offset, self.key.as_deref(), self.value.as_deref());
        (message.timestamp, message.headers) = (self.timestamp, self.headers.view());
        message
    }
}

/// A float as an integer, unless it has a fraction or is so large that it may have been rounded.
pub(crate) fn whole_number(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < 1e15).then_some(number as i64)
}

/// The time that a file gives with `millis` and kcat's name for its `kind`.
pub(crate) fn timestamp(
    millis: Option<i64>,
    kind: Option<&[u8]>,
) -> Result<Option<Timestamp>, &'static str> {
    let kind = match kind {
        None | Some(b"create") => TimestampKind::CreateTime,
        Some(b"logappend") => TimestampKind::LogAppendTime,
        Some(b"unknown") => return Ok(None),
        Some(_) => return Err(r#"the type of a timestamp must be "create" or "logappend""#),
    };
    Ok(millis.and_then(|millis| Timestamp::new(millis, kind)))
}

/// The headers whose names and values alternate in `fields`.
pub(crate) fn headers<T: AsRef<[u8]>>(
    fields: impl IntoIterator<Item = Option<T>>,
) -> Result<OwnedHeaders, &'static str> {
    let (mut fields, mut headers) = (fields.into_iter(), OwnedHeaders::new());
    while let Some(name) = fields.next() {
        let (name, value) =
            name.zip(fields.next()).ok_or("each header needs a name, and then a value or null")?;
        headers.push(name, value.as_ref().map(T::as_ref));
        if headers.view().as_bytes().len() > MAX_HEADER_BYTES {
            return Err("its headers take more than 256 MiB");
        }
    }
    Ok(headers)
}
