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
        let (file, unusable) = Self::parse_usable(contents, |_, _| Ok(()))?;
        unusable.into_iter().next().map_or(Ok(file), Err)
    }

    /// As [`parse`](Self::parse), but leaves out and returns the lines that have the right form and
    /// cannot be imported. `ExportZkOffsets` copies every node as it is, so a line can have -1,
    /// `null`, or a partition of Kafka 0.7. `check` may refuse more, and gives the reason.
    pub fn parse_usable(
        contents: &[u8],
        check: impl Fn(&TopicPartition, i64) -> Result<(), String>,
    ) -> Result<(Self, Vec<OffsetFileError>), OffsetFileError> {
        if contents.contains(&0) {
            let problem = "the file is UTF-16 or binary; save it as UTF-8".to_owned();
            return Err(OffsetFileError { line: 1, problem });
        }
        let contents = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents);
        let lines = contents
            .split(|&byte| byte == b'\n')
            .flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'));
        let (mut latest, mut unusable) = (BTreeMap::new(), Vec::new());
        for (bytes, line) in lines.zip(1..) {
            let refuse = |problem| OffsetFileError { line, problem };
            let not_text = |_| refuse("it is not UTF-8; save the file as UTF-8".to_owned());
            let text = str::from_utf8(bytes).map_err(not_text)?.trim();
            if text.is_empty() {
                continue;
            }
            let form = "/consumers/GROUP/offsets/TOPIC/PARTITION:OFFSET";
            let malformed = || refuse(format!("{:?} is not of the form {form}", abridged(text)));
            let (names, offset) = split_line(text).ok_or_else(malformed)?;
            match parse_names(names) {
                Ok(node) => drop(latest.insert(node, (line, offset))),
                Err(problem) => unusable.push(refuse(problem)),
            }
        }
        let mut file = Self::default();
        for ((group, partition), (line, text)) in latest {
            let offset = text.parse().ok().filter(|&offset| offset >= 0);
            let offset =
                offset.ok_or_else(|| format!("{:?} is no offset of {partition}", abridged(text)));
            match offset.and_then(|offset| check(&partition, offset).map(|()| offset)) {
                Ok(offset) => {
                    file.0.entry(group.to_owned()).or_default().insert(partition, offset);
                }
                Err(problem) => unusable.push(OffsetFileError { line, problem }),
            }
        }
        unusable.sort_by_key(|error| error.line);
        Ok((file, unusable))
    }
}

/// The group, the topic and the partition, and then the offset.
fn split_line(line: &str) -> Option<([&str; 3], &str)> {
    let ["", "consumers", group, "offsets", topic, rest] = *Vec::from_iter(line.splitn(6, '/'))
    else {
        return None;
    };
    // A second path means that a line ending was lost.
    let (partition, offset) = rest.split_once(':').filter(|_| !rest.contains('/'))?;
    Some(([group, topic, partition.trim()], offset.trim()))
}

fn parse_names([group, topic, partition]: [&str; 3]) -> Result<(&str, TopicPartition), String> {
    // The length first, because the error of `check_name` holds an escaped copy of the name.
    let is_invalid = |name: &&str| name.len() > 255 || check_name(name).is_err();
    if let Some(name) = [group, topic].into_iter().find(is_invalid) {
        return Err(format!("{:?} is not a name that Kafka allows", abridged(name)));
    }
    match partition.parse() {
        Ok(number @ 0..) => Ok((group, TopicPartition::new(topic, number))),
        _ => Err(format!("{:?} is not the number of a partition", abridged(partition))),
    }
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
    fn the_last_line_of_a_partition_wins_whether_or_not_it_is_usable() {
        let lines = ["0:5", "0:-1", "1:null", "1:7", "2:", "0-3:4", "3:9"];
        let text = lines.map(|end| format!("/consumers/g/offsets/t/{end}\n")).concat();
        let check = |_: &_, offset| if offset == 9 { Err("too far".into()) } else { Ok(()) };
        let (file, unusable) = OffsetFile::parse_usable(text.as_bytes(), check).unwrap();
        assert_eq!(file.to_string(), "/consumers/g/offsets/t/1:7\n");
        assert_eq!(Vec::from_iter(unusable.iter().map(|error| error.line)), [2, 5, 6, 7]);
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
