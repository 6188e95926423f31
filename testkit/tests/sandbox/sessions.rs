//! What ZooKeeper client libraries hide or lack, seen through packets written out here.

use std::net::TcpStream;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka08_testkit::Sandbox;

use crate::support::{connect, is_refused, read_frame, wait_until, write_frame};

const CREATE: i32 = 1;
const GET_DATA: i32 = 4;
const SYNC: i32 = 9;
const PING: i32 = 11;
const CREATE_2: i32 = 15;
const SET_WATCHES: i32 = 101;

struct Session {
    socket: TcpStream,
    timeout_ms: i32,
    id: i64,
    password: Bytes,
}

impl Session {
    fn open(sandbox: &Sandbox, timeout_ms: i32) -> Self {
        Self::handshake(sandbox, timeout_ms, 0, &[0; 16])
    }

    fn resume(&self, sandbox: &Sandbox) -> Self {
        Self::handshake(sandbox, self.timeout_ms, self.id, &self.password)
    }

    fn handshake(sandbox: &Sandbox, timeout_ms: i32, id: i64, password: &[u8]) -> Self {
        let mut socket = connect(&sandbox.zookeeper());
        let packet = [&[0; 12][..], &timeout_ms.to_be_bytes(), &id.to_be_bytes(), &sized(password)];
        write_frame(&mut socket, &packet.concat());
        let mut reply = read_frame(&mut socket).unwrap().slice(4..);
        Self {
            socket,
            timeout_ms: reply.get_i32(),
            id: reply.get_i64(),
            password: reply.slice(4..),
        }
    }

    /// Returns the reply's error code, after the watch events that came first, as type and path.
    fn call(&mut self, opcode: i32, body: &[&[u8]]) -> (Vec<(i32, Bytes)>, i32) {
        let packet = [&7_i32.to_be_bytes()[..], &opcode.to_be_bytes(), &body.concat()];
        write_frame(&mut self.socket, &packet.concat());
        let mut events = Vec::new();
        loop {
            let mut reply = read_frame(&mut self.socket).unwrap();
            let (xid, _zxid, error) = (reply.get_i32(), reply.get_i64(), reply.get_i32());
            if xid == 7 {
                return (events, error);
            }
            events.push((reply.get_i32(), reply.slice(8..)));
        }
    }

    fn create_ephemeral(&mut self, path: &str) {
        let acl = [&[0, 0, 0, 1, 0, 0, 0, 31][..], &sized("world"), &sized("anyone")].concat();
        assert_eq!(self.call(CREATE, &[&sized(path), &sized(""), &acl, &[0, 0, 0, 1]]).1, 0);
    }

    fn is_closed(&mut self) -> bool {
        read_frame(&mut self.socket).is_none()
    }
}

fn sized(data: impl AsRef<[u8]>) -> Vec<u8> {
    [&(data.as_ref().len() as i32).to_be_bytes(), data.as_ref()].concat()
}

fn list(paths: &[&str]) -> Vec<u8> {
    (paths.len() as i32).to_be_bytes().into_iter().chain(paths.iter().flat_map(sized)).collect()
}

#[test]
fn the_timeout_is_negotiated() {
    let granted = Duration::from_secs(4)..=Duration::from_secs(40);
    let sandbox = Sandbox::builder().session_timeouts(granted).start().unwrap();
    let timeouts = [1, 6000, 90_000].map(|asked| Session::open(&sandbox, asked).timeout_ms);
    assert_eq!(timeouts, [4000, 6000, 40_000]);
}

#[test]
fn a_silent_session_expires_and_is_then_answered_with_timeout_0() {
    let sandbox = Sandbox::start().unwrap();
    let mut session = Session::open(&sandbox, 500);
    session.create_ephemeral("/me");
    wait_until(|| sandbox.znode("/me").is_none());
    assert!(session.is_closed());

    let mut late = session.resume(&sandbox);
    assert_eq!((late.timeout_ms, late.id), (0, 0));
    assert!(late.is_closed());
}

