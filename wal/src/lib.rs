//! A durable, checksummed, segmented log of byte records.
//!
//! One thread writes a [`Log`], and any number read it through a [`Reader`]. Every call blocks.
//! [`check`] and [`records`] inspect a log without changing it, and [`repair_on`] recovers what it can
//! from a damaged one. `docs/dev/log-format.md` describes the files and the effect of each kind of
//! damage.
//!
//! ```
//! use kafka08_wal::{Log, Options};
//!
//! # let dir = tempfile::tempdir()?;
//! let (mut log, _) = Log::open(&dir, Options::default())?;
//! let position = log.append(&[b"one record ", b"in two parts"])?;
//! log.sync()?; // From here on the record survives a power loss.
//! log.close()?;
//!
//! let (log, recovery) = Log::open(&dir, Options::default())?;
//! assert_eq!(recovery.records, 1);
//! assert_eq!(log.reader().read(position)?, b"one record in two parts");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod directory;
mod error;
mod format;
mod fs;
mod log;
mod position;
mod reader;
mod recovery;
mod repair;
mod scan;
mod segment;
#[cfg(feature = "simulation")]
mod simulation;

pub use error::{Damage, Error, Result};
pub use format::MAX_RECORD_SIZE;
pub use fs::{Access, File, FileSystem, Lock, OsFileSystem};
pub use log::{Log, Options};
pub use position::Position;
pub use reader::{Reader, Records, records, records_on};
pub use recovery::{Recovery, check, check_on, is_in_use, is_log};
pub use repair::{LostBytes, Repair, repair_on};
pub use scan::Trim;
#[cfg(feature = "simulation")]
pub use simulation::SimulatedDisk;
