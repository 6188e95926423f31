//! zstd, which only record batches can have.

use ruzstd::decoding::StreamingDecoder;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use super::{DecompressError, Output, malformed};

/// The window that Kafka's default level asks for is smaller than this, whatever the batch's size.
const COMMON_WINDOW_BYTES: usize = 8 << 20;

pub(super) fn compress(plain: &[u8]) -> Vec<u8> {
    compress_to_vec(plain, CompressionLevel::Fastest)
}

pub(super) fn inflate(mut packed: &[u8], out: &mut Output) -> Result<(), DecompressError> {
    let window = out.limit().max(COMMON_WINDOW_BYTES) as u64;
    while !packed.is_empty() {
        let frame = StreamingDecoder::new_with_max_window_size(&mut packed, window);
        out.read_to_end(frame.map_err(malformed)?)?;
    }
    Ok(())
}
