//! The protocol's primitive types, and the glue that composes them into structures.

use bytes::{BufMut, Bytes, BytesMut};
use nom::error::{ErrorKind, ParseError};
use nom::number::complete::{be_i8, be_i16, be_i32, be_i64};
use nom::{Finish, IResult, Parser};

use crate::error::wire_len;
use crate::{DecodeError, DecodeErrorKind, EncodeError, ErrorCode, MessageSet};

/// A type with one layout on the wire.
pub(crate) trait Wire: Sized {
    /// The size of the smallest value. It bounds how many can fit in the rest of a frame.
    const MIN_SIZE: usize;

    /// Reads a value from `input`, a tail of `frame`. Message sets share the frame's memory.
    fn parse<'a>(frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self>;

    fn put(&self, out: &mut BytesMut) -> Result<(), EncodeError>;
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

/// Parses all of `input`, a tail of `frame`, as the structure called `name`.
pub(crate) fn decode_all<T: Wire>(
    name: &str,
    frame: &Bytes,
    input: &[u8],
) -> Result<T, DecodeError> {
    decode_all_with(name, frame, T::parse(frame, input))
}

/// The value that was `parsed` from a tail of `frame`, provided that no bytes follow it.
pub(crate) fn decode_all_with<T>(
    name: &str,
    frame: &Bytes,
    parsed: Parsed<'_, T>,
) -> Result<T, DecodeError> {
    let parsed = parsed.and_then(|(rest, value)| match rest.len() {
        0 => Ok((rest, value)),
        surplus => fail(rest, DecodeErrorKind::Surplus(surplus)),
    });
    located(name, frame, parsed).map(|(_, value)| value)
}

/// Parses the start of `input`, a tail of `frame`, and returns the rest with the value.
pub(crate) fn decode_prefix<'a, T: Wire>(
    name: &str,
    frame: &Bytes,
    input: &'a [u8],
) -> Result<(&'a [u8], T), DecodeError> {
    located(name, frame, T::parse(frame, input))
}

fn located<'a, T>(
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

/// Defines structures whose fields follow one another on the wire, in the order written.
macro_rules! structures {
    ($(
        $(#[$doc:meta])*
        $vis:vis struct $name:ident $(<$item:ident>)? {
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        $vis struct $name $(<$item>)? {
            $($(#[$field_doc])* $vis $field: $type,)*
        }

        #[cfg(feature = "arbitrary")]
        impl<'a $(, $item: arbitrary::Arbitrary<'a>)?> arbitrary::Arbitrary<'a> for $name $(<$item>)? {
            fn arbitrary(input: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
                Ok(Self { $($field: input.arbitrary()?),* })
            }
        }

        const _: () = {
            use bytes::{Bytes, BytesMut};
            use $crate::wire::{Parsed, Wire, within};

            impl $(<$item: Wire>)? Wire for $name $(<$item>)? {
                const MIN_SIZE: usize = 0 $(+ <$type>::MIN_SIZE)*;

                fn parse<'a>(frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
                    $(let (input, $field) =
                        within(<$type>::parse(frame, input), concat!(".", stringify!($field)))?;)*
                    Ok((input, Self { $($field),* }))
                }

                fn put(&self, out: &mut BytesMut) -> Result<(), $crate::EncodeError> {
                    $(self.$field.put(out)?;)*
                    Ok(())
                }
            }
        };
    )*};
}
pub(crate) use structures;

macro_rules! integers {
    ($($type:ty: $parser:ident),*) => {$(
        impl Wire for $type {
            const MIN_SIZE: usize = size_of::<Self>();

            fn parse<'a>(_: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
                $parser(input)
            }

            fn put(&self, out: &mut BytesMut) -> Result<(), EncodeError> {
                out.put_slice(&self.to_be_bytes());
                Ok(())
            }
        }
    )*};
}
integers!(i8: be_i8, i16: be_i16, i32: be_i32, i64: be_i64);

impl Wire for bool {
    const MIN_SIZE: usize = 1;

    fn parse<'a>(_: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        match be_i8(input)? {
            (rest, flag @ (0 | 1)) => Ok((rest, flag == 1)),
            (_, other) => fail(input, DecodeErrorKind::NotBoolean(other)),
        }
    }

    fn put(&self, out: &mut BytesMut) -> Result<(), EncodeError> {
        out.put_i8((*self).into());
        Ok(())
    }
}

impl Wire for ErrorCode {
    const MIN_SIZE: usize = 2;

    fn parse<'a>(_: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        be_i16.map(Self).parse(input)
    }

    fn put(&self, out: &mut BytesMut) -> Result<(), EncodeError> {
        self.0.put(out)
    }
}

