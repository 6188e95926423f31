//! A durable, checksummed, segmented log of byte records.
