//! Finds the entries of a segment that have a valid CRC, whatever lies between them.

use std::io::{self, Read};

use bytes::BytesMut;
use kafka08_protocol::MessageErrorKind;

use super::finding::Cause;
use super::window::{Crc, Window};

// An entry is `offset, size, crc, magic, attributes, [timestamp], key, value`.
const SIZE_AT: usize = 8;
const CRC_AT: usize = 12;
const MAGIC_AT: usize = 16;
const ATTRIBUTES_AT: usize = 17;
const CODEC_MASK: u8 = 0b111;
/// An entry of format 0 with a null key and a null value.
const MIN_ENTRY_BYTES: usize = 26;

// A record batch is `offset, size, leader epoch, magic, crc, attributes, last offset delta, ...`.
const BATCH_MAGIC: u8 = 2;
const BATCH_CRC_AT: usize = 17;
const BATCH_ATTRIBUTES_AT: usize = 21;
const BATCH_DELTA_AT: usize = 23;
const MIN_BATCH_BYTES: usize = 61;

/// An entry with a valid CRC. No CRC covers its offset.
pub(super) struct Entry {
    pub(super) position: u64,
    pub(super) len: usize,
    /// Its last offset.
    pub(super) offset: i64,
    /// How far a batch's first offset is below that. It is 0 for any other entry.
    pub(super) delta: i64,
    /// Whether it is a wrapper or a batch.
    pub(super) is_wrapper: bool,
    pub(super) magic: u8,
    /// If bytes were skipped just before it, what was wrong with the first of them.
    pub(super) skipped: Option<Cause>,
}

/// What follows the last entry that was found.
pub(super) enum Tail {
    Nothing,
    /// The beginning of an entry.
    Cut,
    Zeros,
    Damaged(Cause),
}

pub(super) struct Scanner<R> {
    window: Window<R>,
    max_entry_bytes: usize,
    lowest_offset: i64,
    pub(super) tail: Tail,
}

/// What is at the cursor.
enum Head {
    Valid(Entry),
    /// Its three lengths agree, so it ends where it says.
    Corrupt {
        len: usize,
        cause: Cause,
    },
    /// The file ends before anything is seen to be wrong with it.
    Cut,
    Invalid(Cause),
}

impl<R: Read> Scanner<R> {
    pub(super) fn new(input: R, max_entry_bytes: usize, lowest_offset: i64) -> Self {
        Self { window: Window::new(input), max_entry_bytes, lowest_offset, tail: Tail::Nothing }
    }

    /// How many bytes have been scanned.
    pub(super) fn position(&self) -> u64 {
        self.window.position()
    }

    /// The read error that ended the scan.
    pub(super) fn take_error(&mut self) -> Option<io::Error> {
        self.window.error.take()
    }

    /// Finds the next entry, and appends its bytes to `out`. At the end it sets `tail`.
    pub(super) fn next(&mut self, out: &mut BytesMut) -> Option<Entry> {
        let (mut skipped, mut is_searching, mut is_all_zeros) = (None, false, true);
        while !self.window.peek(1).is_empty() {
            let len = match self.head() {
                // Only a segment's first entry can have its lowest offset.
                Head::Valid(Entry { offset, position, len, .. })
                    if offset < self.lowest_offset.saturating_add((position > 0).into()) =>
                {
                    skipped.get_or_insert(Cause::Entry(MessageErrorKind::OutOfOrder(offset)));
                    len
                }
                Head::Valid(entry) => {
                    out.extend_from_slice(&self.window.peek(entry.len)[..entry.len]);
                    self.window.advance(entry.len);
                    return Some(Entry { skipped, ..entry });
                }
                // The inside of a real entry is not searched: its value may itself hold entries.
                Head::Corrupt { len, cause } if !is_searching => {
                    skipped.get_or_insert(cause);
                    len
                }
                Head::Cut if !is_searching => {
                    let len = self.window.peek(0).len();
                    self.window.advance(len);
                    self.tail = skipped.map_or(Tail::Cut, Tail::Damaged);
                    return None;
                }
                Head::Invalid(cause) | Head::Corrupt { cause, .. } => {
                    skipped.get_or_insert(cause);
                    is_searching = true;
                    self.distance_to_candidate()
                }
                Head::Cut => self.distance_to_candidate(),
            };
            is_all_zeros =
                is_all_zeros && self.window.peek(len)[..len].iter().all(|&byte| byte == 0);
            self.window.advance(len);
        }
        match skipped {
            Some(_) if is_all_zeros => self.tail = Tail::Zeros,
            Some(Cause::Cut) => self.tail = Tail::Cut,
            Some(cause) => self.tail = Tail::Damaged(cause),
            None => {}
        }
        None
    }

