//! The records of one Parquet file, whether this crate or another program wrote it.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka08_client::settings::abridged;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::pages::{BoundedFile, MAX_FOOTER_BYTES, MAX_PAGE_BYTES, Pages, problem};
use super::{CREATOR, TOPIC_KEY, VERSION, VERSION_KEY};
use crate::error::invalid;
use crate::json_lines::is_annotation;
use crate::record::{LAST_OFFSET, LocatedRecord};
use crate::{Error, Result, names};

/// The columns that are read, each with whether a file must have it.
const COLUMNS: [(&str, bool); 5] =
    [("topic", false), ("partition", true), ("offset", true), ("key", false), ("payload", true)];

pub(crate) struct ParquetRows {
    path: PathBuf,
    file: Arc<BoundedFile>,
    footer: ParquetMetaData,
    /// The topic of all rows, for a file that has no column of topics.
    topic: Option<String>,
    /// For each of [`COLUMNS`], its position in the file.
    positions: [Option<usize>; 5],
    columns: [Option<Column>; 5],
    next_row_group: usize,
    rows_left: i64,
    pub(crate) number: u64,
}

/// One column of a row group. It is read a row at a time, so that only one page is in memory.
struct Column {
    reader: ColumnReader,
    levels: Vec<i16>,
    // The present row's value is in one of these, unless it is null.
    int32: Vec<i32>,
    int64: Vec<i64>,
    bytes: Vec<ByteArray>,
}

enum Cell<'a> {
    Null,
    Integer(i64),
    Bytes(&'a [u8]),
}

impl ParquetRows {
    pub(crate) fn open(path: PathBuf, file: File) -> Result<Self> {
        let mut file = BoundedFile { file, max_read: MAX_FOOTER_BYTES };
        let footer = guarded(|| ParquetMetaDataReader::new().parse_and_finish(&file));
        file.max_read = MAX_PAGE_BYTES;
        let footer = footer.map_err(|cause| {
            invalid(&path, format!("it is truncated, damaged or not a Parquet file: {cause}"))
        })?;
        let positions = find_columns(&footer).map_err(|problem| invalid(&path, problem))?;
        let topic = topic_of_file(&path, &footer);
        if topic.is_none() && positions[0].is_none() {
            let problem = r#"it names no topic; give it a column "topic", or a folder topic=TOPIC"#;
            return Err(invalid(&path, problem));
        }
        let columns = <_>::default();
        Ok(Self {
            path,
            file: Arc::new(file),
            footer,
            topic,
            positions,
            columns,
            next_row_group: 0,
            rows_left: 0,
            number: 0,
        })
    }

    /// Goes to the next row, and says whether there is one.
    pub(crate) fn advance(&mut self) -> Result<bool> {
        self.number += 1;
        guarded(|| self.read_row()).map_err(|cause| self.error(cause))
    }

