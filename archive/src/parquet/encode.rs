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
use super::{CREATOR, TOPIC_KEY, VERSION_KEY, VERSIONS, extras};
use crate::Result;
use crate::compress::pool::OrderedJobs;
use crate::error::Context;

const COLUMNS: &str = "
    required int32 partition;
    required int64 offset;
    optional binary key;
    optional binary payload;";
/// The most row groups that are compressed at a time, each of which is in memory twice.
const MAX_JOBS: usize = 3;
/// How many rows go to the writers of numbers in one call.
const STEP_ROWS: usize = 1024;

/// The bytes of one column of a row group, and what the file's footer has to say of them.
pub(super) type ColumnChunk = (Bytes, ColumnCloseResult);

/// Writes `row_groups` to `out`, which errors call `path`.
pub(super) fn write_file(
    topic: &str,
    has_extras: bool,
    compression: Compression,
    row_groups: impl Iterator<Item = Result<RowGroup>>,
    out: impl Write + Send,
    path: &Path,
) -> Result<()> {
    let mut file = start_file(topic, has_extras, compression, out).context("write", path)?;
    let mut jobs = OrderedJobs::new().context("write", path)?;
    for rows in row_groups {
        let (rows, properties) = (rows?, file.properties().clone());
        let columns = file.schema_descr().columns().to_vec();
        jobs.start(move || encode(&rows, &columns, &properties));
        let under_way = jobs.threads().min(MAX_JOBS);
        jobs.finish_all_but(under_way, |it| append(&mut file, it?)).context("write", path)?;
        // Otherwise the cores would be idle while the whole file is synced at its end.
        if !file.flushed_row_groups().is_empty() {
            file.flush().context("write", path)?;
        }
    }
    jobs.finish_all_but(0, |it| append(&mut file, it?)).context("write", path)?;
    // This empties the buffer with no flush, which would sync: publishing the file does that.
    let finish = || Ok(file.into_inner()?.into_inner()?);
    finish().map(drop).context("write", path)
}

fn start_file<W: Write + Send>(
    topic: &str,
    has_extras: bool,
    compression: Compression,
    out: W,
) -> io::Result<SerializedFileWriter<BufWriter<W>>> {
    let metadata = [(VERSION_KEY, VERSIONS[usize::from(has_extras)]), (TOPIC_KEY, topic)]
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
        .set_column_statistics_enabled("timestamp".into(), EnabledStatistics::Chunk)
        .set_key_value_metadata(Some(metadata.into()))
        .set_created_by(format!("{CREATOR}{}", env!("CARGO_PKG_VERSION")))
        .build();
    let extras = if has_extras { extras::COLUMNS } else { "" };
    let schema = parse_message_type(&format!("message record {{{COLUMNS}{extras}}}"))?;
    let out = BufWriter::with_capacity(PAGE_BYTES, out);
    Ok(SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?)
}

fn append(
    file: &mut SerializedFileWriter<impl Write + Send>,
    chunks: Vec<ColumnChunk>,
) -> io::Result<()> {
    let mut row_group = file.next_row_group()?;
    for (bytes, summary) in chunks {
        row_group.append_column(&bytes, summary)?;
    }
    Ok(row_group.close().map(drop)?)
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
        for (number, record) in rows.by_ref().take(STEP_ROWS) {
            partition.push(number);
            offset.push(record.offset);
            keys.push(record.key)?;
            payloads.push(record.value)?;
        }
        partitions.write_batch(partition.drain(..).as_slice(), None, None)?;
        offsets.write_batch(offset.drain(..).as_slice(), None, None)?;
    }
    let (partitions, offsets) = (partitions.close()?, offsets.close()?);
    let mut chunks = vec![
        (first.into_inner()?.into(), partitions),
        (second.into_inner()?.into(), offsets),
        keys.finish(columns[2].clone())?,
        payloads.finish(columns[3].clone())?,
    ];
    if let added @ [_, ..] = &columns[4..] {
        chunks.extend(extras::encode(group, added, properties)?);
    }
    Ok(chunks)
}

pub(super) fn column_writer<'a, T: DataType>(
    column: &ColumnDescPtr,
    properties: &WriterPropertiesPtr,
    output: &'a mut TrackedWrite<Vec<u8>>,
) -> ColumnWriterImpl<'a, T> {
    let pages = Box::new(SerializedPageWriter::new(output));
    get_typed_column_writer(get_column_writer(column.clone(), properties.clone(), pages))
}
