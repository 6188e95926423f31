//! Turns one topic's rows into a Parquet file, several row groups at a time.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::writer::get_typed_column_writer;
use parquet::column::writer::{ColumnCloseResult, ColumnWriterImpl, get_column_writer};
use parquet::data_type::{DataType, Int32Type, Int64Type};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::ColumnDescPtr;

use super::binary_column::{BinaryColumn, PAGE_BYTES};
use super::by_topic::RowGroup;
use super::{CREATOR, TOPIC_KEY, VERSION, VERSION_KEY};
use crate::Result;
use crate::compress::pool::OrderedJobs;
use crate::error::Context;

const SCHEMA: &str = "message record {
    required int32 partition;
    required int64 offset;
    optional binary key;
    optional binary payload;
}";
/// The most row groups that are compressed at a time, each of which is in memory twice.
const MAX_JOBS: usize = 3;
/// How many rows go to the writers of numbers in one call.
const STEP_ROWS: usize = 1024;

/// The bytes of one column of a row group, and what the file's footer has to say of them.
type ColumnChunk = (Bytes, ColumnCloseResult);

struct FileEncoder<W: Write + Send> {
    file: SerializedFileWriter<BufWriter<W>>,
    jobs: OrderedJobs<ParquetResult<Vec<ColumnChunk>>>,
}

/// Writes `row_groups` to `out`, which errors call `path`.
pub(super) fn write_file(
    topic: &str,
    compression: Compression,
    row_groups: impl Iterator<Item = Result<RowGroup>>,
    out: impl Write + Send,
    path: &Path,
) -> Result<()> {
    let mut encoder = FileEncoder::new(topic, compression, out).context("write", path)?;
    for row_group in row_groups {
        encoder.push(row_group?).context("write", path)?;
    }
    Ok(encoder.finish().context("write", path)?)
}

impl<W: Write + Send> FileEncoder<W> {
    fn new(topic: &str, compression: Compression, out: W) -> io::Result<Self> {
        let metadata = [(VERSION_KEY, VERSION), (TOPIC_KEY, topic)]
            .map(|(key, value)| KeyValue::new(key.to_owned(), value.to_owned()));
        let properties = WriterProperties::builder()
            .set_compression(compression)
            // The plain encoding is the one that every reader knows.
            .set_dictionary_enabled(false)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_offset_index_disabled(true)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_column_statistics_enabled("partition".into(), EnabledStatistics::Chunk)
            .set_column_statistics_enabled("offset".into(), EnabledStatistics::Chunk)
            .set_key_value_metadata(Some(metadata.into()))
            .set_created_by(format!("{CREATOR}{}", env!("CARGO_PKG_VERSION")))
            .build();
        let (out, schema) =
            (BufWriter::with_capacity(PAGE_BYTES, out), parse_message_type(SCHEMA)?);
        let file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
        Ok(Self { file, jobs: OrderedJobs::new()? })
    }

    fn push(&mut self, rows: RowGroup) -> io::Result<()> {
        let columns = self.file.schema_descr().columns().to_vec();
        let properties = self.file.properties().clone();
        self.jobs.start(move || encode(&rows, &columns, &properties));
        self.write_all_but(self.jobs.threads().min(MAX_JOBS))?;
        // Otherwise the cores would be idle while the whole file is synced at its end.
        if self.file.flushed_row_groups().is_empty() { Ok(()) } else { self.file.flush() }
    }

    fn finish(mut self) -> io::Result<()> {
        self.write_all_but(0)?;
        // This empties the buffer with no flush, which would sync: publishing the file does that.
        self.file.into_inner()?.into_inner()?;
        Ok(())
    }

    fn write_all_but(&mut self, newest: usize) -> io::Result<()> {
        self.jobs.finish_all_but(newest, |chunks| {
            let mut row_group = self.file.next_row_group()?;
            for (bytes, summary) in chunks? {
                row_group.append_column(&bytes, summary)?;
            }
            Ok(row_group.close().map(drop)?)
        })
    }
}

fn encode(
    group: &RowGroup,
    columns: &[ColumnDescPtr],
    properties: &WriterPropertiesPtr,
) -> ParquetResult<Vec<ColumnChunk>> {
    let (mut first, mut second) = (TrackedWrite::new(Vec::new()), TrackedWrite::new(Vec::new()));
    let mut partitions = column_writer::<Int32Type>(&columns[0], properties, &mut first);
    let mut offsets = column_writer::<Int64Type>(&columns[1], properties, &mut second);
    let [mut keys, mut payloads] =
        [2, 3].map(|index| BinaryColumn::new(properties.compression(columns[index].path())));

    let (mut partition, mut offset) = (Vec::new(), Vec::new());
    let mut rows = group.rows().peekable();
    while rows.peek().is_some() {
        for row in rows.by_ref().take(STEP_ROWS) {
            partition.push(row.partition);
            offset.push(row.offset);
            keys.push(row.key)?;
            payloads.push(row.value)?;
        }
        partitions.write_batch(partition.drain(..).as_slice(), None, None)?;
        offsets.write_batch(offset.drain(..).as_slice(), None, None)?;
    }
    let (partitions, offsets) = (partitions.close()?, offsets.close()?);
    Ok(vec![
        (first.into_inner()?.into(), partitions),
        (second.into_inner()?.into(), offsets),
        keys.finish(columns[2].clone())?,
        payloads.finish(columns[3].clone())?,
    ])
}

fn column_writer<'a, T: DataType>(
    column: &ColumnDescPtr,
    properties: &WriterPropertiesPtr,
    output: &'a mut TrackedWrite<Vec<u8>>,
) -> ColumnWriterImpl<'a, T> {
    let pages = Box::new(SerializedPageWriter::new(output));
    get_typed_column_writer(get_column_writer(column.clone(), properties.clone(), pages))
}
