//! The place to plug in a company's permission system, or another transport.
//!
//! ```
//! use kafka08_client::hook::{Dial, Hook, HookError, Link, async_trait};
//! use tokio::io::AsyncWriteExt;
//!
//! struct TokenGate(String);
//!
//! #[async_trait]
//! impl Hook for TokenGate {
//!     async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
//!         let mut stream = broker.tcp().await?;
//!         stream.write_all(self.0.as_bytes()).await?;
//!         Ok(Link::new(stream))
//!     }
//! }
//! ```

use std::io;
use std::sync::Arc;

pub use async_trait::async_trait;
use thiserror::Error;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::Instant;

use crate::hook_panic::HookPanic;
use crate::{Address, ClientConfig};

/// Opens every broker connection, and is asked before every [`Action`]: reading, writing, looking
/// up and administering.
///
/// An `Arc` of any hook is a hook, and so is a `Box<dyn Hook>`.
///
/// A call that outlasts `connect.timeout.ms` is dropped and counts as an outage. If a call
/// panics, or a stream that it returned, all later work on that [`Cluster`](crate::Cluster) or
/// consumer fails with [`Error::HookPanicked`](crate::Error::HookPanicked).
#[async_trait]
pub trait Hook: Send + Sync + 'static {
    /// Called for every connection and reconnection. It may dial elsewhere, wrap the stream,
    /// exchange frames of its own and name the client id. By default it opens plain TCP.
    async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
        Ok(Link::new(broker.tcp().await?))
    }

    /// Called before `action` begins, and again when its grant expires. By default it allows.
    async fn authorize(&self, action: &Action) -> Result<Grant, HookError> {
        let _ = action;
        Ok(Grant::Always)
    }
}

macro_rules! forward_hook {
    ($($header:tt)+) => {
        #[async_trait]
        $($header)+ {
            async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
                (**self).connect(broker).await
            }

            async fn authorize(&self, action: &Action) -> Result<Grant, HookError> {
                (**self).authorize(action).await
            }
        }
    };
}

forward_hook!(impl<H: Hook + ?Sized> Hook for Arc<H>);
// Not for every `Box<H>`: Rust lets a program implement `Hook` for a `Box` of its own type, and such
// a program would stop compiling.
forward_hook!(impl Hook for Box<dyn Hook>);
forward_hook!(impl Hook for Box<dyn Hook + Send + Sync>);

/// The broker to connect to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dial {
    /// The address that was configured, or that the broker advertises.
    pub advertised: Address,
    /// The same after the address map.
    pub address: Address,
}

/// An open connection, ready for Kafka's first frame. `Debug` hides its client id, which may be a secret.
#[derive(derive_more::Debug)]
#[debug("Link {{ .. }}")]
pub struct Link {
    pub(crate) stream: Box<dyn Transport>,
    pub(crate) client_id: Option<String>,
    pub(crate) expiry: Option<Instant>,
    pub(crate) is_encrypted: bool,
}

/// What a client is about to do. Later releases may add actions, so deny those that you do not know.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum Action {
    /// Read a topic as a member of a group.
    #[display("read topic {topic:?} as group {group:?}")]
    Read {
        /// The group.
        group: String,
        /// The topic.
        topic: String,
    },
    /// Produce to a topic.
    #[display("write topic {topic:?}")]
    Write {
        /// The topic.
        topic: String,
    },
    /// Read a topic's records with no group, as a partition reader, a direct stream or a verifier
    /// does.
    #[display("read topic {topic:?} with no group")]
    ReadWithoutGroup {
        /// The topic.
        topic: String,
    },
    /// List the cluster's topics.
    #[display("list the topics")]
    ListTopics,
    /// Read a topic's settings, partitions, replicas or offsets. If a lookup of partitions or offsets
    /// is denied, the hook is asked about `ReadWithoutGroup`, which includes it.
    #[display("describe topic {topic:?}")]
    DescribeTopic {
        /// The topic.
        topic: String,
    },
    /// Create a topic.
    #[display("create topic {topic:?}")]
    CreateTopic {
        /// The topic.
        topic: String,
    },
    /// List the cluster's groups.
    #[display("list the groups")]
    ListGroups,
    /// Read a group's members, owners or offsets from outside the group.
    #[display("describe group {group:?}")]
    DescribeGroup {
        /// The group.
        group: String,
    },
    /// Set a group's offsets in a topic from outside the group.
    #[display("set the offsets of group {group:?} in topic {topic:?}")]
    SetOffsets {
        /// The group.
        group: String,
        /// The topic.
        topic: String,
    },
    /// Read a ZooKeeper node, or list its children, by its path.
    #[display("read the ZooKeeper node {path:?}")]
    ReadNode {
        /// The path below the chroot.
        path: String,
    },
    /// Write a ZooKeeper node by its path.
    #[display("write the ZooKeeper node {path:?}")]
    WriteNode {
        /// The path below the chroot.
        path: String,
    },
    /// Read the brokers' own settings.
    #[display("describe the brokers")]
    DescribeBrokers,
    /// Send one of the requests with which brokers control each other.
    #[display("control the brokers")]
    ControlBrokers,
}

