//! As `requests`, for the kind of response that the first byte picks. The piecewise parser of
//! Fetch must agree with the decoder of whole frames.

#![no_main]

use bytes::{Bytes, BytesMut};
use kafka08_protocol::api::Topic;
use kafka08_protocol::{ApiKey, DecodeError, FetchParser, FetchPart, Response, split_frame};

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
    match decoded {
        Ok((_, Response::Fetch(reply))) => {
            let parts =
                Topic::flatten(&reply.topics).map(|(name, part)| (name.into(), part.clone()));
            assert_eq!(piecewise(&frame), Ok(parts.collect()));
        }
        Err(_) if api == ApiKey::Fetch => assert!(piecewise(&frame).is_err()),
        _ => {}
    }
});

fn piecewise(frame: &Bytes) -> Result<Vec<FetchPart>, DecodeError> {
    let mut parser = FetchParser::new(frame.len());
    let mut rest = frame.slice(frame.len().min(4)..);
    let mut parts = Vec::new();
    while let Some(len) = parser.wants()? {
        parts.extend(parser.feed(rest.split_to(len))?);
    }
    Ok(parts)
}
