//! A log's volume over time, in bounded memory and whatever the order of its events.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use systoll_formats::audit_log::{Batch, Event};

use crate::result::{Burst, Period, Serials, Step, Volume};
use crate::serials::Numbering;

const DAY: i64 = 86_400;
/// Each divides the next.
const STEPS: [i64; 10] = [1, 5, 15, 60, 300, 900, 3600, 6 * 3600, DAY, 360 * DAY];
const MOST_STEPS: usize = 400;
/// The seconds to which events may still come.
const MOST_OPEN: usize = 16_384;
const MOST_NODES: usize = 10_000;
const LONGEST_NODE: usize = 255;
/// An event that is older still has not waited for the daemon: the clock was set back.
const LONGEST_BOOT: i64 = 600;
const BURSTS: usize = 3;

/// `--since` and `--until`, in seconds since 1970. The second of `until` is outside.
#[derive(Clone, Copy, Default)]
pub struct Interval {
    pub since: Option<i64>,
    pub until: Option<i64>,
}

impl Interval {
    #[inline]
    pub fn holds(self, event: Event<'_>) -> bool {
        let is_within =
            |seconds| self.since.is_none_or(|since| since <= seconds) && self.until.is_none_or(|until| seconds < until);
        (self.since.is_none() && self.until.is_none()) || event.seconds().is_some_and(is_within)
    }
}

#[derive(Clone, Copy, Default)]
struct Second {
    volume: Volume,
    records: u64,
    /// With the EOE that ends each call.
    queued: u64,
}

#[derive(Default)]
struct Node {
    name: String,
    numbering: Numbering,
    /// The second of the daemon's last start, and the records that it then found waiting.
    start: Option<(i64, u64)>,
}

/// It takes the batches in the order of the log.
#[derive(Default)]
pub struct Timeline {
    interval: Interval,
    nodes: Vec<Node>,
    node_numbers: HashMap<String, usize>,
    /// By second and node.
    open: HashMap<(i64, usize), Second>,
    bursts: Vec<((i64, usize), Second)>,
    /// Into [`STEPS`].
    level: usize,
    steps: BTreeMap<i64, Volume>,
    /// The first and the last second of each day that has events.
    days: BTreeMap<i64, [i64; 2]>,
    pub(crate) peak_queued: u64,
    pub(crate) peak_before_daemon: Option<u64>,
}

impl Timeline {
    pub fn within(interval: Interval) -> Timeline {
        Timeline { interval, ..Timeline::default() }
    }

    pub fn add(&mut self, batch: &Batch) {
        for event in batch.events() {
            let Some(seconds) = event.seconds() else { continue };
            let (number, interval) = (self.number_of(event.node()), self.interval);
            let is_daemons = event.records().take(1).any(|record| record.kind.starts_with("DAEMON_"));
            // A call that blocks has the time of its start, so the numbers of an interval have gaps that mean nothing.
            if let Some(serial) = event.serial().filter(|_| !is_daemons && number < MOST_NODES) {
                self.nodes[number].numbering.add(serial, seconds);
            }
            if interval.holds(event) {
                self.count(event, (seconds, number), is_daemons);
            }
        }
    }

    fn count(&mut self, event: Event<'_>, (seconds, node): (i64, usize), is_daemons: bool) {
        let second = self.open.entry((seconds, node)).or_default();
        let before = second.queued;
        second.volume.events += 1;
        for record in event.records() {
            second.volume.bytes += record.bytes as u64;
            second.records += 1;
            second.queued += match record.kind {
                "SYSCALL" | "1300" => 2,
                "EOE" | "1320" => 0,
                _ => 1,
            };
        }
        let start = &mut self.nodes[node].start;
        if is_daemons && event.records().any(|record| record.kind == "DAEMON_START") {
            *start = Some((seconds, 0));
        }
        start.take_if(|(started, _)| !(*started - LONGEST_BOOT..=*started).contains(&seconds));
        if let Some((_, waiting)) = start {
            *waiting += if is_daemons { 0 } else { second.queued - before };
            self.peak_before_daemon = self.peak_before_daemon.max(Some(*waiting));
        }
        if self.open.len() > MOST_OPEN {
            let mut distances: Vec<u64> = self.open.keys().map(|(other, _)| other.abs_diff(seconds)).collect();
            let far = *distances.select_nth_unstable(MOST_OPEN / 2).1;
            self.close(|other| other.abs_diff(seconds) >= far);
        }
    }

