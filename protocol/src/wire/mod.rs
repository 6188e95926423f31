//! How values lie on the wire in each version, and where decoding one failed.

mod primitives;
mod structures;

use bytes::{BufMut, Bytes, BytesMut};
use nom::error::{ErrorKind, ParseError};
use nom::{Finish, IResult};

pub(crate) use self::structures::structures;
use crate::{DecodeError, DecodeErrorKind, EncodeError};

/// A type whose layout on the wire is given by the version of its request.
pub(crate) trait Wire: Sized {
    /// The size of the smallest value. It bounds how many can fit in the rest of a frame.
    fn min_size(version: Version) -> usize;

    /// Reads a value from `input`, a tail of `frame`. Message sets share the frame's memory.
    fn parse<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self>;

    fn put(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError>;
}

/// The version of a request and its response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Version {
    pub(crate) number: i16,
    /// Whether lengths are varints, and structures end in tagged fields.
    pub(crate) is_flexible: bool,
}

pub(crate) type Parsed<'a, T> = IResult<&'a [u8], T, Fault>;

/// A [`DecodeError`] that is being returned through nested parsers, each of which adds its field's
/// name.
#[derive(Debug)]
pub(crate) struct Fault {
    kind: DecodeErrorKind,
    bytes_left: usize,
    path: String,
}

impl Version {
    /// The layout of headers, whatever the version of their bodies.
    pub(crate) const FIRST: Self = Self::fixed(0);

    /// A version that is not flexible.
    pub(crate) const fn fixed(number: i16) -> Self {
        Self { number, is_flexible: false }
    }

    /// Reads the end of a structure or of a header.
    pub(crate) fn take_end(self, input: &[u8]) -> Parsed<'_, ()> {
        match self.is_flexible {
            true => within(primitives::skip_tagged_fields(input), ".tagged_fields"),
            false => Ok((input, ())),
        }
    }

    pub(crate) fn put_end(self, out: &mut BytesMut) {
        if self.is_flexible {
            let tagged_field_count = 0;
            out.put_u8(tagged_field_count);
        }
    }
}

/// Parses all of `input`, a tail of `frame`, as the structure called `name`.
pub(crate) fn decode_all<T: Wire>(
    name: &str,
    version: Version,
    frame: &Bytes,
    input: &[u8],
) -> Result<T, DecodeError> {
    let parsed = T::parse(version, frame, input).and_then(|(rest, value)| match rest.len() {
        0 => Ok((rest, value)),
        surplus => fail(rest, DecodeErrorKind::Surplus(surplus)),
    });
    located(name, frame, parsed).map(|(_, value)| value)
}

/// Parses a field of a header at the start of `input`, and returns the rest with the value.
pub(crate) fn decode_prefix<'a, T: Wire>(
    name: &str,
    frame: &Bytes,
    input: &'a [u8],
) -> Result<(&'a [u8], T), DecodeError> {
    located(name, frame, T::parse(Version::FIRST, frame, input))
}

pub(crate) fn located<'a, T>(
    name: &str,
    frame: &Bytes,
    parsed: Parsed<'a, T>,
) -> Result<(&'a [u8], T), DecodeError> {
    parsed.finish().map_err(|fault| DecodeError {
        field: format!("{name}{}", fault.path),
        position: frame.len() - fault.bytes_left,
        kind: fault.kind,
    })
}

/// Prepends a step to the path of a fault.
pub(crate) fn within<T>(parsed: Parsed<'_, T>, step: impl ToString) -> Parsed<'_, T> {
    parsed.map_err(|error| error.map(|f| Fault { path: step.to_string() + &f.path, ..f }))
}

pub(crate) fn fail<T>(at: &[u8], kind: DecodeErrorKind) -> Parsed<'_, T> {
    Err(nom::Err::Failure(Fault { kind, bytes_left: at.len(), path: String::new() }))
}

impl ParseError<&[u8]> for Fault {
    // The only way in which nom's own parsers fail here is by running out of input.
    fn from_error_kind(input: &[u8], _: ErrorKind) -> Self {
        Self { kind: DecodeErrorKind::Truncated, bytes_left: input.len(), path: String::new() }
    }

    fn append(_: &[u8], _: ErrorKind, other: Self) -> Self {
        other
    }
}
