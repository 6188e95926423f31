//! The task that fetches over one connection to a broker.
//!
//! It makes one pass over a reply's entries, to find the next offsets. So its next request leaves
//! while the last reply is still being inflated and consumed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::OptionFuture;
use kafka08_protocol::api::FetchRequest;
use kafka08_protocol::{DecodeErrorKind, FetchParser};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::Shared;
use super::cursor::{Cursor, PartitionRequest, Priority};
use super::plan::{Plan, plan};
use crate::connection::Connection;
use crate::{Address, Error, TopicPartition};

/// The version of Fetch, from Kafka 0.10.1, in which the reply as a whole has a limit.
const WITH_REPLY_LIMIT: i16 = 3;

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
    /// The largest reply to ask for. A quota refuses one that is more than it allows in about ten
    /// seconds, however long the client waits.
    quota_bytes: i32,
}

/// Whether a connection can carry another request.
enum Exchanged {
    Whole,
    /// The reply was too large to read, and the cursors will ask one by one.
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
            quota_bytes: i32::MAX,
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
            shared.cluster.wait_for_quota::<FetchRequest>(self.broker).await;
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
        let opened = cluster.while_leader(broker, &partitions, cluster.own_connection(broker));
        opened.await.unwrap_or_else(|| Err(timed_out(broker, started)))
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
        Plan { mut partition_requests, mut request }: Plan,
        connection: &mut Connection,
    ) -> Result<Exchanged, Error> {
        let (shared, version) = (self.shared, connection.version_of::<FetchRequest>()?);
        request.max_bytes = request.max_bytes.min(self.quota_bytes);
        connection.send(version, &request).await?;
        let mut parser = match connection.begin_reply().await {
            Ok(len) => FetchParser::new(version, len),
            Err(error) if version < WITH_REPLY_LIMIT => return Err(error),
            Err(error) => return self.ask_alone(partition_requests.into_values().collect(), error),
        };
        let (config, limits) = (&shared.config, shared.cluster.config().limits);
        let (asked, mut has_records) = (partition_requests.len(), false);
        while let Some(len) = parser.wants().map_err(|cause| connection.bad_reply(cause))? {
            let mut buffer = shared.buffers.take(len);
            connection.read_into(&mut buffer, len).await?;
            let part = parser.feed(shared.buffers.lend(buffer));
            if let Some((topic, reply)) = part.map_err(|cause| connection.bad_reply(cause))?
                && let Some((index, requested)) =
                    partition_requests.remove(&TopicPartition::new(topic, reply.partition))
            {
                let may_be_left_out = has_records && version >= WITH_REPLY_LIMIT;
                has_records |= !reply.messages.is_empty();
                let accepted =
                    self.cursors[index].accept(requested, &reply, may_be_left_out, config, limits);
                self.failures.extend(accepted.err().map(|failure| (index, failure)));
            }
        }
        shared.cluster.note_leader_answered();
        connection.note_throttle::<FetchRequest>(parser.throttle_time_ms());
        if parser.throttle_time_ms() > 0 && partition_requests.len() == asked {
            self.quota_bytes = (request.max_bytes / 2).max(1);
            return Ok(Exchanged::Whole);
        }
        self.quota_bytes = self.quota_bytes.saturating_add(self.quota_bytes / 4 + 1);
        for (unanswered, (index, _)) in partition_requests {
            self.failures.insert(index, Error::unanswered(&unanswered));
        }
        Ok(Exchanged::Whole)
    }

    /// Finds out whose batch made the reply too large to read, if `error` says that it was.
    fn ask_alone(
        &mut self,
        partition_requests: Vec<(usize, PartitionRequest)>,
        error: Error,
    ) -> Result<Exchanged, Error> {
        let Error::Reply { cause, .. } = &error else { return Err(error) };
        let DecodeErrorKind::FrameTooLarge { size, limit } = cause.kind else { return Err(error) };
        if let [(index, PartitionRequest { offset, .. })] = partition_requests[..] {
            let partition = self.cursors[index].partition.clone();
            self.failures.insert(index, Error::ReplyTooLarge { partition, offset, size, limit });
        }
        for (index, _) in partition_requests {
            self.cursors[index].priority = Priority::Alone;
        }
        Ok(Exchanged::Abandoned)
    }
}

fn timed_out(broker: &Address, since: Instant) -> Error {
    Error::Timeout { broker: broker.clone(), after: since.elapsed() }
}
