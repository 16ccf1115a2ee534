//! Counting events. Each thread counts the batches that it is given, and the counts are merged at the end.

use systoll_formats::audit_log::{Batch, Event, Position};
use systoll_rules::describe;
use systoll_rules::explain::{EventType, Recent, Recorded, kind_of};
use systoll_rules::rule::Attr;
use systoll_stats::Top;
use systoll_text::abridged;

use crate::filters::KINDS;
use crate::judge::{Judge, Judged};
use crate::noise::Noise;
use crate::result::{Fate, Mismatch, Volume};
use crate::ruling::{Cause, Replayed};
use crate::sets::Sets;
use crate::texts::{SEPARATOR, bounded, call_text, path_of};
use crate::timeline::Interval;

/// Of the lines that are named for one unsettled row.
const MOST_LINES: usize = 8;

/// What all threads count, and by what.
pub struct Job<'a> {
    pub sets: Sets<'a>,
    pub interval: Interval,
    pub suggests: bool,
    /// Whether nobody has said that the own set is the log's, so that it cannot excuse a loss.
    pub is_own_assumed: bool,
}

/// The first event of a row.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sample {
    pub position: Position,
    pub stamp: Box<str>,
    pub event: Box<str>,
}

/// The entries of an unsettled row: the first few, and how many there are.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Suspects {
    pub first: [u32; MOST_LINES],
    pub count: usize,
    pub may_need_no_rule: bool,
}

/// The records of one type.
#[derive(Clone, Copy, Default)]
pub struct TypeCount {
    pub volume: Volume,
    pub records: u64,
    /// The number of the last event that had one.
    last: u64,
}

/// The figures of a replay, by [`Fate`].
#[derive(Default)]
pub struct ReplayCounts {
    pub events: [u64; 4],
    pub losing: [u64; 4],
    pub unjudged: u64,
    pub lost_bytes: u64,
    /// With the entry that logged them, and by key and program.
    pub rows: Top<(Replayed, Option<u32>), Sample>,
}

/// All that has been counted. In a text, nothing stands for no value.
#[derive(Default)]
pub struct Counts {
    pub(crate) total: Volume,
    pub(crate) records: u64,
    pub(crate) left_out: u64,
    pub(crate) of_other_machines: u64,
    pub(crate) by_entry: Vec<Volume>,
    /// By entry, whether it may have logged an unsettled event.
    pub(crate) is_suspect: Vec<bool>,
    pub(crate) needing_no_rule: Volume,
    pub(crate) unsettled: (Volume, Top<Suspects, Sample>),
    /// By key and program.
    pub(crate) unexplained: (Volume, Top<(Mismatch, Option<u32>), Sample>),
    pub(crate) by_key: Top<()>,
    pub(crate) by_program: Top<()>,
    pub(crate) by_login: Top<Option<u32>>,
    pub(crate) by_call: Top<EventType>,
    pub(crate) by_path: Top<()>,
    pub(crate) by_node: Top<()>,
    pub(crate) by_kind: Vec<TypeCount>,
    /// Records of the types that have no number here.
    pub(crate) by_other_kind: Top<()>,
    pub(crate) replay: ReplayCounts,
    pub(crate) noise: Noise,
}

impl Counts {
    pub fn merge(mut self, other: Counts) -> Counts {
        self.total += other.total;
        self.records += other.records;
        self.left_out += other.left_out;
        self.of_other_machines += other.of_other_machines;
        self.by_entry.iter_mut().zip(other.by_entry).for_each(|(own, more)| *own += more);
        self.is_suspect.iter_mut().zip(other.is_suspect).for_each(|(own, also)| *own |= also);
        self.needing_no_rule += other.needing_no_rule;
        self.unsettled.0 += other.unsettled.0;
        self.unsettled.1.merge(other.unsettled.1);
        self.unexplained.0 += other.unexplained.0;
        self.unexplained.1.merge(other.unexplained.1);
        self.by_key.merge(other.by_key);
        self.by_program.merge(other.by_program);
        self.by_login.merge(other.by_login);
        self.by_call.merge(other.by_call);
        self.by_path.merge(other.by_path);
        self.by_node.merge(other.by_node);
        for (own, more) in self.by_kind.iter_mut().zip(other.by_kind) {
            own.volume += more.volume;
            own.records += more.records;
        }
        self.by_other_kind.merge(other.by_other_kind);
        for fate in 0..Fate::ALL.len() {
            self.replay.events[fate] += other.replay.events[fate];
            self.replay.losing[fate] += other.replay.losing[fate];
        }
        self.replay.unjudged += other.replay.unjudged;
        self.replay.lost_bytes += other.replay.lost_bytes;
        self.replay.rows.merge(other.replay.rows);
        self.noise.merge(other.noise);
        self
    }
}

/// One thread's counter.
pub struct Counter<'a> {
    job: &'a Job<'a>,
    judge: Judge<'a>,
    joined: String,
    pub counts: Counts,
}

fn sample(event: Event<'_>, recorded: Option<&Recorded<'_>>) -> Sample {
    let told = |recorded: &Recorded<'_>| {
        let mut text = call_text(recorded.event_type);
        text.extend(path_of(recorded).map(|path| format!(" on {}", abridged(path, 100))));
        text.extend(recorded.exe.as_ref().map(|exe| format!(" by {}", abridged(exe, 100))));
        let shown = [Attr::Auid, Attr::Exit].into_iter().filter_map(|attr| Some((attr, recorded.numbers.get(attr)?)));
        text.extend(shown.map(|(attr, value)| format!(", {attr}={}", describe::value(attr, value))));
        text
    };
    let kinds = || {
        format!(
            "records of type {}",
            Vec::from_iter(event.records().take(4).map(|it| abridged(it.kind, 30))).join(", ")
        )
    };
    Sample {
        position: event.position(),
        stamp: abridged(event.stamp(), 60).into(),
        event: recorded.map_or_else(kinds, told).into(),
    }
}

