//! Runs steps on a log, and knows which records it may and must hold afterwards.

use kafka08_wal::{Log, Position, Result, SimulatedDisk};

use crate::{Record, all, open, segments};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Append(usize),
    Sync,
    Roll(usize),
    /// Releases all but this many records, as far as segments allow.
    Keep(usize),
    Close,
    /// Drops the log without closing it.
    Abandon,
}

#[derive(Clone, Default)]
pub(crate) struct Model {
    /// Every record written and not known to be lost, released ones too.
    records: Vec<Record>,
    /// The indexes of the records that open a segment.
    rolls: Vec<usize>,
    /// This many records must be gone, and this many may be.
    released: usize,
    releasable: usize,
    /// This many were promised to survive.
    durable: usize,
    /// Records whose call failed, each with whether it was a roll. One of them may be found last.
    doubtful: Vec<(Vec<u8>, bool)>,
    serial: u32,
}

impl Model {
    /// Carries on after errors, as a careless caller would. Returns how many there were.
    pub(crate) fn run(&mut self, disk: &SimulatedDisk, steps: &[Step]) -> usize {
        let mut log = None;
        steps.iter().filter(|&&step| self.step(disk, &mut log, step).is_err()).count()
    }

    /// Opens the log on a disk with no faults planned, and checks every promise.
    pub(crate) fn verify(&mut self, disk: &SimulatedDisk) {
        let (log, recovery) = open(disk).unwrap();
        let found = all(&log);
        assert_eq!(recovery.records, found.len() as u64);
        for (position, bytes) in &found {
            assert_eq!(&log.reader().read(*position).unwrap(), bytes);
        }
        let on_disk: usize = segments(disk).iter().map(|(_, bytes)| bytes.len()).sum();
        assert_eq!(log.size(), on_disk as u64);
        self.accept(&found);
    }

    fn step(&mut self, disk: &SimulatedDisk, slot: &mut Option<Log>, step: Step) -> Result<()> {
        let log = match slot {
            Some(log) => log,
            None => {
                let (log, _) = open(disk)?;
                self.accept(&log.records().collect::<Result<Vec<_>>>()?);
                slot.insert(log)
            }
        };
        match step {
            Step::Append(size) => {
                let bytes = self.attempt(size, false);
                let (head, tail) = bytes.split_at(size / 3);
                self.confirm(log.append(&[head, &[], tail])?, bytes);
                return Ok(());
            }
            Step::Sync => log.sync()?,
            Step::Roll(size) => {
                let bytes = self.attempt(size, true);
                self.confirm(log.roll(&bytes)?, bytes);
                self.rolls.push(self.records.len() - 1);
            }
            Step::Keep(count) => {
                let index = self.records.len().saturating_sub(count);
                let Some(&(position, _)) = self.records.get(index) else { return Ok(()) };
                let first = self.rolls.iter().copied().rfind(|&roll| roll <= index).unwrap_or(0);
                self.releasable = self.releasable.max(first);
                log.release_before(position)?;
                if first <= self.released {
                    return Ok(());
                }
                self.released = first;
            }
            Step::Close => slot.take().unwrap().close()?,
            Step::Abandon => {
                *slot = None;
                return Ok(());
            }
        }
        self.durable = self.records.len();
        Ok(())
    }

    fn attempt(&mut self, size: usize, is_roll: bool) -> Vec<u8> {
        self.serial += 1;
        let bytes: Vec<u8> = self.serial.to_le_bytes().into_iter().cycle().take(size).collect();
        self.doubtful.push((bytes.clone(), is_roll));
        bytes
    }

    fn confirm(&mut self, position: Position, bytes: Vec<u8>) {
        assert!(self.records.last().is_none_or(|(last, _)| *last < position));
        self.records.push((position, bytes));
        self.doubtful.clear();
    }

    /// What a freshly opened log holds must be one unbroken run of what was written.
    fn accept(&mut self, found: &[Record]) {
        if let Some((position, bytes)) = found.last()
            && self.records.last().is_none_or(|(last, _)| last < position)
        {
            let attempt = self.doubtful.iter().find(|(doubtful, _)| doubtful == bytes);
            if attempt.expect("a record from nowhere").1 {
                self.rolls.push(self.records.len());
            }
            self.records.push((*position, bytes.clone()));
        }
        let start = found.first().map_or(0, |first| {
            self.records.iter().position(|record| record == first).expect("an unknown record")
        });
        let end = start + found.len();
        assert!((self.released..=self.releasable).contains(&start), "starts at record {start}");
        assert!(start == 0 || self.rolls.contains(&start), "starts within a segment");
        assert!(end >= self.durable, "{} records were synced, but {end} remain", self.durable);
        assert_eq!(found, &self.records[start..end]);

        self.records.truncate(end);
        self.doubtful.clear();
        (self.released, self.releasable, self.durable) = (start, start, end);
    }
}
