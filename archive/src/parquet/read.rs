//! The records of one Parquet file, whether this crate or another program wrote it.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka08_client::{OwnedHeaders, Timestamp};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::column::{Cell, Column};
use super::pages::{BoundedFile, MAX_FOOTER_BYTES, MAX_PAGE_BYTES, problem};
use super::schema::{PerColumn, find_columns};
use super::{CREATOR, TOPIC_KEY, VERSION_KEY, VERSIONS};
use crate::error::invalid;
use crate::read::table_folders::{TableFolders, refuse_in_folder};
use crate::record::{self, LAST_OFFSET, LocatedRecord};
use crate::{Error, Result};

pub(crate) struct ParquetRows {
    path: PathBuf,
    file: Arc<BoundedFile>,
    footer: ParquetMetaData,
    /// The topic and the partition of all rows, for a file that has no column of them.
    shared: TableFolders,
    positions: PerColumn<usize>,
    columns: PerColumn<Column>,
    next_row_group: usize,
    rows_left: i64,
    pub(crate) number: u64,
}

impl ParquetRows {
    pub(crate) fn open(path: PathBuf, file: File) -> Result<Self> {
        let mut file = BoundedFile { file, max_read: MAX_FOOTER_BYTES };
        let footer = guarded(|| ParquetMetaDataReader::new().parse_and_finish(&file));
        file.max_read = MAX_PAGE_BYTES;
        let footer = footer.map_err(|cause| {
            invalid(&path, format!("it is truncated, damaged or not a Parquet file: {cause}"))
        })?;
        let (positions, shared) =
            check(&path, &footer).map_err(|problem| invalid(&path, problem))?;
        let columns = <_>::default();
        Ok(Self {
            path,
            file: Arc::new(file),
            footer,
            shared,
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
        let [topic, partition, offset, key, payload, time, kind, names, values] = &self.columns;
        let topic = match topic {
            None => self.shared.topic.as_deref(),
            Some(topic) => topic.cell().bytes().and_then(|name| str::from_utf8(name).ok()),
        };
        let partition = match partition {
            None => self.shared.partition,
            Some(partition) => partition.cell().integer().and_then(|it| it.try_into().ok()),
        };
        let (Some(topic), Some(partition @ 0..), Some(offset @ 0..=LAST_OFFSET)) =
            (topic, partition, cell(offset).integer())
        else {
            return Err(self.error("it needs a topic, and a whole partition and offset from 0"));
        };
        let field = |column| match cell(column) {
            Cell::Null => Ok(None),
            Cell::Bytes(bytes) => Ok(Some(Cow::Borrowed(bytes))),
            _ => Err(self.error("a key or a payload must be binary or text")),
        };
        Ok(LocatedRecord {
            topic: topic.into(),
            partition,
            offset,
            key: field(key)?,
            value: field(payload)?,
            timestamp: timestamp(time, cell(kind)).map_err(|problem| self.error(problem))?,
            headers: headers(names, values).map_err(|problem| self.error(problem))?,
        })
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
                *column = Some(Column::open(self.file.clone(), chunk)?);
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

fn cell(column: &Option<Column>) -> Cell<'_> {
    column.as_ref().map_or(Cell::Null, Column::cell)
}

fn timestamp(time: &Option<Column>, kind: Cell<'_>) -> Result<Option<Timestamp>, &'static str> {
    let millis = match (cell(time), time) {
        (Cell::Null, _) => None,
        (Cell::Integer(time), Some(column)) => Some(time.div_euclid(column.units_per_milli())),
        _ => return Err("a time must be a timestamp, or a whole number of milliseconds"),
    };
    // Spark has the numbers of Kafka's `TimestampType`.
    let kind: Option<&[u8]> = match kind {
        Cell::Null => None,
        Cell::Bytes(name) => Some(name),
        Cell::Integer(-1) => Some(b"unknown"),
        Cell::Integer(0) => Some(b"create"),
        Cell::Integer(1) => Some(b"logappend"),
        _ => return Err("the type of a timestamp must be -1, 0 or 1"),
    };
    record::timestamp(millis, kind)
}

fn headers(names: &Option<Column>, values: &Option<Column>) -> Result<OwnedHeaders, &'static str> {
    match (names, values) {
        (Some(names), Some(values)) if names.items().count() == values.items().count() => {
            record::headers(names.items().zip(values.items()).flat_map(<[_; 2]>::from))
        }
        (_, Some(_)) => Err("it is damaged: its headers' names and values differ in number"),
        (_, None) => record::headers(names.iter().flat_map(Column::items)),
    }
}

/// Checks the footer, and finds each part of a record in a column or outside the rows.
fn check(
    path: &Path,
    footer: &ParquetMetaData,
) -> Result<(PerColumn<usize>, TableFolders), String> {
    if let Some(later) = metadata(footer, VERSION_KEY).filter(|version| !VERSIONS.contains(version))
    {
        return Err(format!("its layout has version {later:.20}; use a newer kafka08"));
    }
    let mut counts = footer.row_groups().iter().map(|row_group| row_group.num_rows());
    let rows = counts.try_fold(0, |sum: i64, count| sum.checked_add(count).filter(|_| count >= 0));
    if rows != Some(footer.file_metadata().num_rows()) {
        return Err("it is damaged: its row groups do not add up to its number of rows".into());
    }
    let positions @ [topic, partition, _, key, _, time, kind, ..] = find_columns(footer)?;
    let mut shared = TableFolders::of(path);
    shared.topic = topic_of_file(path, footer, shared.topic);
    if topic.is_none() && shared.topic.is_none() {
        return Err(
            r#"it names no topic; give it a column "topic", or a folder topic=TOPIC"#.into()
        );
    }
    if partition.is_none() && shared.partition.is_none() {
        return Err(r#"it has no column "partition", and no folder partition=NUMBER"#.into());
    }
    for (position, column) in [(key, "key"), (time, "timestamp"), (kind, "timestampType")] {
        if position.is_none() && !is_ours(footer) {
            refuse_in_folder(path, column)?;
        }
    }
    Ok((positions, shared))
}

fn is_ours(footer: &ParquetMetaData) -> bool {
    footer.file_metadata().created_by().is_some_and(|by| by.starts_with(CREATOR))
}

/// The metadata's topic counts first only in a file that this crate wrote. Arrow copies the metadata
/// of one input into all the files that it writes, whatever their topics.
fn topic_of_file(path: &Path, footer: &ParquetMetaData, folder: Option<String>) -> Option<String> {
    match (metadata(footer, TOPIC_KEY), folder) {
        (Some(topic), Some(folder)) if is_ours(footer) && topic != folder => {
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
