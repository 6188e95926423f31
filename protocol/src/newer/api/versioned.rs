//! Structures whose fields depend on the version of their request.

use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes, BytesMut};
use nom::Parser;

use super::flexible;
use crate::api::Topic;
use crate::frame::put_frame;
use crate::newer::ApiVersionsResponse;
use crate::wire::{
    Parsed, Wire, decode_all_with, decode_prefix, fail, parse_array, parse_items, within,
};
use crate::{DecodeError, DecodeErrorKind, EncodeError, ErrorCode, MessageSet, RequestHeader};

/// A request that can be sent in several versions, of which the broker must serve one.
pub trait VersionedCall {
    /// The body of the response.
    type Reply;
    /// Kafka's name for the request.
    const NAME: &'static str;
    /// The API key.
    const KEY: i16;
    /// The versions that can be encoded and decoded.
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
    fn throttle_time_ms(reply: &Self::Reply) -> i32;

    /// The newest of [`Self::VERSIONS`] that a broker serves, if it serves any.
    fn choose_version(served: &ApiVersionsResponse) -> Option<i16> {
        let listed = served.apis.iter().find(|listed| listed.key == Self::KEY)?;
        let newest = listed.newest.min(*Self::VERSIONS.end());
        (newest >= listed.oldest.max(*Self::VERSIONS.start())).then_some(newest)
    }
}

/// The version of a request and its response.
#[derive(Clone, Copy)]
pub(super) struct Version {
    pub(super) number: i16,
    /// Whether it has the [`flexible`] encoding.
    pub(super) is_flexible: bool,
}

impl Version {
    /// Reads the end of a structure or of a header.
    pub(super) fn take_end(self, input: &[u8]) -> Parsed<'_, ()> {
        match self.is_flexible {
            true => within(flexible::skip_tagged_fields(input), ".tagged_fields"),
            false => Ok((input, ())),
        }
    }

    pub(super) fn put_end(self, out: &mut BytesMut) {
        if self.is_flexible {
            out.put_u8(flexible::NO_TAGGED_FIELDS);
        }
    }
}

/// As [`Wire`], for a type whose layout depends on the version.
pub(super) trait Versioned: Sized {
    /// The size of the smallest value. Never 0.
    fn min_size(version: Version) -> usize;

    fn parse_in<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self>;

    fn put_in(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError>;
}

/// Defines structures as `structures!` does. A field that only some versions have is followed by
/// their range, as in `[5..]`.
macro_rules! versioned_structures {
    ($(
        $(#[$doc:meta])*
        pub struct $name:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty $([$versions:expr])?,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $(
                $(#[$field_doc])*
                $(#[doc = concat!("Only in versions `", stringify!($versions), "`.")])?
                pub $field: $type,
            )*
        }

        const _: () = {
            use bytes::{Bytes, BytesMut};
            use $crate::newer::api::versioned::{Version, Versioned};
            use $crate::wire::{Parsed, within};

            impl Versioned for $name {
                fn min_size(version: Version) -> usize {
                    0 $(+ <$type>::min_size(version) $(* usize::from(($versions).contains(&version.number)))?)*
                }

                fn parse_in<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
                    $(let (input, $field) = match true $(&& ($versions).contains(&version.number))? {
                        true => within(
                            <$type>::parse_in(version, frame, input),
                            concat!(".", stringify!($field)),
                        )?,
                        false => (input, <$type>::default()),
                    };)*
                    let (input, ()) = version.take_end(input)?;
                    Ok((input, Self { $($field),* }))
                }

                fn put_in(&self, version: Version, out: &mut BytesMut) -> Result<(), $crate::EncodeError> {
                    $(if true $(&& ($versions).contains(&version.number))? {
                        self.$field.put_in(version, out)?;
                    })*
                    version.put_end(out);
                    Ok(())
                }
            }
        };
    )*};
}
pub(super) use versioned_structures;

/// Pairs each request with its key, name, versions and response. `flexible N` gives the first
/// version that has the flexible encoding.
macro_rules! versioned_calls {
    ($($key:literal $name:literal [$versions:expr $(, flexible $flexible:literal)?] $request:ident -> $response:ident;)*) => {$(
        impl $crate::newer::api::VersionedCall for $request {
            type Reply = $response;
            const NAME: &'static str = $name;
            const KEY: i16 = $key;
            const VERSIONS: std::ops::RangeInclusive<i16> = $versions;

            fn encode(
                &self,
                version: i16,
                header: &$crate::RequestHeader,
                out: &mut bytes::BytesMut,
            ) -> Result<(), $crate::EncodeError> {
                use $crate::newer::api::versioned::{Version, Versioned, put_request};
                let version = Version { number: version, is_flexible: false $(|| version >= $flexible)? };
                put_request($key, version.number, header, out, |out| {
                    version.put_end(out);
                    self.put_in(version, out)
                })
            }

            fn decode_reply(
                version: i16,
                frame: &bytes::Bytes,
            ) -> Result<(i32, $response), $crate::DecodeError> {
                use $crate::newer::api::versioned::{Version, decode_reply};
                let version = Version { number: version, is_flexible: false $(|| version >= $flexible)? };
                decode_reply(stringify!($response), version, frame)
            }

            fn throttle_time_ms(reply: &$response) -> i32 {
                reply.throttle_time_ms
            }
        }
    )*};
}
pub(super) use versioned_calls;

pub(super) fn put_request(
    key: i16,
    version: i16,
    header: &RequestHeader,
    out: &mut BytesMut,
    put_body: impl FnOnce(&mut BytesMut) -> Result<(), EncodeError>,
) -> Result<(), EncodeError> {
    put_frame(out, |out| {
        out.put_i16(key);
        out.put_i16(version);
        out.put_i32(header.correlation_id);
        header.client_id.put(out)?;
        put_body(out)
    })
}

pub(super) fn decode_reply<T: Versioned>(
    name: &str,
    version: Version,
    frame: &Bytes,
) -> Result<(i32, T), DecodeError> {
    let (body, correlation_id) = decode_prefix("correlation_id", frame, frame)?;
    let parsed = version.take_end(body).and_then(|(body, ())| T::parse_in(version, frame, body));
    Ok((correlation_id, decode_all_with(name, frame, parsed)?))
}

macro_rules! same_in_every_version {
    ($($type:ty),*) => {$(
        impl Versioned for $type {
            fn min_size(_: Version) -> usize {
                Self::MIN_SIZE
            }

            fn parse_in<'a>(_: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
                Self::parse(frame, input)
            }

            fn put_in(&self, _: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
                self.put(out)
            }
        }
    )*};
}
same_in_every_version!(bool, i8, i16, i32, i64, ErrorCode);

/// A UUID.
impl Versioned for u128 {
    fn min_size(_: Version) -> usize {
        size_of::<Self>()
    }

