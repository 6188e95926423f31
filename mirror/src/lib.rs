//! Moving from Kafka 0.8 to a current cluster.
//!
//! The old cluster is the *source*, and the current one the [*target*](target). A [`Mirror`] copies
//! records from one to the other, and a [`Loader`] writes records that were saved from the source.
//! A [`Verifier`] compares the two, and a [`Migrator`] moves consumer groups. A [`Cutover`] says what is
//! left to do, finishes a topic's move, and can take it back.

mod clusters;
mod copy;
mod copy_error;
mod cutover;
mod ends;
mod header;
mod history;
mod load;
mod migrate;
mod origin;
mod refusal;
mod route;
mod run;
mod search;
mod shared_lookup;
mod source_records;
mod state;
// Many tools skip every folder named `target`, taking it for Cargo's output.
#[path = "target_cluster/mod.rs"]
pub mod target;
mod target_records;
mod topics;
mod uncopied;
mod verify;

pub use copy_error::CopyError;
pub use cutover::{
    Cutover, CutoverConfig, CutoverReport, GroupState, GroupStatus, Hindrance, TopicState,
    TopicStatus,
};
pub use history::{History, Skip};
pub use load::{LoadConfig, Loader};
pub use migrate::{MigrateError, Migration, Migrator, Obstacle, Position};
pub use refusal::Refusal;
pub use route::Routes;
pub use run::{Copied, CopyReport, Mirror, MirrorConfig, PartitionPlan, Plan, TopicPlan};
#[doc(hidden)]
pub use state::STATE_TOPIC;
pub use topics::{Shortfall, SourceDefaults};
pub use verify::Verifier;
