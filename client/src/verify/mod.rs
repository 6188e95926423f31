//! What every check of a copy reports, whether the copy is in files or on another cluster.

mod cursor;
mod extras;
mod finding;
mod report;

#[doc(hidden)]
pub use cursor::{Next, SourceCursor};
#[doc(hidden)]
pub use extras::Extras;
#[doc(hidden)]
pub use finding::Check;
pub use finding::{Finding, FindingKind};
pub use report::{Report, Tally};
