use kafka08_protocol::ErrorCode;

#[test]
fn every_error_code_of_kafka_3_9_has_a_name() {
    assert!((-1..=127).all(|code| ErrorCode(code).name().is_some()));
    assert_eq!(ErrorCode(87).to_string(), "error 87 InvalidRecord");
    assert_eq!(ErrorCode(128).to_string(), "error 128");
}
