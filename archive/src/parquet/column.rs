//! Reads one column of a row group a row at a time, so that only one page is in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::data_type::{ByteArray, Int96};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::pages::{BoundedFile, Pages, problem};

pub(super) struct Column {
    reader: ColumnReader,
    descriptor: ColumnDescPtr,
    /// For a list, how many items the pages have that were read for the present row.
    items_read: Arc<AtomicUsize>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    // The present row's values are in one of these.
    int32: Vec<i32>,
    int64: Vec<i64>,
    int96: Vec<Int96>,
    bytes: Vec<ByteArray>,
}

pub(super) enum Cell<'a> {
    Null,
    Integer(i64),
    Bytes(&'a [u8]),
}

impl Column {
    pub(super) fn open(file: Arc<BoundedFile>, chunk: &ColumnChunkMetaData) -> Result<Self> {
        let (descriptor, items_read) = (chunk.column_descr_ptr(), Arc::<AtomicUsize>::default());
        let pages =
            Pages::new(file, chunk, (descriptor.max_rep_level() > 0).then(|| items_read.clone()))?;
        let reader = get_column_reader(descriptor.clone(), Box::new(pages));
        let (definitions, repetitions, int32, int64, int96, bytes) = Default::default();
        Ok(Self {
            reader,
            descriptor,
            items_read,
            definitions,
            repetitions,
            int32,
            int64,
            int96,
            bytes,
        })
    }

    /// Goes to the next row, and says whether there is one.
    pub(super) fn advance(&mut self) -> Result<bool> {
        self.definitions.clear();
        self.repetitions.clear();
        self.items_read.store(0, Ordering::Relaxed);
        let (definitions, repetitions) = (Some(&mut self.definitions), Some(&mut self.repetitions));
        fn cleared<T>(values: &mut Vec<T>) -> &mut Vec<T> {
            values.clear();
            values
        }
        let (rows, ..) = match &mut self.reader {
            ColumnReader::Int32ColumnReader(it) => {
                it.read_records(1, definitions, repetitions, cleared(&mut self.int32))
            }
            ColumnReader::Int64ColumnReader(it) => {
                it.read_records(1, definitions, repetitions, cleared(&mut self.int64))
            }
            ColumnReader::Int96ColumnReader(it) => {
                it.read_records(1, definitions, repetitions, cleared(&mut self.int96))
            }
            ColumnReader::ByteArrayColumnReader(it) => {
                it.read_records(1, definitions, repetitions, cleared(&mut self.bytes))
            }
            _ => {
                problem("partition, offset and time must be integers, and the rest binary or text")
            }
        }?;
        Ok(rows == 1)
    }

    pub(super) fn cell(&self) -> Cell<'_> {
        match (&*self.int32, &*self.int64, &*self.int96, &*self.bytes) {
            ([number], ..) => Cell::Integer((*number).into()),
            (_, [number], ..) => Cell::Integer(*number),
            (.., [time], _) => Cell::Integer(time.to_millis()),
            (.., [bytes]) => Cell::Bytes(bytes.data()),
            _ => Cell::Null,
        }
    }

    /// How many units of a column of times make a millisecond. A plain number counts milliseconds.
    pub(super) fn units_per_milli(&self) -> i64 {
        match (self.descriptor.logical_type_ref(), self.descriptor.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) if time.unit == TimeUnit::NANOS => 1_000_000,
            (Some(LogicalType::Timestamp(time)), _) if time.unit == TimeUnit::MICROS => 1000,
            (_, ConvertedType::TIMESTAMP_MICROS) => 1000,
            _ => 1,
        }
    }

    /// The items of a column that is a list of binary values.
    pub(super) fn items(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let (mut values, column) = (self.bytes.iter(), &self.descriptor);
        let items =
            self.definitions.iter().filter(|&&it| it >= column.repeated_ancestor_def_level());
        items.map(move |&it| {
            (it == column.max_def_level()).then(|| values.next().map(ByteArray::data))?
        })
    }
}