    /// How far it is to the next place with a possible size and magic byte. It is at least 1.
    fn distance_to_candidate(&mut self) -> usize {
        let sizes = MIN_ENTRY_BYTES - CRC_AT..=self.max_entry_bytes;
        let is_candidate = |head: &[u8]| {
            head[MAGIC_AT] <= BATCH_MAGIC
                && int_at(head, SIZE_AT).is_some_and(|size| sizes.contains(&(size as usize)))
        };
        let after_cursor = &self.window.peek(MIN_ENTRY_BYTES)[1..];
        let mut heads = after_cursor.windows(MAGIC_AT + 1);
        let count = heads.len();
        1 + heads.position(is_candidate).unwrap_or(count)
    }

    /// Takes constant time, apart from reading.
    fn head(&mut self) -> Head {
        let invalid = |kind| Head::Invalid(Cause::Entry(kind));
        let position = self.window.position();
        let Some(&head) = self.window.peek(MIN_ENTRY_BYTES).first_chunk::<MIN_ENTRY_BYTES>() else {
            return Head::Cut;
        };
        let offset = i64::from_be_bytes(std::array::from_fn(|index| head[index]));
        let [size, stored] = [SIZE_AT, CRC_AT].map(|at| int_at(&head, at).unwrap_or_default());
        let (len, magic) = (CRC_AT + size.max(0) as usize, head[MAGIC_AT]);
        if len < MIN_ENTRY_BYTES {
            return invalid(MessageErrorKind::Size(size));
        } else if magic > BATCH_MAGIC {
            return invalid(MessageErrorKind::Format(magic));
        } else if len > self.max_entry_bytes {
            return Head::Invalid(Cause::TooLarge { len, limit: self.max_entry_bytes });
        } else if magic == BATCH_MAGIC {
            return self.batch(offset, len);
        }

        let mut end = ATTRIBUTES_AT + 1 + 8 * usize::from(magic);
        for _key_then_value in 0..2 {
            if end > len - 4 {
                return invalid(MessageErrorKind::Lengths);
            }
            let Some(field_len) = int_at(self.window.peek(end + 4), end) else { return Head::Cut };
            end = end.saturating_add(4 + field_len.max(0) as usize);
        }
        if end != len {
            return invalid(MessageErrorKind::Lengths);
        } else if self.window.peek(len).len() < len {
            return Head::Cut;
        }

        let (stored, computed) = (stored as u32, self.window.crc(Crc::Crc32, MAGIC_AT, len));
        if stored != computed {
            let cause = Cause::Entry(MessageErrorKind::Checksum { stored, computed });
            return Head::Corrupt { len, cause };
        }
        let is_wrapper = head[ATTRIBUTES_AT] & CODEC_MASK != 0;
        Head::Valid(Entry { position, len, offset, delta: 0, is_wrapper, magic, skipped: None })
    }

    /// Only its CRC confirms a batch's size, so the bytes of one that is cut short or corrupt are
    /// searched.
    fn batch(&mut self, first: i64, len: usize) -> Head {
        let (position, bytes) = (self.window.position(), self.window.peek(len));
        let found = bytes.len().min(len);
        let [stored, delta] =
            [BATCH_CRC_AT, BATCH_DELTA_AT].map(|at| int_at(bytes, at).unwrap_or(0));
        let (stored, computed) =
            (stored as u32, self.window.crc(Crc::Crc32c, BATCH_ATTRIBUTES_AT, found));
        let cause = match (found == len, stored == computed) {
            (true, true) if len >= MIN_BATCH_BYTES && delta >= 0 => {
                let (delta, magic) = (delta.into(), BATCH_MAGIC);
                let offset = first.saturating_add(delta);
                return Head::Valid(Entry {
                    position,
                    len,
                    offset,
                    delta,
                    is_wrapper: true,
                    magic,
                    skipped: None,
                });
            }
            (false, false) => Cause::Cut,
            (true, false) => Cause::Entry(MessageErrorKind::Checksum { stored, computed }),
            (_, true) => Cause::Entry(MessageErrorKind::Records),
        };
        Head::Invalid(cause)
    }
}

#[inline]
fn int_at(bytes: &[u8], at: usize) -> Option<i32> {
    bytes.get(at..)?.first_chunk().map(|int| i32::from_be_bytes(*int))
}
