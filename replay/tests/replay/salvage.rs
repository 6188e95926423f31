//! Damaged segments, and the folders that brokers leave.

use std::convert::Infallible;
use std::fs;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use kafka08_protocol::{Codec, Message, MessageSet, MessageSetBuilder, RecordBatchBuilder};
use kafka08_replay::{Damage, Salvage, Salvaged};

use crate::support::{expected, fixture, messages};

/// The size of each entry of [`messages`].
const ENTRY: usize = 126;

#[derive(Debug, Default)]
struct Found {
    records: Vec<(String, i64, Option<Vec<u8>>)>,
    losses: Vec<Damage>,
    others: Vec<String>,
}

impl Found {
    fn in_bytes(input: impl Read) -> Self {
        let mut found = Self::default();
        let Ok(()) = Salvage::default().read_from("0.log", ("t", 0), input, |it| found.add(it));
        found
    }

    fn at(path: impl AsRef<Path>) -> Self {
        let mut found = Self::default();
        let Ok(_) = Salvage::default().read(path, |it| found.add(it));
        found
    }

    fn add(&mut self, finding: Salvaged<'_>) -> Result<(), Infallible> {
        let name = |path: &Path| path.file_name().unwrap().display().to_string();
        match finding {
            Salvaged::Records { topic, partition, messages } => self.records.extend(
                messages
                    .iter()
                    .map(|it| (format!("{topic}/{partition}"), it.offset, it.value.map(Vec::from))),
            ),
            Salvaged::Lost(loss) => self.losses.push(loss),
            Salvaged::Failed(error) => self.others.push(error.to_string()),
            Salvaged::Cut { bytes, .. } => self.others.push(format!("cut {bytes}")),
            Salvaged::Preallocated { bytes, .. } => self.others.push(format!("zeros {bytes}")),
            Salvaged::LeftOut { path, .. } => self.others.push(format!("left {}", name(path))),
            Salvaged::Unknown { path } => self.others.push(format!("unknown {}", name(path))),
            other => panic!("{other:?}"),
        }
        Ok(())
    }

    fn offsets(&self) -> Vec<i64> {
        self.records.iter().map(|record| record.1).collect()
    }

    /// -1 stands for an end that is not known.
    fn lost(&self) -> Vec<(i64, i64)> {
        let ends = |it: &Damage| (it.first_offset.unwrap_or(-1), it.end_offset.unwrap_or(-1));
        self.losses.iter().map(ends).collect()
    }
}

fn plain(offsets: Range<i64>) -> Vec<u8> {
    messages(offsets).as_bytes().to_vec()
}

fn entry(offset: i64, value: &[u8]) -> Vec<u8> {
    let mut builder = MessageSetBuilder::new();
    builder.push(offset, None, Some(value)).unwrap();
    builder.finish(Codec::None).unwrap().as_bytes().to_vec()
}

/// Names and contents.
type Files<'a> = &'a [(&'a str, &'a [u8])];

