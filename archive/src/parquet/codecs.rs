//! Inflates a page with any of Parquet's codecs but LZO, up to a limit.

use std::fmt::Display;
use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use lz4_flex::block::{DecompressError, decompress_into};
use parquet::basic::Compression;
use parquet::errors::{ParquetError, Result};
use ruzstd::decoding::StreamingDecoder;

use super::pages::{MAX_PAGE_BYTES, check_size, problem};

/// The window of zstd's highest level, and the most that its own decoder takes by default.
const MAX_ZSTD_WINDOW_BYTES: u64 = 128 << 20;
const BROTLI_BUFFER_BYTES: usize = 16 << 10;

/// Appends the contents of `packed` to `page`.
pub(super) fn inflate(codec: Compression, mut packed: &[u8], page: &mut Vec<u8>) -> Result<()> {
    match codec {
        Compression::UNCOMPRESSED => page.extend_from_slice(packed),
        Compression::SNAPPY => {
            let room = grow(page, snap::raw::decompress_len(packed)?)?;
            snap::raw::Decoder::new().decompress(packed, room)?;
        }
        Compression::GZIP(_) => read_all(MultiGzDecoder::new(packed), page)?,
        Compression::BROTLI(_) => {
            read_all(brotli_decompressor::Decompressor::new(packed, BROTLI_BUFFER_BYTES), page)?;
        }
        Compression::ZSTD(_) => {
            while !packed.is_empty() {
                zstd_frame(&mut packed, page)?;
            }
        }
        // Hadoop's form starts with the high byte of a length. fastparquet gives the same name to a
        // bare block, which starts with a number of literals, of at least 1, in its high four bits.
        Compression::LZ4 if packed.first().is_some_and(|&first| first < 0x10) => {
            hadoop_lz4(packed, page)?;
        }
        Compression::LZ4 | Compression::LZ4_RAW => lz4_block(packed, page)?,
        Compression::LZO => return problem("its codec is LZO; write it with any other"),
    }
    Ok(())
}

fn zstd_frame(packed: &mut &[u8], page: &mut Vec<u8>) -> Result<()> {
    let frame = StreamingDecoder::new_with_max_window_size(packed, MAX_ZSTD_WINDOW_BYTES);
    let mut frame = frame.map_err(damaged)?;
    read_all(&mut frame, page)?;
    let frame = frame.into_frame_decoder();
    match frame.get_checksum_from_data() {
        Some(stored) if Some(stored) != frame.get_calculated_checksum() => {
            Err(damaged("its checksum is wrong"))
        }
        _ => Ok(()),
    }
}

/// Each part has its inflated length, and then blocks, each behind its stored length.
fn hadoop_lz4(mut packed: &[u8], page: &mut Vec<u8>) -> Result<()> {
    let cut_off = || damaged("it is cut off");
    let length = |packed: &mut &[u8]| {
        let bytes = packed.split_off(..4).and_then(<[u8]>::first_chunk).ok_or_else(cut_off);
        bytes.map(|bytes| u32::from_be_bytes(*bytes) as usize)
    };
    while !packed.is_empty() {
        let mut room = grow(page, length(&mut packed)?)?;
        while !room.is_empty() {
            let stored = length(&mut packed)?;
            let block = packed.split_off(..stored).ok_or_else(cut_off)?;
            let filled = decompress_into(block, room).map_err(damaged)?;
            room = &mut room[filled..];
        }
    }
    Ok(())
}

/// The `parquet` crate does not pass on the page's inflated length, so the room is doubled until
/// the block fits.
fn lz4_block(block: &[u8], page: &mut Vec<u8>) -> Result<()> {
    let (start, mut room) = (page.len(), block.len());
    let most = MAX_PAGE_BYTES.saturating_sub(start);
    loop {
        room = room.saturating_mul(2).min(most);
        match decompress_into(block, grow(page, room)?) {
            Ok(filled) => {
                page.truncate(start + filled);
                return Ok(());
            }
            Err(DecompressError::OutputTooSmall { .. }) if room < most => page.truncate(start),
            Err(DecompressError::OutputTooSmall { .. }) => {
                return check_size(usize::MAX, MAX_PAGE_BYTES);
            }
            Err(error) => return Err(damaged(error)),
        }
    }
}

