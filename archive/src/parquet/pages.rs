//! Reads the footer and the pages of a Parquet file in bounded memory.
//!
//! The `parquet` crate reserves the sizes and counts that a page claims, and inflates without
//! limit, and its zstd is C. So it is told that pages are not compressed, and they are inflated and
//! checked here.

use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parquet::basic::{Compression, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use parquet::schema::types::ColumnDescPtr;

use super::{codecs, deltas};

/// The most that a page may take. DuckDB ends a page after 100 MiB.
pub(super) const MAX_PAGE_BYTES: usize = 256 << 20;
/// Enough for some 20,000 row groups. Decoding can reserve a hundred times as much.
pub(super) const MAX_FOOTER_BYTES: usize = 8 << 20;

/// The most memory for the pages of a list that one row begins, once they are decoded.
const MAX_LIST_BYTES: u64 = 512 << 20;
/// What an item of a list takes beside its contents. A few bytes of a page can stand for any number.
const LIST_ITEM_BYTES: u64 = 64;

/// A file that refuses a read which is too large before it allocates.
pub(super) struct BoundedFile {
    pub(super) file: File,
    pub(super) max_read: usize,
}

/// The inflated pages of one column of a row group.
pub(super) struct Pages {
    stored: SerializedPageReader<BoundedFile>,
    compression: Compression,
    column: ColumnDescPtr,
    /// For a list, adds up the decoded size of the pages. The reader resets it at each row.
    list_bytes: Arc<AtomicU64>,
}

pub(super) fn problem<T>(message: impl Into<String>) -> Result<T> {
    Err(ParquetError::General(message.into()))
}

pub(super) fn check_size(len: usize, limit: usize) -> Result<()> {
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
        list_bytes: Arc<AtomicU64>,
    ) -> Result<Self> {
        let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
        if start < 0 || column.compressed_size() < 0 {
            return problem("a column has a negative position or size");
        }
        let as_stored = column.clone().into_builder().set_compression(Compression::UNCOMPRESSED);
        let stored = SerializedPageReader::new(file, &as_stored.build()?, 0, None)?;
        Ok(Self {
            stored,
            compression: column.compression(),
            column: column.column_descr_ptr(),
            list_bytes,
        })
    }

    /// Inflates all of `page` but its first `plain` bytes.
    fn inflate(&self, page: &mut Bytes, plain: usize) -> Result<()> {
        let Some((levels, packed)) = page.split_at_checked(plain) else {
            return problem("a page is shorter than its levels");
        };
        if self.compression != Compression::UNCOMPRESSED && !packed.is_empty() {
            let mut inflated = levels.to_vec();
            codecs::inflate(self.compression, packed, &mut inflated)?;
            *page = inflated.into();
        }
        Ok(())
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.stored.get_next_page()? else { return Ok(None) };
        match &mut page {
            Page::DataPage { buf, .. } => self.inflate(buf, 0)?,
            Page::DataPageV2 { is_compressed: false, .. } => {}
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                self.inflate(buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)?;
            }
            Page::DictionaryPage { buf, num_values, .. } => {
                self.inflate(buf, 0)?;
                let least_value_bytes = match self.column.physical_type() {
                    Type::FIXED_LEN_BYTE_ARRAY => self.column.type_length().max(1) as usize,
                    // A number, or the length of a string.
                    _ => 4,
                };
                if *num_values as usize > (buf.len() / least_value_bytes).min(MAX_PAGE_BYTES / 4) {
                    return problem("a dictionary claims more values than it holds");
                }
            }
        }
        let repeated_bytes = deltas::check(&page, &self.column)?;
        if self.column.max_rep_level() > 0 && page.is_data_page() {
            let items = u64::from(page.num_values());
            let bytes = items * LIST_ITEM_BYTES + page.buffer().len() as u64 + repeated_bytes;
            if self.list_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_LIST_BYTES {
                let limit = MAX_LIST_BYTES >> 20;
                return problem(format!("the headers of a page or a row take over {limit} MiB"));
            }
        }
        Ok(Some(page))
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