impl<'a> Counter<'a> {
    pub fn new(job: &'a Job<'a>) -> Counter<'a> {
        let entries = job.sets.own.as_ref().map_or(0, |own| own.set.entries.len());
        let (by_entry, is_suspect) = (vec![Volume::default(); entries], vec![false; entries]);
        let counts = Counts { by_entry, is_suspect, by_kind: vec![TypeCount::default(); KINDS], ..Counts::default() };
        Counter { job, judge: Judge::new(&job.sets), joined: String::new(), counts }
    }

    pub fn count(&mut self, batch: &Batch) {
        self.judge.locator.start_batch();
        let mut recent = Recent::default();
        for event in batch.events() {
            if self.job.interval.holds(event) {
                self.count_event(event, &mut recent)
            } else {
                self.counts.left_out += 1
            }
        }
    }

    fn count_event<'b>(&mut self, event: Event<'b>, recent: &mut Recent<'b>) {
        let (sets, bytes) = (&self.job.sets, self.count_records(event));
        let (counts, read) = (&mut self.counts, Recorded::read_after(recent, event, sets.target));
        let recorded = read.as_ref().ok();
        let key = bounded(recorded.and_then(|recorded| recorded.key.as_ref()?.as_deref()).unwrap_or_default());
        let program = bounded(recorded.and_then(|recorded| recorded.exe.as_deref()).unwrap_or_default());
        counts.by_key.add((), key, bytes);
        counts.by_program.add((), program, bytes);
        counts.by_login.add(recorded.and_then(|recorded| recorded.numbers.get(Attr::Auid)), "", bytes);
        if !event.node().is_empty() {
            counts.by_node.add((), bounded(event.node()), bytes);
        }
        if let Some(recorded) = recorded.filter(|recorded| !matches!(recorded.event_type, EventType::Record(_))) {
            counts.by_call.add(recorded.event_type, "", bytes);
            path_of(recorded).into_iter().for_each(|path| counts.by_path.add((), path, bytes));
        }
        if sets.own.is_none() && sets.other.is_none() {
            return;
        }

        let abi = match recorded.map(|recorded| recorded.event_type) {
            Some(EventType::Call(abi, _)) => Some(abi.audit_arch()),
            Some(_) => None,
            None => event.records().find_map(|record| record.fields().number("arch", 16)),
        };
        let is_foreign = abi.is_some_and(|arch| sets.target.machine.abis().iter().all(|own| own.audit_arch() != arch));
        counts.of_other_machines += u64::from(is_foreign);
        let judged = match recorded.filter(|_| !is_foreign) {
            Some(recorded) => self.judge.judge(event, recorded, self.job.suggests),
            None => Judged::unread(),
        };
        let (cause, example) = (&judged.ruling.cause, || sample(event, recorded));
        self.joined.clear();
        if sets.other.is_some() || matches!(cause, Cause::Mismatch(..)) {
            self.joined.extend([key, SEPARATOR, program]);
        }
        if sets.own.is_some() {
            counts.count_cause(cause, &self.joined, bytes, example);
        }
        if sets.other.is_some() {
            let (replay, entry) =
                (&mut counts.replay, if let Cause::Rule(entry) = cause { Some(*entry) } else { None });
            replay.events[judged.replayed.fate as usize] += 1;
            replay.losing[judged.replayed.fate as usize] += u64::from(judged.replayed.loses);
            replay.unjudged += u64::from(judged.replayed == Replayed::UNJUDGED);
            replay.lost_bytes += judged.lost_bytes;
            replay.rows.add_with((judged.replayed, entry), &self.joined, bytes, example);
        }
        if let Some(recorded) = recorded.filter(|_| self.job.suggests && !is_foreign) {
            counts.noise.add(event, recorded, &self.judge.locator.places, cause, sets);
        }
    }

    /// It returns their bytes.
    fn count_records(&mut self, event: Event<'_>) -> u64 {
        let (before, counts) = (self.counts.total.bytes, &mut self.counts);
        counts.total.events += 1;
        for record in event.records() {
            let bytes = record.bytes as u64;
            counts.total.bytes += bytes;
            counts.records += 1;
            let Some(own) = kind_of(record).and_then(|kind| counts.by_kind.get_mut(kind as usize)) else {
                counts.by_other_kind.add((), bounded(record.kind), bytes);
                continue;
            };
            own.volume += Volume { events: u64::from(own.last != counts.total.events), bytes };
            (own.records, own.last) = (own.records + 1, counts.total.events);
        }
        counts.total.bytes - before
    }
}

impl Counts {
    fn count_cause(&mut self, cause: &Cause, key_and_program: &str, bytes: u64, example: impl FnOnce() -> Sample) {
        let volume = Volume { events: 1, bytes };
        match cause {
            Cause::Rule(entry) => self.by_entry[*entry as usize] += volume,
            Cause::NoRule => self.needing_no_rule += volume,
            Cause::OneOf(entries) => {
                let mut suspects = Suspects { may_need_no_rule: entries.contains(&None), ..Suspects::default() };
                for entry in entries.iter().flatten() {
                    self.is_suspect[*entry as usize] = true;
                    suspects.first.get_mut(suspects.count).into_iter().for_each(|slot| *slot = *entry);
                    suspects.count += 1;
                }
                self.unsettled.0 += volume;
                self.unsettled.1.add_with(suspects, "", bytes, example);
            }
            Cause::Mismatch(mismatch, entry) => {
                self.unexplained.0 += volume;
                self.unexplained.1.add_with((*mismatch, *entry), key_and_program, bytes, example);
            }
        }
    }
}