fn write(folder: &Path, files: Files<'_>) {
    for (name, bytes) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn four_zeroed_kibibytes_cost_only_the_entries_that_they_touch() {
    let mut bytes = plain(0..20_000);
    bytes[1 << 20..][..4096].fill(0);
    let found = Found::in_bytes(&bytes[..]);
    assert!(found.offsets().into_iter().eq((0..8322).chain(8355..20_000)));
    let message = "t/0: lost offsets 8322 to 8354 in bytes 1048572 to 1052729 of 0.log: ";
    let [loss] = &found.losses[..] else { panic!("{:?}", found.losses) };
    assert!(loss.to_string().starts_with(message), "{loss}");
}

#[test]
fn whatever_is_overwritten_in_a_real_segment_each_record_is_right_or_named_as_lost() {
    let mut random = fastrand::Rng::with_seed(6);
    for codec in ["none", "gzip", "snappy", "lz4"] {
        let whole = fs::read(fixture(&format!("segments/{codec}-0.log"))).unwrap();
        let mut truth = expected(codec);
        truth.retain(|record| record.partition == 0);
        let (set, mut entries, mut first) = (MessageSet::from(whole.clone()), Vec::new(), (0, 0));
        for entry in set.entries() {
            let end = (first.0 + entry.bytes.len(), entry.offset + 1);
            entries.push((first.0..end.0, first.1..end.1));
            first = end;
        }
        for round in 0..150 {
            // Most rounds end in a header, since no CRC covers its offset and size. The last entry
            // is spared: with nothing after it, a damaged offset looks like compaction.
            let (target, _) = &entries[random.usize(..entries.len() - 1)];
            let end = target.start + 1 + random.usize(..[14, 14, target.len()][round % 3]);
            let mut bytes = whole.clone();
            let damaged = &mut bytes[end.saturating_sub(random.usize(1..600))..end];
            if round % 2 == 0 {
                damaged.fill(0)
            } else {
                random.fill(damaged)
            }

            let (found, case) = (Found::in_bytes(&bytes[..]), format!("{codec}, round {round}"));
            for (_, offset, value) in &found.records {
                assert!(truth[*offset as usize].value == *value, "{case}: {offset}");
            }
            for (place, offsets) in &entries {
                for offset in offsets.clone() {
                    let is_read = found.offsets().contains(&offset);
                    let is_lost = found.lost().iter().any(|it| (it.0..it.1).contains(&offset));
                    assert!(is_read != is_lost, "{case}: {offset} {:?}", found.losses);
                    assert!(is_read || bytes[place.clone()] != whole[place.clone()], "{case}");
                }
            }
        }
    }
}

#[test]
fn any_flipped_bit_of_a_header_costs_that_entry_alone() {
    for (index, bit) in [1, 4].into_iter().flat_map(|at| (0..26 * 8).map(move |bit| (at, bit))) {
        let mut bytes = plain(300..308);
        bytes[index * ENTRY + bit / 8] ^= 1 << (bit % 8);
        let (found, offset) = (Found::in_bytes(&bytes[..]), 300 + index as i64);
        assert_eq!(found.lost(), [(offset, offset + 1)], "bit {bit}");
        assert_eq!(found.records.len(), 7);
    }
}

#[test]
fn an_offset_that_is_partly_zeroed_is_not_believed() {
    let mut bytes = plain(0..300);
    bytes[ENTRY..260 * ENTRY + 7].fill(0);
    assert_eq!(Found::in_bytes(&bytes[..]).lost(), [(1, 261)]);
}

#[test]
fn entries_inside_a_value_or_from_another_file_are_not_taken_for_records() {
    for inner in [plain(900..905), plain(2..7)] {
        let whole = [plain(10..12), entry(12, &inner), plain(13..15)].concat();
        for damaged in [2 * ENTRY + 11, 2 * ENTRY + 13] {
            let mut bytes = whole.clone();
            bytes[damaged] ^= 1;
            let found = Found::in_bytes(&bytes[..]);
            assert_eq!((found.offsets(), found.lost()), (vec![10, 11, 13, 14], vec![(12, 13)]));
        }
        let cut = Found::in_bytes(&whole[..5 * ENTRY]);
        assert_eq!((cut.offsets(), cut.others), (vec![10, 11], vec!["cut 378".to_owned()]));

        let mut bytes = plain(10..30);
        bytes[300..][..500].copy_from_slice(&inner[50..550]);
        assert_eq!(Found::in_bytes(&bytes[..]).lost(), [(12, 17)]);
    }
}

/// Hashing each candidate by itself would take 30,000 times 8 MiB.
#[test]
fn a_search_through_overlapping_long_candidates_takes_linear_time() {
    let long = entry(2, &vec![7; 8 << 20]);
    let bytes = [plain(0..1), vec![0xff], long[..26].repeat(30_000), long].concat();
    let found = Found::in_bytes(&bytes[..]);
    assert_eq!((found.offsets(), found.lost()), (vec![0, 2], vec![(1, 2)]));
}

#[test]
fn a_cut_or_zeros_at_the_end_are_no_loss_but_zeros_inside_the_last_entry_are() {
    let whole = plain(0..3);
    for cut in 0..=whole.len() {
        let found = Found::in_bytes(&whole[..cut]);
        let notice = Vec::from_iter((cut % ENTRY > 0).then(|| format!("cut {}", cut % ENTRY)));
        assert_eq!(
            (found.records.len(), found.lost(), found.others),
            (cut / ENTRY, vec![], notice)
        );
    }
    let mut bytes = [whole, vec![0; 1 << 20]].concat();
    let found = Found::in_bytes(&bytes[..]);
    assert_eq!((found.lost(), found.others), (vec![], vec!["zeros 1048576".to_owned()]));
    bytes[2 * ENTRY + 20..].fill(0);
    assert_eq!(Found::in_bytes(&bytes[..]).lost(), [(2, -1)]);
}

#[test]
fn a_read_error_loses_only_what_comes_after_it() {
    struct BadSector;
    impl Read for BadSector {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("bad sector"))
        }
    }
    let found = Found::in_bytes(plain(0..3)[..300].chain(BadSector));
    assert_eq!((found.offsets(), found.lost()), (vec![0, 1], vec![(2, -1)]));
    assert_eq!(found.others, ["cannot read 0.log: bad sector"]);
}