    /// All the nodes past the limit count as one.
    fn number_of(&mut self, name: &str) -> usize {
        if name.is_empty() && self.nodes.first().is_some_and(|first| first.name.is_empty()) {
            return 0;
        }
        if let Some(number) = self.node_numbers.get(name) {
            return *number;
        }
        if self.nodes.len() <= MOST_NODES {
            let name = systoll_text::abridged(name, LONGEST_NODE);
            let number = *self.node_numbers.entry(name.clone()).or_insert(self.nodes.len());
            self.nodes.extend((number == self.nodes.len()).then(|| Node { name, ..Node::default() }));
            return number;
        }
        MOST_NODES
    }

    fn close(&mut self, is_due: impl Fn(i64) -> bool) {
        for ((seconds, node), second) in self.open.extract_if(|(seconds, _), _| is_due(*seconds)) {
            *self.steps.entry(seconds / STEPS[self.level]).or_default() += second.volume;
            let day = self.days.entry(seconds / DAY).or_insert([seconds; 2]);
            *day = [day[0].min(seconds), day[1].max(seconds)];
            self.peak_queued = self.peak_queued.max(second.queued);
            self.bursts.push(((seconds, node), second));
        }
        self.bursts.sort_unstable_by_key(|(place, second)| (std::cmp::Reverse(second.records), *place));
        self.bursts.truncate(BURSTS);
        let span = |steps: &BTreeMap<i64, Volume>| Some(steps.last_key_value()?.0 - steps.first_key_value()?.0);
        while span(&self.steps).is_some_and(|span| span >= MOST_STEPS as i64) {
            let factor = STEPS[self.level + 1] / STEPS[self.level];
            for (step, volume) in std::mem::take(&mut self.steps) {
                *self.steps.entry(step / factor).or_default() += volume;
            }
            self.level += 1;
        }
    }

    pub(crate) fn serials(&self) -> Serials {
        let sum = |sum: Serials, own: Serials| Serials {
            missing: sum.missing + own.missing,
            repeated: sum.repeated + own.repeated,
        };
        self.nodes.iter().map(|node| node.numbering.total()).fold(Serials::default(), sum)
    }

    pub(crate) fn finish(&mut self) -> Option<Period> {
        self.close(|_| true);
        let (first_unix_s, last_unix_s) = (self.days.first_key_value()?.1[0], self.days.last_key_value()?.1[1]);
        // A clock that was set wrong for a while, or a log from last year among the others, must not thin the rate.
        let pairs = self.days.iter().zip(self.days.iter().skip(1)).filter(|((day, _), (next, _))| *next - *day > 1);
        let pauses: i64 = pairs.map(|((_, earlier), (_, later))| later[0] - earlier[1] - 1).sum();
        let (duration_s, step) = ((last_unix_s - first_unix_s + 1 - pauses) as u64, STEPS[self.level]);
        let mut timed = Volume::default();
        self.steps.values().for_each(|volume| timed += *volume);
        let burst = |((unix_s, node), second): &((i64, usize), Second)| Burst {
            unix_s: *unix_s,
            node: Some(self.nodes[*node].name.clone()).filter(|name| !name.is_empty()),
            records: second.records,
            volume: second.volume,
        };
        Some(Period {
            first_unix_s,
            last_unix_s,
            duration_s,
            events_per_second: (1e4 * timed.events as f64 / duration_s as f64).round() / 1e4,
            bytes_per_day: (timed.bytes as f64 * DAY as f64 / duration_s as f64) as u64,
            bursts: self.bursts.iter().map(burst).collect(),
            step_s: step as u64,
            timeline: self.steps.iter().map(|(at, volume)| Step { unix_s: at * step, volume: *volume }).collect(),
        })
    }
}
