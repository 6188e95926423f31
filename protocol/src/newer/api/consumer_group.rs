//! Counting the members of a group that uses the rebalance protocol of Kafka 4.

use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes, BytesMut};

use super::VersionedCall;
use super::flexible::{NO_TAGGED_FIELDS, put_bytes, put_len, skip_tagged_fields, take_len};
use super::versioned::put_request;
use crate::error::wire_len;
use crate::wire::{Parsed, Wire, decode_all_with, decode_prefix, fail, within};
use crate::{DecodeError, DecodeErrorKind, EncodeError, ErrorCode, RequestHeader};

/// Asks about one group that uses the rebalance protocol of Kafka 4, `group.protocol=consumer`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsumerGroupDescribeRequest {
    /// The group.
    pub group: String,
}

/// The start of the answer to a [`ConsumerGroupDescribeRequest`]. The members are only counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsumerGroupDescribeResponse {
    /// For how long a quota delays this client.
    pub throttle_time_ms: i32,
    /// The outcome. A group of another protocol is not found.
    pub error: ErrorCode,
    /// How many members the group has.
    pub member_count: usize,
}

impl VersionedCall for ConsumerGroupDescribeRequest {
    type Reply = ConsumerGroupDescribeResponse;
    const NAME: &'static str = "ConsumerGroupDescribe";
    const KEY: i16 = 69;
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    fn encode(
        &self,
        version: i16,
        header: &RequestHeader,
        out: &mut BytesMut,
    ) -> Result<(), EncodeError> {
        let _: i16 = wire_len("a string", self.group.len())?;
        put_request(Self::KEY, version, header, out, |out| {
            out.put_u8(NO_TAGGED_FIELDS);
            put_len(out, Some(1));
            put_bytes(out, Some(self.group.as_bytes()));
            let include_operations = false;
            include_operations.put(out)?;
            out.put_u8(NO_TAGGED_FIELDS);
            Ok(())
        })
    }

    fn decode_reply(_: i16, frame: &Bytes) -> Result<(i32, Self::Reply), DecodeError> {
        let (body, correlation_id) = decode_prefix("correlation_id", frame, frame)?;
        let parsed = parse_start(frame, body).map(|(_, reply)| (&[][..], reply));
        Ok((correlation_id, decode_all_with("ConsumerGroupDescribeResponse", frame, parsed)?))
    }

    fn throttle_time_ms(reply: &Self::Reply) -> i32 {
        reply.throttle_time_ms
    }
}

fn parse_start<'a>(frame: &Bytes, input: &'a [u8]) -> Parsed<'a, ConsumerGroupDescribeResponse> {
    let (input, ()) = within(skip_tagged_fields(input), ".tagged_fields")?;
    let (groups, throttle_time_ms) = within(i32::parse(frame, input), ".throttle_time_ms")?;
    let (input, 1) = within(compact_len(groups), ".groups")? else {
        return within(fail(groups, DecodeErrorKind::Truncated), ".groups");
    };
    let (input, error) = within(ErrorCode::parse(frame, input), ".error")?;
    let (input, ()) = within(skip_string(input), ".message")?;
    let (input, ()) = within(skip_string(input), ".name")?;
    let (input, ()) = within(skip_string(input), ".state")?;
    let (input, _) = within(i32::parse(frame, input), ".group_epoch")?;
    let (input, _) = within(i32::parse(frame, input), ".assignment_epoch")?;
    let (input, ()) = within(skip_string(input), ".assignor")?;
    let (input, member_count) = within(compact_len(input), ".members")?;
    Ok((input, ConsumerGroupDescribeResponse { throttle_time_ms, error, member_count }))
}

fn skip_string(input: &[u8]) -> Parsed<'_, ()> {
    compact_len(input).map(|(text, len)| (&text[len..], ()))
}

/// The length of a string or an array. Null counts as empty.
fn compact_len(input: &[u8]) -> Parsed<'_, usize> {
    take_len(input).map(|(rest, len)| (rest, len.unwrap_or(0)))
}
