//! The requests with which a mirror writes to a current cluster and checks it, field for field.
//!
//! Each is a [`VersionedCall`], and has a range of versions. A field that the chosen version lacks
//! is left out of a request, and has its default value in a response.

mod configs;
mod consumer_group;
mod flexible;
mod groups;
mod partitions;
mod topics;
mod versioned;

pub use configs::*;
pub use consumer_group::*;
pub use groups::*;
pub use partitions::*;
pub use topics::*;
pub use versioned::VersionedCall;
