//! The archive for a data lake: Parquet, buckets, manifests, and running as a service.

mod bucket;
mod foreign;
mod judged;
mod kills;
mod manifest;
mod parquet;
mod service;
mod support;