#[test]
fn a_log_folder_is_read_as_a_starting_broker_would_load_it() {
    let folder = tempfile::tempdir().unwrap();
    let compacted = [plain(11..12), plain(14..15)].concat();
    write(
        folder.path(),
        &[
            (".lock", b""),
            (".kafka_cleanshutdown", b""),
            ("meta.properties", b"broker.id=0"),
            ("replication-offset-checkpoint.tmp", b"0"),
            ("lost+found/#12", b""),
            ("notes.txt", b""),
            ("__consumer_offsets-0/0.log", &plain(0..1)),
            ("a.b-1.0123456789abcdef0123456789abcdef-delete/0.log", &plain(0..1)),
            ("a.b-10/0.log", &plain(0..1)),
            ("a.b-2/0.log.deleted", &plain(0..8)),
            ("a.b-2/0.index", b""),
            ("a.b-2/8.log", &plain(8..10)),
            ("a.b-2/8.log.cleaned", &plain(9..10)),
            ("a.b-2/8.index.cleaned", b""),
            ("a.b-2/10.log", &plain(10..13)),
            ("a.b-2/10.log.swap", &compacted),
            ("a.b-2/13.log", &plain(13..16)),
            ("a.b-2/16.log", &plain(16..17)),
            ("a.b-2/16.timeindex", &[1; 12]),
            ("a.b-2/leader-epoch-checkpoint", b"0"),
        ],
    );
    let found = Found::at(folder.path());
    assert_eq!((found.offsets(), found.lost()), (vec![8, 9, 11, 14, 16, 0], vec![]));
    assert_eq!((&*found.records[0].0, &*found.records[5].0), ("a.b/2", "a.b/10"));
    let deleted = "a.b-1.0123456789abcdef0123456789abcdef-delete";
    let left =
        ["__consumer_offsets-0", deleted, "0.log.deleted", "10.log", "8.log.cleaned", "13.log"];
    assert_eq!(found.others[0], "unknown notes.txt");
    assert_eq!(found.others[1..], left.map(|name| format!("left {name}")));

    assert_eq!(Found::at(folder.path().join(deleted)).records[0].0, "a.b/1");
    assert_eq!(Found::at(folder.path().join("a.b-2/0.log.deleted")).records.len(), 8);
    assert!(Found::at(folder.path().join("lost+found")).others[1].contains("holds no segment"));
    fs::rename(folder.path().join("a.b-10"), folder.path().join("copy")).unwrap();
    assert!(Found::at(folder.path().join("copy")).others[0].contains("TOPIC-PARTITION"));
}

#[test]
fn records_that_are_missing_between_or_after_segments_are_lost_unless_compaction_took_them() {
    let zeroed = [plain(0..3), vec![0; 2 * ENTRY]].concat();
    let sparse = [plain(5..6), plain(7..9)].concat();
    let (end, cleaner) = ("recovery-point-offset-checkpoint", "cleaner-offset-checkpoint");
    let mut flipped = plain(0..5);
    flipped[4 * ENTRY + 6] = 1;
    let cases: [(Files<'_>, &[_]); 12] = [
        (&[], &[]),
        (&[("t-0/0.log", &zeroed)], &[(3, 5)]),
        (&[("t-0/0.log", &flipped)], &[(4, 5)]),
        (&[("t-0/0.log", &plain(0..5)[..400])], &[(3, 5)]),
        (&[("t-0/0.log", b"")], &[(0, 5)]),
        (&[("t-0/0.log", &plain(0..3))], &[(3, 5)]),
        (&[("t-0/0.log", &plain(0..3)), (cleaner, b"0\n1\nt 0 5\n")], &[]),
        (&[("t-0/0.log", &plain(0..3)), ("t-0/5.log", &sparse)], &[]),
        (&[("t-0/9.index", b"")], &[(9, -1)]),
        (&[(end, b"0\r\n2\r\nt 0 12\r\nt 1 0\r\n")], &[(9, 12)]),
        (&[(end, b"0\n1\nt 0 9\n"), ("t-0/9.log", &[0; 99])], &[]),
        (&[(end, b"0\n1\nt 0 10\n"), ("t-0/9.log", &[0; 99])], &[(9, -1)]),
    ];
    for (number, (changes, lost)) in cases.into_iter().enumerate() {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), &[("t-0/0.log", &plain(0..5)), ("t-0/5.log", &plain(5..9))]);
        write(folder.path(), changes);
        for path in [folder.path(), &folder.path().join("t-0")] {
            assert_eq!(Found::at(path).lost(), lost, "case {number}");
        }
    }
}

