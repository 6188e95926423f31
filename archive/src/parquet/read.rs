//! The records of one Parquet file, whether this crate or another program wrote it.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka08_client::settings::abridged;
use parquet::basic::Type;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::column::{Cell, Column};
use super::pages::{BoundedFile, MAX_FOOTER_BYTES, MAX_PAGE_BYTES, problem};
use super::{CREATOR, TOPIC_KEY, VERSION_KEY, VERSIONS};
use crate::error::invalid;
use crate::json_lines::is_annotation;
use crate::record::{self, LAST_OFFSET, LocatedRecord};
use crate::{Error, Result, names};

/// The flat columns that are read: the names that each may have, and whether a file must have it.
const COLUMNS: [(&[&str], bool); 7] = [
    (&["topic"], false),
    (&["partition"], true),
    (&["offset"], true),
    (&["key"], false),
    (&["payload"], true),
    (&["timestamp", "ts"], false),
    (&["timestamp_type", "tstype"], false),
];
/// The position in a file of each of [`COLUMNS`], and then of the headers' names and values. If
/// those alternate in one list, as in a line of JSON, that list has the place of the names.
type Positions = [Option<usize>; COLUMNS.len() + 2];

pub(crate) struct ParquetRows {
    path: PathBuf,
    file: Arc<BoundedFile>,
    footer: ParquetMetaData,
    /// The topic of all rows, for a file that has no column of topics.
    topic: Option<String>,
    positions: Positions,
    columns: [Option<Column>; COLUMNS.len() + 2],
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
        let [flat @ .., names, values] = &self.columns;
        let [topic, partition, offset, key, payload, time, kind] =
            flat.each_ref().map(|column| column.as_ref().map(Column::cell));
        let topic = match topic {
            None => self.topic.as_deref(),
            Some(Cell::Bytes(name)) => str::from_utf8(name).ok(),
            Some(_) => None,
        };
        let field = |cell| match cell {
            None | Some(Cell::Null) => Ok(None),
            Some(Cell::Bytes(bytes)) => Ok(Some(Cow::Borrowed(bytes))),
            Some(Cell::Integer(_)) => {
                Err(self.error("a key, a payload or the type of a time must be binary or text"))
            }
        };
        let millis = match (time, &flat[5]) {
            (Some(Cell::Integer(time)), Some(column)) => {
                Some(time.div_euclid(column.units_per_milli()))
            }
            (Some(Cell::Bytes(_)), _) => {
                return Err(self.error("a time must be a timestamp, or a number of milliseconds"));
            }
            _ => None,
        };
        let timestamp = record::timestamp(millis, field(kind)?.as_deref());
        let headers = match (names, values) {
            (Some(names), Some(values)) => {
                let values = values.items().map(Some).chain([None]);
                record::headers(
                    names
                        .items()
                        .zip(values)
                        .flat_map(|(name, value)| [name].into_iter().chain(value)),
                )
            }
            _ => record::headers(names.iter().flat_map(Column::items)),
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
                timestamp: timestamp.map_err(|problem| self.error(problem))?,
                headers: headers.map_err(|problem| self.error(problem))?,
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

/// Checks the footer, and finds the columns.
fn find_columns(footer: &ParquetMetaData) -> Result<Positions, String> {
    if let Some(later) = metadata(footer, VERSION_KEY).filter(|version| !VERSIONS.contains(version))
    {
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
    let mut positions = Positions::default();
    for ((names, is_required), found) in COLUMNS.into_iter().zip(&mut positions) {
        *found = names.iter().find_map(|name| position(name));
        match found.map(|position| schema.column(position)) {
            None if is_required => return Err(format!("it has no column {:?}", names[0])),
            Some(column) if column.path().parts().len() > 1 || column.max_rep_level() > 0 => {
                return Err(format!("its column {:?} is nested", names[0]));
            }
            _ => {}
        }
    }
    // Headers of any other form are columns that are not read.
    let headers = schema.columns().iter().enumerate().filter(|(_, it)| {
        it.path().parts()[0].eq_ignore_ascii_case("headers")
            && (it.max_rep_level(), it.physical_type()) == (1, Type::BYTE_ARRAY)
    });
    let mut headers = Vec::from_iter(headers);
    headers.sort_by_key(|(_, it)| it.name().eq_ignore_ascii_case("value"));
    for (found, (position, _)) in positions[COLUMNS.len()..].iter_mut().zip(headers) {
        *found = Some(position);
    }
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
