//! The size that precedes every request and response.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::error::wire_len;
use crate::{DecodeError, DecodeErrorKind, EncodeError, Limits};

/// The length of the frame that starts with these four bytes, not counting them.
pub fn frame_len(prefix: [u8; 4], limits: Limits) -> Result<usize, DecodeError> {
    let (size, limit) = (i32::from_be_bytes(prefix), limits.max_frame_bytes);
    let kind = match usize::try_from(size) {
        Ok(0) | Err(_) => DecodeErrorKind::BadLength(size),
        Ok(size) if size > limit => DecodeErrorKind::FrameTooLarge { size, limit },
        Ok(size) => return Ok(size),
    };
    Err(DecodeError { field: "frame size".to_owned(), position: 0, kind })
}

/// Takes the first frame, without its size, off `buffer`, if all of it has arrived.
pub fn split_frame(buffer: &mut BytesMut, limits: Limits) -> Result<Option<Bytes>, DecodeError> {
    let Some((prefix, rest)) = buffer.split_first_chunk() else { return Ok(None) };
    let len = frame_len(*prefix, limits)?;
    if rest.len() < len {
        return Ok(None);
    }
    buffer.advance(4);
    Ok(Some(buffer.split_to(len).freeze()))
}

/// Appends what `body` writes as one frame. On an error, `out` is as it was.
pub(crate) fn put_frame(
    out: &mut BytesMut,
    body: impl FnOnce(&mut BytesMut) -> Result<(), EncodeError>,
) -> Result<(), EncodeError> {
    let start = out.len();
    out.put_i32(0);
    let size: i32 = body(out)
        .and_then(|()| wire_len("a frame", out.len() - start - 4))
        .inspect_err(|_| out.truncate(start))?;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    Ok(())
}
