//! TCP as real networks and real capturing deliver it.

use kafka08_protocol::Request;
use kafka08_replay::Skip;

use crate::support::*;
use crate::synthetic::{ACK, Connection, Side, fetch_reply, fetch_request};

const RST: u8 = 0x04;

#[test]
fn any_nearby_reordering_and_repeating_changes_nothing() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut connection = Connection::new(1000);
        connection.segment_bytes = random.usize(30..3000);
        let mut packets = session(&mut connection, 4);
        for _ in 0..20 {
            // The handshake stays in front: before it, nothing says where the streams start.
            let at = random.usize(2..packets.len());
            let to = (at + random.usize(..8)).min(packets.len() - 1);
            if random.bool() {
                packets.swap(at, to)
            } else {
                packets.insert(to, packets[at].clone())
            }
        }
        let outcome = Outcome::of_packets(packets);
        assert_eq!(
            (outcome.offsets(), outcome.skipped()),
            (offsets_of(0..4), vec![]),
            "seed {seed}"
        );
    }
}

#[test]
fn a_lost_packet_costs_only_its_own_exchange() {
    let whole = session(&mut Connection::new(1000), 3);
    for lost in 2..whole.len() - 2 {
        let mut packets = whole.clone();
        let len = packets.remove(lost).len() as u64 - 40;
        let outcome = Outcome::of_packets(packets);
        let spared = (0..3).filter(|number| *number != (lost as i64 - 2) / 5);
        assert_eq!(outcome.offsets(), offsets_of(spared), "packet {lost}");
        assert_eq!(outcome.summary.skipped[&Skip::Missing], len, "packet {lost}");
    }
}

#[test]
fn random_losses_spare_exactly_the_exchanges_that_they_do_not_touch() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut connection = Connection::new(1000);
        let (mut packets, mut spared) = (connection.open(), Vec::new());
        for number in 0..12 {
            let mut round = round(&mut connection, number);
            round.retain(|_| random.u8(..6) > 0);
            spared.extend((round.len() == 5).then_some(number));
            packets.extend(round);
        }
        let answered = Outcome::of_packets(packets).exchanges.into_iter().filter_map(|exchange| {
            let (Request::Fetch(request), [first, ..]) =
                (&exchange.request, &records(exchange.fetched())[..])
            else {
                return None;
            };
            assert_eq!(first.offset, request.topics[0].partitions[0].offset, "seed {seed}");
            Some(first.offset / 40)
        });
        assert_eq!(answered.collect::<Vec<_>>(), spared, "seed {seed}");
    }
}

#[test]
fn a_capture_may_start_and_end_at_any_packet() {
    let whole = session(&mut Connection::new(1000), 3);
    for start in 0..whole.len() {
        for end in start..=whole.len() {
            let is_inside = |n: &i64| start as i64 <= 2 + n * 5 && 7 + n * 5 <= end as i64;
            let outcome = Outcome::of_packets(whole[start..end].to_vec());
            assert_eq!(outcome.offsets(), offsets_of((0..3).filter(is_inside)), "{start}..{end}");
        }
    }
}

#[test]
fn a_capture_may_start_with_a_reply_whose_id_reads_as_a_newer_request() {
    for first_id in [1, 5, 31, (3 << 16) + 1] {
        let mut connection = Connection::new(1000);
        let fetch = |n: i64| connection.fetch(first_id + n as i32, n, messages(n..n + 1));
        let outcome = Outcome::of_packets((0..3).flat_map(fetch).skip(1).collect());
        assert_eq!(outcome.offsets(), [1, 2], "id {first_id}");
    }
}

#[test]
fn a_retransmission_in_other_pieces_overlaps_without_harm() {
    let mut connection = Connection::new(1000);
    let mut packets =
        [connection.open(), connection.send(Side::Client, &fetch_request(0, 0))].concat();
    let (reply, mut again) = (fetch_reply(0, messages(0..40)), connection.clone());
    packets.extend(connection.send(Side::Broker, &reply).into_iter().step_by(2));
    again.segment_bytes = 1000;
    packets.extend(again.send(Side::Broker, &reply).into_iter().rev());
    let outcome = Outcome::of_packets(packets);
    assert_eq!((outcome.offsets(), outcome.skipped()), (offsets_of([0]), vec![]));
}

#[test]
fn a_retransmission_is_awaited_for_longer_than_a_reordering() {
    let mut connection = Connection::new(1000);
    connection.segment_bytes = 3;
    let mut packets = [connection.open(), round(&mut connection, 0)].concat();
    let late = packets.remove(100);
    packets.push(late);
    assert!(packets.len() > 1500);
    assert_eq!(Outcome::of_packets(packets).offsets(), offsets_of([0]));
}