/// Reads a count of items, and refuses one that the rest of the frame could not hold.
fn count<'a, N: Wire + Into<i32>>(
    frame: &Bytes,
    input: &'a [u8],
    item_size: usize,
) -> Parsed<'a, usize> {
    let (rest, count) = N::parse(frame, input)?;
    let count = count.into();
    match usize::try_from(count) {
        Ok(count) if count <= rest.len() / item_size => Ok((rest, count)),
        Ok(claimed) => fail(input, DecodeErrorKind::Overrun { claimed, left: rest.len() }),
        Err(_) => fail(input, DecodeErrorKind::BadLength(count)),
    }
}

fn length_prefixed<'a, N: Wire + Into<i32>>(
    frame: &Bytes,
    input: &'a [u8],
) -> Parsed<'a, &'a [u8]> {
    nom::multi::length_data(|input| count::<N>(frame, input, 1)).parse(input)
}

impl Wire for String {
    const MIN_SIZE: usize = 2;

    fn parse<'a>(frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, bytes) = length_prefixed::<i16>(frame, input)?;
        match str::from_utf8(bytes) {
            Ok(text) => Ok((rest, text.to_owned())),
            Err(_) => fail(input, DecodeErrorKind::NotUtf8),
        }
    }

    fn put(&self, out: &mut BytesMut) -> Result<(), EncodeError> {
        out.put_i16(wire_len("a string", self.len())?);
        out.put_slice(self.as_bytes());
        Ok(())
    }
}

impl Wire for Option<String> {
    const MIN_SIZE: usize = 2;

    fn parse<'a>(frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        match be_i16(input)? {
            (rest, ..0) => Ok((rest, None)),
            _ => String::parse(frame, input).map(|(rest, text)| (rest, Some(text))),
        }
    }

    fn put(&self, out: &mut BytesMut) -> Result<(), EncodeError> {
        match self {
            Some(text) => text.put(out),
            None => (-1_i16).put(out),
        }
    }
}

impl Wire for MessageSet {
    const MIN_SIZE: usize = 4;

    fn parse<'a>(frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        // Later brokers send null beside some errors.
        if let (rest, -1) = be_i32(input)? {
            return Ok((rest, Self::default()));
        }
        let (rest, set) = length_prefixed::<i32>(frame, input)?;
        Ok((rest, frame.slice_ref(set).into()))
    }

    fn put(&self, out: &mut BytesMut) -> Result<(), EncodeError> {
        out.put_i32(wire_len("a message set", self.len())?);
        out.put_slice(self.as_bytes());
        Ok(())
    }
}

/// Reads a count and as many items, each of which takes at least `min_size` bytes.
pub(crate) fn parse_array<'a, T>(
    frame: &Bytes,
    input: &'a [u8],
    min_size: usize,
    parse_item: impl Fn(&'a [u8]) -> Parsed<'a, T>,
) -> Parsed<'a, Vec<T>> {
    let (rest, count) = count::<i32>(frame, input, min_size)?;
    parse_items(rest, count, parse_item)
}

/// Reads `count` items.
pub(crate) fn parse_items<'a, T>(
    mut rest: &'a [u8],
    count: usize,
    parse_item: impl Fn(&'a [u8]) -> Parsed<'a, T>,
) -> Parsed<'a, Vec<T>> {
    // An item can be far larger in memory than on the wire. So even for a count that fits the
    // frame, no more memory is reserved in advance than the frame has bytes left.
    let mut items = Vec::with_capacity(count.min(rest.len() / size_of::<T>()));
    for index in 0..count {
        let item;
        (rest, item) = within(parse_item(rest), format_args!("[{index}]"))?;
        items.push(item);
    }
    Ok((rest, items))
}

impl<T: Wire> Wire for Vec<T> {
    const MIN_SIZE: usize = 4;

    fn parse<'a>(frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        parse_array(frame, input, T::MIN_SIZE, |item| T::parse(frame, item))
    }

    fn put(&self, out: &mut BytesMut) -> Result<(), EncodeError> {
        out.put_i32(wire_len("an array", self.len())?);
        self.iter().try_for_each(|item| item.put(out))
    }
}

impl<T: Wire> Wire for Option<Vec<T>> {
    const MIN_SIZE: usize = 4;

    fn parse<'a>(frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        match be_i32(input)? {
            (rest, -1) => Ok((rest, None)),
            _ => Vec::parse(frame, input).map(|(rest, items)| (rest, Some(items))),
        }
    }

    fn put(&self, out: &mut BytesMut) -> Result<(), EncodeError> {
        match self {
            Some(items) => items.put(out),
            None => (-1_i32).put(out),
        }
    }
}
