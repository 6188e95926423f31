//! Everything that a test can make go wrong in the sandbox.

use std::time::Instant;

use super::Sandbox;
use crate::{Error, Fault, Matcher, Result, ZnodeOp, broker, zookeeper};

/// Faults. Each is in force when its call returns.
impl Sandbox {
    /// Closes a broker's port and connections, removes it from ZooKeeper, and passes the partitions
    /// that it led to their first running replica.
    pub fn stop_broker(&self, broker: i32) -> Result<()> {
        let index = self.index_of(broker)?;
        self.brokers[index].close(&self.background);
        self.state.with_cluster(|cluster, tree| cluster.stop_broker(tree, index));
        Ok(())
    }

    /// Restarts a broker on the same port, stopping it first if it is running. No record is lost.
    /// It leads only the partitions that no other broker took over.
    pub fn restart_broker(&self, broker: i32) -> Result<()> {
        self.stop_broker(broker)?;
        let (index, state) = (self.index_of(broker)?, self.state.clone());
        let serve = move |socket| broker::connection::serve(socket, broker, state.clone());
        self.brokers[index].open(&self.background, serve)?;
        self.state.with(|state| {
            let session = state.zookeeper.next_id();
            state.cluster.start_broker(&mut state.zookeeper.tree, index, session);
        });
        Ok(())
    }

    /// Makes a running broker the leader of a partition, adding it to the replicas if necessary.
    pub fn move_leader(&self, topic: &str, partition: i32, broker: i32) -> Result<()> {
        self.index_of(broker)?;
        self.state.with_cluster(|cluster, tree| {
            match cluster.live_brokers().contains_key(&broker) {
                true => cluster.set_leader(tree, topic, partition, Some(broker)),
                false => Err(Error::BrokerStopped { broker }),
            }
        })
    }

    /// Leaves a partition without a leader until [`move_leader`](Self::move_leader).
    pub fn remove_leader(&self, topic: &str, partition: i32) -> Result<()> {
        self.state.with_cluster(|cluster, tree| cluster.set_leader(tree, topic, partition, None))
    }

    /// Makes the next `replies` Metadata replies list the brokers and leaders as they are now. If
    /// you then stop a broker or move a leader, those replies are stale.
    pub fn freeze_metadata(&self, replies: usize) {
        self.state.with(|state| state.interceptor.freeze(state.cluster.view(), replies));
    }

    /// Makes `offset` a partition's earliest, as retention would. An offset past the end leaves the
    /// log empty, and the next record gets that offset.
    pub fn drop_offsets_before(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        self.with_log(topic, partition, |log, _| log.drop_before(offset))
    }

    /// Truncates a partition, as an unclean leader election or a broker's crash would: the records
    /// from `offset` on are lost, and new ones get their offsets. A compressed batch is lost whole.
    ///
    /// No connection is closed. To imitate a crash, stop the leader first and restart it afterwards.
    pub fn drop_offsets_from(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        self.with_log(topic, partition, |log, _| log.drop_from(offset))
    }

    /// Applies `fault` to the next `times` matching requests. If a request matches several
    /// interceptions, only the oldest applies.
    ///
    /// ```
    /// use kafka08_testkit::{ApiKey, ErrorCode, Fault, Matcher, Sandbox};
    ///
    /// let sandbox = Sandbox::start()?;
    /// sandbox.intercept(ApiKey::Fetch, 3, Fault::Error(ErrorCode::NOT_LEADER_FOR_PARTITION));
    /// sandbox.intercept(Matcher::api(ApiKey::Produce).topic("orders"), 1, Fault::LoseReply);
    /// assert_eq!(sandbox.pending_faults(), 4);
    /// # Ok::<(), kafka08_testkit::Error>(())
    /// ```
    pub fn intercept(&self, requests: impl Into<Matcher>, times: usize, fault: Fault) {
        self.state.with(|state| state.interceptor.add(requests.into(), times, fault));
    }

    /// Lets the next `op` on a path that starts with `path_prefix` take effect, and closes its
    /// connection instead of replying. The session survives.
    pub fn lose_zookeeper_reply(&self, op: ZnodeOp, path_prefix: &str) {
        self.state.with(|it| it.zookeeper.replies_to_lose.push((op, it.cluster.path(path_prefix))));
    }

    /// How many requests are still awaited by [`intercept`](Self::intercept),
    /// [`freeze_metadata`](Self::freeze_metadata) and
    /// [`lose_zookeeper_reply`](Self::lose_zookeeper_reply). At 0, every such fault has happened.
    pub fn pending_faults(&self) -> usize {
        self.state.with(|state| {
            state.interceptor.pending().saturating_add(state.zookeeper.replies_to_lose.len())
        })
    }

    /// Cancels the [pending faults](Self::pending_faults).
    pub fn clear_faults(&self) {
        self.state.with(|state| {
            state.interceptor.clear();
            state.zookeeper.replies_to_lose.clear();
        });
    }

    /// Ends a client's ZooKeeper session as if it had timed out: its connection is cut, its
    /// ephemeral nodes go, and the client learns why when it connects again.
    pub fn expire_session(&self, session: i64) -> Result<()> {
        let existed = self.state.with(|state| state.zookeeper.expire(session));
        existed.then_some(()).ok_or(Error::UnknownSession { session })
    }

    /// [Expires](Self::expire_session) the session that owns an ephemeral node.
    pub fn expire_owner_of(&self, path: &str) -> Result<()> {
        match self.znode(path).map(|znode| znode.stat.ephemeral_owner) {
            None => Err(Error::znode(path, zookeeper::ZnodeError::NoNode)),
            Some(0) => Err(Error::znode(path, "the node is persistent, so no session owns it")),
            Some(session) => self.expire_session(session),
        }
    }

    /// Closes every connection to ZooKeeper. Watches are lost, but the sessions can be resumed.
    pub fn cut_zookeeper_connections(&self) {
        self.zookeeper.cut(&self.background);
    }

    /// Closes ZooKeeper's port and connections. The brokers keep serving, and no session times out.
    pub fn stop_zookeeper(&self) {
        self.zookeeper.close(&self.background);
        self.state.with(|state| state.zookeeper.stopped = true);
    }

    /// Restarts ZooKeeper on the same port, stopping it first if it is running. It keeps its
    /// znodes, and each client gets its full session timeout to reconnect.
    pub fn restart_zookeeper(&self) -> Result<()> {
        self.stop_zookeeper();
        let state = self.state.clone();
        let serve = move |socket| zookeeper::connection::serve(socket, state.clone());
        self.zookeeper.open(&self.background, serve)?;
        self.state.with(|state| state.zookeeper.resume(Instant::now()));
        Ok(())
    }

    fn index_of(&self, broker: i32) -> Result<usize> {
        let brokers = self.brokers.len();
        let index = usize::try_from(broker).ok().filter(|index| *index < brokers);
        index.ok_or(Error::UnknownBroker { broker, brokers })
    }
}
