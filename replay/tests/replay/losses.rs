//! Kafka traffic that the capture lacks is an error.

use std::io::Cursor;
use std::time::Duration;

use kafka08_replay::{CaptureWriter, Options, Packet, Replay};

use crate::support::*;
use crate::synthetic::{ACK, Connection, Side, write_capture};

/// Three rounds, each acknowledged in a packet of its own.
fn acknowledged_rounds(connection: &mut Connection) -> Packets {
    let mut packets = Vec::new();
    for number in 0..3 {
        packets.extend(round(connection, number));
        packets.push(connection.packet(Side::Client, ACK, &[]));
    }
    packets
}

fn snapped(packets: Packets, snapshot_len: usize) -> Outcome {
    let mut writer = CaptureWriter::new(Vec::new()).unwrap();
    for whole in packets {
        let (data, original_len) = (&whole[..whole.len().min(snapshot_len)], whole.len() as u32);
        writer.write(&Packet { time: Duration::ZERO, link_type: 101, data, original_len }).unwrap();
    }
    Outcome::of_bytes(writer.finish().unwrap())
}

#[test]
fn any_dropped_packet_that_costs_a_record_is_an_error() {
    for (rounds, has_handshake) in [(1, true), (3, true), (3, false)] {
        let mut connection = Connection::new(1000);
        let mut whole = connection.open();
        whole.retain(|_| has_handshake);
        let first = whole.len().max(1);
        whole.extend(acknowledged_rounds(&mut connection).into_iter().take(rounds * 6));
        for lost in first..whole.len() {
            let mut packets = whole.clone();
            let has_data = packets.remove(lost).len() > 40;
            let outcome = Outcome::of_packets(packets);
            let case = format!("{rounds} rounds, handshake: {has_handshake}, packet {lost}");
            assert_eq!(outcome.offsets().len() < rounds * 40, has_data, "{case}");
            assert_eq!(outcome.errors.len(), usize::from(has_data), "{case}");
        }
    }
}

#[test]
fn a_dropped_packet_without_data_is_no_error() {
    let mut connection = Connection::new(1000);
    let mut whole = session(&mut connection, 2);
    whole.push(connection.packet(Side::Client, ACK, &[]));
    for lost in (0..whole.len()).filter(|lost| whole[*lost].len() == 40) {
        let mut packets = whole.clone();
        packets.remove(lost);
        let outcome = Outcome::of_packets(packets);
        assert_eq!((outcome.offsets().len(), outcome.errors.len()), (80, 0), "packet {lost}");
    }
}

#[test]
fn a_capture_that_starts_or_ends_at_any_packet_is_no_error() {
    let mut connection = Connection::new(1000);
    let whole = [connection.open(), acknowledged_rounds(&mut connection), connection.close()];
    let whole = whole.concat();
    for start in 0..whole.len() {
        for end in start..=whole.len() {
            let errors = Outcome::of_packets(whole[start..end].to_vec()).errors;
            assert!(errors.is_empty(), "{start}..{end}: {errors:?}");
        }
    }
}

#[test]
fn every_short_snapshot_length_is_an_error() {
    for len in [10, 30, 40, 44, 60, 96, 200, 1400] {
        let outcome = snapped(session(&mut Connection::new(1000), 3), len);
        assert!(outcome.only_error().contains("snapshot length"), "{len}");
    }
}

#[test]
fn a_loss_in_another_protocol_is_no_error() {
    let mut other = Connection::new(2000);
    other.segment_bytes = 3000;
    let mut noise = [other.open(), other.send(Side::Broker, &[b'x'; 9000])].concat();
    noise.remove(3);
    let outcome = snapped([noise, session(&mut Connection::new(1000), 1)].concat(), 1500);
    assert_eq!((outcome.offsets().len(), outcome.errors.len()), (40, 0));
}

#[test]
fn a_capture_of_fetches_without_their_replies_is_an_error() {
    let mut packets = session(&mut Connection::new(1000), 3);
    packets.retain(|packet| packet[15] == 1);
    assert!(Outcome::of_packets(packets).only_error().contains("both directions"));
}

#[test]
fn a_missing_file_of_a_rotated_capture_is_an_error() {
    for missing_bytes in [5000, 1 << 30] {
        let mut connection = Connection::new(1000);
        let early = [connection.open(), round(&mut connection, 0)].concat();
        connection.next[1] += missing_bytes;
        let late = round(&mut connection, 2);
        let [early, late] = [early, late].map(|part| Cursor::new(write_capture(Vec::new(), part)));
        let replay = Replay::new(Options::default()).reader("0", early).reader("2", late);
        assert!(!Outcome::of(replay).errors.is_empty(), "{missing_bytes}");
    }
}

#[test]
fn a_limit_is_an_error_only_if_it_costs_a_frame() {
    let mut connections: Vec<_> = (1000..1008).map(Connection::new).collect();
    let rounds = Vec::from_iter(connections.iter_mut().map(|connection| round(connection, 0)));
    let errors = |packets| Outcome::with_options(packets, |it| it.max_connections = 4).errors;
    assert!(errors(rounds.concat()).is_empty());
    let interleaved = (0..5).flat_map(|at| rounds.iter().map(move |round| round[at].clone()));
    assert!(errors(interleaved.collect())[0].to_string().contains("max_connections"));

    let large = Connection::new(1000).fetch(0, 0, messages(0..400));
    let outcome = Outcome::with_options(large, |options| options.max_buffered_bytes = 30_000);
    assert!(outcome.only_error().contains("max_buffered_bytes"));
}
