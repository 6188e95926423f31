//! The bytes on disk, as `docs/dev/log-format.md` describes them. No I/O.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use crc32fast::Hasher;

/// The largest record that a log takes: 1 GiB.
pub const MAX_RECORD_SIZE: u64 = 1 << 30;

pub(crate) const SEGMENT_HEADER_SIZE: u64 = 32;
pub(crate) const FRAME_HEADER_SIZE: u64 = 32;
/// Room for four million segments.
pub(crate) const MAX_MANIFEST_SIZE: u64 = 64 << 20;
/// The limit on both a segment's start position and its size, so that their sum cannot overflow and
/// any segment can still grow.
pub(crate) const MAX_BASE: u64 = 1 << 62;

const VERSION: u32 = 1;
const SEGMENT_MAGIC: &[u8; 8] = b"K08WSEG\n";
pub(crate) const MANIFEST_MAGIC: &[u8; 8] = b"K08WMAN\n";

/// A random number that identifies a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogId(u64);

impl LogId {
    pub(crate) fn random() -> Self {
        Self(RandomState::new().hash_one(SystemTime::now()))
    }
}

/// Why a manifest or a segment header cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invalid {
    Garbled,
    Version(u32),
}

/// The list of a log's segments. It is replaced whole, so it is never torn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Manifest {
    pub(crate) id: LogId,
    /// The log was closed, so the last segment's size is final too.
    pub(crate) sealed: bool,
    /// Oldest first, never empty.
    pub(crate) segments: Vec<Span>,
}

/// The positions that a segment covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    /// The position of the file's first byte.
    pub(crate) base: u64,
    /// How many of its bytes were synced.
    pub(crate) size: u64,
}

impl Span {
    pub(crate) fn end(self) -> u64 {
        self.base + self.size
    }
}

impl Manifest {
    pub(crate) fn first(&self) -> Span {
        self.segments[0]
    }

    pub(crate) fn last(&self) -> Span {
        self.segments[self.segments.len() - 1]
    }

    pub(crate) fn set_last_size(&mut self, size: u64) {
        let last = self.segments.len() - 1;
        self.segments[last].size = size;
    }

    pub(crate) fn find(&self, base: u64) -> Option<Span> {
        let index = self.segments.binary_search_by_key(&base, |span| span.base).ok()?;
        Some(self.segments[index])
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let spans = self.segments.iter().flat_map(|span| [span.base, span.size]);
        wrap(MANIFEST_MAGIC, [self.id.0, self.sealed.into()].into_iter().chain(spans))
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Invalid> {
        let words = unwrap(MANIFEST_MAGIC, bytes)?;
        let [id, sealed @ (0 | 1), ref spans @ ..] = words[..] else {
            return Err(Invalid::Garbled);
        };
        let (spans @ [_, ..], []) = spans.as_chunks() else { return Err(Invalid::Garbled) };
        let segments: Vec<_> = spans.iter().map(|&[base, size]| Span { base, size }).collect();
        let sound = segments.iter().all(|span| span.base.max(span.size) <= MAX_BASE)
            && segments.is_sorted_by(|a, b| a.base < b.base && a.end() <= b.base);
        sound
            .then_some(Self { id: LogId(id), sealed: sealed == 1, segments })
            .ok_or(Invalid::Garbled)
    }
}

/// The start of a segment file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SegmentHeader {
    pub(crate) id: LogId,
    pub(crate) base: u64,
}

impl SegmentHeader {
    pub(crate) fn encode(self) -> Vec<u8> {
        wrap(SEGMENT_MAGIC, [self.id.0, self.base])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Invalid> {
        match unwrap(SEGMENT_MAGIC, bytes)?[..] {
            [id, base] => Ok(Self { id: LogId(id), base }),
            _ => Err(Invalid::Garbled),
        }
    }
}

/// What a frame holds. No kind has the value zero, so a run of zeros never parses as a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A record that the caller appended.
    Record = 1,
    /// An empty frame written after a sync. It shows recovery that the records before it were
    /// synced, even if no later record is written.
    SyncMark = 2,
    /// Zeros that a repair put in place of lost frames, so that later ones keep their positions.
    Gap = 3,
}

/// The header of a frame. Its body follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) position: u64,
    pub(crate) kind: Kind,
    pub(crate) body_size: u64,
    /// Everything before this position had been synced when the frame was written.
    pub(crate) synced: u64,
    pub(crate) body_checksum: u32,
}

impl Frame {
    pub(crate) fn new(kind: Kind, position: u64, synced: u64, body: &[&[u8]]) -> Self {
        let body_size = body.iter().map(|part| part.len() as u64).sum();
        Self { position, kind, body_size, synced, body_checksum: checksum(body) }
    }

    /// The position just past the body.
    pub(crate) fn end(self) -> u64 {
        self.position + FRAME_HEADER_SIZE + self.body_size
    }

