//! The fields of a line, as serde reads them.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, IntoDeserializer, MapAccess, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::record::whole_number;

/// With `RAW`, a string may have bytes that are not UTF-8.
#[derive(Default)]
pub(super) struct Fields<'a, const RAW: bool> {
    pub(super) topic: Option<Text<'a>>,
    pub(super) partition: Option<Integer<i32>>,
    pub(super) offset: Option<Integer<i64>>,
    /// A null one differs from a missing one.
    pub(super) key: Option<Option<Bytes<'a, RAW>>>,
    pub(super) key_base64: Option<Bytes<'a, RAW>>,
    pub(super) payload: Option<Option<Bytes<'a, RAW>>>,
    pub(super) payload_base64: Option<Bytes<'a, RAW>>,
    pub(super) ts: Option<Integer<i64>>,
    pub(super) tstype: Option<Bytes<'a, RAW>>,
    pub(super) headers: Option<HeaderFields<'a, RAW>>,
    pub(super) headers_base64: Option<HeaderFields<'a, RAW>>,
    /// Whether there is a `broker`, which only kcat writes.
    pub(super) is_kcats: bool,
    /// The name of the first other field that holds anything.
    pub(super) unread: Option<Cow<'a, str>>,
}

impl<'de, const RAW: bool> Deserialize<'de> for Fields<'de, RAW> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de, const RAW: bool> Visitor<'de> for Fields<'de, RAW> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = 0_u16;
        while let Some(Text(name)) = map.next_key()? {
            macro_rules! read {
                ($bit:literal, $field:ident = $value:expr) => {{
                    if seen & 1 << $bit != 0 {
                        return Err(de::Error::duplicate_field(stringify!($field)));
                    }
                    seen |= 1 << $bit;
                    self.$field = $value;
                }};
            }
            match &*name {
                "topic" => read!(0, topic = map.next_value()?),
                "partition" => read!(1, partition = map.next_value()?),
                "offset" => read!(2, offset = map.next_value()?),
                "key" => read!(3, key = Some(map.next_value()?)),
                "key_base64" => read!(4, key_base64 = map.next_value()?),
                "payload" => read!(5, payload = Some(map.next_value()?)),
                "payload_base64" => read!(6, payload_base64 = map.next_value()?),
                "ts" => read!(7, ts = map.next_value()?),
                "tstype" => read!(8, tstype = map.next_value()?),
                "headers" => read!(9, headers = map.next_value()?),
                "headers_base64" => read!(10, headers_base64 = map.next_value()?),
                other => {
                    self.is_kcats |= other == "broker";
                    if !is_empty(map.next_value()?) && !is_annotation(other) {
                        self.unread.get_or_insert(name);
                    }
                }
            }
        }
        Ok(self)
    }
}

/// Whether kcat or a query engine adds a field or a column of this name to say when and where the
/// record was read.
pub(crate) fn is_annotation(name: &str) -> bool {
    ["broker", "date", "filename", "__index_level_0__"].contains(&name)
}

/// Whether a value is null, `""`, `[]` or `{}`.
fn is_empty(value: &RawValue) -> bool {
    match value.get().as_bytes() {
        [b'[' | b'{', inside @ .., _] => inside.trim_ascii().is_empty(),
        other => matches!(other, b"null" | br#""""#),
    }
}

/// Serde borrows a `Cow` only where it is a field by itself.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Text<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

/// The contents of a string, which must be UTF-8 unless it is `RAW`.
pub(super) struct Bytes<'a, const RAW: bool>(pub(super) Cow<'a, [u8]>);

impl<'de, const RAW: bool> Deserialize<'de> for Bytes<'de, RAW> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match RAW {
            true => from.deserialize_bytes(BytesVisitor).map(Self),
            false => from.deserialize_str(BytesVisitor).map(Self),
        }
    }
}

struct BytesVisitor;

impl<'de> Visitor<'de> for BytesVisitor {
    type Value = Cow<'de, [u8]>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.as_bytes().into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        self.visit_bytes(text.as_bytes())
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(bytes.to_vec().into())
    }
}

/// The names and values of headers, in turn. Some releases of kcat write them as an object.
#[derive(Default)]
pub(super) struct HeaderFields<'a, const RAW: bool>(pub(super) Vec<Option<Bytes<'a, RAW>>>);

impl<'de, const RAW: bool> Deserialize<'de> for HeaderFields<'de, RAW> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

impl<'de, const RAW: bool> Visitor<'de> for HeaderFields<'de, RAW> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"headers such as ["name","value"]"#)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(field) = items.next_element()? {
            self.0.push(field);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry()? {
            self.0.extend([Some(name), value]);
        }
        Ok(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        if text.is_empty() {
            Ok(self)
        } else {
            Err(E::invalid_type(Unexpected::Other("string"), &self))
        }
    }
}

/// A whole number, which may also be written as `"7"` or `7.0`. Unlike serde's own integers, it
/// does not copy a string of any length into its error.
pub(super) struct Integer<T>(pub(super) T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Integer<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(IntegerVisitor(PhantomData)).map(Self)
    }
}

struct IntegerVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for IntegerVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an integer")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        T::deserialize(number.into_deserializer())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        T::deserialize(number.into_deserializer())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        let whole = whole_number(number);
        let number = whole.ok_or_else(|| E::invalid_value(Unexpected::Float(number), &self))?;
        self.visit_i64(number)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let number =
            text.parse().map_err(|_| E::invalid_type(Unexpected::Other("string"), &self))?;
        self.visit_i64(number)
    }
}
