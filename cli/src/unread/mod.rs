//! How much of standard output its reader has not taken yet.
//!
//! Only Linux tells. On other systems, whatever is written counts as taken.

#[cfg(target_os = "linux")]
mod unix_socket;

use std::io;

use crate::failure::Outcome;

/// What lies between standard output and its reader.
#[derive(Debug)]
pub(crate) enum Channel {
    /// Nothing: a write to a file or a terminal has arrived once it returns.
    Direct,
    /// A pipe or a FIFO.
    #[cfg(target_os = "linux")]
    Pipe,
    /// Some shells, Node.js and systemd give a child one of these in place of a pipe.
    #[cfg(target_os = "linux")]
    UnixSocket(unix_socket::UnixSocket),
}

/// The state of a [`Channel`] at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backlog {
    /// The bytes that the reader has not taken, if that is known.
    pub(crate) unread: Option<u64>,
    pub(crate) reader_has_gone: bool,
}

#[cfg(target_os = "linux")]
impl Channel {
    /// Refuses a socket whose reader cannot be observed.
    pub(crate) fn of_stdout() -> Outcome<Self> {
        use std::os::fd::AsFd;
        use std::os::unix::fs::{FileTypeExt, MetadataExt};

        let status = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?).metadata()?;
        match status.file_type() {
            kind if kind.is_fifo() => Ok(Self::Pipe),
            kind if kind.is_socket() => {
                let socket = unix_socket::UnixSocket::open(status.ino() as u32);
                socket.map(Self::UnixSocket).map_err(|error| {
                    crate::failure::Failure::usage(format!(
                        "standard output is a socket that does not show what its reader has taken \
                         ({error}), so a group could commit records that never arrive; write to a \
                         file or a pipe, or use `receive`"
                    ))
                })
            }
            _ => Ok(Self::Direct),
        }
    }

    pub(crate) fn backlog(&self) -> io::Result<Backlog> {
        use rustix::event::PollFlags;

        let unread = match self {
            Self::Direct => return Ok(Backlog { unread: Some(0), reader_has_gone: false }),
            Self::Pipe => Some(rustix::io::ioctl_fionread(io::stdout())?),
            Self::UnixSocket(socket) => socket.unread()?,
        };
        // Asked second, so that a reader that is still there was there when its backlog was seen.
        let events = hangup_events();
        let reader_has_gone = !events.is_empty();
        let unread = match self {
            // Closing a socket discards its backlog, and leaves an error if there was any.
            Self::UnixSocket(_) if reader_has_gone => (events == PollFlags::HUP).then_some(0),
            Self::Pipe if reader_has_gone => Some(rustix::io::ioctl_fionread(io::stdout())?),
            _ => unread,
        };
        Ok(Backlog { unread, reader_has_gone })
    }

    /// The length for the next write. A write that blocks does not tell how much of it is in the pipe,
    /// so this is what fits, or else the length that a pipe takes whole or not at all.
    pub(crate) fn next_write_len(&self) -> usize {
        use rustix::io::ioctl_fionread;
        use rustix::pipe::{PIPE_BUF, fcntl_getpipe_size};

        let free_bytes =
            || match (fcntl_getpipe_size(io::stdout())?, ioctl_fionread(io::stdout())? as usize) {
                (capacity, 0) => Ok::<_, io::Error>(capacity),
                // The first and the last page may be partly used.
                (capacity, unread) => Ok(capacity.saturating_sub(unread + 2 * PIPE_BUF)),
            };
        match self {
            Self::Direct => usize::MAX,
            Self::Pipe => (free_bytes().unwrap_or(0) / PIPE_BUF).max(1) * PIPE_BUF,
            Self::UnixSocket(_) => unix_socket::WHOLE_WRITE_BYTES,
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl Channel {
    pub(crate) fn of_stdout() -> Outcome<Self> {
        Ok(Self::Direct)
    }

    pub(crate) fn backlog(&self) -> io::Result<Backlog> {
        Ok(Backlog { unread: Some(0), reader_has_gone: false })
    }

    pub(crate) fn next_write_len(&self) -> usize {
        usize::MAX
    }
}

/// The events on standard output which show that its reader has closed it.
#[cfg(target_os = "linux")]
pub(crate) fn hangup_events() -> rustix::event::PollFlags {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let stdout = io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
    let _ = rustix::io::retry_on_intr(|| poll(&mut polled, Some(&Timespec::default())));
    polled[0].revents() & (PollFlags::ERR | PollFlags::HUP)
}
