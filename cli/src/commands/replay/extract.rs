//! `replay --write`. Whether a connection matches is known only once all of it has been read, so
//! its packets are copied in a second pass.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use kafka08_replay::{CaptureReader, CaptureWriter};
use same_file::is_same_file;

use crate::failure::{Failure, Outcome};
use crate::input::is_stdin;

/// Rejects inputs that cannot be read twice or would be overwritten. Runs before the first pass.
pub(super) fn check(files: &[PathBuf], target: &Path) -> Outcome {
    for file in files {
        if is_stdin(file) || (file.exists() && !file.is_file()) {
            return Err(Failure::usage("--write reads its input twice; save it to a file first"));
        }
        if target.is_file() && is_same_file(file, target).unwrap_or(false) {
            return Err(Failure::usage(format!("--write would overwrite {}", file.display())));
        }
    }
    Ok(())
}

/// Copies the packets of `connections`, which are (client, broker) pairs. `packets` is the total
/// that the first pass saw; finding fewer means that the input has changed.
pub(super) fn write(
    files: &[PathBuf],
    packets: u64,
    connections: &HashSet<(SocketAddr, SocketAddr)>,
    target: &Path,
) -> Outcome {
    if connections.is_empty() {
        return Err(Failure::new("no connection matches, so nothing was written"));
    }
    let (read, written) = copy(files, connections, target)
        .map_err(|error| Failure::new(format!("cannot write {}: {error}", target.display())))?;
    if read < packets {
        return Err(Failure::new(format!(
            "the input lost packets while it was read, so {} may lack some; copy it first",
            target.display()
        )));
    }
    tracing::info!("wrote {written} packets to {}", target.display());
    Ok(())
}

/// Returns how many packets it read, and how many it wrote.
fn copy(
    files: &[PathBuf],
    connections: &HashSet<(SocketAddr, SocketAddr)>,
    target: &Path,
) -> io::Result<(u64, u64)> {
    let is_wanted = |(a, b)| connections.contains(&(a, b)) || connections.contains(&(b, a));
    let mut writer = CaptureWriter::new(BufWriter::new(File::create(target)?))?;
    let (mut read, mut written) = (0, 0);
    // The first pass has reported whatever cannot be read.
    for mut reader in files.iter().filter_map(|file| CaptureReader::open(file).ok()) {
        while let Ok(Some(packet)) = reader.next_packet() {
            read += 1;
            if packet.ends().is_some_and(is_wanted) {
                writer.write(&packet)?;
                written += 1;
            }
        }
    }
    writer.finish().map(|_| (read, written))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_that_has_gone_since_the_first_pass_is_an_error() {
        let (folder, end) = (tempfile::tempdir().unwrap(), SocketAddr::from(([192, 0, 2, 1], 1)));
        let [gone, target] = ["gone", "target"].map(|name| folder.path().join(name));
        let failure = write(&[gone], 5, &[(end, end)].into(), &target).unwrap_err();
        assert!(format!("{failure:?}").contains("lost packets"), "{failure:?}");
    }
}
