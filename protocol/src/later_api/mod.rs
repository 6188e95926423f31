//! The requests that Kafka 0.8 lacks. Their fields follow the rules of [`api`](crate::api).

mod api_versions;
mod configs;
mod delete_records;
mod groups;
mod sasl;
mod topics;

pub use api_versions::*;
pub use configs::*;
pub use delete_records::*;
pub use groups::*;
pub use sasl::*;
pub use topics::*;
