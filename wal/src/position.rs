//! The address of a record.

use derive_more::{Display, From, Into};

/// Where a record lies in its log.
///
/// Later records have greater positions. A record keeps its position across reopening and repair,
/// so one record may refer to an earlier one. If records are truncated or lost from the end of the
/// log, their positions are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, From, Into)]
pub struct Position(pub(crate) u64);
