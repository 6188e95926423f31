//! Decodes a Fetch response while it arrives.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use crate::api::{AbortedTransaction, FetchResponse, FetchedPartition, Topic};
use crate::wire::{Version, Wire, decode_all};
use crate::{DecodeError, DecodeErrorKind};

/// The size of a count or a length, and of the correlation id.
const INT_BYTES: usize = 4;
/// The first version in which a partition lists aborted transactions.
const WITH_TRANSACTIONS: i16 = 4;

/// Decodes a Fetch response piece by piece, so that each partition's messages can be read into
/// a buffer of their own, and be used and freed without waiting for the others.
///
/// Read exactly as many bytes as [`wants`](Self::wants) says and [`feed`](Self::feed) them, until
/// it says `None`.
#[derive(Debug)]
pub struct FetchParser {
    version: Version,
    next: Piece,
    position: usize,
    frame_len: usize,
    topic: Arc<str>,
    topics_left: usize,
    partitions_left: usize,
    /// What has been fed of the current partition, up to its messages.
    header: BytesMut,
    throttle_time_ms: i32,
}

/// One partition of a Fetch response, with the name of its topic.
pub type FetchPart = (Arc<str>, FetchedPartition);

#[derive(Debug)]
enum Piece {
    /// All that precedes the first topic.
    Start,
    NameLen,
    Name(usize),
    PartitionCount,
    /// A partition up to its messages, if it lists no aborted transaction.
    PartitionHeader,
    /// The bytes by which aborted transactions make that longer.
    RestOfHeader(usize),
    Messages(usize),
    End,
}

impl FetchParser {
    /// Starts just after the correlation id of a response whose frame has this length.
    /// `version` is that of its request.
    pub fn new(version: i16, frame_len: usize) -> Self {
        Self {
            version: Version::fixed(version),
            next: Piece::Start,
            position: INT_BYTES,
            header: BytesMut::new(),
            throttle_time_ms: 0,
            frame_len,
            topic: Arc::default(),
            topics_left: 0,
            partitions_left: 0,
        }
    }

    /// For how long a quota delays the client, once the first bytes have been fed.
    pub fn throttle_time_ms(&self) -> i32 {
        self.throttle_time_ms
    }

    /// How many bytes to feed next, which is never more than the frame has left; or `None` at
    /// the end of the response.
    pub fn wants(&self) -> Result<Option<usize>, DecodeError> {
        let left = self.frame_len.saturating_sub(self.position);
        let wanted = match self.next {
            Piece::End if left == 0 => return Ok(None),
            Piece::End => return Err(self.error(DecodeErrorKind::Surplus(left))),
            Piece::Start => FetchResponse::min_size(self.version),
            Piece::NameLen => String::min_size(self.version),
            Piece::PartitionCount => INT_BYTES,
            Piece::PartitionHeader => FetchedPartition::min_size(self.version),
            Piece::Name(len) | Piece::RestOfHeader(len) | Piece::Messages(len) => len,
        };
        if wanted > left {
            return Err(self.error(DecodeErrorKind::Overrun { claimed: wanted, left }));
        }
        Ok(Some(wanted))
    }

