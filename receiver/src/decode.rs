//! Decoders turn the bytes of a key or a value into what the application wants.
//!
//! A null key or value stays null and skips its decoder. Any
//! `Fn(&[u8]) -> Result<T, E>` is a decoder too:
//!
//! ```
//! use kafka08_receiver::create_stream;
//! use kafka08_receiver::decode::JsonDecoder;
//!
//! let id = |key: &[u8]| key.try_into().map(u64::from_be_bytes);
//! let stream = create_stream("zk1:2181", "billing", [("commands", 1)])
//!     .decoders(id, JsonDecoder::<serde_json::Value>::new());
//! ```

use std::marker::PhantomData;

use bytes::Bytes;
use serde::de::DeserializeOwned;

/// Why a decoder refused its bytes.
pub type DecodeError = Box<dyn std::error::Error + Send + Sync>;

/// What a decoder can give. It is cloned only out of a store that holds decoded pairs.
pub trait Decoded: Clone + Send + Sync + 'static {}

impl<T: Clone + Send + Sync + 'static> Decoded for T {}

/// Decodes keys or values.
pub trait Decoder: Send + Sync + 'static {
    /// What it gives.
    type Output: Decoded;

    /// Decodes one key or value. An error makes a [`BadRecord`](crate::BadRecord), and stops nothing.
    fn decode(&self, bytes: Bytes) -> Result<Self::Output, DecodeError>;
}

/// The bytes as they are, without a copy. Each keeps the buffer of its whole chunk alive.
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "DefaultDecoder")]
pub struct BytesDecoder;

/// Kafka's decoder of that name: UTF-8 text, with U+FFFD for bad bytes exactly where the JVM puts it.
#[derive(Clone, Copy, Debug, Default)]
pub struct StringDecoder;

/// UTF-8 text, or an error. It is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct StrictStringDecoder;

/// JSON, through serde.
#[derive(derive_more::Debug)]
#[debug("JsonDecoder<{}>", std::any::type_name::<T>())]
pub struct JsonDecoder<T>(PhantomData<fn() -> T>);

impl Decoder for BytesDecoder {
    type Output = Bytes;

    fn decode(&self, bytes: Bytes) -> Result<Bytes, DecodeError> {
        Ok(bytes)
    }
}

impl Decoder for StringDecoder {
    type Output = String;

    fn decode(&self, bytes: Bytes) -> Result<String, DecodeError> {
        Ok(str::from_utf8(&bytes).map_or_else(|_| replace_bad_bytes(&bytes), str::to_owned))
    }
}

impl Decoder for StrictStringDecoder {
    type Output = String;

    fn decode(&self, bytes: Bytes) -> Result<String, DecodeError> {
        Ok(str::from_utf8(&bytes)?.to_owned())
    }
}

impl<T> JsonDecoder<T> {
    /// A decoder of `T`.
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T> Default for JsonDecoder<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: DeserializeOwned + Decoded> Decoder for JsonDecoder<T> {
    type Output = T;

    fn decode(&self, bytes: Bytes) -> Result<T, DecodeError> {
        Ok(serde_json::from_slice(&bytes)?)
    }
}

impl<F, T, E> Decoder for F
where
    F: Fn(&[u8]) -> Result<T, E> + Send + Sync + 'static,
    T: Decoded,
    E: Into<DecodeError>,
{
    type Output = T;

    fn decode(&self, bytes: Bytes) -> Result<T, DecodeError> {
        self(&bytes).map_err(Into::into)
    }
}

/// Like [`String::from_utf8_lossy`], but an encoded surrogate is one bad character, not three.
fn replace_bad_bytes(mut bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    while let Some(chunk) = bytes.utf8_chunks().next() {
        text.push_str(chunk.valid());
        bytes = &bytes[chunk.valid().len()..];
        let bad_len = match bytes {
            [] => break,
            [0xed, 0xa0..=0xbf, 0x80..=0xbf, ..] => 3,
            [0xed, 0xa0..=0xbf, ..] => 2,
            _ => chunk.invalid().len(),
        };
        text.push(char::REPLACEMENT_CHARACTER);
        bytes = &bytes[bad_len..];
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected texts are those of `new String(bytes, "UTF8")` on Java 17.
    #[test]
    fn bad_utf_8_is_replaced_as_the_jvm_does() {
        let cases: [(&[u8], &str); 8] = [
            (b"caf\xc3\xa9", "café"),
            (b"a\xffb", "a?b"),
            (b"\xe2\x82", "?"),
            (b"\xc0\x80", "??"),
            (b"\xed\xa0\xbd\xed\xb8\x80!", "??!"),
            (b"\xed\xa0A", "?A"),
            (b"\xf0\x9f\x98A", "?A"),
            (b"\xf4\x90\x80\x80", "????"),
        ];
        for (bytes, expected) in cases {
            let text = StringDecoder.decode(Bytes::from_static(bytes)).unwrap();
            assert_eq!(text, expected.replace('?', "\u{fffd}"), "{bytes:x?}");
        }
    }

    #[test]
    fn the_strict_and_json_decoders_refuse_what_they_cannot_read() {
        assert_eq!(StrictStringDecoder.decode("é".into()).unwrap(), "é");
        assert!(StrictStringDecoder.decode(Bytes::from_static(b"\xff")).is_err());
        assert_eq!(JsonDecoder::<Vec<u8>>::new().decode("[1, 2]".into()).unwrap(), [1, 2]);
        assert!(JsonDecoder::<Vec<u8>>::new().decode("[1,".into()).is_err());
    }
}
