use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::{DecompressError, Output, malformed};

const STEP_BYTES: usize = 64 << 10;

pub(super) fn compress(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain).and_then(|()| encoder.finish()).expect("writing to a Vec cannot fail")
}

pub(super) fn inflate(packed: &[u8], out: &mut Output) -> Result<(), DecompressError> {
    // The JVM reads every member of a stream; `GzDecoder` would stop after the first, silently.
    let mut decoder = MultiGzDecoder::new(packed);
    loop {
        let room = out.room(STEP_BYTES);
        if room.is_empty() {
            let is_finished = decoder.read(&mut [0]).map_err(malformed)? == 0;
            return if is_finished { Ok(()) } else { Err(out.too_large()) };
        }
        match decoder.read(room).map_err(malformed)? {
            0 => return Ok(()),
            len => out.advance(len),
        }
    }
}
