//! Tells from a file's first bytes whether it holds records.

use std::fs::File;
use std::io::{self, Read, Seek};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::json_lines;

const PARQUET_MAGIC: &[u8] = b"PAR1";
/// Enough for the names of a line's first fields.
const HEAD_BYTES: u64 = 4 << 10;
/// The largest manifest that is read: enough for some 50,000 partitions.
pub(crate) const MAX_MANIFEST_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contents {
    /// It is blank, or it is a manifest.
    NoRecords,
    /// Parquet, or JSON that has the names of a record's fields.
    Records,
    Unknown,
}

impl Contents {
    pub(crate) fn of(mut file: File) -> io::Result<Self> {
        if is_parquet(&mut file)? {
            return Ok(Self::Records);
        }
        let mut head = Vec::new();
        let text = json_lines::uncompressed(file.try_clone()?)?;
        if text.take(HEAD_BYTES).read_to_end(&mut head).is_err() {
            return Ok(Self::Unknown);
        }
        if json_lines::is_blank(&head) && (head.len() as u64) < HEAD_BYTES {
            return Ok(Self::NoRecords);
        }
        if json_lines::check_start(&head).is_err() {
            return Ok(Self::Unknown);
        }
        let start = head.iter().position(|byte| *byte == b'{').unwrap_or_default();
        file.rewind()?;
        let mut text = io::BufReader::new(json_lines::uncompressed(file)?.take(MAX_MANIFEST_BYTES));
        text.read_exact(&mut vec![0; start])?;
        if serde_json::from_reader::<_, ManifestOutline>(text).is_ok() {
            return Ok(Self::NoRecords);
        }
        let has = |name: &&str| memchr::memmem::find(&head, name.as_bytes()).is_some();
        let is_record = [r#""offset""#, r#""payload""#, r#""payload_base64""#].iter().any(has);
        Ok(if is_record { Self::Records } else { Self::Unknown })
    }
}

/// Whether `file` starts as a Parquet file does. It is left at its start.
pub(crate) fn is_parquet(file: &mut File) -> io::Result<bool> {
    if !file.metadata()?.is_file() {
        return Ok(false);
    }
    let mut head = Vec::new();
    file.take(PARQUET_MAGIC.len() as u64).read_to_end(&mut head)?;
    file.rewind()?;
    Ok(head == PARQUET_MAGIC)
}

/// What every version of a manifest has.
#[derive(Deserialize)]
#[expect(dead_code, reason = "only whether a file has these fields matters")]
struct ManifestOutline {
    version: u32,
    partitions: Vec<PartitionOutline>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "only whether a file has these fields matters")]
struct PartitionOutline {
    sha256: IgnoredAny,
}
