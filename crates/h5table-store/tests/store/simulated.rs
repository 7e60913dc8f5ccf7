//! A disk that records its operations, injects failures, and simulates power loss.

use std::fmt::Debug;
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::sync::{Arc, Mutex};

use h5table_store::disk::{Disk, MemoryDisk};
use h5table_store::{File, Mode, Options, Result};

/// The unit that a disk writes atomically.
const SECTOR_BYTES: usize = 512;

/// A deterministic random number generator.
#[derive(Default)]
pub struct Random(DefaultHasher);

impl Random {
    pub fn generate_below(&mut self, limit: usize) -> usize {
        self.0.write_u8(0);
        self.0.finish() as usize % limit
    }
}

#[derive(Clone)]
enum Event {
    Write(u64, Vec<u8>),
    Resize(u64),
    Sync,
}

impl Event {
    fn apply(&self, disk: &MemoryDisk) {
        match self {
            Self::Write(offset, bytes) => disk.write_at(*offset, bytes).unwrap(),
            Self::Resize(size) => disk.resize(*size).unwrap(),
            Self::Sync => {}
        }
    }

    fn split_into_sectors(&self) -> Vec<Self> {
        let Self::Write(offset, bytes) = self else { return vec![self.clone()] };
        let (first, rest) =
            bytes.split_at(bytes.len().min(SECTOR_BYTES - *offset as usize % SECTOR_BYTES));
        let starts = (offset + first.len() as u64..).step_by(SECTOR_BYTES);
        let sectors = [(*offset, first)].into_iter().chain(starts.zip(rest.chunks(SECTOR_BYTES)));
        sectors.map(|(offset, bytes)| Self::Write(offset, bytes.into())).collect()
    }
}

pub struct SimulatedDisk {
    initial: Vec<u8>,
    current: MemoryDisk,
    /// The applied events, and the number of attempts.
    log: Mutex<(Vec<Event>, usize)>,
    failing: std::ops::Range<usize>,
}

impl SimulatedDisk {
    fn new(initial: Vec<u8>, failing: std::ops::Range<usize>) -> Arc<Self> {
        Arc::new(Self { current: initial.clone().into(), initial, log: Mutex::default(), failing })
    }

    fn open(self: &Arc<Self>, mode: Mode) -> File {
        File::on_disk("simulated", self.clone(), Options { mode, ..Options::default() }).unwrap()
    }

    fn count_events(&self) -> usize {
        self.log.lock().unwrap().0.len()
    }

    fn record(&self, mut event: Event) -> Result<()> {
        let (events, attempts) = &mut *self.log.lock().unwrap();
        let fails = self.failing.contains(attempts);
        *attempts += 1;
        if let (true, Event::Write(_, bytes)) = (fails, &mut event) {
            bytes.truncate(bytes.len() / 2);
        }
        if !fails || matches!(&event, Event::Write(_, bytes) if !bytes.is_empty()) {
            event.apply(&self.current);
            events.push(event);
        }
        if fails { Err(io::Error::from(io::ErrorKind::StorageFull).into()) } else { Ok(()) }
    }

    /// The content after a crash that follows `events` events. Each unsynced sector survives with the
    /// probability `persist_probability`, and in any order unless all do.
    fn crash(&self, events: usize, persist_probability: f64, random: &mut Random) -> Vec<u8> {
        let (log, disk) = (self.log.lock().unwrap(), MemoryDisk::from(self.initial.clone()));
        let synced =
            log.0[..events].iter().rposition(|event| matches!(event, Event::Sync)).unwrap_or(0);
        let mut unsynced: Vec<_> =
            log.0[synced..events].iter().flat_map(Event::split_into_sectors).collect();
        if persist_probability < 1.0 {
            unsynced
                .retain(|_| (random.generate_below(1000) as f64) < persist_probability * 1000.0);
            unsynced.sort_by_cached_key(|_| random.generate_below(usize::MAX));
        }
        log.0[..synced].iter().chain(&unsynced).for_each(|event| event.apply(&disk));
        disk.to_vec()
    }
}

impl Disk for SimulatedDisk {
    fn size(&self) -> Result<u64> {
        self.current.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.current.read_at(offset, out)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.record(Event::Write(offset, bytes.into()))
    }

    fn resize(&self, size: u64) -> Result<()> {
        self.record(Event::Resize(size))
    }

    fn sync(&self) -> Result<()> {
        self.record(Event::Sync)
    }
}

/// A series of commits, and how to observe their states.
pub struct Workload<'a, S> {
    pub steps: usize,
    /// Makes one commit. Only after step `n - 1` is step `n` tried.
    pub step: &'a dyn Fn(&File, usize) -> Result<(), String>,
    /// Reads everything.
    pub observe: &'a dyn Fn(&File) -> S,
}

