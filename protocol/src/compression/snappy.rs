//! The stream format of snappy-java, which is not snappy's official framing.

use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use super::{DecompressError, Output, malformed, take, take_array};

/// The magic number, the version and the oldest compatible version.
const HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const MAGIC: &[u8] = HEADER.split_at(8).0;
const CHUNK_BYTES: usize = 32 << 10;
/// The densest element copies 64 bytes and takes 3.
const MAX_RATIO: usize = 22;

pub(super) fn compress(plain: &[u8]) -> Vec<u8> {
    let mut packed = HEADER.to_vec();
    let mut encoder = Encoder::new();
    let mut block = vec![0; max_compress_len(plain.len().min(CHUNK_BYTES))];
    for chunk in plain.chunks(CHUNK_BYTES) {
        let len = encoder.compress(chunk, &mut block).expect("the block has the worst-case size");
        packed.extend_from_slice(&(len as u32).to_be_bytes());
        packed.extend_from_slice(&block[..len]);
    }
    packed
}

pub(super) fn inflate(mut packed: &[u8], out: &mut Output) -> Result<(), DecompressError> {
    if !packed.starts_with(MAGIC) {
        return inflate_block(packed, out);
    }
    while !packed.is_empty() {
        // Some versions of snappy-java repeat the header in mid-stream.
        if packed.starts_with(MAGIC) {
            take(&mut packed, HEADER.len())?;
        } else {
            let len = u32::from_be_bytes(take_array(&mut packed)?);
            inflate_block(take(&mut packed, len as usize)?, out)?;
        }
    }
    Ok(())
}

fn inflate_block(block: &[u8], out: &mut Output) -> Result<(), DecompressError> {
    let claimed = decompress_len(block).map_err(malformed)?;
    if claimed / MAX_RATIO > block.len() {
        return Err(malformed(format!(
            "a block of {} bytes claims to hold {claimed}",
            block.len()
        )));
    }
    let len = Decoder::new().decompress(block, out.exact_room(claimed)?).map_err(malformed)?;
    out.advance(len);
    Ok(())
}
