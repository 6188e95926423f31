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
    /// It is blank, a manifest, or part of the state of Spark's Structured Streaming.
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
        let has = |name: &&str| memchr::memmem::find(&head, name.as_bytes()).is_some();
        let is_record = [r#""offset""#, r#""payload""#, r#""payload_base64""#].iter().any(has);
        let is_blank = json_lines::is_blank(&head) && (head.len() as u64) < HEAD_BYTES;
        if is_blank || !is_record && is_spark_state(&head) {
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
        Ok(if is_record { Self::Records } else { Self::Unknown })
    }
}

/// Whether `head` starts a file of `_spark_metadata`, or of a checkpoint in a folder of any name.
/// Each has its version on a line before some JSON, apart from the one that has the query's id.
fn is_spark_state(head: &[u8]) -> bool {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query<'a> {
        id: &'a str,
    }
    matches!(
        head.strip_prefix(b"\0").unwrap_or(head),
        [b'v', b'1'..=b'9'] | [b'v', b'1'..=b'9', b'\n', b'{', ..]
    ) || serde_json::from_slice(head).is_ok_and(|Query { id }| id.len() == 36)
}

/// Whether `file` starts as a Parquet file does. It is left at its start.
pub fn is_parquet(file: &mut File) -> io::Result<bool> {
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
