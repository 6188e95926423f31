//! Numbers, strings, bytes and arrays.

use bytes::{BufMut, Bytes, BytesMut};
use nom::Parser;
use nom::number::complete::{be_i8, be_i16, be_i32, be_i64, be_u8, be_u128};

use super::{Parsed, Version, Wire, fail, within};
use crate::error::wire_len;
use crate::varint::{put_unsigned, take_unsigned};
use crate::{DecodeErrorKind, EncodeError, ErrorCode, MessageSet};

/// The length of a string, of bytes or of an array that is null.
const NULL: i64 = -1;

macro_rules! integers {
    ($($type:ty: $parser:ident),*) => {$(
        impl Wire for $type {
            fn min_size(_: Version) -> usize {
                size_of::<Self>()
            }

            fn parse<'a>(_: Version, _: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
                $parser(input)
            }

            fn put(&self, _: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
                out.put_slice(&self.to_be_bytes());
                Ok(())
            }
        }
    )*};
}
integers!(u8: be_u8, i8: be_i8, i16: be_i16, i32: be_i32, i64: be_i64, u128: be_u128);

/// Types that are sent as an integer, with the conversions from and to it.
macro_rules! sent_as_integers {
    ($($type:ty as $integer:ty: $read:expr, $write:expr;)*) => {$(
        impl Wire for $type {
            fn min_size(version: Version) -> usize {
                <$integer>::min_size(version)
            }

            fn parse<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
                let read: fn($integer) -> Result<Self, DecodeErrorKind> = $read;
                let (rest, number) = <$integer>::parse(version, frame, input)?;
                read(number).map_or_else(|kind| fail(input, kind), |value| Ok((rest, value)))
            }

            fn put(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
                let write: fn(Self) -> $integer = $write;
                write(*self).put(version, out)
            }
        }
    )*};
}
sent_as_integers! {
    bool as i8: |it| matches!(it, 0 | 1).then_some(it == 1).ok_or(DecodeErrorKind::NotBoolean(it)), i8::from;
    ErrorCode as i16: |it| Ok(ErrorCode(it)), |code| code.0;
    Option<i32> as i32: |it| Ok((it != -1).then_some(it)), |it| it.unwrap_or(-1);
    Option<i64> as i64: |it| Ok((it != -1).then_some(it)), |it| it.unwrap_or(-1);
}

impl Wire for String {
    fn min_size(version: Version) -> usize {
        len_size::<i16>(version)
    }

    fn parse<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, bytes) = length_prefixed::<i16>(version, frame, input)?;
        match str::from_utf8(bytes) {
            Ok(text) => Ok((rest, text.to_owned())),
            Err(_) => fail(input, DecodeErrorKind::NotUtf8),
        }
    }

    fn put(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        put_len::<i16>(wire_len("a string", self.len())?, version, out)?;
        out.put_slice(self.as_bytes());
        Ok(())
    }
}

impl Wire for Option<String> {
    fn min_size(version: Version) -> usize {
        String::min_size(version)
    }

    fn parse<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        match take_len::<i16>(version, frame, input)? {
            (rest, ..=NULL) => Ok((rest, None)),
            _ => String::parse(version, frame, input).map(|(rest, text)| (rest, Some(text))),
        }
    }

    fn put(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        match self {
            Some(text) => text.put(version, out),
            None => put_len(NULL as i16, version, out),
        }
    }
}

impl Wire for MessageSet {
    fn min_size(version: Version) -> usize {
        len_size::<i32>(version)
    }

