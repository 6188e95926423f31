//! As `requests`, for the kind of response that the first byte picks.

#![no_main]

use bytes::{Bytes, BytesMut};
use kafka08_protocol::{ApiKey, Response, split_frame};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((key, data)) = data.split_first() else { return };
    let Some(api) = ApiKey::from_code((*key).into()) else { return };
    let frame = Bytes::copy_from_slice(data);
    let decoded = Response::decode(api, &frame);
    match &decoded {
        Ok((id, response)) => {
            let mut out = BytesMut::new();
            response.encode(*id, &mut out).unwrap();
            let again = split_frame(&mut out, kafka08_fuzz::limits()).unwrap().unwrap();
            assert_eq!(again.len(), frame.len());
            assert_eq!(Response::decode(api, &again), decoded);
        }
        Err(error) => assert!(error.position <= frame.len() && !error.field.is_empty()),
    }
});