    /// Takes the bytes that were wanted, and returns a partition if they complete one.
    pub fn feed(&mut self, bytes: Bytes) -> Result<Option<FetchPart>, DecodeError> {
        let (len, mut part) = (bytes.len(), None);
        self.next = match self.next {
            Piece::Start => {
                let first = bytes.first_chunk().filter(|_| self.version.number > 0);
                self.throttle_time_ms = first.map_or(0, |it| i32::from_be_bytes(*it));
                self.topics_left = self.count::<Topic<FetchedPartition>>(&bytes)?;
                self.following()
            }
            Piece::NameLen => Piece::Name(self.length(self.decode::<i16>(&bytes)?.into())?),
            Piece::Name(_) => {
                let name = str::from_utf8(&bytes);
                self.topic = name.map_err(|_| self.error(DecodeErrorKind::NotUtf8))?.into();
                Piece::PartitionCount
            }
            Piece::PartitionCount => {
                self.partitions_left = self.count::<FetchedPartition>(&bytes)?;
                self.following()
            }
            Piece::PartitionHeader => {
                self.header.extend_from_slice(&bytes);
                match self.aborted_bytes(&bytes)? {
                    0 => self.messages()?,
                    more => Piece::RestOfHeader(more),
                }
            }
            Piece::RestOfHeader(_) => {
                self.header.extend_from_slice(&bytes);
                self.messages()?
            }
            Piece::Messages(_) => {
                let header = self.header.split().freeze();
                let fetched = FetchedPartition { messages: bytes.into(), ..self.decode(&header)? };
                part = Some((self.topic.clone(), fetched));
                self.following()
            }
            Piece::End => return Err(self.error(DecodeErrorKind::Surplus(len))),
        };
        self.position += len;
        Ok(part)
    }

    /// How many bytes the aborted transactions take. In `header`, their count is the last but one.
    fn aborted_bytes(&self, header: &[u8]) -> Result<usize, DecodeError> {
        if self.version.number < WITH_TRANSACTIONS {
            return Ok(0);
        }
        let count = self.nullable_length(&header[..header.len().saturating_sub(INT_BYTES)])?;
        Ok(count.saturating_mul(AbortedTransaction::min_size(self.version)))
    }

    /// Takes the messages' length out of the header, which can then be decoded without them.
    fn messages(&mut self) -> Result<Piece, DecodeError> {
        let len = self.nullable_length(&self.header)?;
        self.header.iter_mut().rev().take(INT_BYTES).for_each(|byte| *byte = 0);
        Ok(Piece::Messages(len))
    }

    fn following(&mut self) -> Piece {
        if self.partitions_left > 0 {
            self.partitions_left -= 1;
            Piece::PartitionHeader
        } else if self.topics_left > 0 {
            self.topics_left -= 1;
            Piece::NameLen
        } else {
            Piece::End
        }
    }

    fn decode<T: Wire>(&self, bytes: &Bytes) -> Result<T, DecodeError> {
        decode_all("", self.version, bytes, bytes).map_err(|error| self.error(error.kind))
    }

    /// Reads the count of items that ends `bytes`, and refuses one that the rest of the frame could not hold.
    fn count<T: Wire>(&self, bytes: &Bytes) -> Result<usize, DecodeError> {
        let claimed = self.length(self.last_int(bytes)?)?;
        let left = self.frame_len.saturating_sub(self.position + bytes.len());
        if claimed > left / T::min_size(self.version) {
            return Err(self.error(DecodeErrorKind::Overrun { claimed, left }));
        }
        Ok(claimed)
    }

    /// Reads the length that ends `bytes`. Null, which later brokers send, counts as 0.
    fn nullable_length(&self, bytes: &[u8]) -> Result<usize, DecodeError> {
        match self.last_int(bytes)? {
            -1 => Ok(0),
            claimed => self.length(claimed),
        }
    }

    fn last_int(&self, bytes: &[u8]) -> Result<i32, DecodeError> {
        let last = bytes.last_chunk().ok_or_else(|| self.error(DecodeErrorKind::Truncated))?;
        Ok(i32::from_be_bytes(*last))
    }

    fn length(&self, claimed: i32) -> Result<usize, DecodeError> {
        claimed.try_into().map_err(|_| self.error(DecodeErrorKind::BadLength(claimed)))
    }

    fn error(&self, kind: DecodeErrorKind) -> DecodeError {
        let path = match self.next {
            Piece::Start => ".topics",
            Piece::NameLen | Piece::Name(_) => ".topics[].name",
            Piece::PartitionCount => ".topics[].partitions",
            Piece::PartitionHeader | Piece::RestOfHeader(_) => ".topics[].partitions[]",
            Piece::Messages(..) => ".topics[].partitions[].messages",
            Piece::End => "",
        };
        DecodeError { field: format!("FetchResponse{path}"), position: self.position, kind }
    }
}
