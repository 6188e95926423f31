use std::collections::BTreeMap;
use std::fmt;

use kafka08_client::TopicPartition;
use kafka08_client::settings::abridged;
use thiserror::Error;

use crate::layout::{GroupPaths, check_name};

/// Offsets by group, in the text form of Kafka's `ExportZkOffsets` and `ImportZkOffsets`:
/// one `/consumers/GROUP/offsets/TOPIC/PARTITION:OFFSET` a line. `Display` writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetFile(pub BTreeMap<String, BTreeMap<TopicPartition, i64>>);

/// A line of an [`OffsetFile`] that cannot be read.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("line {line}: {problem}")]
#[non_exhaustive]
pub struct OffsetFileError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong with it.
    pub problem: String,
}

impl OffsetFile {
    /// Reads a whole file. A byte-order mark, any line ending, blank lines and surrounding spaces are
    /// allowed. As in Kafka's tool, the last line for a partition wins.
    pub fn parse(contents: &[u8]) -> Result<Self, OffsetFileError> {
        if contents.contains(&0) {
            let problem = "the file is UTF-16 or binary; save it as UTF-8".to_owned();
            return Err(OffsetFileError { line: 1, problem });
        }
        let contents = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents);
        let lines = contents
            .split(|&byte| byte == b'\n')
            .flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'));
        let mut file = Self::default();
        for (bytes, line) in lines.zip(1..) {
            let refuse = |problem| OffsetFileError { line, problem };
            let not_text = |_| refuse("it is not UTF-8; save the file as UTF-8".to_owned());
            let text = str::from_utf8(bytes).map_err(not_text)?.trim();
            if text.is_empty() {
                continue;
            }
            let form = "/consumers/GROUP/offsets/TOPIC/PARTITION:OFFSET";
            let malformed = || refuse(format!("{:?} is not of the form {form}", abridged(text)));
            let (group, partition, offset) = parse_line(text).ok_or_else(malformed)?;
            file.0.entry(group.to_owned()).or_default().insert(partition, offset);
        }
        Ok(file)
    }
}

fn parse_line(line: &str) -> Option<(&str, TopicPartition, i64)> {
    let (path, offset) = line.split_once(':')?;
    let ["", "consumers", group, "offsets", topic, partition] =
        *Vec::from_iter(path.splitn(7, '/'))
    else {
        return None;
    };
    // Their lengths first, because the error for a bad name holds an escaped copy of it.
    [group, topic].iter().all(|name| name.len() <= 255 && check_name(name).is_ok()).then_some(())?;
    let partition = partition.trim().parse().ok().filter(|&number| number >= 0)?;
    let offset = offset.trim().parse().ok().filter(|&offset| offset >= 0)?;
    Some((group, TopicPartition::new(topic, partition), offset))
}

impl fmt::Display for OffsetFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (group, offsets) in &self.0 {
            let paths = GroupPaths::new(group);
            for (partition, offset) in offsets {
                writeln!(f, "{}:{offset}", paths.offset(partition))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_as_a_clean_one() {
        let clean = "/consumers/g/offsets/t/2:25\n/consumers/g/offsets/t/10:0\n";
        for ending in [" \r\n\r\n", "\r"] {
            let saved = format!("\u{feff}{} ", clean.replace('\n', ending));
            assert_eq!(OffsetFile::parse(saved.as_bytes()).unwrap().to_string(), clean);
        }
    }

    #[test]
    fn a_line_that_names_any_other_node_is_refused_by_number() {
        for line in
            ["/brokers/ids/0:1", "/consumers/g/offsets/t/0:x", "/consumers/../offsets/t/0:1"]
        {
            let file = format!("/consumers/g/offsets/t/0:1\n{line}");
            assert_eq!(OffsetFile::parse(file.as_bytes()).unwrap_err().line, 2, "{line}");
        }
    }
}