#[test]
fn a_hole_that_the_receiver_has_acknowledged_does_not_hold_up_what_follows() {
    let mut damaged = session(&mut Connection::new(1000), 100);
    damaged.remove(4);
    damaged.truncate(damaged.len() - 2);
    let outcome = Outcome::of_packets([damaged, session(&mut Connection::new(2000), 1)].concat());
    assert_eq!(outcome.offsets(), offsets_of((1..100).chain([0])));
}

#[test]
fn the_unacknowledged_part_of_a_hole_is_still_awaited() {
    let mut connection = Connection::new(1000);
    let mut packets = connection.open();
    let _uncaptured = connection.send(Side::Client, &fetch_request(0, 0));
    packets.push(connection.packet(Side::Broker, ACK, &[]));
    let resent = connection.send(Side::Client, &fetch_request(1, 0));
    packets.extend((2..400).flat_map(|id| connection.send(Side::Client, &fetch_request(id, 0))));
    packets.extend(resent);
    let exchanges = Outcome::of_packets(packets).exchanges;
    assert!(exchanges.iter().map(|exchange| exchange.header.correlation_id).eq(1..400));
}

#[test]
fn ports_that_are_used_again_start_a_new_connection() {
    let first = session(&mut Connection::new(1000), 1);
    let mut moved = Connection::new(1000);
    moved.next = [1 << 30, 1 << 31];
    let moved = session(&mut moved, 1);
    let unclosed = first[..first.len() - 2].to_vec();
    let cases = [[&first, &first], [&unclosed, &moved], [&unclosed, &moved[2..].to_vec()]];
    for case in cases.map(|case| case.map(Vec::clone).concat()) {
        let outcome = Outcome::of_packets(case);
        assert_eq!((outcome.offsets(), outcome.summary.connections), (offsets_of([0, 0]), 2));
    }
}

#[test]
fn a_repeat_after_the_close_is_not_a_new_request() {
    let mut packets = session(&mut Connection::new(1000), 1);
    packets.extend_from_within(2..7);
    assert_eq!(Outcome::of_packets(packets).exchanges.len(), 1);
}

#[test]
fn a_reset_gives_up_on_the_reply_without_waiting_for_the_end_of_the_capture() {
    let mut connection = Connection::new(1000);
    let mut packets =
        [connection.open(), connection.send(Side::Client, &fetch_request(0, 0))].concat();
    packets.push(connection.packet(Side::Broker, RST | ACK, &[]));
    packets.extend(session(&mut Connection::new(2000), 250));
    let exchanges = Outcome::of_packets(packets).exchanges;
    assert!(exchanges[..250].iter().any(|exchange| exchange.reply.is_none()));
}

#[test]
fn requests_alone_are_yielded_unanswered() {
    let mut connection = Connection::new(1000);
    let packets = (0..5000).flat_map(|number| round(&mut connection, number).into_iter().take(1));
    let summary = Outcome::of_packets(packets.collect()).summary;
    assert_eq!((summary.exchanges, summary.unanswered), (5000, 5000));
}

#[test]
fn only_the_chosen_ports_are_followed() {
    let both = [1000, 2000].map(|port| session(&mut Connection::new(port), 1)).concat();
    let outcome = Outcome::with_options(both, |options| options.ports = vec![2000]);
    assert_eq!((outcome.exchanges.len(), outcome.skipped()), (1, vec![(Skip::OtherPort, 9)]));
}

#[test]
fn connections_above_the_limit_are_dropped_and_picked_up_again() {
    let mut connections: Vec<_> = (1000..1008).map(Connection::new).collect();
    let mut packets = Vec::new();
    for number in 0..2 {
        packets.extend(connections.iter_mut().flat_map(|connection| round(connection, number)));
    }
    let outcome = Outcome::with_options(packets, |options| options.max_connections = 4);
    assert_eq!(outcome.fetched().len(), 16 * 40);
    assert_eq!(outcome.skipped(), [(Skip::TooManyConnections, 12)]);
}

#[test]
fn ended_connections_make_room_before_open_ones() {
    let mut idle = Connection::new(999);
    let mut waiting = round(&mut idle, 0);
    let reply = waiting.split_off(1);
    let others = (1000..1100).flat_map(|port| session(&mut Connection::new(port), 1));
    let packets = waiting.into_iter().chain(others).chain(reply).collect();
    let outcome = Outcome::with_options(packets, |options| options.max_connections = 4);
    assert_eq!((outcome.fetched().len(), outcome.skipped()), (101 * 40, vec![]));
}

#[test]
fn a_connection_that_holds_too_much_is_dropped_and_picked_up_again() {
    let mut connection = Connection::new(1000);
    let large = connection.fetch(0, 0, messages(0..400));
    let packets = [large, round(&mut connection, 10)].concat();
    let outcome = Outcome::with_options(packets, |options| options.max_buffered_bytes = 30_000);
    assert_eq!(outcome.offsets(), offsets_of([10]));
    assert_eq!(outcome.summary.skipped[&Skip::TooMuchBuffered], 1);
}
