//! Gathering the records that share a stamp. Those of calls on different CPUs are mixed in a log.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::batch::{Batch, Index};
use super::line::Line;

/// An event in the window.
#[derive(Clone, Copy)]
struct EventRef {
    /// Of its node and stamp.
    hash: u64,
    /// Counting from the first of the log.
    batch: usize,
    event: usize,
}

/// The latest events, to which more records may come.
#[derive(Default)]
pub struct Window {
    /// Each with the hashes of its events that have a stamp.
    earlier: VecDeque<(Batch, Vec<u64>)>,
    /// Of the block that is being read.
    open: (Index, Vec<u64>),
    events: HashTable<EventRef>,
    hasher: DefaultHashBuilder,
    taken: usize,
}

impl Window {
    pub fn open(&mut self, block: &str) {
        self.open.0 = Index::for_block(block);
    }

    pub fn add(&mut self, block: &str, line: &Line<&str>) {
        let Window { earlier, open: (index, hashes), events, hasher, taken } = self;
        let is_of = |index: &Index, block: &str, number: usize| {
            let event = index.event(block, number);
            event.stamp() == line.stamp
                && event.node().len() == line.node.len()
                && (line.node.is_empty() || event.node() == line.node)
        };
        if let Some(last) = index.len().checked_sub(1).filter(|last| is_of(index, block, *last)) {
            return index.add(block, last, line);
        }
        let hash = hasher.hash_one((line.node, line.stamp));
        let is_own = |found: &EventRef| match earlier.get(found.batch - *taken) {
            _ if found.hash != hash => false,
            Some((batch, _)) => is_of(&batch.index, &batch.block, found.event),
            None => is_of(index, block, found.event),
        };
        let found = *events
            .entry(hash, is_own, |found| found.hash)
            .or_insert_with(|| {
                hashes.push(hash);
                EventRef { hash, batch: *taken + earlier.len(), event: index.len() }
            })
            .get();
        match earlier.get_mut(found.batch - *taken) {
            Some((batch, _)) => batch.index.add(&batch.block, found.event, line),
            None => index.add(block, found.event, line),
        }
    }

    /// An event to which no more can come.
    pub fn add_whole(&mut self, block: &str, lines: &[Line<String>]) {
        // Without a stamp, only the SYSCALL record shows that the rest is interpreted.
        let (number, is_interpreted) = (self.open.0.len(), lines.iter().any(|line| line.is_interpreted));
        for line in lines {
            self.open.0.add(block, number, &Line { is_interpreted, ..line.map(|text| text.as_str()) });
        }
    }

    pub fn close(&mut self, block: String) {
        let (index, hashes) = std::mem::take(&mut self.open);
        if index.len() > 0 {
            self.earlier.push_back((Batch { block, index }, hashes));
        }
    }

    /// The oldest batch, if the window holds more than this.
    pub fn take(&mut self, most_bytes: usize) -> Option<Batch> {
        let held_bytes: usize = self.earlier.iter().map(|(batch, _)| batch.memory_bytes()).sum();
        let (batch, hashes) = (held_bytes > most_bytes).then(|| self.earlier.pop_front())??;
        for hash in hashes {
            let entry = self.events.find_entry(hash, |found| found.hash == hash && found.batch == self.taken);
            entry.map(|entry| entry.remove()).ok();
        }
        self.taken += 1;
        Some(batch)
    }
}