    pub(crate) fn record(&self) -> Result<LocatedRecord<'_>> {
        let [topic, partition, offset, key, payload] =
            self.columns.each_ref().map(|column| column.as_ref().map(Column::cell));
        let topic = match topic {
            None => self.topic.as_deref(),
            Some(Cell::Bytes(name)) => str::from_utf8(name).ok(),
            Some(_) => None,
        };
        let field = |cell| match cell {
            None | Some(Cell::Null) => Ok(None),
            Some(Cell::Bytes(bytes)) => Ok(Some(Cow::Borrowed(bytes))),
            Some(Cell::Integer(_)) => Err(self.error("a key or a payload must be binary or text")),
        };
        match (topic, partition, offset) {
            (
                Some(topic),
                Some(Cell::Integer(partition @ 0..=0x7fff_ffff)),
                Some(Cell::Integer(offset @ 0..=LAST_OFFSET)),
            ) => Ok(LocatedRecord {
                topic: topic.into(),
                partition: partition as i32,
                offset,
                key: field(key)?,
                value: field(payload)?,
            }),
            _ => Err(self.error("it needs a topic, and a partition and an offset from 0")),
        }
    }

    /// An error about the present row.
    pub(crate) fn error(&self, problem: impl Display) -> Error {
        invalid(&self.path, format!("row {}: {problem}", self.number))
    }

    fn read_row(&mut self) -> ParquetResult<bool> {
        while self.rows_left == 0 {
            for column in self.columns.iter_mut().flatten() {
                if column.advance()? {
                    return problem("a column has more values than its row group has rows");
                }
            }
            let Some(row_group) = self.footer.row_groups().get(self.next_row_group) else {
                return Ok(false);
            };
            for (column, position) in self.columns.iter_mut().zip(self.positions) {
                let Some(chunk) = position.and_then(|position| row_group.columns().get(position))
                else {
                    continue;
                };
                let pages = Box::new(Pages::new(self.file.clone(), chunk)?);
                *column = Some(Column::new(get_column_reader(chunk.column_descr_ptr(), pages)));
            }
            (self.next_row_group, self.rows_left) = (self.next_row_group + 1, row_group.num_rows());
        }
        self.rows_left -= 1;
        for column in self.columns.iter_mut().flatten() {
            if !column.advance()? {
                return problem("a column ends before its row group does");
            }
        }
        Ok(true)
    }
}

impl Column {
    fn new(reader: ColumnReader) -> Self {
        Self { reader, levels: Vec::new(), int32: Vec::new(), int64: Vec::new(), bytes: Vec::new() }
    }

    fn advance(&mut self) -> ParquetResult<bool> {
        fn read<T: DataType>(
            reader: &mut ColumnReaderImpl<T>,
            levels: &mut Vec<i16>,
            values: &mut Vec<T::T>,
        ) -> ParquetResult<bool> {
            levels.clear();
            values.clear();
            Ok(reader.read_records(1, Some(levels), None, values)?.0 == 1)
        }
        let Self { reader, levels, int32, int64, bytes } = self;
        match reader {
            ColumnReader::Int32ColumnReader(reader) => read(reader, levels, int32),
            ColumnReader::Int64ColumnReader(reader) => read(reader, levels, int64),
            ColumnReader::ByteArrayColumnReader(reader) => read(reader, levels, bytes),
            _ => problem("partition and offset must be integers, and the rest binary or text"),
        }
    }

    fn cell(&self) -> Cell<'_> {
        match (&*self.int32, &*self.int64, &*self.bytes) {
            ([number], ..) => Cell::Integer((*number).into()),
            (_, [number], _) => Cell::Integer(*number),
            (.., [bytes]) => Cell::Bytes(bytes.data()),
            _ => Cell::Null,
        }
    }
}

/// Checks the footer, and returns the position of each of [`COLUMNS`].
fn find_columns(footer: &ParquetMetaData) -> Result<[Option<usize>; 5], String> {
    if let Some(later) = metadata(footer, VERSION_KEY).filter(|&version| version != VERSION) {
        return Err(format!("its layout has version {later:.20}; use a newer kafka08"));
    }
    let mut counts = footer.row_groups().iter().map(|row_group| row_group.num_rows());
    let rows = counts.try_fold(0, |sum: i64, count| sum.checked_add(count).filter(|_| count >= 0));
    if rows != Some(footer.file_metadata().num_rows()) {
        return Err("it is damaged: its row groups do not add up to its number of rows".into());
    }
    let schema = footer.file_metadata().schema_descr();
    let position = |name: &str| {
        schema.columns().iter().position(|each| each.path().parts()[0].eq_ignore_ascii_case(name))
    };
    // Ignoring these columns would turn every binary key or value into a null.
    if position("key_base64").or(position("payload_base64")).is_some() {
        return Err("it has a column in base64; decode that into \"key\" or \"payload\"".into());
    }
    for (name, is_required) in COLUMNS {
        match position(name).map(|position| schema.column(position)) {
            None if is_required => return Err(format!("it has no column {name:?}")),
            Some(column) if column.path().parts().len() > 1 || column.max_rep_level() > 0 => {
                return Err(format!("its column {name:?} is nested"));
            }
            _ => {}
        }
    }
    let positions = COLUMNS.map(|(name, _)| position(name));
    for (position, column) in schema.columns().iter().enumerate() {
        let name = &column.path().parts()[0];
        if !positions.contains(&Some(position))
            && !is_annotation(name)
            && !is_all_null(footer, position)
        {
            return Err(format!(
                "its column {:?} is not read, so what it holds would be lost; a record has a \
                 \"key\" and a \"payload\"",
                abridged(name)
            ));
        }
    }
    Ok(positions)
}

