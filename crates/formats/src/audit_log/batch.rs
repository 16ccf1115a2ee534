//! Events that lie in one block of a log. Their text stays where it was read.

use std::ops::Range;

use super::line::{Line, Position};
use super::record::Record;

/// A range of the block, or past its end, of the text that was added.
#[derive(Clone, Copy)]
struct Span(u32, u32);

struct EventSlot {
    node: Span,
    stamp: Span,
    position: Position,
    /// Its first record and its last, which are chained by `next`.
    records: [u32; 2],
}

struct RecordSlot {
    kind: Span,
    body: Span,
    bytes: usize,
    /// 0 for the last.
    next: u32,
    is_interpreted: bool,
}

/// A batch without its block, which stays borrowed while it is read.
#[derive(Default)]
pub(super) struct Index {
    /// Records that were rewritten, or that stood in a later block.
    added: String,
    events: Vec<EventSlot>,
    records: Vec<RecordSlot>,
}

impl Index {
    pub fn for_block(block: &str) -> Index {
        let (events, records) = (Vec::with_capacity(block.len() / 600), Vec::with_capacity(block.len() / 150));
        Index { added: String::new(), events, records }
    }

    #[inline]
    fn span(&mut self, block: &str, text: &str) -> Span {
        let mut start = text.as_ptr().addr().wrapping_sub(block.as_ptr().addr());
        if start >= block.len() {
            start = block.len() + self.added.len();
            self.added.push_str(text);
        }
        Span(start as u32, (start + text.len()) as u32)
    }

    #[inline]
    fn text<'a>(&'a self, block: &'a str, Span(start, end): Span) -> &'a str {
        let Range { start, end } = start as usize..end as usize;
        if start < block.len() { &block[start..end] } else { &self.added[start - block.len()..end - block.len()] }
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    #[inline]
    pub fn event<'a>(&'a self, block: &'a str, number: usize) -> Event<'a> {
        Event { block, index: self, slot: &self.events[number] }
    }

    /// To the event of this number, which is a new one if it is [`Index::len`].
    #[inline]
    pub fn add(&mut self, block: &str, number: usize, line: &Line<&str>) {
        let (own, position) = (self.records.len() as u32, line.position);
        let (kind, body) = (self.span(block, line.kind), self.span(block, line.body));
        self.records.push(RecordSlot { kind, body, bytes: line.bytes, next: 0, is_interpreted: line.is_interpreted });
        if let Some(event) = self.events.get_mut(number) {
            event.position = event.position.min(position);
            self.records[std::mem::replace(&mut event.records[1], own) as usize].next = own;
        } else {
            let (node, stamp) = (self.span(block, line.node), self.span(block, line.stamp));
            self.events.push(EventSlot { node, stamp, position, records: [own; 2] });
        }
    }
}

/// Whole events, which one thread can hand to another.
#[derive(Default)]
pub struct Batch {
    pub(super) block: String,
    pub(super) index: Index,
}

impl Batch {
    pub fn events(&self) -> impl ExactSizeIterator<Item = Event<'_>> {
        (0..self.index.len()).map(|number| self.index.event(&self.block, number))
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let Index { added, events, records } = &self.index;
        // An event also has an entry in the window's table.
        let slots = events.capacity() * (size_of::<EventSlot>() + 48) + records.capacity() * size_of::<RecordSlot>();
        self.block.capacity() + added.capacity() + slots
    }
}

/// The records that share a node and a stamp.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    block: &'a str,
    index: &'a Index,
    slot: &'a EventSlot,
}

impl<'a> Event<'a> {
    /// Empty if the log does not name the host.
    #[inline]
    pub fn node(self) -> &'a str {
        self.index.text(self.block, self.slot.node)
    }

    /// What stands in `audit(…)`; empty in the journal, which does not show it.
    #[inline]
    pub fn stamp(self) -> &'a str {
        self.index.text(self.block, self.slot.stamp)
    }

    /// Of its first line.
    pub fn position(self) -> Position {
        self.slot.position
    }

    /// When the call began, in seconds since 1970. `ausearch -i` gives a local time in its place.
    #[inline]
    pub fn seconds(self) -> Option<i64> {
        let stamp = self.stamp();
        stamp[..stamp.bytes().position(|byte| byte == b'.')?].parse::<u32>().ok().map(i64::from)
    }

    pub fn serial(self) -> Option<u32> {
        let stamp = self.stamp();
        stamp[stamp.bytes().rposition(|byte| byte == b':')? + 1..].parse().ok()
    }

    #[inline]
    pub fn records(self) -> impl Iterator<Item = Record<'a>> + Clone {
        let Event { block, index, slot } = self;
        let next = |record: &&RecordSlot| index.records.get(record.next as usize).filter(|_| record.next > 0);
        std::iter::successors(index.records.get(slot.records[0] as usize), next).map(move |record| Record {
            kind: index.text(block, record.kind),
            bytes: record.bytes,
            body: index.text(block, record.body),
            is_interpreted: record.is_interpreted,
        })
    }
}
