//! Kafka 0.8 exchanges and records out of packet captures and broker logs.
//!
//! A [`Replay`] reads pcap or pcapng, reassembles TCP, and pairs each request with its reply. It
//! streams within the bounds of its [`Options`], and opens no socket. Kafka traffic that the capture
//! lacks, other than before its start or after its end, is an [`Error::Incomplete`].
//!
//! ```
//! use kafka08_protocol::Limits;
//! use kafka08_replay::{Options, Replay};
//!
//! # let path = "../tests/fixtures/captures/snappy.pcap";
//! let mut replay = Replay::new(Options::default()).file(path);
//! for exchange in &mut replay {
//!     for batch in exchange?.fetched() {
//!         batch.read(Limits::default(), |message| {
//!             message.map(|message| println!("{} {:?}", message.offset, message.value))
//!         })?;
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod capture;
mod clients;
mod connections;
mod conversation;
mod error;
mod exchange;
mod logs;
mod options;
mod replay;
mod salvage;
mod summary;
mod tcp;

pub use batch::Batch;
#[doc(hidden)]
pub use capture::{CaptureReader, CaptureWriter, Packet};
pub use clients::{Client, Clients, RequestKind, TopicUse};
pub use error::{Error, MissingTraffic};
pub use exchange::{Exchange, Reply};
pub use logs::{Log, Logs};
pub use options::Options;
pub use replay::Replay;
pub use salvage::{Damage, Salvage, Salvaged};
pub use summary::{Skip, Summary};