fn read_all(decoder: impl Read, page: &mut Vec<u8>) -> Result<()> {
    let room = MAX_PAGE_BYTES.saturating_sub(page.len());
    decoder.take(room as u64 + 1).read_to_end(page).map_err(damaged)?;
    check_size(page.len(), MAX_PAGE_BYTES)
}

/// Adds `len` bytes to `page`, and returns them.
fn grow(page: &mut Vec<u8>, len: usize) -> Result<&mut [u8]> {
    let start = page.len();
    check_size(start.saturating_add(len), MAX_PAGE_BYTES)?;
    page.resize(start + len, 0);
    Ok(&mut page[start..])
}

fn damaged(cause: impl Display) -> ParquetError {
    ParquetError::General(format!("a page is damaged: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inflated(codec: Compression, packed: &[u8]) -> Result<Vec<u8>, String> {
        let mut page = Vec::new();
        inflate(codec, packed, &mut page).map(|()| page).map_err(|error| error.to_string())
    }

    fn block(plain: &[u8]) -> Vec<u8> {
        let mut block = vec![0; lz4_flex::block::get_maximum_output_size(plain.len())];
        let len = lz4_flex::block::compress_into(plain, &mut block).unwrap();
        block[..len].to_vec()
    }

    #[test]
    fn lz4_is_read_bare_and_in_hadoops_parts_of_several_blocks() {
        let plain = b"record ".repeat(1000);
        let (bare, length) = (block(&plain), |len: usize| (len as u32).to_be_bytes().to_vec());
        let stored = [length(bare.len()), bare.clone()].concat();
        let parts = [length(14_000), stored.repeat(2), length(7000), stored].concat();
        assert_eq!(inflated(Compression::LZ4, &parts), Ok(plain.repeat(3)));
        assert_eq!(inflated(Compression::LZ4, &bare), Ok(plain.clone()));
        assert_eq!(inflated(Compression::LZ4_RAW, &bare), Ok(plain));
        let error = inflated(Compression::LZ4, &parts[..parts.len() - 1]).unwrap_err();
        assert!(error.contains("cut off"), "{error}");
    }

    #[test]
    fn a_zstd_frame_is_held_to_its_checksum() {
        let level = ruzstd::encoding::CompressionLevel::Uncompressed;
        let mut packed = ruzstd::encoding::compress_to_vec(&b"record"[..], level);
        let zstd = Compression::ZSTD(<_>::default());
        assert_eq!(inflated(zstd, &packed.repeat(2)), Ok(b"recordrecord".to_vec()));
        let in_contents = packed.len() - 5;
        packed[in_contents] ^= 1;
        assert!(inflated(zstd, &packed).unwrap_err().contains("checksum"));
    }

    #[test]
    fn no_codec_fills_a_page_beyond_the_limit() {
        let plain = [0; 1000];
        let level = ruzstd::encoding::CompressionLevel::Fastest;
        for (codec, packed) in [
            (
                Compression::ZSTD(<_>::default()),
                ruzstd::encoding::compress_to_vec(&plain[..], level),
            ),
            (Compression::LZ4_RAW, block(&plain)),
            (Compression::LZ4, 1000_u32.to_be_bytes().to_vec()),
            (Compression::SNAPPY, snap::raw::Encoder::new().compress_vec(&plain).unwrap()),
        ] {
            let mut page = vec![0; MAX_PAGE_BYTES + 1];
            page.truncate(MAX_PAGE_BYTES - 999);
            let error = inflate(codec, &packed, &mut page).unwrap_err().to_string();
            assert!(error.contains("above 256 MiB"), "{codec}: {error}");
        }
    }
}
