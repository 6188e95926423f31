//! A request is refused at a place within it, or encodes back to a frame of the same meaning.

#![no_main]

use bytes::{Bytes, BytesMut};
use kafka08_protocol::{Request, split_frame};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let limits = kafka08_fuzz::limits();
    if let Ok(Some(frame)) = split_frame(&mut data.into(), limits) {
        assert!(frame.len() <= limits.max_frame_bytes && data[4..].starts_with(&frame));
    }
    match Request::decode(&Bytes::copy_from_slice(data)) {
        Ok((header, request)) => {
            assert!(Request::exists(request.api_key() as i16, request.version()));
            let mut out = BytesMut::new();
            request.encode(&header, &mut out).unwrap();
            let frame = split_frame(&mut out, limits).unwrap().unwrap();
            // The bytes may differ: any negative length reads as null, and null is written as -1.
            assert_eq!(frame.len(), data.len());
            assert_eq!(Request::decode(&frame), Ok((header, request)));
        }
        Err(error) => assert!(error.position <= data.len() && !error.field.is_empty()),
    }
});