impl<S: PartialEq + Debug> Workload<'_, S> {
    /// A faultless run: its disk, the state after each number of steps, and the events up to each.
    fn run_baseline(&self) -> (Arc<SimulatedDisk>, Vec<S>, Vec<usize>) {
        let empty = SimulatedDisk::new(Vec::new(), 0..0);
        empty.open(Mode::Create);
        let disk = SimulatedDisk::new(empty.current.to_vec(), 0..0);
        let file = disk.open(Mode::Write);
        let (mut states, mut ends) = (vec![(self.observe)(&file)], vec![0]);
        for step in 0..self.steps {
            (self.step)(&file, step).unwrap();
            states.push((self.observe)(&file));
            ends.push(disk.count_events());
        }
        (disk, states, ends)
    }

    /// Checks that `file` contains all `acknowledged` steps, and at most one more. Returns their count.
    fn count_committed_steps(
        &self,
        file: &File,
        states: &[S],
        acknowledged: usize,
        context: &str,
    ) -> usize {
        let state = (self.observe)(file);
        let step_count =
            (acknowledged..=self.steps.min(acknowledged + 1)).find(|&steps| states[steps] == state);
        step_count.unwrap_or_else(|| {
            panic!(
                "{context}: {acknowledged} steps were acknowledged, but the file holds {state:?}"
            )
        })
    }

    /// Checks that the next two steps work.
    fn check_next_steps(&self, file: &File, states: &[S], committed_steps: usize, context: &str) {
        for step in (committed_steps..self.steps).take(2) {
            (self.step)(file, step)
                .unwrap_or_else(|error| panic!("{context}: step {step}: {error}"));
            assert!(
                (self.observe)(file) == states[step + 1],
                "{context}: wrong state after step {step}"
            );
        }
    }

    /// Simulates a power loss after every `stride`th event, once per `persist_probabilities`, and
    /// again during the recovery. Returns the number of crashes.
    pub fn check_power_losses(&self, stride: usize, persist_probabilities: &[f64]) -> usize {
        let ((disk, states, ends), mut random) = (self.run_baseline(), Random::default());
        let crashes = (0..=disk.count_events()).step_by(stride).flat_map(|events| {
            persist_probabilities
                .iter()
                .map(move |&persist_probability| (events, persist_probability))
        });
        let check = |(events, persist_probability): (usize, f64)| {
            let context =
                format!("crash after {events} events, persist probability {persist_probability}");
            let crashed =
                SimulatedDisk::new(disk.crash(events, persist_probability, &mut random), 0..0);
            let acknowledged = ends.partition_point(|&end| end <= events) - 1;
            let committed_steps = self.count_committed_steps(
                &crashed.open(Mode::Read),
                &states,
                acknowledged,
                &context,
            );
            assert_eq!(crashed.count_events(), 0, "{context}: a reader wrote");

            let file = crashed.open(Mode::Write);
            drop(file.write().unwrap());
            if crashed.count_events() > 0 {
                let second_crash = crashed.crash(
                    random.generate_below(crashed.count_events() + 1),
                    0.5,
                    &mut random,
                );
                assert!(
                    (self.observe)(&SimulatedDisk::new(second_crash, 0..0).open(Mode::Read))
                        == states[committed_steps],
                    "{context}, twice"
                );
            }
            self.check_next_steps(&file, &states, committed_steps, &context);
        };
        crashes.map(check).count()
    }

    /// Fails every `stride`th write, resize or sync: alone, and with all that follow it. Returns the number of runs.
    pub fn check_io_failures(&self, stride: usize) -> usize {
        let ((baseline, states, _), mut random) = (self.run_baseline(), Random::default());
        let runs = (0..baseline.count_events())
            .step_by(stride)
            .flat_map(|first| [first..first + 1, first..usize::MAX]);
        let check = |failing: std::ops::Range<usize>| {
            let (context, disk) = (
                format!("failing {failing:?}"),
                SimulatedDisk::new(baseline.initial.clone(), failing.clone()),
            );
            let file = disk.open(Mode::Write);
            let failed =
                (0..self.steps).find_map(|step| Some((step, (self.step)(&file, step).err()?)));
            let (acknowledged, error) = failed.unwrap_or((self.steps, "no storage space".into()));
            assert!(error.contains("no storage space"), "{context}: {error}");
            if failing.len() == 1 {
                assert_eq!(
                    self.count_committed_steps(&file, &states, acknowledged, &context),
                    acknowledged,
                    "{context}"
                );
                self.check_next_steps(&file, &states, acknowledged, &context);
            } else {
                let file =
                    SimulatedDisk::new(disk.crash(disk.count_events(), 0.5, &mut random), 0..0)
                        .open(Mode::Write);
                self.check_next_steps(
                    &file,
                    &states,
                    self.count_committed_steps(&file, &states, acknowledged, &context),
                    &context,
                );
            }
        };
        runs.map(check).count()
    }
}
