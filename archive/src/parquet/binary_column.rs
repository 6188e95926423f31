//! Writes the pages of a nullable binary column, in Parquet's plain encoding.
//!
//! The `parquet` crate's column writer takes a reference count for each value and copies it three
//! times, which costs half as much again as compressing it with snappy.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use crate::compress::gzip;

/// Small enough to still be in the processor's cache when it is compressed.
pub(super) const PAGE_BYTES: usize = 256 << 10;
/// Ends the pages of nulls, which take no bytes.
const PAGE_ROWS: u32 = 20_000;

pub(super) struct BinaryColumn {
    compression: Compression,
    output: TrackedWrite<Vec<u8>>,
    /// The page being filled: its values, each behind its length.
    values: Vec<u8>,
    /// Its rows, as runs that either have a value or are null.
    runs: Vec<(bool, u32)>,
    page_rows: u32,
    written_rows: u64,
    uncompressed_bytes: usize,
}

impl BinaryColumn {
    pub(super) fn new(compression: Compression) -> Self {
        Self {
            compression,
            output: TrackedWrite::new(Vec::new()),
            values: Vec::new(),
            runs: Vec::new(),
            page_rows: 0,
            written_rows: 0,
            uncompressed_bytes: 0,
        }
    }

    #[inline]
    pub(super) fn push(&mut self, field: Option<&[u8]>) -> Result<()> {
        match self.runs.last_mut() {
            Some((has_value, rows)) if *has_value == field.is_some() => *rows += 1,
            _ => self.runs.push((field.is_some(), 1)),
        }
        if let Some(bytes) = field {
            self.values.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
            self.values.extend_from_slice(bytes);
        }
        self.page_rows += 1;
        let is_full = self.values.len() >= PAGE_BYTES || self.page_rows == PAGE_ROWS;
        if is_full { self.write_page() } else { Ok(()) }
    }

    /// The column's bytes, and what the file's footer has to say of them.
    pub(super) fn finish(mut self, column: ColumnDescPtr) -> Result<(Bytes, ColumnCloseResult)> {
        if self.page_rows > 0 {
            self.write_page()?;
        }
        let bytes = self.output.into_inner()?;
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(self.compression)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
            .set_num_values(self.written_rows as i64)
            .set_data_page_offset(0)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(self.uncompressed_bytes as i64)
            .build()?;
        let summary = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: self.written_rows,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((bytes.into(), summary))
    }

    fn write_page(&mut self) -> Result<()> {
        self.values.splice(..0, definition_levels(&self.runs));
        let page = Page::DataPage {
            buf: compress(&self.values, self.compression)?.into(),
            num_values: self.page_rows,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let page = CompressedPage::new(page, self.values.len());
        let written = SerializedPageWriter::new(&mut self.output).write_page(page)?;
        self.uncompressed_bytes += written.uncompressed_size;
        self.written_rows += u64::from(std::mem::take(&mut self.page_rows));
        self.values.clear();
        self.runs.clear();
        Ok(())
    }
}

/// A length, and then for each run twice its rows as a varint, and 1 for values or 0 for nulls.
fn definition_levels(runs: &[(bool, u32)]) -> Vec<u8> {
    let mut levels = Vec::new();
    for &(has_value, rows) in runs {
        let mut header = rows << 1;
        while header >= 0x80 {
            levels.push(header as u8 | 0x80);
            header >>= 7;
        }
        levels.extend([header as u8, has_value.into()]);
    }
    [&(levels.len() as u32).to_le_bytes(), &levels[..]].concat()
}

fn compress(page: &[u8], compression: Compression) -> Result<Vec<u8>> {
    Ok(match compression {
        Compression::SNAPPY => snap::raw::Encoder::new().compress_vec(page)?,
        Compression::GZIP(level) => gzip::compress(page, level.compression_level())?,
        _ => page.to_vec(),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parquet::column::reader::{get_column_reader, get_typed_column_reader};
    use parquet::data_type::ByteArrayType;
    use parquet::file::reader::SerializedPageReader;
    use parquet::schema::parser::parse_message_type;
    use parquet::schema::types::SchemaDescriptor;

    use super::*;

    /// What the `parquet` crate reads from a column that was given `fields`.
    fn read_back(fields: &[Option<Vec<u8>>], compression: Compression) -> Vec<Option<Vec<u8>>> {
        let schema = parse_message_type("message record { optional binary key; }").unwrap();
        let descriptor = SchemaDescriptor::new(Arc::new(schema)).column(0);
        let mut column = BinaryColumn::new(compression);
        fields.iter().for_each(|field| column.push(field.as_deref()).unwrap());
        let (bytes, summary) = column.finish(descriptor.clone()).unwrap();
        assert_eq!(summary.rows_written, fields.len() as u64);

        let pages = SerializedPageReader::new(Arc::new(bytes), &summary.metadata, 0, None);
        let reader = get_column_reader(descriptor, Box::new(pages.unwrap()));
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        get_typed_column_reader::<ByteArrayType>(reader)
            .read_records(fields.len() + 1, Some(&mut levels), None, &mut values)
            .unwrap();
        let mut values = values.iter().map(|value| value.data().to_vec());
        levels.iter().map(|&level| (level == 1).then(|| values.next().unwrap())).collect()
    }

    #[test]
    fn runs_of_any_length_and_values_of_any_size_are_read_back_with_each_codec() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut fields = vec![Some(vec![7; 2 * PAGE_BYTES]), Some(Vec::new())];
        for rows in [1, 2, 63, 64, 65, 8191, 8192, PAGE_ROWS + 1] {
            fields.extend((0..rows).map(|_| None));
            fields.extend((0..rows).map(|_| Some(vec![random.u8(..); random.usize(..40)])));
        }
        let gzip = Compression::GZIP(Default::default());
        for compression in [Compression::UNCOMPRESSED, Compression::SNAPPY, gzip] {
            assert!(read_back(&fields, compression) == fields, "{compression}");
        }
    }
}
