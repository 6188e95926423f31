//! The columns that Hive's layout keeps in the names of folders, as `NAME=VALUE`, and not in files.

use std::path::Path;

/// What Hive and Spark write for null.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// What the folders around a file say of its records. The innermost of each name counts.
pub(crate) struct TableFolders {
    /// `None` if it is escaped, which no name that Kafka allows is.
    pub(crate) topic: Option<String>,
    pub(crate) partition: Option<i32>,
}

impl TableFolders {
    pub(crate) fn of(file: &Path) -> Self {
        Self {
            topic: value(file, "topic").filter(|name| !name.contains('%')).map(str::to_owned),
            partition: value(file, "partition").and_then(|number| number.parse().ok()),
        }
    }
}

/// Fails if a folder has the `column` that `file` lacks, and that is not read from folders.
pub(crate) fn refuse_in_folder(file: &Path, column: &str) -> Result<(), String> {
    match value(file, column) {
        None => Ok(()),
        Some(_) => Err(format!(
            "its {column:?} is in the name of a folder, which is not read; write the table without \
             that partitioning, or rename the folder"
        )),
    }
}

fn value<'a>(file: &'a Path, column: &str) -> Option<&'a str> {
    let mut pairs = file.parent()?.iter().rev().filter_map(|name| name.to_str()?.split_once('='));
    let (_, value) = pairs.find(|(name, _)| name.eq_ignore_ascii_case(column))?;
    (value != NULL).then_some(value)
}
