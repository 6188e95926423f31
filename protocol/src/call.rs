//! What every request has: a key, versions, a header and a response.

use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes, BytesMut};

use crate::frame::put_frame;
use crate::wire::{Version, Wire, decode_all, decode_prefix, located};
use crate::{DecodeError, EncodeError};

/// The part of a request's header that its body does not determine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct RequestHeader {
    /// Echoed in the response.
    pub correlation_id: i32,
    /// Names the client in the broker's logs. ControlledShutdown has none on the wire.
    pub client_id: Option<String>,
}

/// The body of a request, which knows its versions and the type of its response.
pub trait Call {
    /// The body of the response.
    type Reply;
    /// Kafka's name for the request.
    const NAME: &'static str;
    /// The API key.
    const KEY: i16;
    /// The versions that can be encoded and decoded. If Kafka 0.8 has the request, the first is its own.
    const VERSIONS: RangeInclusive<i16>;

    /// Appends the request to `out`, size first. `version` is one of [`Self::VERSIONS`].
    fn encode(
        &self,
        version: i16,
        header: &RequestHeader,
        out: &mut BytesMut,
    ) -> Result<(), EncodeError>;

    /// Decodes a response, given without its size, into its correlation id and its body.
    fn decode_reply(version: i16, frame: &Bytes) -> Result<(i32, Self::Reply), DecodeError>;

    /// For how many milliseconds a quota delays the client that got `reply`.
    fn throttle_time_ms(_reply: &Self::Reply) -> i32 {
        0
    }
}

/// Pairs each request with its key, name, versions and response, and with the response's field for
/// a quota's delay. `flexible N` gives the first version that has the flexible encoding.
macro_rules! calls {
    ($(
        $key:literal $name:ident [$versions:expr $(, flexible $flexible:literal)?]
        $request:ident -> $response:ident $(.$throttle:ident)?;
    )*) => {$(
        const _: () = {
            use bytes::{Bytes, BytesMut};
            use $crate::wire::Version;
            use $crate::{Call, DecodeError, EncodeError, RequestHeader};

            fn layout(number: i16) -> Version {
                Version { number, is_flexible: false $(|| number >= $flexible)? }
            }

            impl Call for $request {
                type Reply = $response;
                const NAME: &'static str = stringify!($name);
                const KEY: i16 = $key;
                const VERSIONS: std::ops::RangeInclusive<i16> = $versions;

                fn encode(&self, version: i16, header: &RequestHeader, out: &mut BytesMut) -> Result<(), EncodeError> {
                    $crate::call::put_request($key, layout(version), header, self, out)
                }

                fn decode_reply(version: i16, frame: &Bytes) -> Result<(i32, $response), DecodeError> {
                    $crate::call::decode_reply(stringify!($response), layout(version), frame)
                }

                $(fn throttle_time_ms(reply: &$response) -> i32 {
                    reply.$throttle
                })?
            }
        };
    )*};
}
pub(crate) use calls;

/// Every request has one but ControlledShutdown.
pub(crate) fn has_client_id(key: i16) -> bool {
    key != 7
}

pub(crate) fn put_request(
    key: i16,
    version: Version,
    header: &RequestHeader,
    body: &impl Wire,
    out: &mut BytesMut,
) -> Result<(), EncodeError> {
    put_frame(out, |out| {
        out.put_i16(key);
        out.put_i16(version.number);
        out.put_i32(header.correlation_id);
        if has_client_id(key) {
            header.client_id.put(Version::FIRST, out)?;
        }
        version.put_end(out);
        body.put(version, out)
    })
}

pub(crate) fn decode_reply<T: Wire>(
    name: &str,
    version: Version,
    frame: &Bytes,
) -> Result<(i32, T), DecodeError> {
    let (rest, correlation_id) = decode_prefix("correlation_id", frame, frame)?;
    let (body, ()) = located(name, frame, version.take_end(rest))?;
    Ok((correlation_id, decode_all(name, version, frame, body)?))
}