    fn parse<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        // Later brokers send null beside some errors.
        if let (rest, NULL) = take_len::<i32>(version, frame, input)? {
            return Ok((rest, Self::default()));
        }
        let (rest, set) = length_prefixed::<i32>(version, frame, input)?;
        Ok((rest, frame.slice_ref(set).into()))
    }

    fn put(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        put_len::<i32>(wire_len("a message set", self.len())?, version, out)?;
        out.put_slice(self.as_bytes());
        Ok(())
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn min_size(version: Version) -> usize {
        len_size::<i32>(version)
    }

    fn parse<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        let (mut rest, count) = count::<i32>(version, frame, input, T::min_size(version))?;
        // An item can be far larger in memory than on the wire. So even for a count that fits the
        // frame, no more memory is reserved in advance than the frame has bytes left.
        let mut items = Vec::with_capacity(count.min(rest.len() / size_of::<T>()));
        for index in 0..count {
            let item;
            (rest, item) = within(T::parse(version, frame, rest), format_args!("[{index}]"))?;
            items.push(item);
        }
        Ok((rest, items))
    }

    fn put(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        put_len::<i32>(wire_len("an array", self.len())?, version, out)?;
        self.iter().try_for_each(|item| item.put(version, out))
    }
}

impl<T: Wire> Wire for Option<Vec<T>> {
    fn min_size(version: Version) -> usize {
        Vec::<T>::min_size(version)
    }

    fn parse<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
        match take_len::<i32>(version, frame, input)? {
            (rest, NULL) => Ok((rest, None)),
            _ => Vec::parse(version, frame, input).map(|(rest, items)| (rest, Some(items))),
        }
    }

    fn put(&self, version: Version, out: &mut BytesMut) -> Result<(), EncodeError> {
        match self {
            Some(items) => items.put(version, out),
            None => put_len(NULL as i32, version, out),
        }
    }
}

pub(super) fn skip_tagged_fields(input: &[u8]) -> Parsed<'_, ()> {
    let (mut input, count) = bounded(input, varint(input)?, 1)?;
    for _ in 0..count {
        let (after_tag, _) = varint(input)?;
        let (value, len) = bounded(after_tag, varint(after_tag)?, 1)?;
        input = &value[len..];
    }
    Ok((input, ()))
}

// A length is an `N`, or in a flexible version a varint that is greater by one.

fn len_size<N>(version: Version) -> usize {
    if version.is_flexible { 1 } else { size_of::<N>() }
}

fn put_len<N: Wire + Into<i64>>(
    len: N,
    version: Version,
    out: &mut BytesMut,
) -> Result<(), EncodeError> {
    if !version.is_flexible {
        return len.put(version, out);
    }
    put_unsigned(out, (len.into() + 1) as u64);
    Ok(())
}

fn take_len<'a, N: Wire + Into<i64>>(
    version: Version,
    frame: &Bytes,
    input: &'a [u8],
) -> Parsed<'a, i64> {
    match version.is_flexible {
        true => varint(input).map(|(rest, sent)| (rest, sent - 1)),
        false => N::parse(version, frame, input).map(|(rest, len)| (rest, len.into())),
    }
}

fn length_prefixed<'a, N: Wire + Into<i64>>(
    version: Version,
    frame: &Bytes,
    input: &'a [u8],
) -> Parsed<'a, &'a [u8]> {
    nom::multi::length_data(|input| count::<N>(version, frame, input, 1)).parse(input)
}

fn count<'a, N: Wire + Into<i64>>(
    version: Version,
    frame: &Bytes,
    input: &'a [u8],
    item_size: usize,
) -> Parsed<'a, usize> {
    bounded(input, take_len::<N>(version, frame, input)?, item_size)
}

/// Refuses a count, read from the start of `input`, that the rest of the frame could not hold.
fn bounded<'a>(
    input: &'a [u8],
    (rest, count): (&'a [u8], i64),
    item_size: usize,
) -> Parsed<'a, usize> {
    match usize::try_from(count) {
        Ok(count) if count <= rest.len() / item_size => Ok((rest, count)),
        Ok(claimed) => fail(input, DecodeErrorKind::Overrun { claimed, left: rest.len() }),
        Err(_) => fail(input, DecodeErrorKind::BadLength(count as i32)),
    }
}

fn varint(input: &[u8]) -> Parsed<'_, i64> {
    let mut rest = input;
    match take_unsigned(&mut rest) {
        Some(number) => Ok((rest, number.try_into().unwrap_or(i64::MAX))),
        None => fail(input, DecodeErrorKind::Truncated),
    }
}
