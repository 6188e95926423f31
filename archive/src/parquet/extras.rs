//! Writes the columns that version 2 of the layout adds: the time, its kind and the headers.

use bytes::Bytes;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::TrackedWrite;
use parquet::schema::types::ColumnDescPtr;

use super::by_topic::RowGroup;
use super::encode::{ColumnChunk, column_writer};

/// The headers have the form that Spark's Kafka source gives them.
pub(super) const COLUMNS: &str = "
    optional int64 timestamp (TIMESTAMP(MILLIS, true));
    optional binary timestamp_type (STRING);
    required group headers (LIST) {
        repeated group list {
            required group element {
                required binary key (STRING);
                optional binary value;
            }
        }
    }";

/// One column's values that are not null, with Parquet's definition and repetition levels.
struct Leaf<T: DataType> {
    values: Vec<T::T>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

/// `columns` are the leaves of [`COLUMNS`].
pub(super) fn encode(
    group: &RowGroup,
    columns: &[ColumnDescPtr],
    properties: &WriterPropertiesPtr,
) -> Result<[ColumnChunk; 4]> {
    let mut times = Leaf::<Int64Type>::new();
    let [mut kinds, mut names, mut values] = [(); 3].map(|()| Leaf::<ByteArrayType>::new());
    for (_, record) in group.rows() {
        let (time, headers) = (record.timestamp, record.headers);
        times.push(time.map(|it| it.millis), time.is_some().into(), 0);
        let kind = time.map(|it| Bytes::from_static(it.kind.name().as_bytes()).into());
        kinds.push(kind, time.is_some().into(), 0);
        if headers.is_empty() {
            names.push(None, 0, 0);
            values.push(None, 0, 0);
        }
        for (index, header) in headers.iter().enumerate() {
            let repetition = (index > 0).into();
            names.push(Some(header.name.into()), 1, repetition);
            let definition = 1 + i16::from(header.value.is_some());
            values.push(header.value.map(ByteArray::from), definition, repetition);
        }
    }
    Ok([
        times.encode(&columns[0], properties)?,
        kinds.encode(&columns[1], properties)?,
        names.encode(&columns[2], properties)?,
        values.encode(&columns[3], properties)?,
    ])
}

impl<T: DataType> Leaf<T> {
    fn new() -> Self {
        Self { values: Vec::new(), definitions: Vec::new(), repetitions: Vec::new() }
    }

    fn push(&mut self, value: Option<T::T>, definition: i16, repetition: i16) {
        self.values.extend(value);
        self.definitions.push(definition);
        self.repetitions.push(repetition);
    }

    fn encode(
        self,
        column: &ColumnDescPtr,
        properties: &WriterPropertiesPtr,
    ) -> Result<ColumnChunk> {
        let mut output = TrackedWrite::new(Vec::new());
        let mut writer = column_writer::<T>(column, properties, &mut output);
        writer.write_batch(&self.values, Some(&self.definitions), Some(&self.repetitions))?;
        let summary = writer.close()?;
        Ok((output.into_inner()?.into(), summary))
    }
}
