//! Reads the files of `receive` in order on another thread, for `produce` and `load`.

use kafka08::receiver::archive::{InOrder, StoredRecord};
use kafka08_archive::Result;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

/// Records pass from the reading thread in groups of about this size.
const GROUP_BYTES: usize = 256 << 10;

type Group = Vec<Result<StoredRecord>>;

/// The thread sends `None` at the end of the files.
pub(crate) struct StoredRecords(mpsc::Receiver<Option<Group>>);

impl StoredRecords {
    pub(crate) fn read(archive: InOrder) -> Self {
        let (sender, groups) = mpsc::channel(2);
        spawn_blocking(move || {
            let (mut group, mut bytes) = (Vec::new(), 0);
            for stored in archive {
                bytes += size_of_val(&stored)
                    + stored.as_ref().map_or(0, |it| it.message().payload_len());
                group.push(stored);
                if bytes >= GROUP_BYTES {
                    sender.blocking_send(Some(std::mem::take(&mut group)))?;
                    bytes = 0;
                }
            }
            sender.blocking_send(Some(group))?;
            sender.blocking_send(None)
        });
        Self(groups)
    }

    /// The next records, or `None` at the end. It may be cancelled.
    pub(crate) async fn next_group(&mut self) -> Result<Option<Group>, &'static str> {
        // The channel also closes if the thread dies, which is not the end of the files.
        self.0.recv().await.ok_or("reading the files ended early")
    }
}
