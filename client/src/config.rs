use std::time::Duration;

use kafka08_protocol::Limits;

use crate::hook::SharedHook;
use crate::settings::Slot;
use crate::{AddressMap, SecurityConfig, Settings, settings};

settings! {
    /// How to reach brokers.
    pub struct ClientConfig {
        /// Names this client in the brokers' logs. Unset, it is the group's id, or kafka08.
        "client.id" client_id: Option<String> = None,
        /// How long a broker may stay silent during a request.
        "socket.timeout.ms" socket_timeout: Duration = Duration::from_secs(30),
        /// How long a connection may take to open, and how long a cluster that has never answered
        /// is retried before that is an error.
        "connect.timeout.ms" connect_timeout: Duration = Duration::from_secs(10),
        /// The first pause before a failed request is retried. It grows to eight times this.
        "refresh.leader.backoff.ms" | "retry.backoff.ms" retry_backoff: Duration = Duration::from_millis(200),
        /// Reroutes advertised brokers: HOST:PORT=HOST:PORT, several joined by commas.
        "address.map" address_map: AddressMap = AddressMap::default(),
    }
    nested {
        /// How to log in, once the hook has opened a connection.
        security: SecurityConfig,
        /// Caps on what a broker's bytes can make the client allocate.
        limits: Limits,
        /// Opens connections and grants permissions.
        hook: SharedHook,
    }
    without_effect {
        /// The operating system sizes socket buffers, and a fixed size would only slow them.
        "socket.receive.buffer.bytes" | "send.buffer.bytes" | "receive.buffer.bytes",
    }
}

impl Settings for Limits {
    fn visit(&mut self, visitor: &mut dyn FnMut(Slot<'_>)) {
        let mut visit = |keys, doc, value| visitor(Slot { keys, doc, value: Some(value) });
        visit(&["limit.frame.bytes"], "The largest reply.", &mut self.max_frame_bytes);
        visit(
            &["limit.decompressed.bytes"],
            "The most that one compressed batch may inflate to.",
            &mut self.max_decompressed_bytes,
        );
        visit(&["limit.nesting"], "How deep compressed batches may nest.", &mut self.max_nesting);
    }
}

impl Settings for SharedHook {
    fn visit(&mut self, _: &mut dyn FnMut(Slot<'_>)) {}
}
