//! The task that fetches over one connection to a broker.
//!
//! It makes one pass over a reply's entries, to find the next offsets. So its next request leaves
//! while the last reply is still being inflated and consumed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::OptionFuture;
use kafka08_protocol::api::{FetchRequest, FetchedPartition};
use kafka08_protocol::{DecodeErrorKind, FetchParser};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::Shared;
use super::cursor::{Accepted, Cursor, PartitionRequest};
use super::plan::{Plan, plan};
use crate::connection::{Connection, Versions};
use crate::settings::SettingError;
use crate::{Address, Error, IsolationLevel, TopicPartition};

/// For how long a worker keeps a cursor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Until it is finished or fails.
    Regular,
    /// Only until it has caught up. It then goes to a regular worker.
    CatchUp,
}

/// Fetches from one broker, until the connection fails or no cursor is left.
struct Worker<'a> {
    shared: &'a Arc<Shared>,
    broker: &'a Address,
    role: Role,
    is_long_polling: &'a AtomicBool,
    cursors: Vec<Cursor>,
    /// What went wrong in this exchange, by the index of the cursor.
    failures: HashMap<usize, Error>,
}

/// Whether a connection can carry another request.
enum Exchanged {
    Whole,
    /// The reply was too large to read, and the cursors will ask for less.
    Abandoned,
}

pub(super) async fn run(
    shared: Arc<Shared>,
    broker: Address,
    role: Role,
    is_long_polling: Arc<AtomicBool>,
    mut arrivals: mpsc::UnboundedReceiver<Cursor>,
) {
    let mut idle: Option<Connection> = None;
    loop {
        let first = tokio::select! {
            biased;
            Some(()) = OptionFuture::from(idle.as_mut().map(Connection::closed)) => None,
            first = arrivals.recv() => Some(first),
        };
        idle.take_if(|idle| first.is_none() || idle.has_expired());
        let first = match first {
            Some(Some(cursor)) => cursor,
            Some(None) => return,
            None => continue,
        };
        let mut worker = Worker {
            shared: &shared,
            broker: &broker,
            role,
            is_long_polling: &is_long_polling,
            cursors: vec![first],
            failures: HashMap::new(),
        };
        if let Err(error) = worker.serve(&mut idle, &mut arrivals).await {
            // Fail the cursors that arrived meanwhile too. Otherwise each would wait for the same
            // timeout in turn.
            worker.cursors.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
            for cursor in worker.cursors {
                shared.route(cursor, Some(error.clone()));
            }
        }
    }
}

