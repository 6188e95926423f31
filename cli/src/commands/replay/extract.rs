//! `replay --write`. Only a connection's end shows whether it matches, so this is a second pass.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use kafka08::replay::{CaptureReader, CaptureWriter};

use super::is_stdin;
use crate::failure::{Failure, Outcome};

/// Refuses what could not work, before the first pass.
pub(super) fn check(files: &[PathBuf], target: &Path) -> Outcome {
    let target = target.canonicalize().ok();
    for file in files {
        if is_stdin(file) || (file.exists() && !file.is_file()) {
            return Err(Failure::usage("--write reads its input twice; save it to a file first"));
        }
        if target.is_some() && file.canonicalize().ok() == target {
            return Err(Failure::usage(format!("--write would overwrite {}", file.display())));
        }
    }
    Ok(())
}

/// Copies the packets of `connections`, each given as its client and its broker.
pub(super) fn write(
    files: &[PathBuf],
    connections: &HashSet<(SocketAddr, SocketAddr)>,
    target: &Path,
) -> Outcome {
    if connections.is_empty() {
        return Err(Failure::new("no connection matches, so nothing was written"));
    }
    let count = copy(files, connections, target)
        .map_err(|error| Failure::new(format!("cannot write {}: {error}", target.display())))?;
    tracing::info!("wrote {count} packets to {}", target.display());
    Ok(())
}

fn copy(
    files: &[PathBuf],
    connections: &HashSet<(SocketAddr, SocketAddr)>,
    target: &Path,
) -> io::Result<u64> {
    let is_wanted = |(a, b)| connections.contains(&(a, b)) || connections.contains(&(b, a));
    let (mut writer, mut count) = (CaptureWriter::new(BufWriter::new(File::create(target)?))?, 0);
    // The first pass has reported whatever cannot be read.
    for mut reader in files.iter().filter_map(|file| CaptureReader::open(file).ok()) {
        while let Ok(Some(packet)) = reader.next_packet() {
            if packet.ends().is_some_and(is_wanted) {
                writer.write(&packet)?;
                count += 1;
            }
        }
    }
    writer.finish().map(|_| count)
}
