//! The LZ4 frame format, with the mistake that Kafka 0.8 makes in its header checksum.

use lz4_flex::block::{self, compress_into, decompress_into, get_maximum_output_size};
use twox_hash::XxHash32;

use super::{DecompressError, Output, malformed, take, take_array};

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4D, 0x18];

const VERSION_MASK: u8 = 0b1100_0000;
const VERSION_1: u8 = 0b0100_0000;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
const DICTIONARY: u8 = 1;

/// The size code that the JVM writes, for blocks of 64 KiB.
const SIZE_CODE: u8 = 4;
/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;
/// Each further byte of a match's length adds at most this much.
const MAX_RATIO: usize = 255;

pub(super) fn compress(plain: &[u8]) -> Vec<u8> {
    let mut packed = MAGIC.to_vec();
    packed.extend([VERSION_1 | INDEPENDENT_BLOCKS, SIZE_CODE << 4]);
    // Kafka hashes the magic number too, and 0.8 refuses the standard checksum.
    packed.push(header_checksum(&packed));

    let block_bytes = block_bytes(SIZE_CODE);
    let mut block = vec![0; get_maximum_output_size(plain.len().min(block_bytes))];
    for chunk in plain.chunks(block_bytes) {
        let (flag, data) = match compress_into(chunk, &mut block) {
            Ok(len) if len < chunk.len() => (0, &block[..len]),
            _ => (STORED, chunk),
        };
        packed.extend((data.len() as u32 | flag).to_le_bytes());
        packed.extend_from_slice(data);
    }
    packed.extend(0_u32.to_le_bytes());
    packed
}

/// The same frame with the standard header checksum, which Kafka demands from message format 1 on.
pub(super) fn compress_standard(plain: &[u8]) -> Vec<u8> {
    const CHECKSUM_AT: usize = MAGIC.len() + 2;
    let mut packed = compress(plain);
    packed[CHECKSUM_AT] = header_checksum(&packed[MAGIC.len()..CHECKSUM_AT]);
    packed
}

pub(super) fn inflate(mut packed: &[u8], out: &mut Output) -> Result<(), DecompressError> {
    let input = &mut packed;
    let (flags, block_bytes) = read_header(input)?;
    let start = out.len();
    loop {
        let header = u32::from_le_bytes(take_array(input)?);
        if header == 0 {
            break;
        }
        let block = take(input, (header & !STORED) as usize)?;
        if flags & BLOCK_CHECKSUMS != 0 {
            verify(input, block)?;
        }
        match header & STORED {
            0 => inflate_block(block, block_bytes, out)?,
            _ => out.write(block)?,
        }
    }
    if flags & CONTENT_CHECKSUM != 0 {
        verify(input, out.tail(start))?;
    }
    match input.len() {
        0 => Ok(()),
        surplus => Err(malformed(format!("{surplus} bytes follow the end mark"))),
    }
}

/// Returns the flags and the size of the largest block.
fn read_header(input: &mut &[u8]) -> Result<(u8, usize), DecompressError> {
    let frame = *input;
    if take_array(input)? != MAGIC {
        return Err(malformed("the magic number is wrong"));
    }
    let [flags, descriptor] = take_array(input)?;
    if flags & (VERSION_MASK | INDEPENDENT_BLOCKS | DICTIONARY) != VERSION_1 | INDEPENDENT_BLOCKS {
        return Err(malformed("Kafka allows only version 1, independent blocks and no dictionary"));
    }
    let size_code @ 4..=7 = descriptor >> 4 else {
        return Err(malformed("the block size is invalid"));
    };
    if flags & CONTENT_SIZE != 0 {
        take(input, 8)?;
    }
    let header = &frame[..frame.len() - input.len()];
    let [checksum] = take_array(input)?;
    if checksum != header_checksum(header) && checksum != header_checksum(&header[MAGIC.len()..]) {
        return Err(malformed("the header checksum is wrong"));
    }
    Ok((flags, block_bytes(size_code)))
}

fn inflate_block(block: &[u8], largest: usize, out: &mut Output) -> Result<(), DecompressError> {
    let wanted = largest.min(block.len().saturating_mul(MAX_RATIO));
    let room = out.room(wanted);
    let is_capped = room.len() < wanted;
    let len = decompress_into(block, room).map_err(|error| match error {
        block::DecompressError::OutputTooSmall { .. } if is_capped => out.too_large(),
        error => malformed(error),
    })?;
    out.advance(len);
    Ok(())
}

fn verify(input: &mut &[u8], data: &[u8]) -> Result<(), DecompressError> {
    let is_intact = u32::from_le_bytes(take_array(input)?) == XxHash32::oneshot(0, data);
    if is_intact { Ok(()) } else { Err(malformed("a checksum is wrong")) }
}

fn block_bytes(size_code: u8) -> usize {
    1 << (8 + 2 * size_code)
}

fn header_checksum(header: &[u8]) -> u8 {
    (XxHash32::oneshot(0, header) >> 8) as u8
}