#[test]
fn a_partition_that_a_checkpoint_lists_is_lost_if_its_folder_is_gone() {
    let folder = tempfile::tempdir().unwrap();
    let checkpoint = b"0\n3\nt 0 2\nt 1 7\n__consumer_offsets 0 3\n";
    write(
        folder.path(),
        &[("t-0/0.log", &plain(0..2)), ("replication-offset-checkpoint", checkpoint)],
    );
    let [loss] = &Found::at(folder.path()).losses[..] else { panic!() };
    assert!(loss.to_string().starts_with("t/1: lost any offsets below 7 at "), "{loss}");
    assert_eq!(Found::at(folder.path().join("t-0")).lost(), []);
}

#[test]
fn every_byte_of_any_jumble_is_read_or_reported_once_and_offsets_rise() {
    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..3000 {
        let (mut bytes, mut offset) = (Vec::new(), 0);
        for _ in 0..random.usize(..12) {
            offset = [offset + 1, offset + 1, random.i64(-1..20), i64::MAX - 20][random.usize(..4)];
            let mut builder = MessageSetBuilder::new();
            let inner = &bytes[random.usize(..=bytes.len())..];
            builder.push(offset, None, Some(&inner[..inner.len().min(99)])).unwrap();
            let codec = [Codec::None, Codec::None, Codec::Snappy][random.usize(..3)];
            bytes.extend(builder.finish(codec).unwrap().as_bytes());
            let at = bytes.len() - random.usize(1..=bytes.len().min(60));
            match random.u8(..10) {
                0 => bytes.truncate(at),
                1 => bytes[at] = random.u8(..),
                2 => bytes.extend(vec![0; random.usize(..60)]),
                _ => {}
            }
        }
        let (mut position, mut next) = (0, 0);
        let Ok(()) = Salvage::default().read_from("input", ("t", 0), &bytes[..], |finding| {
            position += match finding {
                Salvaged::Records { messages, .. } => {
                    assert!(bytes[position as usize..].starts_with(messages.packed().as_bytes()));
                    for message in messages {
                        assert!(message.offset >= next, "round {round}");
                        next = message.offset + 1;
                    }
                    messages.packed().len() as u64
                }
                Salvaged::Lost(loss) => {
                    assert_eq!(loss.bytes.start, position, "round {round}: {loss}");
                    loss.bytes.end - position
                }
                Salvaged::Cut { bytes, .. } | Salvaged::Preallocated { bytes, .. } => bytes,
                other => panic!("{other:?}"),
            };
            Ok::<_, Infallible>(())
        });
        assert_eq!(position, bytes.len() as u64, "round {round}");
    }
}

#[test]
fn a_flipped_bit_in_a_record_batch_costs_only_that_batch_and_is_reported() {
    let batch = |first: i64| {
        let mut batch = RecordBatchBuilder::new();
        (first..first + 3)
            .for_each(|at| batch.push_stored(&Message::new(at, None, Some(b"v"))).unwrap());
        batch.finish(Codec::None, None).unwrap().as_bytes().clone()
    };
    let (log, len) = ([0, 3, 6, 9].map(batch).concat(), batch(0).len());
    assert_eq!(Found::in_bytes(&log[..]).offsets(), Vec::from_iter(0..12));
    // No CRC covers a batch's leader epoch, which is not read, or the offset of the last batch.
    let places =
        (len..2 * len).chain(3 * len + 8..4 * len).filter(|at| !(12..16).contains(&(at % len)));
    for (at, bit) in places.flat_map(|at| (0..8).map(move |bit| (at, bit))) {
        let mut damaged = log.clone();
        damaged[at] ^= 1 << bit;
        let (found, lost) = (Found::in_bytes(&damaged[..]), (at / len) as i64);
        assert_eq!(
            found.offsets(),
            Vec::from_iter((0..12).filter(|it| it / 3 != lost)),
            "{at} {bit}"
        );
        assert_eq!(found.losses.len(), 1, "{at} {bit}: {found:?}");
    }
    let cut = Found::in_bytes(&log[..log.len() - 1]);
    assert_eq!((cut.offsets().len(), cut.others), (9, vec![format!("cut {}", len - 1)]));
}
