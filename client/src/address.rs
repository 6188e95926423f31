use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use kafka08_protocol::api::Broker;
use thiserror::Error;

const KAFKA_PORT: u16 = 9092;

/// A server's host and port, not yet resolved.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    /// A host name or an IP address, without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

/// Reroutes the addresses that brokers advertise, for tunnels and names that no longer resolve.
///
/// As text: `FROM=TO`, several joined by commas.
#[derive(Clone, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[display("{}", Vec::from_iter(_0.iter().map(|(from, to)| format!("{from}={to}"))).join(","))]
pub struct AddressMap(BTreeMap<Address, Address>);

/// Text that is not an [`Address`] or an [`AddressMap`].
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("{text:?} is not of the form {form}")]
pub struct AddressError {
    text: String,
    form: &'static str,
}

const WITHOUT_CHROOT: &str = "HOST[:PORT]; one with a /CHROOT is for zookeeper.connect";

impl AddressError {
    pub(crate) fn remedy(&self) -> Option<crate::Remedy> {
        (self.form == WITHOUT_CHROOT).then_some(crate::Remedy::UseAsZooKeeper)
    }
}

impl Address {
    /// Reads `HOST[:PORT],...`, with IPv6 addresses in brackets. As in the clients of Kafka and
    /// ZooKeeper, empty items are skipped, and an item with a colon may leave out the port, or the
    /// host, which is then this machine.
    pub fn parse_list(text: &str, default_port: u16) -> Result<Vec<Self>, AddressError> {
        items(text).map(|item| Self::parse_item(item, default_port)).collect()
    }

    /// Reads a [list](Self::parse_list) of bootstrap brokers. As in Kafka's own clients, each may be
    /// a URL with a listener's name: `PLAINTEXT://HOST:PORT`.
    pub fn parse_brokers(text: &str) -> Result<Vec<Self>, AddressError> {
        let parse = |item: &str| match item.split_once("://") {
            Some((_, rest)) => {
                Self::parse_item(rest.split_once('/').map_or(rest, |(bare, _)| bare), KAFKA_PORT)
            }
            None if item.contains('/') => {
                Err(AddressError { text: item.to_owned(), form: WITHOUT_CHROOT })
            }
            None => Self::parse_item(item, KAFKA_PORT),
        };
        items(text).map(parse).collect()
    }

    /// The address that `broker` advertises, unless it has no usable one.
    pub fn of(broker: &Broker) -> Option<Self> {
        Some(Self { host: broker.host.clone(), port: broker.port.try_into().ok()? })
    }

    fn parse_item(item: &str, default_port: u16) -> Result<Self, AddressError> {
        match item.split_once(':') {
            Some(("", port)) if port.parse::<u16>().is_ok() => {
                Self::parse(&format!("localhost:{port}"), default_port)
            }
            Some((host, "")) if !host.is_empty() => Self::parse(host, default_port),
            _ => Self::parse(item, default_port),
        }
    }

    fn parse(text: &str, default_port: u16) -> Result<Self, AddressError> {
        let text = text.trim();
        let invalid = || AddressError { text: text.to_owned(), form: "HOST[:PORT]" };
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                (host, port.parse().map_err(|_| invalid())?)
            }
            _ => (text, default_port),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        if host.is_empty() || host.contains(['/', ' ', '=']) {
            return Err(invalid());
        }
        Ok(Self { host: host.to_owned(), port })
    }
}

/// The items of a list that are not empty. If all are, it gives one, for the caller to refuse.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    std::iter::once(items.next().unwrap_or_default()).chain(items)
}

/// Reads `HOST[:PORT]`. The default port is Kafka's, 9092.
impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        Self::parse(text, KAFKA_PORT)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{open}{}{close}:{}", self.host.escape_debug(), self.port)
    }
}

impl AddressMap {
    pub(crate) fn route<'a>(&'a self, advertised: &'a Address) -> &'a Address {
        self.0.get(advertised).unwrap_or(advertised)
    }
}

impl FromStr for AddressMap {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let routes = text.split(',').filter(|route| !route.trim().is_empty()).map(|route| {
            let (from, to) = route.split_once('=').ok_or_else(|| AddressError {
                text: route.to_owned(),
                form: "HOST:PORT=HOST:PORT",
            })?;
            Ok((from.parse()?, to.parse()?))
        });
        routes.collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_takes_names_addresses_and_default_ports() {
        let list = Address::parse_list("a, b:1,[::1],[::1]:2", 7).unwrap();
        let shown: Vec<_> = list.iter().map(Address::to_string).collect();
        assert_eq!(shown, ["a:7", "b:1", "[::1]:7", "[::1]:2"]);
    }

    #[test]
    fn brokers_are_listed_as_java_and_librdkafka_allow() {
        let list =
            Address::parse_brokers(",a:1,, b: ,:2,SSL://c:3/,kafka+ssl://[::1]:4/x,").unwrap();
        let shown: Vec<_> = list.iter().map(Address::to_string).collect();
        assert_eq!(shown, ["a:1", "b:9092", "localhost:2", "c:3", "[::1]:4"]);
    }

    #[test]
    fn what_is_no_address_is_refused() {
        for text in ["", " , ", ":", "a:70000", "a:1/chroot", "a:1 b:2", "kafka://a"] {
            assert!(Address::parse_list(text, 7).is_err(), "{text}");
        }
    }
}
