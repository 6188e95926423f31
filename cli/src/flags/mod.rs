//! The flags that several commands share.

mod cluster;
mod copy;
mod format;
mod limits;
mod metrics;
mod routes;
mod start;
mod store;
mod subscription;
mod to;

pub(crate) use cluster::ClusterFlags;
pub(crate) use copy::{CopyFlags, parse_topic_setting, read_source_defaults};
pub(crate) use format::{Delimiter, FormatFlags};
pub(crate) use limits::LimitFlags;
pub(crate) use metrics::MetricsFlags;
pub(crate) use routes::{GroupRouteFlags, RouteFlags};
pub(crate) use start::{OffsetFlag, Position, ends_at, parse_offset_flag, parse_position};
pub(crate) use store::StoreFlag;
pub(crate) use subscription::{SubscriptionFlags, topic_filter};
pub(crate) use to::ToFlags;
