//! Reading the files back.

pub(crate) mod contents;
mod in_order;
pub(crate) mod lines;
mod overlaps;
pub(crate) mod record_file;
pub(crate) mod sorter;
mod spool;
pub(crate) mod superseded;
pub(crate) mod table_folders;
pub(crate) mod walk;

pub use in_order::{InOrder, StoredRecord};
