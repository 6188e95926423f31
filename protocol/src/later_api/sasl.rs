use bytes::BytesMut;

use crate::call::calls;
use crate::frame::put_frame;
use crate::wire::structures;
use crate::{EncodeError, ErrorCode};

calls! {
    17 SaslHandshake [0..=0] SaslHandshakeRequest -> SaslHandshakeResponse;
}

structures! {
    /// Chooses a SASL mechanism, from Kafka 0.10. If the broker accepts it, the
    /// mechanism's tokens follow as frames with no header.
    pub struct SaslHandshakeRequest {
        /// The mechanism's name, such as `PLAIN`.
        mechanism: String,
    }

    /// Answers a [`SaslHandshakeRequest`].
    pub struct SaslHandshakeResponse {
        error: ErrorCode,
        /// The mechanisms that the listener offers.
        mechanisms: Vec<String>,
    }
}

/// Appends the frame that carries one token of a SASL mechanism to `out`, size first. A broker
/// answers with a frame that holds its own token, or refuses the login by closing the connection.
pub fn encode_sasl_token(token: &[u8], out: &mut BytesMut) -> Result<(), EncodeError> {
    put_frame(out, |out| {
        out.extend_from_slice(token);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::later_api::ApiVersionsRequest;
    use crate::{Call, RequestHeader};

    #[test]
    fn a_login_has_the_documented_bytes() {
        let header = RequestHeader { correlation_id: 7, client_id: Some("c".to_owned()) };
        let mut out = BytesMut::new();
        ApiVersionsRequest {}.encode(0, &header, &mut out).unwrap();
        assert_eq!(out.split(), b"\0\0\0\x0b\0\x12\0\0\0\0\0\x07\0\x01c"[..]);
        SaslHandshakeRequest { mechanism: "PLAIN".to_owned() }
            .encode(0, &header, &mut out)
            .unwrap();
        assert_eq!(out.split(), b"\0\0\0\x12\0\x11\0\0\0\0\0\x07\0\x01c\0\x05PLAIN"[..]);
        encode_sasl_token(b"\0u\0pw", &mut out).unwrap();
        assert_eq!(out, b"\0\0\0\x05\0u\0pw"[..]);

        let reply = Bytes::from_static(b"\0\0\0\x07\0\x21\0\0\0\x01\0\x06GSSAPI");
        let (id, reply) = SaslHandshakeRequest::decode_reply(0, &reply).unwrap();
        assert_eq!((id, reply.error, reply.mechanisms), (7, ErrorCode(33), vec!["GSSAPI".into()]));
    }
}