impl Worker<'_> {
    /// Takes the `idle` connection if there is one, and leaves its own there if those are kept.
    async fn serve(
        &mut self,
        idle: &mut Option<Connection>,
        arrivals: &mut mpsc::UnboundedReceiver<Cursor>,
    ) -> Result<(), Error> {
        let shared = self.shared;
        let max_frame_bytes = shared.cluster.config().limits.max_frame_bytes;
        let mut connection = match idle.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        // Whether this connection has carried more than checks.
        let mut has_read = false;
        loop {
            self.cursors.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
            self.cursors.retain(|cursor| !cursor.is_finished());
            if self.role == Role::CatchUp {
                for cursor in self.cursors.extract_if(.., |cursor| cursor.has_caught_up()) {
                    shared.send_to_worker(cursor, self.broker.clone());
                }
            }
            if self.cursors.is_empty() {
                *idle = shared.keeps_connections.then_some(connection);
                return Ok(());
            }
            let memory_freed = shared.memory_freed.notified();
            let plan = plan(&mut self.cursors, &shared.config, max_frame_bytes, Instant::now());
            if plan.partition_requests.is_empty() {
                tokio::select! {
                    () = memory_freed => {}
                    // Until that is noticed, new connections would rely on the broker's old versions.
                    () = connection.closed() => return Err(connection.io_error(connection.hung_up())),
                    Some(cursor) = arrivals.recv() => self.cursors.push(cursor),
                }
                continue;
            }
            if connection.has_expired() {
                connection = self.connect().await?;
                // A new connection needs a new check for truncation. But a hook's connections may
                // expire too soon for both a check and a fetch. In that case, rely on the check
                // just made on the previous connection to the same broker.
                if std::mem::take(&mut has_read) && !connection.has_expired() {
                    self.cursors.iter_mut().for_each(Cursor::require_check);
                    continue;
                }
            }
            has_read |= plan
                .partition_requests
                .values()
                .any(|&(index, _)| !self.cursors[index].is_checking());
            if let Exchanged::Abandoned = self.fetch_once(plan, &mut connection).await? {
                (connection, has_read) = (self.connect().await?, false);
                self.cursors.iter_mut().for_each(Cursor::require_check);
            }
        }
    }

    async fn connect(&mut self) -> Result<Connection, Error> {
        let (cluster, broker, started) = (&self.shared.cluster, self.broker, Instant::now());
        let partitions = Vec::from_iter(self.cursors.iter().map(|cursor| cursor.partition.clone()));
        let open = async {
            let connection = cluster.own_connection(broker).await?;
            connection.check_serves_0_8()?;
            self.check_isolation_level(&connection.versions).map(|()| connection)
        };
        let opened = cluster.while_leader(broker, &partitions, open);
        opened.await.unwrap_or_else(|| Err(timed_out(broker, started)))
    }

    fn check_isolation_level(&self, versions: &Versions) -> Result<(), Error> {
        if self.shared.config.isolation_level == IsolationLevel::ReadUncommitted
            || !versions.serves::<FetchRequest>(4)
        {
            return Ok(());
        }
        let problem = format!(
            "read_committed cannot be honoured: broker {} is Kafka 0.11 or later, and would send \
             the records of aborted transactions too. If the topic has none, set read_uncommitted",
            self.broker
        );
        Err(SettingError::new("isolation.level", problem).into())
    }

    /// Makes one exchange, unless the broker is replaced as a leader while its reply is overdue.
    /// Cursors that fail are sent to look for their leaders.
    async fn fetch_once(
        &mut self,
        plan: Plan,
        connection: &mut Connection,
    ) -> Result<Exchanged, Error> {
        let (shared, broker, started) = (self.shared, self.broker, Instant::now());
        let asked = plan
            .partition_requests
            .values()
            .map(|&(index, _)| (index, self.cursors[index].is_checking()));
        let (asked, partitions) =
            (Vec::from_iter(asked), Vec::from_iter(plan.partition_requests.keys().cloned()));
        let leader_moved = async {
            sleep(shared.config.max_wait).await;
            shared.cluster.leader_moved(broker, &partitions).await;
        };
        let is_long_poll = asked.iter().all(|&(index, _)| self.cursors[index].has_caught_up());
        self.is_long_polling.store(is_long_poll, Relaxed);
        let outcome = tokio::select! {
            biased;
            outcome = self.exchange(plan, connection) => outcome,
            () = leader_moved => Err(timed_out(broker, started)),
        };
        self.is_long_polling.store(false, Relaxed);

        let (now, due) = (Instant::now(), started + shared.config.max_wait);
        for (index, is_check) in asked {
            // A reply that is read late, as by a suspended process, says nothing about the time
            // since it was due. A check counts as current all the same, or a slow broker would only
            // ever be sent checks.
            self.cursors[index].watched_until = if is_check { now } else { now.min(due) };
        }
        if !self.failures.is_empty() {
            for (index, cursor) in std::mem::take(&mut self.cursors).into_iter().enumerate() {
                match self.failures.remove(&index) {
                    Some(failure) => shared.route(cursor, Some(failure)),
                    None => self.cursors.push(cursor),
                }
            }
        }
        outcome
    }

    /// Sends one request, and gives each cursor its part of the reply as soon as that has arrived.
    async fn exchange(
        &mut self,
        Plan { mut partition_requests, request }: Plan,
        connection: &mut Connection,
    ) -> Result<Exchanged, Error> {
        let shared = self.shared;
        connection.send(0, &request).await?;
        let mut parser = match connection.begin_reply().await {
            Ok(len) => FetchParser::new(0, len),
            Err(error) if connection.versions.predates_0_10() => return Err(error),
            Err(error) => {
                return self.ask_for_less(partition_requests.into_values().collect(), error);
            }
        };
        let converts_batches = connection.versions.serves::<FetchRequest>(4);
        while let Some(len) = parser.wants().map_err(|cause| connection.bad_reply(cause))? {
            let mut buffer = shared.buffers.take(len);
            connection.read_into(&mut buffer, len).await?;
            let part = parser.feed(shared.buffers.lend(buffer));
            if let Some((topic, reply)) = part.map_err(|cause| connection.bad_reply(cause))?
                && let Some((index, requested)) =
                    partition_requests.remove(&TopicPartition::new(topic, reply.partition))
                && let Err(failure) =
                    self.accept_reply(index, requested, reply, converts_batches).await
            {
                self.failures.insert(index, failure);
            }
        }
        shared.cluster.note_leader_answered();
        for (unanswered, (index, _)) in partition_requests {
            self.failures.insert(index, Error::unanswered(&unanswered));
        }
        Ok(Exchanged::Whole)
    }

    /// Gives a cursor its part of a reply, and finds out what it needs to understand that.
    async fn accept_reply(
        &mut self,
        index: usize,
        requested: PartitionRequest,
        reply: FetchedPartition,
        converts_batches: bool,
    ) -> Result<(), Error> {
        let (Shared { cluster, config, .. }, cursor) = (&**self.shared, &mut self.cursors[index]);
        match cursor.accept(requested, &reply, converts_batches, config, cluster.config().limits)? {
            Accepted::Done => Ok(()),
            Accepted::NeedsBatches(requested) => {
                let stored =
                    cluster.stored_batches(self.broker, &cursor.partition, requested.offset);
                let stored = stored.await;
                cursor.accept_batches(requested, stored, config)
            }
        }
    }

    /// Shrinks the fetches if `error` says that converting them made their reply too large.
    fn ask_for_less(
        &mut self,
        partition_requests: Vec<(usize, PartitionRequest)>,
        error: Error,
    ) -> Result<Exchanged, Error> {
        let Error::Reply { cause, .. } = &error else { return Err(error) };
        let DecodeErrorKind::FrameTooLarge { size, limit } = cause.kind else { return Err(error) };
        let is_alone = partition_requests.len() == 1;
        for (index, PartitionRequest { offset, max_bytes, .. }) in partition_requests {
            let cursor = &mut self.cursors[index];
            if is_alone && cursor.size.is_smallest(max_bytes) {
                let partition = cursor.partition.clone();
                self.failures
                    .insert(index, Error::ReplyTooLarge { partition, offset, size, limit });
            }
            cursor.size.shrink(max_bytes, Instant::now());
        }
        Ok(Exchanged::Abandoned)
    }
}

fn timed_out(broker: &Address, since: Instant) -> Error {
    Error::Timeout { broker: broker.clone(), after: since.elapsed() }
}
