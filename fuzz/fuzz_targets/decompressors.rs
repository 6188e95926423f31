//! The first byte picks gzip, snappy or lz4. What inflates fits the limit exactly as far as its
//! length says, and survives a round trip.

#![no_main]

use kafka08_fuzz::limits;
use kafka08_protocol::{Codec, DecompressError};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [number @ 1..=3, data @ ..] = data else { return };
    let (codec, mut limits) = (Codec::ALL[usize::from(*number)], limits());
    let Ok(plain) = codec.decompress(data, limits) else { return };
    assert!(plain.len() <= limits.max_decompressed_bytes);

    limits.max_decompressed_bytes = plain.len();
    assert_eq!(codec.decompress(data, limits).unwrap(), plain);
    assert_eq!(codec.decompress(&codec.compress(&plain), limits).unwrap(), plain);
    if let Some(less) = plain.len().checked_sub(1) {
        limits.max_decompressed_bytes = less;
        assert_eq!(codec.decompress(data, limits), Err(DecompressError::TooLarge(less)));
    }
});
