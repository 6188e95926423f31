//! Reads one column of a row group a row at a time, so that only one page is in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::pages::{BoundedFile, Pages, problem};
use crate::record::whole_number;

pub(super) struct Column {
    reader: ColumnReader,
    descriptor: ColumnDescPtr,
    /// For a list, the decoded size of the pages that were read for the present row.
    list_bytes: Arc<AtomicU64>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    // The present row's values are in one of these.
    int32: Vec<i32>,
    int64: Vec<i64>,
    int96: Vec<Int96>,
    doubles: Vec<f64>,
    fixed: Vec<FixedLenByteArray>,
    bytes: Vec<ByteArray>,
}

#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    Integer(i64),
    /// A number that is not whole, or may have been rounded.
    Inexact,
    Bytes(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub(super) fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// A whole number, which may be written as text.
    pub(super) fn integer(self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(number),
            other => str::from_utf8(other.bytes()?).ok()?.parse().ok(),
        }
    }
}

impl Column {
    pub(super) fn open(file: Arc<BoundedFile>, chunk: &ColumnChunkMetaData) -> Result<Self> {
        let (descriptor, list_bytes) = (chunk.column_descr_ptr(), Arc::<AtomicU64>::default());
        let pages = Pages::new(file, chunk, list_bytes.clone())?;
        let reader = get_column_reader(descriptor.clone(), Box::new(pages));
        let (definitions, repetitions, int32, int64, int96, doubles, fixed, bytes) =
            Default::default();
        Ok(Self {
            reader,
            descriptor,
            list_bytes,
            definitions,
            repetitions,
            int32,
            int64,
            int96,
            doubles,
            fixed,
            bytes,
        })
    }

    /// Goes to the next row, and says whether there is one.
    pub(super) fn advance(&mut self) -> Result<bool> {
        self.definitions.clear();
        self.repetitions.clear();
        self.list_bytes.store(0, Ordering::Relaxed);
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
            ColumnReader::FixedLenByteArrayColumnReader(it) => {
                let read = it.read_records(1, definitions, repetitions, &mut self.fixed);
                cleared(&mut self.bytes).extend(self.fixed.drain(..).map(ByteArray::from));
                read
            }
            ColumnReader::DoubleColumnReader(it) => {
                it.read_records(1, definitions, repetitions, cleared(&mut self.doubles))
            }
            _ => problem("a column of booleans or 32-bit floats cannot be part of a record"),
        }?;
        Ok(rows == 1)
    }

    pub(super) fn cell(&self) -> Cell<'_> {
        match (&*self.int32, &*self.int64, &*self.doubles, &*self.int96, &*self.bytes) {
            ([number], ..) => Cell::Integer((*number).into()),
            (_, [number], ..) => Cell::Integer(*number),
            (_, _, [number], ..) => whole_number(*number).map_or(Cell::Inexact, Cell::Integer),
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
