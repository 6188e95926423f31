//! Each codec's framing, as Kafka's clients write it.

use kafka08_protocol::{Codec, DecompressError, Limits};
use twox_hash::XxHash32;

use crate::support::*;

const SNAPPY_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

#[test]
fn raw_snappy_and_chunks_that_split_a_message_give_the_same_records() {
    let inner = plain(0..3);
    let (first, second) = inner.split_at(40);
    let (first, second) = (snappy_chunk(first), snappy_chunk(second));
    let values = [
        raw_snappy(&inner),
        [SNAPPY_HEADER, &first, &second].concat(),
        [SNAPPY_HEADER, &first, SNAPPY_HEADER, &second].concat(),
    ];
    for value in values {
        let bytes = entry(2, Codec::Snappy as u8, None, &value);
        assert_eq!(read(&bytes, ALL_OFFSETS), Ok(numbered(0..3)));
    }
}

#[test]
fn snappy_is_written_as_snappy_java_does() {
    assert_eq!(Codec::Snappy.compress(b"hi"), [SNAPPY_HEADER, &snappy_chunk(b"hi")].concat());
}

#[test]
fn a_snappy_block_that_claims_4_gib_is_refused_unread() {
    assert_eq!(
        reason(Codec::Snappy, &hex("ffffffff0f")),
        "a block of 5 bytes claims to hold 4294967295"
    );
}

#[test]
fn lz4_is_written_with_kafkas_header_checksum_and_read_with_either() {
    let mut packed = Codec::Lz4.compress(b"hi");
    assert_eq!(packed, hex("04224d18 60 40 1a 02000080 6869 00000000"));
    for checksum in 0..=u8::MAX {
        packed[6] = checksum;
        let is_read = Codec::Lz4.decompress(&packed, Limits::default()) == Ok(b"hi".into());
        assert_eq!(is_read, [0x1a, 0x82].contains(&checksum), "{checksum:#x}");
    }
}

#[test]
fn the_optional_checksums_of_lz4_are_checked() {
    let hash = |bytes: &[u8]| XxHash32::oneshot(0, bytes).to_le_bytes();
    let descriptor = hex("7c 40 0200000000000000");
    let header = [&hex("04224d18"), &descriptor, &hash(&descriptor)[1..2]].concat();
    let packed = [&header[..], &hex("02000080 6869"), &hash(b"hi"), &[0; 4], &hash(b"hi")].concat();
    assert_eq!(Codec::Lz4.decompress(&packed, Limits::default()), Ok(b"hi".into()));
    for from_end in [1, 9] {
        let mut damaged = packed.clone();
        damaged[packed.len() - from_end] ^= 1;
        assert_eq!(reason(Codec::Lz4, &damaged), "a checksum is wrong");
    }
}

#[test]
fn an_lz4_frame_that_kafka_would_refuse_is_refused_for_its_cause() {
    let cases = [
        ("00224d18 60 40 1a 00000000", "the magic number is wrong"),
        ("04224d18 40 40 c0 00000000", "independent blocks"),
        ("04224d18 60 30 1a 00000000", "the block size is invalid"),
        ("04224d18 60 40 1a", "the stream ends early"),
        ("04224d18 60 40 1a 00000000 00", "1 bytes follow the end mark"),
    ];
    for (packed, cause) in cases {
        assert!(reason(Codec::Lz4, &hex(packed)).contains(cause), "{packed}");
    }
}

#[test]
fn every_member_of_a_gzip_stream_is_read() {
    let value = [plain(0..2), plain(2..4)].map(|inner| Codec::Gzip.compress(&inner)).concat();
    assert_eq!(read(&entry(3, Codec::Gzip as u8, None, &value), ALL_OFFSETS), Ok(numbered(0..4)));
}

#[test]
fn a_cut_stream_is_an_error() {
    for codec in COMPRESSING {
        let packed = codec.compress(&plain(0..20));
        // The header of snappy-java alone is a whole, empty stream.
        for cut in (0..packed.len()).filter(|cut| &packed[..*cut] != SNAPPY_HEADER) {
            assert!(codec.decompress(&packed[..cut], Limits::default()).is_err(), "{codec} {cut}");
        }
    }
}

#[test]
fn data_of_many_blocks_survives_whether_it_compresses_or_not() {
    let noise = (0..50_000_u32).flat_map(|n| XxHash32::oneshot(n, b"").to_le_bytes()).collect();
    for plain in [noise, vec![0; 200_000]] {
        for codec in Codec::ALL {
            assert!(codec.decompress(&codec.compress(&plain), Limits::default()).unwrap() == plain);
        }
    }
}

#[test]
fn a_codec_is_parsed_from_its_name_or_number() {
    assert_eq!(["none", "GZIP", "2", "lz4"].map(|text| text.parse().ok()), Codec::ALL.map(Some));
    assert_eq!("zstd".parse(), Ok(Codec::Zstd));
    let error = "brotli".parse::<Codec>().unwrap_err();
    assert_eq!(error.to_string(), "\"brotli\" is not a codec; use none, gzip, snappy, lz4 or zstd");
}

fn raw_snappy(plain: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(plain).unwrap()
}

fn snappy_chunk(plain: &[u8]) -> Vec<u8> {
    let block = raw_snappy(plain);
    [&(block.len() as i32).to_be_bytes()[..], &block].concat()
}

fn reason(codec: Codec, packed: &[u8]) -> String {
    match codec.decompress(packed, Limits::default()) {
        Err(DecompressError::Malformed(reason)) => reason,
        other => panic!("{other:?}"),
    }
}
