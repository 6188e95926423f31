//! A record's headers. They stay encoded as in a record batch, so that reading and copying a record
//! allocates nothing for them.

use std::fmt;

use crate::varint::{put_field, take_field};

/// One header of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// Its name, in UTF-8. A record may have several headers of one name.
    pub name: &'a [u8],
    /// `None` is null, which differs from empty.
    pub value: Option<&'a [u8]>,
}

/// A record's headers, in order, borrowed from the record's buffer or from [`OwnedHeaders`].
#[derive(Clone, Copy, Default)]
pub struct Headers<'a>(&'a [u8]);

/// Headers that own their memory: those of a new record, or a copy of a record's.
#[derive(Clone, Default)]
pub struct OwnedHeaders(Vec<u8>);

impl<'a> Headers<'a> {
    /// Takes `count` headers from the front of `input`.
    #[inline]
    pub(super) fn take(input: &mut &'a [u8], count: usize) -> Option<Self> {
        let all = *input;
        for _ in 0..count {
            take_header(input)?;
        }
        Some(Self(&all[..all.len() - input.len()]))
    }

    /// For bytes that [`take`](Self::take) has accepted before.
    #[inline]
    pub(super) fn checked_before(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The headers that [`as_bytes`](Self::as_bytes) gave these bytes for, or `None` if they are
    /// malformed.
    pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes;
        while !rest.is_empty() {
            take_header(&mut rest)?;
        }
        Some(Self(bytes))
    }

    /// Each name and value after its length, as in a record batch.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The headers, in order.
    #[inline]
    pub fn iter(mut self) -> impl Iterator<Item = Header<'a>> + Clone + use<'a> {
        std::iter::from_fn(move || take_header(&mut self.0))
    }

    /// The value of the last header called `name`, unless there is none or it is null.
    #[inline]
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.iter().filter(|header| header.name == name.as_bytes()).last()?.value
    }

    /// The last header, and those before it.
    #[inline]
    pub fn split_last(self) -> Option<(Header<'a>, Self)> {
        let mut rest = self.0;
        loop {
            let before = Self(&self.0[..self.0.len() - rest.len()]);
            let header = take_header(&mut rest)?;
            if rest.is_empty() {
                return Some((header, before));
            }
        }
    }
}

impl OwnedHeaders {
    /// No headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a header at the end. A `value` of `None` is null.
    #[inline]
    pub fn push(&mut self, name: impl AsRef<[u8]>, value: Option<&[u8]>) {
        put_field(&mut self.0, Some(name.as_ref()));
        put_field(&mut self.0, value);
    }

    /// Replaces the headers, and reuses their memory.
    #[inline]
    pub fn assign(&mut self, headers: Headers<'_>) {
        self.0.clear();
        self.0.extend_from_slice(headers.0);
    }

    /// Borrows them.
    #[inline]
    pub fn view(&self) -> Headers<'_> {
        Headers(&self.0)
    }
}

#[inline]
fn take_header<'a>(input: &mut &'a [u8]) -> Option<Header<'a>> {
    Some(Header { name: take_field(input)??, value: take_field(input)? })
}

impl<'a> From<&'a OwnedHeaders> for Headers<'a> {
    fn from(headers: &'a OwnedHeaders) -> Self {
        headers.view()
    }
}

impl From<Headers<'_>> for OwnedHeaders {
    #[inline]
    fn from(headers: Headers<'_>) -> Self {
        Self(headers.0.to_vec())
    }
}

impl<'a> FromIterator<Header<'a>> for OwnedHeaders {
    fn from_iter<I: IntoIterator<Item = Header<'a>>>(headers: I) -> Self {
        let mut owned = Self::new();
        headers.into_iter().for_each(|header| owned.push(header.name, header.value));
        owned
    }
}

/// A length can be encoded in more than one way, so different bytes can be equal headers.
impl PartialEq for Headers<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.iter().eq(other.iter())
    }
}

impl PartialEq for OwnedHeaders {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl Eq for Headers<'_> {}
impl Eq for OwnedHeaders {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        f.debug_map().entries(self.iter().map(|it| (text(it.name), it.value.map(text)))).finish()
    }
}

impl fmt::Debug for OwnedHeaders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
