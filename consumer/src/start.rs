//! Start positions that the application supplies.

use std::sync::Arc;

use futures::future::BoxFuture;
use kafka08_client::{Start, TopicPartition};

use crate::ResumeToken;

/// A partition that a member has just come to own, and is about to read.
/// [`Consumer::start_from`](crate::Consumer::start_from) passes it to the application.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// The partition.
    pub partition: TopicPartition,
    /// The offset that the group has stored for it, if any.
    pub committed: Option<i64>,
    /// The token that its lease will have. It tells a topic from an earlier one of the same name.
    pub token: ResumeToken,
}

/// Why the application cannot say where a partition starts. The operator `?` makes a retriable one
/// of any error.
#[derive(Debug, derive_more::Display)]
#[display("{cause}")]
pub struct StartError {
    pub(crate) cause: Arc<dyn std::error::Error + Send + Sync>,
    pub(crate) is_retriable: bool,
}

pub(crate) type StartSource =
    Arc<dyn Fn(Claim) -> BoxFuture<'static, Result<Option<Start>, StartError>> + Send + Sync>;

impl StartError {
    /// The application is asked again after a pause, for as long as the member owns the partition.
    pub fn retriable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { cause: cause.into().into(), is_retriable: true }
    }

    /// The partition is not read, and its stream gives [`Error::NoStart`](crate::Error::NoStart).
    pub fn fatal(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { cause: cause.into().into(), is_retriable: false }
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for StartError {
    fn from(cause: E) -> Self {
        Self::retriable(cause)
    }
}