    fn parse_in<'a>(_: Version, _: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        nom::number::complete::be_u128(input)
    }

    fn put_in(&self, _: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        out.put_u128(*self);
        Ok(())
    }
}

impl Versioned for Option<String> {
    fn min_size(version: Version) -> usize {
        if version.is_flexible { 1 } else { Self::MIN_SIZE }
    }

    fn parse_in<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        if !version.is_flexible {
            return Self::parse(frame, input);
        }
        let (rest, bytes) = flexible::take_bytes(input)?;
        match bytes.map(str::from_utf8).transpose() {
            Ok(text) => Ok((rest, text.map(str::to_owned))),
            Err(_) => fail(input, DecodeErrorKind::NotUtf8),
        }
    }

    fn put_in(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        if !version.is_flexible {
            return self.put(out);
        }
        flexible::put_bytes(out, self.as_deref().map(str::as_bytes));
        Ok(())
    }
}

impl Versioned for String {
    fn min_size(version: Version) -> usize {
        Option::<Self>::min_size(version)
    }

    fn parse_in<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        match version.is_flexible {
            true => not_null(input, Option::parse_in(version, frame, input)?),
            false => Self::parse(frame, input),
        }
    }

    fn put_in(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        if !version.is_flexible {
            return self.put(out);
        }
        flexible::put_bytes(out, Some(self.as_bytes()));
        Ok(())
    }
}

/// Bytes after their length. Null reads as empty.
impl Versioned for Bytes {
    fn min_size(version: Version) -> usize {
        if version.is_flexible { 1 } else { MessageSet::MIN_SIZE }
    }

    fn parse_in<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        if !version.is_flexible {
            return MessageSet::parse(frame, input)
                .map(|(rest, set)| (rest, set.as_bytes().clone()));
        }
        let (rest, bytes) = flexible::take_bytes(input)?;
        Ok((rest, frame.slice_ref(bytes.unwrap_or_default())))
    }

    fn put_in(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        if !version.is_flexible {
            return MessageSet::from(self.clone()).put(out);
        }
        flexible::put_bytes(out, Some(self));
        Ok(())
    }
}

impl<T: Versioned> Versioned for Vec<T> {
    fn min_size(version: Version) -> usize {
        if version.is_flexible { 1 } else { 4 }
    }

    fn parse_in<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        let parse_item = |item| T::parse_in(version, frame, item);
        if !version.is_flexible {
            return parse_array(frame, input, T::min_size(version), parse_item);
        }
        let (items, count) = not_null(input, flexible::take_len(input)?)?;
        parse_items(items, count, parse_item)
    }

    fn put_in(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        match version.is_flexible {
            true => flexible::put_len(out, Some(self.len())),
            false => out.put_i32(crate::error::wire_len("an array", self.len())?),
        }
        self.iter().try_for_each(|item| item.put_in(version, out))
    }
}

impl<T: Versioned> Versioned for Option<Vec<T>> {
    fn min_size(version: Version) -> usize {
        Vec::<T>::min_size(version)
    }

    fn parse_in<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, is_null) = match version.is_flexible {
            true => flexible::take_len(input).map(|(rest, len)| (rest, len.is_none()))?,
            false => i32::parse(frame, input).map(|(rest, len)| (rest, len == -1))?,
        };
        match is_null {
            true => Ok((rest, None)),
            false => (|input| Vec::parse_in(version, frame, input)).map(Some).parse(input),
        }
    }

    fn put_in(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        match self {
            Some(items) => return items.put_in(version, out),
            None if version.is_flexible => flexible::put_len(out, None),
            None => out.put_i32(-1),
        }
        Ok(())
    }
}

impl<P: Versioned> Versioned for Topic<P> {
    fn min_size(version: Version) -> usize {
        String::min_size(version) + Vec::<P>::min_size(version)
    }

    fn parse_in<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        let (input, name) = within(String::parse_in(version, frame, input), ".name")?;
        let (input, partitions) = within(Vec::parse_in(version, frame, input), ".partitions")?;
        let (input, ()) = version.take_end(input)?;
        Ok((input, Self { name, partitions }))
    }

    fn put_in(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        self.name.put_in(version, out)?;
        self.partitions.put_in(version, out)?;
        version.put_end(out);
        Ok(())
    }
}

/// Refuses a null that was read from the start of `input`.
fn not_null<'a, T>(input: &'a [u8], (rest, value): (&'a [u8], Option<T>)) -> Parsed<'a, T> {
    value.map_or_else(|| fail(input, DecodeErrorKind::BadLength(-1)), |value| Ok((rest, value)))
}
