//! Any request or response of Kafka 0.8, for code that learns its kind only from the bytes.

use bytes::{BufMut, Bytes, BytesMut};

use crate::api::*;
use crate::call::{decode_reply, has_client_id};
use crate::frame::put_frame;
use crate::wire::{Version, Wire, decode_all, decode_prefix};
use crate::{Call, DecodeError, DecodeErrorKind, EncodeError, RequestHeader};

macro_rules! exchanges {
    ($(
        $key:literal $api:ident -> $response:ident { $($version:literal $variant:ident($request:ident)),+ }
    )*) => {
        /// The kinds of request that Kafka 0.8 has.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum ApiKey {
            $(#[doc = concat!("Key ", $key, ".")] $api = $key,)*
        }

        /// The body of any request. It serializes as that body alone; `Lossless` has a form that can be
        /// read back.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(untagged))]
        #[non_exhaustive]
        pub enum Request {
            $($(#[doc = concat!("Key ", $key, ", version ", $version, ".")] $variant($request),)+)*
        }

        /// The body of any response. It serializes as that body alone; `Lossless` has a form that can be
        /// read back.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(untagged))]
        #[non_exhaustive]
        pub enum Response {
            $(#[doc = concat!("Key ", $key, ".")] $api($response),)*
        }

        /// `Request` with the names of its variants.
        #[cfg(feature = "serde")]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(remote = "Request", rename = "Request")]
        pub(crate) enum TaggedRequest {
            $($($variant($request),)+)*
        }

        /// `Response` with the names of its variants.
        #[cfg(feature = "serde")]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(remote = "Response", rename = "Response")]
        pub(crate) enum TaggedResponse {
            $($api($response),)*
        }

        /// One of the requests of Kafka 0.8.
        #[cfg(feature = "arbitrary")]
        impl<'a> arbitrary::Arbitrary<'a> for Request {
            fn arbitrary(input: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
                let kinds: &[Generator<'a, Self>] =
                    &[$($(|input| input.arbitrary().map(Self::$variant),)+)*];
                input.choose(kinds)?(input)
            }
        }

        #[cfg(feature = "arbitrary")]
        impl<'a> arbitrary::Arbitrary<'a> for Response {
            fn arbitrary(input: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
                let kinds: &[Generator<'a, Self>] = &[$(|input| input.arbitrary().map(Self::$api),)*];
                input.choose(kinds)?(input)
            }
        }

        impl ApiKey {
            /// The key with this number, if Kafka 0.8 has it.
            pub fn from_code(code: i16) -> Option<Self> {
                match code {
                    $($key => Some(Self::$api),)*
                    _ => None,
                }
            }
        }

        impl Request {
            /// The request's kind.
            pub fn api_key(&self) -> ApiKey {
                match self {
                    $($(Self::$variant(_) => ApiKey::$api,)+)*
                }
            }

            /// The version of its layout.
            pub fn version(&self) -> i16 {
                match self {
                    $($(Self::$variant(_) => $version,)+)*
                }
            }

            fn body_decoder(key: i16, version: i16) -> Option<BodyDecoder> {
                match (key, version) {
                    $($(($key, $version) => Some(|frame, body| {
                        decode_all(stringify!($request), Version::fixed($version), frame, body).map(Self::$variant)
                    }),)+)*
                    _ => None,
                }
            }

            /// Appends the request to `out`, size first.
            pub fn encode(&self, header: &RequestHeader, out: &mut BytesMut) -> Result<(), EncodeError> {
                match self {
                    $($(Self::$variant(body) => body.encode($version, header, out),)+)*
                }
            }
        }

        impl Response {
            /// The kind of request that it answers.
            pub fn api_key(&self) -> ApiKey {
                match self {
                    $(Self::$api(_) => ApiKey::$api,)*
                }
            }

            /// Decodes the response to a request of kind `api`, given without its size, into its
            /// correlation id and its body.
            pub fn decode(api: ApiKey, frame: &Bytes) -> Result<(i32, Self), DecodeError> {
                match api {
                    $(ApiKey::$api => decode_reply(stringify!($response), Version::FIRST, frame)
                        .map(|(id, body)| (id, Self::$api(body))),)*
                }
            }

            /// Appends the response to `out`, size first.
            pub fn encode(&self, correlation_id: i32, out: &mut BytesMut) -> Result<(), EncodeError> {
                put_frame(out, |out| {
                    out.put_i32(correlation_id);
                    match self {
                        $(Self::$api(body) => body.put(Version::FIRST, out),)*
                    }
                })
            }
        }

        $($(
            impl From<$request> for Request {
                fn from(body: $request) -> Self {
                    Self::$variant(body)
                }
            }
        )+)*
    };
}

exchanges! {
    0 Produce -> ProduceResponse { 0 Produce(ProduceRequest) }
    1 Fetch -> FetchResponse { 0 Fetch(FetchRequest) }
    2 Offsets -> OffsetsResponse { 0 Offsets(OffsetsRequest) }
    3 Metadata -> MetadataResponse { 0 Metadata(MetadataRequest) }
    4 LeaderAndIsr -> LeaderAndIsrResponse { 0 LeaderAndIsr(LeaderAndIsrRequest) }
    5 StopReplica -> StopReplicaResponse { 0 StopReplica(StopReplicaRequest) }
    6 UpdateMetadata -> UpdateMetadataResponse { 0 UpdateMetadata(UpdateMetadataRequest) }
    7 ControlledShutdown -> ControlledShutdownResponse { 0 ControlledShutdown(ControlledShutdownRequest) }
    8 OffsetCommit -> OffsetCommitResponse { 0 OffsetCommitV0(OffsetCommitRequestV0), 1 OffsetCommitV1(OffsetCommitRequest) }
    9 OffsetFetch -> OffsetFetchResponse { 0 OffsetFetchV0(OffsetFetchRequestV0), 1 OffsetFetchV1(OffsetFetchRequest) }
    10 ConsumerMetadata -> ConsumerMetadataResponse { 0 ConsumerMetadata(ConsumerMetadataRequest) }
}

#[cfg(feature = "arbitrary")]
type Generator<'a, T> = fn(&mut arbitrary::Unstructured<'a>) -> arbitrary::Result<T>;

type BodyDecoder = fn(&Bytes, &[u8]) -> Result<Request, DecodeError>;

impl Request {
    /// Whether Kafka 0.8 has this version of this API key.
    pub fn exists(key: i16, version: i16) -> bool {
        Self::body_decoder(key, version).is_some()
    }

    /// Decodes a request, given without its size.
    pub fn decode(frame: &Bytes) -> Result<(RequestHeader, Self), DecodeError> {
        let (rest, key) = decode_prefix("api_key", frame, frame)?;
        let (rest, version) = decode_prefix("api_version", frame, rest)?;
        let decode_body = Self::body_decoder(key, version).ok_or_else(|| DecodeError {
            field: "api_key".to_owned(),
            position: 0,
            kind: DecodeErrorKind::Unsupported { key, version },
        })?;
        let (rest, correlation_id) = decode_prefix("correlation_id", frame, rest)?;
        let (body, client_id) = if has_client_id(key) {
            decode_prefix("client_id", frame, rest)?
        } else {
            (rest, None)
        };
        Ok((RequestHeader { correlation_id, client_id }, decode_body(frame, body)?))
    }

    /// Whether a broker answers this request. It answers all except a Produce with `acks` 0.
    pub fn expects_response(&self) -> bool {
        !matches!(self, Self::Produce(ProduceRequest { acks: 0, .. }))
    }
}
