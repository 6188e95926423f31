//! Reads the footer and the pages of a Parquet file in bounded memory.
//!
//! The `parquet` crate reserves the sizes and counts that a page claims, and inflates gzip without
//! limit. So it is told that pages are not compressed, and they are inflated and checked here.

use std::fs::File;
use std::io::{BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};

/// The most that a page may take. DuckDB ends a page after 100 MiB.
pub(super) const MAX_PAGE_BYTES: usize = 256 << 20;
/// Enough for some 20,000 row groups. Decoding can reserve a hundred times as much.
pub(super) const MAX_FOOTER_BYTES: usize = 8 << 20;

/// A few bytes of a page can stand for any number of items, and each item of a row takes 36 bytes.
const MAX_LIST_ITEMS: usize = 8 << 20;

/// A file that refuses a read which is too large before it allocates.
pub(super) struct BoundedFile {
    pub(super) file: File,
    pub(super) max_read: usize,
}

/// The inflated pages of one column of a row group.
pub(super) struct Pages {
    stored: SerializedPageReader<BoundedFile>,
    compression: Compression,
    /// For a list, counts the items of the pages that are read. The reader resets it at each row.
    items_read: Option<Arc<AtomicUsize>>,
}

pub(super) fn problem<T>(message: impl Into<String>) -> Result<T> {
    Err(ParquetError::General(message.into()))
}

fn check_size(len: usize, limit: usize) -> Result<()> {
    match len <= limit {
        true => Ok(()),
        false => problem(format!("a page or the footer is above {} MiB", limit >> 20)),
    }
}

impl Length for BoundedFile {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl ChunkReader for BoundedFile {
    type T = BufReader<File>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.file.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        check_size(length, self.max_read)?;
        self.file.get_bytes(start, length)
    }
}

impl Pages {
    pub(super) fn new(
        file: Arc<BoundedFile>,
        column: &ColumnChunkMetaData,
        items_read: Option<Arc<AtomicUsize>>,
    ) -> Result<Self> {
        let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
        if start < 0 || column.compressed_size() < 0 {
            return problem("a column has a negative position or size");
        }
        let as_stored = column.clone().into_builder().set_compression(Compression::UNCOMPRESSED);
        let stored = SerializedPageReader::new(file, &as_stored.build()?, 0, None)?;
        Ok(Self { stored, compression: column.compression(), items_read })
    }

    /// Inflates all of `page` but its first `plain` bytes.
    fn inflate(&self, page: &mut Bytes, plain: usize) -> Result<()> {
        let Some((levels, packed)) = page.split_at_checked(plain) else {
            return problem("a page is shorter than its levels");
        };
        let mut inflated = levels.to_vec();
        match self.compression {
            Compression::UNCOMPRESSED => return Ok(()),
            _ if packed.is_empty() => return Ok(()),
            Compression::SNAPPY => {
                let len = snap::raw::decompress_len(packed)?;
                check_size(len, MAX_PAGE_BYTES)?;
                inflated.resize(plain + len, 0);
                snap::raw::Decoder::new().decompress(packed, &mut inflated[plain..])?;
            }
            Compression::GZIP(_) => {
                let mut gzip = MultiGzDecoder::new(packed).take(MAX_PAGE_BYTES as u64 + 1);
                check_size(gzip.read_to_end(&mut inflated)?, MAX_PAGE_BYTES)?;
            }
            other => {
                let codec = other.to_string();
                let codec = codec.split('(').next().unwrap_or_default();
                return problem(format!("its codec is {codec}; write it with snappy or gzip"));
            }
        }
        *page = inflated.into();
        Ok(())
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.stored.get_next_page()? else { return Ok(None) };
        let items = page.num_values() as usize;
        if let Some(read) = &self.items_read
            && read.fetch_add(items, Ordering::Relaxed) + items > MAX_LIST_ITEMS
        {
            return problem(format!("a page or a row has more than {MAX_LIST_ITEMS} headers"));
        }
        match &mut page {
            Page::DataPage { buf, .. } => self.inflate(buf, 0)?,
            Page::DataPageV2 { is_compressed: false, .. } => {}
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                self.inflate(buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)?;
            }
            Page::DictionaryPage { buf, num_values, .. } => {
                self.inflate(buf, 0)?;
                // A number, and the length of a string, take at least four bytes.
                if *num_values as usize > buf.len() / 4 {
                    return problem("a dictionary claims more values than it holds");
                }
            }
        }
        match page.encoding() {
            // Their decoders reserve memory by a count inside the page.
            encoding @ (Encoding::DELTA_BYTE_ARRAY | Encoding::DELTA_LENGTH_BYTE_ARRAY) => {
                problem(format!("it uses the encoding {encoding}; write it as Parquet version 1"))
            }
            _ => Ok(Some(page)),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.stored.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.stored.skip_next_page()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