/// Whether the footer shows that a column has no value in any row.
fn is_all_null(footer: &ParquetMetaData, position: usize) -> bool {
    footer.row_groups().iter().filter_map(|row_group| row_group.columns().get(position)).all(
        |chunk| {
            let nulls = chunk.statistics().and_then(|statistics| statistics.null_count_opt());
            nulls.unwrap_or(0) == chunk.num_values() as u64
        },
    )
}

/// The metadata's topic counts first only in a file that this crate wrote. Arrow copies the metadata
/// of one input into all the files that it writes, whatever their topics.
fn topic_of_file(path: &Path, footer: &ParquetMetaData) -> Option<String> {
    let is_ours = footer.file_metadata().created_by().is_some_and(|by| by.starts_with(CREATOR));
    match (metadata(footer, TOPIC_KEY), names::topic_of_folder(path)) {
        (Some(topic), Some(folder)) if is_ours && topic != folder => {
            tracing::warn!(
                "{} holds the topic {topic:?}, but a query engine will take it for {folder:?}",
                path.display()
            );
            Some(topic.to_owned())
        }
        (topic, folder) => folder.or(topic.map(str::to_owned)),
    }
}

fn metadata<'a>(footer: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    let pairs = footer.file_metadata().key_value_metadata()?;
    pairs.iter().find(|pair| pair.key == key)?.value.as_deref()
}

/// The `parquet` crate's decoders panic on some damaged pages. The reader is not used after that.
fn guarded<T>(read: impl FnOnce() -> ParquetResult<T>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(ParquetError::General(message))) => Err(message),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("it is damaged".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use parquet::data_type::ByteArrayType;
    use parquet::data_type::Int64Type;
    use parquet::file::writer::SerializedFileWriter;
    use parquet::schema::parser::parse_message_type;

    use super::*;

    /// Opens a file of one record that has a further column.
    fn open_with(column: &str, is_null: bool) -> Result<ParquetRows> {
        let schema = format!(
            "message m {{ required int64 partition; required int64 offset; optional binary topic; \
             optional binary payload; optional binary {column}; }}"
        );
        let (schema, file) = (parse_message_type(&schema).unwrap(), tempfile::tempfile().unwrap());
        let mut writer = SerializedFileWriter::new(&file, schema.into(), <_>::default()).unwrap();
        let mut row_group = writer.next_row_group().unwrap();
        for position in 0..5 {
            let mut column = row_group.next_column().unwrap().unwrap();
            let levels = [i16::from(position < 4 || !is_null)];
            let written = match position {
                0 | 1 => column.typed::<Int64Type>().write_batch(&[0], None, None),
                _ => {
                    column.typed::<ByteArrayType>().write_batch(&["a".into()], Some(&levels), None)
                }
            };
            written.and_then(|_| column.close()).unwrap();
        }
        row_group.close().and_then(|_| writer.close()).unwrap();
        ParquetRows::open("file.parquet".into(), file)
    }

    #[test]
    fn a_column_that_holds_data_and_is_not_read_is_named() {
        for column in ["headers", "record_key", "PAYLOAD"] {
            let error = open_with(column, false).err().unwrap().to_string();
            assert!(error.contains(&format!("column {column:?} is not read")), "{error}");
        }
        assert!(open_with("headers", true).is_ok() && open_with("date", false).is_ok());
    }
}