/// For how long an [`Action`] is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grant {
    /// The hook is not asked again.
    Always,
    /// The hook is asked again at this time. If it has no answer then, the action is suspended
    /// until it has.
    Until(Instant),
}

/// Why a [`Hook`] does not let the client go on.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum HookError {
    /// The answer is no. It reaches the application with these words, and is not retried.
    #[error("denied: {0}")]
    Denied(String),
    /// There is no answer for now. It is retried, as a broken connection is.
    #[error(transparent)]
    Unavailable(#[from] io::Error),
}

/// A [`Hook`] as a configuration holds it. The default dials plain TCP and allows everything.
/// `Debug` hides its contents, since a hook holds secrets.
#[derive(Clone, derive_more::Debug)]
#[debug("SharedHook {{ .. }}")]
pub struct SharedHook {
    hook: Arc<dyn Hook>,
    pub(crate) panic: HookPanic,
    /// If set, [`Cluster::check_access`](crate::Cluster::check_access) does not ask it.
    pub(crate) is_for_group_member: bool,
}

pub(crate) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// Marks the failure of a name lookup, which the standard library gives no kind of its own.
#[derive(Debug, Error)]
#[error(transparent)]
pub(crate) struct LookupFailed(io::Error);

impl Dial {
    /// A broker that is dialled where it is advertised, for calling a hook in a unit test. Set
    /// [`address`](Self::address) to imitate the address map.
    pub fn to(broker: Address) -> Self {
        Self { advertised: broker.clone(), address: broker }
    }

    pub(crate) fn new(broker: &Address, config: &ClientConfig) -> Self {
        Self { advertised: broker.clone(), address: config.address_map.route(broker).clone() }
    }

    /// Opens a TCP connection to [`address`](Self::address).
    ///
    /// Cancelling it abandons the attempt.
    pub async fn tcp(&self) -> io::Result<TcpStream> {
        let found = lookup_host((&*self.address.host, self.address.port)).await;
        let candidates: Vec<_> = found.map_err(|e| io::Error::other(LookupFailed(e)))?.collect();
        let stream = TcpStream::connect(&*candidates).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

impl Link {
    /// Uses `stream` with the configured client id.
    pub fn new(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        Self { stream: Box::new(stream), client_id: None, expiry: None, is_encrypted: false }
    }

    /// Sends this client id on this connection.
    pub fn client_id(self, client_id: impl Into<String>) -> Self {
        Self { client_id: Some(client_id.into()), ..self }
    }

    /// Replaces this connection before the first request after `expiry`, so that the hook can
    /// present a renewed credential. A request that is under way is finished.
    pub fn until(self, expiry: Instant) -> Self {
        Self { expiry: Some(expiry), ..self }
    }

    /// Vouches that the stream is encrypted, which `security.protocol` can demand.
    pub fn encrypted(self) -> Self {
        Self { is_encrypted: true, ..self }
    }
}

impl Grant {
    /// When the hook must be asked again, if ever.
    pub fn expiry(self) -> Option<Instant> {
        match self {
            Self::Always => None,
            Self::Until(expiry) => Some(expiry),
        }
    }
}

impl SharedHook {
    /// The same hook, for a group member. The member asks about [`Action::Read`] itself, and that
    /// covers its lookups, fetches, commits and drain.
    #[doc(hidden)]
    #[must_use]
    pub fn for_group_member(self) -> Self {
        Self { is_for_group_member: true, ..self }
    }

    /// [`Hook::connect`]. The outer error is a panic, in this call or an earlier one.
    pub(crate) async fn connect(
        &self,
        dial: &Dial,
    ) -> Result<Result<Link, HookError>, crate::Error> {
        let during = || format!("connecting to broker {}", dial.advertised);
        self.panic.catch(async { self.hook.connect(dial).await }, during).await
    }

    /// [`Hook::authorize`]. The outer error is a panic, in this call or an earlier one.
    pub(crate) async fn authorize(
        &self,
        action: &Action,
    ) -> Result<Result<Grant, HookError>, crate::Error> {
        let during = || format!("deciding whether it is allowed to {action}");
        self.panic.catch(async { self.hook.authorize(action).await }, during).await
    }
}

impl<H: Hook> From<H> for SharedHook {
    fn from(hook: H) -> Self {
        Self { hook: Arc::new(hook), panic: HookPanic::default(), is_for_group_member: false }
    }
}

impl Default for SharedHook {
    fn default() -> Self {
        struct Plain;
        impl Hook for Plain {}
        Plain.into()
    }
}
