//! What the fuzz targets share.

use std::alloc::System;

use cap::Cap;
use kafka08_protocol::Limits;

/// libFuzzer sees single allocations only through a sanitizer, so the heap has a cap of its own.
/// It is far below the default limits: a size from the input that is believed runs into it.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, 32 << 20);

/// Limits that a small input can reach.
pub fn limits() -> Limits {
    let mut limits = Limits::default();
    (limits.max_frame_bytes, limits.max_decompressed_bytes) = (1 << 20, 64 << 10);
    limits
}

/// Splits an input into parts, each a tag, a 16-bit length and so many bytes or all that are left.
pub fn parts(mut data: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, high, low], rest) = data.split_first_chunk()?;
        let part;
        (part, data) = rest.split_at(rest.len().min(u16::from_be_bytes([high, low]).into()));
        Some((tag, part))
    })
}