#[test]
fn pings_keep_a_session_alive() {
    let sandbox = Sandbox::start().unwrap();
    let mut pinging = Session::open(&sandbox, 500);
    let silent = Session::open(&sandbox, 1000);
    wait_until(|| pinging.call(PING, &[]).1 == 0 && !sandbox.sessions().contains(&silent.id));
    assert_eq!(sandbox.sessions(), [pinging.id]);
}

#[test]
fn resuming_a_session_needs_its_password_and_closes_its_old_connection() {
    let sandbox = Sandbox::start().unwrap();
    let mut first = Session::open(&sandbox, 30_000);
    assert_eq!(Session::handshake(&sandbox, 30_000, first.id, &[0; 16]).timeout_ms, 0);
    assert_eq!(first.call(SYNC, &[&sized("/")]).1, 0);
    assert_eq!(first.resume(&sandbox).id, first.id);
    assert!(first.is_closed());
}

#[test]
fn a_cut_keeps_the_ephemerals_and_loses_the_watches() {
    let sandbox = Sandbox::start().unwrap();
    let mut session = Session::open(&sandbox, 30_000);
    session.create_ephemeral("/me");
    session.call(GET_DATA, &[&sized("/me"), &[1]]);
    sandbox.cut_zookeeper_connections();
    assert!(session.is_closed());

    let mut session = session.resume(&sandbox);
    sandbox.set_znode("/me", "unseen").unwrap();
    assert_eq!(session.call(PING, &[]), (vec![], 0));
    assert_eq!(sandbox.znode("/me").unwrap().stat.ephemeral_owner, session.id);
}

#[test]
fn set_watches_fires_what_was_missed_and_sets_the_rest() {
    let sandbox = Sandbox::start().unwrap();
    for path in ["/changed", "/gone", "/parent", "/same"] {
        sandbox.set_znode(path, "").unwrap();
    }
    let seen = sandbox.znode("/same").unwrap().stat.czxid.to_be_bytes();
    for path in ["/changed", "/new", "/parent/child"] {
        sandbox.set_znode(path, "").unwrap();
    }
    sandbox.delete_znode("/gone").unwrap();

    let mut session = Session::open(&sandbox, 30_000);
    let data = list(&["/changed", "/gone", "/same"]);
    let (events, _) =
        session.call(SET_WATCHES, &[&seen, &data, &list(&["/new"]), &list(&["/parent"])]);
    let missed = [(3, "/changed"), (2, "/gone"), (1, "/new"), (4, "/parent")];
    assert_eq!(events, missed.map(|(event, path)| (event, Bytes::from(path))));

    sandbox.set_znode("/same", "now changed").unwrap();
    assert_eq!(session.call(PING, &[]).0, [(3, Bytes::from("/same"))]);
}

#[test]
fn no_session_expires_while_zookeeper_is_down() {
    let sandbox = Sandbox::start().unwrap();
    let session = Session::open(&sandbox, 500);
    sandbox.stop_zookeeper();
    assert!(is_refused(&sandbox.zookeeper()));

    // A longer session's expiry elsewhere shows that the timeout has passed.
    let clock = Sandbox::start().unwrap();
    Session::open(&clock, 700);
    wait_until(|| clock.sessions().is_empty());

    sandbox.restart_zookeeper().unwrap();
    assert_eq!(session.resume(&sandbox).id, session.id);
}

#[test]
fn an_opcode_of_a_later_version_is_refused_and_the_connection_closed() {
    let sandbox = Sandbox::start().unwrap();
    let mut session = Session::open(&sandbox, 30_000);
    assert_eq!(session.call(CREATE_2, &[]).1, -6);
    assert!(session.is_closed());
    assert_eq!(sandbox.sessions(), [session.id]);
}

#[test]
fn a_malformed_packet_closes_only_its_connection() {
    let sandbox = Sandbox::start().unwrap();
    let mut session = Session::open(&sandbox, 30_000);
    let path_longer_than_the_packet = [0, 0, 0, 7, 0, 0, 0, 4, 0x7f, 0xff, 0xff, 0xff];
    write_frame(&mut session.socket, &path_longer_than_the_packet);
    assert!(session.is_closed());
    assert_eq!(session.resume(&sandbox).call(PING, &[]).1, 0);
}
