//! Each part of the input becomes an entry with a valid CRC, or stays as it is. Every byte of the
//! segment must be read or reported, once and in order, and the offsets must rise.

#![no_main]

use std::convert::Infallible;

use kafka08_fuzz::{limits, parts};
use kafka08_protocol::{Codec, Message, MessageSetBuilder, RecordBatchBuilder};
use kafka08_replay::{Salvage, Salvaged};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut segment = Vec::new();
    for (tag, part) in parts(data) {
        let codec = match tag % 4 {
            0 => {
                segment.extend(part);
                continue;
            }
            1 => Codec::Snappy,
            2 => {
                let mut batch = RecordBatchBuilder::new();
                batch.push_stored(&Message::new((tag / 4).into(), None, Some(part))).unwrap();
                segment.extend(batch.finish(Codec::None, None).unwrap().as_bytes());
                continue;
            }
            _ => Codec::None,
        };
        let mut builder = MessageSetBuilder::new();
        builder.push((tag / 4).into(), None, Some(part)).unwrap();
        segment.extend(builder.finish(codec).unwrap().as_bytes());
    }

    let (mut salvage, mut position, mut next) = (Salvage::default(), 0, 0);
    (salvage.limits, salvage.read_uncommitted) = (limits(), true);
    let Ok(()) = salvage.read_from("input", ("t", 0), &segment[..], |finding| {
        position += match finding {
            Salvaged::Records { messages, .. } => {
                assert!(segment[position as usize..].starts_with(messages.packed().as_bytes()));
                for message in messages {
                    assert!(message.offset >= next);
                    next = message.offset + 1;
                }
                messages.packed().len() as u64
            }
            Salvaged::Lost(loss) => {
                assert_eq!(loss.bytes.start, position, "{loss}");
                loss.bytes.end - position
            }
            Salvaged::Cut { bytes, .. } | Salvaged::Preallocated { bytes, .. } => bytes,
            other => panic!("{other:?}"),
        };
        Ok::<_, Infallible>(())
    });
    assert_eq!(position, segment.len() as u64);
});
