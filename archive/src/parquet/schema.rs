//! Finds the parts of a record among a file's columns.

use kafka08_client::settings::abridged;
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};

use crate::json_lines::is_annotation;

/// The flat columns that are read: the names that each may have, and what it may hold. The second
/// names are Spark's.
const COLUMNS: [(&[&str], &[Holds]); 7] = [
    (&["topic"], &[Holds::Bytes]),
    (&["partition"], &[Holds::Numbers, Holds::Bytes]),
    (&["offset"], &[Holds::Numbers, Holds::Bytes]),
    (&["key"], &[Holds::Bytes]),
    (&["payload", "value"], &[Holds::Bytes]),
    (&["timestamp", "ts"], &[Holds::Times, Holds::Numbers]),
    (&["timestamp_type", "timestampType", "tstype"], &[Holds::Bytes, Holds::Numbers]),
];

/// Something for each of [`COLUMNS`] that a file has, and then for the headers' names and values.
/// If those alternate in one list, as in a line of JSON, that list has the place of the names.
pub(super) type PerColumn<T> = [Option<T>; COLUMNS.len() + 2];

#[derive(Clone, Copy, PartialEq, Eq, derive_more::Display)]
enum Holds {
    #[display("binary or text")]
    Bytes,
    #[display("whole numbers")]
    Numbers,
    #[display("timestamps")]
    Times,
}

/// The position of each column. It fails if the file has any other column with a value.
pub(super) fn find_columns(footer: &ParquetMetaData) -> Result<PerColumn<usize>, String> {
    let schema = footer.file_metadata().schema_descr();
    let position = |name: &str| schema.columns().iter().position(|each| is_called(each, name));
    // Ignoring these columns would turn every binary key or value into a null.
    if position("key_base64").or(position("payload_base64")).is_some() {
        return Err("it has a column in base64; decode that into \"key\" or \"payload\"".into());
    }
    let mut positions = PerColumn::default();
    for ((names, allowed), found) in COLUMNS.into_iter().zip(&mut positions) {
        *found = names.iter().find_map(|name| position(name));
        let Some(position) = *found else { continue };
        let column = schema.column(position);
        let name = &column.path().parts()[0];
        if column.path().parts().len() > 1 || column.max_rep_level() > 0 {
            return Err(format!("its column {name:?} is nested; it must hold {}", allowed[0]));
        }
        let is_allowed = holds(&column).is_some_and(|holds| allowed.contains(&holds));
        // 32 bits of milliseconds end in January 1970, so such a time must be in another unit.
        let is_short_time = allowed[0] == Holds::Times && column.physical_type() == Type::INT32;
        if (!is_allowed || is_short_time) && !is_all_null(footer, position) {
            return Err(format!("its column {name:?} must hold {}; cast it", allowed[0]));
        }
    }
    let [.., names, values] = &mut positions;
    (*names, *values) = find_headers(schema);
    for (position, column) in schema.columns().iter().enumerate() {
        let name = &column.path().parts()[0];
        if !positions.contains(&Some(position))
            && !is_annotation(name)
            && !is_all_null(footer, position)
        {
            return Err(format!(
                "its column {:?} is not read, so what it holds would be lost; a record has a \
                 \"key\", a \"payload\" or \"value\", and \"headers\" as a list of keys and values",
                abridged(name)
            ));
        }
    }
    match positions {
        [_, _, None, ..] => Err(r#"it has no column "offset""#.into()),
        [_, _, _, _, None, ..] => Err(r#"it has no column "payload" or "value""#.into()),
        _ => Ok(positions),
    }
}

/// Headers are a list of pairs, a map, or a list of strings. Any other form is not read.
fn find_headers(schema: &SchemaDescriptor) -> (Option<usize>, Option<usize>) {
    let leaves = schema.columns().iter().enumerate().filter(|(_, it)| is_called(it, "headers"));
    let leaves = Vec::from_iter(leaves);
    let find = |names: &[&str]| {
        let found = leaves.iter().find(|(_, leaf)| {
            (leaf.max_rep_level(), holds(leaf)) == (1, Some(Holds::Bytes))
                && names.iter().any(|name| leaf.name().eq_ignore_ascii_case(name))
        });
        found.map(|(position, _)| *position)
    };
    match (leaves.len(), find(&["key", "name"]), find(&["value"])) {
        (2, Some(names), Some(values)) => (Some(names), Some(values)),
        // What writers call the items of a list.
        (1, ..) => (find(&["element", "item", "array", "array_element", "headers"]), None),
        _ => (None, None),
    }
}

fn is_called(column: &ColumnDescriptor, name: &str) -> bool {
    column.path().parts()[0].eq_ignore_ascii_case(name)
}

/// `None` for types such as dates and fractions, whose stored form is not their meaning.
fn holds(column: &ColumnDescriptor) -> Option<Holds> {
    use ConvertedType::*;
    let is_number = matches!(column.physical_type(), Type::INT32 | Type::INT64 | Type::DOUBLE);
    match (column.physical_type(), column.logical_type_ref(), column.converted_type()) {
        (Type::INT96, ..)
        | (_, Some(LogicalType::Timestamp(_)), _)
        | (.., TIMESTAMP_MILLIS | TIMESTAMP_MICROS) => Some(Holds::Times),
        (.., DECIMAL) => (is_number && column.type_scale() == 0).then_some(Holds::Numbers),
        // A UUID could stand for its 16 bytes or for its text.
        (_, Some(LogicalType::Time(_) | LogicalType::Float16 | LogicalType::Uuid), _)
        | (.., DATE | TIME_MILLIS | TIME_MICROS | INTERVAL) => None,
        (Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY, ..) => Some(Holds::Bytes),
        _ => is_number.then_some(Holds::Numbers),
    }
}

/// Whether the schema or the statistics show that a column has no value in any row.
fn is_all_null(footer: &ParquetMetaData, position: usize) -> bool {
    let column = footer.file_metadata().schema_descr().column(position);
    let mut chunks = footer.row_groups().iter().filter_map(|it| it.columns().get(position));
    column.logical_type_ref() == Some(&LogicalType::Unknown)
        || chunks.all(|chunk| {
            let nulls = chunk.statistics().and_then(|statistics| statistics.null_count_opt());
            nulls.unwrap_or(0) == chunk.num_values() as u64
        })
}
