//! What the features `arbitrary` and `serde` give to other projects' fuzz targets.

use std::collections::{BTreeSet, HashSet};

use arbitrary::{Arbitrary, Unstructured};
use kafka08_protocol::api::{MetadataResponse, ProduceRequest};
use kafka08_protocol::{Limits, Lossless, MessageSet, Request, RequestHeader, Response};
use serde_json::{from_str, from_value, json, to_string};

use crate::support::{request_frame, response_frame};

/// The same 300 values in every run.
fn generated<T: for<'a> Arbitrary<'a>>() -> impl Iterator<Item = T> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..300).map(move |_| {
        let mut input = [0; 2048];
        random.fill(&mut input);
        Unstructured::new(&input).arbitrary().unwrap()
    })
}

#[test]
fn every_kind_of_request_is_generated_and_survives_the_wire_and_json() {
    let mut kinds = BTreeSet::new();
    for (request, header) in generated::<(Request, RequestHeader)>() {
        kinds.insert((request.api_key(), request.version()));
        assert_eq!(Request::decode(&request_frame(&header, &request)).unwrap().1, request);
        let saved = (header, Lossless(request));
        assert_eq!(from_str(&to_string(&saved).unwrap()).ok(), Some(saved));
    }
    assert_eq!(kinds.len(), 13);
}

#[test]
fn every_kind_of_response_is_generated_and_survives_the_wire_and_json() {
    let mut kinds = BTreeSet::new();
    for response in generated::<Response>() {
        kinds.insert(response.api_key());
        let decoded = Response::decode(response.api_key(), &response_frame(7, &response));
        assert_eq!(decoded.unwrap().1, response);
        let saved = Lossless(response);
        assert_eq!(from_str(&to_string(&saved).unwrap()).ok(), Some(saved));
    }
    assert_eq!(kinds.len(), 11);
}

#[test]
fn generated_sets_are_valid_and_have_every_codec_and_cut_ends() {
    let (mut codecs, mut cut_sets) = (HashSet::new(), 0);
    for set in generated::<MessageSet>() {
        assert!(set.unpack(Limits::default()).within(i64::MIN..i64::MAX).all(|run| run.is_ok()));
        codecs.extend(set.entries().filter_map(|entry| entry.codec()));
        cut_sets += usize::from(set.extent().fragment_needs.is_some());
    }
    assert!(codecs.len() == 4 && cut_sets > 0, "{codecs:?}, {cut_sets}");
}

#[test]
fn a_body_reads_back_from_its_own_form_unless_that_has_only_the_outline_of_a_set() {
    for body in generated::<MetadataResponse>() {
        assert_eq!(from_str(&to_string(&body).unwrap()).ok(), Some(body));
    }
    let has_messages = |request: &ProduceRequest| {
        request.topics.iter().flat_map(|topic| &topic.partitions).any(|it| !it.messages.is_empty())
    };
    for body in generated::<ProduceRequest>() {
        match from_str::<ProduceRequest>(&to_string(&body).unwrap()) {
            Ok(again) => assert_eq!(again, body),
            Err(error) => assert!(has_messages(&body) && error.to_string().contains("Lossless")),
        }
    }
    for hex in ["0", "0g", "+1", "é"] {
        assert!(from_value::<MessageSet>(json!({ "hex": hex })).is_err());
    }
}