    pub(crate) fn encode(self, id: LogId) -> [u8; FRAME_HEADER_SIZE as usize] {
        let mut bytes = [0; FRAME_HEADER_SIZE as usize];
        bytes[..8].copy_from_slice(&self.position.to_be_bytes());
        bytes[8] = self.kind as u8;
        bytes[9..16].copy_from_slice(&self.body_size.to_be_bytes()[1..]);
        bytes[16..24].copy_from_slice(&self.synced.to_be_bytes());
        bytes[24..28].copy_from_slice(&self.body_checksum.to_be_bytes());
        let header_checksum = checksum(&[&id.0.to_be_bytes(), &bytes[..28]]);
        bytes[28..].copy_from_slice(&header_checksum.to_be_bytes());
        bytes
    }

    /// Decodes a header only if this log wrote it at this position.
    pub(crate) fn decode(bytes: &[u8], id: LogId, position: u64) -> Option<Self> {
        // The position is compared first, because that is the cheapest test in a byte-by-byte
        // search.
        let (found, rest) = bytes.split_first_chunk()?;
        if u64::from_be_bytes(*found) != position {
            return None;
        }
        let (kind_and_size, rest) = rest.split_first_chunk()?;
        let (synced, rest) = rest.split_first_chunk()?;
        let (body_checksum, rest) = rest.split_first_chunk()?;
        let header_checksum = u32::from_be_bytes(*rest.first_chunk()?);
        let body_size = u64::from_be_bytes(*kind_and_size) & (u64::MAX >> 8);
        let synced = u64::from_be_bytes(*synced);
        let kind = match kind_and_size[0] {
            1 if body_size <= MAX_RECORD_SIZE => Kind::Record,
            2 => Kind::SyncMark,
            3 => Kind::Gap,
            _ => return None,
        };
        let sound =
            synced <= position && header_checksum == checksum(&[&id.0.to_be_bytes(), &bytes[..28]]);
        let body_checksum = u32::from_be_bytes(*body_checksum);
        sound.then_some(Self { position, kind, body_size, synced, body_checksum })
    }
}

pub(crate) fn checksum(parts: &[&[u8]]) -> u32 {
    let mut hasher = Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// Writes the magic number, the version, the words and a checksum. Every format version must keep
/// this layout, so that a newer version can be distinguished from a damaged version field.
fn wrap(magic: &[u8; 8], words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut bytes = magic.to_vec();
    bytes.extend(VERSION.to_be_bytes());
    bytes.extend(words.into_iter().flat_map(u64::to_be_bytes));
    bytes.extend(checksum(&[&bytes]).to_be_bytes());
    bytes
}

fn unwrap(magic: &[u8; 8], bytes: &[u8]) -> Result<Vec<u64>, Invalid> {
    let (version, words) = bytes
        .split_last_chunk()
        .filter(|(covered, sum)| checksum(&[covered]) == u32::from_be_bytes(**sum))
        .and_then(|(covered, _)| covered.strip_prefix(magic)?.split_first_chunk())
        .ok_or(Invalid::Garbled)?;
    match (u32::from_be_bytes(*version), words.as_chunks()) {
        (VERSION, (words, [])) => Ok(words.iter().copied().map(u64::from_be_bytes).collect()),
        (VERSION, _) => Err(Invalid::Garbled),
        (version, _) => Err(Invalid::Version(version)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_never_parse() {
        assert_eq!(Frame::decode(&[0; 32], LogId(0), 0), None);
        assert_eq!(SegmentHeader::decode(&[0; 32]), Err(Invalid::Garbled));
        for size in 0..100 {
            assert_eq!(Manifest::decode(&vec![0; size]), Err(Invalid::Garbled));
        }
    }

    #[test]
    fn a_frame_is_bound_to_its_log_and_position() {
        let frame = Frame::new(Kind::Record, 64, 32, &[b"body"]);
        let bytes = frame.encode(LogId(7));
        assert_eq!(Frame::decode(&bytes, LogId(7), 64), Some(frame));
        assert_eq!(Frame::decode(&bytes, LogId(8), 64), None);
        assert_eq!(Frame::decode(&bytes, LogId(7), 65), None);
    }

    #[test]
    fn impossible_frames_are_refused_despite_their_checksum() {
        let frame = Frame::new(Kind::Record, 64, 32, &[]);
        for bad in
            [Frame { body_size: MAX_RECORD_SIZE + 1, ..frame }, Frame { synced: 65, ..frame }]
        {
            assert_eq!(Frame::decode(&bad.encode(LogId(7)), LogId(7), 64), None);
        }
    }

    #[test]
    fn impossible_manifests_are_refused_despite_their_checksum() {
        let manifests: [&[u64]; 6] = [
            &[7, 0],
            &[7, 0, 0],
            &[7, 2, 0, 32],
            &[7, 0, 0, 64, 32, 32],
            &[7, 0, 0, 0, 0, 32],
            &[7, 0, 1, u64::MAX],
        ];
        for words in manifests {
            let bytes = wrap(MANIFEST_MAGIC, words.iter().copied());
            assert_eq!(Manifest::decode(&bytes), Err(Invalid::Garbled), "{words:?}");
        }
    }
}
