//! The records of one event, and counts of the lines that went into none.

use super::line::Line;
use super::record::Record;

/// The records that share a node and a stamp.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// Empty if the log does not name the host.
    pub node: String,
    /// What stands in `audit(…)`; empty in the journal, which does not show it.
    pub stamp: String,
    /// Of its first line.
    pub line_number: usize,
    /// Of its lines, as UTF-8 with their line ends.
    pub bytes: usize,
    pub records: Vec<Record>,
}

impl Event {
    /// When the call began, in seconds since 1970. `ausearch -i` gives a local time in its place.
    pub fn seconds(&self) -> Option<i64> {
        self.stamp.split_once('.')?.0.parse().ok()
    }

    pub(super) fn add(&mut self, line: Line) {
        self.line_number = if self.records.is_empty() { line.number } else { self.line_number.min(line.number) };
        self.bytes += line.bytes;
        // Without a stamp, only the SYSCALL record shows that the rest is interpreted.
        let is_interpreted = self.records.first().is_some_and(|first| first.is_interpreted);
        if line.record.is_interpreted && !is_interpreted {
            self.records.iter_mut().for_each(|record| record.is_interpreted = true);
        }
        self.records.push(Record { is_interpreted: is_interpreted || line.record.is_interpreted, ..line.record });
    }
}

/// Lines of one kind that were not read, or not whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: usize,
    /// The number of the first.
    pub first: Option<usize>,
}

impl Tally {
    pub(super) fn add(&mut self, number: usize) {
        *self = Tally { count: self.count + 1, first: Some(self.first.map_or(number, |first| first.min(number))) };
    }
}
